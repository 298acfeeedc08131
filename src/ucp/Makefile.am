# A libucp.so.0 on the public API. It is built and installed apart from every other library, so
# that no search path finds it unasked.
ucpdir = $(pkglibdir)/ucp
ucp_LTLIBRARIES = src/ucp/libucp.la
src_ucp_libucp_la_CFLAGS = $(AM_CFLAGS) $(UCP_CFLAGS) -fno-semantic-interposition -fno-plt
src_ucp_libucp_la_LDFLAGS = -version-info 0:0:0 -Wl,-Bsymbolic-functions \
    -Wl,--version-script=$(top_srcdir)/src/ucp/libucp.map
src_ucp_libucp_la_LIBADD = libcrowd.la libweft.la -ldl
EXTRA_src_ucp_libucp_la_DEPENDENCIES = $(top_srcdir)/src/ucp/libucp.map
EXTRA_DIST += src/ucp/libucp.map
src_ucp_libucp_la_SOURCES = \
    src/ucp/am.c \
    src/ucp/am.h \
    src/ucp/atomic.c \
    src/ucp/bypass.c \
    src/ucp/bypass.h \
    src/ucp/config.c \
    src/ucp/config.h \
    src/ucp/context.c \
    src/ucp/datatype.c \
    src/ucp/datatype.h \
    src/ucp/ep.c \
    src/ucp/ep.h \
    src/ucp/listener.c \
    src/ucp/memory.c \
    src/ucp/newer.h \
    src/ucp/objects.h \
    src/ucp/older.c \
    src/ucp/peer.c \
    src/ucp/peer.h \
    src/ucp/request.c \
    src/ucp/request.h \
    src/ucp/rkey.c \
    src/ucp/rkey.h \
    src/ucp/rma.c \
    src/ucp/status.c \
    src/ucp/status.h \
    src/ucp/stream.c \
    src/ucp/stream.h \
    src/ucp/tag.c \
    src/ucp/unsupported.c \
    src/ucp/values.c \
    src/ucp/values.h \
    src/ucp/worker.c

# It is relinked against the installed library, as the modules are.
install_ucp = install-ucpLTLIBRARIES
$(install_ucp): install-libLTLIBRARIES
