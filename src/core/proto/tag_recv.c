/* Posts, probes for and cancels tagged receives. */
#include "core/proto/tag_recv.h"

#include <errno.h>

#include "core/proto/eager.h"
#include "core/proto/rndv.h"
#include "core/proto/tag_credit.h"

static_assert(sizeof(weft_tag_recv_t) <= WEFT_OP_ROOM, "it fits in an op");

/* ---- A matched receive ---- */

void weft_tag_recv_match(weft_tag_recv_t *recv, weft_ep_t *from, const weft_tag_head_t *head)
{
    weft_recv_op_match(&recv->op, from, head->length);
    if (recv->info)
        *recv->info = (weft_tag_info_t){from, head->tag, head->user, head->length};
}

static int lost(const weft_msg_t *msg)
{
    const weft_ep_t *from = msg->arrival.from;

    if (from)
        return msg->status == from->status ? weft_ep_error(from) : weft_recv_aborted(from);
    return weft_fail(msg->status, "the endpoint of a message ended before its data had come: %s",
                     weft_strerror(msg->status));
}

/* Gives a message that is on no list to a receive, and frees it. */
static int take(weft_tag_recv_t *recv, weft_msg_t *msg)
{
    weft_ep_t *from = msg->arrival.from;
    bool arriving = from && weft_tag_ep(from)->arriving == msg;
    int status = WEFT_PENDING;

    weft_tag_recv_match(recv, from,
                        &(weft_tag_head_t){msg->arrival.tag, msg->user, msg->length, 0});
    if (from && msg->request_id && !msg->is_rts)
        weft_rndv_answer(from, msg->request_id, WEFT_TAKEN);
    if (msg->status) {
        status = lost(msg);
    } else if (msg->is_rts) {
        status = weft_rndv_receive(from, &recv->op.recv, msg->data, msg->size);
    } else {
        weft_recv_fill(&recv->op.recv, msg->data,
                       arriving ? weft_tag_ep(from)->filling->cursor.offset : msg->size);
        if (!arriving)
            status = weft_recv_finish(&recv->op.recv, 0);
    }
    weft_msg_free(msg);
    if (arriving)
        weft_eager_redirect(from, &recv->op.recv);
    return weft_recv_op_result(&recv->op, status);
}

/* ---- Posting ---- */

/* For a receive or a probe that has found nothing. Says why no message can come, or returns 0. */
static int expect(weft_worker_t *worker, weft_ep_t *from)
{
    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    if (from && from->worker != worker)
        return weft_fail(-EINVAL, "the source of a receive is an endpoint of another worker");
    /* Only a connection can tell that the source has died. */
    if (from && from->state == WEFT_EP_IDLE)
        weft_ep_ready(from);
    else if (from && from->state == WEFT_EP_OPEN)
        weft_lane_rouse(&from->lane);
    weft_tag_demand(worker, from);
    return from && from->state == WEFT_EP_ENDED ? weft_ep_error(from) : 0;
}

static int cancel(weft_op_t *op, weft_cancel_t how)
{
    weft_tag_recv_t *recv = (weft_tag_recv_t *)op->internal;
    weft_tag_worker_t *all = weft_tag_worker(recv->op.head.worker);

    (void)how;
    __atomic_store_n(&recv->op.head.cancel, weft_op_is_ending, __ATOMIC_RELAXED);
    weft_posted_remove(&all->posted, &recv->posted);
    weft_list_append(&all->cancelled, &recv->posted.node);
    weft_task_post(&all->task);
    return 0;
}

static inline int enqueue(weft_worker_t *worker, const weft_tag_filter_t *filter,
                          weft_tag_recv_t *recv)
{
    recv->op.head.cancel = cancel;
    recv->posted.filter = *filter;
    weft_posted_add(&weft_tag_worker(worker)->posted, &recv->posted);
    return WEFT_PENDING;
}

