/* How a caller waits that polls and finds nothing: it spins, yields, and at last sleeps. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "crowd/crowd.h"
#include "ofi/wait.h"

enum { WAKEFUL = 1000000 }; /* in ns: a blocking call polls for so long before it sleeps */

uint64_t ofi_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void ofi_yield(ofi_domain_t *domain)
{
    __atomic_store_n(&domain->spins, weft_crowd_yield(), __ATOMIC_RELAXED);
}

/* ---- Descriptors ---- */

static int change(int epoll, int how, int fd)
{
    return epoll_ctl(epoll, how, fd, &(struct epoll_event){.events = EPOLLIN}) ? -errno : 0;
}

int ofi_wait_watch(ofi_domain_t *domain, weft_worker_t *worker, bool watch)
{
    int fd;

    if (domain->fd < 0)
        return 0;
    fd = weft_worker_fd(worker);
    return fd < 0 ? fd : change(domain->fd, watch ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, fd);
}

/* Sockets that are watched cost more, so a domain in which nobody sleeps does without. */
static int watch_workers(ofi_domain_t *domain)
{
    int status = 0;

    if (domain->fd >= 0)
        return 0;
    domain->fd = epoll_create1(EPOLL_CLOEXEC);
    if (domain->fd < 0)
        return -errno;
    for (ofi_ep_t *ep = domain->eps; ep && !status; ep = ep->next)
        status = ofi_wait_watch(domain, ep->worker, true);
    if (status) {
        close(domain->fd);
        domain->fd = -1;
    }
    return status;
}

static int open_fd(ofi_wait_t *wait)
{
    int status;

    wait->fd = epoll_create1(EPOLL_CLOEXEC);
    if (wait->fd < 0)
        return -errno;
    ofi_lock(wait->domain);
    status = watch_workers(wait->domain);
    ofi_unlock(wait->domain);
    if (!status)
        status = change(wait->fd, EPOLL_CTL_ADD, wait->domain->fd);
    return status ? status : change(wait->fd, EPOLL_CTL_ADD, wait->bell);
}

int ofi_wait_open(ofi_wait_t *wait, ofi_domain_t *domain, enum fi_wait_obj kind,
                  uint64_t (*count)(const ofi_wait_t *wait))
{
    int status;

    *wait = (ofi_wait_t){.domain = domain, .kind = kind, .count = count, .bell = -1, .fd = -1};
    weft_list_init(&wait->node);
    if (kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD)
        return 0;
    if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD)
        return -FI_ENOSYS;
    wait->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    status = wait->bell < 0 ? -errno : kind == FI_WAIT_FD ? open_fd(wait) : 0;
    if (status)
        ofi_wait_close(wait);
    return status;
}

void ofi_wait_close(ofi_wait_t *wait)
{
    ofi_lock(wait->domain);
    weft_list_remove(&wait->node);
    ofi_unlock(wait->domain);
    if (wait->fd >= 0)
        close(wait->fd);
    if (wait->bell >= 0)
        close(wait->bell);
}

int ofi_wait_control(enum fi_wait_obj kind, int fd, int command, void *arg)
{
    if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)arg = kind;
    else if (command != FI_GETWAIT)
        return -FI_ENOSYS;
    else if (kind != FI_WAIT_FD)
        return -FI_ENODATA;
    else
        *(int *)arg = fd;
    return 0;
}

/* ---- Sleeping ---- */

static bool arm_workers(const ofi_domain_t *domain)
{
    for (const ofi_ep_t *ep = domain->eps; ep; ep = ep->next)
        if (weft_worker_arm(ep->worker))
            return false;
    return true;
}

/* Any call undoes a worker's arming. Threads that woke each other for that would never rest. */
void ofi_wake_sleepers(ofi_domain_t *domain)
{
    bool armed = arm_workers(domain);

    weft_list_each (node, &domain->sleepers) {
        ofi_wait_t *wait = weft_container_of(node, ofi_wait_t, node);

        if (!armed || wait->count(wait) != wait->armed_at) {
            weft_list_remove(node);
            eventfd_write(wait->bell, 1);
        }
    }
}

static bool take_signal(ofi_wait_t *wait)
{
    return __atomic_exchange_n(&wait->signalled, false, __ATOMIC_ACQUIRE); /* see the next one */
}

void ofi_wait_signal(ofi_wait_t *wait)
{
    __atomic_store_n(&wait->signalled, true, __ATOMIC_RELEASE); /* pairs with take_signal() */
    if (wait->bell >= 0)
        eventfd_write(wait->bell, 1);
}

static bool arm(ofi_wait_t *wait, uint64_t seen)
{
    ofi_domain_t *domain = wait->domain;
    eventfd_t rings;

    if (wait->count(wait) != seen)
        return false;
    /* The bell must ring on until the threads for which it was rung have woken. */
    if (!wait->asleep)
        eventfd_read(wait->bell, &rings);
    else if (poll(&(struct pollfd){wait->bell, POLLIN, 0}, 1, 0))
        return false;
    if (__atomic_load_n(&wait->signalled, __ATOMIC_RELAXED) || watch_workers(domain) ||
        !arm_workers(domain))
        return false;
    wait->armed_at = seen;
    if (domain->locked && weft_list_empty(&wait->node))
        weft_list_append(&domain->sleepers, &wait->node);
    return true;
}

int ofi_wait_arm(ofi_wait_t *wait, uint64_t seen)
{
    if (wait->fd < 0)
        return -FI_EINVAL;
    return !take_signal(wait) && arm(wait, seen) ? 0 : -FI_EAGAIN;
}

bool ofi_sleep(ofi_wait_t *wait, uint64_t seen, int timeout)
{
    ofi_domain_t *domain = wait->domain;
    struct pollfd fds[] = {{-1, POLLIN, 0}, {wait->bell, POLLIN, 0}};

    ofi_lock(domain);
    if (arm(wait, seen)) {
        fds[0].fd = domain->fd;
        wait->asleep++;
        ofi_unlock(domain);
        poll(fds, 2, timeout);
        ofi_lock(domain);
        wait->asleep--;
    }
    ofi_unlock(domain);
    return fds[0].revents && !fds[1].revents;
}

bool ofi_wait(ofi_wait_t *wait, uint64_t seen, uint64_t start, int timeout)
{
    uint64_t waited = ofi_now() - start;

    if (take_signal(wait) || (timeout >= 0 && waited >= (uint64_t)timeout * 1000000))
        return false;
    if (wait->bell >= 0 && waited >= WAKEFUL)
        ofi_sleep(wait, seen, timeout < 0 ? -1 : timeout - (int)(waited / 1000000));
    return true;
}
