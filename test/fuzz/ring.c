/* Fuzzes a shared ring: after two bytes that say where its reader stands, the input is its
 * contents. */
#include "core/ep/ep.h"
#include "pair.h"
#include "shm/shm.h"

FUZZ_TARGET(ring)
{
    static const uint8_t filler[WEFT_MAX_INJECT];
    static pair_t pair;
    weft_shm_link_t *link;
    size_t at;

    if (size < 2)
        return;
    pair_open(&pair, "WEFT_TLS=shm");
    pair_connect(&pair);
    for (size_t left = weft_unpack(&data, 2) / 2; left; left -= at) {
        at = left < sizeof(filler) ? left : sizeof(filler);
        FUZZ_CHECK(!weft_am_inject(pair.ep, 0, filler, at, 0));
        pair_settle(&pair);
    }
    pair_act(&pair, 0, 100);
    link = weft_shm_link(pair.ep->lane.link);
    at = (size_t)(link->writer.at - link->writer.start);
    for (size_t i = 0; i < size - 2; i++)
        link->writer.start[(at + i) % link->writer.size] = data[i];
    link->writer.room = 0;
    for (int i = 0; i < 4; i++)
        weft_progress(pair.far);
    pair_disconnect(&pair);
}
