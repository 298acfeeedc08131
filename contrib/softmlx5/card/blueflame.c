/* Compares a BlueFlame buffer with the entry that was rung through it. */
#include "card/blueflame.h"

#include <infiniband/mlx5dv.h>
#include <string.h>

enum { CONTROL_WORDS = sizeof(struct mlx5_wqe_ctrl_seg) / 8 };

void sm_blueflame_ring(struct sm_blueflame *half, struct sm_card *card, const uint64_t *entry,
                       bool none_missed)
{
    struct mlx5_wqe_ctrl_seg control;

    memcpy(&control, entry, sizeof(control));
    memcpy(half->old_entry, half->entry, sizeof(half->entry));
    memcpy(half->old_seen, half->seen, sizeof(half->seen));
    memcpy(half->entry, entry, sizeof(half->entry));
    for (int i = 1; i < SM_BLUEFLAME_WORDS; i++)
        half->seen[i] = atomic_load_explicit(&half->buffer[i], memory_order_relaxed);
    half->words = (be32toh(control.qpn_ds) & 0xff) * 2;
    half->open = half->words > CONTROL_WORDS && half->words <= SM_BLUEFLAME_WORDS;
    half->judged = half->trusted && none_missed;
    half->trusted = none_missed;
    card->counters[SM_PLAIN_DOORBELLS]++;
    half->bus->doorbells++;
}

uint32_t sm_blueflame_review(struct sm_blueflame *half, struct sm_card *card)
{
    bool whole = true;

    if (!half->open)
        return 0;
    for (uint32_t i = 1; i < half->words; i++) {
        uint64_t word = atomic_load_explicit(&half->buffer[i], memory_order_relaxed);

        if (word == half->entry[i])
            continue;
        if (half->judged && half->trusted && word != half->old_seen[i] &&
            word != half->old_entry[i])
            return i * sizeof(word);
        whole = false;
    }
    if (whole) {
        half->open = false;
        card->counters[SM_PLAIN_DOORBELLS]--;
        card->counters[SM_BLUEFLAME_DOORBELLS]++;
        half->bus->doorbells--;
        half->bus->blueflame_writes++;
        half->bus->blueflame_bytes +=
            (half->words * sizeof(uint64_t) + MLX5_SEND_WQE_BB - 1) & -(size_t)MLX5_SEND_WQE_BB;
    }
    return 0;
}
