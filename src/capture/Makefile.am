# UDP capture. The socket back end is in the library, and those on a card are modules.
weftinclude_HEADERS += include/weft/capture.h

noinst_LTLIBRARIES += libframe.la
libframe_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
libframe_la_SOURCES = \
    src/capture/backend.h \
    src/capture/frame.c \
    src/capture/frame.h \
    src/capture/join.c

libweft_la_LIBADD += libframe.la
libweft_la_SOURCES += \
    src/capture/capture.c \
    src/capture/front.c \
    src/capture/front.h \
    src/capture/sender.c \
    src/capture/settings.c \
    src/capture/settings.h \
    src/capture/site.c \
    src/capture/socket.c \
    src/capture/socket_state.h \
    src/capture/socket_poll.c \
    src/capture/socket_send.c

if HAVE_RDMA
noinst_LTLIBRARIES += libraw.la
libraw_la_CFLAGS = $(MODULE_CFLAGS)
libraw_la_SOURCES = \
    src/capture/raw.c \
    src/capture/raw.h \
    src/capture/raw_send.c \
    src/capture/steer.c

pkglib_LTLIBRARIES += weft_capture_verbs.la weft_capture_mlx5.la
weft_capture_verbs_la_CFLAGS = $(MODULE_CFLAGS)
weft_capture_verbs_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_capture_verbs_la_LIBADD = libraw.la libframe.la libib.la libweft.la $(VERBS_LIBS)
weft_capture_verbs_la_SOURCES = src/capture/verbs.c

weft_capture_mlx5_la_CFLAGS = $(MODULE_CFLAGS)
weft_capture_mlx5_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_capture_mlx5_la_LIBADD = libraw.la libframe.la libib.la libweft.la $(VERBS_LIBS) $(MLX5_LIBS)
weft_capture_mlx5_la_SOURCES = \
    src/capture/mlx5.c \
    src/capture/mlx5_state.h \
    src/capture/mlx5_poll.c
endif
