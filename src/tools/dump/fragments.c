/*
 * Puts IP fragments together, in any order, in bounded memory.
 *
 * A sender uses an id again after 65,536 datagrams. What is left of one that lost a fragment must
 * not join the next with its id, so it is given up after a time, or a number of fragments.
 */
#include <stdlib.h>
#include <string.h>

#include "tools/dump/decode.h"

enum { UNIT = 8, MAX_LENGTH = UINT16_MAX, MAX_DISTANCE = 60000 };

static const uint64_t max_age = 60000000000; /* nanoseconds, as long as IPv6 waits */

typedef struct dump_partial {
    weft_list_t node;
    weft_hash_node_t by_key;
    dump_fragment_t first; /* to arrive; its protocol becomes that of the one at offset 0 */
    uint64_t number;       /* of that fragment, among all */
    uint64_t packets;
    size_t units, end; /* how many are there, and where the furthest ends */
    bool ended;        /* that one is the last */
    uint8_t have[(MAX_LENGTH / UNIT + 1) / 8];
    uint8_t bytes[];
} partial_t;

static void unlist(dump_decoder_t *decoder, partial_t *partial)
{
    weft_list_remove(&partial->node);
    weft_hash_remove(&decoder->by_key, &partial->by_key);
}

static void give_up(dump_decoder_t *decoder, partial_t *partial)
{
    decoder->skipped[DUMP_INCOMPLETE] += partial->packets;
    unlist(decoder, partial);
    free(partial);
}

static uint64_t digest(const dump_fragment_t *fragment)
{
    uint64_t words[sizeof(fragment->key) / 8], sum = 0;

    memcpy(words, &fragment->key, sizeof(words));
    for (size_t i = 0; i < sizeof(words) / 8; i++)
        sum = (sum ^ sum >> 29 ^ words[i]) * 0x9e3779b97f4a7c15U;
    return sum;
}

static partial_t *find(const dump_decoder_t *decoder, const dump_fragment_t *fragment)
{
    weft_hash_node_t *node = NULL;

    while ((node = weft_hash_find(&decoder->by_key, digest(fragment), node))) {
        partial_t *partial = weft_container_of(node, partial_t, by_key);

        if (memcmp(&partial->first.key, &fragment->key, sizeof(fragment->key)) == 0)
            return partial;
    }
    return NULL;
}

static bool has(const partial_t *partial, size_t at)
{
    return partial->have[at / UNIT / 8] >> at / UNIT % 8 & 1;
}

/* A file may show a fragment twice. One that contradicts the others is of a later datagram. */
static bool belongs(const dump_decoder_t *decoder, const partial_t *partial,
                    const dump_fragment_t *fragment)
{
    size_t end = fragment->offset + fragment->bytes.length;

    if (decoder->fragments - partial->number > MAX_DISTANCE ||
        (fragment->stamp > partial->first.stamp &&
         fragment->stamp - partial->first.stamp > max_age))
        return false;
    if ((partial->ended && end > partial->end) || (!fragment->more && end < partial->end))
        return false;
    for (size_t at = fragment->offset; at < end; at += UNIT)
        if (has(partial, at) &&
            memcmp(partial->bytes + at, fragment->bytes.data + at - fragment->offset,
                   end - at < UNIT ? end - at : UNIT) != 0)
            return false;
    return true;
}

static partial_t *begin(dump_decoder_t *decoder, const dump_fragment_t *fragment)
{
    partial_t *partial;

    if (decoder->by_key.count == DUMP_MAX_PARTIAL)
        give_up(decoder, weft_container_of(decoder->partial.next, partial_t, node));
    partial = malloc(sizeof(*partial) + MAX_LENGTH);
    if (!partial)
        return NULL;
    *partial = (partial_t){.first = *fragment, .number = decoder->fragments};
    weft_list_append(&decoder->partial, &partial->node);
    weft_hash_add(&decoder->by_key, &partial->by_key, digest(fragment));
    return partial;
}

static void add(partial_t *partial, const dump_fragment_t *fragment)
{
    size_t end = fragment->offset + fragment->bytes.length;

    memcpy(partial->bytes + fragment->offset, fragment->bytes.data, fragment->bytes.length);
    for (size_t at = fragment->offset; at < end; at += UNIT) {
        partial->units += !has(partial, at);
        partial->have[at / UNIT / 8] |= 1U << at / UNIT % 8;
    }
    if (!fragment->offset)
        partial->first.protocol = fragment->protocol;
    partial->end = end > partial->end ? end : partial->end;
    partial->ended |= !fragment->more;
    partial->packets++;
}

dump_fate_t dump_reassemble(dump_decoder_t *decoder, dump_fragment_t *fragment, uint64_t *packets)
{
    size_t length = fragment->bytes.length;
    partial_t *partial = find(decoder, fragment);

    if (fragment->offset + length > MAX_LENGTH || (fragment->more && length % UNIT))
        return DUMP_MALFORMED;
    decoder->fragments++;
    if (partial && !belongs(decoder, partial, fragment)) {
        give_up(decoder, partial);
        partial = NULL;
    }
    if (!partial && !(partial = begin(decoder, fragment)))
        return DUMP_INCOMPLETE;
    add(partial, fragment);
    if (!partial->ended || partial->units < (partial->end + UNIT - 1) / UNIT)
        return DUMP_HELD;
    unlist(decoder, partial);
    free(decoder->whole);
    decoder->whole = partial;
    fragment->protocol = partial->first.protocol;
    fragment->bytes = (dump_bytes_t){partial->bytes, partial->end};
    *packets = partial->packets;
    return DUMP_GOOD;
}

void dump_decoder_end(dump_decoder_t *decoder)
{
    weft_list_each (node, &decoder->partial)
        give_up(decoder, weft_container_of(node, partial_t, node));
    weft_hash_free(&decoder->by_key);
    free(decoder->whole);
    decoder->whole = NULL;
}
