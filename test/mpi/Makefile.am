# MPI's and OpenSHMEM's own programs on Weft; and the provider through libfabric's calls.
mpi_tests = test/mpi/conda_mpich.sh test/mpi/conda_openmpi.sh test/mpi/hosts.sh \
    test/mpi/launchers.sh test/mpi/mpich.sh test/mpi/openmpi.sh test/mpi/outage.sh
TESTS += $(mpi_tests)
EXTRA_DIST += $(mpi_tests) test/mpi/fabric.sh test/mpi/jobs.sh test/mpi/provider.sh \
    test/mpi/provider_gpu.sh test/mpi/program.c test/mpi/shmem.c

if HAVE_OPEN_MPI
check_PROGRAMS += test/mpi-test
test_mpi_test_SOURCES = test/mpi/program.c
test_mpi_test_CFLAGS = $(STRICT_CFLAGS) $(OPEN_MPI_CFLAGS)
test_mpi_test_LDADD = $(OPEN_MPI_LIBS)
endif

if HAVE_FABRIC
TESTS += test/mpi/fabric.sh

if HAVE_GTEST
check_PROGRAMS += test/provider-test
TESTS += test/mpi/provider.sh test/mpi/provider_gpu.sh
test_provider_test_SOURCES = \
    test/mpi/provider.h \
    test/mpi/provider_gpu_test.cc \
    test/mpi/provider_memory_test.cc \
    test/mpi/provider_peer_test.cc \
    test/mpi/provider_progress_test.cc \
    test/mpi/provider_test.cc \
    test/mpi/provider_wait_test.cc
test_provider_test_CXXFLAGS = $(AM_CXXFLAGS) $(GTEST_CFLAGS) $(FABRIC_CFLAGS)
test_provider_test_LDFLAGS = -no-install
test_provider_test_LDADD = test/libtapmain.la $(FABRIC_LIBS)
endif
endif
