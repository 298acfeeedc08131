/* The keys of one peer's regions: kept while they are in use, and the latest ones for longer. */
#ifndef WEFT_OFI_KEY_CACHE_H
#define WEFT_OFI_KEY_CACHE_H

#include <weft/tl/hash.h>
#include <weft/weft.h>

typedef struct ofi_key {
    weft_hash_node_t by_number;
    weft_list_t node;  /* among the open keys, the idle ones, or neither */
    int status;        /* WEFT_PENDING until it is answered */
    weft_rkey_t *rkey; /* if that is 0 */
    size_t users;      /* open requests */
} ofi_key_t;

typedef struct ofi_keys {
    weft_hash_t all;
    weft_list_t idle;     /* those that are answered and not in use, the oldest first */
    weft_list_t open;     /* those that are not answered, in the order of asking */
    weft_list_t *unasked; /* the first of them that has to wait its turn, or NULL */
    size_t idle_count;
} ofi_keys_t;

static inline ofi_key_t *ofi_key_of(weft_list_t *node)
{
    return weft_container_of(node, ofi_key_t, node);
}

void ofi_keys_init(ofi_keys_t *keys);
void ofi_keys_free(ofi_keys_t *keys);

/* Finds a key, or adds it to those that are open. NULL if out of memory. */
ofi_key_t *ofi_key_get(ofi_keys_t *keys, uint64_t number);
void ofi_key_put(ofi_keys_t *keys, ofi_key_t *key);

/* Ends the wait of an open key. */
void ofi_key_settle(ofi_keys_t *keys, ofi_key_t *key, int status);

#endif
