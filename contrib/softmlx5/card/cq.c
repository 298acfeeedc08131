/* Writes completions, watches for overruns, and fires the events that a queue is armed for. */
#include "card/cq.h"
#include "base/table.h"
#include "base/util.h"
#include "card/clock.h"
#include "card/qp.h"
#include "card/uar.h"

enum { CQE_SOLICITED = 1 << 1, ARM_SEQUENCE_SHIFT = 28 };

/* No request looks like this. */
static const uint32_t never_armed = UINT32_MAX;

struct late_cqe {
    struct sm_list link;
    uint64_t due;
    struct sm_cqe cqe;
};

static struct sm_table cqs = {.first = 0x400, .last = SM_24_BITS};

static void fire(struct sm_cq *cq)
{
    cq->arming = SM_FIRED;
    cq->card->counters[SM_CQ_EVENTS]++;
    sm_raise(&cq->completion_listeners, 0);
}

static bool is_full(const struct sm_cq *cq)
{
    return ((cq->produced - cq->consumed) & SM_24_BITS) >= cq->size;
}

static bool has_room(struct sm_cq *cq)
{
    __be32 record;

    if (cq->ignore_overrun || !is_full(cq))
        return true;
    if (sm_dma_fetch(cq->record_memory, cq->record, &record, sizeof(record)))
        return false;
    cq->consumed = be32toh(record);
    if (!is_full(cq))
        return true;
    sm_misuse(cq->card,
              "CQ %#x overran: it has %u entries, %u were written, and its doorbell record says "
              "that %u were polled",
              cq->number, cq->size, cq->produced & SM_24_BITS, cq->consumed & SM_24_BITS);
    sm_cq_break(cq);
    return false;
}

static void write_entry(struct sm_cq *cq, const struct sm_cqe *cqe)
{
    bool owner = cq->produced & cq->size;
    uint8_t op_own = cqe->entry.op_own, opcode = op_own >> 4;
    bool failed = opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR;
    struct sm_cqe owned = *cqe;

    if (cq->broken || cq->card->faults.dead || !has_room(cq))
        return;
    owned.entry.op_own |= owner;
    if (!failed)
        owned.entry.timestamp = htobe64(sm_clock_cycles());
    sm_dma_publish(cq->memory,
                   cq->ring + (uint64_t)(cq->produced & (cq->size - 1)) * cq->entry_size,
                   (const uint8_t *)&owned + sizeof(owned) - cq->entry_size, cq->entry_size,
                   MLX5_CQE_INVALID << 4 | !owner);
    cq->produced++;
    cq->card->counters[SM_COMPLETIONS]++;
    cq->card->counters[SM_ERROR_COMPLETIONS] += failed;
    cq->card->counters[SM_SCATTERED_TO_CQE] +=
        !!(op_own & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64));
    if (failed || (op_own & CQE_SOLICITED))
        cq->last_solicited = cq->produced;
    if (cq->arming == SM_ARMED ||
        (cq->arming == SM_ARMED_SOLICITED && cq->last_solicited == cq->produced))
        fire(cq);
}

static void release_until(struct sm_cq *cq, uint64_t now)
{
    sm_timer_stop(&cq->late_timer);
    sm_list_each (node, &cq->late) {
        struct late_cqe *late = sm_container(node, struct late_cqe, link);

        if (late->due > now) {
            sm_timer_start(&cq->late_timer, late->due - now);
            return;
        }
        write_entry(cq, &late->cqe);
        sm_list_remove(node);
        free(late);
    }
}

static void late_timer_expired(struct sm_timer *timer)
{
    release_until(sm_container(timer, struct sm_cq, late_timer), sm_now());
}

void sm_cq_release_late(struct sm_cq *cq)
{
    release_until(cq, SM_FOREVER);
}

void sm_cq_push(struct sm_cq *cq, const struct sm_cqe *cqe)
{
    uint64_t delay = (uint64_t)cq->card->faults.late_ms * SM_MS;
    struct late_cqe *late;

    if (!delay && sm_list_empty(&cq->late)) {
        write_entry(cq, cqe);
        return;
    }
    if (sm_list_empty(&cq->late))
        sm_timer_start(&cq->late_timer, delay);
    late = sm_alloc(sizeof(*late));
    late->due = sm_now() + delay;
    late->cqe = *cqe;
    sm_list_append(&cq->late, &late->link);
}

void *sm_cqe_data(struct sm_cqe *cqe, uint32_t length)
{
    bool fits = length <= sizeof(cqe->data);

    cqe->entry.op_own |= fits ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
    return fits ? cqe->data : cqe->spill;
}

void sm_cq_break(struct sm_cq *cq)
{
    if (cq->broken)
        return;
    cq->broken = true;
    sm_raise(&cq->listeners, IBV_EVENT_CQ_ERR);
    sm_list_each (node, &cq->card->qps) {
        struct sm_qp *qp = sm_container(node, struct sm_qp, card_link);

        if (qp->send_cq == cq || qp->receive_cq == cq)
            sm_qp_fail_with(qp, IBV_EVENT_QP_FATAL);
    }
}

bool sm_cq_arm(struct sm_cq *cq, uint32_t request)
{
    uint32_t unpolled = (cq->produced - request) & SM_24_BITS;
    bool same_sequence = !((request ^ cq->arm_request) >> ARM_SEQUENCE_SHIFT);

    if (request == cq->arm_request || cq->broken)
        return request != never_armed;
    cq->arm_request = request;
    if (cq->arming == SM_FIRED && same_sequence)
        return sm_explain(cq->card, true, "CQ %#x stays unarmed: sequence number %u has fired",
                          cq->number, request >> ARM_SEQUENCE_SHIFT);
    if (cq->arming != SM_ARMED)
        cq->arming = request & MLX5_CQ_DB_REQ_NOT_SOL ? SM_ARMED_SOLICITED : SM_ARMED;
    /* The request names the last entry polled, so a completion cannot slip in before it. */
    if (cq->arming == SM_ARMED ? unpolled : cq->produced - cq->last_solicited < unpolled)
        fire(cq);
    return true;
}

bool sm_cq_add(struct sm_cq *cq)
{
    cq->number = sm_table_add(&cqs, cq);
    if (!cq->number)
        return false;
    if (!cq->record_memory)
        cq->record_memory = cq->memory;
    sm_list_init(&cq->listeners);
    sm_list_init(&cq->completion_listeners);
    sm_list_init(&cq->late);
    sm_list_append(&cq->card->cqs, &cq->card_link);
    sm_list_append(&cq->uar->cqs, &cq->uar_link);
    cq->late_timer.expired = late_timer_expired;
    cq->card->counters[SM_CQS]++;

    /*
     * Another queue's doorbell can overwrite ours before we see it, so the record alone must show
     * a request. The first one may be all zeros, as a fresh record is; hence this mark.
     */
    cq->arm_request = never_armed;
    sm_dma_write(cq->record_memory, cq->record + sizeof(__be32), &never_armed, sizeof(never_armed));
    return true;
}

void sm_cq_remove(struct sm_cq *cq)
{
    cq->broken = true;
    sm_cq_release_late(cq);
    sm_list_remove(&cq->card_link);
    sm_list_remove(&cq->uar_link);
    sm_table_remove(&cqs, cq->number);
    cq->card->counters[SM_CQS]--;
}

struct sm_cq *sm_cq_find(uint32_t number)
{
    return sm_table_find(&cqs, number);
}
