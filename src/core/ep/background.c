/* Notices that a worker is not polled while it has connections to make, and polls it. */
#include "core/ep/background.h"

#include <time.h>

#include "core/ep/chore.h"

/* Times are in nanoseconds. Each wait that finds nothing to do is followed by a longer one. */
enum {
    FIRST_LOOK = 1000000,
    FIRST_PAUSE = 50000,
    LONGEST_WAIT = 32000000,
    MAX_KEPT = 4 << 20, /* bytes of segments; past it, connections wait for the application */
    SECOND = 1000000000,
};

static weft_worker_t *worker_of(weft_background_t *background)
{
    return weft_container_of(background, weft_worker_t, background);
}

static uint32_t polls_of(weft_background_t *background)
{
    return __atomic_load_n(&worker_of(background)->gate.polls, __ATOMIC_RELAXED);
}

static uint64_t doubled(uint64_t wait)
{
    return wait < LONGEST_WAIT / 2 ? 2 * wait : LONGEST_WAIT;
}

/* ---- Under the dispatcher's lock ---- */

static bool is_wanted(const weft_background_t *background)
{
    return !background->off && (background->called || background->handshakes);
}

/* Says whether a whole progress has come after the last look or call. */
static bool was_polled(weft_background_t *background)
{
    return polls_of(background) - background->polls_seen >= 3;
}

static void look_later(weft_background_t *background, uint64_t wait)
{
    background->called &= !was_polled(background);
    background->polls_seen = polls_of(background);
    background->wait = is_wanted(background) ? wait : 0;
    if (background->wait)
        weft_timer_start(worker_of(background)->tl.env, &background->timer, wait);
}

/* ---- The thread ---- */

/* Returns how much it did; -1 if it could not poll. */
static int poll_once(weft_worker_t *worker)
{
    weft_tl_handler_t handlers[WEFT_TL_IDS];
    int count = -1;

    if (!weft_gate_borrow(&worker->gate))
        return -1;
    if (worker->kept_bytes < MAX_KEPT) {
        memcpy(handlers, worker->handlers, sizeof(handlers));
        for (uintptr_t id = 0; id < WEFT_TL_IDS; id++)
            worker->handlers[id] = (weft_tl_handler_t){weft_chore_keep_segment, (void *)id};
        worker->borrowed = true;
        count = weft_queue_run(&worker->queue, false);
        count += weft_worker_poll(worker);
        worker->borrowed = false;
        memcpy(worker->handlers, handlers, sizeof(handlers));
        weft_worker_disturb(worker);
    }
    weft_gate_return(&worker->gate);
    return count;
}

static void pause_for(weft_background_t *background, uint64_t time)
{
    uint64_t end = weft_now() + time;

    sem_clockwait(&background->news, CLOCK_MONOTONIC,
                  &(struct timespec){(time_t)(end / SECOND), (long)(end % SECOND)});
}

static void *serve(void *arg)
{
    weft_background_t *background = arg;
    weft_worker_t *worker = worker_of(background);
    uint64_t pause = FIRST_PAUSE;

    weft_async_lock(worker->tl.env);
    while (is_wanted(background) && !was_polled(background)) {
        bool called = background->called;
        int count;

        background->called = false;
        weft_async_unlock(worker->tl.env);
        count = poll_once(worker);
        pause = count > 0 ? FIRST_PAUSE : doubled(pause);
        pause_for(background, pause);
        weft_async_lock(worker->tl.env);
        background->called |= called && count < 0;
    }
    background->running = false;
    look_later(background, FIRST_LOOK);
    weft_async_unlock(worker->tl.env);
    return NULL;
}

static void join(weft_background_t *background)
{
    if (background->joinable)
        pthread_join(background->thread, NULL);
    background->joinable = false;
}

static void look(weft_timer_t *timer)
{
    weft_background_t *background = weft_container_of(timer, weft_background_t, timer);

    if (is_wanted(background) && !was_polled(background)) {
        join(background); /* the last thread has let go of the lock, and does nothing more */
        background->joinable = background->running =
            !weft_thread_start(&background->thread, "weft-connect", serve, background);
    }
    if (!background->running)
        look_later(background, doubled(background->wait));
}

/* ---- The calls ---- */

void weft_background_init(weft_worker_t *worker)
{
    weft_background_t *background = &worker->background;

    background->off = !weft_setting_number(worker->tl.env, "WEFT_BACKGROUND");
    weft_timer_init(&background->timer, look);
    sem_init(&background->news, 0, 0);
}

void weft_background_stop(weft_worker_t *worker)
{
    weft_background_t *background = &worker->background;

    weft_async_lock(worker->tl.env);
    background->off = true;
    weft_timer_stop(worker->tl.env, &background->timer);
    weft_async_unlock(worker->tl.env);
    sem_post(&background->news);
    join(background);
}

void weft_background_call(weft_worker_t *worker)
{
    weft_background_t *background = &worker->background;

    weft_async_lock(worker->tl.env);
    background->called = true;
    background->polls_seen = polls_of(background);
    if (background->running)
        sem_post(&background->news);
    else if (background->wait != FIRST_LOOK)
        look_later(background, FIRST_LOOK);
    weft_async_unlock(worker->tl.env);
}

void weft_background_count(weft_worker_t *worker, int change)
{
    weft_async_lock(worker->tl.env);
    worker->background.handshakes += (size_t)change;
    if (change > 0)
        weft_background_call(worker);
    weft_async_unlock(worker->tl.env);
}
