/* Decodes send queue entries, and checks their local keys. */
#include "base/util.h"
#include "card/key.h"
#include "card/work.h"

#include <string.h>

enum {
    SEGMENT = 16,
    EXTENDED_ATOMIC_32 = 8, /* opcode modifiers */
    EXTENDED_ATOMIC_64 = 9,
    AV_HAS_GRH = 1 << 30,
};

struct reader {
    struct sm_work *work;
    const uint8_t *next, *end;
};

static int malformed(const struct sm_work *work, const char *why)
{
    return sm_explain(work->qp->card, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
                      "QP %#x, entry %u, opcode %#x: %s", work->qp->number, work->qp->sq.executed,
                      work->opcode, why);
}

/* Returns NULL past the entry's end. */
static const void *take(struct reader *reader, size_t size)
{
    const uint8_t *start = reader->next;

    size = (size + SEGMENT - 1) / SEGMENT * SEGMENT;
    if (size > (size_t)(reader->end - start))
        return NULL;
    reader->next += size;
    return start;
}

static uint32_t segment_count(const struct mlx5_wqe_ctrl_seg *control)
{
    return be32toh(control->qpn_ds) & 0xff;
}

uint32_t sm_wqe_blocks(const struct mlx5_wqe_ctrl_seg *control)
{
    size_t size = sm_min(sm_max(segment_count(control), 1) * SEGMENT, SM_MAX_SEND_WQE);

    return (size + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;
}

void sm_work_read(struct sm_work *work, struct sm_qp *qp)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)work->bytes;

    memset(work, 0, offsetof(struct sm_work, local));
    sm_buffer_init(&work->local);
    sm_sq_read(&qp->sq, qp->sq.executed, work->bytes, 1);
    work->qp = qp;
    work->reply_cqe = NULL;
    work->blocks = sm_min(sm_wqe_blocks(control), (uint16_t)(qp->sq.fetched - qp->sq.executed));
    work->opcode = be32toh(control->opmod_idx_opcode) & 0xff;
    work->flags = control->fm_ce_se;
    sm_sq_read(&qp->sq, qp->sq.executed + 1, work->bytes + MLX5_SEND_WQE_BB, work->blocks - 1);
}

static bool classify(struct sm_work *work)
{
    if (work->qp->type == IBV_QPT_RAW_PACKET && work->opcode != MLX5_OPCODE_NOP &&
        work->opcode != MLX5_OPCODE_SEND)
        return false;
    switch (work->opcode) {
    case MLX5_OPCODE_NOP:
        return true;
    case MLX5_OPCODE_SEND:
    case MLX5_OPCODE_SEND_IMM:
        work->operation = SM_DO_SEND;
        return true;
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_WRITE_IMM:
        work->operation = SM_DO_WRITE;
        return work->qp->type != IBV_QPT_UD;
    case MLX5_OPCODE_RDMA_READ:
        work->operation = SM_DO_READ;
        return work->qp->type != IBV_QPT_UD;
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA:
    case MLX5_OPCODE_ATOMIC_MASKED_CS:
    case MLX5_OPCODE_ATOMIC_MASKED_FA:
        work->operation = SM_DO_ATOMIC;
        return work->qp->type != IBV_QPT_UD && !work->qp->card->profile.no_atomics;
    default:
        return false;
    }
}

/* The short form of an address vector ends after the LID. */
static bool take_address(struct reader *reader)
{
    const struct mlx5_wqe_av *av = take(reader, SEGMENT);
    struct sm_work *work = reader->work;
    bool roce = work->qp->card->profile.roce;

    if (!av)
        return false;
    work->target = be32toh(av->dqp_dct) & SM_24_BITS;
    work->dc_key = be64toh(av->key.dc_key);
    work->qkey = be32toh(av->key.qkey.qkey);
    if (work->qkey >> 31)
        work->qkey = work->qp->settings.qkey;
    work->path = (struct sm_path){.lid = be16toh(av->rlid),
                                  .service_level = (av->stat_rate_sl & 0xf) >> roce};
    if (!(be32toh(av->dqp_dct) & MLX5_EXTENDED_UD_AV))
        return !roce;
    if (!take(reader, sizeof(*av) - SEGMENT))
        return false;
    work->path.global = roce || (be32toh(av->grh_gid_fl) & AV_HAS_GRH);
    work->path.source_gid_index = be32toh(av->grh_gid_fl) >> 20;
    work->path.flow_label = be32toh(av->grh_gid_fl) & 0xfffff;
    work->path.traffic_class = av->tclass;
    work->path.hop_limit = av->hop_limit;
    memcpy(work->path.gid, av->rgid, sizeof(av->rgid));
    return !work->path.global || work->path.source_gid_index < work->qp->card->gid_count;
}

/* The start of the frame is inline. Checksum and segmentation offloads are not modelled. */
static bool take_ethernet(struct reader *reader)
{
    const size_t fixed = offsetof(struct mlx5_wqe_eth_seg, inline_hdr_start);
    const struct mlx5_wqe_eth_seg *segment = take(reader, SEGMENT);
    uint32_t length;

    if (!segment || segment->cs_flags || segment->mss)
        return false;
    length = be16toh(segment->inline_hdr_sz);
    if (length)
        sm_buffer_add(&reader->work->local,
                      (struct sm_piece){.length = length, .bytes = (const char *)segment + fixed});
    return take(reader, sm_max(fixed + length, SEGMENT) - SEGMENT);
}

static bool take_srq_number(struct reader *reader)
{
    const __be32 *number = take(reader, SEGMENT);

    if (number)
        reader->work->srq = be32toh(*number) & SM_24_BITS;
    return number;
}

