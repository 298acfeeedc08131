/*
 * Connects many peers, sends one checked message each way on every connection, and prints what each
 * end of a connection cost: processor time, resident memory and descriptors.
 *
 * Usage: scale processes COUNT   so many processes, all to all
 *        scale endpoints COUNT   one worker with so many endpoints, to a worker of another process
 */
#include <dirent.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <weft/weft.h>

#include "bench.h"

enum { MAX_PROCESSES = 1024, PATIENCE = 120000 /* milliseconds */ };
enum { GREETING, ANSWER };

typedef struct cost {
    double microseconds, kib, descriptors;
} cost_t;

static struct {
    pthread_barrier_t barrier;
    long finished;
    struct {
        uint8_t address[WEFT_MAX_ADDRESS];
        size_t length;
        cost_t cost;
    } ranks[MAX_PROCESSES];
} * board;

static weft_worker_t *worker;
static uint64_t arrived, sum;

static void check(int status)
{
    need(status >= 0, weft_last_error());
}

static cost_t cost_so_far(void)
{
    FILE *memory = fopen("/proc/self/statm", "r");
    DIR *folder = opendir("/proc/self/fd");
    struct timespec time;
    cost_t cost = {0, 0, 0};
    char line[256];

    need(memory && folder && fgets(line, sizeof(line), memory), "reading /proc/self");
    cost.kib = strtod(strchr(line, ' '), NULL) * (double)sysconf(_SC_PAGESIZE) / 1024;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    cost.microseconds = (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
    while (readdir(folder))
        cost.descriptors++;
    closedir(folder);
    fclose(memory);
    return cost;
}

static void sent(weft_op_t *op, int status)
{
    check(status);
    free(op);
}

static void send_number(weft_ep_t *ep, uint32_t id, uint64_t value)
{
    weft_op_t *op = malloc(sizeof(*op) + sizeof(value));
    int status;

    need(op, "allocating");
    op->done = sent;
    status = weft_am_send(ep, id, memcpy(op + 1, &value, sizeof(value)), sizeof(value), 0, op);
    if (status != WEFT_PENDING)
        sent(op, status);
}

static void on_message(void *answers, weft_ep_t *from, const void *data, size_t length)
{
    need(length == sizeof(sum), "a message has the wrong length");
    sum += *(const uint64_t *)data;
    arrived++;
    if (answers)
        send_number(from, ANSWER, *(const uint64_t *)data);
}

static void on_error(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)ep, (void)status;
    need(false, why);
}

static void greet(long rank, uint64_t value)
{
    weft_ep_params_t params = {sizeof(params), board->ranks[rank].address,
                               board->ranks[rank].length, NULL};
    weft_ep_t *ep;

    check(weft_ep_create(worker, &params, &ep));
    send_number(ep, GREETING, value);
}

static void step(int milliseconds)
{
    struct pollfd ready = {weft_worker_fd(worker), POLLIN, 0};

    if (!weft_progress(worker) && weft_worker_arm(worker) == 0)
        need(poll(&ready, 1, milliseconds) || milliseconds < PATIENCE, "nothing moves");
}

/* With `endpoints`, rank 0 calls rank 1 so many times. Else each greets all those after it. */
static void run_rank(long rank, long ranks, long endpoints)
{
    const uint64_t ends = (uint64_t)(endpoints ? endpoints : ranks - 1);
    weft_worker_params_t params = {sizeof(params), on_error, NULL};
    uint64_t expected = endpoints ? ends * (ends + 1) / 2 : 0;
    weft_context_t *context;
    const void *address;
    cost_t before, after;

    check(weft_open(NULL, &context));
    check(weft_worker_create(context, &params, &worker));
    check(weft_am_handler_set(worker, GREETING, on_message, worker));
    check(weft_am_handler_set(worker, ANSWER, on_message, NULL));
    check(weft_worker_address(worker, &address, &board->ranks[rank].length));
    memcpy(board->ranks[rank].address, address, board->ranks[rank].length);
    check(weft_worker_fd(worker));
    pthread_barrier_wait(&board->barrier);

    before = cost_so_far();
    for (long i = 1; rank == 0 && i <= endpoints; i++)
        greet(1, i);
    for (long peer = 0; !endpoints && peer < ranks; peer++) {
        expected += peer == rank ? 0 : peer * rank;
        if (peer > rank)
            greet(peer, peer * rank);
    }
    while (arrived < ends)
        step(PATIENCE);
    need(sum == expected, "a message has the wrong contents");
    after = cost_so_far();
    board->ranks[rank].cost = (cost_t){(after.microseconds - before.microseconds) / (double)ends,
                                       (after.kib - before.kib) / (double)ends,
                                       (after.descriptors - before.descriptors) / (double)ends};
    __atomic_add_fetch(&board->finished, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&board->finished, __ATOMIC_SEQ_CST) < ranks)
        step(200);
    pthread_barrier_wait(&board->barrier);
    _exit(0);
}

static void prepare(long ranks)
{
    pthread_barrierattr_t shared;
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    need(board != MAP_FAILED, "mapping");
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->barrier, &shared, (unsigned)ranks);
}

int main(int argc, char **argv)
{
    long count = argc == 3 ? number(argv[2]) : 0;
    long endpoints = count && strcmp(argv[1], "endpoints") == 0 ? count : 0;
    long ranks = endpoints ? 2 : count;
    cost_t mean = {0, 0, 0};
    int status;

    need(ranks >= 2 && ranks <= MAX_PROCESSES && (endpoints || strcmp(argv[1], "processes") == 0),
         "usage: scale processes 2..1024, or scale endpoints COUNT");
    prepare(ranks);
    for (long rank = 0; rank < ranks; rank++) {
        pid_t child = fork();

        need(child >= 0, "fork");
        if (child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)
            run_rank(rank, ranks, endpoints);
    }
    for (long rank = 0; rank < ranks; rank++)
        need(wait(&status) > 0 && status == 0, "a process");
    for (long rank = 0; rank < ranks; rank++) {
        mean.microseconds += board->ranks[rank].cost.microseconds / (double)ranks;
        mean.kib += board->ranks[rank].cost.kib / (double)ranks;
        mean.descriptors += board->ranks[rank].cost.descriptors / (double)ranks;
    }
    printf("{\"%s\":%ld,\"cpu_us\":%.1f,\"resident_kib\":%.2f,\"descriptors\":%.2f}\n", argv[1],
           count, mean.microseconds, mean.kib, mean.descriptors);
    return 0;
}
