/* Executes a send queue: sends each entry, retries it as the QP says, and completes it. */
#include "base/util.h"
#include "card/work.h"

enum {
    /* A turn ends at either limit, so that other QPs and commands get theirs. */
    TURN_ENTRIES = 64,
    TURN_BYTES = 1 << 20,
    RNR_FOREVER = 7,
    /* An endless wait slows down by this much with each try, so that it costs no core. */
    RNR_SLOWDOWN = 20 * SM_US,
    RNR_SLOWEST = 10 * SM_MS,
};

/* 1 is 0.01 ms, and each second code doubles that, up to 655.36 ms for code 0. */
static uint64_t rnr_delay(uint8_t code)
{
    uint32_t step = code ? code : 32;

    if (step == 1)
        return 10 * SM_US;
    return (uint64_t)(step % 2 ? 15 : 10) * SM_US << step / 2;
}

/* These two return a syndrome once the retries are used up, and otherwise start the wait. */
static int wait_for_receiver(struct sm_qp *qp, uint8_t code)
{
    qp->card->counters[SM_RNR_WAITS]++;
    qp->retries = 0;
    if (qp->settings.rnr_retry != RNR_FOREVER && qp->rnr_retries == qp->settings.rnr_retry)
        return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    qp->rnr_retries++;
    sm_timer_start(
        &qp->timer,
        sm_max(rnr_delay(code), sm_min((uint64_t)qp->rnr_retries * RNR_SLOWDOWN, RNR_SLOWEST)));
    return SM_NOT_READY;
}

static int wait_for_acknowledgement(struct sm_qp *qp)
{
    /* A timeout of 0 is endless: nothing is sent again. */
    sm_timer_start(&qp->timer,
                   qp->settings.timeout ? 4096ULL << qp->settings.timeout : SM_FOREVER / 2);
    qp->retries++;
    return SM_LOST;
}

static int send_reliably(struct sm_work *work)
{
    struct sm_qp *qp = work->qp;
    uint64_t delay;
    int outcome;

    if (qp->retries > qp->settings.retry_count || qp->retry_exceeded ||
        qp->card->faults.retry_exceeded)
        return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    delay = sm_wire_delay(work);
    if (delay) {
        sm_timer_start(&qp->timer, delay);
        return SM_UNDER_WAY;
    }
    qp->card->counters[SM_RETRIES] += qp->retries > 0;
    outcome = sm_respond(work);
    if (outcome == SM_NOT_READY)
        return wait_for_receiver(qp, work->rnr_timer);
    if (outcome == SM_LOST)
        return wait_for_acknowledgement(qp);
    if (qp->retries || qp->rnr_retries)
        qp->busy_since = sm_now();
    qp->retries = qp->rnr_retries = qp->arrives_at = 0;
    return outcome;
}

/* What a real network would show only as a loss of speed, or a gap in its statistics. */
static void count_route(const struct sm_work *work)
{
    const struct sm_qp_settings *settings = &work->qp->settings;
    struct sm_card *card = work->qp->card;
    int lossless =
        card->profile.traffic_class < 0 ? SM_USUAL_TRAFFIC_CLASS : card->profile.traffic_class;

    /* The two low bits of a class are for congestion marks. */
    card->counters[SM_LOSSY_REQUESTS] +=
        card->gids[work->path.source_gid_index].type == IBV_GID_TYPE_ROCE_V2 &&
        work->path.traffic_class >> 2 != lossless >> 2;
    card->counters[SM_UNCOUNTED_REQUESTS] += settings->counter_set != SM_COUNTER_SET;
    card->counters[SM_SECOND_PORT_REQUESTS] += settings->affinity == 2;
    card->counters[SM_ECE_REQUESTS] += settings->ece != 0;
}

static void count(const struct sm_work *work)
{
    static const enum sm_counter counters[] = {[SM_DO_NOTHING] = SM_NOPS,
                                               [SM_DO_SEND] = SM_SENDS,
                                               [SM_DO_WRITE] = SM_RDMA_WRITES,
                                               [SM_DO_READ] = SM_RDMA_READS,
                                               [SM_DO_ATOMIC] = SM_ATOMICS};
    struct sm_card *card = work->qp->card;
    bool datagram = work->qp->type == IBV_QPT_UD && work->operation == SM_DO_SEND;

    card->counters[datagram ? SM_DATAGRAMS : counters[work->operation]]++;
    card->counters[SM_DC_REQUESTS] += work->qp->type == SM_QPT_DCI;
    card->counters[SM_FENCES] += work->flags >> 5 != 0;
    card->counters[SM_BYTES] += work->local.length;
    if (work->operation != SM_DO_NOTHING && work->qp->type != IBV_QPT_RAW_PACKET)
        count_route(work);
}

