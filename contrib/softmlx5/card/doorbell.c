/*
 * Reads and checks the doorbells of one page.
 *
 * Memory keeps only the last store, so one doorbell can hide another. Any doorbell therefore makes
 * us read the records of all the page's queues, and those that we do see are checked against them.
 * On a crowded page that would make each doorbell cost more as the queues grow. There we read the
 * record that the doorbell names, and sweep the others a little later.
 */
#include "base/util.h"
#include "card/uar.h"
#include "card/work.h"

#include <string.h>

enum { RECORD_PAGE = 4096, CROWD = 128, SWEEP_DELAY = 4 * SM_US /* for each queue */ };

/* Records lie close together, so they are read a page at a time. */
struct records {
    struct sm_memory *memory;
    uint64_t address;
    __be32 words[RECORD_PAGE / sizeof(__be32)];
};

static void records_init(struct records *records)
{
    records->memory = NULL;
}

static bool read_record(struct records *records, struct sm_memory *memory, uint64_t address,
                        uint32_t *value)
{
    uint64_t page = address - address % RECORD_PAGE;

    if (!records->memory || memory != records->memory || page != records->address) {
        records->memory = NULL;
        if (sm_dma_fetch(memory, page, records->words, RECORD_PAGE))
            return false;
        records->memory = memory;
        records->address = page;
    }
    *value = be32toh(records->words[(address - page) / sizeof(__be32)]);
    return true;
}

/* These two return how many blocks were posted since the last fetch. */
static uint32_t read_send_record(struct records *records, struct sm_qp *qp, bool fetch)
{
    uint32_t blocks, record;

    if (qp->sq.no_record || !sm_qp_takes_doorbells(qp) ||
        !read_record(records, qp->sq.record_memory, qp->sq.record, &record))
        return 0;
    blocks = (uint16_t)(record - qp->sq.fetched);
    if (fetch)
        sm_sq_fetch(qp, record);
    return blocks;
}

static uint32_t read_send_records(struct sm_uar *uar, bool fetch)
{
    struct records records;
    uint32_t blocks = 0;

    records_init(&records);
    sm_list_each (node, &uar->qps)
        blocks += read_send_record(&records, sm_container(node, struct sm_qp, uar_link), fetch);
    return blocks;
}

static void distrust(struct sm_uar *uar)
{
    for (int i = 0; i < SM_UAR_HALVES; i++)
        uar->halves[i].trusted = false;
}

void sm_uar_fetch(struct sm_qp *qp)
{
    struct records records;

    records_init(&records);
    if (qp->sq.no_record)
        sm_uar_search(qp->uar, NULL);
    else if (read_send_record(&records, qp, true))
        distrust(qp->uar);
}

void sm_uar_sweep(struct sm_uar *uar)
{
    uar->sweep_at = 0;
    read_send_records(uar, true);
}

static void read_named_records(struct sm_uar *uar, const uint64_t doorbells[SM_UAR_HALVES])
{
    struct records records;

    records_init(&records);
    for (int i = 0; i < SM_UAR_HALVES; i++) {
        struct mlx5_wqe_ctrl_seg control = {0};
        struct sm_qp *qp;

        memcpy(&control, &doorbells[i], sizeof(doorbells[i]));
        qp = sm_qp_find(be32toh(control.qpn_ds) >> 8);
        if (qp && qp->uar == uar && qp->sq.size)
            read_send_record(&records, qp, true);
    }
    if (!uar->sweep_at)
        uar->sweep_at = sm_now() + (uint64_t)uar->qp_count * SWEEP_DELAY;
}

/*
 * Copies the entry that a doorbell names. Returns its blocks if the last fetch brought it in, 0 if
 * an earlier one did, and -1 if there is no such entry.
 */
