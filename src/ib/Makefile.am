# An RDMA card. Each module that needs it holds its own hidden copy.
MODULE_CFLAGS = $(AM_CFLAGS) $(VERBS_CFLAGS) -fvisibility=hidden
MODULE_LDFLAGS = -module -avoid-version -shared
noinst_LTLIBRARIES += libib.la
libib_la_CFLAGS = $(MODULE_CFLAGS)
libib_la_LIBADD = -ldl
libib_la_SOURCES = \
    src/ib/barrier.h \
    src/ib/buffer.c \
    src/ib/card.c \
    src/ib/error.c \
    src/ib/events.c \
    src/ib/ib.h \
    src/ib/partition.c \
    src/ib/port.c \
    src/ib/probe.c \
    src/ib/resolve.c \
    src/ib/settings.c
