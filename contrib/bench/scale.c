/*
 * Connects many peers, sends one checked message each way on every connection, and prints what each
 * end of a connection cost: time, resident memory and descriptors. scale-ucx does the same on UCX.
 *
 * Usage: scale processes COUNT   so many processes, all to all
 *        scale endpoints COUNT   one worker with so many endpoints, to a worker of another process
 *        scale hub COUNT [-p PROCESSES] [-w WORKERS] [-i SECONDS] [-k]
 *
 * A hub spreads its endpoints over 64 processes, or -p, with one worker each, or -w. It connects
 * 256 at a time, and only its own costs are printed. With -i it then idles, and adds what that
 * costs in a second; packets are those of softmlx5. With -k it then kills every tenth process, and
 * checks that just their endpoints fail.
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

#include "bench.h"
#include "scale.h"

enum { MAX_PROCESSES = 1024, MAX_WORKERS = 256, WINDOW = 256, PATIENCE = 120000 /* ms */ };

static const char usage[] = "usage: scale processes 2..1024, scale endpoints COUNT, or "
                            "scale hub COUNT [-p 1..1023] [-w 1..256] [-i SECONDS] [-k]";

static struct {
    enum { ALL_TO_ALL, ONE_TO_ONE, HUB } shape;
    long count, ranks, workers, idle_seconds;
    bool kills;
} job = {.ranks = 65, .workers = 1};

typedef struct cost {
    double wall_us, cpu_us, kib, descriptors;
} cost_t;

static struct {
    pthread_barrier_t barrier;
    long finished;
    pid_t pids[MAX_PROCESSES];
    cost_t costs[MAX_PROCESSES];
    char more[256]; /* the hub's further results */
    struct address {
        uint8_t bytes[SCALE_MAX_ADDRESS];
        size_t length;
    } addresses[]; /* job.workers for each rank */
} * board;

typedef struct connection {
    void *ep;
    bool doomed;
} connection_t;

static void *workers[MAX_WORKERS];
static struct pollfd ready[MAX_WORKERS]; /* `revents` is set for those that are to be polled */
static long worker_count;
static uint64_t arrived, sum, failed;

static cost_t cost_so_far(void)
{
    FILE *memory = fopen("/proc/self/statm", "r");
    DIR *folder = opendir("/proc/self/fd");
    cost_t cost = {seconds_now() * 1e6, seconds_of(CLOCK_PROCESS_CPUTIME_ID) * 1e6, 0, 0};
    char line[256];

    need(memory && folder && fgets(line, sizeof(line), memory), "reading /proc/self");
    cost.kib = strtod(strchr(line, ' '), NULL) * (double)sysconf(_SC_PAGESIZE) / 1024;
    while (readdir(folder))
        cost.descriptors++;
    closedir(folder);
    fclose(memory);
    return cost;
}

static cost_t cost_of_each(cost_t before, double count)
{
    cost_t now = cost_so_far();

    return (cost_t){(now.wall_us - before.wall_us) / count, (now.cpu_us - before.cpu_us) / count,
                    (now.kib - before.kib) / count, (now.descriptors - before.descriptors) / count};
}

void scale_on_message(void *from, const void *data, size_t length)
{
    uint64_t value;

    need(length == sizeof(value), "a message has the wrong length");
    memcpy(&value, data, sizeof(value));
    sum += value;
    arrived++;
    if (from)
        scale_send(from, SCALE_ANSWER, value);
}

void scale_on_failure(void *name, const char *why)
{
    need(name && ((connection_t *)name)->doomed, why);
    failed++;
}

/* Polls the workers that have work, or else sleeps. */
static void step(int milliseconds)
{
    bool idle = true;

    for (long i = 0; i < worker_count; i++)
        if (ready[i].revents && !scale_poll(workers[i]))
            idle = false;
    if (idle)
        need(poll(ready, worker_count, milliseconds) || milliseconds < PATIENCE, "nothing moves");
}

static void greet(void *ep, uint64_t value)
{
    scale_send(ep, SCALE_GREETING, value);
    ready[0].revents = POLLIN;
}

static void *connect_to(long rank, long worker, void *name)
{
    const struct address *address = &board->addresses[rank * job.workers + worker];

    return scale_connect(workers[0], address->bytes, address->length, name);
}

static void await(uint64_t messages, uint64_t their_sum)
{
    while (arrived < messages)
        step(PATIENCE);
    need(sum == their_sum, "a message has the wrong contents");
}

