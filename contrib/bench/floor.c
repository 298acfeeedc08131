/*
 * What the machine can do with no library at all. It prints the median time of one step, in
 * microseconds: one way of a ping-pong, or one copy.
 *
 * Usage: floor KIND SIZE CPU CPU, where KIND is one of
 *   line    a ping-pong in which both sides write one cache line
 *   lines   the same through a ring for each direction, with a new line for each message
 *   tcp     a ping-pong over loopback, with sockets that never block
 *   ring    a one-way stream: one side copies into a ring, and the other out of it
 *   memcpy  one core's copy between two buffers
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

enum { BATCHES = 101, RING = 1024, LINE_WORDS = 8, RING_BYTES = 256 << 10 };

static uint64_t *shared;
static char *from, *to, *slots;
static size_t size;
static int sockets[2];

static void await(const uint64_t *word, uint64_t value)
{
    while (__atomic_load_n(word, __ATOMIC_ACQUIRE) != value)
        ;
}

/* Message `count` goes from side `count % 2` to the other. */
static void by_line(int side, uint64_t count)
{
    if ((int)(count % 2) == side)
        __atomic_store_n(shared, count + 1, __ATOMIC_RELEASE);
    else
        await(shared, count + 1);
}

static void by_lines(int side, uint64_t count)
{
    uint64_t *word = shared + (count % 2 * RING + count / 2 % RING) * LINE_WORDS;

    if ((int)(count % 2) == side)
        __atomic_store_n(word, count + 1, __ATOMIC_RELEASE);
    else
        await(word, count + 1);
}

static void by_tcp(int side, uint64_t count)
{
    for (size_t done = 0; done < size;) {
        ssize_t moved = (int)(count % 2) == side
                            ? send(sockets[side], from + done, size - done, MSG_DONTWAIT)
                            : recv(sockets[side], to + done, size - done, MSG_DONTWAIT);

        need(moved > 0 || (moved < 0 && errno == EAGAIN), "a ping over TCP");
        done += moved > 0 ? (size_t)moved : 0;
    }
}

/* Each slot has a word that its writer sets. The reader frees a quarter of them at a time. */
static void by_ring(int side, uint64_t count)
{
    uint64_t all = RING_BYTES / size, *freed = shared + RING * LINE_WORDS;
    uint64_t *word = shared + count % all * LINE_WORDS;
    char *slot = slots + count % all * size;

    if (side) {
        await(word, count + 1);
        memcpy(to, slot, size);
        if ((count + 1) % (all / 4) == 0)
            __atomic_store_n(freed, count + 1, __ATOMIC_RELEASE);
        return;
    }
    while (count - __atomic_load_n(freed, __ATOMIC_ACQUIRE) >= all)
        ;
    memcpy(slot, from, size);
    __atomic_store_n(word, count + 1, __ATOMIC_RELEASE);
}

static void by_memcpy(int side, uint64_t count)
{
    (void)side, (void)count;
    memcpy(to, from, size);
    __asm__ volatile("" : : : "memory");
}

static void connect_sockets(void)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    socklen_t length = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;

    sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
    need(size, "a ping has 1 byte or more");
    need(!bind(listener, &address, length) && !listen(listener, 1) &&
             !getsockname(listener, &address, &length) && !connect(sockets[0], &address, length),
         "connecting over loopback");
    sockets[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++)
        need(!setsockopt(sockets[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "TCP_NODELAY");
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline __attribute__((always_inline)) double measure(void (*step)(int, uint64_t), int side,
                                                            uint64_t batch, int batches)
{
    double times[BATCHES];
    uint64_t count = 0;

    for (int i = 0; i < batches; i++) {
        double began = seconds_now();

        for (uint64_t end = count + batch; count < end; count++)
            step(side, count);
        times[i] = (seconds_now() - began) / (double)batch;
    }
    qsort(times, batches, sizeof(*times), by_value);
    return times[batches / 2];
}

static void make_buffers(void)
{
    from = aligned_alloc(4096, (size | 4095) + 1);
    to = aligned_alloc(4096, (size | 4095) + 1);
    need(from && to, "allocating");
    memset(from, 1, size);
    memset(to, 2, size);
}

static double time_copies(void)
{
    return measure(by_memcpy, 0, (1 << 22) / (size + 64) + 1, size >> 22 ? 9 : BATCHES);
}

static double time_pings(const char *kind, const char *other_cpu)
{
    bool tcp = strcmp(kind, "tcp") == 0, ring = strcmp(kind, "ring") == 0;
    double time;
    int side;

    shared = mmap(NULL, sizeof(*shared) * 2 * RING * LINE_WORDS, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    slots = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    need(shared != MAP_FAILED && slots != MAP_FAILED, "mapping");
    need(!ring || (size >= RING_BYTES / RING && size <= RING_BYTES / 4),
         "a message in the ring has 256 B to 64 KiB");
    if (tcp)
        connect_sockets();
    side = fork();
    need(side >= 0, "fork");
    side = side == 0;
    if (side) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run_on(other_cpu);
    }
    if (tcp)
        time = measure(by_tcp, side, 2 * (200 / (1 + size / 8192) + 1), BATCHES);
    else if (ring)
        time = measure(by_ring, side, (16 << 20) / size, BATCHES);
    else if (strcmp(kind, "line") == 0)
        time = measure(by_line, side, 8000, BATCHES);
    else
        time = measure(by_lines, side, 8000, BATCHES);
    if (side)
        exit(0);
    wait(NULL);
    return time;
}

int main(int argc, char **argv)
{
    need(argc == 5 &&
             (!strcmp(argv[1], "line") || !strcmp(argv[1], "lines") || !strcmp(argv[1], "tcp") ||
              !strcmp(argv[1], "ring") || !strcmp(argv[1], "memcpy")),
         "usage: floor line|lines|tcp|ring|memcpy SIZE CPU CPU");
    size = (size_t)number(argv[2]);
    run_on(argv[4]); /* to refuse a bad one before there is a partner to wait for */
    run_on(argv[3]);
    make_buffers();
    printf("%g\n",
           1e6 * (strcmp(argv[1], "memcpy") ? time_pings(argv[1], argv[4]) : time_copies()));
    return 0;
}
