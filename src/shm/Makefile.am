# Shared memory between the processes of a host.
libweft_la_SOURCES += \
    src/shm/barrier.c \
    src/shm/iface.c \
    src/shm/link.c \
    src/shm/poll.c \
    src/shm/segment.c \
    src/shm/send.c \
    src/shm/shm.h \
    src/shm/socket.c
