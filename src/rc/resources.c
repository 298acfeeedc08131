/* An interface's buffers, completion queues and shared receive queue. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "rc/private.h"

enum {
    MAX_AUTO_BUFFERS = 512,
    MIN_BUFFERS = 16,
    LIMIT_SHARE = 5, /* of the locked-memory limit; the rest is for queues, regions and others */
    SPARE_BUFFERS =
        128, /* a spare card has these two instead; it mostly reads and writes in place */
    SPARE_SHARE = 32,
    BURST_WINDOW = 96, /* a burst of 64 segments, besides those that have yet to be granted again */
    TAIL = 4096,       /* after the buffers: the scratch word, and the word that peers may read */
};

static uint32_t setting_or(const weft_rc_iface_t *iface, const char *name, uint32_t automatic)
{
    uint64_t value = weft_setting_number(weft_rc_env(iface), name);

    return value == WEFT_AUTO ? automatic : (uint32_t)value;
}

static uint32_t affordable_buffers(const weft_rc_iface_t *iface)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    bool spare = iface->tl.worker->spare;
    uint32_t count = spare ? SPARE_BUFFERS : MAX_AUTO_BUFFERS;
    uint32_t share = spare ? SPARE_SHARE : LIMIT_SHARE;

    getrlimit(RLIMIT_MEMLOCK, &limit);
    while (count > MIN_BUFFERS && (count + count / 4 > limit.rlim_cur / share / WEFT_RC_SEGMENT ||
                                   count > (uint32_t)iface->port.card->attr.max_srq_wr))
        count /= 2;
    return count;
}

static int try_buffers(weft_rc_iface_t *iface, uint32_t automatic)
{
    weft_ib_card_t *card = iface->port.card;
    weft_ib_buffer_t *memory = &iface->memory;
    int status;

    iface->rx_count = setting_or(iface, "WEFT_RC_RX_BUFFERS", automatic);
    iface->tx_count = setting_or(iface, "WEFT_RC_TX_BUFFERS", automatic > 32 ? automatic / 4 : 8);
    status = weft_ib_buffer_make(
        card, (size_t)(iface->rx_count + iface->tx_count) * WEFT_RC_SEGMENT + TAIL, memory);
    if (status)
        return status;
    weft_memory_place(weft_rc_env(iface), iface->tl.worker->cpu, memory->address, memory->size);
    iface->mr = weft_ib_buffer_register(card, memory, memory->address, memory->size,
                                        IBV_ACCESS_LOCAL_WRITE | card->needed_access);
    if (iface->mr) {
        iface->rx_buffers = memory->address;
        return 0;
    }
    status = weft_ib_fail(card, "register its message buffers");
    weft_ib_buffer_free(card, memory);
    return status;
}

/* Half the buffers, or three quarters where so few would keep a burst waiting for its grant. */
static uint32_t automatic_window(uint32_t buffers)
{
    return buffers / 2 < BURST_WINDOW && BURST_WINDOW < buffers ? BURST_WINDOW : buffers / 2;
}

static int make_buffers(weft_rc_iface_t *iface)
{
    weft_ib_card_t *card = iface->port.card;
    uint32_t automatic = affordable_buffers(iface);
    int status;

    while ((status = try_buffers(iface, automatic)) == -ENOMEM && automatic > MIN_BUFFERS)
        automatic /= 2;
    if (status)
        return status;
    iface->lkey = iface->mr->lkey;
    iface->scratch = (uint64_t *)(void *)(iface->rx_buffers + iface->memory.size - TAIL);
    iface->flush_mr = weft_ib_buffer_register(card, &iface->memory, iface->scratch + 16, 8,
                                              IBV_ACCESS_REMOTE_READ | card->needed_access);
    if (!iface->flush_mr)
        return weft_ib_fail(card, "register a word");
    iface->address.flush_address = (uintptr_t)(iface->scratch + 16);
    iface->address.flush_rkey = iface->flush_mr->rkey;
    iface->address.window = setting_or(iface, "WEFT_RC_WINDOW", automatic_window(iface->rx_count));
    return 0;
}

