# libweft, to which each folder adds its sources. It does not link rdma-core.
lib_LTLIBRARIES += libweft.la
libweft_la_SOURCES =
libweft_la_CFLAGS = $(AM_CFLAGS) $(HWLOC_CFLAGS) -fno-semantic-interposition
libweft_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(top_srcdir)/src/libweft.map \
    -Wl,-Bsymbolic-functions
libweft_la_LIBADD = $(HWLOC_LIBS) -ldl
EXTRA_libweft_la_DEPENDENCIES = $(top_srcdir)/src/libweft.map

weftincludedir = $(includedir)/weft
weftinclude_HEADERS = include/weft/weft.h include/weft/mlx5.h include/weft/transport.h
wefttlincludedir = $(includedir)/weft/tl
wefttlinclude_HEADERS = \
    include/weft/tl/async.h \
    include/weft/tl/copy.h \
    include/weft/tl/env.h \
    include/weft/tl/events.h \
    include/weft/tl/hash.h \
    include/weft/tl/list.h \
    include/weft/tl/log.h \
    include/weft/tl/memory.h \
    include/weft/tl/queue.h \
    include/weft/tl/wire.h

EXTRA_DIST += src/libweft.map

# Modules are relinked against the installed library, so it goes first, under make -j too.
install_modules = install-pkglibLTLIBRARIES
$(install_modules): install-libLTLIBRARIES
