/* The responder of RC, XRC and DC: checks a request, carries it out, and fails as the card does. */
#include "base/util.h"
#include "card/key.h"
#include "card/work.h"

#include <string.h>

struct responder {
    struct sm_work *work;
    struct sm_qp *qp;
    struct sm_srq *srq;
    uint32_t pd;
};

/* A DCT has no connection to lose, and goes on serving the other initiators. */
static void stop(struct sm_qp *qp, enum ibv_event_type event)
{
    if (qp->type != SM_QPT_DCT)
        sm_qp_fail_with(qp, event);
}

static int invalid_request(const struct responder *responder, const char *why)
{
    stop(responder->qp, IBV_EVENT_QP_REQ_ERR);
    return sm_explain(responder->qp->card, MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
                      "QP %#x refuses opcode %#x: %s", responder->qp->number,
                      responder->work->opcode, why);
}

/* Finds the memory that the request names. Returns 0 or a syndrome. */
static int open_target(const struct responder *responder, uint32_t access, struct sm_buffer *target)
{
    const struct sm_work *work = responder->work;
    struct sm_qp *qp = responder->qp;
    struct sm_range range = {work->rkey, work->local.length, work->remote_address};

    sm_buffer_init(target);
    if (!(qp->settings.access & access))
        return invalid_request(responder, "its qp_access_flags do not allow that");
    if (access != IBV_ACCESS_REMOTE_WRITE && !qp->settings.responder_depth)
        return invalid_request(responder, "its max_dest_rd_atomic is 0");
    /* A request for no bytes has no key to check. */
    if (!range.length ||
        sm_key_translate(qp->card, responder->pd, access | sm_by(qp->devx), range, target))
        return 0;
    stop(qp, IBV_EVENT_QP_ACCESS_ERR);
    return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
}

static bool take_receive(const struct responder *responder, struct sm_receive *receive)
{
    struct sm_qp *qp = responder->qp;

    responder->work->rnr_timer = qp->settings.min_rnr_timer;
    if (qp->card->faults.rnr) {
        qp->card->faults.rnr--;
        return false;
    }
    return responder->srq ? sm_srq_take(responder->srq, receive) : sm_rq_take(&qp->rq, receive);
}

static void complete_receive(const struct responder *responder, struct sm_cqe *cqe)
{
    if (responder->qp->type != IBV_QPT_XRC_RECV) {
        sm_cq_push(responder->qp->receive_cq, cqe);
        return;
    }
    cqe->entry.srqn_uidx = htobe32(responder->srq->user_index);
    sm_cq_push(responder->srq->cq, cqe);
}

/* The receive is spent, and both sides fail. */
static int fail_receive(const struct responder *responder, struct sm_cqe *cqe, int syndrome,
                        int requester_syndrome)
{
    sm_receive_cqe_fail(cqe, syndrome);
    complete_receive(responder, cqe);
    if (responder->qp->type != SM_QPT_DCT)
        sm_qp_set_state(responder->qp, IBV_QPS_ERR);
    return requester_syndrome;
}

