/* The dispatcher: one event thread for each context, which watches descriptors and runs timers. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#include "base/env_state.h"
#include "base/forks.h"
#include "base/log.h"
#include "base/timers.h"

enum { BATCH = 64, SECOND = 1000000000 };

static pthread_once_t fork_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t dispatchers_lock = PTHREAD_MUTEX_INITIALIZER;
static weft_list_t dispatchers = {&dispatchers, &dispatchers};

uint64_t weft_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void weft_async_lock(weft_env_t *env)
{
    pthread_mutex_lock(&env->async.lock);
}

void weft_async_unlock(weft_env_t *env)
{
    pthread_mutex_unlock(&env->async.lock);
}

/* ---- Watches ---- */

/* An event names its watch by descriptor and serial, as the watch may be gone when it is read. */
static int control(weft_async_t *async, int operation, const weft_watch_t *watch, uint32_t events)
{
    struct epoll_event event = {events,
                                {.u64 = (uint64_t)watch->serial << 32 | (uint32_t)watch->fd}};

    return epoll_ctl(async->epoll_fd, operation, watch->fd, &event);
}

static int make_slot(weft_async_t *async, size_t fd)
{
    size_t slots = fd * 2 + 16;
    weft_watch_t **watches;

    if (fd < async->watch_slots)
        return 0;
    watches = realloc(async->watches, slots * sizeof(weft_watch_t *));
    if (!watches)
        return -1;
    while (async->watch_slots < slots)
        watches[async->watch_slots++] = NULL;
    async->watches = watches;
    return 0;
}

int weft_watch_add(weft_env_t *env, weft_watch_t *watch, int fd, uint32_t events,
                   void (*ready)(weft_watch_t *watch, uint32_t events))
{
    weft_async_t *async = &env->async;
    int status = 0;

    weft_async_lock(env);
    *watch = (weft_watch_t){.fd = fd, .serial = ++async->serial};
    if (make_slot(async, (size_t)fd) || control(async, EPOLL_CTL_ADD, watch, events)) {
        status = weft_fail_errno("watch a descriptor");
    } else {
        watch->ready = ready;
        async->watches[fd] = watch;
    }
    weft_async_unlock(env);
    return status;
}

void weft_watch_modify(weft_env_t *env, weft_watch_t *watch, uint32_t events)
{
    weft_async_lock(env);
    if (watch->ready)
        control(&env->async, EPOLL_CTL_MOD, watch, events);
    weft_async_unlock(env);
}

void weft_watch_remove(weft_env_t *env, weft_watch_t *watch)
{
    weft_async_lock(env);
    if (watch->ready) {
        control(&env->async, EPOLL_CTL_DEL, watch, 0);
        env->async.watches[watch->fd] = NULL;
        watch->ready = NULL;
    }
    weft_async_unlock(env);
}

/* ---- Timers ---- */

