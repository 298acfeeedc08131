# Addresses, choosing a transport, and the handshake.
libweft_la_SOURCES += \
    src/core/wireup/address.c \
    src/core/wireup/address.h \
    src/core/wireup/create.c \
    src/core/wireup/create.h \
    src/core/wireup/failover.c \
    src/core/wireup/failover.h \
    src/core/wireup/greeting.c \
    src/core/wireup/greeting.h \
    src/core/wireup/handshake.c \
    src/core/wireup/handshake.h \
    src/core/wireup/ifaces.c \
    src/core/wireup/ifaces.h \
    src/core/wireup/listener.c \
    src/core/wireup/listener.h \
    src/core/wireup/meeting.c \
    src/core/wireup/meeting.h \
    src/core/wireup/name.c \
    src/core/wireup/name.h \
    src/core/wireup/paths.c \
    src/core/wireup/paths.h \
    src/core/wireup/peers.c \
    src/core/wireup/peers.h \
    src/core/wireup/route.c \
    src/core/wireup/route.h \
    src/core/wireup/side.c \
    src/core/wireup/side.h \
    src/core/wireup/switch.c \
    src/core/wireup/switch.h
