/* Numbers memory keys, and checks each use of one. */
#include "card/key.h"
#include "base/table.h"

#include <inttypes.h>

/* A key is an index and a tag byte. Low indices are left out, for MLX5_INVALID_LKEY is one. */
static struct sm_table keys = {.first = 0x100, .last = SM_24_BITS};

bool sm_key_add(struct sm_key *key)
{
    uint32_t index = sm_table_add(&keys, key);

    key->value = index << 8 | (index * 37 & 0xff);
    return index != 0;
}

void sm_key_remove(struct sm_key *key)
{
    sm_table_remove(&keys, key->value >> 8);
    sm_dma_flush();
}

static const char *refusal(const struct sm_key *key, uint32_t pd, uint32_t access,
                           struct sm_range range)
{
    if (!key || key->value != range.key)
        return "no region has this key";
    if (key->pd != pd)
        return "the region is in another protection domain";
    if (access & ~key->access)
        return "the region was registered without this access";
    if (range.iova < key->iova || range.length > key->length ||
        range.iova - key->iova > key->length - range.length)
        return "the range is not inside the region";
    return NULL;
}

bool sm_key_translate(struct sm_card *card, uint32_t pd, uint32_t access, struct sm_range range,
                      struct sm_buffer *buffer)
{
    const struct sm_key *key = sm_table_find(&keys, range.key >> 8);
    const char *why = refusal(key, pd, access, range);

    if (why)
        return sm_explain(card, false, "key %#x, %u bytes at %#" PRIx64 ", access %#x: %s",
                          range.key, range.length, range.iova, access, why);
    sm_buffer_add(buffer, (struct sm_piece){.memory = key->memory,
                                            .address = key->address + (range.iova - key->iova),
                                            .length = range.length});
    return true;
}
