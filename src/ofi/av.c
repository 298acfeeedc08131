/* An address vector: a table of names. Nothing is asked of a peer until an endpoint uses it. */
#include <stdio.h>

#include "ofi/ofi.h"

static int make_room(ofi_av_t *av, size_t count)
{
    size_t size = 2 * av->count + count;
    ofi_name_t *names;

    if (count <= av->size - av->count)
        return 0;
    names = count <= INT32_MAX ? reallocarray(av->names, size, sizeof(*names)) : NULL;
    if (!names)
        return -FI_ENOMEM;
    av->names = names;
    av->size = size;
    return 0;
}

/* Takes the lowest free index, as fi_av(3) requires of a table. */
static fi_addr_t store(ofi_av_t *av, const ofi_name_t *name)
{
    while (av->full < av->count && ofi_name_valid(&av->names[av->full]))
        av->full++;
    av->count += av->full == av->count;
    av->names[av->full] = *name;
    return av->full++;
}

static int insert(struct fid_av *fid, const void *names, size_t count, fi_addr_t *addresses,
                  uint64_t flags, void *context)
{
    ofi_av_t *av = (ofi_av_t *)fid;
    int inserted;

    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    ofi_lock(av->domain);
    inserted = make_room(av, count);
    for (size_t i = 0; inserted >= 0 && i < count; i++) {
        const ofi_name_t *name = (const ofi_name_t *)names + i;
        bool valid = ofi_name_valid(name);
        fi_addr_t address = valid ? store(av, name) : FI_ADDR_NOTAVAIL;

        if (addresses)
            addresses[i] = address;
        if (flags & FI_SYNC_ERR)
            ((int *)context)[i] = valid ? 0 : FI_EINVAL;
        inserted += valid;
    }
    ofi_unlock(av->domain);
    return inserted;
}

static int no_service(struct fid_av *av, const char *node, const char *service, fi_addr_t *address,
                      uint64_t flags, void *context)
{
    (void)av, (void)node, (void)service, (void)address, (void)flags, (void)context;
    return -FI_ENOSYS;
}

static int no_services(struct fid_av *av, const char *node, size_t nodes, const char *service,
                       size_t services, fi_addr_t *addresses, uint64_t flags, void *context)
{
    (void)nodes, (void)services;
    return no_service(av, node, service, addresses, flags, context);
}

/* Connections stay, as the peer may be using them. */
static int remove_names(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
    ofi_av_t *av = (ofi_av_t *)fid;
    int status = 0;

    if (flags)
        return -FI_EBADFLAGS;
    ofi_lock(av->domain);
    for (size_t i = 0; i < count; i++) {
        if (!ofi_av_holds(av, addresses[i])) {
            status = -FI_EINVAL;
            continue;
        }
        av->names[addresses[i]] = (ofi_name_t){0};
        if (av->full > addresses[i])
            av->full = addresses[i];
        for (ofi_ep_t *ep = av->domain->eps; ep; ep = ep->next)
            if (ep->av == av && addresses[i] < ep->address_count)
                ep->by_address[addresses[i]] = NULL;
    }
    ofi_unlock(av->domain);
    return status;
}

static int lookup(struct fid_av *fid, fi_addr_t address, void *name, size_t *length)
{
    ofi_av_t *av = (ofi_av_t *)fid;
    int status;

    ofi_lock(av->domain);
    status = ofi_av_holds(av, address) ? 0 : -FI_EINVAL;
    if (!status && *length)
        memcpy(name, &av->names[address],
               *length < sizeof(ofi_name_t) ? *length : sizeof(ofi_name_t));
    *length = sizeof(ofi_name_t);
    ofi_unlock(av->domain);
    return status;
}

/* The text leaves out the secrets. */
static const char *describe(struct fid_av *av, const void *name, char *text, size_t *length)
{
    const uint8_t *id = ((const ofi_name_t *)name)->id;

    (void)av;
    *length =
        1 + (size_t)snprintf(text, *length, "weft://%02x%02x%02x%02x", id[0], id[1], id[2], id[3]);
    return text;
}

static int av_close(struct fid *fid)
{
    ofi_av_t *av = (ofi_av_t *)fid;

    if (ofi_domain_release(av->domain, &av->users))
        return -FI_EBUSY;
    free(av->names);
    free(av);
    return 0;
}

int ofi_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
                void *context)
{
    static struct fi_ops base = {sizeof(base),    av_close, ofi_no_bind, ofi_no_control,
                                 ofi_no_ops_open, NULL,     NULL};
    static struct fi_ops_av ops = {
        .size = sizeof(ops),
        .insert = insert,
        .insertsvc = no_service,
        .insertsym = no_services,
        .remove = remove_names,
        .lookup = lookup,
        .straddr = describe,
    };
    ofi_av_t *av;

    if (attr->name || attr->flags & ~FI_SYMMETRIC)
        return -FI_ENOSYS;
    av = calloc(1, sizeof(*av));
    if (!av)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    av->fid = (struct fid_av){{FI_CLASS_AV, context, &base}, &ops};
    av->domain = (ofi_domain_t *)domain;
    ofi_domain_hold(av->domain);
    *result = &av->fid;
    return 0;
}
