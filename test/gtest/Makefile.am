# The suite that runs on every transport.
if HAVE_GTEST
check_PROGRAMS += test/weft-test test/weft-peer test/deny-copies
TESTS += test/gtest/suite.sh test/gtest/denied.sh test/gtest/gpu.sh

test_weft_test_SOURCES = \
    src/base/spans.c \
    src/base/timers.c \
    test/gtest/am_test.cc \
    test/gtest/atomic_test.cc \
    test/gtest/bounds_test.cc \
    test/gtest/buffer_test.cc \
    test/gtest/config_file_test.cc \
    test/gtest/endpoint_test.cc \
    test/gtest/failure_test.cc \
    test/gtest/fixtures.cc \
    test/gtest/fixtures.h \
    test/gtest/gpu.cc \
    test/gtest/gpu.h \
    test/gtest/gpu_peer_test.cc \
    test/gtest/gpu_test.cc \
    test/gtest/host_test.cc \
    test/gtest/node.cc \
    test/gtest/node.h \
    test/gtest/process.cc \
    test/gtest/process.h \
    test/gtest/region.cc \
    test/gtest/region.h \
    test/gtest/rma_test.cc \
    test/gtest/scarcity.c \
    test/gtest/scarcity.h \
    test/gtest/scarcity_test.cc \
    test/gtest/settings_test.cc \
    test/gtest/shm_copy_test.cc \
    test/gtest/shm_handshake_test.cc \
    test/gtest/sleep_test.cc \
    test/gtest/spans_test.cc \
    test/gtest/tag_input_test.cc \
    test/gtest/tag_match_test.cc \
    test/gtest/tag_test.cc \
    test/gtest/tags.h \
    test/gtest/background_test.cc \
    test/gtest/cancel_test.cc \
    test/gtest/listener_test.cc \
    test/gtest/name_test.cc \
    test/gtest/ownership_test.cc \
    test/gtest/rpc_test.cc \
    test/gtest/thread_test.cc \
    test/gtest/timers_test.cc \
    test/gtest/vector_test.cc
test_weft_test_CFLAGS = $(AM_CFLAGS)
test_weft_test_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS)
test_weft_test_LDFLAGS = -no-install
test_weft_test_LDADD = test/libtapmain.la libweft.la

if HAVE_RDMA
test_weft_test_SOURCES += \
    test/gtest/cache_test.cc \
    test/gtest/card.h \
    test/gtest/card_atomic_test.cc \
    test/gtest/devx_qp.c \
    test/gtest/devx_qp.h \
    test/gtest/domain_test.cc \
    test/gtest/event_test.cc \
    test/gtest/fault_test.cc \
    test/gtest/kernel_test.cc \
    test/gtest/lanes_test.cc \
    test/gtest/mlx5_test.cc \
    test/gtest/registration.h \
    test/gtest/registration_test.cc \
    test/gtest/rc_iface.c \
    test/gtest/rc_iface.h \
    test/gtest/dc_test.cc \
    test/gtest/systems_test.cc \
    test/gtest/xrc_recv_qp.c \
    test/gtest/xrc_recv_qp.h \
    test/gtest/xrc_test.cc
test_weft_test_LDADD += $(VERBS_LIBS) $(MLX5_LIBS)

check_PROGRAMS += test/mlx5-importer
TESTS += test/gtest/forks.sh test/gtest/fork_safe.sh
TESTS += test/gtest/dc.sh test/gtest/lanes.sh test/gtest/mlx5.sh test/gtest/systems.sh
TESTS += test/softmlx5/modes.sh
test_mlx5_importer_SOURCES = test/gtest/mlx5_importer.c
test_mlx5_importer_LDFLAGS = -no-install
test_mlx5_importer_LDADD = libweft.la
endif

test_deny_copies_SOURCES = test/gtest/deny_copies.c

test_weft_peer_SOURCES = test/gtest/peer.c
test_weft_peer_LDFLAGS = -no-install
test_weft_peer_LDADD = libweft.la
endif
EXTRA_DIST += test/gtest/suite.sh test/gtest/forks.sh test/gtest/fork_safe.sh test/gtest/denied.sh
EXTRA_DIST += test/gtest/dc.sh test/gtest/mlx5.sh test/gtest/systems.sh test/gtest/versions.sh
EXTRA_DIST += test/gtest/gpu.sh test/gtest/lanes.sh test/softmlx5/modes.sh
