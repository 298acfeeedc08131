AC_INIT([Weft], [0.2.0], [], [weft])
AC_CONFIG_AUX_DIR([aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall tar-ustar])
AM_SILENT_RULES([yes])

AC_PROG_CC
dnl Only tests are C++, and optimizing them costs far more time than it saves.
: "${CXXFLAGS=-g1 -O0}"
AC_PROG_CXX
AC_PROG_AWK
AM_PROG_AR
dnl src/package.am makes libweft.a from the shared library's objects, so nothing is compiled twice.
AM_CONDITIONAL([STATIC], [test "$enable_static" != no])
enable_static=no
LT_INIT([dlopen])
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0], [],
    [AC_MSG_ERROR([hwloc 2 is required (Debian: libhwloc-dev)])])

AC_ARG_WITH([rdma],
    [AS_HELP_STRING([--without-rdma], [leave out the RDMA transports and softmlx5])],
    [], [with_rdma=check])
have_rdma=no
rdma_note="no (--without-rdma)"
AS_IF([test "$with_rdma" != no],
    [PKG_CHECK_MODULES([VERBS], [libibverbs librdmacm],
        [PKG_CHECK_MODULES([MLX5], [libmlx5], [have_rdma=yes], [:])], [:])
     AS_IF([test $have_rdma = yes], [rdma_note=yes],
        [rdma_note="no: rdma-core's headers are missing (Debian: libibverbs-dev librdmacm-dev)"
         AS_IF([test "$with_rdma" = yes], [AC_MSG_ERROR([--with-rdma: $rdma_note])])])])
AM_CONDITIONAL([HAVE_RDMA], [test $have_rdma = yes])
AS_IF([test $have_rdma = yes],
    [AC_DEFINE([HAVE_RDMA], [1], [The RDMA modules are built.])])

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17], [fabric_note=yes],
    [fabric_note="no: libfabric 1.17 or later is missing (Debian: libfabric-dev)"])
AM_CONDITIONAL([HAVE_FABRIC], [test "$fabric_note" = yes])
PKG_CHECK_MODULES([UCP], [ucx >= 1.13], [ucp_note=yes],
    [ucp_note="no: the headers of UCX 1.13 or later are missing (Debian: libucx-dev)"])
AM_CONDITIONAL([HAVE_UCP], [test "$ucp_note" = yes])
PKG_CHECK_MODULES([OPEN_MPI], [ompi-c], [have_open_mpi=yes], [have_open_mpi=no])
AM_CONDITIONAL([HAVE_OPEN_MPI], [test $have_open_mpi = yes])

dnl The benchmark that runs the same program on Weft and on UCX, and counts its instructions.
PKG_CHECK_MODULES([UCX], [ucx valgrind], [have_costs=yes], [have_costs=no])
AS_IF([test $have_costs = yes], [UCX_LIBS=$($PKG_CONFIG --libs ucx)])
AM_CONDITIONAL([HAVE_COSTS], [test $have_costs = yes])

PKG_CHECK_MODULES([PCAP], [libpcap >= 1.5],
    [pcap_note=yes
     AC_DEFINE([HAVE_PCAP], [1], [weft-dump can replay.])],
    [pcap_note="no: libpcap's headers are missing (Debian: libpcap-dev)"])
AM_CONDITIONAL([HAVE_PCAP], [test "$pcap_note" = yes])

PKG_CHECK_MODULES([GTEST], [gtest], [gtest_note=yes],
    [gtest_note="no: GoogleTest is missing (Debian: libgtest-dev)"])
AM_CONDITIONAL([HAVE_GTEST], [test "$gtest_note" = yes])

AM_CONDITIONAL([RUNS_HERE], [test "$cross_compiling" != yes && test -z "$enable_sanitize"])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
# A struct that starts with `size` may grow, and its initializers leave the new fields zero.
WARNINGS="-Wall -Wextra -Wno-missing-field-initializers"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

dnl softmlx5 stands for the kernel and the card, so it is never instrumented.
AC_ARG_ENABLE([sanitize],
    [AS_HELP_STRING([--enable-sanitize=LIST],
        [build the library, tools and tests with -fsanitize=LIST])])
AS_IF([test -n "$enable_sanitize" && test "$enable_sanitize" != no],
    [SANITIZE="-fsanitize=$enable_sanitize -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZE])
AC_ARG_ENABLE([coverage], [AS_HELP_STRING([--enable-coverage], [count lines for gcov])])
AS_IF([test "$enable_coverage" = yes], [COVERAGE="--coverage -fprofile-update=atomic"])
AC_SUBST([COVERAGE])

AC_CONFIG_FILES([Makefile weft.pc])
AC_OUTPUT

AC_MSG_NOTICE([rc_verbs, rc_mlx5 and softmlx5: $rdma_note])
AC_MSG_NOTICE([libucp, for programs that were built for UCX: $ucp_note])
AC_MSG_NOTICE([the libfabric provider: $fabric_note])
AC_MSG_NOTICE([weft-dump --replay: $pcap_note])
AC_MSG_NOTICE([unit tests: $gtest_note])
