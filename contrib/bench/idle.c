/*
 * Prints the nanoseconds of a weft_progress() that finds nothing, once each of a worker's peers has
 * sent it a message. Usage: idle PEERS CPU
 */
#include <sys/resource.h>

#include <weft/weft.h>

#include "bench.h"

enum { BATCH = 1000 };

static long received;

static void check(int status)
{
    need(status >= 0, weft_last_error());
}

static void on_message(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)from, (void)data, (void)length;
    received++;
}

static void add_peer(weft_context_t *context, weft_worker_t *worker)
{
    weft_ep_params_t params = {.size = sizeof(params)};
    long before = received;
    weft_worker_t *peer;
    weft_ep_t *ep;

    check(weft_worker_address(worker, &params.address, &params.address_length));
    check(weft_worker_create(context, NULL, &peer));
    check(weft_ep_create(peer, &params, &ep));
    for (bool sent = false; received == before; sched_yield()) {
        sent = sent || weft_am_inject(ep, 0, NULL, 0, 0) == 0;
        weft_progress(peer);
        weft_progress(worker);
    }
}

static double time_polls(weft_worker_t *worker)
{
    double began = seconds_now(), time = 0;
    long polls = 0;

    for (; time < 0.1; polls += BATCH) {
        for (int i = 0; i < BATCH; i++)
            weft_progress(worker);
        time = seconds_now() - began;
    }
    return time / (double)polls;
}

int main(int argc, char **argv)
{
    weft_context_t *context;
    weft_worker_t *worker;
    struct rlimit files;

    need(argc == 3, "usage: idle PEERS CPU");
    run_on(argv[2]);
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    check(weft_open(NULL, &context));
    check(weft_worker_create(context, NULL, &worker));
    check(weft_am_handler_set(worker, 0, on_message, NULL));
    for (long peers = number(argv[1]); peers; peers--)
        add_peer(context, worker);
    time_polls(worker);
    printf("%g\n", time_polls(worker) * 1e9);
    return 0;
}
