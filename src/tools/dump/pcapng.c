/*
 * Reads a pcapng file. libpcap refuses one whose interfaces differ in link type or snapshot length,
 * which is what Wireshark writes when it captures on several, or merges files.
 */
#include <stdlib.h>

#include "tools/dump/decode.h"

enum { SECTION = 0x0a0d0d0a, INTERFACE = 1, OLD_PACKET = 2, SIMPLE_PACKET = 3, PACKET = 6 };
enum { RESOLUTION = 9, OFFSET = 14 }; /* options of an interface */
enum { HEAD = 12, MAX_BLOCK = 1 << 27, MAX_INTERFACES = 1 << 16, SECOND = 1000000000 };

typedef struct dump_interface {
    uint32_t link, snap_length;
    uint64_t units;  /* of its times, in a second */
    uint64_t offset; /* seconds to add to them */
} interface_t;

static const char damaged[] = "a block of the pcapng file is damaged";

static bool fail(dump_pcapng_t *reader, const char *error)
{
    reader->error = error;
    return false;
}

static uint64_t number(const dump_pcapng_t *reader, const uint8_t *at, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value = value << 8 | at[reader->big_endian ? i : size - 1 - i];
    return value;
}

static bool fill(dump_pcapng_t *reader, size_t from, size_t to)
{
    if (to > reader->block_size) {
        uint8_t *block = realloc(reader->block, to);

        if (!block)
            return fail(reader, "out of memory for a block");
        reader->block = block;
        reader->block_size = to;
    }
    if (fread(reader->block + from, 1, to - from, reader->file) == to - from)
        return true;
    return fail(reader, ferror(reader->file) ? "the file cannot be read" : "the file is truncated");
}

/* A section's type reads the same in both byte orders, and the word after its length tells which.
 */
static bool read_block(dump_pcapng_t *reader, uint32_t *type, dump_bytes_t *body)
{
    size_t length;

    if (!fill(reader, 0, HEAD))
        return false;
    *type = (uint32_t)number(reader, reader->block, 4);
    if (*type == SECTION) {
        reader->big_endian = reader->block[8] == 0x1a;
        reader->in_section = number(reader, reader->block + 8, 4) == 0x1a2b3c4d;
        reader->interface_count = 0;
    }
    if (!reader->in_section)
        return fail(reader, "it is neither pcap nor pcapng");
    length = number(reader, reader->block + 4, 4);
    if (length < HEAD || length > MAX_BLOCK || length % 4)
        return fail(reader, damaged);
    if (!fill(reader, HEAD, length))
        return false;
    *body = (dump_bytes_t){reader->block + 8, length - HEAD};
    return number(reader, reader->block + length - 4, 4) == length || fail(reader, damaged);
}

/* 0 if there are too many to count. */
static uint64_t units_of(uint8_t resolution)
{
    uint64_t units = 1;

    for (int i = 0; i < (resolution & 0x7f); i++)
        if (__builtin_mul_overflow(units, resolution & 0x80 ? 2 : 10, &units))
            return 0;
    return units;
}

static bool add_interface(dump_pcapng_t *reader, dump_bytes_t body)
{
    const uint8_t *at = body.data;
    interface_t added = {.units = 1000000}, *all;

    if (!dump_skip(&body, 8) || reader->interface_count == MAX_INTERFACES)
        return fail(reader, damaged);
    added.link = (uint32_t)number(reader, at, 2);
    added.snap_length = (uint32_t)number(reader, at + 4, 4);
    for (at = body.data; dump_skip(&body, 4) && number(reader, at, 2); at = body.data) {
        uint64_t code = number(reader, at, 2), length = number(reader, at + 2, 2);

        if (!dump_skip(&body, (length + 3) & ~(uint64_t)3))
            return fail(reader, damaged);
        if (code == RESOLUTION && length == 1)
            added.units = units_of(at[4]);
        else if (code == OFFSET && length == 8)
            added.offset = number(reader, at + 4, 8);
    }
    if (!added.units)
        return fail(reader, damaged);
    all = reallocarray(reader->interfaces, reader->interface_count + 1, sizeof(*all));
    if (!all)
        return fail(reader, "out of memory for an interface");
    all[reader->interface_count++] = added;
    reader->interfaces = all;
    return true;
}

static uint64_t nanoseconds(const interface_t *interface, uint64_t time)
{
    double fraction = (double)(time % interface->units) / (double)interface->units;

    return (time / interface->units + interface->offset) * SECOND + (uint64_t)(fraction * SECOND);
}

/* A simple packet has no time, so it follows the one before at once. */
static bool read_packet(dump_pcapng_t *reader, uint32_t type, dump_bytes_t body,
                        dump_packet_t *packet)
{
    const uint8_t *at = body.data;
    bool simple = type == SIMPLE_PACKET;
    const interface_t *interface;
    size_t index, length;

    if (!dump_skip(&body, simple ? 4 : 20))
        return fail(reader, damaged);
    index = simple ? 0 : number(reader, at, type == PACKET ? 4 : 2);
    if (index >= reader->interface_count)
        return fail(reader, damaged);
    interface = &reader->interfaces[index];
    length = number(reader, at + (simple ? 0 : 12), 4);
    if (!simple)
        reader->stamp =
            nanoseconds(interface, number(reader, at + 4, 4) << 32 | number(reader, at + 8, 4));
    else if (interface->snap_length && length > interface->snap_length)
        length = interface->snap_length;
    if (length > body.length)
        return fail(reader, damaged);
    *packet = (dump_packet_t){interface->link, reader->stamp, {body.data, length}};
    return true;
}

bool dump_pcapng_next(dump_pcapng_t *reader, dump_packet_t *packet)
{
    while (ungetc(getc(reader->file), reader->file) != EOF || ferror(reader->file)) {
        dump_bytes_t body;
        uint32_t type;

        if (!read_block(reader, &type, &body) ||
            (type == INTERFACE && !add_interface(reader, body)))
            return false;
        if (type == PACKET || type == SIMPLE_PACKET || type == OLD_PACKET)
            return read_packet(reader, type, body, packet);
    }
    return false;
}

void dump_pcapng_free(dump_pcapng_t *reader)
{
    free(reader->interfaces);
    free(reader->block);
}
