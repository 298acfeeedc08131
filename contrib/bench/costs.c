/*
 * Costs that no library's own benchmark reports, measured by one program on both libraries.
 *
 * Usage: costs-LIBRARY start CPU CPU   prints microseconds from opening to the first message, and
 *                                      then the resident KiB of one of the two processes
 *        costs-LIBRARY send|receive [BYTES]   under callgrind: counts that side of a stream
 */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "bench.h"
#include "side.h"

enum { WARM_WINDOWS = 64, WINDOWS = 256, PAUSE = 1500 /* microseconds, for the card to act */ };

size_t side_length = 8;
char side_out[SIDE_MAX_LENGTH], side_in[SIDE_MAX_LENGTH];

static long resident_kib(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char line[256];

    need(file && fgets(line, sizeof(line), file), "reading /proc/self/statm");
    fclose(file);
    return strtol(strchr(line, ' '), NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

static void meet(int socket)
{
    char byte = 0;

    need(send(socket, &byte, 1, 0) == 1 && recv(socket, &byte, 1, 0) == 1, "meeting the peer");
}

static void start(char **cpus)
{
    char theirs[SIDE_MAX_ADDRESS];
    const void *address;
    double time;
    ssize_t length;
    side_t *side;
    int sockets[2];
    bool child;

    need(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0, "socketpair");
    child = fork() == 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(sockets[!child]);
    run_on(cpus[child]);
    meet(sockets[child]);

    time = seconds_now();
    side = side_open();
    length = (ssize_t)side_address(side, &address);
    need(send(sockets[child], address, length, 0) == length, "sending the address");
    length = recv(sockets[child], theirs, sizeof(theirs), 0);
    need(length > 0, "receiving the address");
    side_connect(side, theirs, length);
    side_receive(side);
    side_send(side);
    while (side_open_operations(side))
        if (!side_progress(side))
            sched_yield();
    time = seconds_now() - time;

    if (!child)
        printf("%g %ld\n", time * 1e6, resident_kib());
    fflush(stdout);
    meet(sockets[child]);
    if (!child)
        wait(NULL);
    _exit(0);
}

/* ---- Instructions ---- */

static side_t *counted;
static uint64_t empty_polls;

static inline void toggle(const side_t *side)
{
    if (side == counted) {
        CALLGRIND_TOGGLE_COLLECT;
    }
}

static __attribute__((noinline)) int poll_once(side_t *side)
{
    int work;

    toggle(side);
    work = side_progress(side);
    toggle(side);
    empty_polls += side == counted && !work;
    return work;
}

static __attribute__((noinline)) void post_window(side_t *side, void (*post)(side_t *side))
{
    toggle(side);
    for (int i = 0; i < SIDE_WINDOW; i++)
        post(side);
    toggle(side);
}

/* Sides are polled only once the card has had time, so that neither library polls in vain. */
static void move_windows(side_t *sender, side_t *receiver, int windows)
{
    for (int i = 0; i < windows; i++) {
        post_window(receiver, side_receive);
        post_window(sender, side_send);
        do {
            usleep(PAUSE);
            while (poll_once(receiver))
                ;
            while (poll_once(sender))
                ;
        } while (side_open_operations(sender) || side_open_operations(receiver));
    }
}

/* It dumps two counts: of the stream, and of as many empty polls as the stream had. */
static void count(bool sending)
{
    side_t *sides[2] = {side_open(), side_open()};
    int fewer = side_length > 4096 ? 32 : 1, warm = WARM_WINDOWS / fewer, windows = WINDOWS / fewer;

    for (int i = 0; i < 2; i++) {
        const void *address;
        size_t length = side_address(sides[!i], &address);

        side_connect(sides[i], address, length);
    }
    move_windows(sides[0], sides[1], warm);
    counted = sides[!sending];
    move_windows(sides[0], sides[1], windows);
    CALLGRIND_DUMP_STATS;
    for (uint64_t left = empty_polls; left; left--)
        poll_once(counted);
    CALLGRIND_DUMP_STATS;
    printf("%d %d\n", windows * SIDE_WINDOW, (warm + windows) * SIDE_WINDOW);
    fflush(stdout);
    _exit(0);
}

int main(int argc, char **argv)
{
    if (argc == 4 && strcmp(argv[1], "start") == 0)
        start(argv + 2);
    if (argc == 3)
        side_length = strtoul(argv[2], NULL, 10);
    if (argc >= 2 && side_length <= SIDE_MAX_LENGTH &&
        (strcmp(argv[1], "send") == 0 || strcmp(argv[1], "receive") == 0))
        count(argv[1][0] == 's');
    need(false, "usage: costs start CPU CPU, or costs send|receive [BYTES]");
    return 2;
}
