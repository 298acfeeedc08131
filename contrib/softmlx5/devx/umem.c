/* UMEMs: pinned memory, or part of a dma-buf, that firmware commands name by number. */
#include "base/util.h"
#include "devx/devx.h"

struct umem {
    struct sm_object object;
    struct sm_place start;
    uint64_t length;
    uint64_t page;
    bool writable;
};

static void destroy_umem(struct sm_object *object)
{
    object->file->card->counters[SM_UMEMS]--;
}

static const struct sm_object_type umem_type = {"UMEM", sizeof(struct umem), destroy_umem};

/* The largest that is allowed, or 0. The model takes all memory for contiguous. */
static uint64_t choose_page(const struct sm_call *call)
{
    uint64_t allowed = sm_attribute(call, MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP)
                           ? sm_number_in(call, MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP)
                           : UINT64_MAX;

    for (uint64_t page = 1ULL << call->card->profile.log_umem_page; page >= 4096; page /= 2)
        if (allowed & page)
            return page;
    return 0;
}

static int describe(struct sm_call *call, struct umem *umem)
{
    uint64_t access = sm_number_in(call, MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS);

    umem->start =
        (struct sm_place){&call->file->memory, sm_number_in(call, MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR)};
    umem->length = sm_number_in(call, MLX5_IB_ATTR_DEVX_UMEM_REG_LEN);
    umem->writable = access & IBV_ACCESS_LOCAL_WRITE;
    umem->page = choose_page(call);
    if (!umem->page ||
        access & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ) ||
        (access & IBV_ACCESS_REMOTE_WRITE && !umem->writable))
        return EINVAL;
    if (!sm_attribute(call, MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD))
        return sm_pin(call, umem->start.address, umem->length, umem->writable,
                      &umem->object.pinned);
    umem->start.memory = &umem->object.dmabufs[0];
    return sm_dmabuf(call, sm_number_in(call, MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD),
                     umem->start.address, umem->length, umem->start.memory);
}

/* Its handle is also its number. */
int sm_devx_reg_umem(struct sm_call *call)
{
    struct umem *umem = sm_object_new(call->file, &umem_type);
    int error = describe(call, umem);

    if (!error)
        error = sm_may_create(call);
    if (error) {
        free(umem);
        return error;
    }
    sm_object_add(&umem->object);
    call->card->counters[SM_UMEMS]++;
    sm_out_handle(call, MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, &umem->object);
    sm_out_u32(call, MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, umem->object.handle);
    return 0;
}

int sm_devx_dereg_umem(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE, &umem_type),
                      NULL);
}

bool sm_command_place(struct sm_command *command, uint32_t number, uint64_t offset, uint64_t length,
                      uint32_t alignment, bool write, struct sm_place *place)
{
    struct umem *umem = sm_object_find(command->call->file, &umem_type, number);

    if (!umem || offset > umem->length || length > umem->length - offset ||
        (write && !umem->writable))
        return false;
    /* A queue's context has six bits for where its ring starts in a page. */
    if (alignment == SM_RING_ALIGNMENT && offset % (umem->page / 64))
        return false;
    *place = (struct sm_place){umem->start.memory, umem->start.address + offset};
    return place->address % alignment == 0 && sm_command_uses(command, &umem->object);
}
