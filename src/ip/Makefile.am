# IP addresses, and making TCP connections, for tcp and for listeners.
noinst_LTLIBRARIES += libip.la
libip_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
libip_la_SOURCES = src/ip/ip.c src/ip/ip.h src/ip/locals.c
libweft_la_LIBADD += libip.la
libweft_la_SOURCES += \
    src/ip/dial.c \
    src/ip/dial.h \
    src/ip/door.c \
    src/ip/door.h \
    src/ip/line.c \
    src/ip/line.h \
    src/ip/offer.c \
    src/ip/offer.h \
    src/ip/resolve.c \
    src/ip/resolve.h
