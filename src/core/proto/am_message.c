/* Keeps, fetches and drops the active messages that receivers are given. */
#include "core/proto/am_message.h"

#include <errno.h>
#include <stdlib.h>

#include "core/proto/am.h"
#include "core/proto/offer.h"
#include "core/proto/rndv.h"

typedef struct message {
    weft_am_t am;
    weft_worker_t *worker;
    struct iovec rts; /* empty unless its sender awaits an answer */
    int status;       /* why its data will never come, or 0 */
    bool kept, gone;
} message_t;

typedef struct kept {
    message_t message;
    weft_list_t node; /* in its endpoint; without one, in its worker */
    weft_offer_t offer;
    uint64_t rts[WEFT_MAX_RTS / 8];
    uint64_t bytes[]; /* its header, and its data */
} kept_t;

extern weft_protocol_t weft_am_message_protocol;

static weft_list_t *kept_by(weft_ep_t *ep)
{
    return weft_ep_state(ep, &weft_am_message_protocol);
}

static weft_list_t *orphans_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_am_message_protocol);
}

static void answer(message_t *message, weft_verdict_t verdict)
{
    if (message->rts.iov_len)
        weft_rndv_answer(message->am.from, weft_load64(message->rts.iov_base, 1), verdict);
    message->rts.iov_len = 0;
}

void weft_am_deliver(const weft_receiver_t *receiver, const weft_am_t *am, struct iovec rts)
{
    message_t message = {*am, am->from->worker, .rts = rts};

    receiver->run(receiver->arg, &message.am);
    answer(&message, WEFT_REFUSED);
}

/* ---- Keeping ---- */

static void withdrawn(void *kept)
{
    message_t *message = kept;

    message->rts.iov_len = 0;
    message->status = -ECANCELED;
}

static void disown(kept_t *kept)
{
    message_t *message = &kept->message;

    if (message->rts.iov_len)
        message->status = message->am.from->status ? message->am.from->status : -ECANCELED;
    answer(message, WEFT_CLOSING);
    message->am.from = NULL;
    weft_offer_close(&kept->offer);
    weft_list_remove(&kept->node);
    weft_list_append(orphans_of(message->worker), &kept->node);
}

static int already_gone(void)
{
    return weft_fail(-EINVAL, "this active message has been kept, fetched or dropped already");
}

/* Its sender has had its answer, or will get it from another place. */
static void let_go(message_t *message)
{
    kept_t *kept = weft_container_of(message, kept_t, message);

    message->rts.iov_len = 0;
    message->gone = true;
    if (!message->kept)
        return;
    weft_offer_close(&kept->offer);
    weft_list_remove(&kept->node);
    free(kept);
}

int weft_am_keep(weft_am_t *am, weft_am_t **result)
{
    message_t *message = (message_t *)am;
    size_t padded = weft_am_padded(am->header_length), length = am->data ? am->length : 0;
    kept_t *kept;

    if (message->gone || message->kept)
        return already_gone();
    kept = malloc(sizeof(*kept) + padded + length);
    if (!kept)
        return weft_fail(-ENOMEM, "out of memory to keep a message of %zu bytes", length);
    *kept = (kept_t){.message = *message};
    weft_copy((uint8_t *)kept->bytes, am->header, am->header_length);
    weft_copy((uint8_t *)kept->bytes + padded, am->data, length);
    weft_copy((uint8_t *)kept->rts, message->rts.iov_base, message->rts.iov_len);
    kept->message.am.header = am->header ? kept->bytes : NULL;
    kept->message.am.data = am->data ? kept->bytes + padded / 8 : NULL;
    kept->message.rts.iov_base = kept->rts;
    kept->message.kept = true;
    weft_list_append(kept_by(am->from), &kept->node);
    if (!am->data)
        weft_offer_open(&kept->offer, am->from, weft_load64(kept->rts, 1), withdrawn, kept);
    if (am->from->closing)
        disown(kept);
    let_go(message);
    *result = &kept->message.am;
    return 0;
}

/* ---- Fetching and dropping ---- */

static int fetch(const message_t *message, weft_recv_t *recv)
{
    if (message->status)
        return weft_fail(message->status,
                         "the data of a message will not come, as its send or its endpoint has "
                         "ended: %s",
                         weft_strerror(message->status));
    if (message->rts.iov_len)
        return weft_rndv_receive(message->am.from, recv, message->rts.iov_base,
                                 message->rts.iov_len);
    weft_recv_fill(recv, message->am.data, message->am.length);
    return weft_recv_finish(recv, 0);
}

int weft_am_fetch(weft_am_t *am, const weft_transfer_t *given, weft_op_t *op)
{
    message_t *message = (message_t *)am;
    WEFT_ENTER(message->worker);
    weft_transfer_t transfer;
    weft_recv_op_t *recv;
    weft_cursor_t cursor;
    int status;

    if (message->gone)
        return already_gone();
    if (weft_cursor_of_transfer(&cursor, message->worker->context, given, &transfer, WEFT_SINK) ||
        weft_request_check(op, transfer.flags, 0))
        return -EINVAL;
    recv = (weft_recv_op_t *)op->internal;
    recv->head.worker = message->worker;
    recv->recv.cursor = cursor;
    weft_recv_op_match(recv, am->from, am->length);
    status = fetch(message, &recv->recv);
    let_go(message);
    return weft_recv_op_result(recv, status);
}

static void drop(message_t *message, weft_verdict_t verdict)
{
    if (!message)
        return;
    WEFT_ENTER(message->worker);
    answer(message, verdict);
    let_go(message);
}

void weft_am_release(weft_am_t *am)
{
    drop((message_t *)am, WEFT_TAKEN);
}

void weft_am_refuse(weft_am_t *am)
{
    drop((message_t *)am, WEFT_REFUSED);
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    weft_list_init(orphans_of(worker));
}

static void free_worker(weft_worker_t *worker)
{
    weft_list_each (node, orphans_of(worker))
        free(weft_container_of(node, kept_t, node));
}

static void make_ep(weft_ep_t *ep)
{
    weft_list_init(kept_by(ep));
}

static void disown_all(weft_ep_t *ep)
{
    weft_list_each (node, kept_by(ep))
        disown(weft_container_of(node, kept_t, node));
}

weft_protocol_t weft_am_message_protocol = {
    .worker_size = sizeof(weft_list_t),
    .ep_size = sizeof(weft_list_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
    .on_ep =
        {[WEFT_EP_MADE] = make_ep, [WEFT_EP_LET_GO] = disown_all, [WEFT_EP_FREED] = disown_all},
};
