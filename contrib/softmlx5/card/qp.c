/* Keeps QPs and their states, gives them turns, and flushes those in error. */
#include "card/qp.h"
#include "base/table.h"
#include "base/util.h"
#include "card/uar.h"
#include "card/work.h"

#include <string.h>

/* Receives posted in the error state ring no doorbell, so we look for them, ever more rarely. */
enum { FIRST_FLUSH_INTERVAL = 200 * SM_US, LAST_FLUSH_INTERVAL = 200 * SM_MS };

static struct sm_table qps = {.first = 0x100, .last = SM_24_BITS - 1};
static struct sm_list runnable = {&runnable, &runnable};

static void schedule(struct sm_qp *qp)
{
    if (sm_list_empty(&qp->run_link))
        sm_list_append(&runnable, &qp->run_link);
}

void sm_qp_wake(struct sm_qp *qp)
{
    sm_timer_stop(&qp->timer);
    schedule(qp);
}

static void timer_expired(struct sm_timer *timer)
{
    schedule(sm_container(timer, struct sm_qp, timer));
}

static void raise_last_wqe(struct sm_timer *timer)
{
    struct sm_qp *qp = sm_container(timer, struct sm_qp, last_wqe_timer);

    /* The event promises that the QP's last completion has been written. */
    if (qp->receive_cq)
        sm_cq_release_late(qp->receive_cq);
    if (!qp->card->faults.withhold_last_wqe && !qp->card->faults.dead)
        sm_raise(&qp->listeners, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void reset(struct sm_qp *qp)
{
    /* No completion follows the command that resets or destroys a QP. */
    if (qp->send_cq)
        sm_cq_release_late(qp->send_cq);
    if (qp->receive_cq)
        sm_cq_release_late(qp->receive_cq);
    sm_timer_stop(&qp->timer);
    sm_timer_stop(&qp->last_wqe_timer);
    sm_list_remove(&qp->run_link);
    sm_rq_reset(&qp->rq);
    qp->raw.striding.left = 0;
    qp->state = IBV_QPS_RESET;
    qp->settings = (struct sm_qp_settings){0};
    qp->sq.fetched = qp->sq.executed = qp->sq.reported = 0;
    qp->retries = qp->rnr_retries = qp->arrives_at = 0;
    qp->sq.broken = qp->established = qp->owes_last_wqe = qp->retry_exceeded = false;
}

void sm_qp_set_state(struct sm_qp *qp, enum ibv_qp_state state)
{
    if (state == IBV_QPS_RESET) {
        reset(qp);
        return;
    }
    if (state == qp->state)
        return;
    qp->state = state;
    if (state == IBV_QPS_ERR) {
        qp->owes_last_wqe = qp->srq || qp->type == IBV_QPT_XRC_RECV;
        qp->flush_interval = 0;
    }
    sm_qp_wake(qp);
}

void sm_qp_fail_with(struct sm_qp *qp, enum ibv_event_type event)
{
    if (qp->state == IBV_QPS_RESET || qp->state == IBV_QPS_ERR)
        return;
    sm_qp_set_state(qp, IBV_QPS_ERR);
    sm_raise(&qp->listeners, qp->raw.is_work_queue ? IBV_EVENT_WQ_FATAL : event);
}

void sm_qp_cqe(const struct sm_qp *qp, uint8_t opcode, uint16_t counter, struct sm_cqe *cqe)
{
    *cqe = (struct sm_cqe){.entry = {.srqn_uidx = htobe32(qp->user_index),
                                     .sop_drop_qpn = htobe32(qp->number),
                                     .wqe_counter = htobe16(counter),
                                     .op_own = opcode << 4}};
}

static void flush_receives(struct sm_qp *qp)
{
    struct sm_receive receive;
    struct sm_cqe cqe;

    for (uint32_t left = sm_rq_refresh(&qp->rq); left && sm_rq_take(&qp->rq, &receive); left--) {
        sm_qp_cqe(qp, MLX5_CQE_RESP_ERR, receive.counter, &cqe);
        cqe.error.syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
        sm_cq_push(qp->receive_cq, &cqe);
        qp->flush_interval = FIRST_FLUSH_INTERVAL;
    }
}

static void flush(struct sm_qp *qp)
{
    /* The first flush also takes the entries whose doorbell was never rung. */
    if (!qp->flush_interval && qp->sq.size)
        sm_uar_fetch(qp);
    qp->flush_interval =
        sm_min(sm_max(2 * qp->flush_interval, FIRST_FLUSH_INTERVAL), LAST_FLUSH_INTERVAL);
    sm_requester_flush(qp);
    flush_receives(qp);
    if (qp->rq.size)
        sm_timer_start(&qp->timer, qp->flush_interval);
    if (!qp->owes_last_wqe)
        return;
    qp->owes_last_wqe = false;
    if (qp->card->faults.late_ms)
        sm_timer_start(&qp->last_wqe_timer, (uint64_t)qp->card->faults.late_ms * SM_MS);
    else
        raise_last_wqe(&qp->last_wqe_timer);
}

static void take_turn(struct sm_qp *qp)
{
    if (qp->card->faults.dead)
        return;
    if (qp->state == IBV_QPS_ERR)
        flush(qp);
    else if (qp->state == IBV_QPS_SQE)
        sm_requester_flush(qp);
    else if (qp->state == IBV_QPS_RTS && !qp->timer.position && sm_requester_run(qp))
        schedule(qp);
}

bool sm_qps_run(void)
{
    struct sm_list end;

    /* What is scheduled meanwhile queues up behind this mark. */
    sm_list_append(&runnable, &end);
    while (runnable.next != &end) {
        struct sm_qp *qp = sm_container(runnable.next, struct sm_qp, run_link);

        sm_list_remove(&qp->run_link);
        take_turn(qp);
    }
    sm_list_remove(&end);
    sm_dma_flush();
    return !sm_list_empty(&runnable);
}

bool sm_qp_takes_doorbells(const struct sm_qp *qp)
{
    return qp->state >= IBV_QPS_RTS && !qp->sq.broken;
}

static int copy_in(struct sm_sq *sq, uint16_t count)
{
    while (count) {
        size_t start = sq->fetched & (sq->size - 1), blocks = sm_min(count, sq->size - start);
        int error = sm_dma_fetch(sq->memory, sq->ring + start * MLX5_SEND_WQE_BB,
                                 sq->copy + start * MLX5_SEND_WQE_BB, blocks * MLX5_SEND_WQE_BB);

        if (error)
            return error;
        sq->fetched += blocks;
        count -= blocks;
    }
    return 0;
}

void sm_sq_fetch(struct sm_qp *qp, uint16_t record)
{
    struct sm_sq *sq = &qp->sq;
    uint16_t count = record - sq->fetched, in_use = sq->fetched - sq->reported;

    sq->newly_fetched = count;
    if (!count)
        return;
    if (sq->executed == sq->fetched)
        qp->busy_since = sm_now();
    if (count > sq->size - in_use) {
        sm_misuse(qp->card,
                  "the send queue of QP %#x overran: its doorbell record went from %u to %u, with "
                  "completions up to %u and room for %u",
                  qp->number, sq->fetched, record, sq->reported, sq->size);
    } else if (!copy_in(sq, count)) {
        schedule(qp);
        return;
    }
    sq->broken = true;
    sm_qp_fail_with(qp, IBV_EVENT_QP_FATAL);
}

void sm_sq_read(const struct sm_sq *sq, uint16_t index, void *bytes, uint32_t blocks)
{
    for (size_t i = 0; i < blocks; i++)
        memcpy((uint8_t *)bytes + i * MLX5_SEND_WQE_BB,
               sq->copy + ((index + i) & (sq->size - 1)) * MLX5_SEND_WQE_BB, MLX5_SEND_WQE_BB);
}

bool sm_qp_add(struct sm_qp *qp)
{
    qp->number = sm_table_add(&qps, qp);
    if (!qp->number)
        return false;
    if (!qp->sq.record_memory) {
        qp->sq.record_memory = qp->sq.memory;
        qp->rq.record_memory = qp->rq.memory;
    }
    sm_list_init(&qp->listeners);
    sm_list_init(&qp->run_link);
    sm_list_init(&qp->uar_link);
    sm_list_append(&qp->card->qps, &qp->card_link);
    if (qp->sq.size) {
        qp->sq.copy = sm_alloc((size_t)qp->sq.size * MLX5_SEND_WQE_BB);
        sm_list_append(&qp->uar->qps, &qp->uar_link);
        qp->uar->qp_count++;
    }
    qp->timer.expired = timer_expired;
    qp->last_wqe_timer.expired = raise_last_wqe;
    qp->card->counters[SM_QPS]++;
    return true;
}

void sm_qp_remove(struct sm_qp *qp)
{
    reset(qp);
    sm_list_remove(&qp->card_link);
    sm_list_remove(&qp->uar_link);
    if (qp->sq.size)
        qp->uar->qp_count--;
    sm_table_remove(&qps, qp->number);
    free(qp->sq.copy);
    qp->card->counters[SM_QPS]--;
}

struct sm_qp *sm_qp_find(uint32_t number)
{
    return sm_table_find(&qps, number);
}