static __attribute__((noinline)) int post(weft_worker_t *worker, const weft_tag_filter_t *filter,
                                          weft_tag_recv_t *recv)
{
    WEFT_ENTER(worker);
    weft_msg_t *msg = weft_msg_find(worker, filter);
    int status;

    if (msg) {
        weft_msg_dequeue(msg);
        return take(recv, msg);
    }
    status = expect(worker, filter->from);
    if (!status)
        return enqueue(worker, filter, recv);
    weft_op_head_end(&recv->op.head);
    return status;
}

static __attribute__((noinline)) int
post_bytes(weft_worker_t *worker, const weft_tag_filter_t *filter, weft_tag_recv_t *recv)
{
    weft_cursor_t *cursor = &recv->op.recv.cursor;
    int status = weft_gpu_owner(worker->context, cursor->bytes)
                     ? weft_cursor_find_gpu(cursor, worker->context)
                     : 0;

    if (status) {
        weft_op_head_end(&recv->op.head);
        return weft_gate_exit(&worker->gate, status);
    }
    if (weft_cursor_is_on_gpu(cursor))
        recv->plain_room = 0;
    return post(worker, filter, recv);
}

int weft_tag_recv(weft_worker_t *worker, const weft_tag_filter_t *filter, void *data, size_t length,
                  weft_tag_info_t *info, weft_op_t *op)
{
    const weft_ep_t *from = filter->from;
    weft_tag_recv_t *recv;

    if (__builtin_expect(!op || !op->done, 0))
        return weft_request_check(op, 0, 0);
    recv = (weft_tag_recv_t *)op->internal;
    weft_cursor_of_bytes(&recv->op.recv.cursor, data, length);
    recv->op.head.worker = worker;
    recv->plain_room = length;
    recv->info = info;
    if (__builtin_expect(!weft_gate_try(&worker->gate) || weft_tag_worker(worker)->arrivals.count ||
                             worker->ending ||
                             (from && (from->worker != worker || from->state != WEFT_EP_OPEN ||
                                       weft_lane_dozes(&from->lane))),
                         0))
        return (weft_worker_has_gpus(worker) ? post_bytes : post)(worker, filter, recv);
    return weft_gate_exit(&worker->gate, enqueue(worker, filter, recv));
}

/* Makes a receive of any buffer in an op; or returns NULL, with the error in `status`. */
static weft_tag_recv_t *prepare(weft_worker_t *worker, const weft_transfer_t *given, weft_op_t *op,
                                int *status)
{
    weft_transfer_t transfer;
    weft_tag_recv_t *recv;
    weft_cursor_t cursor;

    *status = weft_cursor_of_transfer(&cursor, worker->context, given, &transfer, WEFT_SINK);
    if (!*status)
        *status = weft_request_check(op, transfer.flags, 0);
    if (*status)
        return NULL;
    recv = (weft_tag_recv_t *)op->internal;
    recv->op.recv.cursor = cursor;
    recv->op.head.worker = worker;
    recv->plain_room = cursor.kind == WEFT_BUFFER_BYTES ? cursor.left : 0;
    recv->info = transfer.info;
    return recv;
}

static weft_transfer_t into_pieces(const struct iovec *iov, size_t count, weft_tag_info_t *info)
{
    return (weft_transfer_t){
        sizeof(weft_transfer_t), {WEFT_BUFFER_IOV, .iov = {iov, count}}, .info = info};
}

int weft_tag_recv_ex(weft_worker_t *worker, const weft_tag_filter_t *filter,
                     const weft_transfer_t *transfer, weft_op_t *op)
{
    int status;
    weft_tag_recv_t *recv = prepare(worker, transfer, op, &status);

    return recv ? post(worker, filter, recv) : status;
}

int weft_tag_recvv(weft_worker_t *worker, const weft_tag_filter_t *filter, const struct iovec *iov,
                   size_t count, weft_tag_info_t *info, weft_op_t *op)
{
    weft_transfer_t transfer = into_pieces(iov, count, info);

    return weft_tag_recv_ex(worker, filter, &transfer, op);
}

