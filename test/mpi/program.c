/*
 * An MPI program that checks what it receives. Its arguments name the parts to run, on two or
 * more ranks. The first rank prints "PART passed" for each; a failure aborts the job.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define REQUIRE(condition) require(condition, #condition, __LINE__)

enum { LONG = 300001, THREADS = 3 }; /* so many ints are never sent before they are matched */

static int rank, ranks, next, previous;

static void require(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: not true: %s\n", rank, line, condition);
    MPI_Abort(WORLD, 1);
    exit(1);
}

static int value(int seed, size_t index)
{
    return (int)((unsigned)seed * 7919 + index * 31) & 0xffffff;
}

static int *make(size_t count, int seed)
{
    int *data = malloc((count + 1) * sizeof(int));

    REQUIRE(data != NULL);
    for (size_t i = 0; i < count; i++)
        data[i] = value(seed, i);
    return data;
}

static bool holds(const int *data, size_t count, int seed)
{
    for (size_t i = 0; i < count; i++)
        if (data[i] != value(seed, i))
            return false;
    return true;
}

static int count_of(MPI_Status *status)
{
    int count;

    MPI_Get_count(status, MPI_INT, &count);
    return count;
}

static void collectives(void)
{
    for (int count = 1; count <= LONG; count = count * 60 + 7) {
        int *mine = make(count, rank), *all = make((size_t)count * ranks, 99);
        int *out = make((size_t)count * ranks, 99);

        MPI_Allgather(mine, count, MPI_INT, all, count, MPI_INT, WORLD);
        for (int r = 0; r < ranks; r++)
            REQUIRE(holds(all + (size_t)r * count, count, r));
        MPI_Alltoall(all, count, MPI_INT, out, count, MPI_INT, WORLD);
        for (int r = 0; r < ranks; r++)
            REQUIRE(holds(out + (size_t)r * count, count, rank));
        MPI_Allreduce(mine, out, count, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < count * ranks; i++)
            out[i % count] -= all[i];
        for (int i = 0; i < count; i++)
            REQUIRE(out[i] == 0);
        MPI_Bcast(mine, count, MPI_INT, ranks - 1, WORLD);
        REQUIRE(holds(mine, count, ranks - 1));
        free(mine), free(all), free(out);
    }
}

