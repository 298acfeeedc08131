/* Finds the UDP payloads in the packets of a capture file. */
#ifndef WEFT_TOOLS_DECODE_H
#define WEFT_TOOLS_DECODE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include <weft/tl/hash.h>

typedef struct dump_bytes {
    const uint8_t *data;
    size_t length;
} dump_bytes_t;

typedef struct dump_packet {
    uint32_t link;  /* a LINKTYPE_ number */
    uint64_t stamp; /* in nanoseconds */
    dump_bytes_t bytes;
} dump_packet_t;

/* What became of a packet: after the first two, the reasons to skip it. */
typedef enum dump_fate {
    DUMP_GOOD,
    DUMP_HELD, /* a fragment, whose fate is that of its datagram */
    DUMP_UNKNOWN_LINK,
    DUMP_NOT_IP,
    DUMP_NOT_UDP,
    DUMP_CUT_SHORT,
    DUMP_MALFORMED,
    DUMP_INCOMPLETE,
    DUMP_TOO_LONG,
    DUMP_FATES
} dump_fate_t;

enum { DUMP_MAX_PARTIAL = 1024 }; /* datagrams that await fragments, of 64 KiB each */

/* It points into itself, so it must not be moved. */
typedef struct dump_decoder {
    uint64_t skipped[DUMP_FATES]; /* packets, by their fate */
    uint64_t fragments;           /* seen so far */
    weft_list_t partial;          /* oldest first */
    weft_hash_t by_key;
    struct dump_partial *whole; /* what the last result points into, or NULL */
} dump_decoder_t;

/* False, and no change, if there are not so many bytes. */
static inline bool dump_skip(dump_bytes_t *bytes, size_t count)
{
    if (count > bytes->length)
        return false;
    bytes->data += count;
    bytes->length -= count;
    return true;
}

/* ---- datagram.c ---- */

void dump_decoder_init(dump_decoder_t *decoder);

/* True if the packet is a datagram, or completes one. Its payload lasts until the next call. */
bool dump_decode(dump_decoder_t *decoder, const dump_packet_t *packet, dump_bytes_t *payload);

/* ---- link.c ---- */

/* Moves `bytes` on to the IP header. `vlans` gets the numbers of the innermost five tags. */
dump_fate_t dump_strip_link(uint32_t link, dump_bytes_t *bytes, uint64_t *vlans);

/* ---- fragments.c ---- */

typedef struct dump_fragment {
    struct {
        uint8_t addresses[32];
        uint64_t vlans;
        uint32_t id;
        uint32_t protocol; /* of IPv4; IPv6 goes by the first fragment's */
    } key;
    uint8_t protocol;
    bool more;
    uint32_t offset;
    uint64_t stamp;
    dump_bytes_t bytes;
} dump_fragment_t;

/* On DUMP_GOOD the fragment has become the whole, which took `*packets` packets. */
dump_fate_t dump_reassemble(dump_decoder_t *decoder, dump_fragment_t *fragment, uint64_t *packets);

/* Counts the fragments that still wait as skipped, and frees all. */
void dump_decoder_end(dump_decoder_t *decoder);

/* ---- pcapng.c ---- */

enum { DUMP_PCAPNG_FIRST_BYTE = 0x0a };

/* Zeros, but for `file`, to begin with. */
typedef struct dump_pcapng {
    FILE *file;
    const char *error;
    bool in_section, big_endian;
    struct dump_interface *interfaces;
    size_t interface_count;
    uint8_t *block;
    size_t block_size;
    uint64_t stamp; /* of the last packet */
} dump_pcapng_t;

/* False at the end, or with `error` set. The packet's bytes last until the next call. */
bool dump_pcapng_next(dump_pcapng_t *reader, dump_packet_t *packet);
void dump_pcapng_free(dump_pcapng_t *reader);

#endif
