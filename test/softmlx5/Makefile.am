# The model's tests: programs that we did not write first, then our own for what those leave out.
TESTS += test/softmlx5/programs.sh
EXTRA_DIST += test/softmlx5/programs.sh