static int make_records(weft_rc_iface_t *iface)
{
    iface->records = calloc(iface->tx_count + WEFT_RC_PLAIN_RECORDS, sizeof(*iface->records));
    iface->by_conn_id = calloc(1, sizeof(weft_rc_link_t *));
    if (!iface->records || !iface->by_conn_id)
        return weft_fail(-ENOMEM, "out of memory for an interface");
    for (size_t i = 0; i < iface->tx_count + WEFT_RC_PLAIN_RECORDS; i++) {
        weft_rc_record_t *record = &iface->records[i];

        if (i < iface->tx_count)
            record->bounce = iface->rx_buffers + (iface->rx_count + i) * WEFT_RC_SEGMENT;
        weft_list_append(record->bounce ? &iface->free_bounces : &iface->free_records,
                         &record->node);
    }
    iface->free_bounce_count = iface->tx_count;
    iface->free_record_count = WEFT_RC_PLAIN_RECORDS;
    iface->spare_room = WEFT_RC_CQ_ROOM / 2;
    return 0;
}

/* With a thread domain the provider takes no lock, and shares its doorbell with no other thread. */
static void make_thread_domain(weft_rc_iface_t *iface)
{
    weft_ib_card_t *card = iface->port.card;
    struct ibv_parent_domain_init_attr parent = {.pd = card->pd};

    parent.td = ibv_alloc_td(card->verbs, &(struct ibv_td_init_attr){0});
    iface->qp_pd = parent.td ? ibv_alloc_parent_domain(card->verbs, &parent) : NULL;
    if (iface->qp_pd) {
        iface->td = parent.td;
        return;
    }
    if (parent.td)
        ibv_dealloc_td(parent.td);
    iface->qp_pd = card->pd;
}

int weft_rc_channel_make(weft_ib_card_t *card, struct ibv_comp_channel **channel)
{
    *channel = ibv_create_comp_channel(card->verbs);
    if (!*channel || fcntl((*channel)->fd, F_SETFL, O_NONBLOCK))
        return weft_ib_fail(card, "make a completion channel");
    return 0;
}

static int make_verbs_queues(weft_rc_iface_t *iface)
{
    weft_ib_card_t *card = iface->port.card;
    int status = weft_rc_channel_make(card, &iface->channel);

    if (status)
        return status;
    iface->tl.fd = iface->channel->fd;
    iface->rx_cq = iface->layer->create_cq(iface, weft_rc_rx_completions(iface) - 1);
    iface->tx_cq = iface->rx_cq ? iface->layer->create_cq(iface, WEFT_RC_CQ_ROOM - 1) : NULL;
    if (!iface->tx_cq)
        return weft_ib_fail(card, "make a completion queue");
    status = iface->layer->qp_ops->open(iface);
    if (status)
        return status;
    iface->rx_cq_name = (uintptr_t)iface->rx_cq;
    iface->tx_cq_name = (uintptr_t)iface->tx_cq;
    iface->srq_name = (uintptr_t)iface->srq;
    make_thread_domain(iface);
    return iface->layer->start(iface);
}

int weft_rc_resources_make(weft_rc_iface_t *iface)
{
    int status = make_buffers(iface);

    if (!status)
        status = make_records(iface);
    if (status)
        return status;
    return iface->layer->create_cq ? make_verbs_queues(iface) : iface->layer->qp_ops->open(iface);
}

static void forget(weft_rc_iface_t *iface, weft_event_type_t type, uintptr_t queue)
{
    weft_event_unlatch(weft_rc_env(iface), &(weft_event_t){type, iface->port.card->name, queue});
}

void weft_rc_resources_free(weft_rc_iface_t *iface)
{
    struct ibv_cq *cqs[] = {iface->tx_cq, iface->rx_cq};

    if (iface->layer->qp_ops->stop)
        iface->layer->qp_ops->stop(iface);
    if (iface->td) {
        ibv_dealloc_pd(iface->qp_pd);
        ibv_dealloc_td(iface->td);
    }
    if (iface->srq)
        ibv_destroy_srq(iface->srq);
    forget(iface, WEFT_EVENT_SRQ_ERROR, (uintptr_t)iface->srq);
    for (size_t i = 0; i < 2; i++) {
        if (cqs[i])
            ibv_destroy_cq(cqs[i]);
        forget(iface, WEFT_EVENT_CQ_ERROR, (uintptr_t)cqs[i]);
    }
    if (iface->layer->qp_ops->close)
        iface->layer->qp_ops->close(iface);
    if (iface->channel)
        ibv_destroy_comp_channel(iface->channel);
    if (iface->flush_mr)
        ibv_dereg_mr(iface->flush_mr);
    if (iface->mr)
        ibv_dereg_mr(iface->mr);
    weft_ib_buffer_free(iface->port.card, &iface->memory);
    free(iface->by_conn_id);
    free(iface->records);
}
