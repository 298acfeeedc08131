/* The provider's entry point, and its fabric. */
#include "ofi/ofi.h"

static int no_passive_ep(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                         void *context)
{
    (void)fabric, (void)info, (void)pep, (void)context;
    return -FI_ENOSYS;
}

static int no_wait_set(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **set)
{
    (void)fabric, (void)attr, (void)set;
    return -FI_ENOSYS;
}

static int trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
    int status = 0;

    (void)fabric;
    for (int i = 0; i < count && !status; i++)
        status = fids[i]->fclass == FI_CLASS_CQ     ? ofi_cq_trywait((ofi_cq_t *)fids[i])
                 : fids[i]->fclass == FI_CLASS_CNTR ? ofi_counter_trywait((ofi_counter_t *)fids[i])
                 : fids[i]->fclass == FI_CLASS_EQ   ? ofi_eq_trywait(fids[i])
                                                    : -FI_EINVAL;
    return status;
}

static int fabric_close(struct fid *fid)
{
    /* Pairs with the release of each user. */
    if (__atomic_load_n(&((ofi_fabric_t *)fid)->users, __ATOMIC_ACQUIRE))
        return -FI_EBUSY;
    free(fid);
    return 0;
}

static int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
    static struct fi_ops base = {sizeof(base),    fabric_close, ofi_no_bind, ofi_no_control,
                                 ofi_no_ops_open, NULL,         NULL};
    static struct fi_ops_fabric ops = {
        .size = sizeof(ops),
        .domain = ofi_domain_open,
        .passive_ep = no_passive_ep,
        .eq_open = ofi_eq_open,
        .wait_open = no_wait_set,
        .trywait = trywait,
    };
    ofi_fabric_t *fabric = malloc(sizeof(*fabric));

    if (!fabric)
        return -FI_ENOMEM;
    *fabric = (ofi_fabric_t){
        {{FI_CLASS_FABRIC, context, &base}, &ops, attr->api_version}, &ofi_provider, 0};
    *result = &fabric->fid;
    return 0;
}

struct fi_provider ofi_provider = {.name = "weft", .getinfo = ofi_getinfo, .fabric = fabric_open};

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

struct fi_provider *fi_prov_ini(void)
{
    /* Within these major versions, libfabric only adds what a provider is free not to offer. */
    const uint32_t newest = FI_VERSION(2, 0xffff);
    char *end;
    unsigned long major = strtoul(weft_version(), &end, 10);

    ofi_provider.version = (uint32_t)FI_VERSION(major, strtoul(end + 1, NULL, 10));
    ofi_provider.fi_version = fi_version() < newest ? fi_version() : newest;
    fi_param_define(&ofi_provider, "copy_memory", FI_PARAM_SIZE_T,
                    "The most bytes that an endpoint keeps for injected messages whose receivers "
                    "are full (default: 1 GiB)");
    fi_param_define(&ofi_provider, "linger", FI_PARAM_INT,
                    "How many seconds fi_close waits for a receiver that takes no injected "
                    "message; -1 for as long as it lives (default: 5, or -1 under MPI)");
    return &ofi_provider;
}