/* ---- Probing and claiming ---- */

int weft_tag_probe(weft_worker_t *worker, const weft_tag_filter_t *filter, weft_tag_info_t *info,
                   weft_msg_t **claim)
{
    WEFT_ENTER(worker);
    weft_msg_t *msg = weft_msg_find(worker, filter);

    if (!msg) {
        int status = expect(worker, filter->from);

        return status ? status : -ENOMSG;
    }
    if (info)
        *info = (weft_tag_info_t){msg->arrival.from, msg->arrival.tag, msg->user, msg->length};
    if (claim) {
        weft_msg_dequeue(msg);
        weft_list_append(&weft_tag_worker(worker)->claimed, &msg->arrival.node);
        *claim = msg;
    }
    return 0;
}

int weft_msg_recv_ex(weft_msg_t *msg, const weft_transfer_t *transfer, weft_op_t *op)
{
    weft_tag_recv_t *recv;
    int status;

    if (!msg)
        return weft_fail(-EINVAL, "weft_msg_recv needs a message that weft_tag_probe() claimed");
    recv = prepare(msg->worker, transfer, op, &status);
    if (!recv)
        return -EINVAL; /* the one result after which the message is still the caller's */
    WEFT_ENTER(msg->worker);
    weft_list_remove(&msg->arrival.node);
    return take(recv, msg);
}

int weft_msg_recv(weft_msg_t *msg, const struct iovec *iov, size_t count, weft_op_t *op)
{
    weft_transfer_t transfer = into_pieces(iov, count, NULL);

    return weft_msg_recv_ex(msg, &transfer, op);
}

void weft_msg_release(weft_msg_t *msg)
{
    if (!msg)
        return;
    WEFT_ENTER(msg->worker);
    weft_list_remove(&msg->arrival.node);
    if (msg->arrival.from && msg->request_id)
        weft_rndv_answer(msg->arrival.from, msg->request_id, WEFT_TAKEN);
    weft_msg_free(msg);
}

/* ---- Cancelling ---- */

static weft_tag_recv_t *recv_of(weft_list_t *node)
{
    return weft_container_of(node, weft_tag_recv_t, posted.node);
}

/* Moves waiting receives to a list, out of the reach of weft_op_cancel(). */
static void withdraw(weft_worker_t *worker, const weft_ep_t *from, weft_list_t *list)
{
    weft_posted_extract(&weft_tag_worker(worker)->posted, from, list);
    weft_list_each (node, list)
        __atomic_store_n(&recv_of(node)->op.head.cancel, weft_op_is_ending, __ATOMIC_RELAXED);
}

bool weft_tag_recv_unpost(weft_op_t *op)
{
    weft_tag_recv_t *recv = (weft_tag_recv_t *)op->internal;

    if (recv->op.head.cancel != cancel)
        return false;
    weft_posted_remove(&weft_tag_worker(recv->op.head.worker)->posted, &recv->posted);
    weft_op_head_end(&recv->op.head);
    return true;
}

void weft_tag_recvs_fail(weft_ep_t *ep)
{
    weft_list_t failed, *node;

    weft_list_init(&failed);
    withdraw(ep->worker, ep, &failed);
    while ((node = weft_list_pop(&failed)))
        weft_recv_op_report(&recv_of(node)->op, weft_ep_error(ep));
}

void weft_tag_recvs_cancel(weft_worker_t *worker)
{
    withdraw(worker, NULL, &weft_tag_worker(worker)->cancelled);
    weft_task_post(&weft_tag_worker(worker)->task);
}

void weft_tag_report_cancelled(weft_task_t *task)
{
    weft_tag_worker_t *all = weft_container_of(task, weft_tag_worker_t, task);
    weft_list_t due, *node;

    /* Those that a callback cancels wait for the next run. */
    weft_list_take(&due, &all->cancelled);
    while ((node = weft_list_pop(&due)))
        weft_recv_op_report(&recv_of(node)->op, weft_fail(-ECANCELED, "the receive was cancelled"));
}
