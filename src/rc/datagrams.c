/* An interface's UD queue pair, through which a peer connects from its address alone. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "rc/private.h"

enum {
    SENDS = 32,
    RECEIVES = 128,
    GRH = 40, /* comes before each datagram that is received */
    MAX_MTU = 4096,
    MAX_BACKLOG = 65536,
};

typedef struct outgoing {
    weft_list_t node;
    weft_rc_peer_t *peer; /* it holds a reference, since the card needs the address handle */
    uint8_t bytes[WEFT_RC_DATAGRAM];
} outgoing_t;

typedef struct buffers {
    uint8_t out[SENDS][WEFT_RC_DATAGRAM];
    uint8_t in[RECEIVES][GRH + WEFT_RC_DATAGRAM];
    /* The tail of all receives, never read: a datagram that does not fit stops a queue pair. */
    uint8_t excess[MAX_MTU - WEFT_RC_DATAGRAM];
} buffers_t;

struct weft_rc_datagrams {
    weft_rc_iface_t *iface;
    weft_rc_datagram_handler_t handler;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    weft_watch_t watch;
    weft_list_t backlog, posted;
    size_t backlog_count;
    uint32_t sent, completed;
    bool stopped; /* a completion has shown that the queue pair is in an error state */
    weft_ib_buffer_t memory;
    buffers_t *buffers;
};

static void retire(weft_list_t *list)
{
    outgoing_t *outgoing = weft_container_of(weft_list_pop(list), outgoing_t, node);
    weft_env_t *env = weft_rc_env(outgoing->peer->iface);

    weft_async_lock(env);
    weft_rc_peer_put(outgoing->peer);
    weft_async_unlock(env);
    free(outgoing);
}

static void post_backlog(weft_rc_datagrams_t *datagrams)
{
    while (datagrams->backlog_count && datagrams->sent - datagrams->completed < SENDS &&
           !datagrams->stopped) {
        outgoing_t *next = weft_container_of(datagrams->backlog.next, outgoing_t, node);
        uint8_t *buffer = datagrams->buffers->out[datagrams->sent % SENDS];
        struct ibv_sge piece = {(uintptr_t)buffer, WEFT_RC_DATAGRAM, datagrams->mr->lkey};
        struct ibv_send_wr *bad,
            wr = {
                .wr_id = RECEIVES,
                .sg_list = &piece,
                .num_sge = 1,
                .opcode = IBV_WR_SEND,
                .send_flags = IBV_SEND_SIGNALED,
                .wr.ud = {next->peer->ah, next->peer->address.datagram_qp, WEFT_RC_QKEY},
            };

        memcpy(buffer, next->bytes, WEFT_RC_DATAGRAM);
        datagrams->backlog_count--;
        /* It counts as posted either way: Soft-RoCE may fail after it has queued the entry. */
        datagrams->sent++;
        weft_list_append(&datagrams->posted, weft_list_pop(&datagrams->backlog));
        errno = ibv_post_send(datagrams->qp, &wr, &bad);
        if (errno) {
            int status = weft_ib_fail(datagrams->iface->port.card, "post a datagram");

            weft_rc_break_iface(datagrams->iface, status, weft_last_error());
        }
    }
}

void weft_rc_datagram_send(weft_rc_peer_t *peer, const uint8_t bytes[WEFT_RC_DATAGRAM])
{
    weft_rc_datagrams_t *datagrams = peer->iface->datagrams;
    outgoing_t *outgoing;

    if (peer->dead || datagrams->backlog_count == MAX_BACKLOG)
        return;
    outgoing = malloc(sizeof(*outgoing));
    if (!outgoing)
        return;
    outgoing->peer = peer;
    peer->references++;
    memcpy(outgoing->bytes, bytes, WEFT_RC_DATAGRAM);
    weft_list_append(&datagrams->backlog, &outgoing->node);
    datagrams->backlog_count++;
    post_backlog(datagrams);
}

static int post_receive(weft_rc_datagrams_t *datagrams, uint64_t index)
{
    buffers_t *buffers = datagrams->buffers;
    struct ibv_sge pieces[] = {
        {(uintptr_t)buffers->in[index], sizeof(buffers->in[index]), datagrams->mr->lkey},
        {(uintptr_t)buffers->excess, sizeof(buffers->excess), datagrams->mr->lkey},
    };
    struct ibv_recv_wr *bad, wr = {.wr_id = index, .sg_list = pieces, .num_sge = 2};

    return ibv_post_recv(datagrams->qp, &wr, &bad);
}

