/* Notices that a domain is not polled, and makes its progress. */
#include "ofi/deputy.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <weft/tl/async.h>

#include "ofi/progress.h"

enum {
    SOONEST = 1, /* milliseconds between two looks, while they have lately been of use */
    LATEST = 16,
    BACKLOG = 1 << 16, /* unread completions, from which on peers wait for the application */
};

typedef struct ofi_deputy {
    ofi_wait_t wait;
    pthread_t thread;
    bool stopping; /* atomic */
} deputy_t;

static __thread bool on_duty;

/* Any call of the application's wakes the deputy, so that later ones need not arm its workers. */
static uint64_t count_callers(const ofi_wait_t *wait)
{
    (void)wait;
    return !on_duty;
}

static bool is_stopping(const deputy_t *deputy)
{
    return __atomic_load_n(&deputy->stopping, __ATOMIC_RELAXED);
}

static bool was_polled(ofi_domain_t *domain)
{
    return __atomic_exchange_n(&domain->polled, false, __ATOMIC_RELAXED);
}

static bool is_behind(const ofi_domain_t *domain)
{
    for (const ofi_ep_t *ep = domain->eps; ep; ep = ep->next)
        if (ep->rx.cq && ep->rx.cq->tail - ep->rx.cq->head >= BACKLOG)
            return true;
    return false;
}

/* Serves the domain until the application is back. Says whether there was work. */
static bool stand_in(deputy_t *deputy)
{
    ofi_domain_t *domain = deputy->wait.domain;
    bool helped = false, stays = true;

    while (stays && !is_stopping(deputy) && !was_polled(domain)) {
        int count;

        ofi_lock(domain);
        stays = !is_behind(domain);
        count = stays ? ofi_poll_workers(domain) : 0;
        ofi_unlock(domain);
        helped |= count > 0;
        if (stays && !count)
            stays = ofi_sleep(&deputy->wait, 0, -1);
    }
    return helped;
}

static void *serve(void *arg)
{
    deputy_t *deputy = arg;
    int pause = SOONEST;

    on_duty = true;
    while (!is_stopping(deputy)) {
        eventfd_t rings;

        if (poll(&(struct pollfd){deputy->wait.bell, POLLIN, 0}, 1, pause) > 0)
            eventfd_read(deputy->wait.bell, &rings);
        else
            pause = stand_in(deputy) ? SOONEST : pause < LATEST ? 2 * pause : LATEST;
    }
    return NULL;
}

static bool is_turned_off(weft_context_t *context)
{
    static const char *const words[] = {"off", "0", "no", "n", "false"};
    weft_setting_info_t setting = {.size = sizeof(setting)};
    bool off = false;

    for (size_t i = 0; weft_setting_query(context, i, &setting) == 0; i++)
        if (strcmp(setting.name, "WEFT_BACKGROUND") == 0)
            for (size_t j = 0; j < sizeof(words) / sizeof(*words); j++)
                off |= strcasecmp(setting.value, words[j]) == 0;
    return off;
}

static bool is_needed(const ofi_ep_t *ep)
{
    return ep->domain->automatic &&
           (ep->caps & (FI_RMA | FI_ATOMIC | FI_MULTI_RECV) || ep->listener) &&
           !is_turned_off(ep->domain->context);
}

int ofi_deputy_start(const ofi_ep_t *ep)
{
    ofi_domain_t *domain = ep->domain;
    deputy_t *deputy;
    bool started = false;
    int status;

    if (!is_needed(ep))
        return 0;
    deputy = calloc(1, sizeof(*deputy));
    status =
        deputy ? ofi_wait_open(&deputy->wait, domain, FI_WAIT_UNSPEC, count_callers) : -FI_ENOMEM;
    if (status)
        goto free_deputy;
    if (!domain->locked) /* then no other thread is in the domain */
        domain->locked = true;
    ofi_lock(domain);
    if (!domain->deputy) {
        status = weft_thread_start(&deputy->thread, "weft-provider", serve, deputy);
        started = !status;
        domain->deputy = started ? deputy : NULL;
    }
    ofi_unlock(domain);
    if (started)
        return 0;
    if (status)
        ofi_complain(status, weft_last_error());
    ofi_wait_close(&deputy->wait);
free_deputy:
    free(deputy);
    return status;
}

void ofi_deputy_stop(ofi_domain_t *domain)
{
    deputy_t *deputy = domain->deputy;

    if (!deputy)
        return;
    __atomic_store_n(&deputy->stopping, true, __ATOMIC_RELAXED);
    ofi_wait_signal(&deputy->wait);
    pthread_join(deputy->thread, NULL);
    ofi_wait_close(&deputy->wait);
    free(deputy);
}
