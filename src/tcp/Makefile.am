# The tcp transport, which is built into the library.
libweft_la_SOURCES += \
    src/tcp/address.c \
    src/tcp/buffers.c \
    src/tcp/connect.c \
    src/tcp/crowd.c \
    src/tcp/device.c \
    src/tcp/due.c \
    src/tcp/flusher.c \
    src/tcp/heartbeat.c \
    src/tcp/iface.c \
    src/tcp/link.c \
    src/tcp/listen.c \
    src/tcp/receive.c \
    src/tcp/room.c \
    src/tcp/second_socket.c \
    src/tcp/send.c \
    src/tcp/tcp.h
