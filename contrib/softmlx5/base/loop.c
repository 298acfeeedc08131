/* Waits for descriptors with epoll, and keeps timers in a binary heap. */
#include "base/loop.h"
#include "base/util.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static int epoll_fd = -1;
static struct sm_timer **heap; /* counted from 1 */
static uint32_t heap_count, heap_size;

uint64_t sm_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SM_SECOND + now.tv_nsec;
}

int sm_loop_init(void)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd < 0 ? -errno : 0;
}

void sm_watch_set(struct sm_watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) && errno == EEXIST)
        epoll_ctl(epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void sm_watch_close(struct sm_watch *watch)
{
    if (watch->fd < 0)
        return;
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    close(watch->fd);
    watch->fd = -1;
}

static void put(struct sm_timer *timer, uint32_t position)
{
    heap[position] = timer;
    timer->position = position;
}

/* Moves the hole at `position` up or down until `timer` fits into it. */
static void settle(struct sm_timer *timer, uint32_t position)
{
    for (; position > 1 && heap[position / 2]->deadline > timer->deadline; position /= 2)
        put(heap[position / 2], position);
    for (uint32_t child; (child = 2 * position) <= heap_count; position = child) {
        if (child < heap_count && heap[child + 1]->deadline < heap[child]->deadline)
            child++;
        if (heap[child]->deadline >= timer->deadline)
            break;
        put(heap[child], position);
    }
    put(timer, position);
}

void sm_timer_stop(struct sm_timer *timer)
{
    struct sm_timer *last;

    if (!timer->position)
        return;
    last = heap[heap_count--];
    if (last != timer)
        settle(last, timer->position);
    timer->position = 0;
}

void sm_timer_start(struct sm_timer *timer, uint64_t delay)
{
    sm_timer_stop(timer);
    if (heap_count + 1 >= heap_size) {
        heap_size = 2 * heap_size + 64;
        heap = sm_allocated(reallocarray(heap, heap_size, sizeof(struct sm_timer *)));
    }
    timer->deadline = sm_now() + delay;
    settle(timer, ++heap_count);
}

void sm_loop_turn(uint64_t timeout)
{
    struct pollfd any = {.fd = epoll_fd, .events = POLLIN};
    struct epoll_event event;
    struct timespec span;
    uint64_t now = sm_now();

    if (heap_count)
        timeout = sm_min(timeout, sm_max(heap[1]->deadline, now) - now);
    span = (struct timespec){timeout / SM_SECOND, timeout % SM_SECOND};

    /* ppoll has the finer clock. One event a turn, because its handler may free other watches. */
    if ((!timeout || ppoll(&any, 1, timeout == SM_FOREVER ? NULL : &span, NULL) > 0) &&
        epoll_wait(epoll_fd, &event, 1, 0) == 1) {
        struct sm_watch *watch = event.data.ptr;

        watch->ready(watch, event.events);
    }
    for (now = sm_now(); heap_count && heap[1]->deadline <= now;) {
        struct sm_timer *timer = heap[1];

        sm_timer_stop(timer);
        timer->expired(timer);
    }
}
