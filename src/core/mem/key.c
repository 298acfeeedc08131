/* Packs and parses keys. */
#include "core/mem/key.h"

#include <errno.h>

#include <weft/tl/log.h>
#include <weft/tl/wire.h>

enum { FORMAT = 1, HEAD = 40, ENTRY = 8 + WEFT_TL_KEY };
enum { DMABUF = 1, ON_GPU = 2, HAS_HANDLE = 4 };

_Static_assert((WEFT_MAX_KEY - HEAD) / ENTRY == WEFT_MAX_MEMORIES, "a key holds every memory");
_Static_assert((WEFT_MAX_KEY - HEAD - WEFT_PACKED_HANDLE) / ENTRY == WEFT_MAX_GPU_MEMORIES,
               "and a handle too");

static const uint8_t magic[] = {'W', 'K'};

size_t weft_key_pack(const weft_key_t *key, uint8_t packed[WEFT_MAX_KEY])
{
    uint8_t *at = packed;

    weft_pack_bytes(&at, magic, sizeof(magic));
    weft_pack(&at, FORMAT, 1);
    weft_pack(&at, key->count, 1);
    weft_pack(&at, key->access, 1);
    weft_pack(&at, key->dmabuf * DMABUF | key->on_gpu * ON_GPU | (key->handle ? HAS_HANDLE : 0), 1);
    weft_pack(&at, key->card_widths, 2);
    weft_pack(&at, key->id, 8);
    weft_pack(&at, key->address, 8);
    weft_pack(&at, key->length, 8);
    weft_pack(&at, key->atomic_memory, 8);
    for (size_t i = 0; i < key->count; i++) {
        weft_pack(&at, key->entries[i].memory, 8);
        weft_pack_bytes(&at, key->entries[i].key, WEFT_TL_KEY);
    }
    if (key->handle)
        weft_pack_bytes(&at, key->handle, WEFT_PACKED_HANDLE);
    return (size_t)(at - packed);
}

int weft_key_parse(const void *packed, size_t length, weft_key_t *key)
{
    static const char remedy[] = "pass all the bytes of the peer's weft_rkey_pack()";
    const uint8_t *at = packed;
    size_t needed;
    uint8_t kind;

    if (!packed || length < HEAD || memcmp(packed, magic, sizeof(magic)) != 0)
        return weft_fail(-EINVAL, "these %zu bytes are not a Weft key: %s", length, remedy);
    at += sizeof(magic);
    if (weft_unpack(&at, 1) != FORMAT)
        return weft_fail(-EPROTONOSUPPORT,
                         "a key has format %u, and Weft %s reads %d: run one version everywhere",
                         at[-1], weft_version(), FORMAT);
    key->count = weft_unpack(&at, 1);
    if (key->count > WEFT_MAX_MEMORIES)
        return weft_fail(-EINVAL, "a key claims %zu bytes, and the limit is %d: %s",
                         HEAD + key->count * ENTRY, WEFT_MAX_KEY, remedy);
    key->access = (uint32_t)weft_unpack(&at, 1);
    kind = (uint8_t)weft_unpack(&at, 1);
    needed = HEAD + key->count * ENTRY + (kind & HAS_HANDLE ? WEFT_PACKED_HANDLE : 0);
    if (length < needed)
        return weft_fail(-EINVAL, "a key has only %zu of its %zu bytes: %s", length, needed,
                         remedy);
    key->dmabuf = kind & DMABUF;
    key->on_gpu = kind & ON_GPU;
    key->card_widths = (uint32_t)weft_unpack(&at, 2);
    key->id = weft_unpack(&at, 8);
    key->address = weft_unpack(&at, 8);
    key->length = weft_unpack(&at, 8);
    key->atomic_memory = weft_unpack(&at, 8);
    for (size_t i = 0; i < key->count; i++) {
        key->entries[i].memory = weft_unpack(&at, 8);
        weft_unpack_bytes(&at, key->entries[i].key, WEFT_TL_KEY);
    }
    key->handle = kind & HAS_HANDLE ? at : NULL;
    return 0;
}
