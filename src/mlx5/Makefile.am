# The calls of weft/mlx5.h.
libweft_la_SOURCES += \
    src/mlx5/api.c \
    src/rc_mlx5/calls.h
