/* The firmware commands that make completion queues and shared receive queues. */
#include "devx/devx.h"

static void destroy_cq(struct sm_object *object)
{
    struct sm_cq *cq = &((struct sm_cq_object *)object)->cq;

    sm_devx_unsubscribe(&cq->listeners);
    sm_devx_unsubscribe(&cq->completion_listeners);
    sm_cq_remove(cq);
    cq->card->counters[SM_DEVX_OBJECTS]--;
}

const struct sm_object_type sm_devx_cq_type = {"CQ", sizeof(struct sm_cq_object), destroy_cq};

/*
 * A card writes an entry in one piece, so a reader may take any entry that is not all zeros for
 * whole. We write its owner byte last, and such a reader must find that byte invalid until then.
 */
static void invalidate_if_zeroed(const struct sm_cq *cq)
{
    static const uint8_t invalid = MLX5_CQE_INVALID << 4 | MLX5_CQE_OWNER_MASK;
    uint8_t owner_byte;

    if (sm_dma_fetch(cq->memory, cq->ring + cq->entry_size - 1, &owner_byte, 1) || owner_byte)
        return;
    for (uint64_t i = 1; i <= cq->size; i++)
        sm_dma_write(cq->memory, cq->ring + i * cq->entry_size - 1, &invalid, 1);
}

int sm_fw_create_cq(struct sm_command *command)
{
    struct sm_cq_object *object = sm_object_new(command->call->file, &sm_devx_cq_type);
    const uint8_t *in = command->in, *context = in + PRM_CQC_AT;
    struct sm_cq *cq = &object->cq;
    struct sm_place ring, record;

    command->object = &object->object;
    *cq = (struct sm_cq){.card = command->card,
                         .uar = sm_command_uar(command, prm_get(context, PRM_CQC_UAR)),
                         .size = 1U << prm_get(context, PRM_CQC_LOG_SIZE),
                         .entry_size = 64U << prm_get(context, PRM_CQC_ENTRY_SIZE),
                         .ignore_overrun = prm_get(context, PRM_CQC_IGNORE_OVERRUN)};
    if (cq->size > SM_MAX_CQ || cq->entry_size > 128 || prm_get(context, PRM_CQC_COLLAPSED) ||
        prm_get(context, PRM_CQC_COMPRESSED))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the card has no CQ of this size or kind");
    if (!cq->uar || prm_get(context, PRM_CQC_EQ) - SM_FIRST_EVENT_QUEUE >= SM_COMPLETION_VECTORS)
        return sm_refuse(command, PRM_BAD_RESOURCE, "there is no such UAR or event queue");
    if (!sm_command_place(command, prm_get(in, PRM_CQ_UMEM), prm_get(in, PRM_CQ_UMEM_OFFSET),
                          (uint64_t)cq->size * cq->entry_size, SM_RING_ALIGNMENT, true, &ring))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the ring is not aligned in a writable UMEM");
    if (!sm_command_place(command, prm_get(context, PRM_CQC_RECORD_UMEM),
                          prm_get(context, PRM_CQC_RECORD_OFFSET), SM_RECORD_SIZE, SM_RECORD_SIZE,
                          false, &record))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the record is not aligned in a UMEM");
    cq->memory = ring.memory;
    cq->ring = ring.address;
    cq->record_memory = record.memory;
    cq->record = record.address;
    if (sm_may_create(command->call) || !sm_cq_add(cq))
        return ENOMEM;
    invalidate_if_zeroed(cq);
    prm_set(command->out, PRM_NUMBER, cq->number);
    return 0;
}

static void destroy_srq(struct sm_object *object)
{
    struct sm_srq *srq = &((struct sm_srq_object *)object)->srq;

    sm_devx_unsubscribe(&srq->listeners);
    sm_srq_remove(srq);
    srq->rq.card->counters[SM_DEVX_OBJECTS]--;
}

const struct sm_object_type sm_devx_srq_type = {"RMP", sizeof(struct sm_srq_object), destroy_srq};

int sm_fw_create_rmp(struct sm_command *command)
{
    struct sm_srq_object *object = sm_object_new(command->call->file, &sm_devx_srq_type);
    const uint8_t *queue = command->in + PRM_WQ_AT;
    struct sm_rq *rq = &object->srq.rq;
    struct sm_place ring, record;
    struct sm_pd_object *pd;

    command->object = &object->object;
    pd = sm_command_pd(command, prm_get(queue, PRM_WQ_PD));
    if (!pd)
        return sm_refuse(command, PRM_BAD_RESOURCE, "there is no such protection domain");
    *rq = (struct sm_rq){.card = command->card,
                         .pd = pd->number,
                         .size = 1U << prm_get(queue, PRM_WQ_LOG_SIZE),
                         .stride = 1U << prm_get(queue, PRM_WQ_LOG_STRIDE),
                         .linked = true,
                         .ignores_links = prm_get(queue, PRM_WQ_TYPE) == PRM_WQ_CYCLIC,
                         .devx = true};
    if (prm_get(command->in, PRM_RMP_STATE) != PRM_RMP_READY ||
        prm_get(command->in, PRM_RMP_NO_LINKS) || prm_get(queue, PRM_WQ_TYPE) > PRM_WQ_CYCLIC ||
        rq->size > SM_MAX_QUEUE || rq->stride < 32 || rq->stride > SM_MAX_RECEIVE_WQE)
        return sm_refuse(command, PRM_BAD_PARAMETER, "the card has no RMP of this size or kind");
    if (!sm_command_place(command, prm_get(queue, PRM_WQ_UMEM), prm_get(queue, PRM_WQ_UMEM_OFFSET),
                          (uint64_t)rq->size * rq->stride, SM_RING_ALIGNMENT, false, &ring) ||
        !sm_command_place(command, prm_get(queue, PRM_WQ_RECORD_UMEM),
                          prm_get(queue, PRM_WQ_RECORD_OFFSET), SM_RECORD_SIZE, SM_RECORD_SIZE,
                          false, &record))
        return sm_refuse(command, PRM_BAD_PARAMETER, "the ring or record is not aligned in a UMEM");
    rq->memory = ring.memory;
    rq->ring = ring.address;
    rq->record_memory = record.memory;
    rq->record = record.address;
    object->srq.limit = prm_get(queue, PRM_WQ_LIMIT);
    if (sm_may_create(command->call) || !sm_srq_add(&object->srq))
        return ENOMEM;
    prm_set(command->out, PRM_NUMBER, object->srq.number);
    return 0;
}
