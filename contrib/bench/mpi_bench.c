/*
 * Measures MPI, and prints one line for each figure: its name, a tab, and its value.
 *
 * With "pair", on two ranks: ping-pong latency, and the rate of windows of nonblocking sends.
 * With "alltoall", on any number: the time of one MPI_Alltoall.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <rdma/fabric.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

enum { WINDOW = 64, LONGEST = 4 << 20 };

static const double seconds = 0.1; /* for each figure */
static int rank, ranks;
static char *out, *in;

/*
 * Open MPI 4 asks every provider to reach both near and far, and so cannot choose libfabric's shm.
 * This stands in front of libfabric's function, and drops that wish if FI_PROVIDER names shm.
 */
int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    __typeof__(fi_getinfo) *real = dlsym(dlopen("libfabric.so.1", RTLD_LAZY), "fi_getinfo");
    const char *provider = getenv("FI_PROVIDER");

    if (hints && provider && strcmp(provider, "shm") == 0)
        ((struct fi_info *)hints)->caps &= ~(FI_LOCAL_COMM | FI_REMOTE_COMM);
    return real(version, node, service, flags, hints, info);
}

static void ping_pong(int size)
{
    if (rank == 0)
        MPI_Send(out, size, MPI_BYTE, 1, 0, WORLD);
    MPI_Recv(in, size, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(out, size, MPI_BYTE, 0, 0, WORLD);
}

/* All messages of a window use one buffer, as in the usual benchmarks. */
static void window(int size)
{
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];

    for (int i = 0; i < WINDOW; i++) {
        if (rank == 0)
            MPI_Isend(out, size, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        else
            MPI_Irecv(in, size, MPI_BYTE, 0, 0, WORLD, &requests[i]);
    }
    MPI_Waitall(WINDOW, requests, statuses);
    if (rank == 0)
        MPI_Recv(in, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(out, 0, MPI_BYTE, 0, 1, WORLD);
}

static void all_to_all(int size)
{
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
}

/* The mean time of a step, in the first of ever longer rounds that lasts long enough. */
static double measure(void (*step)(int size), int size)
{
    step(size); /* it may be connecting */
    for (long count = 2;; count *= 2) {
        double time;

        MPI_Barrier(WORLD);
        time = MPI_Wtime();
        for (long i = 0; i < count; i++)
            step(size);
        time = MPI_Wtime() - time;
        MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, WORLD);
        if (time >= seconds / 2)
            return time / (double)count;
    }
}

static void report(const char *name, int size, const char *unit, double value)
{
    if (rank == 0)
        printf("%s, %d B: %s\t%.6g\n", name, size, unit, value);
}

int main(int argc, char **argv)
{
    static const int sizes[] = {8,        1 << 10,   4 << 10, 16 << 10,
                                64 << 10, 256 << 10, 1 << 20, LONGEST};
    bool pair = argc == 2 && strcmp(argv[1], "pair") == 0;
    size_t bytes;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    bytes = pair ? LONGEST : (size_t)ranks << 16;
    out = aligned_alloc(4096, bytes);
    in = aligned_alloc(4096, bytes);
    if (!out || !in || (pair ? ranks != 2 : argc != 2 || strcmp(argv[1], "alltoall") != 0)) {
        fprintf(stderr, "Usage: mpi-bench pair (on two ranks), or mpi-bench alltoall\n");
        return MPI_Abort(WORLD, 2);
    }
    memset(out, 1, bytes);
    memset(in, 2, bytes);
    for (size_t i = 0; pair && i < sizeof(sizes) / sizeof(sizes[0]); i++)
        report("latency", sizes[i], "us", measure(ping_pong, sizes[i]) / 2 * 1e6);
    for (size_t i = 0; pair && i < sizeof(sizes) / sizeof(sizes[0]); i++)
        report("bandwidth", sizes[i], "MB/s", sizes[i] / measure(window, sizes[i]) * WINDOW / 1e6);
    for (size_t i = 0; !pair && sizes[i] <= 64 << 10; i++)
        report("all-to-all", sizes[i], "us", measure(all_to_all, sizes[i]) * 1e6);
    MPI_Finalize();
    return 0;
}
