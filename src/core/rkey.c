/* Packs and unpacks keys. */
#include "core/rkey.h"

#include <errno.h>
#include <stdlib.h>

enum { FORMAT = 1, HEAD = 40, ENTRY = 8 + WEFT_TL_KEY };

_Static_assert(HEAD + WEFT_MAX_MEMORIES * ENTRY <= WEFT_MAX_KEY, "a key holds every memory");

static const uint8_t magic[] = {'W', 'K'};

void weft_key_pack(weft_mem_t *mem)
{
    uint8_t *head = mem->key, *cursor = mem->key + HEAD;

    /* A region that is registered in pieces has no one key there, and messages reach it. */
    for (size_t i = 0; i < mem->pin_count; i++) {
        if (mem->pins[i]->count > 1)
            continue;
        weft_pack(&cursor, mem->pins[i]->memory->id, 8);
        weft_pack_bytes(&cursor, mem->pins[i]->pieces[0].key, WEFT_TL_KEY);
    }
    mem->key_length = (size_t)(cursor - mem->key);
    weft_pack_bytes(&head, magic, sizeof(magic));
    weft_pack(&head, FORMAT, 1);
    weft_pack(&head, (mem->key_length - HEAD) / ENTRY, 1);
    weft_pack(&head, mem->access, 1);
    weft_pack(&head, !!(mem->flags & WEFT_MEM_DMABUF), 1);
    weft_pack(&head, mem->card_widths, 2);
    weft_pack(&head, mem->id, 8);
    weft_pack(&head, mem->span.start, 8);
    weft_pack(&head, mem->span.end - mem->span.start, 8);
    weft_pack(&head, mem->atomic_device ? mem->atomic_device->memory->id : 0, 8);
}

int weft_rkey_pack(weft_mem_t *mem, const void **key, size_t *length)
{
    if (!mem || !key || !length)
        return weft_fail(-EINVAL, "weft_rkey_pack needs a region, and places for the key");
    *key = mem->key;
    *length = mem->key_length;
    return 0;
}

int weft_rkey_unpack(weft_ep_t *ep, const void *key, size_t length, weft_rkey_t **result)
{
    static const char remedy[] = "pass all the bytes of the peer's weft_rkey_pack()";
    const uint8_t *cursor = key;
    weft_rkey_t *rkey;
    size_t count;

    if (!ep || !result)
        return weft_fail(-EINVAL, "weft_rkey_unpack needs an endpoint and a place for the key");
    if (!key || length < HEAD || memcmp(key, magic, sizeof(magic)) != 0)
        return weft_fail(-EINVAL, "these %zu bytes are not a Weft key: %s", length, remedy);
    cursor += sizeof(magic);
    if (weft_unpack(&cursor, 1) != FORMAT)
        return weft_fail(-EPROTONOSUPPORT, "a key has format %u, and Weft %s reads %d: upgrade it",
                         cursor[-1], weft_version(), FORMAT);
    count = weft_unpack(&cursor, 1);
    if (HEAD + count * ENTRY > WEFT_MAX_KEY)
        return weft_fail(-EINVAL, "a key claims %zu bytes, and the limit is %d: %s",
                         HEAD + count * ENTRY, WEFT_MAX_KEY, remedy);
    if (length < HEAD + count * ENTRY)
        return weft_fail(-EINVAL, "a key has only %zu of its %zu bytes: %s", length,
                         HEAD + count * ENTRY, remedy);
    rkey = malloc(sizeof(*rkey) + count * ENTRY);
    if (!rkey)
        return weft_fail(-ENOMEM, "out of memory for a key");
    *rkey = (weft_rkey_t){.ep_serial = ep->serial, .ep = ep, .entry_count = count};
    rkey->remote.access = (uint32_t)weft_unpack(&cursor, 1);
    rkey->dmabuf = weft_unpack(&cursor, 1);
    rkey->card_widths = (uint32_t)weft_unpack(&cursor, 2);
    rkey->id = weft_unpack(&cursor, 8);
    rkey->remote.address = weft_unpack(&cursor, 8);
    rkey->remote.length = weft_unpack(&cursor, 8);
    rkey->atomic_memory = weft_unpack(&cursor, 8);
    weft_unpack_bytes(&cursor, rkey->entries, count * ENTRY);
    *result = rkey;
    return 0;
}

int weft_rkey_resolve(weft_rkey_t *rkey)
{
    weft_tl_link_t *link = rkey->ep->link;
    const uint8_t *cursor = rkey->entries;
    int status = -EOPNOTSUPP;

    if (rkey->way != WEFT_WAY_UNKNOWN)
        return 0;
    for (size_t i = 0; i < rkey->entry_count && status == -EOPNOTSUPP; i++, cursor += WEFT_TL_KEY) {
        if (weft_unpack(&cursor, 8) == link->peer_memory && rkey->ep->device->caps & WEFT_CAP_RMA) {
            memcpy(rkey->remote.key, cursor, WEFT_TL_KEY);
            status = link->iface->ops->attach(link, &rkey->remote);
        }
    }
    if (status == -EOPNOTSUPP && rkey->dmabuf)
        return weft_fail(status, "the region is a dma-buf, which %s cannot reach: set WEFT_TLS=rc",
                         rkey->ep->device->component->name);
    if (status && status != -EOPNOTSUPP)
        return status;
    rkey->way = status ? WEFT_WAY_MESSAGES : WEFT_WAY_DIRECT;
    rkey->detach = status ? NULL : link->iface->ops->detach;
    return 0;
}

void weft_rkey_release(weft_rkey_t *rkey)
{
    if (rkey && rkey->detach)
        rkey->detach(&rkey->remote);
    free(rkey);
}