/* The clock is only ever set earlier. After a timer is stopped, it rings once for nothing. */
static void set_clock(weft_async_t *async, uint64_t deadline)
{
    struct itimerspec when = {.it_value = {(time_t)(deadline / SECOND), (long)(deadline % SECOND)}};

    if (async->clock_set_for && async->clock_set_for <= deadline)
        return;
    async->clock_set_for = deadline;
    timerfd_settime(async->clock.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void clock_rang(weft_watch_t *watch, uint32_t events)
{
    weft_async_t *async = weft_container_of(watch, weft_async_t, clock);
    uint64_t rings, now = weft_now();

    (void)events;
    if (read(watch->fd, &rings, sizeof(rings)) < 0)
        return;
    while (async->timers && async->timers->deadline <= now) {
        weft_timer_t *timer = async->timers;

        weft_timers_remove(&async->timers, timer);
        timer->expired(timer);
    }
    async->clock_set_for = 0;
    if (async->timers)
        set_clock(async, async->timers->deadline);
}

void weft_timer_init(weft_timer_t *timer, void (*expired)(weft_timer_t *timer))
{
    *timer = (weft_timer_t){.expired = expired};
}

void weft_timer_start(weft_env_t *env, weft_timer_t *timer, uint64_t delay)
{
    weft_async_lock(env);
    weft_timers_remove(&env->async.timers, timer);
    timer->deadline = weft_now() + delay + 1;
    weft_timers_add(&env->async.timers, timer);
    set_clock(&env->async, timer->deadline);
    weft_async_unlock(env);
}

void weft_timer_stop(weft_env_t *env, weft_timer_t *timer)
{
    weft_async_lock(env);
    weft_timers_remove(&env->async.timers, timer);
    weft_async_unlock(env);
}

/* ---- The thread ---- */

static void *dispatch(void *arg)
{
    weft_async_t *async = arg;
    struct epoll_event events[BATCH];

    for (bool stopping = false; !stopping;) {
        int count = epoll_wait(async->epoll_fd, events, BATCH, -1);

        if (count < 0 && errno != EINTR) {
            weft_log(WEFT_LOG_ERROR, "the event thread stops: its descriptor was closed under it");
            break;
        }
        for (int i = 0; i < count; i++) {
            weft_watch_t *watch;

            pthread_mutex_lock(&async->lock);
            watch = async->watches[(uint32_t)events[i].data.u64];
            if (watch && watch->serial == events[i].data.u64 >> 32)
                watch->ready(watch, events[i].events);
            stopping = async->stopping;
            pthread_mutex_unlock(&async->lock);
        }
    }
    return NULL;
}

static void before_fork(void)
{
    pthread_mutex_lock(&dispatchers_lock);
    weft_list_each (node, &dispatchers)
        pthread_mutex_lock(&weft_container_of(node, weft_async_t, node)->lock);
}

static void after_fork_in_parent(void)
{
    weft_list_each (node, &dispatchers)
        pthread_mutex_unlock(&weft_container_of(node, weft_async_t, node)->lock);
    pthread_mutex_unlock(&dispatchers_lock);
}

static void after_fork_in_child(void)
{
    weft_list_each (node, &dispatchers) {
        weft_async_t *async = weft_container_of(node, weft_async_t, node);

        for (size_t fd = 0; fd < async->watch_slots; fd++)
            if (async->watches[fd])
                close((int)fd);
        close(async->epoll_fd);
        async->forked = true;
    }
    weft_list_init(&dispatchers);
    pthread_mutex_unlock(&dispatchers_lock);
    weft_log_after_fork();
}

static void prepare_for_forks(void)
{
    weft_forks_prepare();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int weft_async_init(weft_env_t *env)
{
    weft_async_t *async = &env->async;
    int clock_fd, status;

    *async = (weft_async_t){.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    async->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (async->epoll_fd < 0)
        return weft_fail_errno("make the event thread's descriptor");
    clock_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (clock_fd < 0) {
        status = weft_fail_errno("make the event thread's clock");
        goto close_epoll;
    }
    status = weft_watch_add(env, &async->clock, clock_fd, EPOLLIN, clock_rang);
    if (status)
        goto close_clock;
    pthread_once(&fork_once, prepare_for_forks);
    pthread_mutex_lock(&dispatchers_lock);
    weft_list_append(&dispatchers, &async->node);
    pthread_mutex_unlock(&dispatchers_lock);
    return 0;

close_clock:
    free(async->watches);
    close(clock_fd);
close_epoll:
    close(async->epoll_fd);
    return status;
}

int weft_thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
    sigset_t all, before;
    int error;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        errno = error;
        return weft_fail_errno("start a thread");
    }
    pthread_setname_np(*thread, name);
    return 0;
}

int weft_async_start(weft_env_t *env)
{
    int status = weft_thread_start(&env->async.thread, "weft-events", dispatch, &env->async);

    env->async.running = status == 0;
    return status;
}

void weft_async_destroy(weft_env_t *env)
{
    weft_async_t *async = &env->async;

    if (async->running) {
        weft_async_lock(env);
        async->stopping = true;
        set_clock(async, 1);
        weft_async_unlock(env);
        pthread_join(async->thread, NULL);
    }
    pthread_mutex_lock(&dispatchers_lock);
    weft_list_remove(&async->node);
    pthread_mutex_unlock(&dispatchers_lock);
    close(async->clock.fd);
    close(async->epoll_fd);
    free(async->watches);
    pthread_mutex_destroy(&async->lock);
}
