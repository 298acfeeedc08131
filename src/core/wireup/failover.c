/*
 * Watches the bonds that wait for their peers, and starts a switch when a link has failed.
 *
 * Silence proves nothing, since the peer may be busy or the link full. So it only calls for probes,
 * on the link's own path too. The lane moves if another path answers, and that one does not.
 */
#include "core/wireup/failover.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/chore.h"
#include "core/ep/flight.h"
#include "core/ep/journal.h"
#include "core/ep/move.h"
#include "core/ep/request.h"
#include "core/wireup/peers.h"
#include "core/wireup/switch.h"

/* In ticks. */
enum {
    FIRST_PATIENCE = 3,
    MAX_PATIENCE = 50,
    HEAD_START = 2, /* that a better path has, once a worse one has answered */
    STEP_TIME = 6,  /* for a switch, and for a probe that nothing depends on */
    GRACE = 10,     /* for a path to answer, if the peer is probably dead */
};

enum { MAX_PROBES = 3 }; /* besides the link's own path, and the last */

extern weft_protocol_t weft_failover_protocol;

static bool has_link(const weft_bond_t *bond)
{
    return bond->state != WEFT_BOND_HALTING && bond->state != WEFT_BOND_DARK;
}

static bool is_in_doubt(const weft_lanes_t *lanes)
{
    return !has_link(&lanes->bond) || lanes->vigil.silent >= lanes->vigil.patience;
}

/* ---- Choosing a path ---- */

static void open_probes(weft_lanes_t *lanes)
{
    size_t others = 0;

    weft_paths_need(lanes);
    lanes->vigil.probed = true;
    for (int resting = 0; resting < 2; resting++) {
        for (size_t i = 0; i < lanes->count; i++) {
            weft_path_t *path = &lanes->paths[i];
            bool always = path == lanes->current || i == lanes->count - 1;

            if (weft_path_is_resting(path) != resting || (!always && others >= MAX_PROBES))
                continue;
            weft_side_open(lanes, path, WEFT_PROBE);
            others += !always && path->sides[WEFT_PROBE];
        }
    }
}

/* Lower is better. */
static size_t rank_of(const weft_lanes_t *lanes, const weft_path_t *path)
{
    size_t place = path == lanes->current ? 0 : 1 + (size_t)(path - lanes->paths);
    size_t standing =
        2 * (size_t)weft_path_is_resting(path) + !weft_is_card(path->iface->tl->device);

    return standing * (1 + WEFT_MAX_PATHS) + place;
}

/* Of those that are open, or else of all. */
static weft_side_t *best_probe(const weft_lanes_t *lanes, bool open)
{
    weft_side_t *best = NULL;
    size_t least = SIZE_MAX;

    for (size_t i = 0; i < lanes->count; i++) {
        weft_side_t *probe = lanes->paths[i].sides[WEFT_PROBE];
        size_t rank = rank_of(lanes, &lanes->paths[i]);

        if (probe && (probe->opened || !open) && rank < least) {
            best = probe;
            least = rank;
        }
    }
    return best;
}

static bool has_pleaded(const weft_lanes_t *lanes)
{
    for (size_t i = 0; i < lanes->count; i++)
        if (lanes->paths[i].sides[WEFT_PROBE] && lanes->paths[i].sides[WEFT_PROBE]->pleaded)
            return true;
    return false;
}

static void drop_own_probes(weft_lanes_t *lanes)
{
    for (size_t i = 0; i < lanes->count; i++)
        weft_side_drop(lanes->paths[i].sides[WEFT_PROBE]);
}

