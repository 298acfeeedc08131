# The seeded random test, on the public API alone.
check_PROGRAMS += test/weft-random
test_weft_random_SOURCES = \
    test/random/board.cc \
    test/random/board.h \
    test/random/buffer.cc \
    test/random/buffer.h \
    test/random/chance.cc \
    test/random/chance.h \
    test/random/links.cc \
    test/random/main.cc \
    test/random/messages.cc \
    test/random/operation.cc \
    test/random/operation.h \
    test/random/player.cc \
    test/random/player.h \
    test/random/regions.cc \
    test/random/start.cc \
    test/random/start.h \
    test/random/windows.cc
test_weft_random_LDADD = libweft.la
TESTS += test/random/random.sh
EXTRA_DIST += test/random/random.sh
