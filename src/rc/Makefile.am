# What the reliable-connected transports share.
noinst_LTLIBRARIES += librc.la
librc_la_CFLAGS = $(MODULE_CFLAGS)
librc_la_SOURCES = \
    src/rc/address.c \
    src/rc/budget.c \
    src/rc/call.c \
    src/rc/conn_ids.c \
    src/rc/datagrams.c \
    src/rc/doze.c \
    src/rc/failure.c \
    src/rc/handshake.c \
    src/rc/heartbeat.c \
    src/rc/iface.c \
    src/rc/link.c \
    src/rc/message.c \
    src/rc/peer.c \
    src/rc/post.c \
    src/rc/private.h \
    src/rc/qp.c \
    src/rc/rc.h \
    src/rc/resources.c \
    src/rc/rma.c \
    src/rc/send.c \
    src/rc/settings.c \
    src/rc/soft_roce.c \
    src/rc/verbs.c \
    src/rc/verbs.h
