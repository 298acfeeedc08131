# Posting and polling on the rings of a ConnectX card.
noinst_LTLIBRARIES += libconnectx.la
libconnectx_la_CFLAGS = $(MODULE_CFLAGS)
libconnectx_la_SOURCES = \
    src/connectx/entry.h \
    src/connectx/from_verbs.c \
    src/connectx/paging.c \
    src/connectx/poll.c \
    src/connectx/recall.c \
    src/connectx/rings.h \
    src/connectx/send.c
