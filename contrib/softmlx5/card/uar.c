/*
 * Decides when doorbell pages are looked at.
 *
 * A page that was rung lately is polled between naps, never in a spin, for the applications need
 * the cores. A quiet page is write-protected, and its next doorbell faults and wakes us.
 */
#include "card/uar.h"
#include "base/util.h"
#include "card/qp.h"

#include <linux/userfaultfd.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#ifndef UFFD_FEATURE_WP_HUGETLBFS_SHMEM
#define UFFD_FEATURE_WP_HUGETLBFS_SHMEM (1 << 12)
#endif

enum {
    BLUEFLAME_OFFSET = 0x800,
    SHORTEST_NAP = 25 * SM_US, /* a shorter one starves the process whose core we share */
    LONGEST_NAP = 25 * SM_MS,
    NAP_FRACTION = 8, /* of the time that a page has been quiet */
    QUIET_BEFORE_SLEEP = 500 * SM_US,
};

static struct sm_list awake = {&awake, &awake};

static bool protect(const struct sm_waker *waker, uint64_t address, bool on)
{
    struct uffdio_writeprotect request = {.range = {address, getpagesize()},
                                          .mode = on ? UFFDIO_WRITEPROTECT_MODE_WP : 0};

    return ioctl(waker->watch.fd, UFFDIO_WRITEPROTECT, &request) == 0;
}

static void wake(struct sm_uar *uar)
{
    uar->last_rung = sm_now();
    if (sm_list_empty(&uar->awake_link))
        sm_list_append(&awake, &uar->awake_link);
}

static void store_faulted(struct sm_watch *watch, uint32_t events)
{
    struct sm_waker *waker = sm_container(watch, struct sm_waker, watch);
    struct uffd_msg message;
    uint64_t address;

    (void)events;
    if (read(watch->fd, &message, sizeof(message)) != sizeof(message))
        return;
    address = message.arg.pagefault.address & -(uint64_t)getpagesize();
    sm_list_each (node, &waker->uars) {
        struct sm_uar *uar = sm_container(node, struct sm_uar, waker_link);

        if (uar->address == address)
            wake(uar);
    }
    if (!protect(waker, address, false))
        ioctl(watch->fd, UFFDIO_WAKE, &(struct uffdio_range){address, getpagesize()});
}

void sm_waker_init(struct sm_waker *waker, int fd)
{
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_WP_HUGETLBFS_SHMEM};

    waker->watch = (struct sm_watch){fd, store_faulted};
    sm_list_init(&waker->uars);
    if (fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0)
        sm_watch_set(&waker->watch, EPOLLIN);
    else
        sm_watch_close(&waker->watch);
}

void sm_uar_add(struct sm_uar *uar)
{
    for (size_t i = 0; i < SM_UAR_HALVES; i++) {
        uar->halves[i].buffer = (void *)(uar->page + BLUEFLAME_OFFSET + i * SM_BLUEFLAME_SIZE);
        uar->halves[i].trusted = true;
        uar->halves[i].bus = uar->memory->bus;
    }
    sm_list_init(&uar->qps);
    sm_list_init(&uar->cqs);
    sm_list_init(&uar->awake_link);
    sm_list_append(&uar->waker->uars, &uar->waker_link);
    uar->card->counters[SM_UARS]++;
}

void sm_uar_mapped(struct sm_uar *uar, uint64_t address)
{
    struct uffdio_register request = {.range = {address, getpagesize()},
                                      .mode = UFFDIO_REGISTER_MODE_WP};

    uar->address = address;
    uar->can_sleep = ioctl(uar->waker->watch.fd, UFFDIO_REGISTER, &request) == 0;
    wake(uar);
}

void sm_uar_remove(struct sm_uar *uar)
{
    sm_list_remove(&uar->awake_link);
    sm_list_remove(&uar->waker_link);
    uar->card->counters[SM_UARS]--;
}

/* Returns the page's longest nap. */
static uint64_t poll_page(struct sm_uar *uar, uint64_t now)
{
    uint64_t quiet;

    if (sm_uar_serve(uar))
        uar->last_rung = now;
    quiet = now - uar->last_rung;
    if (uar->sweep_at && uar->sweep_at <= now)
        sm_uar_sweep(uar);
    if (quiet >= QUIET_BEFORE_SLEEP && !uar->sweep_at) {
        sm_uar_review(uar);
        uar->can_sleep = uar->can_sleep && protect(uar->waker, uar->address, true);
        if (uar->can_sleep) {
            /* For a doorbell that came just before the protection. */
            sm_uar_serve(uar);
            if (uar->sweep_at)
                sm_uar_sweep(uar);
            sm_list_remove(&uar->awake_link);
            return SM_FOREVER;
        }
    }
    return sm_min(sm_max(quiet / NAP_FRACTION, SHORTEST_NAP), LONGEST_NAP);
}

uint64_t sm_uars_poll(void)
{
    uint64_t nap = SM_FOREVER, now = sm_now();

    sm_list_each (node, &awake)
        nap = sm_min(nap, poll_page(sm_container(node, struct sm_uar, awake_link), now));
    return nap;
}

void sm_uars_settle(void)
{
    sm_list_each (node, &awake) {
        struct sm_uar *uar = sm_container(node, struct sm_uar, awake_link);

        if (sm_uar_serve(uar))
            wake(uar);
        sm_uar_review(uar);
    }
    while (sm_qps_run())
        continue;
}
