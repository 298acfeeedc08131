# DC on the rings of a ConnectX card.
pkglib_LTLIBRARIES += weft_tl_dc_mlx5.la
weft_tl_dc_mlx5_la_CFLAGS = $(MODULE_CFLAGS)
weft_tl_dc_mlx5_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_tl_dc_mlx5_la_LIBADD = libconnectx.la librc.la libib.la libweft.la $(VERBS_LIBS) $(MLX5_LIBS)
weft_tl_dc_mlx5_la_SOURCES = \
    src/dc_mlx5/dc.h \
    src/dc_mlx5/iface.c \
    src/dc_mlx5/initiator.c \
    src/dc_mlx5/link.c \
    src/dc_mlx5/send.c \
    src/dc_mlx5/target.c \
    src/dc_mlx5/turns.c
