# Buffers, domains, regions, keys, the registration cache and GPU memory.
libweft_la_SOURCES += \
    src/core/mem/buffer.c \
    src/core/mem/buffer.h \
    src/core/mem/cache.c \
    src/core/mem/cache.h \
    src/core/mem/context.h \
    src/core/mem/copier.c \
    src/core/mem/copier.h \
    src/core/mem/domain.c \
    src/core/mem/domain.h \
    src/core/mem/flow.c \
    src/core/mem/flow.h \
    src/core/mem/gpu.c \
    src/core/mem/gpu.h \
    src/core/mem/gpu_cache.c \
    src/core/mem/gpu_cache.h \
    src/core/mem/key.c \
    src/core/mem/key.h \
    src/core/mem/loan.c \
    src/core/mem/loan.h \
    src/core/mem/local.c \
    src/core/mem/local.h \
    src/core/mem/reg.c \
    src/core/mem/reg.h \
    src/core/mem/region.c \
    src/core/mem/region.h \
    src/core/mem/scratch.c \
    src/core/mem/scratch.h
