/* The provider's entry point, its fabric, and event queues, on which it has nothing to report. */
#include <poll.h>
#include <stdio.h>

#include "ofi/ofi.h"

typedef struct event_queue {
    struct fid_eq fid;
    ofi_fabric_t *fabric;
} event_queue_t;

/* ---- Event queues ---- */

static ssize_t eq_read(struct fid_eq *eq, uint32_t *event, void *data, size_t length,
                       uint64_t flags)
{
    (void)eq, (void)event, (void)data, (void)length, (void)flags;
    return -FI_EAGAIN;
}

static ssize_t eq_read_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    (void)eq, (void)entry, (void)flags;
    return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *eq, uint32_t event, const void *data, size_t length,
                        uint64_t flags)
{
    (void)eq, (void)event, (void)data, (void)length, (void)flags;
    return -FI_ENOSYS;
}

static ssize_t eq_wait(struct fid_eq *eq, uint32_t *event, void *data, size_t length, int timeout,
                       uint64_t flags)
{
    poll(NULL, 0, timeout);
    return eq_read(eq, event, data, length, flags);
}

static const char *eq_strerror(struct fid_eq *eq, int error, const void *data, char *text,
                               size_t length)
{
    (void)eq, (void)data;
    if (text && length)
        snprintf(text, length, "%s", fi_strerror(error));
    return fi_strerror(error);
}

static int eq_close(struct fid *fid)
{
    __atomic_fetch_sub(&((event_queue_t *)fid)->fabric->users, 1, __ATOMIC_RELEASE);
    free(fid);
    return 0;
}

static int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
                   void *context)
{
    static struct fi_ops base = {sizeof(base),    eq_close, ofi_no_bind, ofi_no_control,
                                 ofi_no_ops_open, NULL,     NULL};
    static struct fi_ops_eq ops = {sizeof(ops), eq_read, eq_read_error,
                                   eq_write,    eq_wait, eq_strerror};
    event_queue_t *eq;

    if (attr->flags & FI_WRITE || attr->wait_obj > FI_WAIT_UNSPEC)
        return -FI_ENOSYS;
    eq = malloc(sizeof(*eq));
    if (!eq)
        return -FI_ENOMEM;
    *eq = (event_queue_t){{{FI_CLASS_EQ, context, &base}, &ops}, (ofi_fabric_t *)fabric};
    __atomic_fetch_add(&eq->fabric->users, 1, __ATOMIC_RELAXED);
    *result = &eq->fid;
    return 0;
}

/* ---- The fabric ---- */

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

static int no_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
    (void)fabric, (void)fids, (void)count;
    return -FI_ENOSYS;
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
        .eq_open = eq_open,
        .wait_open = no_wait_set,
        .trywait = no_trywait,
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
    fi_param_define(&ofi_provider, "iface", FI_PARAM_STRING,
                    "The interfaces or IP addresses at which other hosts ask for an endpoint's "
                    "address (default: those of WEFT_NET_DEVICES, or the best that are up)");
    return &ofi_provider;
}
