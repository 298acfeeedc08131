/* The parts of mpi-bench that compute. Each prints its figures on rank 0. */
#ifndef WEFT_BENCH_MPI_H
#define WEFT_BENCH_MPI_H

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

/* A transfer of 16 MiB alone, a computation as long as that, and both at once. */
void bench_overlap(int rank, void *buffer);

/* A fixed amount of arithmetic, with an allreduce now and then. */
void bench_compute(int rank);

#endif
