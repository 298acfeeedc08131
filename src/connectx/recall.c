/* Reads the segments that have not completed back out of a send queue, for a failover. */
#include "connectx/entry.h"

enum { SEGMENTS_MASK = 0x3f, OPCODE_MASK = 0xff };

/* A pointer into the interface's own buffers is to a copy; any other is the core's to follow. */
static void show_send(const weft_rc_iface_t *iface, const uint8_t *entry, uint32_t segments,
                      weft_tl_show_t show, void *arg)
{
    const struct mlx5_wqe_data_seg *piece = (const void *)(entry + SEGMENT);
    uint8_t id = (uint8_t)le32toh(((const struct mlx5_wqe_ctrl_seg *)(const void *)entry)->imm);
    uint32_t length = segments > 1 ? be32toh(piece->byte_count) : MLX5_INLINE_SEG;
    uintptr_t address = length & MLX5_INLINE_SEG ? 0 : be64toh(piece->addr);

    if (id == WEFT_RC_ID_GRANT)
        return;
    if (length & MLX5_INLINE_SEG)
        show(arg, id, entry + SEGMENT + INLINE_HEAD, length & ~MLX5_INLINE_SEG);
    else
        show(arg, id,
             address - (uintptr_t)iface->rx_buffers < iface->memory.size ? (void *)address : NULL,
             length);
}

void weft_mlx5_recall(weft_tl_link_t *tl, weft_tl_show_t show, void *arg)
{
    const weft_mlx5_link_t *link = weft_mlx5_link(weft_rc_link(tl));
    _Alignas(SEGMENT) uint8_t entry[WEFT_MLX5_MAX_BLOCKS * WEFT_MLX5_BLOCK] = {0};

    for (uint32_t at = link->rc.tail; at != link->rc.head;) {
        const struct mlx5_wqe_ctrl_seg *control = (const void *)weft_mlx5_block(link, at);
        uint32_t segments = be32toh(control->qpn_ds) & SEGMENTS_MASK;

        for (size_t copied = 0; copied < (size_t)segments * SEGMENT; copied += WEFT_MLX5_BLOCK)
            memcpy(entry + copied, weft_mlx5_block(link, at++), WEFT_MLX5_BLOCK);
        if ((be32toh(control->opmod_idx_opcode) & OPCODE_MASK) == MLX5_OPCODE_SEND_IMM)
            show_send(weft_rc_iface(tl->iface), entry, segments, show, arg);
    }
}
