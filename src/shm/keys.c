/* The table of a context's regions, in which peers on this host check a key before they copy. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/keys.h"

static weft_shm_keys_t *keys_of(weft_tl_memory_t *memory)
{
    return weft_container_of(memory, weft_shm_keys_t, memory);
}

/* It is made on first use, as many programs have no regions. */
static int make_table(weft_shm_keys_t *keys)
{
    if (keys->table)
        return 0;
    keys->fd = weft_segment_create("weft-keys", sizeof(*keys->table), 0);
    if (keys->fd < 0)
        return keys->fd;
    keys->table = weft_segment_map(keys->fd, sizeof(*keys->table));
    if (!keys->table) {
        close(keys->fd);
        return -ENOMEM;
    }
    keys->table->memory = keys->memory.id;
    return 0;
}

static weft_shm_key_entry_t *take_entry(weft_shm_keys_t *keys, uint64_t *life)
{
    weft_shm_key_entry_t *entry = NULL;

    pthread_mutex_lock(&keys->lock);
    if (keys->free_count)
        entry = &keys->table->entries[keys->free[--keys->free_count]];
    else if (keys->used < WEFT_SHM_KEY_ENTRIES && make_table(keys) == 0)
        entry = &keys->table->entries[keys->used++];
    *life = ++keys->lives;
    pthread_mutex_unlock(&keys->lock);
    return entry;
}

static int add(weft_tl_memory_t *memory, const weft_tl_range_t *range, weft_tl_region_t *region)
{
    weft_shm_keys_t *keys = keys_of(memory);
    uint32_t rights = range->access & (WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC);
    uint8_t *cursor = region->key;
    uint64_t life;
    bool wanted =
        range->access & WEFT_TL_LIFE_ONLY || (rights && !(range->access & WEFT_TL_DMABUF));
    weft_shm_key_entry_t *entry = wanted ? take_entry(keys, &life) : NULL;

    if (!entry)
        return -EOPNOTSUPP;
    entry->address = (uintptr_t)range->address;
    entry->length = range->length;
    entry->access = rights;
    /* Pairs with the acquire in weft_shm_attach(). */
    __atomic_store_n(&entry->life, life, __ATOMIC_RELEASE);
    *region = (weft_tl_region_t){.handle = entry};
    weft_pack(&cursor, life, 8);
    weft_pack(&cursor, (uint64_t)(entry - keys->table->entries), 4);
    weft_pack(&cursor, (uint32_t)keys->fd, 4);
    weft_pack(&cursor, range->access & WEFT_TL_SHAREABLE ? (uint32_t)range->fd : UINT32_MAX, 4);
    return 0;
}

static void drop(weft_tl_memory_t *memory, weft_tl_region_t *region)
{
    weft_shm_keys_t *keys = keys_of(memory);
    weft_shm_key_entry_t *entry = region->handle;

    /* Pairs with weft_shm_hold(): its caller sees the entry dead, or this sees the permit held. */
    __atomic_store_n(&entry->life, 0, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < WEFT_SHM_PERMITS; i++)
        weft_shm_permit_revoke(&entry->permits[i]);
    pthread_mutex_lock(&keys->lock);
    keys->free[keys->free_count++] = (uint16_t)(entry - keys->table->entries);
    pthread_mutex_unlock(&keys->lock);
}

int weft_shm_keys_init(weft_shm_keys_t *keys)
{
    keys->memory = (weft_tl_memory_t){.max_length = UINT64_MAX, .reg = add, .dereg = drop};
    pthread_mutex_init(&keys->lock, NULL);
    return weft_random(&keys->memory.id, sizeof(keys->memory.id));
}

void weft_shm_keys_destroy(weft_shm_keys_t *keys)
{
    if (keys->table) {
        munmap(keys->table, sizeof(*keys->table));
        close(keys->fd);
    }
    pthread_mutex_destroy(&keys->lock);
}
