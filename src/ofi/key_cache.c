/* The keys of a peer's regions: kept while they are in use, and the latest ones for longer. */
#include "ofi/remote.h"

enum { KEPT = 256 }; /* idle ones, for each peer */

static ofi_key_t *key_of(weft_list_t *node)
{
    return weft_container_of(node, ofi_key_t, node);
}

static void drop(ofi_peer_t *peer, ofi_key_t *key)
{
    weft_hash_remove(&peer->keys, &key->by_number);
    weft_rkey_release(key->rkey);
    free(key);
}

static void rest(ofi_peer_t *peer, ofi_key_t *key)
{
    if (key->users || key->status == WEFT_PENDING)
        return;
    weft_list_append(&peer->idle_keys, &key->node);
    if (peer->idle_count < KEPT)
        peer->idle_count++;
    else
        drop(peer, key_of(weft_list_pop(&peer->idle_keys)));
}

static ofi_key_t *add(ofi_peer_t *peer, uint64_t number)
{
    ofi_key_t *key = malloc(sizeof(*key));

    if (!key)
        return NULL;
    *key = (ofi_key_t){.status = WEFT_PENDING, .users = 1};
    weft_hash_add(&peer->keys, &key->by_number, number);
    weft_list_append(&peer->open_keys, &key->node);
    if (!peer->unasked)
        peer->unasked = &key->node;
    return key;
}

ofi_key_t *ofi_key_get(ofi_peer_t *peer, uint64_t number)
{
    weft_hash_node_t *node = weft_hash_find(&peer->keys, number, NULL);
    ofi_key_t *key;

    if (!node)
        return add(peer, number);
    key = weft_container_of(node, ofi_key_t, by_number);
    if (!key->users++ && key->status != WEFT_PENDING) {
        weft_list_remove(&key->node);
        peer->idle_count--;
    }
    return key;
}

void ofi_key_put(ofi_peer_t *peer, ofi_key_t *key)
{
    key->users--;
    rest(peer, key);
}

void ofi_key_settle(ofi_peer_t *peer, ofi_key_t *key, int status)
{
    weft_list_remove(&key->node);
    key->status = status;
    rest(peer, key);
}

void ofi_keys_free(ofi_peer_t *peer)
{
    for (size_t i = 0; i <= peer->keys.mask; i++) {
        weft_list_each (node, &peer->keys.buckets[i]) {
            ofi_key_t *key = weft_container_of(node, ofi_key_t, by_number.chain);

            weft_rkey_release(key->rkey);
            free(key);
        }
    }
    weft_hash_free(&peer->keys);
}
