/* A domain, which is a Weft context. */
#include <unistd.h>

#include "crowd/crowd.h"
#include "ofi/deputy.h"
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
    ofi_deputy_stop(domain);
    weft_close(domain->context);
    if (domain->fd >= 0)
        close(domain->fd);
    pthread_mutex_destroy(&domain->lock);
    __atomic_fetch_sub(&domain->fabric->users, 1, __ATOMIC_RELEASE);
    free(domain);
    return 0;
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
    weft_params_t params = {sizeof(params), .defaults = weft_crowd_defaults()};
    ofi_domain_t *domain;
    int status;

    if (!info || !ofi_address_length(info->addr_format))
        return ofi_complain(-FI_EINVAL, "fi_domain needs a struct fi_info from fi_getinfo");
    domain = calloc(1, sizeof(*domain));
    if (!domain)
        return -FI_ENOMEM;
    status = weft_open(&params, &domain->context);
    if (status) {
        free(domain);
        return ofi_complain(status, weft_last_error());
    }
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &base}, &ops, &ofi_mr_ops};
    domain->fabric = (ofi_fabric_t *)fabric;
    domain->locked = !info->domain_attr || info->domain_attr->threading != FI_THREAD_DOMAIN;
    domain->automatic =
        !info->domain_attr || info->domain_attr->data_progress != FI_PROGRESS_MANUAL;
    domain->takes_gpus = info->caps & FI_HMEM;
    domain->spins = WEFT_CROWD_SPINS;
    domain->fd = -1;
    domain->format = info->addr_format;
    weft_list_init(&domain->sleepers);
    pthread_mutex_init(&domain->lock, NULL);
    __atomic_fetch_add(&domain->fabric->users, 1, __ATOMIC_RELAXED);
    *result = &domain->fid;
    return 0;
}