/* Short and long messages alternate, and each sender's must come in order. */
static void wildcards(void)
{
    enum { EACH = 6 };
    int *data = make(LONG, rank), *seen = calloc(ranks, sizeof(int));
    MPI_Status status;

    REQUIRE(seen != NULL);
    for (int i = 0; rank != 0 && i < EACH; i++)
        MPI_Send(data, i % 2 ? LONG : 1, MPI_INT, 0, i, WORLD);
    for (int i = 0; rank == 0 && i < EACH * (ranks - 1); i++) {
        MPI_Recv(data, LONG, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        REQUIRE(status.MPI_TAG == seen[status.MPI_SOURCE]++);
        REQUIRE(count_of(&status) == (status.MPI_TAG % 2 ? LONG : 1));
        REQUIRE(holds(data, count_of(&status), status.MPI_SOURCE));
    }
    free(data), free(seen);
}

static void probes(void)
{
    int *out = make(LONG, rank), *in = make(LONG, 99), found;
    MPI_Request sends[2], receive;
    MPI_Message message;
    MPI_Status status;

    MPI_Iprobe(previous, 77, WORLD, &found, &status);
    REQUIRE(!found);
    MPI_Isend(out, LONG, MPI_INT, next, 1, WORLD, &sends[0]);
    MPI_Isend(out, 3, MPI_INT, next, 1, WORLD, &sends[1]);
    MPI_Probe(MPI_ANY_SOURCE, 1, WORLD, &status);
    REQUIRE(status.MPI_SOURCE == previous && count_of(&status) == LONG);
    MPI_Mprobe(previous, MPI_ANY_TAG, WORLD, &message, &status);
    REQUIRE(status.MPI_TAG == 1 && count_of(&status) == LONG);
    MPI_Recv(in, LONG, MPI_INT, previous, 1, WORLD, &status);
    REQUIRE(count_of(&status) == 3);
    MPI_Mrecv(in, LONG, MPI_INT, &message, &status);
    REQUIRE(holds(in, LONG, previous));
    MPI_Waitall(2, sends, (MPI_Status[2]){{0}});

    MPI_Irecv(in, 1, MPI_INT, previous, 77, WORLD, &receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &found);
    REQUIRE(found);
    free(out), free(in);
}

static void truncation(void)
{
    int *out = make(LONG, rank), *in = make(LONG, 99), kind;
    MPI_Request send;

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int count = 2; count <= LONG; count += LONG - 2) {
        MPI_Isend(out, count, MPI_INT, next, 1, WORLD, &send);
        MPI_Error_class(MPI_Recv(in, count - 1, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE),
                        &kind);
        REQUIRE(kind == MPI_ERR_TRUNCATE && in[count - 1] == value(99, count - 1));
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    free(out), free(in);
}

static void synchronous(void)
{
    int *out = make(LONG, rank), *in = make(LONG, 99), done;
    MPI_Request send;

    for (int count = 1; count <= LONG; count += LONG - 1) {
        MPI_Issend(out, count, MPI_INT, next, 1, WORLD, &send);
        MPI_Barrier(WORLD);
        MPI_Test(&send, &done, MPI_STATUS_IGNORE);
        REQUIRE(!done);
        MPI_Barrier(WORLD);
        MPI_Recv(in, count, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        REQUIRE(holds(in, count, previous));
    }
    free(out), free(in);
}

static void types(void)
{
    for (int blocks = 3; blocks < LONG; blocks *= 30) {
        int *out = make((size_t)blocks * 3, rank), *in = make((size_t)blocks * 5, 99);
        MPI_Datatype sent, received;

        MPI_Type_vector(blocks, 2, 3, MPI_INT, &sent);
        MPI_Type_vector(blocks, 2, 5, MPI_INT, &received);
        MPI_Type_commit(&sent), MPI_Type_commit(&received);
        MPI_Sendrecv(out, 1, sent, next, 1, in, 1, received, previous, 1, WORLD, MPI_STATUS_IGNORE);
        for (size_t i = 0; i < (size_t)blocks * 5; i++)
            REQUIRE(in[i] == (i % 5 < 2 ? value(previous, i / 5 * 3 + i % 5) : value(99, i)));
        MPI_Type_free(&sent), MPI_Type_free(&received);
        free(out), free(in);
    }
}

/* Elements of odd sizes, so that no cut of the message falls between two by luck. */
static void records(void)
{
    enum { COUNT = 40000 };
    struct record {
        char letter;
        double number;
    } *out = calloc(COUNT, sizeof(*out)), *in = calloc(COUNT, sizeof(*in));
    MPI_Datatype type;

    REQUIRE(out && in);
    for (int i = 0; i < COUNT; i++)
        out[i] = (struct record){(char)(i + rank), i * 0.5 + rank};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(struct record, number)},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out, COUNT, type, next, 1, in, COUNT, type, previous, 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++)
        REQUIRE(in[i].letter == (char)(i + previous) && in[i].number == i * 0.5 + previous);
    MPI_Type_free(&type);
    free(out), free(in);
}