static int start_qp(weft_rc_datagrams_t *datagrams)
{
    weft_rc_iface_t *iface = datagrams->iface;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .qkey = WEFT_RC_QKEY,
        .pkey_index = iface->port.pkey_index,
        .port_num = iface->port.number,
    };
    int error = ibv_modify_qp(datagrams->qp, &attr,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);

    for (uint64_t i = 0; i < RECEIVES && !error; i++)
        error = post_receive(datagrams, i);
    attr.qp_state = IBV_QPS_RTR;
    error = error ? error : ibv_modify_qp(datagrams->qp, &attr, IBV_QP_STATE);
    attr.qp_state = IBV_QPS_RTS;
    error = error ? error : ibv_modify_qp(datagrams->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
    errno = error ? error : ibv_req_notify_cq(datagrams->cq, 0);
    return errno ? weft_ib_fail(iface->port.card, "start a datagram queue pair") : 0;
}

static void take_completion(weft_rc_datagrams_t *datagrams, const struct ibv_wc *wc, bool listening)
{
    bool send = wc->wr_id == RECEIVES;

    datagrams->stopped |= send ? wc->status != IBV_WC_SUCCESS : wc->status == IBV_WC_WR_FLUSH_ERR;
    if (send && wc->status == IBV_WC_SUCCESS) {
        datagrams->completed++;
        retire(&datagrams->posted);
    } else if (!send && listening) {
        if (wc->status == IBV_WC_SUCCESS && wc->byte_len >= GRH &&
            wc->byte_len <= GRH + WEFT_RC_DATAGRAM)
            datagrams->handler(datagrams->iface, datagrams->buffers->in[wc->wr_id] + GRH,
                               wc->byte_len - GRH);
        if (!datagrams->stopped)
            post_receive(datagrams, wc->wr_id);
    }
}

/* Takes no more than the queue holds. */
static void take_completions(weft_rc_datagrams_t *datagrams, bool listening)
{
    struct ibv_wc wc;

    for (int i = 0; i < SENDS + RECEIVES && ibv_poll_cq(datagrams->cq, 1, &wc) == 1; i++)
        take_completion(datagrams, &wc, listening);
}

/*
 * A send that fails stops the send side of a card's queue pair, and both sides of Soft-RoCE's,
 * where a missing route is enough. This drops that datagram, and keeps those behind it, which may
 * be the heartbeats of other peers. The queue pair keeps its number, which is in the worker's
 * address.
 */
static void restart(weft_rc_datagrams_t *datagrams, bool listening)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RESET};
    int error = ibv_modify_qp(datagrams->qp, &attr, IBV_QP_STATE);

    take_completions(datagrams, listening);
    if (error || start_qp(datagrams)) {
        weft_rc_break_iface(datagrams->iface, -EIO, "the card has stopped this worker's queues");
        return;
    }
    if (!weft_list_empty(&datagrams->posted))
        retire(&datagrams->posted);
    for (; !weft_list_empty(&datagrams->posted); datagrams->backlog_count++) {
        weft_list_t *last = datagrams->posted.prev;

        weft_list_remove(last);
        weft_list_append(datagrams->backlog.next, last);
    }
    datagrams->completed = datagrams->sent;
    datagrams->stopped = false;
}

/* What comes after the arming has an event of its own. */
static void serve(weft_rc_datagrams_t *datagrams, bool listening)
{
    struct ibv_cq *cq;
    void *unused;

    if (ibv_get_cq_event(datagrams->channel, &cq, &unused) == 0)
        ibv_ack_cq_events(cq, 1);
    ibv_req_notify_cq(datagrams->cq, 0);
    take_completions(datagrams, listening);
    if (datagrams->stopped)
        restart(datagrams, listening);
    post_backlog(datagrams);
}

static void readable(weft_watch_t *watch, uint32_t events)
{
    weft_rc_datagrams_t *datagrams = weft_container_of(watch, weft_rc_datagrams_t, watch);

    if (events & (EPOLLHUP | EPOLLERR))
        weft_watch_remove(weft_rc_env(datagrams->iface), watch); /* the device has been removed */
    else
        serve(datagrams, true);
}

/* A parent domain tells the provider where a queue's memory is to come from. */
static struct ibv_cq *create_cq(const weft_ib_card_t *card, struct ibv_comp_channel *channel)
{
    struct ibv_cq_init_attr_ex attr = {.cqe = SENDS + RECEIVES,
                                       .channel = channel,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_PD,
                                       .parent_domain = card->shared.pd};
    struct ibv_cq_ex *cq;

