# UDP capture on each back end, and weft-dump.
TESTS += test/capture/dump.sh test/capture/files.sh
EXTRA_DIST += test/capture/files.py test/capture/files.sh
EXTRA_DIST += test/capture/card.sh test/capture/dump.sh test/capture/suite.sh

if HAVE_GTEST
check_PROGRAMS += test/capture-test
TESTS += test/capture/suite.sh
test_capture_test_SOURCES = test/capture/capture_test.cc test/capture/fixture.h
test_capture_test_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS) $(VERBS_CFLAGS)
test_capture_test_LDFLAGS = -no-install
test_capture_test_LDADD = test/libtapmain.la libweft.la
if HAVE_RDMA
test_capture_test_SOURCES += test/capture/card_test.cc test/capture/wire.h
test_capture_test_LDADD += $(VERBS_LIBS) $(MLX5_LIBS)
endif
endif