static void choose(weft_lanes_t *lanes)
{
    weft_side_t *best = best_probe(lanes, true);
    weft_side_t *own = lanes->current ? lanes->current->sides[WEFT_PROBE] : NULL;
    weft_vigil_t *vigil = &lanes->vigil;

    if (!best || has_pleaded(lanes))
        return;
    if (has_link(&lanes->bond) && own && own->opened &&
        weft_lane_course(&own->ep->lane).peer_memory == lanes->course.peer_memory) {
        vigil->patience = 2 * vigil->patience < MAX_PATIENCE ? 2 * vigil->patience : MAX_PATIENCE;
        vigil->silent = vigil->answered = 0;
        drop_own_probes(lanes);
    } else if (vigil->answered >= HEAD_START ||
               (best == best_probe(lanes, false) && (!own || own == best))) {
        weft_switch_to(lanes, best, false);
    }
}

/* The leader takes the lane back to its first path, or to any card from a network interface. */
static bool is_better(const weft_lanes_t *lanes, const weft_path_t *path)
{
    bool card = weft_is_card(path->iface->tl->device),
         on_card = weft_is_card(lanes->bond.ep->lane.device);

    return lanes->leader && path != lanes->current &&
           (card != on_card ? card : path == lanes->home);
}

static void probe_better_paths(weft_lanes_t *lanes)
{
    for (size_t i = 0; i < lanes->count; i++)
        if (is_better(lanes, &lanes->paths[i]) && !weft_path_is_resting(&lanes->paths[i]))
            weft_side_open(lanes, &lanes->paths[i], WEFT_PROBE);
}

/* ---- Giving up ---- */

static bool is_reaching_peer(const weft_lanes_t *lanes)
{
    weft_list_each (node, &lanes->sides) {
        const weft_side_t *side = weft_container_of(node, weft_side_t, node);

        /* A transport that has taken the HELLO has heard from the peer's process. */
        if (weft_side_role(side) == WEFT_PROBE && weft_lane_sent(&side->ep->lane) &&
            (!side->opened || side->ticks <= STEP_TIME))
            return true;
    }
    return false;
}

static uint64_t ticks_to_wait(const weft_lanes_t *lanes)
{
    uint64_t timeout = weft_setting_number(lanes->bond.ep->worker->tl.env, "WEFT_PEER_TIMEOUT");
    uint64_t whole = timeout ? timeout / WEFT_TICK + 1 : UINT64_MAX,
             share = whole / WEFT_TL_SILENT_TICKS + 1;
    bool refused = false, pending = false;

    for (size_t i = 0; i < lanes->count; i++) {
        refused |= lanes->paths[i].verdict == -ECONNRESET;
        pending |= lanes->paths[i].sides[WEFT_PROBE] != NULL;
    }
    if (refused && (!pending || (lanes->current && lanes->current->verdict == -ECONNRESET &&
                                 !lanes->current->sides[WEFT_PROBE])))
        return 0;
    if (refused)
        return HEAD_START;
    if (lanes->bond.lost == -ETIMEDOUT || lanes->bond.lost == -ECONNRESET ||
        (lanes->bond.lost && !pending))
        return share < GRACE ? share : GRACE;
    return whole;
}

static void give_up_if_due(weft_lanes_t *lanes)
{
    weft_bond_t *bond = &lanes->bond;

    if (bond->state != WEFT_BOND_DARK || is_reaching_peer(lanes) ||
        lanes->vigil.dark < ticks_to_wait(lanes))
        return;
    lanes->vigil.over = true;
    weft_chore_keep_failure(
        bond->ep, bond->lost ? bond->lost : -ETIMEDOUT,
        bond->lost && bond->why ? bond->why : "its path has gone silent, and no other answers");
}

/* ---- News and ticks ---- */

static void decide(weft_task_t *task)
{
    weft_lanes_t *lanes = weft_container_of(task, weft_lanes_t, bond.task);
    weft_bond_t *bond = &lanes->bond;
    weft_side_t *best = best_probe(lanes, true);

    if (bond->ep->state != WEFT_EP_OPEN || lanes->vigil.over)
        return;
    if (lanes->change.target) {
        weft_switch_advance(lanes);
    } else if (is_in_doubt(lanes)) {
        weft_move_pause(bond, false);
        if (!lanes->vigil.probed)
            open_probes(lanes);
        choose(lanes);
        if (!lanes->change.target)
            give_up_if_due(lanes);
    } else if (best && bond->state == WEFT_BOND_STEADY && is_better(lanes, best->path)) {
        weft_switch_to(lanes, best, true);
    } else {
        weft_move_pause(bond, false);
    }
    weft_ep_announce(bond->ep, WEFT_EP_LANES);
    weft_ep_pump(bond->ep);
}

