# weft-dump. Beside the public API it uses the frame parser, to read the files that it replays.
bin_PROGRAMS += weft-dump
weft_dump_SOURCES = \
    src/tools/dump/dump.h \
    src/tools/dump/file.c \
    src/tools/dump/main.c \
    src/tools/dump/record.c
weft_dump_CFLAGS = $(AM_CFLAGS) $(PCAP_CFLAGS)
weft_dump_LDADD = libweft.la
if HAVE_PCAP
weft_dump_SOURCES += src/tools/dump/replay.c
weft_dump_LDADD += libframe.la $(PCAP_LIBS)
endif
