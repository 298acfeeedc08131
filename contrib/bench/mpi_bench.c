/*
 * Measures MPI, and prints one line for each figure: its name, a tab, and its time in microseconds.
 *
 * As in a real program, each sender writes all of a message, and each receiver reads all of it. The
 * times include that work. contrib/bench/mpi runs this.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "mpi_bench.h"

enum { KIB = 1 << 10, MIB = 1 << 20, WINDOW = 64, BLOCK = 512, LONGEST = 64 * MIB };

static const double seconds = 0.03; /* at least, for each figure */
static int rank, ranks;
static uint8_t *out, *in;
static MPI_Datatype strided;
static MPI_Win window;
static int64_t adds, puts_made; /* both ranks count the first one's */

/* ---- Data ---- */

static uint8_t stamp;

static void produce(uint8_t *data, size_t length)
{
    memset(data, stamp, length);
}

static void insist(bool right, const char *what)
{
    if (!right) {
        fprintf(stderr, "mpi-bench: %s is wrong\n", what);
        MPI_Abort(WORLD, 1);
    }
}

/* The two ranks take the same steps, so each knows what the other has written. */
static void consume(const uint8_t *data, size_t length)
{
    insist(!length || (data[0] == stamp && memcmp(data, data + 1, length - 1) == 0), "a message");
}

/* ---- Steps ---- */

