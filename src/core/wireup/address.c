/* Packs and parses worker addresses. */
#include "core/wireup/address.h"

#include <errno.h>

enum { FORMAT = 3, LENGTH_AT = 3, FIXED_HEAD = 5 };

static const uint8_t magic[] = {'W', 'F'};

static void pack_string(uint8_t **cursor, const void *data, size_t length)
{
    weft_pack(cursor, length, 1);
    weft_pack_bytes(cursor, data, length);
}

static void set_end(weft_packed_address_t *packed, const uint8_t *end)
{
    uint8_t *cursor = packed->bytes + LENGTH_AT;

    packed->length = (size_t)(end - packed->bytes);
    weft_pack(&cursor, packed->length, 2);
}

void weft_address_start(weft_packed_address_t *packed, uint64_t id, const weft_host_t *host)
{
    uint8_t *cursor = packed->bytes;

    weft_pack_bytes(&cursor, magic, sizeof(magic));
    weft_pack(&cursor, FORMAT, 1);
    weft_pack(&cursor, 0, 2);
    pack_string(&cursor, weft_version(), strlen(weft_version()));
    weft_pack(&cursor, id, 8);
    weft_pack(&cursor, host->pid, 4);
    pack_string(&cursor, host->name, strlen(host->name));
    packed->count_at = (size_t)(cursor - packed->bytes);
    weft_pack(&cursor, 0, 1);
    set_end(packed, cursor);
}

bool weft_address_add(weft_packed_address_t *packed, const weft_tl_iface_t *iface, uint8_t rail)
{
    const char *wire = iface->device->component->wire;
    uint8_t *cursor = packed->bytes + packed->length;

    if (packed->length + 3 + strlen(wire) + iface->address_length > sizeof(packed->bytes))
        return false;
    pack_string(&cursor, wire, strlen(wire));
    pack_string(&cursor, iface->address, iface->address_length);
    weft_pack(&cursor, rail, 1);
    packed->bytes[packed->count_at]++;
    set_end(packed, cursor);
    return true;
}

static bool take_string(const uint8_t **cursor, const uint8_t *end, weft_bytes_t *string)
{
    if (*cursor >= end || **cursor >= end - *cursor)
        return false;
    *string = (weft_bytes_t){*cursor + 1, **cursor};
    *cursor += 1 + string->length;
    return true;
}

/* Names end up in log lines. */
static bool take_name(const uint8_t **cursor, const uint8_t *end, weft_bytes_t *name)
{
    if (!take_string(cursor, end, name))
        return false;
    for (size_t i = 0; i < name->length; i++)
        if (name->data[i] < ' ')
            name->length = i;
    return true;
}

static bool parse_body(const uint8_t *cursor, const uint8_t *end, weft_address_t *address)
{
    if (end - cursor < 12)
        return false;
    address->id = weft_unpack(&cursor, 8);
    address->pid = (uint32_t)weft_unpack(&cursor, 4);
    if (!take_name(&cursor, end, &address->host) || cursor == end)
        return false;
    address->count = weft_unpack(&cursor, 1);
    if (address->count > WEFT_MAX_ENTRIES)
        return false;
    for (size_t i = 0; i < address->count; i++) {
        if (!take_name(&cursor, end, &address->entries[i].wire) ||
            !take_string(&cursor, end, &address->entries[i].address) || cursor == end)
            return false;
        address->entries[i].rail = *cursor++;
    }
    return true;
}

int weft_address_parse(const void *bytes, size_t length, weft_address_t *address)
{
    static const char remedy[] = "pass all the bytes of the peer's weft_worker_address()";
    const uint8_t *start = bytes, *cursor;
    uint64_t format;

    if (!bytes || length < FIXED_HEAD || memcmp(bytes, magic, sizeof(magic)) != 0)
        return weft_fail(-EINVAL, "these %zu bytes are not a Weft address: %s", length, remedy);
    cursor = start + sizeof(magic);
    format = weft_unpack(&cursor, 1);
    address->length = weft_unpack(&cursor, 2);
    if (address->length > length)
        return weft_fail(-EINVAL, "an address has only %zu of its %zu bytes: %s", length,
                         address->length, remedy);
    if (!take_name(&cursor, start + address->length, &address->release))
        return weft_fail(-EINVAL, "an address is damaged: %s", remedy);
    if (format != FORMAT)
        return weft_fail(-EPROTONOSUPPORT,
                         "the peer runs Weft %.*s (address format %d), and this process runs "
                         "Weft %s (format %d): upgrade the older",
                         (int)address->release.length, address->release.data, (int)format,
                         weft_version(), FORMAT);
    if (address->length > WEFT_MAX_ADDRESS)
        return weft_fail(-EINVAL, "an address claims %zu bytes, and the limit is %d: %s",
                         address->length, WEFT_MAX_ADDRESS, remedy);
    if (!parse_body(cursor, start + address->length, address))
        return weft_fail(-EINVAL, "an address is damaged: %s", remedy);
    return 0;
}
