# RC through libibverbs.
pkglib_LTLIBRARIES += weft_tl_rc_verbs.la
weft_tl_rc_verbs_la_CFLAGS = $(MODULE_CFLAGS)
weft_tl_rc_verbs_la_LDFLAGS = $(MODULE_LDFLAGS)
weft_tl_rc_verbs_la_LIBADD = librc.la libib.la libweft.la $(VERBS_LIBS)
weft_tl_rc_verbs_la_SOURCES = \
    src/rc_verbs/verbs.c
