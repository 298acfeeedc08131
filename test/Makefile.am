# Every test prints TAP, so that `make check` counts cases and not programs.
TEST_EXTENSIONS = .sh
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/aux/tap-driver.sh
SH_LOG_DRIVER = $(LOG_DRIVER)
SH_LOG_COMPILER = bash
AM_TESTS_ENVIRONMENT = export PATH="$(abs_top_builddir):$$PATH" \
    SRCDIR='$(abs_top_srcdir)' BUILDDIR='$(abs_top_builddir)' SANITIZE='$(SANITIZE)' \
    COVERAGE='$(COVERAGE)';
# Older sanitizers guess where a module's thread-local block lies, and crash on a wrong guess.
AM_TESTS_ENVIRONMENT += export ASAN_OPTIONS="intercept_tls_get_addr=0:$$ASAN_OPTIONS" \
    TSAN_OPTIONS="intercept_tls_get_addr=0:$$TSAN_OPTIONS";
# Only `contrib/check --vm` runs those of test/vm.
EXTRA_DIST += test/cli/tap.sh test/vm

if HAVE_GTEST
check_LTLIBRARIES += test/libtapmain.la
test_libtapmain_la_SOURCES = test/gtest/main.cc
test_libtapmain_la_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_libtapmain_la_LIBADD = $(GTEST_LIBS)
endif
