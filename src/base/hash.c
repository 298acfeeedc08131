/* The hash table's changes; look-up is inline in its header. */
#include <weft/tl/hash.h>

#include <stdlib.h>

void weft_hash_init(weft_hash_t *hash)
{
    *hash = (weft_hash_t){.buckets = &hash->first_bucket};
    weft_list_init(&hash->first_bucket);
}

void weft_hash_free(weft_hash_t *hash)
{
    if (hash->buckets != &hash->first_bucket)
        free(hash->buckets);
    weft_hash_init(hash);
}

/* Without memory the table keeps its size, and only gets slower. */
static void grow(weft_hash_t *hash)
{
    size_t old_size = hash->mask + 1, size = old_size * 4;
    weft_list_t *old = hash->buckets;
    weft_list_t *buckets = reallocarray(NULL, size, sizeof(*buckets));

    if (!buckets)
        return;
    for (size_t i = 0; i < size; i++)
        weft_list_init(&buckets[i]);
    hash->buckets = buckets;
    hash->mask = size - 1;
    for (size_t i = 0; i < old_size; i++) {
        weft_list_each (at, &old[i]) {
            uint64_t key = weft_container_of(at, weft_hash_node_t, chain)->key;

            weft_list_append(weft_hash_bucket(hash, key), at);
        }
    }
    if (old != &hash->first_bucket)
        free(old);
}

void weft_hash_add(weft_hash_t *hash, weft_hash_node_t *node, uint64_t key)
{
    if (hash->count++ > hash->mask)
        grow(hash);
    node->key = key;
    weft_list_append(weft_hash_bucket(hash, key), &node->chain);
}

void weft_hash_remove(weft_hash_t *hash, weft_hash_node_t *node)
{
    if (!node->chain.next || weft_list_empty(&node->chain))
        return;
    weft_list_remove(&node->chain);
    hash->count--;
}
