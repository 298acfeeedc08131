/* The one hash table: intrusive, with 64-bit keys that may repeat. Adding cannot fail. */
#ifndef WEFT_TL_HASH_H
#define WEFT_TL_HASH_H

#include <stdint.h>

#include <weft/tl/list.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_hash_node {
    weft_list_t chain;
    uint64_t key;
} weft_hash_node_t;

/* It points into itself, so it must not be moved. */
typedef struct weft_hash {
    weft_list_t *buckets;
    size_t mask;
    size_t count;
    weft_list_t first_bucket;
} weft_hash_t;

/* Sets up an empty table. It allocates nothing. */
void weft_hash_init(weft_hash_t *hash);

/* Frees a table's buckets, and leaves it empty. Its nodes are the caller's. */
void weft_hash_free(weft_hash_t *hash);

/* Adds a node, after any others with the same key. */
void weft_hash_add(weft_hash_t *hash, weft_hash_node_t *node, uint64_t key);

/* Removes a node. Does nothing to one that is zeroed or was removed before. */
void weft_hash_remove(weft_hash_t *hash, weft_hash_node_t *node);

/* Components have this compiled in, so it never changes. */
static inline weft_list_t *weft_hash_bucket(const weft_hash_t *hash, uint64_t key)
{
    return &hash->buckets[(key * 0x9e3779b97f4a7c15U) >> 32 & hash->mask];
}

/* The oldest node with this key, or the next one after `after`; NULL if there is none. */
static inline weft_hash_node_t *weft_hash_find(const weft_hash_t *hash, uint64_t key,
                                               const weft_hash_node_t *after)
{
    weft_list_t *bucket = weft_hash_bucket(hash, key);

    for (weft_list_t *at = after ? after->chain.next : bucket->next; at != bucket; at = at->next) {
        weft_hash_node_t *node = weft_container_of(at, weft_hash_node_t, chain);

        if (node->key == key)
            return node;
    }
    return NULL;
}

#ifdef __cplusplus
}
#endif

#endif