static int execute(struct sm_work *work, struct sm_cqe *cqe)
{
    struct sm_qp *qp = work->qp;
    int syndrome = sm_work_decode(work);

    if (syndrome || work->operation == SM_DO_NOTHING)
        return syndrome;
    if (qp->type == IBV_QPT_UD && qp->card->faults.fail_datagrams)
        return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    if (qp->type == IBV_QPT_UD) {
        sm_deliver_datagram(work);
        return 0;
    }
    if (qp->type == IBV_QPT_RAW_PACKET) {
        sm_send_frame(work);
        return 0;
    }
    if (qp->scatter_replies && (work->flags & MLX5_WQE_CTRL_CQ_UPDATE) && work->local.length &&
        work->local.length <= sm_cq_data_limit(qp->send_cq))
        work->reply_cqe = cqe;
    return send_reliably(work);
}

static void start_cqe(const struct sm_work *work, uint8_t syndrome, struct sm_cqe *cqe)
{
    sm_qp_cqe(work->qp, syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ, work->qp->sq.executed, cqe);
    cqe->entry.sop_drop_qpn |= htobe32((uint32_t)work->opcode << 24);
    cqe->error.syndrome = syndrome;
}

/* A UD QP goes on receiving, unless the fault makes it fail as one of Soft-RoCE does. */
static enum ibv_qp_state state_after_error(struct sm_qp *qp)
{
    if (qp->type != IBV_QPT_UD)
        return IBV_QPS_ERR;
    if (!qp->card->faults.fail_datagrams)
        return IBV_QPS_SQE;
    qp->card->faults.fail_datagrams--;
    return IBV_QPS_ERR;
}

/* Returns true if the entry has a completion. */
static bool finish(const struct sm_work *work, int syndrome, struct sm_cqe *cqe)
{
    struct sm_qp *qp = work->qp;

    if (syndrome) {
        sm_explain(qp->card, 0, "QP %#x: entry %u completes with syndrome %#x", qp->number,
                   qp->sq.executed, syndrome);
        start_cqe(work, syndrome, cqe);
        if (qp->state != IBV_QPS_ERR)
            sm_qp_set_state(qp, state_after_error(qp));
    } else {
        cqe->entry.byte_cnt = htobe32(work->local.length);
        count(work);
    }
    qp->sq.memory->bus->entries++;
    qp->sq.memory->bus->bytes_read += (uint64_t)work->blocks * MLX5_SEND_WQE_BB;
    qp->sq.executed += work->blocks;
    if (!syndrome && !(work->flags & MLX5_WQE_CTRL_CQ_UPDATE))
        return false;
    qp->sq.reported = qp->sq.executed;
    return true;
}

bool sm_requester_run(struct sm_qp *qp)
{
    /* Completions wait for the end of the turn, so that writes to one process stay together. */
    struct sm_cqe cqes[TURN_ENTRIES];
    struct sm_work work;
    uint32_t completed = 0;
    uint64_t bytes = 0;
    int outcome = 0;

    for (int i = 0; i < TURN_ENTRIES && bytes < TURN_BYTES && qp->state == IBV_QPS_RTS &&
                    qp->sq.executed != qp->sq.fetched;
         i++) {
        sm_work_read(&work, qp);
        start_cqe(&work, 0, &cqes[completed]);
        outcome = execute(&work, &cqes[completed]);
        if (outcome < 0)
            break;
        completed += finish(&work, outcome, &cqes[completed]);
        bytes += work.local.length;
    }
    for (uint32_t i = 0; i < completed; i++)
        sm_cq_push(qp->send_cq, &cqes[i]);
    return !outcome && qp->sq.executed != qp->sq.fetched;
}

void sm_requester_flush(struct sm_qp *qp)
{
    struct sm_work work;
    struct sm_cqe cqe;

    while (qp->sq.executed != qp->sq.fetched) {
        sm_work_read(&work, qp);
        start_cqe(&work, MLX5_CQE_SYNDROME_WR_FLUSH_ERR, &cqe);
        qp->sq.executed += work.blocks;
        qp->sq.reported = qp->sq.executed;
        sm_cq_push(qp->send_cq, &cqe);
    }
}
