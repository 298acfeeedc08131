/* The commands that register memory, by address or by dma-buf descriptor. */
#include "base/util.h"
#include "card/key.h"
#include "kernel/verbs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WRITING = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC |
              IBV_ACCESS_MW_BIND,
    KNOWN = WRITING | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND |
            IBV_ACCESS_HUGETLB | IB_UVERBS_ACCESS_OPTIONAL_RANGE,
};

struct region {
    struct sm_object object;
    struct sm_key key;
    struct sm_memory dmabuf; /* used if the key points here */
};

static void destroy_region(struct sm_object *object)
{
    struct region *region = (struct region *)object;

    sm_key_remove(&region->key);
    if (region->key.memory == &region->dmabuf)
        close(region->dmabuf.fd);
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
    return key->access & IBV_ACCESS_ON_DEMAND ? EOPNOTSUPP : 0;
}

static struct region *add(struct sm_call *call, struct sm_pd_object *pd, const struct sm_key *key,
                          uint64_t pinned)
{
    struct region *region = sm_object_new(call->file, &region_type);

    region->key = *key;
    region->key.pd = pd->number;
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
                          .address = command.start};
    error = check(call->card, pd, &key);
    if (!error)
        error = sm_pin(call, key.address, key.length, key.access & WRITING, &pinned);
    if (error)
        return error;
    region = add(call, pd, &key, pinned);
    if (!region)
        return ENOMEM;
    response.mr_handle = region->object.handle;
    response.lkey = response.rkey = region->key.value;
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}

static void dmabuf_faulted(struct sm_memory *memory, uint64_t offset)
{
    struct region *region = sm_container(memory, struct region, dmabuf);

    sm_misuse(region->object.file->card, "the dma-buf of key %#x refuses access at offset %llu",
              region->key.value, (unsigned long long)offset);
}

/* A memfd stands for the exporter's buffer. Only such files answer F_GET_SEALS. */
static int check_dmabuf(struct sm_card *card, int fd, const struct sm_key *key)
{
    struct stat file;

    if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &file))
        return sm_explain(card, EINVAL, "the model takes only a memfd as a dma-buf");
    if (key->length > (uint64_t)file.st_size || key->address > file.st_size - key->length)
        return sm_explain(card, EINVAL, "the region is not inside the dma-buf");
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
    int fd = -1, error = check(call->card, pd, &key);

    if (!error)
        error = sm_borrow_fd(call, sm_number_in(call, UVERBS_ATTR_REG_DMABUF_MR_FD), &fd);
    if (!error)
        error = check_dmabuf(call->card, fd, &key);
    if (error)
        return error;
    fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    region = add(call, pd, &key, 0);
    if (!region) {
        close(fd);
        return ENOMEM;
    }
    region->dmabuf = (struct sm_memory){.fd = fd, .use_fd = true, .fault = dmabuf_faulted};
    region->key.memory = &region->dmabuf;
    sm_out_handle(call, UVERBS_ATTR_REG_DMABUF_MR_HANDLE, &region->object);
    sm_out_u32(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, region->key.value);
    sm_out_u32(call, UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, region->key.value);
    return 0;
}

int sm_dereg_mr(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_CORE_IN, &region_type), NULL);
}
