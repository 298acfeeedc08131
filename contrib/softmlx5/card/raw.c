/* Places Ethernet frames in receive queues, whole or in strides, and completes them. */
#include "card/work.h"

#include <inttypes.h>

enum { STRIDES_SHIFT = 16 };

static const uint32_t filler = 1U << 31;

static void start_cqe(const struct sm_qp *qp, uint16_t counter, uint32_t byte_count,
                      struct sm_cqe *cqe)
{
    sm_qp_cqe(qp, MLX5_CQE_RESP_SEND, counter, cqe);
    cqe->entry.sop_drop_qpn = 0; /* on Ethernet, the flow tag */
    cqe->entry.byte_cnt = htobe32(byte_count);
}

static void place(struct sm_qp *qp, const struct sm_receive *receive, uint32_t offset,
                  const uint8_t *frame, uint32_t length, struct sm_cqe *cqe)
{
    struct sm_buffer buffer;
    int syndrome = sm_receive_buffer(receive, offset, length, &buffer);

    if (syndrome)
        sm_receive_cqe_fail(cqe, syndrome);
    else
        sm_dma_scatter(&buffer, frame, length);
    /* Anyone can send a frame that is too long, so that costs the entry but not the queue. */
    if (syndrome && syndrome != MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR)
        sm_qp_set_state(qp, IBV_QPS_ERR);
    qp->card->counters[SM_RECEIVES]++;
    sm_cq_push(qp->receive_cq, cqe);
}

static bool receive_whole(struct sm_qp *qp, const uint8_t *frame, uint32_t length)
{
    struct sm_receive receive;
    struct sm_cqe cqe;

    if (!sm_rq_take(&qp->rq, &receive))
        return false;
    start_cqe(qp, receive.counter, length, &cqe);
    place(qp, &receive, 0, frame, length, &cqe);
    return true;
}

/* An entry is a link, which a cyclic queue ignores, and one data segment. */
static bool open_entry(struct sm_qp *qp)
{
    struct sm_striding *striding = &qp->raw.striding;
    struct sm_receive receive;

    if (!sm_rq_take(&qp->rq, &receive))
        return false;
    striding->segment = receive.segments[1];
    striding->counter = receive.counter;
    if (sm_segment_length(&striding->segment) < (uint64_t)striding->size * striding->count) {
        sm_misuse(qp->card,
                  "entry %u of work queue %#x has %" PRIu32 " bytes for %u strides of %u bytes",
                  receive.counter, qp->number, sm_segment_length(&striding->segment),
                  striding->count, striding->size);
        sm_qp_fail_with(qp, IBV_EVENT_QP_FATAL);
        return false;
    }
    striding->left = striding->count;
    return true;
}

/* Uses up strides. The completion names the entry, and in its counter the first of them. */
static void take_strides(struct sm_qp *qp, uint32_t strides, uint32_t rest, struct sm_cqe *cqe)
{
    struct sm_striding *striding = &qp->raw.striding;

    start_cqe(qp, striding->count - striding->left, strides << STRIDES_SHIFT | rest, cqe);
    cqe->entry.wqe_id = htobe16(striding->counter);
    striding->left -= strides;
}

static bool receive_in_strides(struct sm_qp *qp, const uint8_t *frame, uint32_t length)
{
    struct sm_striding *striding = &qp->raw.striding;
    struct sm_receive receive = {.rq = &qp->rq, .segment_count = 1, .segments = &striding->segment};
    uint32_t shifted = length + striding->shift, offset;
    uint32_t strides = (shifted + striding->size - 1) / striding->size;
    struct sm_cqe cqe;

    if (striding->left && striding->left < strides) {
        take_strides(qp, striding->left, filler, &cqe);
        qp->card->counters[SM_FILLERS]++;
        sm_cq_push(qp->receive_cq, &cqe);
    }
    if (!striding->left && !open_entry(qp))
        return false;
    offset = (striding->count - striding->left) * striding->size + striding->shift;
    take_strides(qp, strides, shifted, &cqe);
    place(qp, &receive, offset, frame, length, &cqe);
    return true;
}

void sm_receive_frame(struct sm_qp *qp, const uint8_t *frame, uint32_t length)
{
    bool ready =
        qp->state >= IBV_QPS_RTR && qp->state != IBV_QPS_ERR && qp->rq.size && !qp->rq.memory->gone;

    if (ready && (qp->raw.striding.count ? receive_in_strides : receive_whole)(qp, frame, length))
        return;
    qp->card->counters[SM_DROPPED_FRAMES]++;
    sm_explain(qp->card, 0, "queue %#x drops a frame: %s", qp->number,
               ready ? "no receive is posted" : "it is not in a state to receive");
}
