# The seeded test of striping and failover, on the public API alone.
check_PROGRAMS += test/weft-outage
test_weft_outage_SOURCES = \
    test/outage/main.cc \
    test/outage/memory.cc \
    test/outage/messages.cc \
    test/outage/side.h
test_weft_outage_LDADD = libweft.la
TESTS += test/outage/outage.sh
EXTRA_DIST += test/outage/outage.sh
