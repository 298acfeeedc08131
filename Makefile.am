# One non-recursive build. Each folder's Makefile.am appends to the lists below.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include -I$(top_srcdir)/src
STRICT_CFLAGS = -std=gnu11 -pthread $(WARNINGS) -Wshadow -Wstrict-prototypes -Wmissing-prototypes
AM_CFLAGS = $(STRICT_CFLAGS) $(SANITIZE) $(COVERAGE)
AM_CXXFLAGS = -std=gnu++17 -pthread $(WARNINGS) $(SANITIZE) $(COVERAGE)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
lib_LTLIBRARIES =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
TESTS =
EXTRA_DIST = README.md CHANGELOG.md autogen.sh contrib/check contrib/common.sh contrib/coverage \
    contrib/debian contrib/layers contrib/quickstart contrib/vm

include src/Makefile.am
include src/base/Makefile.am
include src/core/Makefile.am
include src/core/ep/Makefile.am
include src/core/mem/Makefile.am
include src/core/proto/Makefile.am
include src/core/wireup/Makefile.am
include src/mlx5/Makefile.am
include src/self/Makefile.am
include src/shm/Makefile.am
include src/ip/Makefile.am
include src/tcp/Makefile.am
include src/cuda/Makefile.am
include src/builtin/Makefile.am
include src/package.am
include src/tools/Makefile.am
include src/tools/launch/Makefile.am
include src/crowd/Makefile.am
include examples/Makefile.am
include docs/Makefile.am
if HAVE_RDMA
include src/ib/Makefile.am
include src/rc/Makefile.am
include src/rc_verbs/Makefile.am
include src/xrc/Makefile.am
include src/connectx/Makefile.am
include src/rc_mlx5/Makefile.am
include src/dc_mlx5/Makefile.am
endif
include src/capture/Makefile.am
include src/tools/dump/Makefile.am
include contrib/softmlx5/Makefile.am
include contrib/softcuda/Makefile.am
include contrib/bench/Makefile.am
include test/Makefile.am
include test/cli/Makefile.am
include test/gtest/Makefile.am
include test/random/Makefile.am
include test/outage/Makefile.am
include test/capture/Makefile.am
include test/mpi/Makefile.am
include test/fuzz/Makefile.am
if HAVE_RDMA
include test/fuzz/rdma.am
endif
if HAVE_UCP
include src/ucp/Makefile.am
include test/ucp/Makefile.am
endif
if HAVE_FABRIC
include src/ofi/Makefile.am
include test/fuzz/ofi.am
endif