/* A persistent synchronous send of a block that starts past its buffer, to a matched probe. */
static void offsets(void)
{
    int *out = make(8, rank), in[4];
    MPI_Message message;
    MPI_Datatype type;
    MPI_Request send;

    MPI_Type_indexed(1, (int[]){4}, (int[]){4}, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Ssend_init(out, 1, type, next, 1, WORLD, &send);
    MPI_Start(&send);
    MPI_Mprobe(previous, 1, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 4, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&send, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    for (int i = 0; i < 4; i++)
        REQUIRE(in[i] == value(previous, 4 + i));
    MPI_Request_free(&send);
    MPI_Type_free(&type);
    free(out);
}

/* Every rank must be on one host. */
static void neighbours(void)
{
    MPI_Comm host;
    int count;

    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &count);
    REQUIRE(count == ranks);
    MPI_Comm_free(&host);
}

/* More than WEFT_TAG_MEMORY=1m holds must be sent before the first can be received. */
static void flood(void)
{
    enum { COUNT = 2000, INTS = 500 };
    static MPI_Request sends[COUNT];
    int *out = make(INTS, rank), *in = make(INTS, 99);

    for (int i = 0; i < COUNT; i++)
        MPI_Isend(out, INTS, MPI_INT, next, i, WORLD, &sends[i]);
    for (int i = COUNT; i-- > 0;) {
        MPI_Recv(in, INTS, MPI_INT, previous, i, WORLD, MPI_STATUS_IGNORE);
        REQUIRE(holds(in, INTS, previous));
    }
    for (int i = 0; i < COUNT; i++)
        MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    free(out), free(in);
}

static void windows(void)
{
    int *exposed = make(LONG, 99), *out = make(LONG, rank), *in = make(LONG, 99);
    MPI_Win window;

    MPI_Win_create(exposed, LONG * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 2, MPI_INT, next, 0, 2, MPI_INT, window);
    MPI_Put(out + 2, LONG - 2, MPI_INT, next, 2, LONG - 2, MPI_INT, window);
    MPI_Win_fence(0, window);
    REQUIRE(holds(exposed, LONG, previous));
    MPI_Get(in, LONG, MPI_INT, next, 0, LONG, MPI_INT, window);
    MPI_Win_fence(0, window);
    REQUIRE(holds(in, LONG, rank));
    MPI_Accumulate(out, LONG, MPI_INT, next, 0, LONG, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (int i = 0; i < LONG; i++)
        REQUIRE(exposed[i] == 2 * value(previous, i));
    MPI_Win_free(&window);
    free(exposed), free(out), free(in);
}

/* Puts and gets with requests, on a window that MPI allocates and that is shorter than a word. */
static void requests(void)
{
    char *exposed, out[3] = {1, 2, (char)rank}, in[3];
    MPI_Request request;
    MPI_Win window;

    MPI_Win_allocate(4, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    MPI_Win_lock_all(0, window);
    MPI_Rput(out, 3, MPI_CHAR, next, 1, 3, MPI_CHAR, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    MPI_Win_flush(next, window);
    MPI_Rget(in, 3, MPI_CHAR, next, 1, 3, MPI_CHAR, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    REQUIRE(memcmp(in, out, 3) == 0);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

/* All ranks draw tickets from the first, and race for one word. */
static void atomics(void)
{
    enum { DRAWS = 50 };
    int64_t words[2] = {0, 0}, one = 1, own = rank + 1, zero = 0, old, totals[2] = {0, 0};
    int64_t draws = (int64_t)ranks * DRAWS;
    MPI_Info hints;
    MPI_Win window;

    /* With these, MPICH uses the provider's atomics instead of its own messages. */
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "which_accumulate_ops", "sum,cswap,no_op");
    MPI_Info_set(hints, "disable_shm_accumulate", "true");
    MPI_Win_create(words, sizeof(words), sizeof(words[0]), hints, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < DRAWS; i++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        totals[0] += old;
    }
    MPI_Compare_and_swap(&own, &zero, &old, MPI_INT64_T, 0, 1, window);
    MPI_Win_unlock_all(window);
    totals[1] = old == 0;
    MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_INT64_T, MPI_SUM, WORLD);
    REQUIRE(totals[0] == draws * (draws - 1) / 2 && totals[1] == 1);
    MPI_Win_free(&window);
    MPI_Info_free(&hints);
}

/* Waits outside of MPI until a file has this size, or is gone for -1. */
static void await_size(const char *path, off_t size)
{
    struct stat file;

    for (int waited = 0; (stat(path, &file) ? -1 : file.st_size) != size; waited++) {
        REQUIRE(waited < 60000);
        usleep(1000);
    }
}

/*
 * While rank `busy` makes no MPI call, the other of the first two must do all its `work`. They
 * tell each other through a file. Both run `start` beforehand.
 */
static void while_computing(int busy, void (*start)(void *arg), void (*work)(void *arg), void *arg)
{
    char flag[] = "/tmp/weft-mpi-test-XXXXXX";

    if (rank == 0)
        REQUIRE(close(mkstemp(flag)) == 0);
    MPI_Bcast(flag, sizeof(flag), MPI_CHAR, 0, WORLD);
    if (rank < 2 && start)
        start(arg);
    if (rank == busy) {
        REQUIRE(truncate(flag, 1) == 0);
        await_size(flag, -1);
    } else if (rank < 2) {
        await_size(flag, 1);
        work(arg);
        unlink(flag);
    }
}

enum { BULK = 3 << 20 }; /* in ints: more than any ring or socket holds, or may be locked */

typedef struct transfer {
    int *data;
    MPI_Request request;
} transfer_t;

static void start_transfer(void *arg)
{
    transfer_t *transfer = arg;

    if (rank == 0)
        MPI_Isend(transfer->data, BULK, MPI_INT, 1, 1, WORLD, &transfer->request);
    else
        MPI_Irecv(transfer->data, BULK, MPI_INT, 0, 1, WORLD, &transfer->request);
} /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */

static void end_transfer(void *arg)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker) */
    MPI_Wait(&((transfer_t *)arg)->request, MPI_STATUS_IGNORE);
}

static void overlap(void)
{
    for (int busy = 0; busy < 2; busy++) {
        transfer_t transfer = {make(BULK, rank), MPI_REQUEST_NULL};

        while_computing(busy, start_transfer, end_transfer, &transfer);
        end_transfer(&transfer);
        REQUIRE(rank > 1 || holds(transfer.data, BULK, 0));
        free(transfer.data);
    }
}

static void run_epoch(void *arg)
{
    MPI_Win window = *(MPI_Win *)arg;
    double number = 3.5;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Put(&number, 1, MPI_DOUBLE, 1, 0, 1, MPI_DOUBLE, window);
    MPI_Accumulate(&number, 1, MPI_DOUBLE, 1, 1, 1, MPI_DOUBLE, MPI_PROD, window);
    MPI_Win_unlock(1, window);
}

/* Not for MPICH, whose locks are messages to the target's own MPI calls. */
static void passive(void)
{
    double numbers[2] = {2, 2};
    MPI_Win window;

    MPI_Win_create(numbers, sizeof(numbers), sizeof(double), MPI_INFO_NULL, WORLD, &window);
    while_computing(1, NULL, run_epoch, &window);
    MPI_Win_free(&window);
    REQUIRE(rank != 1 || (numbers[0] == 3.5 && numbers[1] == 7));
}

static MPI_Group group_of(int member)
{
    MPI_Group all, group;

    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &group);
    MPI_Group_free(&all);
    return group;
}

/* The first and the third rank each open their window to the second. */
static void post_both(void *arg)
{
    MPI_Group second = group_of(1);

    if (rank == 2)
        MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_post(second, 0, *(MPI_Win *)arg);
    MPI_Send(NULL, 0, MPI_INT, 2 - rank, 1, WORLD);
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_INT, 2, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Group_free(&second);
}

/* On three ranks: the posts for two of the second's epochs have come before it starts either. */
static void epochs(void)
{
    int word = 0;
    MPI_Win window;

    MPI_Win_create(&word, sizeof(word), 1, MPI_INFO_NULL, WORLD, &window);
    while_computing(1, NULL, post_both, &window);
    if (rank == 2)
        post_both(&window);
    for (int target = 0; rank == 1 && target <= 2; target += 2) {
        MPI_Group group = group_of(target);

        MPI_Win_start(group, 0, window);
        MPI_Put(&ranks, 1, MPI_INT, target, 0, 1, MPI_INT, window);
        MPI_Win_complete(window);
        MPI_Group_free(&group);
    }
    if (rank != 1)
        MPI_Win_wait(window);
    REQUIRE(rank == 1 || word == ranks);
    MPI_Win_free(&window);
}

static void *converse(void *arg)
{
    int tag = *(const int *)arg;

    for (int i = 0; i < 30; i++) {
        int count = i % 10 ? i * 100 : LONG, *out = make(count, rank + tag + i);
        int *in = make(count, 99);

        MPI_Sendrecv(out, count, MPI_INT, next, tag, in, count, MPI_INT, previous, tag, WORLD,
                     MPI_STATUS_IGNORE);
        REQUIRE(holds(in, count, previous + tag + i));
        free(out), free(in);
    }
    return NULL;
}

static void threads(void)
{
    pthread_t all[THREADS];
    int tags[THREADS], level;

    MPI_Query_thread(&level);
    REQUIRE(level == MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) {
        tags[i] = i;
        REQUIRE(pthread_create(&all[i], NULL, converse, &tags[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(all[i], NULL);
}

/* It needs 4 GiB in each of the first two ranks. */
static void huge(void)
{
    const int count = (1 << 30) + 1000;
    int *data = rank < 2 ? make(count, rank) : NULL;
    MPI_Status status;

    if (rank == 0)
        MPI_Send(data, count, MPI_INT, 1, 1, WORLD);
    if (rank == 1) {
        MPI_Recv(data, count, MPI_INT, 0, 1, WORLD, &status);
        REQUIRE(count_of(&status) == count && holds(data, count, 0));
    }
    free(data);
}

/* The others finalize while the first rank still works. So this must be the last part. */
static void departures(void)
{
    enum { COUNT = 500, MESSAGES = 1000 };
    int *data = make(COUNT, rank), found = 0;
    MPI_Request request;
    MPI_Status status;

    for (int i = 0; rank == 1 && i < MESSAGES; i++)
        MPI_Send(data, COUNT, MPI_INT, 0, 1, WORLD);
    if (rank == 0) {
        MPI_Irecv(NULL, 0, MPI_INT, ranks - 1, 2, WORLD, &request);
        for (int i = 0; i < 2 * MESSAGES; i++) {
            if (i >= MESSAGES) {
                MPI_Recv(data, COUNT, MPI_INT, 1, 1, WORLD, MPI_STATUS_IGNORE);
                REQUIRE(holds(data, COUNT, 1));
            }
            MPI_Iprobe(1 + i % (ranks - 1), 2, WORLD, &found, MPI_STATUS_IGNORE);
            REQUIRE(!found);
            usleep(200);
        }
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &found);
        REQUIRE(found);
    }
    free(data);
}

static const struct {
    const char *name;
    void (*run)(void);
} parts[] = {
    {"collectives", collectives}, {"wildcards", wildcards},
    {"probes", probes},           {"truncation", truncation},
    {"synchronous", synchronous}, {"types", types},
    {"records", records},         {"offsets", offsets},
    {"neighbours", neighbours},   {"flood", flood},
    {"windows", windows},         {"requests", requests},
    {"atomics", atomics},         {"overlap", overlap},
    {"passive", passive},         {"epochs", epochs},
    {"threads", threads},         {"huge", huge},
    {"departures", departures},
};

int main(int argc, char **argv)
{
    int level = MPI_THREAD_SINGLE;

    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "threads") == 0)
            level = MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    REQUIRE(ranks >= 2);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    for (int i = 1; i < argc; i++) {
        size_t part = 0;

        while (strcmp(parts[part].name, argv[i]) != 0)
            REQUIRE(++part < sizeof(parts) / sizeof(parts[0]));
        parts[part].run();
        if (parts[part].run != departures)
            MPI_Barrier(WORLD);
        if (rank == 0)
            printf("%s passed\n", argv[i]);
    }
    MPI_Finalize();
    return 0;
}
