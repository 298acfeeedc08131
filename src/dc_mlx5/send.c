/* Writes the entries of a link that holds an initiator: those of RC, with an address vector. */
#include "connectx/entry.h"
#include "dc_mlx5/dc.h"

/* A link without an initiator has no plain sends left, and perhaps no ring. */
static inline __attribute__((always_inline)) int send_short(weft_tl_link_t *tl, uint32_t id,
                                                            const void *data, size_t length,
                                                            uint32_t flags, uint32_t path_size)
{
    const uint32_t data_at = SEGMENT + path_size, blocks = data_at / WEFT_MLX5_BLOCK + 1;
    weft_mlx5_link_t *link = weft_mlx5_link(weft_rc_link(tl));
    weft_mlx5_iface_t *iface = weft_mlx5_iface(tl->iface);
    uint32_t head = link->rc.head;
    uint8_t *entry, *last;

    if (__builtin_expect(length - 1 >= blocks * WEFT_MLX5_BLOCK - data_at - INLINE_HEAD ||
                             !weft_rc_may_send_plain(&link->rc, blocks),
                         0))
        return weft_rc_send(tl, id, data, length, flags);
    entry = weft_mlx5_block(link, head);
    last = weft_mlx5_block(link, head + blocks - 1);
    ((__be32 *)(void *)entry)[0] = first_word(link, MLX5_OPCODE_SEND_IMM);
    ((__be32 *)(void *)entry)[1] = second_word(link, short_segments(path_size + length));
    write_flags(entry, 0, link->rc.imm | id);
    memcpy(entry + SEGMENT, &weft_dc_link(&link->rc)->initiator->path, path_size);
    write_inline(last + data_at % WEFT_MLX5_BLOCK, data, length);
    weft_rc_count_plain(&link->rc, blocks);
    if (__builtin_expect(flags || iface->unrung || !link->sq.blueflame, 0)) {
        weft_mlx5_ring(link, head, blocks, flags);
        return 0;
    }
    write_record(link, head + blocks);
    copy_block(link->sq.doorbell + iface->half, entry);
    if (blocks > 1)
        copy_block(link->sq.doorbell + iface->half + WEFT_MLX5_BLOCK, last);
    end_ring(iface, link);
    return 0;
}

int weft_dc_send_near(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                      uint32_t flags)
{
    return send_short(tl, id, data, length, flags, WEFT_DC_SHORT_PATH);
}

int weft_dc_send_far(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                     uint32_t flags)
{
    return send_short(tl, id, data, length, flags, sizeof(struct mlx5_wqe_av));
}

/* In place of a NOP goes a write of no bytes, which is known to work on an initiator. */
uint32_t weft_dc_post(weft_rc_link_t *rc, const weft_rc_work_t *work)
{
    weft_rc_work_t nothing;

    if (work->opcode == WEFT_RC_NOP) {
        nothing = (weft_rc_work_t){.opcode = WEFT_RC_WRITE,
                                   .signal = work->signal,
                                   .fence = work->fence,
                                   .rkey = rc->peer->address.flush_rkey,
                                   .address = rc->peer->address.flush_address};
        work = &nothing;
    }
    return weft_mlx5_post_to(rc, work, &weft_dc_link(rc)->initiator->path,
                             weft_dc_iface(rc->tl.iface)->path_size);
}