static void ping_pong(int size)
{
    for (int sender = 0; sender < 2; sender++, stamp++) {
        if (rank == sender) {
            produce(out, (size_t)size);
            MPI_Send(out, size, MPI_BYTE, !rank, 0, WORLD);
        } else {
            MPI_Recv(in, size, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
            consume(in, (size_t)size);
        }
    }
}

static void send_window(int size)
{
    MPI_Request requests[WINDOW];
    MPI_Status statuses[WINDOW];
    size_t length = (size_t)size;

    for (size_t i = 0; i < WINDOW; i++) {
        if (rank == 0) {
            produce(out + i * length, length);
            MPI_Isend(out + i * length, size, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        } else {
            MPI_Irecv(in + i * length, size, MPI_BYTE, 0, 0, WORLD, &requests[i]);
        }
    }
    MPI_Waitall(WINDOW, requests, statuses);
    if (rank == 0) {
        MPI_Recv(in, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    } else {
        consume(in, WINDOW * length);
        MPI_Send(out, 0, MPI_BYTE, 0, 1, WORLD);
    }
    stamp++;
}

static void exchange(int size)
{
    produce(out, (size_t)size);
    MPI_Sendrecv(out, size, MPI_BYTE, !rank, 0, in, size, MPI_BYTE, !rank, 0, WORLD,
                 MPI_STATUS_IGNORE);
    consume(in, (size_t)size);
    stamp++;
}

static void exchange_blocks(int size)
{
    for (size_t at = 0; at < 2 * (size_t)size; at += (size_t)2 * BLOCK)
        produce(out + at, BLOCK);
    MPI_Sendrecv(out, 1, strided, !rank, 0, in, 1, strided, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    for (size_t at = 0; at < 2 * (size_t)size; at += (size_t)2 * BLOCK)
        consume(in + at, BLOCK);
    stamp++;
}

static void all_reduce(int size)
{
    produce(out, (size_t)size);
    MPI_Allreduce(out, in, size / 8, MPI_UINT64_T, MPI_BOR, WORLD);
    consume(in, (size_t)size);
    stamp++;
}

static void all_to_all(int size)
{
    produce(out, (size_t)size * (size_t)ranks);
    MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, WORLD);
    consume(in, (size_t)size * (size_t)ranks);
    stamp++;
}

/* In these two, the other rank waits in the MPI call that ends the round. */
static void fetch_and_add(int size)
{
    const int64_t one = 1;
    int64_t old;

    (void)size;
    adds++;
    if (rank != 0)
        return;
    MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 1, 0, MPI_SUM, window);
    MPI_Win_flush(1, window);
    insist(old == adds - 1, "a fetched value");
}

static void put(int size)
{
    puts_made++;
    if (rank != 0)
        return;
    MPI_Put(&puts_made, size, MPI_BYTE, 1, 8, size, MPI_BYTE, window);
    MPI_Win_flush(1, window);
}

/* ---- Figures ---- */

/* The mean time of a step, in the second round that lasts long enough: the first warms up. */
static double measure(void (*step)(int size), int size)
{
    bool warm = false;

    for (long count = 2;;) {
        double time;

        MPI_Barrier(WORLD);
        time = MPI_Wtime();
        for (long i = 0; i < count; i++)
            step(size);
        time = MPI_Wtime() - time;
        MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, WORLD);
        if (time >= seconds && warm)
            return time / (double)count;
        warm |= time >= seconds;
        count = time < seconds / 10 ? 8 * count : (long)((double)count * 1.3 * seconds / time) + 2;
    }
}

static void report(const char *name, void (*step)(int size), int size, int per_step)
{
    const char *only = getenv("BENCH_ONLY");
    double time;

    if (only && !strstr(name, only))
        return;
    time = measure(step, size);
    if (rank == 0)
        printf("%s, %d B\t%.6g\n", name, size, time / per_step * 1e6);
}

static void lines(void)
{
    static const int pings[] = {8, KIB, 64 * KIB, 4 * MIB}, windows[] = {8, KIB, 64 * KIB};
    int64_t *memory = calloc(1, 4096);

    for (size_t i = 0; i < sizeof(pings) / sizeof(pings[0]); i++)
        report("ping-pong", ping_pong, pings[i], 2);
    for (size_t i = 0; i < sizeof(windows) / sizeof(windows[0]); i++)
        report("window of 64", send_window, windows[i], WINDOW);
    report("exchange", exchange, 16 * KIB, 1);
    report("exchange", exchange, MIB, 1);
    MPI_Type_vector(MIB / BLOCK, BLOCK, 2 * BLOCK, MPI_BYTE, &strided);
    MPI_Type_commit(&strided);
    report("strided exchange", exchange_blocks, MIB, 1);
    MPI_Type_free(&strided);
    report("allreduce", all_reduce, 8, 1);
    MPI_Win_create(memory, 4096, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    report("fetch-and-add and flush", fetch_and_add, 8, 1);
    report("put and flush", put, 8, 1);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    insist(rank == 0 || (memory[0] == adds && memory[1] == puts_made), "the window");
    free(memory);
}

/* Each size is 1.8 times the last, so that hardly any is a power of two. */
static void sweep(void)
{
    for (int size = 1; size < LONGEST; size += size * 4 / 5 + 1)
        report("ping-pong", ping_pong, size, 2);
    report("ping-pong", ping_pong, LONGEST, 2);
}

/* A library changes its protocol at a power of two, where a dip would hide from the sweep. */
static void edges(void)
{
    for (int size = KIB; size <= 2 * MIB; size *= 2) {
        report("ping-pong", ping_pong, size - 128, 2);
        report("ping-pong", ping_pong, size + 128, 2);
    }
}

static void crowd(void)
{
    static const int sizes[] = {8, KIB, 20 * KIB, 64 * KIB};

    for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
        report("all-to-all", all_to_all, sizes[i], 1);
        report("allreduce", all_reduce, sizes[i], 1);
    }
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void start(double began)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];

    MPI_Barrier(WORLD);
    if (rank == 0)
        printf("MPI_Init to the first barrier\t%.6g\n", (now() - began) * 1e6);
    while (rank == 0 && status && fgets(line, sizeof(line), status))
        if (strncmp(line, "VmRSS:", 6) == 0)
            printf("resident memory, KiB\t%ld\n", strtol(line + 6, NULL, 10));
    if (status)
        fclose(status);
}

int main(int argc, char **argv)
{
    const char *test = argc > 1 ? argv[1] : "";
    double began = now();

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    out = malloc(LONGEST);
    in = malloc(LONGEST);
    if (strcmp(test, "start") == 0) {
        start(began);
    } else if (strcmp(test, "crowd") == 0) {
        crowd();
    } else if (ranks == 2 && strcmp(test, "lines") == 0) {
        lines();
    } else if (ranks == 2 && strcmp(test, "sweep") == 0) {
        sweep();
    } else if (ranks == 2 && strcmp(test, "edges") == 0) {
        edges();
    } else if (ranks == 2 && strcmp(test, "overlap") == 0) {
        bench_overlap(rank, out);
    } else if (strcmp(test, "compute") == 0) {
        bench_compute(rank);
    } else if (ranks == 2 && argc == 4 && strcmp(test, "bounce") == 0) {
        for (long left = strtol(argv[3], NULL, 10); left > 0; left--)
            ping_pong((int)strtol(argv[2], NULL, 10));
    } else {
        fprintf(stderr,
                "Usage: mpi-bench start | crowd | compute\n"
                "       mpi-bench lines | sweep | edges | overlap | bounce SIZE COUNT (2 ranks)\n");
        MPI_Abort(WORLD, 2);
    }
    MPI_Finalize();
    return 0;
}
