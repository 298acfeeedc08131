/* An address vector: a table. Nothing is asked of a peer until an endpoint uses its address. */
#include <inttypes.h>
#include <stdio.h>

#include "ofi/peer.h"

/* Takes the lowest free index, as fi_av(3) requires of a table. */
static int store(ofi_av_t *av, const ofi_address_t *address, fi_addr_t *index)
{
    ofi_av_entry_t *entry;

    while (av->full < av->count && av->entries[av->full])
        av->full++;
    if (av->full == av->size) {
        ofi_av_entry_t **entries = reallocarray(av->entries, 2 * av->size + 1, sizeof(void *));

        if (!entries)
            return FI_ENOMEM;
        av->entries = entries;
        av->size = 2 * av->size + 1;
    }
    entry = malloc(sizeof(*entry));
    if (!entry)
        return FI_ENOMEM;
    *entry = (ofi_av_entry_t){.index = av->full, .address = *address};
    weft_hash_add(&av->by_id, &entry->by_id, ofi_address_id(address));
    av->count += av->full == av->count;
    av->entries[av->full++] = entry;
    *index = entry->index;
    return 0;
}

/* Where the results of an insert go. */
typedef struct results {
    fi_addr_t *indices; /* or NULL */
    int *errors;        /* or NULL */
    int inserted;
} results_t;

static int check(size_t count, uint64_t flags, const void *context)
{
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    return count > INT32_MAX || (flags & FI_SYNC_ERR && !context) ? -FI_EINVAL : 0;
}

/* `address` is NULL for one that is not valid. */
static void insert_one(ofi_av_t *av, const ofi_address_t *address, results_t *results)
{
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    int error;

    ofi_lock(av->domain);
    error = address ? store(av, address, &index) : FI_EINVAL;
    ofi_unlock(av->domain);
    if (results->indices)
        *results->indices++ = index;
    if (results->errors)
        *results->errors++ = error;
    results->inserted += !error;
}

static int insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
                  uint64_t flags, void *context)
{
    ofi_av_t *av = (ofi_av_t *)fid;
    results_t results = {indices, flags & FI_SYNC_ERR ? context : NULL, 0};
    size_t length = ofi_address_length(av->domain->format);
    int status = count && !addresses ? -FI_EINVAL : check(count, flags, context);

    for (size_t i = 0; i < count && !status; i++) {
        ofi_address_t address;
        bool valid = ofi_address_read(av->domain->format, (const char *)addresses + i * length,
                                      length, &address);

        insert_one(av, valid ? &address : NULL, &results);
    }
    return status ? status : results.inserted;
}

/* Adds to the number with which a text ends, and keeps its leading zeros. */
static bool count_on(const char *text, size_t step, char result[OFI_WHY])
{
    size_t end = strlen(text), start = end;

    while (start && text[start - 1] >= '0' && text[start - 1] <= '9')
        start--;
    if (!step)
        return snprintf(result, OFI_WHY, "%s", text) < OFI_WHY;
    return start < end &&
           snprintf(result, OFI_WHY, "%.*s%0*llu", (int)start, text, (int)(end - start),
                    strtoull(text + start, NULL, 10) + step) < OFI_WHY;
}

static int insert_services(struct fid_av *fid, const char *node, size_t nodes, const char *service,
                           size_t services, fi_addr_t *indices, uint64_t flags, void *context)
{
    ofi_av_t *av = (ofi_av_t *)fid;
    results_t results = {indices, flags & FI_SYNC_ERR ? context : NULL, 0};
    size_t count;
    int status = !node || !service || __builtin_mul_overflow(nodes, services, &count)
                     ? -FI_EINVAL
                     : check(count, flags, context);

    for (size_t i = 0; !status && i < count; i++) {
        char host[OFI_WHY], port[OFI_WHY];
        ofi_address_t place;
        bool valid = count_on(node, i / services, host) && count_on(service, i % services, port) &&
                     ofi_place_find(av->domain->format, host, port, 0, &place);

        insert_one(av, valid ? &place : NULL, &results);
    }
    return status ? status : results.inserted;
}

static int insert_service(struct fid_av *av, const char *node, const char *service,
                          fi_addr_t *index, uint64_t flags, void *context)
{
    return insert_services(av, node, 1, service, 1, index, flags, context);
}

static int remove_entries(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
    ofi_av_t *av = (ofi_av_t *)fid;
    int status = 0;

    if (flags)
        return -FI_EBADFLAGS;
    ofi_lock(av->domain);
    for (size_t i = 0; i < count; i++) {
        ofi_av_entry_t *entry = ofi_av_at(av, indices[i]);

        if (!entry) {
            status = -FI_EINVAL;
            continue;
        }
        weft_hash_remove(&av->by_id, &entry->by_id);
        av->entries[entry->index] = NULL;
        if (av->full > entry->index)
            av->full = entry->index;
        for (ofi_ep_t *ep = av->domain->eps; ep; ep = ep->next)
            if (ep->av == av)
                ofi_peer_remove(ep, entry);
        free(entry);
    }
    ofi_unlock(av->domain);
    return status;
}

static int lookup(struct fid_av *fid, fi_addr_t index, void *address, size_t *length)
{
    ofi_av_t *av = (ofi_av_t *)fid;
    const ofi_av_entry_t *entry;

    ofi_lock(av->domain);
    entry = ofi_av_at(av, index);
    if (entry)
        ofi_address_give(av->domain->format, &entry->address, address, length);
    ofi_unlock(av->domain);
    return entry ? 0 : -FI_EINVAL;
}

/* The text of a name leaves out its secret. */
static const char *describe(struct fid_av *fid, const void *bytes, char *text, size_t *length)
{
    uint32_t format = ((ofi_av_t *)fid)->domain->format;
    ofi_address_t address;
    char host[OFI_HOST];
    int written;

    if (!ofi_address_read(format, bytes, ofi_address_length(format), &address)) {
        written = snprintf(text, *length, "weft://invalid");
    } else if (ofi_is_place(&address)) {
        unsigned port = ofi_place_split(&address, host);

        written = strchr(host, ':') ? snprintf(text, *length, "weft://[%s]:%u", host, port)
                                    : snprintf(text, *length, "weft://%s:%u", host, port);
    } else {
        written = snprintf(text, *length, "weft://%08" PRIx32, (uint32_t)ofi_address_id(&address));
    }
    *length = 1 + (size_t)written;
    return text;
}

static int av_close(struct fid *fid)
{
    ofi_av_t *av = (ofi_av_t *)fid;

    if (ofi_domain_release(av->domain, &av->users))
        return -FI_EBUSY;
    for (size_t i = 0; i < av->count; i++)
        free(av->entries[i]);
    weft_hash_free(&av->by_id);
    free(av->entries);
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
        .insertsvc = insert_service,
        .insertsym = insert_services,
        .remove = remove_entries,
        .lookup = lookup,
        .straddr = describe,
    };
    ofi_av_t *av;

    if (attr->name || attr->rx_ctx_bits || attr->flags & ~FI_SYMMETRIC)
        return -FI_ENOSYS;
    av = calloc(1, sizeof(*av));
    if (!av)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    av->fid = (struct fid_av){{FI_CLASS_AV, context, &base}, &ops};
    av->domain = (ofi_domain_t *)domain;
    weft_hash_init(&av->by_id);
    ofi_domain_hold(av->domain);
    *result = &av->fid;
    return 0;
}
