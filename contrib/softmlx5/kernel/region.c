/* The commands that register memory, by address or by dma-buf descriptor, and prefetch it. */
#include "base/util.h"
#include "card/key.h"
#include "kernel/verbs.h"

#include <unistd.h>

enum {
    WRITING = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |
              IBV_ACCESS_MW_BIND,
    KNOWN = WRITING | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND |
            IBV_ACCESS_HUGETLB | IB_UVERBS_ACCESS_OPTIONAL_RANGE,
    LOG_MAX_PAGED = 40,
    MAX_ADVICE = 256,
};

struct region {
    struct sm_object object;
    struct sm_key key;
};

static void destroy_region(struct sm_object *object)
{
    struct region *region = (struct region *)object;

    sm_key_remove(&region->key);
    object->file->card->counters[SM_MRS]--;
}

static const struct sm_object_type region_type = {"MR", sizeof(struct region), destroy_region};

static int check(struct sm_card *card, const struct sm_pd_object *pd, const struct sm_key *key)
{
    if (!pd || !key->length || (key->access & ~KNOWN))
        return EINVAL;
    if ((key->address ^ key->iova) % getpagesize())
        return sm_explain(card, EINVAL, "a region's address and IOVA differ within a page");
    if ((key->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
        !(key->access & IBV_ACCESS_LOCAL_WRITE))
        return sm_explain(card, EINVAL, "remote write and atomic access need local write access");
    if ((key->access & IBV_ACCESS_RELAXED_ORDERING) && card->profile.no_relaxed_ordering)
        return sm_explain(card, EINVAL, "this card refuses relaxed ordering");
    if (!(key->access & IBV_ACCESS_RELAXED_ORDERING) && card->profile.only_relaxed_ordering)
        return sm_explain(card, EINVAL, "this card insists on relaxed ordering");
    if (key->access & IBV_ACCESS_ON_DEMAND &&
        (!sm_card_pages(card) || !key->memory || key->length >> LOG_MAX_PAGED))
        return sm_explain(card, EOPNOTSUPP, "this card does not page such a region on demand");
    return key->address + key->length < key->address ? EINVAL : 0;
}

static struct region *add(struct sm_call *call, struct sm_pd_object *pd, const struct sm_key *key,
                          uint64_t pinned, const struct sm_memory *dmabuf)
{
    struct region *region = sm_object_new(call->file, &region_type);

    region->key = *key;
    region->key.pd = pd->number;
    if (dmabuf) {
        region->object.dmabufs[0] = *dmabuf;
        region->key.memory = &region->object.dmabufs[0];
    }
    if (sm_may_create(call) || !sm_key_add(&region->key)) {
        free(region);
        return NULL;
    }
    region->object.uses[0] = &pd->object;
    region->object.pinned = pinned;
    sm_object_add(&region->object);
    call->card->counters[SM_MRS]++;
    call->card->counters[SM_REGISTRATIONS]++;
    call->card->counters[SM_RELAXED_REGISTRATIONS] += !!(key->access & IBV_ACCESS_RELAXED_ORDERING);
    call->card->counters[SM_ODP_REGISTRATIONS] += !!(key->access & IBV_ACCESS_ON_DEMAND);
    return region;
}

int sm_reg_mr(struct sm_call *call)
{
    struct ib_uverbs_reg_mr_resp response;
    struct ib_uverbs_reg_mr command;
    struct sm_pd_object *pd;
    struct region *region;
    struct sm_key key;
    uint64_t pinned = 0;
    int error;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    pd = sm_object_find(call->file, &sm_pd_type, command.pd_handle);
    key = (struct sm_key){.access = command.access_flags,
                          .iova = command.hca_va,
                          .length = command.length,
                          .memory = &call->file->memory,
                          .address = command.start,
                          .is_private = call->card->profile.confidential};
    error = check(call->card, pd, &key);
    if (!error && !(key.access & IBV_ACCESS_ON_DEMAND))
        error = sm_pin_region(call, key.address, key.length, key.access & WRITING, &pinned);
    if (error)
        return error;
    region = add(call, pd, &key, pinned, NULL);
    if (!region)
        return ENOMEM;
    response.mr_handle = region->object.handle;
    response.lkey = response.rkey = region->key.value;
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}

int sm_reg_dmabuf_mr(struct sm_call *call)
{
    struct sm_pd_object *pd = sm_object_in(call, UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, &sm_pd_type);
    struct sm_key key = {.access = sm_number_in(call, UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS),
                         .iova = sm_number_in(call, UVERBS_ATTR_REG_DMABUF_MR_IOVA),
                         .length = sm_number_in(call, UVERBS_ATTR_REG_DMABUF_MR_LENGTH),
                         .address = sm_number_in(call, UVERBS_ATTR_REG_DMABUF_MR_OFFSET)};
    struct region *region;
    struct sm_memory dmabuf;
    int error = check(call->card, pd, &key);

    if (!error)
        error = sm_dmabuf(call, sm_number_in(call, UVERBS_ATTR_REG_DMABUF_MR_FD), key.address,
                          key.length, &dmabuf);
    /* A memfd stands for a dma-buf from its file position on, so that part of one can be given. */
    if (!error)
        key.address += (uint64_t)lseek(dmabuf.fd, 0, SEEK_CUR);
    if (error)
        return error;
    region = add(call, pd, &key, 0, &dmabuf);
    if (!region)
        return ENOMEM;
    sm_out_handle(call, UVERBS_ATTR_REG_DMABUF_MR_HANDLE, &region->object);
    sm_out_u32(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, region->key.value);
    sm_out_u32(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, region->key.value);
    return 0;
}

/* For a process that has joined its context. */
int sm_query_mr(struct sm_call *call)
{
    struct region *region = sm_object_in(call, UVERBS_ATTR_QUERY_MR_HANDLE, &region_type);

    if (!region)
        return ENOENT;
    sm_out_u32(call, UVERBS_ATTR_QUERY_MR_RESP_LKEY, region->key.value);
    sm_out_u32(call, UVERBS_ATTR_QUERY_MR_RESP_RKEY, region->key.value);
    sm_out(call, UVERBS_ATTR_QUERY_MR_RESP_LENGTH, &region->key.length, sizeof(uint64_t));
    sm_out(call, UVERBS_ATTR_QUERY_MR_RESP_IOVA, &region->key.iova, sizeof(uint64_t));
    return 0;
}

int sm_dereg_mr(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_CORE_IN, &region_type), NULL);
}

