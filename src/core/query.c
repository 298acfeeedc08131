/* Describes an endpoint: for weft_ep_query(), and on stderr if WEFT_STATS asks for that. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/version.h"
#include "core/mem/cache.h"
#include "core/proto/rndv.h"
#include "core/proto/stripe.h"
#include "core/proto/tag.h"
#include "core/wireup/meeting.h"
#include "core/wireup/side.h"

/* Of the endpoint that was last described. */
typedef struct words {
    char protocol[WEFT_TL_WHY], why[WEFT_MAX_ERROR];
    weft_lane_info_t lanes[1 + WEFT_MAX_PATHS];
} words_t;

extern weft_protocol_t weft_stats_protocol;

static void name_protocol(weft_ep_t *ep, char text[WEFT_TL_WHY])
{
    bool card = ep->lane.device->caps & WEFT_CAP_ZCOPY;
    size_t min = weft_rndv_is_unreadable(ep) ? SIZE_MAX : weft_rndv_min(ep);
    size_t zcopy = card ? ep->worker->zcopy_min : SIZE_MAX;

    if (card && !ep->worker->context->cache.limit) {
        min = min > WEFT_UNCACHED_MIN ? min : WEFT_UNCACHED_MIN;
        zcopy = zcopy > WEFT_UNCACHED_MIN ? zcopy : WEFT_UNCACHED_MIN;
    }
    snprintf(text, WEFT_TL_WHY, "copied");
    if (zcopy < min)
        weft_append(text, WEFT_TL_WHY, "; sent in place from %zu B", zcopy);
    if (min > WEFT_TAG_MAX_EAGER + 1)
        weft_append(text, WEFT_TL_WHY, "; if tagged, by rendezvous above %d B", WEFT_TAG_MAX_EAGER);
    if (min != SIZE_MAX)
        weft_append(text, WEFT_TL_WHY, "; read in place from %zu B%s", min,
                    weft_rndv_is_timed(ep) ? ", unless streaming proves faster" : "");
    if (ep->bond && weft_stripe_has_paths(ep))
        weft_append(text, WEFT_TL_WHY, "; striped above %d B", WEFT_STRIPE_MIN - 1);
}

static const char *state_of(const weft_path_t *path)
{
    if (weft_path_is_resting(path))
        return "resting";
    return path->bytes && !path->misses ? "striping" : "spare";
}

/* The ordered lane comes first. */
static size_t list_lanes(weft_ep_t *ep, weft_lane_info_t *infos)
{
    weft_lanes_t *lanes = weft_bond_need(ep) ? weft_lanes(ep) : NULL;
    size_t count = 1;

    infos[0] = (weft_lane_info_t){ep->lane.device->component->name, ep->lane.device->name,
                                  "ordered", ep->lane.bytes};
    if (!lanes)
        return infos[0].transport[0] != '\0';
    weft_paths_need(lanes);
    for (size_t i = 0; i < lanes->count; i++) {
        const weft_path_t *path = &lanes->paths[i];
        weft_lane_info_t info = {path->iface->tl->device->component->name, weft_path_name(path),
                                 state_of(path), path->bytes};

        if (path == lanes->current) {
            infos[0].device = info.device;
            infos[0].bytes += info.bytes;
        } else {
            infos[count++] = info;
        }
    }
    return count;
}

int weft_ep_query(weft_ep_t *ep, weft_ep_info_t *given)
{
    WEFT_ENTER(ep->worker);
    words_t *words = weft_worker_state(ep->worker, &weft_stats_protocol);
    const weft_wireup_t *wireup = weft_wireup(ep);
    weft_ep_info_t info = {
        .why = words->why,
        .peer = ep->peer,
        .peer_address = wireup->route.address,
        .peer_address_length = wireup->route.address_length,
        .status = ep->status,
        .zcopy_bytes = ep->counters.zcopy_bytes,
        .offers_sent = ep->counters.rts_sent,
        .offers_received = ep->counters.rts_received,
        .queued = ep->counters.queued,
        .unexpected = ep->counters.unexpected,
        .protocol = words->protocol,
        .puts = ep->counters.puts,
        .gets = ep->counters.gets,
        .atomics = ep->counters.atomics,
        .lanes = words->lanes,
        .lane_count = list_lanes(ep, words->lanes),
        .failovers = ep->counters.failovers,
    };

    weft_lane_describe(&ep->lane, &info);
    weft_meeting_describe(ep, &info);
    name_protocol(ep, words->protocol);
    weft_route_explain(ep, &wireup->route, !wireup->attempt && ep->state != WEFT_EP_IDLE,
                       words->why);
    return weft_info_write(given, &info, sizeof(info), "weft_ep_info_t");
}

static void print_stats(weft_ep_t *ep)
{
    weft_ep_info_t info = {.size = sizeof(info)};
    char lanes[2 * WEFT_MAX_ERROR] = "";

    if (ep->parent || !(ep->lane.sent || ep->lane.received) ||
        !weft_setting_number(ep->worker->tl.env, "WEFT_STATS") || weft_ep_query(ep, &info))
        return;
    dprintf(STDERR_FILENO,
            "weft: process %d to %s over %s: %" PRIu64 " segments sent, %" PRIu64
            " received, %" PRIu64 " bytes in place, %" PRIu64 " rendezvous sent, %" PRIu64
            " received, %" PRIu64 " operations queued, %" PRIu64 " messages unexpected, %" PRIu64
            " puts, %" PRIu64 " gets, %" PRIu64 " atomics (%s)\n",
            (int)getpid(), info.peer, info.transport, info.segments_sent, info.segments_received,
            info.zcopy_bytes, info.offers_sent, info.offers_received, info.queued, info.unexpected,
            info.puts, info.gets, info.atomics, info.protocol);
    if (info.lane_count < 2 && !info.failovers)
        return;
    for (size_t i = 0; i < info.lane_count; i++)
        weft_append(lanes, sizeof(lanes), "; %s on %s: %s, %" PRIu64 " bytes",
                    info.lanes[i].transport, info.lanes[i].device, info.lanes[i].state,
                    info.lanes[i].bytes);
    dprintf(STDERR_FILENO, "weft: lanes of process %d to %s: %" PRIu64 " failovers%s\n",
            (int)getpid(), info.peer, info.failovers, lanes);
}

weft_protocol_t weft_stats_protocol = {
    .worker_size = sizeof(words_t),
    .on_ep = {[WEFT_EP_FREED] = print_stats},
};
