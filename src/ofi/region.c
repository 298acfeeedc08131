/* Memory regions, and the answer to a peer that asks for the key of one. */
#include <search.h>
#include <sys/random.h>

#include "ofi/remote.h"

typedef struct region {
    struct fid_mr fid;
    ofi_domain_t *domain;
    weft_mem_t *mem; /* NULL if no peer may reach it: local buffers need no registration */
} region_t;

static int compare_keys(const void *a, const void *b)
{
    uint64_t first = ((const region_t *)a)->fid.key, second = ((const region_t *)b)->fid.key;

    return (first > second) - (first < second);
}

/* Writes the answer to the question in words[0], and returns its length. */
static size_t compose(ofi_domain_t *domain, uint64_t words[1 + WEFT_MAX_KEY / 8])
{
    region_t wanted = {.fid.key = ofi_word(words, 0)};
    region_t **found = tfind(&wanted, &domain->regions, compare_keys);
    const void *packed;
    size_t length;

    if (!found || !(*found)->mem || weft_rkey_pack((*found)->mem, &packed, &length))
        return 8;
    memcpy(words + 1, packed, length);
    return 8 + length;
}

void ofi_on_key_ask(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    ofi_ep_t *ep = arg;
    uint64_t words[1 + WEFT_MAX_KEY / 8];
    ofi_peer_t *peer;

    if (length != 8 || ep->closing)
        return;
    memcpy(words, data, 8);
    length = compose(ep->domain, words);
    /* Any other failure has ended the endpoint, and so the asker's wait. */
    if (weft_am_inject(from, OFI_AM_KEY, words, length, 0) != -EAGAIN)
        return;
    peer = ofi_peer_of(ep, from);
    /* Only a peer that asks for more than it may gets no answer. */
    if (peer && peer->quiet < OFI_MAX_QUIET + 4 * OFI_QUESTIONS)
        ofi_tell(ep, peer, OFI_AM_KEY, words, length);
}

static int region_close(struct fid *fid)
{
    region_t *region = (region_t *)fid;
    ofi_domain_t *domain = region->domain;

    ofi_lock(domain);
    tdelete(region, &domain->regions, compare_keys);
    ofi_unlock(domain);
    if (region->mem)
        weft_mem_release(region->mem);
    free(region);
    return ofi_domain_release(domain, NULL);
}

/* A key is a count that never repeats, and 24 random bits so that a damaged one is refused. */
static int add(region_t *region)
{
    ofi_domain_t *domain = region->domain;
    uint32_t salt = 0;
    bool added;

    if (getrandom(&salt, sizeof(salt), 0) < 0)
        return -errno;
    ofi_lock(domain);
    region->fid.key = ++domain->last_key << 24 | salt >> 8;
    added = tsearch(region, &domain->regions, compare_keys);
    ofi_unlock(domain);
    return added ? 0 : -FI_ENOMEM;
}

static int reg(struct fid *fid, const void *address, size_t length, uint64_t access,
               uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
               void *context)
{
    static struct fi_ops base = {sizeof(base),    region_close, ofi_no_bind, ofi_no_control,
                                 ofi_no_ops_open, NULL,         NULL};
    weft_mem_params_t params = {
        .size = sizeof(params), .address = (void *)address, .length = length};
    region_t *region;
    int status = 0;

    (void)requested_key;
    if (flags || offset)
        return flags ? -FI_EBADFLAGS : -FI_EINVAL;
    region = malloc(sizeof(*region));
    if (!region)
        return -FI_ENOMEM;
    *region = (region_t){.fid.fid = {FI_CLASS_MR, context, &base}, .domain = (ofi_domain_t *)fid};
    ofi_domain_hold(region->domain);
    params.access = (access & FI_REMOTE_READ ? WEFT_ACCESS_READ : 0) |
                    (access & FI_REMOTE_WRITE ? WEFT_ACCESS_WRITE : 0);
    if (access & FI_REMOTE_READ && access & FI_REMOTE_WRITE)
        params.access |= WEFT_ACCESS_ATOMIC;
    if (params.access && length)
        status = weft_mem_register(region->domain->context, &params, &region->mem);
    status = status ? ofi_complain(status, weft_last_error()) : add(region);
    if (status)
        region_close(&region->fid.fid);
    else
        *result = &region->fid;
    return status;
}

static int regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
                uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **result,
                void *context)
{
    if (count != 1)
        return -FI_EINVAL;
    return reg(fid, iov->iov_base, iov->iov_len, access, offset, requested_key, flags, result,
               context);
}

static int regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                   struct fid_mr **result)
{
    /* The struct of a program that has not asked for FI_HMEM may end before `iface`. */
    if (((ofi_domain_t *)fid)->takes_gpus && attr->iface != FI_HMEM_SYSTEM &&
        attr->iface != FI_HMEM_CUDA)
        return ofi_complain(-FI_ENOSYS, "the only GPU memory that Weft reaches is FI_HMEM_CUDA");
    return regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset, attr->requested_key,
                flags, result, attr->context);
}

struct fi_ops_mr ofi_mr_ops = {sizeof(ofi_mr_ops), reg, regv, regattr};