static bool waits_for_peer(const weft_bond_t *bond)
{
    return bond->state != WEFT_BOND_STEADY || bond->ep->acked < weft_lane_sent(&bond->ep->lane) ||
           !weft_list_empty(&bond->flights) || bond->stripes || bond->relays;
}

static void listen_to_link(weft_lanes_t *lanes)
{
    weft_bond_t *bond = &lanes->bond;
    weft_vigil_t *vigil = &lanes->vigil;
    uint64_t signs = bond->signs + weft_bond_received(bond->ep);
    bool asked = bond->asks || bond->owes_ask;

    if (signs == vigil->signs && asked) {
        vigil->silent++;
        return;
    }
    if (is_in_doubt(lanes) && !lanes->change.target)
        drop_own_probes(lanes);
    *vigil = (weft_vigil_t){signs, .patience = vigil->patience -
                                               (!asked && vigil->patience > FIRST_PATIENCE)};
    weft_flights_prompt(bond);
    if (!asked && waits_for_peer(bond))
        weft_bond_ask(bond);
}

/* Returns whether any of its own probes is left. */
static bool age_probes(weft_lanes_t *lanes)
{
    bool doubt = is_in_doubt(lanes), left = false;

    weft_list_each (node, &lanes->sides) {
        weft_side_t *side = weft_container_of(node, weft_side_t, node);

        if (weft_side_role(side) != WEFT_PROBE)
            continue;
        left |= side->path != NULL;
        if (++side->ticks <= STEP_TIME || (!side->path && side != lanes->change.target))
            continue;
        if (side->opened)
            weft_side_drop(side);
        else if (!doubt)
            weft_side_give_up(side);
    }
    return left;
}

static void free_lanes(weft_lanes_t *lanes)
{
    free(lanes->paths);
    free(lanes);
}

/* Probes that found every path sound have left nothing to remember. */
static bool has_history(const weft_lanes_t *lanes)
{
    for (size_t i = 0; i < lanes->count; i++)
        if (lanes->paths[i].rests_until)
            return true;
    return lanes->used || lanes->bond.ep->lane.moves;
}

/* An open request may be waiting for the bond's task. */
static void rest(weft_lanes_t *lanes)
{
    weft_bond_t *bond = &lanes->bond;
    bool folds = !has_history(lanes) && !bond->ep->queues.open && weft_list_empty(&lanes->sides);

    if (folds && bond->ep->links > 1)
        return; /* a probe that has ended is yet to be freed */
    weft_journal_shrink(bond);
    weft_bond_rest(bond);
    if (!folds)
        return;
    weft_move_fold(bond);
    free_lanes(lanes);
}

static void tick_one(weft_lanes_t *lanes)
{
    weft_bond_t *bond = &lanes->bond;
    weft_vigil_t *vigil = &lanes->vigil;
    bool probing;

    if (has_link(bond))
        listen_to_link(lanes);
    else
        vigil->dark = is_reaching_peer(lanes) ? 0 : vigil->dark + 1;
    lanes->change.ticks++;
    vigil->answered = best_probe(lanes, true) ? vigil->answered + 1 : 0;
    if (is_in_doubt(lanes) && !lanes->change.target &&
        (!vigil->probed || ++vigil->rounds % STEP_TIME == 0 || !has_link(bond)))
        open_probes(lanes);
    else if (!is_in_doubt(lanes) && bond->state == WEFT_BOND_STEADY)
        probe_better_paths(lanes);
    probing = age_probes(lanes);
    weft_ep_announce(bond->ep, WEFT_EP_TICK);
    if (probing || is_in_doubt(lanes) || lanes->change.target)
        weft_task_post(&bond->task);
    else if (!waits_for_peer(bond) && !bond->asks && !bond->owes_ask)
        rest(lanes);
}

