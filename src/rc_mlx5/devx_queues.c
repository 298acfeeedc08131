/* An interface's share of DevX: its doorbell page, its three queues, and memory for send queues. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "rc_mlx5/devx.h"

enum {
    SRQ_STRIDE = 32, /* the link, and one buffer */
    MAX_CHUNKS = 16,
    FROM_RX = 0, /* the cookies of completion events */
    FROM_TX = 1,
};

static size_t whole_pages(size_t size)
{
    return (size + WEFT_MLX5_PAGE - 1) / WEFT_MLX5_PAGE * WEFT_MLX5_PAGE;
}

static int make_umem(const weft_mlx5_devx_iface_t *iface, size_t size, weft_mlx5_umem_t *umem)
{
    const weft_ib_card_t *ib = iface->card->ib;

    return weft_mlx5_umem_make(ib, ib->verbs, size, iface->mlx5.rc.tl.worker->cpu, umem);
}

/* ---- The interface's queues ---- */

static int make_doorbells(weft_mlx5_devx_iface_t *iface)
{
    const weft_ib_card_t *ib = iface->card->ib;

    /* This register is the worker's alone. The other kind is shared, and so takes no copies. */
    iface->uar = mlx5dv_devx_alloc_uar(ib->verbs, MLX5DV_UAR_ALLOC_TYPE_BF);
    if (iface->uar && !(iface->card->features & WEFT_MLX5_NO_DBR))
        iface->blueflame = iface->card->blueflame;
    if (!iface->uar)
        iface->uar = mlx5dv_devx_alloc_uar(ib->verbs, MLX5DV_UAR_ALLOC_TYPE_NC);
    if (!iface->uar)
        return weft_ib_fail(ib, "map a doorbell page");
    /* `base_addr` is that of the system's page, which may hold several UARs. */
    iface->doorbells =
        (uint8_t *)iface->uar->reg_addr - (uintptr_t)iface->uar->reg_addr % WEFT_MLX5_PAGE;
    iface->completions = mlx5dv_devx_create_event_channel(
        ib->verbs, MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
    if (!iface->completions || fcntl(iface->completions->fd, F_SETFL, O_NONBLOCK))
        return weft_ib_fail(ib, "make a completion channel");
    iface->mlx5.rc.tl.fd = iface->completions->fd;
    return 0;
}

static size_t offset_of(const weft_mlx5_devx_iface_t *iface, const void *address)
{
    return (size_t)((const uint8_t *)address - iface->rings.buffer.address);
}

static int make_cq(weft_mlx5_devx_iface_t *iface, weft_mlx5_cq_t *cq, uint64_t cookie,
                   struct mlx5dv_devx_obj **object)
{
    uint8_t command[PRM_QUEUE_BYTES] = {0}, answer[PRM_HEAD_BYTES] = {0};
    uint8_t *context = command + PRM_CQC_AT;
    const weft_ib_card_t *ib = iface->card->ib;
    uint16_t event = PRM_EVENT_COMPLETION;
    uint32_t event_queue;

    errno = mlx5dv_devx_query_eqn(ib->verbs, 0, &event_queue);
    if (errno)
        return weft_ib_fail(ib, "find an event queue");
    /* As if from the lap before, so that the owner bit alone tells a new completion. */
    for (uint32_t i = 0; i < cq->count; i++)
        cq->entries[i].op_own = MLX5_CQE_INVALID << 4 | MLX5_CQE_OWNER_MASK;
    prm_set(command, PRM_OPCODE, PRM_CREATE_CQ);
    prm_set(command, PRM_CQ_UMEM, iface->rings.devx->umem_id);
    prm_set(command, PRM_CQ_UMEM_OFFSET, offset_of(iface, cq->entries));
    prm_set(context, PRM_CQC_RECORD_UMEM, iface->rings.devx->umem_id);
    prm_set(context, PRM_CQC_RECORD_OFFSET, offset_of(iface, cq->record));
    prm_set(context, PRM_CQC_LOG_SIZE, __builtin_ctz(cq->count));
    prm_set(context, PRM_CQC_UAR, iface->uar->page_id);
    prm_set(context, PRM_CQC_EQ, event_queue);
    *object = mlx5dv_devx_obj_create(ib->verbs, command, sizeof(command), answer, sizeof(answer));
    if (!*object)
        return weft_mlx5_fail(ib, "make a completion queue", answer);
    cq->uar = iface->doorbells;
    cq->number = (uint32_t)prm_get(answer, PRM_NUMBER);
    errno = mlx5dv_devx_subscribe_devx_event(iface->completions, *object, sizeof(event), &event,
                                             cookie);
    if (errno)
        return weft_ib_fail(ib, "subscribe to a queue's completions");
    return weft_mlx5_subscribe(iface->card, *object, WEFT_EVENT_CQ_ERROR, cq->number);
}

/* Its ring is at the start of the UMEM. */
static int make_srq(weft_mlx5_devx_iface_t *iface, __be32 *record)
{
    uint8_t command[PRM_QUEUE_BYTES] = {0}, answer[PRM_HEAD_BYTES] = {0};
    uint8_t *queue = command + PRM_WQ_AT;
    const weft_ib_card_t *ib = iface->card->ib;

    prm_set(command, PRM_OPCODE, PRM_CREATE_RMP);
    prm_set(command, PRM_RMP_STATE, PRM_RMP_READY);
    prm_set(queue, PRM_WQ_TYPE, PRM_WQ_LIST);
    prm_set(queue, PRM_WQ_PD, iface->card->pd_number);
    prm_set(queue, PRM_WQ_LOG_STRIDE, __builtin_ctz(SRQ_STRIDE));
    prm_set(queue, PRM_WQ_LOG_SIZE, __builtin_ctz(iface->mlx5.rc.rx_count));
    prm_set(queue, PRM_WQ_UMEM, iface->rings.devx->umem_id);
    prm_set(queue, PRM_WQ_RECORD_UMEM, iface->rings.devx->umem_id);
    prm_set(queue, PRM_WQ_RECORD_OFFSET, offset_of(iface, record));
    iface->srq =
        mlx5dv_devx_obj_create(ib->verbs, command, sizeof(command), answer, sizeof(answer));
    if (!iface->srq)
        return weft_mlx5_fail(ib, "make a shared receive queue", answer);
    iface->srq_number = (uint32_t)prm_get(answer, PRM_NUMBER);
    weft_mlx5_srq_start(&iface->mlx5, iface->rings.buffer.address, SRQ_STRIDE, record);
    return weft_mlx5_subscribe(iface->card, iface->srq, WEFT_EVENT_SRQ_ERROR, iface->srq_number);
}

/* One UMEM holds the receive entries, the two completion queues, and their three records. */
static int make_queues(weft_mlx5_devx_iface_t *iface)
{
    weft_mlx5_cq_t *rx = &iface->mlx5.rx, *tx = &iface->mlx5.tx;
    uint32_t rx_entries = weft_rc_rx_completions(&iface->mlx5.rc);
    size_t rx_at = whole_pages((size_t)iface->mlx5.rc.rx_count * SRQ_STRIDE);
    size_t tx_at = rx_at + whole_pages(rx_entries * sizeof(*rx->entries));
    size_t records_at = tx_at + WEFT_RC_CQ_ROOM * sizeof(*tx->entries);
    int status = make_umem(iface, records_at + WEFT_MLX5_PAGE, &iface->rings);
    uint8_t *memory = iface->rings.buffer.address;

    if (status)
        return status;
    *rx = (weft_mlx5_cq_t){.entries = (void *)(memory + rx_at),
                           .count = rx_entries,
                           .record = (void *)(memory + records_at)};
    *tx = (weft_mlx5_cq_t){.entries = (void *)(memory + tx_at),
                           .count = WEFT_RC_CQ_ROOM,
                           .record = (void *)(memory + records_at + WEFT_MLX5_RECORD)};
    status = make_cq(iface, rx, FROM_RX, &iface->rx_cq);
    if (!status)
        status = make_cq(iface, tx, FROM_TX, &iface->tx_cq);
    return status ? status : make_srq(iface, (void *)(memory + records_at + 2 * WEFT_MLX5_RECORD));
}

int weft_mlx5_devx_open(weft_rc_iface_t *rc)
{
    weft_mlx5_devx_iface_t *iface = weft_mlx5_devx_iface(&rc->tl);
    int status;

    iface->card = weft_mlx5_card_of(rc->tl.device);
    weft_list_init(&iface->slabs);
    if (iface->card->features & WEFT_MLX5_NO_DBR)
        rc->ops.send = weft_mlx5_send_unrecorded;
    if (iface->card->features & WEFT_MLX5_ASYNC)
        rc->ops.qp_state = weft_mlx5_qp_state;
    status = make_doorbells(iface);
    if (!status)
        status = make_queues(iface);
    rc->rx_cq_name = iface->mlx5.rx.number;
    rc->tx_cq_name = iface->mlx5.tx.number;
    rc->srq_name = iface->srq_number;
    return status;
}

void weft_mlx5_devx_close(weft_rc_iface_t *rc)
{
    weft_mlx5_devx_iface_t *iface = weft_mlx5_devx_iface(&rc->tl);

    if (!iface->card)
        return;
    weft_mlx5_queries_forget_iface(iface);
    weft_mlx5_destroy(iface->card, iface->srq, iface->srq_number, WEFT_EVENT_SRQ_ERROR);
    weft_mlx5_destroy(iface->card, iface->tx_cq, iface->mlx5.tx.number, WEFT_EVENT_CQ_ERROR);
    weft_mlx5_destroy(iface->card, iface->rx_cq, iface->mlx5.rx.number, WEFT_EVENT_CQ_ERROR);
    weft_mlx5_umem_free(iface->card->ib, &iface->rings);
    if (iface->completions)
        mlx5dv_devx_destroy_event_channel(iface->completions);
    if (iface->uar)
        mlx5dv_devx_free_uar(iface->uar);
}

int weft_mlx5_devx_arm(weft_rc_iface_t *rc)
{
    struct mlx5dv_devx_event_channel *channel = weft_mlx5_devx_iface(&rc->tl)->completions;
    struct mlx5dv_devx_async_event_hdr event;

    while (mlx5dv_devx_get_event(channel, &event, sizeof(event)) > 0)
        *(event.cookie == FROM_RX ? &rc->rx_events : &rc->tx_events) += 1;
    return weft_mlx5_arm(rc);
}

/* ---- Memory for send queues ---- */

static size_t ring_size(const weft_mlx5_devx_iface_t *iface)
{
    return (size_t)weft_mlx5_send_blocks(iface) * WEFT_MLX5_BLOCK;
}

/* Slabs grow with the links, so that few links lock little memory and many need few UMEMs. */
static int add_slab(weft_mlx5_devx_iface_t *iface)
{
    weft_mlx5_slab_t *slab = calloc(1, sizeof(*slab));
    int status;

    if (!slab)
        return weft_fail(-ENOMEM, "out of memory for a connection");
    slab->count = iface->chunks / 2 < MAX_CHUNKS ? iface->chunks / 2 + 1 : MAX_CHUNKS;
    while ((status = make_umem(iface, slab->count * (ring_size(iface) + WEFT_MLX5_RECORD),
                               &slab->umem)) == -ENOMEM &&
           slab->count > 1)
        slab->count /= 2;
    if (status) {
        free(slab);
        return status;
    }
    slab->vacant = (1U << slab->count) - 1;
    weft_list_append(iface->slabs.next, &slab->node);
    return 0;
}

static weft_mlx5_slab_t *first_slab(const weft_mlx5_devx_iface_t *iface)
{
    return weft_container_of(iface->slabs.next, weft_mlx5_slab_t, node);
}

int weft_mlx5_chunk_take(weft_mlx5_devx_iface_t *iface, weft_mlx5_chunk_t *chunk)
{
    int status = weft_list_empty(&iface->slabs) || !first_slab(iface)->vacant ? add_slab(iface) : 0;
    weft_mlx5_slab_t *slab;
    uint32_t index;

    if (status)
        return status;
    slab = first_slab(iface);
    index = (uint32_t)__builtin_ctz(slab->vacant);
    *chunk = (weft_mlx5_chunk_t){slab, index, index * ring_size(iface),
                                 slab->count * ring_size(iface) + index * WEFT_MLX5_RECORD};
    memset(slab->umem.buffer.address + chunk->ring, 0, ring_size(iface));
    memset(slab->umem.buffer.address + chunk->record, 0, WEFT_MLX5_RECORD);
    slab->vacant &= ~(1U << index);
    iface->chunks++;
    if (!slab->vacant) {
        weft_list_remove(&slab->node);
        weft_list_append(&iface->slabs, &slab->node);
    }
    return 0;
}

void weft_mlx5_chunk_release(weft_mlx5_devx_iface_t *iface, const weft_mlx5_chunk_t *chunk)
{
    weft_mlx5_slab_t *slab = chunk->slab;

    iface->chunks--;
    slab->vacant |= 1U << chunk->index;
    weft_list_remove(&slab->node);
    if (slab->vacant != (1U << slab->count) - 1) {
        weft_list_append(iface->slabs.next, &slab->node);
        return;
    }
    weft_mlx5_umem_free(iface->card->ib, &slab->umem);
    free(slab);
}
