# The libfabric provider, which uses the public API only.
providerdir = $(libdir)/libfabric
provider_LTLIBRARIES = libweft-fi.la
libweft_fi_la_CFLAGS = $(AM_CFLAGS) $(FABRIC_CFLAGS) -fvisibility=hidden
libweft_fi_la_LDFLAGS = -module -avoid-version
libweft_fi_la_LIBADD = libcrowd.la libweft.la $(FABRIC_LIBS)
libweft_fi_la_SOURCES = \
    src/ofi/address.c \
    src/ofi/address.h \
    src/ofi/atomic.c \
    src/ofi/av.c \
    src/ofi/calls.c \
    src/ofi/common.c \
    src/ofi/counter.c \
    src/ofi/cq.c \
    src/ofi/deputy.c \
    src/ofi/deputy.h \
    src/ofi/domain.c \
    src/ofi/ep.c \
    src/ofi/eq.c \
    src/ofi/fabric.c \
    src/ofi/info.c \
    src/ofi/inject.c \
    src/ofi/key.c \
    src/ofi/key_cache.c \
    src/ofi/key_cache.h \
    src/ofi/ofi.h \
    src/ofi/peek.c \
    src/ofi/peer.c \
    src/ofi/peer.h \
    src/ofi/poll.c \
    src/ofi/progress.h \
    src/ofi/recv.c \
    src/ofi/region.c \
    src/ofi/remote.h \
    src/ofi/request.c \
    src/ofi/rma.c \
    src/ofi/send.c \
    src/ofi/service.c \
    src/ofi/wait.c \
    src/ofi/wait.h

# It is relinked against the installed library, as the modules are.
install_provider = install-providerLTLIBRARIES
$(install_provider): install-libLTLIBRARIES