static int respond_to_send(const struct responder *responder)
{
    const struct sm_buffer *payload = &responder->work->local;
    struct sm_qp *qp = responder->qp;
    struct sm_receive receive;
    struct sm_buffer target;
    struct sm_cqe cqe;
    int error;

    if (!take_receive(responder, &receive))
        return SM_NOT_READY;
    sm_receive_cqe(responder->work, qp, receive.counter, &cqe);
    error = sm_receive_buffer(&receive, 0, payload->length, &target);
    if (error)
        return fail_receive(responder, &cqe, error,
                            error == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR
                                ? MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR
                                : MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
    if (qp->scatter_requests && payload->length &&
        payload->length <= sm_cq_data_limit(qp->receive_cq))
        error = sm_dma_gather(payload, sm_cqe_data(&cqe, payload->length));
    else
        error = sm_dma_copy(&target, payload);
    /* The sender died or unmapped its buffer, and the message broke off. */
    if (error)
        return fail_receive(responder, &cqe, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR,
                            MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
    complete_receive(responder, &cqe);
    return 0;
}

static int respond_to_write(const struct responder *responder)
{
    const struct sm_work *work = responder->work;
    struct sm_receive receive;
    struct sm_buffer target;
    struct sm_cqe cqe;
    int error = open_target(responder, IBV_ACCESS_REMOTE_WRITE, &target);

    if (error)
        return error;
    /* Whoever sees these bytes must find the completions of earlier sends. */
    sm_dma_fence();
    if (!work->has_immediate)
        return sm_dma_copy(&target, &work->local) ? MLX5_CQE_SYNDROME_LOCAL_PROT_ERR : 0;
    if (!take_receive(responder, &receive))
        return SM_NOT_READY;
    sm_receive_cqe(work, responder->qp, receive.counter, &cqe);
    if (sm_dma_copy(&target, &work->local))
        return fail_receive(responder, &cqe, MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR,
                            MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
    complete_receive(responder, &cqe);
    return 0;
}

static int respond_to_read(const struct responder *responder)
{
    const struct sm_work *work = responder->work;
    struct sm_buffer source;
    int error = open_target(responder, IBV_ACCESS_REMOTE_READ, &source);

    if (error)
        return error;
    if (work->refuses_reply)
        return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    if (work->reply_cqe)
        error = sm_dma_gather(&source, sm_cqe_data(work->reply_cqe, source.length));
    else
        error = sm_dma_copy(&work->local, &source);
    return error ? SM_LOST : 0;
}

static uint64_t apply(const struct sm_atomic *atomic, uint64_t old)
{
    uint64_t ends = atomic->boundaries;

    /* Add without the top bit of each field, so that no carry leaves it; then add those bits. */
    if (atomic->adds)
        return ((old & ~ends) + (atomic->operand & ~ends)) ^ ((old ^ atomic->operand) & ends);
    if ((old ^ atomic->compare) & atomic->compare_mask)
        return old;
    return (old & ~atomic->swap_mask) | (atomic->operand & atomic->swap_mask);
}

union word {
    uint32_t narrow;
    uint64_t wide;
};

/* Only a 64-bit reply that goes to memory is in host order. */
static void reply_to_atomic(const struct sm_work *work, union word old)
{
    uint32_t size = work->atomic.size;

    if (size == sizeof(old.narrow))
        old.narrow = htobe32(old.narrow);
    else if (work->reply_cqe)
        old.wide = htobe64(old.wide);
    if (work->reply_cqe)
        memcpy(sm_cqe_data(work->reply_cqe, size), &old, size);
    else
        sm_dma_scatter(&work->local, &old, size);
}

/* A read and then a write: atomic among the cards, and as on PCI Express, not against a CPU. */
static int respond_to_atomic(const struct responder *responder)
{
    const struct sm_work *work = responder->work;
    union word old = {.wide = 0}, new = {.wide = 0};
    struct sm_buffer target;
    int error;

    if (responder->qp->card->profile.no_atomics)
        return invalid_request(responder, "its card has no atomics");
    if (responder->qp->settings.plain_atomics_only && work->opcode != MLX5_OPCODE_ATOMIC_CS &&
        work->opcode != MLX5_OPCODE_ATOMIC_FA)
        return invalid_request(responder, "its atomic_mode has no masked atomics");
    if (work->remote_address % work->atomic.size)
        return invalid_request(responder, "the address is misaligned");
    error = open_target(responder, IBV_ACCESS_REMOTE_ATOMIC, &target);
    if (error)
        return error;
    /* Another process may map the same word, and have a write to it posted. */
    sm_dma_flush();
    if (sm_dma_gather(&target, &old))
        return SM_LOST;
    if (work->atomic.size == sizeof(old.narrow))
        new.narrow = apply(&work->atomic, old.narrow);
    else
        new.wide = apply(&work->atomic, old.wide);
    if (new.wide != old.wide)
        sm_dma_scatter(&target, &new, work->atomic.size);
    if (work->refuses_reply)
        return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    reply_to_atomic(work, old);
    return 0;
}

static bool is_connected(const struct sm_qp *from, const struct sm_qp *to)
{
    const struct sm_path *back = &to->settings.path;

    if (to->type == SM_QPT_DCT)
        return true;
    if (to->settings.peer != from->number ||
        (from->card->profile.roce ? !sm_card_has_gid(from->card, back->gid)
                                  : back->lid != from->card->lid))
        return sm_explain(from->card, false, "QP %#x is not connected back to QP %#x", to->number,
                          from->number);
    if (to->settings.ece != from->settings.ece)
        return sm_explain(from->card, false, "QP %#x and QP %#x have different ECE options",
                          from->number, to->number);
    if (to->settings.receive_psn != from->settings.send_psn)
        return sm_explain(from->card, false, "QP %#x sends PSN %#x, but QP %#x expects %#x",
                          from->number, from->settings.send_psn, to->number,
                          to->settings.receive_psn);
    return true;
}

static int dispatch(struct responder *responder)
{
    const struct sm_work *work = responder->work;
    struct sm_qp *qp = responder->qp;
    uint8_t mtu = work->qp->settings.mtu;

    if (qp->type == IBV_QPT_XRC_RECV) {
        responder->srq = sm_srq_find(work->srq);
        if (!responder->srq || responder->srq->xrcd != qp->xrcd)
            return invalid_request(responder, "its XRC domain has no such SRQ");
        responder->pd = responder->srq->rq.pd;
    }
    if (mtu != qp->settings.mtu && work->local.length > sm_mtu_bytes(sm_min(mtu, qp->settings.mtu)))
        return invalid_request(responder, "the two QPs have different path MTUs");
    switch (work->operation) {
    case SM_DO_SEND:
        return respond_to_send(responder);
    case SM_DO_WRITE:
        return respond_to_write(responder);
    case SM_DO_READ:
        return respond_to_read(responder);
    default:
        return respond_to_atomic(responder);
    }
}

int sm_respond(struct sm_work *work)
{
    struct sm_qp *qp = sm_route(work);
    struct sm_qp_settings *sender = &work->qp->settings;
    uint32_t mtu = sm_mtu_bytes(sender->mtu);
    struct responder responder;
    int outcome;

    if (!qp || !is_connected(work->qp, qp))
        return SM_LOST;
    if (qp->state == IBV_QPS_RTR && !qp->established && qp->type != SM_QPT_DCT) {
        qp->established = true;
        sm_raise(&qp->listeners, IBV_EVENT_COMM_EST);
    }
    responder = (struct responder){work, qp, qp->srq, qp->pd};
    outcome = dispatch(&responder);
    /* A real process loses its SRQ before the card loses its memory. */
    if (outcome && qp->type == IBV_QPT_XRC_RECV && responder.srq && responder.srq->rq.memory->gone)
        return invalid_request(&responder, "the process of that SRQ has ended");
    if (!outcome) {
        sender->send_psn += sm_max((work->local.length + mtu - 1) / mtu, 1);
        sender->send_psn &= SM_24_BITS;
        qp->settings.receive_psn = sender->send_psn;
    }
    return outcome;
}
