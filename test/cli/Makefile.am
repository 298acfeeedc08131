# Tests of the tools, as a user runs them, and of tcp's behaviour on the wire.
cli_tests = test/cli/info.sh test/cli/perf.sh test/cli/rma.sh test/cli/kill.sh test/cli/network.sh \
    test/cli/guest.sh test/cli/manual.sh test/cli/module.sh test/cli/scale.sh test/cli/cache.sh
TESTS += $(cli_tests)
EXTRA_DIST += $(cli_tests) test/cli/cables.sh test/cli/runs.sh test/cli/weft-0.1.conf

# -rpath makes libtool build a shared object, though it is never installed.
check_LTLIBRARIES += test/cli/spoil.la
test_cli_spoil_la_SOURCES = test/cli/spoil.c
test_cli_spoil_la_CFLAGS = $(STRICT_CFLAGS)
test_cli_spoil_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_cli_spoil_la_LIBADD = -ldl

if HAVE_GTEST
check_PROGRAMS += test/tcp-test
TESTS += test/tcp-test
test_tcp_test_SOURCES = \
    test/gtest/tcp_exit.cc \
    test/gtest/tcp_fixture.h \
    test/gtest/tcp_handshake.cc \
    test/gtest/tcp_stream.cc
test_tcp_test_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_tcp_test_LDADD = test/libtapmain.la libweft.la
endif