/* Only an endpoint's own task frees it, so each is still there when its turn comes. */
static void tick(weft_task_t *task)
{
    weft_worker_t *worker =
        (weft_worker_t *)(void *)((char *)task - weft_failover_protocol.worker_offset);
    weft_list_t turn, *node;

    weft_list_take(&turn, &worker->watched);
    while ((node = weft_list_pop(&turn))) {
        weft_lanes_t *lanes = weft_container_of(node, weft_lanes_t, bond.watch_node);

        if (lanes->bond.ep->state != WEFT_EP_OPEN || lanes->vigil.over)
            continue;
        weft_list_append(&worker->watched, node);
        tick_one(lanes);
    }
    worker->ticking = !weft_list_empty(&worker->watched);
    if (worker->ticking)
        weft_timer_start(worker->tl.env, &worker->ticker, WEFT_TICK);
}

static weft_task_t *task_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_failover_protocol);
}

static void expired(weft_timer_t *timer)
{
    weft_task_post(task_of(weft_container_of(timer, weft_worker_t, ticker)));
}

/* ---- Bonds ---- */

/* A card's connection can fail, and be made again, while its path is sound. */
uint64_t weft_failover_offer(weft_ep_t *ep)
{
    weft_path_t paths[WEFT_MAX_PATHS];
    const weft_tl_device_t *device = ep->lane.device;
    uint64_t ticket;

    if (ep->worker->max_lanes == 1 || weft_wireup(ep)->peer_id == ep->worker->tl.id ||
        !(device->caps & WEFT_CAP_HOSTS) ||
        (!weft_is_card(device) &&
         weft_paths_list(ep, weft_lane_course(&ep->lane).iface, paths) < 2) ||
        weft_random(&ticket, sizeof(ticket)))
        return 0;
    return ticket | (WEFT_SEPARATE_TICKET + 1);
}

void weft_failover_start(weft_ep_t *ep, bool leader)
{
    if (ep->worker->max_lanes == 1)
        return;
    weft_wireup(ep)->leader = leader;
    weft_move_start(ep);
    weft_sides_start(ep);
}

bool weft_failover_unfold(weft_ep_t *ep)
{
    weft_lanes_t *lanes = calloc(1, sizeof(*lanes));

    if (!lanes)
        return false;
    lanes->leader = weft_wireup(ep)->leader;
    lanes->course = weft_lane_course(&ep->lane);
    lanes->vigil.patience = FIRST_PATIENCE;
    weft_list_init(&lanes->sides);
    weft_task_init(&lanes->bond.task, &ep->worker->queue, decide);
    weft_move_unfold(ep, &lanes->bond);
    if (weft_wireup(ep)->route.detours) /* a better path may yet come up */
        weft_paths_need(lanes);
    return true;
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    weft_list_init(&worker->watched);
    weft_list_init(&worker->spare_flights);
    weft_timer_init(&worker->ticker, expired);
    weft_task_init(task_of(worker), &worker->queue, tick);
}

static void free_worker(weft_worker_t *worker)
{
    weft_timer_stop(worker->tl.env, &worker->ticker);
    weft_task_cancel(task_of(worker));
    weft_flights_free(worker);
}

static void free_ep(weft_ep_t *ep)
{
    if (!ep->bond)
        return;
    weft_move_free(ep->bond);
    free_lanes(weft_lanes(ep));
    ep->bond = NULL;
}

weft_protocol_t weft_failover_protocol = {
    .worker_size = sizeof(weft_task_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
    .on_ep = {[WEFT_EP_FREED] = free_ep},
};
