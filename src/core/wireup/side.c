/* Opens, admits and ends side endpoints. */
#include "core/wireup/side.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/life.h"
#include "core/ep/request.h"
#include "core/wireup/peers.h"

enum { SLOTS = WEFT_MAX_PATHS * WEFT_ROLES };

extern weft_protocol_t weft_side_protocol;

static weft_hash_t *table_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_side_protocol);
}

static weft_side_t *side_of(weft_list_t *node)
{
    return weft_container_of(node, weft_side_t, node);
}

void weft_sides_start(weft_ep_t *ep)
{
    weft_wireup_t *own = weft_wireup(ep);

    weft_hash_add(table_of(ep->worker), &own->by_lanes, own->lanes);
}

static weft_side_t *make(weft_lanes_t *lanes, weft_ep_t *ep, uint32_t serial, uint8_t slot)
{
    weft_side_t *side = malloc(sizeof(*side));

    if (!side)
        return NULL;
    *side = (weft_side_t){.ep = ep, .serial = serial, .slot = slot};
    weft_list_append(&lanes->sides, &side->node);
    lanes->used |= weft_side_role(side) != WEFT_PROBE;
    ep->user_data = side;
    weft_ep_make_side(ep, lanes->bond.ep);
    return side;
}

void weft_side_open(weft_lanes_t *lanes, weft_path_t *path, weft_role_t role)
{
    weft_ep_t *parent = lanes->bond.ep, *ep;
    const weft_route_t *route = &weft_wireup(parent)->route;
    weft_address_t address = weft_route_address(route);
    uint8_t slot = (uint8_t)((path - lanes->paths) * WEFT_ROLES + role);
    weft_wireup_t *own;

    if (path->sides[role] || parent->state != WEFT_EP_OPEN ||
        !(ep = weft_ep_new(parent->worker, WEFT_EP_IDLE)))
        return;
    if (weft_peer_set(ep, route->address, &address) ||
        !(path->sides[role] = make(lanes, ep, ++lanes->serial, slot))) {
        weft_ep_free(ep);
        return;
    }
    path->sides[role]->path = path;
    own = weft_wireup(ep);
    own->ticket = weft_wireup(parent)->lanes;
    own->lanes = (uint64_t)lanes->serial << 8 | slot;
    own->route.iface = (uint8_t)(path->iface - parent->worker->ifaces);
    own->route.entry = path->entry;
    own->route.way = path->way;
    own->route.fixed = true;
    ep->lane.device = path->iface->tl->device;
    weft_bond_watch(parent);
    weft_ep_ready(ep);
}

bool weft_side_admit(weft_ep_t *incoming)
{
    const weft_wireup_t *own = weft_wireup(incoming);
    weft_hash_node_t *found = weft_hash_find(table_of(incoming->worker), own->ticket, NULL);
    const weft_wireup_t *parent = found ? weft_container_of(found, weft_wireup_t, by_lanes) : NULL;
    uint8_t slot = (uint8_t)own->lanes;
    weft_lanes_t *lanes;

    if (!parent || parent->peer_id != own->peer_id || slot >= SLOTS || !weft_bond_need(parent->ep))
        return false;
    lanes = weft_lanes(parent->ep);
    weft_list_each (node, &lanes->sides)
        if (!side_of(node)->path && side_of(node)->slot == slot)
            weft_side_drop(side_of(node));
    return make(lanes, incoming, (uint32_t)(own->lanes >> 8), slot);
}

void weft_side_drop(weft_side_t *side)
{
    if (side)
        weft_ep_end(side->ep, -ECANCELED, "the lane is needed no more", false);
}

void weft_side_give_up(weft_side_t *side)
{
    if (side)
        weft_ep_end(side->ep, -ETIMEDOUT, "the path has gone silent", false);
}

/* ---- Segments ---- */

int weft_side_call_roll(weft_ep_t *ep)
{
    weft_lanes_t *lanes = weft_lanes(ep->parent ? ep->parent : ep);
    uint8_t roll[4 * (1 + SLOTS)], *at = roll;

    weft_pack(&at, lanes->serial, 4);
    weft_list_each (node, &lanes->sides)
        if (side_of(node)->path)
            weft_pack(&at, side_of(node)->serial, 4);
    return weft_ep_send_control(ep, WEFT_ID_ROLL, roll, (size_t)(at - roll));
}

