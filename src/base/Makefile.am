# What every transport and the core stand on.
libweft_la_SOURCES += \
    src/base/async.c \
    src/base/choice.c \
    src/base/components.c \
    src/base/components.h \
    src/base/config_file.c \
    src/base/config_file.h \
    src/base/devices.c \
    src/base/devices.h \
    src/base/env.c \
    src/base/env.h \
    src/base/error.c \
    src/base/events.c \
    src/base/hash.c \
    src/base/host.c \
    src/base/log.c \
    src/base/log.h \
    src/base/maps.c \
    src/base/maps.h \
    src/base/mlx5_calls.h \
    src/base/modules.c \
    src/base/modules.h \
    src/base/queue.c \
    src/base/queue.h \
    src/base/ring.c \
    src/base/ring.h \
    src/base/segment.c \
    src/base/segment.h \
    src/base/settings.c \
    src/base/settings.h \
    src/base/text.c \
    src/base/text.h \
    src/base/topology.c \
    src/base/unmaps.c \
    src/base/unmaps.h \
    src/base/value.c \
    src/base/value.h
