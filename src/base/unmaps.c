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

#include "base/maps.h"

enum { NEWS = 4096 };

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

/* A descriptor that is ready for use, or an error. */
static int open_faults(void)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP |
                                         UFFD_FEATURE_EVENT_REMOVE};
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

    if (fd < 0)
        return weft_fail_errno("use userfaultfd");
    if (ioctl(fd, UFFDIO_API, &api) == 0 && api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP)
        return fd;
    close(fd);
    return weft_fail(-EOPNOTSUPP, "this kernel's userfaultfd lacks write protection");
}

int weft_unmaps_probe(void)
{
    int fd = open_faults();

    return fd < 0 ? fd : close(fd);
}

static int start(void)
{
    int status;

    faults = open_faults();
    if (faults < 0)
        return faults;
    stop = eventfd(0, EFD_CLOEXEC);
    status = stop < 0 ? weft_fail_errno("set up userfaultfd")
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

static bool claim(weft_span_t mapping)
{
    /* No page is ever write-protected, so this mode brings the events and no faults. */
    struct uffdio_register request = {.range = {mapping.start, mapping.end - mapping.start},
                                      .mode = UFFDIO_REGISTER_MODE_WP};

    return ioctl(faults, UFFDIO_REGISTER, &request) == 0;
}

typedef struct watching {
    uintptr_t reached;
    weft_span_t *refused;
} watching_t;

/* A file's pages, or shared ones, can be replaced by another process, and without an event. */
static bool watch_mapping(const weft_mapping_t *mapping, void *arg)
{
    watching_t *watching = arg;

    if (mapping->span.start > watching->reached || !mapping->own || !claim(mapping->span)) {
        *watching->refused = mapping->span;
        return false;
    }
    watching->reached = mapping->span.end;
    return true;
}

bool weft_unmaps_watch(weft_span_t span, weft_span_t *refused)
{
    watching_t watching = {span.start, refused};

    *refused = span;
    return weft_maps_walk(span, watch_mapping, &watching) && watching.reached >= span.end;
}

void weft_unmaps_unwatch(weft_span_t mapping)
{
    struct uffdio_range pages = {mapping.start, mapping.end - mapping.start};

    /* Older kernels would also end the watch of the program's own userfaultfd. */
    if (!claim(mapping))
        return;
    pthread_mutex_lock(&news_lock);
    ioctl(faults, UFFDIO_UNREGISTER, &pages);
    news[news_count++ % NEWS] = mapping;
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
