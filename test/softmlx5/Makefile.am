# The model's tests: programs that we did not write first, then our own for what those leave out.
SOFTMLX5_TESTS = test/softmlx5/programs.sh test/softmlx5/pyverbs.sh test/softmlx5/command.sh \
    test/softmlx5/ucx.sh
SOFTMLX5_GTESTS = test/softmlx5/card.sh test/softmlx5/portable.sh
TESTS += $(SOFTMLX5_TESTS)
EXTRA_DIST += $(SOFTMLX5_TESTS) $(SOFTMLX5_GTESTS) test/softmlx5/ports.sh

if HAVE_GTEST
TESTS += $(SOFTMLX5_GTESTS)
# Sanitized with the rest, which shows that the preload gets on with the sanitizers.
check_PROGRAMS += test/softmlx5/card_test
test_softmlx5_card_test_SOURCES = \
    test/softmlx5/devx.cc \
    test/softmlx5/faults.cc \
    test/softmlx5/fixture.cc \
    test/softmlx5/fixture.h \
    test/softmlx5/kernel.cc \
    test/softmlx5/memory.cc \
    test/softmlx5/messages.cc \
    test/softmlx5/rings.cc
test_softmlx5_card_test_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS) $(VERBS_CFLAGS) $(MLX5_CFLAGS)
test_softmlx5_card_test_LDADD = test/libtapmain.la $(GTEST_LIBS) $(VERBS_LIBS) $(MLX5_LIBS)
endif