/* ---- The hub ---- */

static long leaf_of(long connection)
{
    return 1 + connection % (job.ranks - 1);
}

static bool is_victim(long rank)
{
    return job.kills && rank % 10 == 1;
}

/* Greets on each connection that is not doomed, which it makes if need be. */
static void greet_leaves(connection_t *all)
{
    uint64_t sent = arrived, expected = sum;

    for (long i = 0; i < job.count; i++) {
        if (!all[i].ep)
            all[i].ep = connect_to(leaf_of(i), i / (job.ranks - 1) % job.workers, &all[i]);
        if (all[i].doomed)
            continue;
        greet(all[i].ep, i);
        expected += i;
        for (sent++; sent - arrived == WINDOW;)
            step(PATIENCE);
    }
    await(sent, expected);
}

static double packets_so_far(void)
{
    // NOLINTNEXTLINE(cert-env33-c): the command is fixed
    FILE *stats = getenv("SOFTMLX5_HOST") ? popen("softmlx5 --stats", "r") : NULL;
    double count = 0;
    char line[256];

    while (stats && fgets(line, sizeof(line), stats))
        if (!strncmp(line, "sends=", 6) || !strncmp(line, "datagrams=", 10) ||
            !strncmp(line, "rdma_", 5))
            count += strtod(strchr(line, '=') + 1, NULL);
    need(!stats || pclose(stats) == 0, "softmlx5 --stats");
    return count;
}

static void rest(long seconds)
{
    for (double end = seconds_now() + (double)seconds; seconds_now() < end;)
        step(500);
}

/* It rests for as long beforehand, for the traffic of connecting to die down. */
static void measure_idling(FILE *out)
{
    double packets, cpu;

    rest(job.idle_seconds);
    packets = packets_so_far();
    cpu = seconds_of(CLOCK_PROCESS_CPUTIME_ID);
    rest(job.idle_seconds);
    cpu = seconds_of(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    fprintf(out, ",\"idle_cpu_us\":%.0f,\"idle_packets\":%.1f",
            cpu * 1e6 / (double)job.idle_seconds,
            (packets_so_far() - packets) / (double)job.idle_seconds);
}

static void kill_some(connection_t *all, FILE *out)
{
    uint64_t doomed = 0;

    for (long i = 0; i < job.count; i++) {
        all[i].doomed = is_victim(leaf_of(i));
        doomed += all[i].doomed;
    }
    for (long rank = 1; rank < job.ranks; rank++)
        need(!is_victim(rank) || kill(board->pids[rank], SIGKILL) == 0, "killing");
    greet_leaves(all);
    while (failed < doomed)
        step(PATIENCE);
    greet_leaves(all);
    need(failed == doomed, "an endpoint has failed twice");
    fprintf(out, ",\"failed\":%lu", (unsigned long)failed);
}

static void run_hub(void)
{
    connection_t *all = calloc(job.count, sizeof(*all));
    FILE *more = fmemopen(board->more, sizeof(board->more), "w");
    cost_t before;

    need(all && more, "allocating");
    /* So that this program's own memory is resident already. */
    explicit_bzero(all, job.count * sizeof(*all));
    for (long i = 0; i < job.ranks * job.workers; i++)
        *(volatile size_t *)&board->addresses[i].length += 0;
    before = cost_so_far();
    greet_leaves(all);
    board->costs[0] = cost_of_each(before, (double)job.count);
    if (job.idle_seconds)
        measure_idling(more);
    if (job.kills)
        kill_some(all, more);
    fclose(more);
    free(all);
}

/* ---- The other shapes ---- */

/* One to one, rank 0 calls rank 1 so many times. Else each greets all those after it. */
static void run_equal(long rank)
{
    const long endpoints = job.shape == ONE_TO_ONE ? job.count : 0;
    const uint64_t ends = (uint64_t)(endpoints ? endpoints : job.ranks - 1);
    uint64_t expected = endpoints ? ends * (ends + 1) / 2 : 0;
    cost_t before = cost_so_far();

    for (long i = 1; rank == 0 && i <= endpoints; i++)
        greet(connect_to(1, 0, NULL), i);
    for (long peer = 0; !endpoints && peer < job.ranks; peer++) {
        expected += peer == rank ? 0 : peer * rank;
        if (peer > rank)
            greet(connect_to(peer, 0, NULL), peer * rank);
    }
    await(ends, expected);
    board->costs[rank] = cost_of_each(before, (double)ends);
}

/* ---- The job ---- */

static void open_workers(long rank)
{
    worker_count = rank ? job.workers : 1;
    for (long i = 0; i < worker_count; i++) {
        struct address *own = &board->addresses[rank * job.workers + i];
        const void *address;

        workers[i] = scale_open();
        own->length = scale_address(workers[i], &address);
        need(own->length <= sizeof(own->bytes), "an address is too long");
        memcpy(own->bytes, address, own->length);
        ready[i] = (struct pollfd){scale_fd(workers[i]), POLLIN, POLLIN};
    }
}

/* The ranks whose costs count. */
static long measured(void)
{
    return job.shape == HUB ? 1 : job.ranks;
}

static void run_rank(long rank)
{
    board->pids[rank] = getpid();
    open_workers(rank);
    pthread_barrier_wait(&board->barrier);
    if (job.shape != HUB)
        run_equal(rank);
    else if (rank == 0)
        run_hub();
    __atomic_add_fetch(&board->finished, rank < measured(), __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&board->finished, __ATOMIC_SEQ_CST) < measured())
        step(200);
    /* Nobody polls after anybody has left, and so sees that as a failure. */
    if (job.shape != HUB)
        pthread_barrier_wait(&board->barrier);
    else if (rank == 0)
        for (long leaf = 1; leaf < job.ranks; leaf++)
            while (kill(board->pids[leaf], 0) == 0)
                usleep(1000);
    _exit(0);
}

