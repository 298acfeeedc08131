/*
 * Tells BlueFlame copies from plain doorbells, and finds copies that differ from the ring.
 *
 * We see a buffer, not the stores to it, and may look while a copy is half done. So a word is wrong
 * only if neither this entry, nor the one before, nor the buffer's old contents explain it.
 */
#ifndef SM_BLUEFLAME_H
#define SM_BLUEFLAME_H

#include "base/bus.h"
#include "card/card.h"

#include <stdatomic.h>

enum { SM_BLUEFLAME_SIZE = 256, SM_BLUEFLAME_WORDS = SM_BLUEFLAME_SIZE / 8 };

/* One half of a BlueFlame register. */
struct sm_blueflame {
    struct sm_bus *bus;
    _Atomic uint64_t *buffer;
    bool trusted; /* no doorbell can have come and gone unseen */
    bool judged;  /* it was so when the current one came */
    bool open;    /* the current one counts as plain, but its copy may be on the way */
    uint32_t words;
    uint64_t entry[SM_BLUEFLAME_WORDS], seen[SM_BLUEFLAME_WORDS];
    uint64_t old_entry[SM_BLUEFLAME_WORDS], old_seen[SM_BLUEFLAME_WORDS];
};

/* Counts a doorbell for `entry`, which is SM_BLUEFLAME_SIZE bytes of the ring. */
void sm_blueflame_ring(struct sm_blueflame *half, struct sm_card *card, const uint64_t *entry,
                       bool none_missed);
/* Looks at the buffer. Returns the offset of a wrong word, or 0. A newer doorbell excuses it. */
uint32_t sm_blueflame_review(struct sm_blueflame *half, struct sm_card *card);

#endif
