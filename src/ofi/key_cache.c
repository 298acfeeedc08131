/* Keeps the keys of a peer, and drops the one that has been idle for longest. */
#include "ofi/key_cache.h"

#include <stdlib.h>

enum { KEPT = 256 }; /* idle ones, for each peer */

void ofi_keys_init(ofi_keys_t *keys)
{
    *keys = (ofi_keys_t){0};
    weft_hash_init(&keys->all);
    weft_list_init(&keys->idle);
    weft_list_init(&keys->open);
}

static void drop(ofi_keys_t *keys, ofi_key_t *key)
{
    weft_hash_remove(&keys->all, &key->by_number);
    weft_rkey_release(key->rkey);
    free(key);
}

static void rest(ofi_keys_t *keys, ofi_key_t *key)
{
    if (key->users || key->status == WEFT_PENDING)
        return;
    weft_list_append(&keys->idle, &key->node);
    if (keys->idle_count < KEPT)
        keys->idle_count++;
    else
        drop(keys, ofi_key_of(weft_list_pop(&keys->idle)));
}

static ofi_key_t *add(ofi_keys_t *keys, uint64_t number)
{
    ofi_key_t *key = malloc(sizeof(*key));

    if (!key)
        return NULL;
    *key = (ofi_key_t){.status = WEFT_PENDING, .users = 1};
    weft_hash_add(&keys->all, &key->by_number, number);
    weft_list_append(&keys->open, &key->node);
    if (!keys->unasked)
        keys->unasked = &key->node;
    return key;
}

ofi_key_t *ofi_key_get(ofi_keys_t *keys, uint64_t number)
{
    weft_hash_node_t *node = weft_hash_find(&keys->all, number, NULL);
    ofi_key_t *key;

    if (!node)
        return add(keys, number);
    key = weft_container_of(node, ofi_key_t, by_number);
    if (!key->users++ && key->status != WEFT_PENDING) {
        weft_list_remove(&key->node);
        keys->idle_count--;
    }
    return key;
}

void ofi_key_put(ofi_keys_t *keys, ofi_key_t *key)
{
    key->users--;
    rest(keys, key);
}

void ofi_key_settle(ofi_keys_t *keys, ofi_key_t *key, int status)
{
    weft_list_remove(&key->node);
    key->status = status;
    rest(keys, key);
}

void ofi_keys_free(ofi_keys_t *keys)
{
    for (size_t i = 0; i <= keys->all.mask; i++) {
        weft_list_each (node, &keys->all.buckets[i]) {
            ofi_key_t *key = weft_container_of(node, ofi_key_t, by_number.chain);

            weft_rkey_release(key->rkey);
            free(key);
        }
    }
    weft_hash_free(&keys->all);
}