static bool take_remote_address(struct reader *reader)
{
    const struct mlx5_wqe_raddr_seg *segment = take(reader, sizeof(*segment));

    if (segment) {
        reader->work->remote_address = be64toh(segment->raddr);
        reader->work->rkey = be32toh(segment->rkey);
    }
    return segment;
}

static uint64_t argument(const void *arguments, uint32_t size, int index)
{
    return size == sizeof(__be32) ? be32toh(((const __be32 *)arguments)[index])
                                  : be64toh(((const __be64 *)arguments)[index]);
}

/* The arguments are: swap, compare, then their masks if masked; or add, then its boundaries. */
static bool take_atomic(struct reader *reader, uint8_t modifier)
{
    uint8_t opcode = reader->work->opcode;
    bool masked = opcode == MLX5_OPCODE_ATOMIC_MASKED_CS || opcode == MLX5_OPCODE_ATOMIC_MASKED_FA;
    struct sm_atomic *atomic = &reader->work->atomic;
    const void *arguments;

    if (masked && modifier && modifier != EXTENDED_ATOMIC_32 && modifier != EXTENDED_ATOMIC_64)
        return false;
    atomic->adds = opcode == MLX5_OPCODE_ATOMIC_FA || opcode == MLX5_OPCODE_ATOMIC_MASKED_FA;
    atomic->size = masked && modifier == EXTENDED_ATOMIC_32 ? 4 : 8;
    arguments = take(reader, (size_t)atomic->size * (masked && !atomic->adds ? 4 : 2));
    if (!arguments)
        return false;
    atomic->operand = argument(arguments, atomic->size, 0);
    if (atomic->adds) {
        atomic->boundaries = masked ? argument(arguments, atomic->size, 1) : 0;
        return true;
    }
    atomic->compare = argument(arguments, atomic->size, 1);
    atomic->swap_mask = masked ? argument(arguments, atomic->size, 2) : UINT64_MAX;
    atomic->compare_mask = masked ? argument(arguments, atomic->size, 3) : UINT64_MAX;
    return true;
}

static int take_data(struct reader *reader)
{
    struct sm_work *work = reader->work;
    bool replies = work->operation == SM_DO_READ || work->operation == SM_DO_ATOMIC;

    while (reader->next < reader->end) {
        const struct mlx5_wqe_data_seg *segment = (const void *)reader->next;
        uint32_t count = be32toh(segment->byte_count);
        struct sm_range range = {be32toh(segment->lkey), sm_segment_length(segment),
                                 be64toh(segment->addr)};

        if (count & MLX5_INLINE_SEG) {
            count &= ~MLX5_INLINE_SEG;
            if (replies || !take(reader, sizeof(count) + count))
                return malformed(work, "its inline data is too long or out of place");
            sm_buffer_add(&work->local,
                          (struct sm_piece){.length = count, .bytes = &segment->lkey});
            continue;
        }
        take(reader, sizeof(*segment));
        if (sm_key_translate(work->qp->card, work->qp->pd,
                             (replies ? IBV_ACCESS_LOCAL_WRITE : 0) | sm_by(work->qp->devx), range,
                             &work->local))
            continue;
        if (!replies)
            return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        work->refuses_reply = true;
        work->local.length += range.length;
    }
    return 0;
}

static int check_length(const struct sm_work *work)
{
    struct sm_qp *qp = work->qp;
    uint64_t length = work->local.length;

    if (length > (qp->type == IBV_QPT_UD ? sm_mtu_bytes(qp->card->mtu)
                                         : qp->card->profile.max_message) ||
        (qp->type == IBV_QPT_RAW_PACKET && length > SM_MAX_FRAME) ||
        (work->operation == SM_DO_ATOMIC && length != work->atomic.size))
        return sm_explain(qp->card, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
                          "QP %#x: opcode %#x cannot carry %llu bytes", qp->number, work->opcode,
                          (unsigned long long)length);
    return 0;
}

static int check_control(struct sm_work *work, const struct mlx5_wqe_ctrl_seg *control)
{
    if (be32toh(control->qpn_ds) >> 8 != work->qp->number)
        return malformed(work, "it names another QP");
    if ((uint16_t)(be32toh(control->opmod_idx_opcode) >> 8) != work->qp->sq.executed)
        return malformed(work, "it carries another index");
    if (!segment_count(control) ||
        segment_count(control) * SEGMENT > work->blocks * MLX5_SEND_WQE_BB)
        return malformed(work, "its size is 0, or reaches past the doorbell record");
    if (!classify(work))
        return malformed(work, "this QP has no such operation");
    return 0;
}

int sm_work_decode(struct sm_work *work)
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)work->bytes;
    struct sm_qp *qp = work->qp;
    struct reader reader = {work, work->bytes + sizeof(*control), work->bytes};
    int syndrome = check_control(work, control);

    if (syndrome || work->operation == SM_DO_NOTHING)
        return syndrome;
    reader.end += (size_t)segment_count(control) * SEGMENT;
    work->has_immediate =
        work->opcode == MLX5_OPCODE_SEND_IMM || work->opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
    work->immediate = control->imm;
    work->path = qp->settings.path;
    work->target = qp->settings.peer;
    if (((qp->type == IBV_QPT_UD || qp->type == SM_QPT_DCI) && !take_address(&reader)) ||
        (qp->type == IBV_QPT_RAW_PACKET && !take_ethernet(&reader)) ||
        (qp->type == IBV_QPT_XRC_SEND && !take_srq_number(&reader)) ||
        (work->operation != SM_DO_SEND && !take_remote_address(&reader)) ||
        (work->operation == SM_DO_ATOMIC &&
         !take_atomic(&reader, be32toh(control->opmod_idx_opcode) >> 24)))
        return malformed(work, "a segment that it needs is missing or invalid");
    syndrome = take_data(&reader);
    return syndrome ? syndrome : check_length(work);
}
