/* Numbers memory keys, and checks each use of one. */
#include "card/key.h"
#include "base/table.h"
#include "base/util.h"

#include <errno.h>
#include <inttypes.h>

enum {
    PAGE = 4096,
    WRITES = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* A key is an index and a tag byte. Low indices are left out, for MLX5_INVALID_LKEY is one. */
static struct sm_table keys = {.first = 0x100, .last = SM_24_BITS};

bool sm_key_add(struct sm_key *key)
{
    uint32_t index = sm_table_add(&keys, key);

    key->value = index << 8 | (index * 37 & 0xff);
    if (index && key->access & IBV_ACCESS_ON_DEMAND)
        key->touched = sm_alloc(key->length / PAGE / 8 + 2);
    return index != 0;
}

void sm_key_remove(struct sm_key *key)
{
    sm_table_remove(&keys, key->value >> 8);
    sm_dma_flush();
    free(key->touched);
}

static const char *refusal(const struct sm_key *key, uint32_t pd, uint32_t access,
                           struct sm_range range)
{
    if (!key || key->value != range.key)
        return "no region has this key";
    if (key->pd != pd)
        return "the region is in another protection domain";
    if (access & ~(key->access | SM_BY_DEVX))
        return "the region was registered without this access";
    if (range.iova < key->iova || range.length > key->length ||
        range.iova - key->iova > key->length - range.length)
        return "the range is not inside the region";
    return NULL;
}

static uint64_t address_of(const struct sm_key *key, struct sm_range range)
{
    return key->address + (range.iova - key->iova);
}

/* Returns how many of the range's pages the card had not asked for before. */
static uint64_t touch(const struct sm_key *key, struct sm_range range)
{
    uint64_t start = address_of(key, range) - key->address / PAGE * PAGE, count = 0;

    for (uint64_t page = start / PAGE; page * PAGE < start + range.length; page++) {
        count += !(key->touched[page / 8] >> page % 8 & 1);
        key->touched[page / 8] |= 1 << page % 8;
    }
    return count;
}

/* An on-demand region is whatever the process has mapped there now. */
static const char *page_in(struct sm_card *card, const struct sm_key *key, uint32_t access,
                           struct sm_range range)
{
    if (access & SM_BY_DEVX && card->profile.no_devx_odp)
        return "this card does not page for a DevX queue";
    if (!sm_dma_probe(key->memory, address_of(key, range), range.length, access & WRITES))
        return "the process has no such mapping there";
    card->counters[SM_PAGE_FAULTS] += touch(key, range);
    return NULL;
}

int sm_key_prefetch(struct sm_card *card, uint32_t pd, bool write, struct sm_range range)
{
    const struct sm_key *key = sm_table_find(&keys, range.key >> 8);

    if (!key || key->value != range.key || key->pd != pd)
        return ENOENT;
    if (!key->touched)
        return EINVAL;
    if (write && !(key->access & IBV_ACCESS_LOCAL_WRITE))
        return EPERM;
    if (refusal(key, pd, 0, range) ||
        !sm_dma_probe(key->memory, address_of(key, range), range.length, false))
        return EFAULT;
    card->counters[SM_PREFETCHED_PAGES] += touch(key, range);
    return 0;
}

bool sm_key_translate(struct sm_card *card, uint32_t pd, uint32_t access, struct sm_range range,
                      struct sm_buffer *buffer)
{
    const struct sm_key *key = sm_table_find(&keys, range.key >> 8);
    const char *why = refusal(key, pd, access, range);

    if (!why && key->is_private)
        return !sm_refuse_private(card, address_of(key, range));
    if (!why && key->touched)
        why = page_in(card, key, access, range);
    if (why)
        return sm_explain(card, false, "key %#x, %u bytes at %#" PRIx64 ", access %#x: %s",
                          range.key, range.length, range.iova, access, why);
    sm_buffer_add(buffer, (struct sm_piece){.memory = key->memory,
                                            .address = address_of(key, range),
                                            .length = range.length});
    return true;
}
