# Shared memory between the processes of a host.
libweft_la_SOURCES += \
    src/shm/barrier.c \
    src/shm/copy.c \
    src/shm/direct.c \
    src/shm/failure.c \
    src/shm/favour.c \
    src/shm/handshake.c \
    src/shm/iface.c \
    src/shm/keys.c \
    src/shm/keys.h \
    src/shm/link.c \
    src/shm/permit.c \
    src/shm/permit.h \
    src/shm/poll.c \
    src/shm/send.c \
    src/shm/share.c \
    src/shm/shm.h \
    src/shm/socket.c \
    src/shm/wake.c
