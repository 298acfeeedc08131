/* Fuzzes weft-dump's reading of a pcapng file, and so of every link type, of IP and of fragments.
 */
#include <stdlib.h>
#include <string.h>

#include "capture/frame.h"
#include "fuzz.h"
#include "tools/dump/decode.h"

/* The packet gets memory of its exact size, so that a sanitizer sees a read beyond it. */
static bool decode(dump_decoder_t *decoder, dump_packet_t packet)
{
    static uint8_t sink[WEFT_MAX_PAYLOAD];
    uint8_t *copy = malloc(packet.bytes.length ? packet.bytes.length : 1);
    dump_bytes_t payload;
    bool found;

    FUZZ_CHECK(copy);
    packet.bytes.data = memcpy(copy, packet.bytes.data, packet.bytes.length);
    found = dump_decode(decoder, &packet, &payload);
    FUZZ_CHECK(!found || payload.length <= sizeof(sink));
    if (found)
        FUZZ_CHECK(
            !memcmp(memcpy(sink, payload.data, payload.length), payload.data, payload.length));
    FUZZ_CHECK(decoder->by_key.count <= DUMP_MAX_PARTIAL);
    free(copy);
    return found;
}

FUZZ_TARGET(dump)
{
    dump_pcapng_t reader = {.file = size ? fmemopen((void *)data, size, "r") : NULL};
    uint64_t packets = 0, accounted = 0;
    dump_decoder_t decoder;
    dump_packet_t packet;

    if (!reader.file)
        return;
    dump_decoder_init(&decoder);
    for (; dump_pcapng_next(&reader, &packet); packets++)
        accounted += decode(&decoder, packet);
    dump_decoder_end(&decoder);
    for (int fate = 0; fate < DUMP_FATES; fate++)
        accounted += decoder.skipped[fate];
    /* Only the fragments that have become part of a datagram are neither sent nor skipped. */
    FUZZ_CHECK(accounted <= packets && packets - accounted <= decoder.fragments);
    dump_pcapng_free(&reader);
    fclose(reader.file);
}
