# IP addresses, and making TCP connections, for tcp and for listeners.
libweft_la_SOURCES += \
    src/ip/dial.c \
    src/ip/dial.h \
    src/ip/door.c \
    src/ip/door.h \
    src/ip/ip.c \
    src/ip/ip.h \
    src/ip/line.c \
    src/ip/line.h \
    src/ip/locals.c \
    src/ip/offer.c \
    src/ip/offer.h \
    src/ip/resolve.c \
    src/ip/resolve.h