static void prepare(void)
{
    size_t size = sizeof(*board) + job.ranks * job.workers * sizeof(board->addresses[0]);
    pthread_barrierattr_t shared;
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    board = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    need(board != MAP_FAILED, "mapping");
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->barrier, &shared, (unsigned)job.ranks);
}

static void parse(int argc, char **argv)
{
    int option;

    need(argc >= 3, usage);
    job.count = number(argv[2]);
    job.shape = !strcmp(argv[1], "hub")         ? HUB
                : !strcmp(argv[1], "endpoints") ? ONE_TO_ONE
                                                : ALL_TO_ALL;
    if (job.shape != HUB)
        job.ranks = job.shape == ONE_TO_ONE ? 2 : job.count;
    for (optind = 3; job.shape == HUB && (option = getopt(argc, argv, "p:w:i:k")) != -1;) {
        need(option != '?', usage);
        if (option == 'p')
            job.ranks = number(optarg) + 1;
        else if (option == 'w')
            job.workers = number(optarg);
        else if (option == 'i')
            job.idle_seconds = number(optarg);
        else
            job.kills = true;
    }
    need(optind == argc && job.count && job.ranks >= 2 && job.ranks <= MAX_PROCESSES &&
             job.workers >= 1 && job.workers <= MAX_WORKERS &&
             (job.shape != ALL_TO_ALL || !strcmp(argv[1], "processes")),
         usage);
}

static bool ended_well(pid_t pid, int status)
{
    for (long rank = 1; rank < job.ranks; rank++)
        if (board->pids[rank] == pid && is_victim(rank))
            return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    return pid > 0 && status == 0;
}

int main(int argc, char **argv)
{
    cost_t sums = {0, 0, 0, 0};
    double count;

    parse(argc, argv);
    prepare();
    for (long rank = 0; rank < job.ranks; rank++) {
        pid_t child = fork();

        need(child >= 0, "fork");
        if (child == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0)
            run_rank(rank);
    }
    for (long rank = 0; rank < job.ranks; rank++) {
        int status = 0;
        pid_t pid = wait(&status);

        need(ended_well(pid, status), "a process");
    }
    for (long rank = 0; rank < measured(); rank++) {
        sums.wall_us += board->costs[rank].wall_us;
        sums.cpu_us += board->costs[rank].cpu_us;
        sums.kib += board->costs[rank].kib;
        sums.descriptors += board->costs[rank].descriptors;
    }
    count = (double)measured();
    printf("{\"%s\":%ld,\"wall_us\":%.1f,\"cpu_us\":%.1f,\"resident_kib\":%.2f,\"descriptors\":%."
           "2f%s}\n",
           argv[1], job.count, sums.wall_us / count, sums.cpu_us / count, sums.kib / count,
           sums.descriptors / count, board->more);
    return 0;
}
