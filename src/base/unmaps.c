/*
 * The unmap monitor. A thread that unmaps watched memory waits in the kernel until the event is
 * read, perhaps inside free() or the event thread. So the reader is a thread of its own, which
 * never allocates, and whose lock is never held across anything that could unmap.
 */
#include "base/unmaps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <weft/tl/async.h>
#include <weft/tl/log.h>

enum { NEWS = 512 };

static pthread_once_t fork_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t life_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t listeners;
static pthread_t thread;
static int faults = -1, stop = -1;

static pthread_mutex_t news_lock = PTHREAD_MUTEX_INITIALIZER;
static weft_span_t news[NEWS];
static uint64_t news_count;

static void *read_events(void *unused)
{
    struct pollfd watched[] = {{faults, POLLIN, 0}, {stop, POLLIN, 0}};
    struct uffd_msg event;

    while (poll(watched, 2, -1) < 0 || (watched[0].revents == POLLIN && !watched[1].revents)) {
        /* The read lets the unmapping thread go on, so the lock comes first. */
        pthread_mutex_lock(&news_lock);
        while (read(faults, &event, sizeof(event)) == sizeof(event))
            news[news_count++ % NEWS] =
                event.event == UFFD_EVENT_REMAP
                    ? (weft_span_t){event.arg.remap.from,
                                    event.arg.remap.from + event.arg.remap.len}
                    : (weft_span_t){event.arg.remove.start, event.arg.remove.end};
        pthread_mutex_unlock(&news_lock);
    }
    /* At once, as this thread's own ending may unmap something. */
    close(faults);
    return unused;
}

/* A child that kept the descriptor open would block its parent's unmaps after the monitor ends. */
static void after_fork_in_child(void)
{
    if (listeners) {
        close(faults);
        close(stop);
    }
    listeners = 0;
    pthread_mutex_init(&life_lock, NULL);
    pthread_mutex_init(&news_lock, NULL);
}

static void prepare_for_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static int start(void)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP |
                                         UFFD_FEATURE_EVENT_REMOVE};
    int status;

    faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
    if (faults < 0)
        return weft_fail_errno("use userfaultfd");
    stop = eventfd(0, EFD_CLOEXEC);
    status = stop < 0 || ioctl(faults, UFFDIO_API, &api)
                 ? weft_fail_errno("set up userfaultfd")
                 : weft_thread_start(&thread, "weft-unmaps", read_events, NULL);
    if (status && stop >= 0)
        close(stop);
    if (status)
        close(faults);
    return status;
}

int weft_unmaps_join(uint64_t *place)
{
    int status;

    pthread_once(&fork_once, prepare_for_forks);
    pthread_mutex_lock(&life_lock);
    status = listeners ? 0 : start();
    listeners += status == 0;
    pthread_mutex_unlock(&life_lock);
    pthread_mutex_lock(&news_lock);
    *place = news_count;
    pthread_mutex_unlock(&news_lock);
    return status;
}

void weft_unmaps_leave(void)
{
    pthread_mutex_lock(&life_lock);
    if (--listeners == 0) {
        eventfd_write(stop, 1);
        pthread_join(thread, NULL);
        close(stop);
    }
    pthread_mutex_unlock(&life_lock);
}

static struct uffdio_range pages_of(weft_span_t span)
{
    uintptr_t mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1, start = span.start & ~mask;

    return (struct uffdio_range){start, ((span.end + mask) & ~mask) - start};
}

bool weft_unmaps_watch(weft_span_t span)
{
    /* No page is ever write-protected, so this mode brings the events and no faults. */
    struct uffdio_register request = {.range = pages_of(span), .mode = UFFDIO_REGISTER_MODE_WP};

    return ioctl(faults, UFFDIO_REGISTER, &request) == 0;
}

void weft_unmaps_unwatch(weft_span_t span)
{
    struct uffdio_range pages = pages_of(span);

    pthread_mutex_lock(&news_lock);
    news[news_count++ % NEWS] = (weft_span_t){pages.start, pages.start + pages.len};
    ioctl(faults, UFFDIO_UNREGISTER, &pages);
    pthread_mutex_unlock(&news_lock);
}

bool weft_unmaps_settled(void)
{
    /* One thread's munmap() frees the addresses before its event is queued, and another may map
     * them at once. In that time the kernel answers any such request with EAGAIN. */
    struct uffdio_writeprotect nothing = {.mode = 0};

    return ioctl(faults, UFFDIO_WRITEPROTECT, &nothing) == 0 || errno != EAGAIN;
}

bool weft_unmaps_next(uint64_t *place, weft_span_t *span)
{
    bool any;

    pthread_mutex_lock(&news_lock);
    any = *place != news_count;
    if (news_count - *place > NEWS) {
        *span = (weft_span_t){0, UINTPTR_MAX};
        *place = news_count;
    } else if (any) {
        *span = news[(*place)++ % NEWS];
    }
    pthread_mutex_unlock(&news_lock);
    return any;
}
