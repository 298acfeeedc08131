# The programs of contrib/bench/compare. `make check` builds them, and `make bench` only them.
bench_programs = contrib/bench/floor contrib/bench/growth contrib/bench/idle contrib/bench/scale
check_PROGRAMS += $(bench_programs)

contrib_bench_floor_SOURCES = contrib/bench/bench.h contrib/bench/floor.c
contrib_bench_growth_SOURCES = contrib/bench/growth.c
contrib_bench_growth_LDFLAGS = -no-install
contrib_bench_growth_LDADD = libweft.la
contrib_bench_idle_SOURCES = contrib/bench/idle.c
contrib_bench_idle_LDFLAGS = -no-install
contrib_bench_idle_LDADD = libweft.la
contrib_bench_scale_SOURCES = contrib/bench/scale.c contrib/bench/scale.h contrib/bench/scale_weft.c
contrib_bench_scale_LDFLAGS = -no-install
contrib_bench_scale_LDADD = libweft.la

bench_programs += contrib/bench/capture-bench
contrib_bench_capture_bench_SOURCES = contrib/bench/capture_bench.c
contrib_bench_capture_bench_LDFLAGS = -no-install
contrib_bench_capture_bench_LDADD = libweft.la
EXTRA_DIST += contrib/bench/capture

if HAVE_COSTS
bench_programs += contrib/bench/costs-weft contrib/bench/costs-ucx contrib/bench/scale-ucx
contrib_bench_costs_weft_SOURCES = contrib/bench/costs.c contrib/bench/side.h contrib/bench/side_weft.c
contrib_bench_costs_weft_LDFLAGS = -no-install
contrib_bench_costs_weft_LDADD = libweft.la
contrib_bench_costs_ucx_SOURCES = contrib/bench/costs.c contrib/bench/side_ucx.c
contrib_bench_costs_ucx_CFLAGS = $(AM_CFLAGS) $(UCX_CFLAGS)
contrib_bench_costs_ucx_LDADD = $(UCX_LIBS)
contrib_bench_scale_ucx_SOURCES = contrib/bench/scale.c contrib/bench/scale_ucx.c
contrib_bench_scale_ucx_CFLAGS = $(AM_CFLAGS) $(UCX_CFLAGS)
contrib_bench_scale_ucx_LDADD = $(UCX_LIBS)
endif

# One after the other, since `all` starts a make of its own.
bench: all
	$(MAKE) $(AM_MAKEFLAGS) $(bench_programs)
.PHONY: bench

EXTRA_DIST += contrib/bench/compare contrib/bench/gpu contrib/bench/lines.py contrib/bench/mpi \
    contrib/bench/links contrib/bench/mpi_card.py contrib/bench/mpi_paths.py \
    contrib/bench/mpi_programs.py contrib/bench/plot.py contrib/bench/programs.py

# contrib/bench/mpi builds these for each MPI. They are built here only so that they are checked.
if HAVE_OPEN_MPI
check_PROGRAMS += contrib/bench/mpi-bench
contrib_bench_mpi_bench_SOURCES = contrib/bench/mpi_bench.c contrib/bench/mpi_bench.h \
    contrib/bench/mpi_compute.c contrib/bench/mpi_time.c
contrib_bench_mpi_bench_CFLAGS = $(STRICT_CFLAGS) $(OPEN_MPI_CFLAGS)
contrib_bench_mpi_bench_LDADD = $(OPEN_MPI_LIBS)
endif
