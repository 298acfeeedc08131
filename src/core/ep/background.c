/* Notices that a worker is not polled, and stands in for its thread. */
#include "core/ep/background.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/ep/chore.h"

/*
 * Nanoseconds between two looks. Each costs a busy core some microseconds, so they come often only
 * while they have lately been of use.
 */
enum { SOONEST = 1000000, LATEST = 16000000 };

enum {
    RETRY = 50000,      /* nanoseconds until an interface that cannot sleep yet is polled again */
    MAX_KEPT = 4 << 20, /* bytes in chores; past it, peers wait for the application */
};

/* How a borrowing has ended. */
typedef enum outcome {
    INTERRUPTED, /* there is more to do */
    UNARMED,     /* there may be, and no descriptor will tell */
    NEEDLESS,    /* it has found only messages that nobody waits for */
    WATCHED,
} outcome_t;

typedef struct watch {
    struct pollfd fds[1 + WEFT_MAX_IFACES];
    size_t count;
    bool application_sleeps;
} watch_t;

static bool is_stopping(const weft_worker_t *worker)
{
    return __atomic_load_n(&worker->background.stopping, __ATOMIC_RELAXED);
}

static uint32_t polls_of(const weft_worker_t *worker)
{
    return __atomic_load_n(&worker->gate.polls, __ATOMIC_RELAXED);
}

/* ---- While it has the worker ---- */

/* Says whether anything has moved. */
static bool poll_while_busy(weft_worker_t *worker, bool *idle)
{
    weft_tl_handler_t handlers[WEFT_TL_IDS];
    bool moved = false;

    memcpy(handlers, worker->handlers, sizeof(handlers));
    for (uintptr_t id = 0; id < WEFT_TL_IDS; id++)
        worker->handlers[id] = (weft_tl_handler_t){weft_chore_sort_segment, (void *)id};
    worker->borrowed = true;
    do {
        *idle = !weft_queue_run(&worker->queue, false);
        *idle &= !weft_worker_poll(worker);
        moved |= !*idle;
    } while (!*idle && worker->kept_bytes < MAX_KEPT && !weft_gate_is_wanted(&worker->gate) &&
             !is_stopping(worker));
    worker->borrowed = false;
    memcpy(worker->handlers, handlers, sizeof(handlers));
    return moved;
}

static outcome_t arm(weft_worker_t *worker, watch_t *watch)
{
    if (weft_worker_arm_ifaces(worker) || weft_queue_watch(&worker->queue, worker->gate.bell))
        return UNARMED;
    for (size_t i = 0; i < worker->iface_count; i++)
        watch->fds[watch->count++] = (struct pollfd){worker->ifaces[i].tl->fd, POLLIN, 0};
    return WATCHED;
}

static outcome_t work(weft_worker_t *worker, watch_t *watch)
{
    weft_background_t *background = &worker->background;
    outcome_t outcome = WATCHED;
    bool idle, moved = false;

    *watch = (watch_t){{{worker->gate.bell, POLLIN, 0}},
                       1,
                       worker->gate.leaving || worker->armed_at - 1 == polls_of(worker) / 2};
    background->helped = background->casual = false;
    if (worker->kept_bytes < MAX_KEPT) {
        moved = poll_while_busy(worker, &idle);
        outcome = background->casual && !background->helped ? NEEDLESS
                  : idle                                    ? arm(worker, watch)
                                                            : INTERRUPTED;
    }
    if (outcome == WATCHED)
        weft_gate_watch(&worker->gate);
    /* A poll undoes the application's weft_worker_arm(). */
    if (watch->application_sleeps &&
        (moved || outcome != WATCHED || !weft_list_empty(&worker->chores)))
        weft_queue_signal(&worker->queue);
    return outcome;
}

/* ---- The thread ---- */

/* Says whether the bell has rung. */
static bool doze(weft_worker_t *worker, struct pollfd *fds, size_t count, uint64_t time)
{
    eventfd_t rings;

    if (is_stopping(worker))
        return false;
    ppoll(fds, count, time ? &(struct timespec){0, (long)time} : NULL, NULL);
    return fds->revents && eventfd_read(worker->gate.bell, &rings) == 0;
}

static bool pause_for(weft_worker_t *worker, uint64_t time)
{
    return doze(worker, &(struct pollfd){worker->gate.bell, POLLIN, 0}, 1, time);
}

/* Serves the worker until the application calls it. Says whether that has helped a peer. */
static bool stand_in(weft_worker_t *worker, uint32_t polls)
{
    uint64_t retry = RETRY;
    bool helped = false;

    while (!is_stopping(worker) && polls_of(worker) == polls && weft_gate_borrow(&worker->gate)) {
        watch_t watch;
        outcome_t outcome = work(worker, &watch);
        bool helps = worker->background.helped;
        bool wanted = !worker->gate.shared && weft_gate_is_wanted(&worker->gate);

        weft_gate_return(&worker->gate);
        helped |= helps;
        retry = helps || outcome != UNARMED ? RETRY : 2 * retry;
        if (outcome == WATCHED) {
            doze(worker, watch.fds, watch.count, 0);
            /* An application that sleeps on the same descriptors has the first turn. */
            if (!weft_gate_unwatch(&worker->gate) || watch.application_sleeps)
                break;
        } else if (outcome == NEEDLESS || wanted || retry > LATEST) {
            break;
        } else if (retry > (uint64_t)2 * RETRY) { /* at first, work has probably just come */
            pause_for(worker, retry);
        }
    }
    return helped;
}

static void *serve(void *arg)
{
    weft_worker_t *worker = arg;
    uint64_t wait = SOONEST;

    while (!is_stopping(worker)) {
        uint32_t polls = polls_of(worker);

        if (pause_for(worker, wait))
            pause_for(worker, SOONEST);
        if (__atomic_exchange_n(&worker->background.called, false, __ATOMIC_RELAXED))
            wait = SOONEST;
        if (polls_of(worker) != polls)
            wait += wait / 16;
        else
            wait = stand_in(worker, polls) ? SOONEST : 2 * wait;
        wait = wait < LATEST ? wait : LATEST;
    }
    return NULL;
}

/* ---- The calls ---- */

int weft_background_init(weft_worker_t *worker)
{
    worker->background.off = !weft_setting_number(worker->tl.env, "WEFT_BACKGROUND");
    if (worker->background.off)
        return 0;
    worker->gate.bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    return worker->gate.bell < 0 ? weft_fail_errno("make a background thread's descriptor") : 0;
}

void weft_background_call(weft_worker_t *worker)
{
    weft_background_t *background = &worker->background;

    weft_async_lock(worker->tl.env);
    if (!background->off && !background->started) {
        background->started =
            !weft_thread_start(&background->thread, "weft-background", serve, worker);
        background->off = !background->started;
        if (background->off)
            weft_log(WEFT_LOG_WARN, "a worker's transfers will wait for weft_progress(): %s",
                     weft_last_error());
    } else if (!background->off &&
               !__atomic_exchange_n(&background->called, true, __ATOMIC_RELAXED)) {
        eventfd_write(worker->gate.bell, 1);
    }
    weft_async_unlock(worker->tl.env);
}

void weft_background_stop(weft_worker_t *worker)
{
    weft_background_t *background = &worker->background;
    bool started;

    weft_async_lock(worker->tl.env);
    background->off = true;
    started = background->started;
    background->started = false;
    weft_async_unlock(worker->tl.env);
    if (!started)
        return;
    __atomic_store_n(&background->stopping, true, __ATOMIC_RELAXED);
    eventfd_write(worker->gate.bell, 1);
    pthread_join(background->thread, NULL);
}