static int find_entry(struct sm_uar *uar, uint64_t doorbell, uint64_t *entry)
{
    struct mlx5_wqe_ctrl_seg control = {0};
    struct sm_qp *qp;
    uint16_t index, age;

    memcpy(&control, &doorbell, sizeof(doorbell));
    qp = sm_qp_find(be32toh(control.qpn_ds) >> 8);
    index = be32toh(control.opmod_idx_opcode) >> 8;
    if (!qp || qp->uar != uar || !qp->sq.size) {
        sm_misuse(uar->card, "a doorbell names QP %#x, which does not send through that page",
                  be32toh(control.qpn_ds) >> 8);
        return -1;
    }
    if (qp->sq.no_record) {
        sm_misuse(uar->card, "QP %#x has no doorbell record, and was rung as if it had",
                  qp->number);
        return -1;
    }
    if (qp->state < IBV_QPS_RTS)
        sm_misuse(uar->card, "QP %#x was rung before it was ready to send", qp->number);
    if (!sm_qp_takes_doorbells(qp) || uar->memory->gone)
        return -1;
    age = qp->sq.fetched - index;
    if (!age || age > 2 * qp->sq.size)
        sm_misuse(uar->card, "QP %#x was rung for entry %u, but its doorbell record is %u",
                  qp->number, index, qp->sq.fetched);
    if (!age || age > qp->sq.size)
        return -1;
    sm_sq_read(&qp->sq, index, entry, SM_BLUEFLAME_SIZE / MLX5_SEND_WQE_BB);
    if (entry[0] != doorbell) {
        sm_misuse(uar->card, "a doorbell of QP %#x is not the start of entry %u in its ring",
                  qp->number, index);
        return -1;
    }
    return age <= qp->sq.newly_fetched ? (int)sm_wqe_blocks(&control) : 0;
}

void sm_uar_review(struct sm_uar *uar)
{
    for (int i = 0; i < SM_UAR_HALVES; i++) {
        struct sm_blueflame *half = &uar->halves[i];
        uint32_t offset = sm_blueflame_review(half, uar->card);
        struct mlx5_wqe_ctrl_seg control;

        if (!offset)
            continue;
        half->open = false;
        /* A newer copy shows in a record first, so read those after the buffer. */
        atomic_thread_fence(memory_order_acquire);
        if (read_send_records(uar, false) || uar->memory->gone)
            continue;
        memcpy(&control, half->entry, sizeof(control));
        sm_misuse(uar->card,
                  "the BlueFlame copy of entry %u of QP %#x differs from the ring at byte %u",
                  be32toh(control.opmod_idx_opcode) >> 8 & UINT16_MAX, be32toh(control.qpn_ds) >> 8,
                  offset);
    }
}

static bool serve_sends(struct sm_uar *uar)
{
    uint64_t doorbells[SM_UAR_HALVES], entries[SM_UAR_HALVES][SM_BLUEFLAME_WORDS], any = 0;
    bool none_missed = uar->qp_count <= CROWD;
    int64_t unexplained = 0;

    for (int i = 0; i < SM_UAR_HALVES; i++) {
        doorbells[i] = sm_uar_take(uar->halves[i].buffer);
        any |= doorbells[i];
    }
    if (!any)
        return false;
    if (none_missed)
        unexplained = read_send_records(uar, true);
    else
        read_named_records(uar, doorbells);
    for (int i = 0; i < SM_UAR_HALVES; i++) {
        int blocks = doorbells[i] ? find_entry(uar, doorbells[i], entries[i]) : 0;

        none_missed = none_missed && (blocks > 0 || !doorbells[i]);
        unexplained -= blocks;
        if (blocks < 0)
            doorbells[i] = 0;
    }
    none_missed = none_missed && !unexplained;
    if (!none_missed)
        distrust(uar);
    for (int i = 0; i < SM_UAR_HALVES; i++)
        if (doorbells[i])
            sm_blueflame_ring(&uar->halves[i], uar->card, entries[i], none_missed);
    sm_uar_review(uar);
    return true;
}

static bool serve_arming(struct sm_uar *uar)
{
    uint64_t doorbell = sm_uar_take((void *)(uar->page + MLX5_CQ_DOORBELL));
    uint32_t number = be64toh(doorbell) & SM_24_BITS, request;
    struct records records;
    struct sm_cq *rung;

    if (!doorbell)
        return false;
    rung = sm_cq_find(number);
    if (!rung || rung->uar != uar)
        sm_misuse(uar->card, "a doorbell arms CQ %#x, which does not use that page", number);
    records_init(&records);
    sm_list_each (node, &uar->cqs) {
        struct sm_cq *cq = sm_container(node, struct sm_cq, uar_link);

        if (read_record(&records, cq->record_memory, cq->record + sizeof(__be32), &request) &&
            !sm_cq_arm(cq, request) && cq == rung)
            sm_misuse(uar->card, "CQ %#x was armed without its doorbell record", number);
    }
    return true;
}

bool sm_uar_serve(struct sm_uar *uar)
{
    bool armed = serve_arming(uar), rung = sm_uar_serve_recordless(uar);

    return serve_sends(uar) || armed || rung;
}
