/*
 * Fuzzes the core's protocols. After a byte that picks the transport, the input is a list of steps:
 * a code (1), a length (2), and for a segment up to 72 of its bytes. Codes below 128 are the far
 * side's own actions, and the others are the ids of segments that it gets.
 */
#include "core/mem/region.h"
#include "core/proto/am.h"
#include "core/proto/atomic.h"
#include "core/proto/rma.h"
#include "core/proto/rndv.h"
#include "core/proto/tag.h"
#include "pair.h"

enum { HEAD = 72 };

/* Random numbers and addresses are given relative to the true ones, which no fuzzer could guess. */
static void aim(const pair_t *pair, uint8_t id, uint64_t *words)
{
    if (id == WEFT_ID_PUT || id == WEFT_ID_GET || id == WEFT_ID_ATOMIC) {
        words[0] += pair->mem->id;
        words[1] += pair->mem->span.start;
    } else if ((id == WEFT_ID_CTS || id == WEFT_ID_FIN) && !weft_list_empty(&pair->far->eps)) {
        words[0] = weft_rndv_next_id(weft_container_of(pair->far->eps.prev, weft_ep_t, node)) - 1 -
                   words[0];
    } else if (id == WEFT_ID_AM_RTS || id == WEFT_ID_TAG_RTS) {
        uint64_t *keyed = words + ((id == WEFT_ID_AM_RTS ? 8 : WEFT_TAG_RTS_HEAD) + WEFT_RTS) / 8;

        keyed[0] += pair->mem->span.start;
        for (size_t i = 0; pair->mem->reg_count && i < WEFT_TL_KEY / 8; i++)
            keyed[1 + i] ^= weft_load64(pair->mem->regs[0]->pieces[0].key, i);
    }
}

FUZZ_TARGET(protocol)
{
    static pair_t pairs[2];
    static uint64_t segment[8192 / 8];
    const uint8_t *end = data + size;
    pair_t *pair = &pairs[size && *data++ % 4 == 0];

    pair_open(pair, pair == pairs ? "WEFT_TLS=self" : "WEFT_TLS=shm");
    pair_connect(pair);
    while (end - data >= 3 && pair->ep->state == WEFT_EP_OPEN) {
        uint8_t code = (uint8_t)weft_unpack(&data, 1);
        size_t length = weft_unpack(&data, 2), given;

        if (code < WEFT_AM_IDS) {
            pair_act(pair, code * 2 + code / 64, length);
            continue;
        }
        length %= pair->ep->lane.link->max_segment < sizeof(segment)
                      ? pair->ep->lane.link->max_segment
                      : sizeof(segment);
        given = length < HEAD ? length : HEAD;
        given = given < (size_t)(end - data) ? given : (size_t)(end - data);
        memset(segment, 0, HEAD);
        weft_unpack_bytes(&data, segment, given);
        aim(pair, code, segment);
        pair->ep->lane.send(pair->ep->lane.link, code == WEFT_TL_IDS - 1 ? 0 : code, segment,
                            length, 0);
        /* The near side would take the answers for nonsense, and hang up. */
        weft_progress(pair->far);
    }
    pair_settle(pair);
    pair_disconnect(pair);
}
