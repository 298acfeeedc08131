# RC on the rings of a ConnectX card.
pkglib_LTLIBRARIES += weft_tl_rc_mlx5.la
weft_tl_rc_mlx5_la_CFLAGS = $(MODULE_CFLAGS)
weft_tl_rc_mlx5_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_tl_rc_mlx5_la_LIBADD = libconnectx.la librc.la libib.la libweft.la $(VERBS_LIBS) $(MLX5_LIBS)
weft_tl_rc_mlx5_la_SOURCES = \
    src/rc_mlx5/card.h \
    src/rc_mlx5/devx.h \
    src/rc_mlx5/devx_qp.c \
    src/rc_mlx5/devx_queues.c \
    src/rc_mlx5/events.c \
    src/rc_mlx5/features.c \
    src/rc_mlx5/firmware.c \
    src/rc_mlx5/iface.c \
    src/rc_mlx5/objects.c \
    src/rc_mlx5/prm.h \
    src/rc_mlx5/query.c \
    src/rc_mlx5/settings.c
