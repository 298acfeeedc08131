# The public API and its protocols.
libweft_la_SOURCES += \
    src/core/address.c \
    src/core/address.h \
    src/core/am.c \
    src/core/buffer.c \
    src/core/buffer.h \
    src/core/close.c \
    src/core/connect.c \
    src/core/context.c \
    src/core/context.h \
    src/core/ep.c \
    src/core/ep.h \
    src/core/flush.c \
    src/core/handlers.c \
    src/core/pin.c \
    src/core/pin.h \
    src/core/protocol.h \
    src/core/reply.c \
    src/core/reply.h \
    src/core/request.c \
    src/core/request.h \
    src/core/route.c \
    src/core/slots.c \
    src/core/subscribe.c \
    src/core/worker.c \
    src/core/worker.h
