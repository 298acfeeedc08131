/* Memory keys: what a queue entry's addresses mean, and who may use them. */
#ifndef SM_KEY_H
#define SM_KEY_H

#include "base/dma.h"
#include "card/card.h"

struct sm_key {
    uint32_t value; /* the lkey, and the rkey too */
    uint32_t pd;    /* unique in the fabric */
    uint32_t access;
    uint64_t iova, length;
    struct sm_memory *memory;
    uint64_t address; /* of the first byte, in `memory` */
    bool is_private;  /* it is no dma-buf, and the card is confidential */
    uint8_t *touched; /* on demand: a bit for each page that the card has asked for */
};

/* Gives a filled-in key its value. Returns false if none is left. */
bool sm_key_add(struct sm_key *key);
void sm_key_remove(struct sm_key *key);

struct sm_range {
    uint32_t key;
    uint32_t length;
    uint64_t iova;
};

enum { SM_BY_DEVX = 1 << 30 };

/* What a queue adds to the `access` that it asks for. */
static inline uint32_t sm_by(bool devx)
{
    return devx ? SM_BY_DEVX : 0;
}

/* Maps pages of an on-demand region ahead of their use. Returns 0 or an errno. */
int sm_key_prefetch(struct sm_card *card, uint32_t pd, bool write, struct sm_range range);

/* Appends the range to `buffer`, or explains why `pd` has no such `access` and returns false. */
bool sm_key_translate(struct sm_card *card, uint32_t pd, uint32_t access, struct sm_range range,
                      struct sm_buffer *buffer);

#endif
