# The memory type of NVIDIA's GPUs. It needs no toolkit, and loads the driver at run time.
libweft_la_SOURCES += \
    src/cuda/abi.h \
    src/cuda/component.c \
    src/cuda/copy.c \
    src/cuda/cuda.h \
    src/cuda/driver.c \
    src/cuda/gpu.c \
    src/cuda/kernel.c \
    src/cuda/memory.c
