/*
 * Fuzzes the core's protocols. After a byte that picks the transport, the input is a list of steps:
 * a code (1), a length (2), and for a segment up to 72 of its bytes. Codes below 128 are the far
 * side's own actions, and the others are the ids of segments that it gets.
 *
 * On tcp the endpoint has a bond. There, the last few actions pick the lane of the next segments.
 */
#include <sched.h>

#include "core/ep/background.h"
#include "core/mem/region.h"
#include "core/proto/am.h"
#include "core/proto/atomic.h"
#include "core/proto/rma.h"
#include "core/proto/rndv.h"
#include "core/proto/tag.h"
#include "core/wireup/failover.h"
#include "core/wireup/peers.h"
#include "core/wireup/side.h"
#include "pair.h"

enum { HEAD = 72, FIRST_LANE_CODE = WEFT_AM_IDS - WEFT_ROLES - 1 };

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

/* Loopback is only one path, so the handshake has made none. */
static void make_bond(pair_t *pair, bool near_leads)
{
    weft_wireup(pair->ep)->lanes = weft_wireup(pair->back)->lanes = WEFT_SEPARATE_TICKET + 1;
    weft_failover_start(pair->ep, near_leads);
    weft_failover_start(pair->back, !near_leads);
    FUZZ_CHECK(weft_bond_need(pair->ep));
    weft_lanes(pair->ep)->used = true; /* the other side's may be folded, and this one's not */
    weft_paths_need(weft_lanes(pair->ep));
    FUZZ_CHECK(weft_lanes(pair->ep)->count == 1);
}

/* The endpoint's own for WEFT_ROLES, or that of a side, which it opens; NULL if it has no link. */
static weft_lane_t *lane_for(pair_t *pair, weft_role_t role)
{
    weft_path_t *path;

    if (role == WEFT_ROLES)
        return weft_lane_lend(&pair->ep->lane) ? &pair->ep->lane : NULL;
    path = weft_lanes(pair->ep)->paths;
    weft_side_open(weft_lanes(pair->ep), path, role);
    while (path->sides[role] && !path->sides[role]->opened)
        if (!(weft_progress(pair->far) + weft_progress(pair->near)))
            sched_yield();
    return path->sides[role] ? &path->sides[role]->ep->lane : NULL;
}

/* A bond that has sent anything must wake, or it would not notice that its path is silent. */
static void answer(pair_t *pair)
{
    weft_bond_t *bond = pair->back ? pair->back->bond : NULL;
    bool rests = bond && bond->state == WEFT_BOND_STEADY;
    uint64_t sent = rests ? weft_lane_sent(&pair->back->lane) : 0;

    if (rests)
        weft_bond_rest(bond);
    weft_progress(pair->far);
    if (rests && pair->back && pair->back->state == WEFT_EP_OPEN)
        FUZZ_CHECK(weft_lane_sent(&pair->back->lane) == sent || !weft_bond_is_asleep(pair->back));
}

FUZZ_TARGET(protocol)
{
    static const char *const transports[] = {"WEFT_TLS=shm", "WEFT_TLS=self", "WEFT_TLS=tcp",
                                             "WEFT_TLS=self"};
    static pair_t pairs[3];
    static uint64_t segment[8192 / 8];
    const uint8_t *end = data + size;
    uint8_t choice = size ? *data++ : 1;
    pair_t *pair = &pairs[choice % 2 ? 1 : choice % 4];
    weft_role_t role = WEFT_ROLES;

    pair_open(pair, transports[choice % 4]);
    /* It reaches past the workers' gates, so no other thread may borrow them. */
    weft_background_stop(pair->near);
    weft_background_stop(pair->far);
    pair_connect(pair);
    if (choice % 4 == 2)
        make_bond(pair, choice & 4);
    while (end - data >= 3 && pair->ep->state == WEFT_EP_OPEN) {
        uint8_t code = (uint8_t)weft_unpack(&data, 1);
        size_t length = weft_unpack(&data, 2), given;
        weft_lane_t *lane;

        if (pair->ep->bond && code >= FIRST_LANE_CODE && code < WEFT_AM_IDS) {
            role = (weft_role_t)(code - FIRST_LANE_CODE);
            continue;
        }
        if (code < WEFT_AM_IDS) {
            pair_act(pair, code * 2 + code / 64, length);
            continue;
        }
        lane = lane_for(pair, role);
        if (!lane)
            break;
        length %=
            lane->link->max_segment < sizeof(segment) ? lane->link->max_segment : sizeof(segment);
        given = length < HEAD ? length : HEAD;
        given = given < (size_t)(end - data) ? given : (size_t)(end - data);
        memset(segment, 0, HEAD);
        weft_unpack_bytes(&data, segment, given);
        aim(pair, code, segment);
        lane->send(lane->link, code == WEFT_TL_IDS - 1 ? 0 : code, segment, length, 0);
        /* The near side would take the answers for nonsense, and hang up. */
        answer(pair);
    }
    pair_settle(pair);
    pair_disconnect(pair);
}
