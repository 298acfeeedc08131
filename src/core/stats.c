/* Puts an endpoint's protocols and counters into words. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "core/cache.h"
#include "core/pull.h"

void weft_ep_name_protocol(const weft_ep_t *ep, char text[WEFT_TL_WHY])
{
    size_t min = ep->offers_declined ? SIZE_MAX : weft_offer_min(ep);
    size_t zcopy = ep->device->caps & WEFT_CAP_ZCOPY ? ep->worker->zcopy_min : SIZE_MAX;

    if (ep->device->caps & WEFT_CAP_ZCOPY && !ep->worker->context->cache.limit) {
        min = min > WEFT_UNCACHED_MIN ? min : WEFT_UNCACHED_MIN;
        zcopy = zcopy > WEFT_UNCACHED_MIN ? zcopy : WEFT_UNCACHED_MIN;
    }
    snprintf(text, WEFT_TL_WHY, "copied");
    if (zcopy < min)
        weft_append(text, WEFT_TL_WHY, "; sent in place from %zu B", zcopy);
    if (min > WEFT_TAG_MAX_EAGER + 1)
        weft_append(text, WEFT_TL_WHY, "; if tagged, offered above %d B", WEFT_TAG_MAX_EAGER);
    if (min != SIZE_MAX)
        weft_append(text, WEFT_TL_WHY, "; read in place from %zu B%s", min,
                    weft_fetch_is_chosen(ep) ? ", unless streaming proves faster" : "");
}

void weft_ep_print_stats(weft_ep_t *ep)
{
    weft_ep_info_t info = {.size = sizeof(info)};

    if (!(ep->sent || ep->received) || !weft_setting_number(ep->worker->tl.env, "WEFT_STATS") ||
        weft_ep_query(ep, &info))
        return;
    dprintf(STDERR_FILENO,
            "weft: process %d to %s over %s: %" PRIu64 " segments sent, %" PRIu64
            " received, %" PRIu64 " bytes in place, %" PRIu64 " offers sent, %" PRIu64
            " received, %" PRIu64 " operations queued, %" PRIu64 " messages unexpected (%s)\n",
            (int)getpid(), info.peer, info.transport, info.segments_sent, info.segments_received,
            info.zcopy_bytes, info.offers_sent, info.offers_received, info.queued, info.unexpected,
            info.protocol);
}