    if (!card->shared.pd)
        return ibv_create_cq(card->verbs, SENDS + RECEIVES, NULL, channel, 0);
    cq = ibv_create_cq_ex(card->verbs, &attr);
    return cq ? ibv_cq_ex_to_cq(cq) : NULL;
}

int weft_rc_datagrams_open(weft_rc_iface_t *iface, weft_rc_datagram_handler_t handler)
{
    weft_ib_card_t *card = iface->port.card;
    struct ibv_pd *pd = card->shared.pd ? card->shared.pd : card->pd;
    weft_rc_datagrams_t *datagrams = calloc(1, sizeof(*datagrams));
    struct ibv_qp_init_attr attr = {.cap = {SENDS, RECEIVES, 1, 2, 0}, .qp_type = IBV_QPT_UD};
    int status;

    if (!datagrams)
        return weft_fail(-ENOMEM, "out of memory for an interface");
    iface->datagrams = datagrams;
    datagrams->iface = iface;
    datagrams->handler = handler;
    weft_list_init(&datagrams->backlog);
    weft_list_init(&datagrams->posted);
    status = weft_rc_channel_make(card, &datagrams->channel);
    if (!status)
        status = weft_ib_buffer_make(card, sizeof(buffers_t), &datagrams->memory);
    if (status)
        return status;
    datagrams->buffers = (buffers_t *)datagrams->memory.address;
    attr.send_cq = attr.recv_cq = datagrams->cq = create_cq(card, datagrams->channel);
    if (datagrams->cq)
        datagrams->mr =
            weft_ib_buffer_register(card, &datagrams->memory, datagrams->buffers, sizeof(buffers_t),
                                    IBV_ACCESS_LOCAL_WRITE | card->needed_access);
    datagrams->qp = datagrams->mr ? ibv_create_qp(pd, &attr) : NULL;
    if (!datagrams->qp)
        return weft_ib_fail(card, "make a datagram queue pair");
    iface->address.datagram_qp = datagrams->qp->qp_num;
    status = start_qp(datagrams);
    return status ? status
                  : weft_watch_add(weft_rc_env(iface), &datagrams->watch, datagrams->channel->fd,
                                   EPOLLIN, readable);
}

/* The last RESETs spare peers their timeout, so they get a moment to leave. */
static void let_out(weft_rc_datagrams_t *datagrams)
{
    uint64_t end =
        weft_now() + weft_setting_number(weft_rc_env(datagrams->iface), "WEFT_CLOSE_TIMEOUT");
    struct pollfd channel = {datagrams->channel->fd, POLLIN, 0};

    while (datagrams->sent != datagrams->completed && !datagrams->iface->status &&
           weft_now() < end) {
        poll(&channel, 1, 1);
        serve(datagrams, false);
    }
}

void weft_rc_datagrams_close(weft_rc_iface_t *iface)
{
    weft_rc_datagrams_t *datagrams = iface->datagrams;
    const char *card = iface->port.card->name;
    weft_env_t *env = weft_rc_env(iface);

    if (!datagrams)
        return;
    if (datagrams->qp) {
        let_out(datagrams);
        ibv_destroy_qp(datagrams->qp);
        weft_event_unlatch(env,
                           &(weft_event_t){WEFT_EVENT_QP_ERROR, card, iface->address.datagram_qp});
    }
    while (!weft_list_empty(&datagrams->posted))
        retire(&datagrams->posted);
    while (!weft_list_empty(&datagrams->backlog))
        retire(&datagrams->backlog);
    if (datagrams->mr)
        ibv_dereg_mr(datagrams->mr);
    if (datagrams->cq)
        ibv_destroy_cq(datagrams->cq);
    weft_event_unlatch(env, &(weft_event_t){WEFT_EVENT_CQ_ERROR, card, (uintptr_t)datagrams->cq});
    if (datagrams->channel)
        ibv_destroy_comp_channel(datagrams->channel);
    weft_ib_buffer_free(iface->port.card, &datagrams->memory);
    free(datagrams);
}

struct ibv_qp *weft_rc_datagram_qp(const weft_rc_iface_t *iface)
{
    return iface->datagrams->qp;
}

void weft_rc_datagrams_stop(weft_rc_iface_t *iface)
{
    if (iface->datagrams)
        weft_watch_remove(weft_rc_env(iface), &iface->datagrams->watch);
}
