# weft-dump.
bin_PROGRAMS += weft-dump
weft_dump_SOURCES = \
    src/tools/dump/common.c \
    src/tools/dump/dump.h \
    src/tools/dump/file.c \
    src/tools/dump/main.c \
    src/tools/dump/record.c
weft_dump_CFLAGS = $(AM_CFLAGS) $(PCAP_CFLAGS)
if HAVE_PCAP
weft_dump_SOURCES += src/tools/dump/replay.c
weft_dump_LDADD = libdecode.la libweft.la $(PCAP_LIBS)
else
weft_dump_LDADD = libweft.la
endif

# Its reading of the files that it replays, which is fuzzed too.
noinst_LTLIBRARIES += libdecode.la
libdecode_la_SOURCES = \
    src/tools/dump/datagram.c \
    src/tools/dump/decode.h \
    src/tools/dump/fragments.c \
    src/tools/dump/link.c \
    src/tools/dump/pcapng.c
