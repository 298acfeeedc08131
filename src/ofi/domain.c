/* A domain, which is a Weft context. */
#include <sched.h>
#include <unistd.h>

#include "ofi/remote.h"

static int no_scalable_ep(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                          void *context)
{
    (void)domain, (void)info, (void)ep, (void)context;
    return -FI_ENOSYS;
}

static int no_shared_tx(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
                        void *context)
{
    (void)domain, (void)attr, (void)stx, (void)context;
    return -FI_ENOSYS;
}

static int no_shared_rx(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **ep,
                        void *context)
{
    (void)domain, (void)attr, (void)ep, (void)context;
    return -FI_ENOSYS;
}

/* Nothing is ever reported there. */
static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    (void)fid;
    return other->fclass != FI_CLASS_EQ ? -FI_EINVAL : flags ? -FI_EBADFLAGS : 0;
}

static int domain_close(struct fid *fid)
{
    ofi_domain_t *domain = (ofi_domain_t *)fid;

    if (domain->users)
        return -FI_EBUSY;
    weft_close(domain->context);
    if (domain->fd >= 0)
        close(domain->fd);
    pthread_mutex_destroy(&domain->lock);
    __atomic_fetch_sub(&domain->fabric->users, 1, __ATOMIC_RELEASE);
    free(domain);
    return 0;
}

/* Says whether the launcher has started more than two ranks for each of its processors. */
static bool crowded(void)
{
    cpu_set_t cpus;

    return sched_getaffinity(getppid(), sizeof(cpus), &cpus) == 0 &&
           ofi_local_ranks() > 2L * CPU_COUNT(&cpus);
}

static bool is_auto(weft_context_t *context, const char *name)
{
    weft_setting_info_t setting = {.size = sizeof(setting)};

    for (size_t i = 0; weft_setting_query(context, i, &setting) == 0; i++)
        if (strcmp(setting.name, name) == 0)
            return strcasecmp(setting.value, "auto") == 0;
    return false;
}

/*
 * Long rings pay when both sides copy at once. Ranks that take turns never do: one copy in place
 * is then faster than two, and short rings stay in the cache.
 */
static int open_crowded(weft_context_t **context)
{
    const char *settings[3] = {NULL};
    weft_context_t *plain; /* only a context can tell what a settings file has set */
    size_t count = 0;
    int status = weft_open(NULL, &plain);

    if (status)
        return status;
    if (is_auto(plain, "WEFT_SHM_RING"))
        settings[count++] = "WEFT_SHM_RING=32k";
    if (is_auto(plain, "WEFT_RNDV_MIN"))
        settings[count] = "WEFT_RNDV_MIN=16k";
    weft_close(plain);
    return weft_open(&(weft_params_t){sizeof(weft_params_t), .settings = settings}, context);
}

int ofi_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                    void *context)
{
    static struct fi_ops base = {sizeof(base),    domain_close, domain_bind, ofi_no_control,
                                 ofi_no_ops_open, NULL,         NULL};
    static struct fi_ops_domain ops = {
        .size = sizeof(ops),
        .av_open = ofi_av_open,
        .cq_open = ofi_cq_open,
        .endpoint = ofi_ep_open,
        .scalable_ep = no_scalable_ep,
        .cntr_open = ofi_counter_open,
        .poll_open = ofi_poll_open,
        .stx_ctx = no_shared_tx,
        .srx_ctx = no_shared_rx,
        .query_atomic = ofi_query_atomic,
    };
    ofi_domain_t *domain;
    int status;

    if (!info || !ofi_address_length(info->addr_format))
        return ofi_complain(-FI_EINVAL, "fi_domain needs a struct fi_info from fi_getinfo");
    domain = calloc(1, sizeof(*domain));
    if (!domain)
        return -FI_ENOMEM;
    status = crowded() ? open_crowded(&domain->context) : weft_open(NULL, &domain->context);
    if (status) {
        free(domain);
        return ofi_complain(status, weft_last_error());
    }
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &base}, &ops, &ofi_mr_ops};
    domain->fabric = (ofi_fabric_t *)fabric;
    domain->locked = !info->domain_attr || info->domain_attr->threading != FI_THREAD_DOMAIN;
    domain->spins = OFI_SPINS;
    domain->fd = -1;
    domain->format = info->addr_format;
    weft_list_init(&domain->sleepers);
    pthread_mutex_init(&domain->lock, NULL);
    __atomic_fetch_add(&domain->fabric->users, 1, __ATOMIC_RELAXED);
    *result = &domain->fid;
    return 0;
}
