# The command-line tools, which use the public API only.
bin_PROGRAMS += weft-info weft-perf

weft_info_SOURCES = src/tools/info.c src/tools/lanes.c src/tools/lanes.h src/tools/json.c src/tools/json.h
weft_info_LDADD = libweft.la

weft_perf_SOURCES = src/tools/json.c src/tools/json.h \
    src/tools/perf/am.c \
    src/tools/perf/control.c \
    src/tools/perf/layout.c \
    src/tools/perf/main.c \
    src/tools/perf/memory.c \
    src/tools/perf/options.c \
    src/tools/perf/pattern.c \
    src/tools/perf/perf.h \
    src/tools/perf/pin.c \
    src/tools/perf/remote.c \
    src/tools/perf/report.c \
    src/tools/perf/rma.c \
    src/tools/perf/rounds.c \
    src/tools/perf/side.c \
    src/tools/perf/tag.c \
    src/tools/perf/timing.c \
    src/tools/perf/timing.h
weft_perf_CFLAGS = $(AM_CFLAGS) $(HWLOC_CFLAGS)
weft_perf_LDADD = libweft.la $(HWLOC_LIBS)