/* The model prefetches at once. As in the kernel, only a caller who waits hears of a hole. */
int sm_advise_mr(struct sm_call *call)
{
    struct sm_pd_object *pd = sm_object_in(call, UVERBS_ATTR_ADVISE_MR_PD_HANDLE, &sm_pd_type);
    uint64_t advice = sm_number_in(call, UVERBS_ATTR_ADVISE_MR_ADVICE);
    uint64_t flags = sm_number_in(call, UVERBS_ATTR_ADVISE_MR_FLAGS);
    struct ibv_sge pieces[MAX_ADVICE];
    size_t count =
        sm_in(call, UVERBS_ATTR_ADVISE_MR_SGE_LIST, pieces, sizeof(pieces)) / sizeof(pieces[0]);

    if (!sm_card_pages(call->card) || advice > IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
        return EOPNOTSUPP;
    if (!pd || !count || count > MAX_ADVICE || flags & ~IB_UVERBS_ADVISE_MR_FLAG_FLUSH)
        return EINVAL;
    for (size_t i = 0; i < count; i++) {
        int error = sm_key_prefetch(
            call->card, pd->number, advice == IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE,
            (struct sm_range){pieces[i].lkey, pieces[i].length, pieces[i].addr});

        if (error && (flags || error != EFAULT))
            return error;
    }
    return 0;
}
