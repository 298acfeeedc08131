# XRC through libibverbs.
pkglib_LTLIBRARIES += weft_tl_xrc.la
weft_tl_xrc_la_CFLAGS = $(MODULE_CFLAGS)
weft_tl_xrc_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_tl_xrc_la_LIBADD = librc.la libib.la libweft.la $(VERBS_LIBS)
weft_tl_xrc_la_SOURCES = \
    src/xrc/complete.c \
    src/xrc/domain.c \
    src/xrc/halt.c \
    src/xrc/handle.c \
    src/xrc/iface.c \
    src/xrc/join.c \
    src/xrc/link.c \
    src/xrc/receive.c \
    src/xrc/recover.c \
    src/xrc/recv_qp.c \
    src/xrc/schedule.c \
    src/xrc/send.c \
    src/xrc/send_qp.c \
    src/xrc/stall.c \
    src/xrc/xrc.h
