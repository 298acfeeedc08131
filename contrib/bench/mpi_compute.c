/* Measures what a transfer gains from a rank's computing, and what the computing loses. */
#include <stdbool.h>
#include <stdio.h>

#include "mpi_bench.h"

enum { LENGTH = 16 << 20, STEPS = 20, STEP_WORK = 5000000, TRIAL_WORK = 20000000 };

/* A chain of dependent steps, so that its time is that of the processor which it gets. */
static double compute(long work)
{
    volatile double seed = 1.5;
    double value = seed;

    for (long i = 0; i < work; i++)
        value = value * 0.999999 + 0.5;
    return seed = value;
}

static double time_of(int rank, void *buffer, bool transfers, long work)
{
    MPI_Request request = MPI_REQUEST_NULL;
    double time;

    MPI_Barrier(WORLD);
    time = MPI_Wtime();
    if (transfers && rank == 0)
        MPI_Isend(buffer, LENGTH, MPI_BYTE, 1, 0, WORLD, &request);
    else if (transfers)
        MPI_Irecv(buffer, LENGTH, MPI_BYTE, 0, 0, WORLD, &request);
    compute(work);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    time = MPI_Wtime() - time;
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return time;
}

void bench_overlap(int rank, void *buffer)
{
    double transfer, computation, both;
    long work;

    time_of(rank, buffer, true, 0);
    transfer = time_of(rank, buffer, true, 0);
    work = (long)(TRIAL_WORK * transfer / time_of(rank, buffer, false, TRIAL_WORK));
    computation = time_of(rank, buffer, false, work);
    both = time_of(rank, buffer, true, work);
    if (rank == 0)
        printf("transfer\t%.6g\ncomputation\t%.6g\nboth\t%.6g\n", transfer * 1e6, computation * 1e6,
               both * 1e6);
}

void bench_compute(int rank)
{
    double time;

    MPI_Barrier(WORLD);
    time = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        double value = compute(STEP_WORK);

        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    }
    if (rank == 0)
        printf("a compute-bound job\t%.6g\n", (MPI_Wtime() - time) * 1e6);
}