static bool is_missing(const uint8_t *roll, size_t length, uint32_t serial)
{
    const uint8_t *end = roll + length - length % 4;
    bool missing = serial <= weft_unpack(&roll, 4);

    while (roll < end)
        missing &= serial != weft_unpack(&roll, 4);
    return missing;
}

static void on_roll(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_ep_t *parent = ep->parent ? ep->parent : ep;

    (void)arg;
    if (!parent->bonded || length < 4) {
        weft_ep_violation(ep, "a ROLL that is short or out of turn");
        return;
    }
    if (!parent->bond)
        return;
    weft_list_each (node, &weft_lanes(parent)->sides) {
        weft_side_t *side = side_of(node);

        if (!side->path && weft_side_role(side) != WEFT_PROBE &&
            is_missing(data, length, side->serial))
            weft_side_drop(side);
    }
}

static void on_tally(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_lanes_t *lanes = weft_lanes(ep->parent);
    weft_course_t course = weft_lane_course(&ep->lane);
    weft_path_t *path;

    (void)arg;
    weft_paths_need(lanes);
    path = weft_path_of(lanes, &course);
    if (path && length >= 8)
        path->bytes += weft_load64(data, 0);
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    weft_hash_init(table_of(worker));
}

static void free_worker(weft_worker_t *worker)
{
    weft_hash_free(table_of(worker));
}

static void opened(weft_ep_t *ep)
{
    weft_side_t *side = ep->parent ? weft_side(ep) : NULL;

    if (!side)
        return;
    side->opened = true;
    side->awaits_answer = false;
    side->ticks = 0;
    if (side->path) {
        side->path->proven = true;
        side->path->misses = 0;
    }
    weft_task_post(&ep->parent->bond->task);
}

/* A peer that cannot get its answer through drops the link too, and that is no refusal. */
static int verdict_of(const weft_side_t *probe)
{
    int status = probe->ep->status;

    if (probe->opened || status == -ECANCELED)
        return 0;
    return status == -ECONNRESET && probe->awaits_answer ? -ECONNABORTED : status;
}

/* The peer drops sides, and a card ends one whose key is refused, on a path that is sound. */
static void judge_path(const weft_side_t *side)
{
    const weft_ep_t *ep = side->ep;
    int status = ep->status;

    if (weft_side_role(side) == WEFT_PROBE)
        side->path->verdict = verdict_of(side);
    if (status == -ECANCELED || (side->opened && (status == -ECONNRESET || status == -ESHUTDOWN ||
                                                  status == -ENOKEY || status == -EACCES)))
        return;
    if (side->opened && ep->queues.open && weft_side_role(side) == WEFT_BULK) {
        ep->parent->counters.failovers++;
        weft_log(WEFT_LOG_WARN, "the lane on %s has failed, and its transfers go on by others: %s",
                 weft_path_name(side->path), ep->why ? ep->why : weft_strerror(status));
    }
    weft_path_rest(side->path, side->opened);
}

static void leave(weft_side_t *side)
{
    weft_lanes_t *lanes = weft_lanes(side->ep->parent);

    weft_list_remove(&side->node);
    if (lanes->change.target == side)
        lanes->change.target = NULL;
    if (side->path) {
        side->path->sides[weft_side_role(side)] = NULL;
        judge_path(side);
    }
    weft_task_post(&lanes->bond.task);
}

static void ending(weft_ep_t *ep)
{
    weft_lanes_t *lanes = ep->bond ? weft_lanes(ep) : NULL;

    if (ep->parent)
        leave(weft_side(ep));
    weft_hash_remove(table_of(ep->worker), &weft_wireup(ep)->by_lanes);
    while (lanes && !weft_list_empty(&lanes->sides))
        weft_side_drop(side_of(lanes->sides.next));
}

static void free_ep(weft_ep_t *ep)
{
    if (ep->parent)
        free(weft_side(ep));
}

static const weft_message_t messages[] = {
    {WEFT_ID_ROLL, WEFT_ALWAYS | WEFT_ON_SIDES, on_roll, NULL},
    {WEFT_ID_TALLY, WEFT_ON_SIDES, on_tally, NULL},
    {0},
};

weft_protocol_t weft_side_protocol = {
    .messages = messages,
    .worker_size = sizeof(weft_hash_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
    .on_ep = {[WEFT_EP_OPENED] = opened, [WEFT_EP_ENDING] = ending, [WEFT_EP_FREED] = free_ep},
};
