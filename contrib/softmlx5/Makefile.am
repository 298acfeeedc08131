# softmlx5: the card model. It stands for the kernel and the card, so it is never sanitized.
if HAVE_RDMA
SOFTMLX5_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/contrib/softmlx5 -I$(top_srcdir)/src

bin_PROGRAMS += softmlx5
softmlx5_CPPFLAGS = $(SOFTMLX5_CPPFLAGS) -DSM_BINDIR='"$(bindir)"' -DSM_LIBDIR='"$(softmlx5dir)"'
softmlx5_CFLAGS = $(STRICT_CFLAGS) $(VERBS_CFLAGS) $(MLX5_CFLAGS)
softmlx5_SOURCES = \
    contrib/softmlx5/base/bus.h \
    contrib/softmlx5/base/channel.c \
    contrib/softmlx5/base/channel.h \
    contrib/softmlx5/base/dma.c \
    contrib/softmlx5/base/dma.h \
    contrib/softmlx5/base/list.h \
    contrib/softmlx5/base/loop.c \
    contrib/softmlx5/base/loop.h \
    contrib/softmlx5/base/protocol.c \
    contrib/softmlx5/base/protocol.h \
    contrib/softmlx5/base/table.c \
    contrib/softmlx5/base/table.h \
    contrib/softmlx5/base/util.h \
    contrib/softmlx5/card/blueflame.c \
    contrib/softmlx5/card/blueflame.h \
    contrib/softmlx5/card/card.c \
    contrib/softmlx5/card/card.h \
    contrib/softmlx5/card/clock.c \
    contrib/softmlx5/card/clock.h \
    contrib/softmlx5/card/control.h \
    contrib/softmlx5/card/cq.c \
    contrib/softmlx5/card/cq.h \
    contrib/softmlx5/card/datagram.c \
    contrib/softmlx5/card/doorbell.c \
    contrib/softmlx5/card/fault.c \
    contrib/softmlx5/card/flow.c \
    contrib/softmlx5/card/flow.h \
    contrib/softmlx5/card/headers.c \
    contrib/softmlx5/card/headers.h \
    contrib/softmlx5/card/key.c \
    contrib/softmlx5/card/key.h \
    contrib/softmlx5/card/qp.c \
    contrib/softmlx5/card/qp.h \
    contrib/softmlx5/card/raw.c \
    contrib/softmlx5/card/raw.h \
    contrib/softmlx5/card/recordless.c \
    contrib/softmlx5/card/requester.c \
    contrib/softmlx5/card/responder.c \
    contrib/softmlx5/card/route.c \
    contrib/softmlx5/card/rq.c \
    contrib/softmlx5/card/rq.h \
    contrib/softmlx5/card/stats.c \
    contrib/softmlx5/card/uar.c \
    contrib/softmlx5/card/uar.h \
    contrib/softmlx5/card/wire.c \
    contrib/softmlx5/card/work.h \
    contrib/softmlx5/card/wqe.c \
    contrib/softmlx5/devx/caps.c \
    contrib/softmlx5/devx/commands.c \
    contrib/softmlx5/devx/counter.c \
    contrib/softmlx5/devx/devx.h \
    contrib/softmlx5/devx/events.c \
    contrib/softmlx5/devx/qp.c \
    contrib/softmlx5/devx/qp_states.c \
    contrib/softmlx5/devx/queues.c \
    contrib/softmlx5/devx/umem.c \
    contrib/softmlx5/kernel/call.c \
    contrib/softmlx5/kernel/call.h \
    contrib/softmlx5/kernel/cm.c \
    contrib/softmlx5/kernel/device.c \
    contrib/softmlx5/kernel/dispatch.c \
    contrib/softmlx5/kernel/dmabuf.c \
    contrib/softmlx5/kernel/domain.c \
    contrib/softmlx5/kernel/file.c \
    contrib/softmlx5/kernel/file.h \
    contrib/softmlx5/kernel/flows.c \
    contrib/softmlx5/kernel/pages.c \
    contrib/softmlx5/kernel/qp_create.c \
    contrib/softmlx5/kernel/qp_modify.c \
    contrib/softmlx5/kernel/queues.c \
    contrib/softmlx5/kernel/raw.c \
    contrib/softmlx5/kernel/raw.h \
    contrib/softmlx5/kernel/region.c \
    contrib/softmlx5/kernel/verbs.h \
    contrib/softmlx5/fabric/client.c \
    contrib/softmlx5/fabric/client.h \
    contrib/softmlx5/fabric/fabric.h \
    contrib/softmlx5/fabric/folder.c \
    contrib/softmlx5/fabric/host.c \
    contrib/softmlx5/fabric/host.h \
    contrib/softmlx5/fabric/main.c \
    contrib/softmlx5/fabric/sysfs.c \
    contrib/softmlx5/launcher/environment.c \
    contrib/softmlx5/launcher/launcher.h \
    contrib/softmlx5/launcher/main.c \
    contrib/softmlx5/launcher/options.c \
    contrib/softmlx5/launcher/rendezvous.c \
    contrib/softmlx5/launcher/supervise.c

# In a folder of its own, apart from the library's modules.
softmlx5dir = $(libdir)/softmlx5
softmlx5_LTLIBRARIES = contrib/softmlx5/libsoftmlx5.la
contrib_softmlx5_libsoftmlx5_la_CPPFLAGS = $(SOFTMLX5_CPPFLAGS)
contrib_softmlx5_libsoftmlx5_la_CFLAGS = $(STRICT_CFLAGS) -fvisibility=hidden
contrib_softmlx5_libsoftmlx5_la_LDFLAGS = -module -avoid-version -shared -Wl,-z,now
contrib_softmlx5_libsoftmlx5_la_LIBADD = -ldl
contrib_softmlx5_libsoftmlx5_la_SOURCES = \
    contrib/softmlx5/base/protocol.c \
    contrib/softmlx5/preload/device.c \
    contrib/softmlx5/preload/device.h \
    contrib/softmlx5/preload/upcall.c \
    contrib/softmlx5/preload/heap.c \
    contrib/softmlx5/preload/interpose.c
EXTRA_softmlx5_DEPENDENCIES = contrib/softmlx5/libsoftmlx5.la

include test/softmlx5/Makefile.am
endif
