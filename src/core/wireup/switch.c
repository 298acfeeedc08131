/* Carries out a switch, on the leader's side and on the follower's. */
#include "core/wireup/switch.h"

#include <errno.h>
#include <stdio.h>

#include "core/ep/chore.h"
#include "core/ep/flight.h"
#include "core/ep/move.h"
#include "core/ep/reply.h"

enum {
    GENTLE_TICKS = 2, /* that a sound link gets to finish its flights, so that no atomic fails */
    MAX_FUTILE = 4,   /* switches in a row after which the peer has got nothing more */
};

static void begin(weft_lanes_t *lanes, weft_side_t *probe, bool gentle)
{
    weft_switch_t *change = &lanes->change;

    if (change->target != probe)
        weft_side_drop(change->target);
    change->target = probe;
    change->gentle = gentle;
    change->moved = change->told = change->heard = false;
    change->ticks = 0;
    weft_move_pause(&lanes->bond, true);
    weft_flights_prompt(&lanes->bond);
    weft_task_post(&lanes->bond.task);
}

void weft_switch_to(weft_lanes_t *lanes, weft_side_t *probe, bool gentle)
{
    if (lanes->leader)
        begin(lanes, probe, gentle);
    else
        weft_reply_freely(probe->ep, WEFT_ID_PLEA, NULL, 0);
    probe->pleaded = !lanes->leader;
    probe->ticks = 0;
}

void weft_switch_drop_probes(weft_lanes_t *lanes)
{
    weft_list_each (node, &lanes->sides)
        if (weft_side_role(weft_container_of(node, weft_side_t, node)) == WEFT_PROBE)
            weft_side_drop(weft_container_of(node, weft_side_t, node));
}

/* ---- Its end ---- */

static void describe(char text[WEFT_TL_WHY], const weft_course_t *course)
{
    const weft_tl_device_t *device = course->iface->device;

    snprintf(text, WEFT_TL_WHY, "%s on %s", device->component->name,
             course->way ? course->way : device->name);
}

static void note_course(weft_lanes_t *lanes, const weft_course_t *course, int lost)
{
    weft_ep_t *ep = lanes->bond.ep;
    weft_path_t *from = lanes->current, *to = weft_path_of(lanes, course);
    char before[WEFT_TL_WHY], after[WEFT_TL_WHY];
    bool failed = !lanes->change.gentle;

    describe(before, &lanes->course);
    describe(after, course);
    if (failed)
        weft_log(WEFT_LOG_WARN, "the connection to %s over %s is replaced by one over %s: %s",
                 ep->peer, before, after,
                 lost && lanes->bond.why ? lanes->bond.why
                                         : "it has gone silent, or failed at the peer");
    else
        weft_log(WEFT_LOG_INFO, "%s is reached over %s again", ep->peer, after);
    ep->counters.failovers += failed;
    if (from) {
        from->bytes += ep->lane.bytes;
        ep->lane.bytes = 0;
    }
    if (from && failed && (from != to || lost == -ETIMEDOUT)) {
        weft_path_rest(from, true);
        weft_side_give_up(from->sides[WEFT_BULK]);
    }
    lanes->current = to;
    lanes->course = *course;
}

/* A path may carry a handshake, and still lose whatever is long. */
static bool is_futile(weft_lanes_t *lanes)
{
    weft_switch_t *change = &lanes->change;
    bool stuck = change->peer_received == change->last_received &&
                 change->peer_received < weft_lane_sent(&lanes->bond.ep->lane);

    change->last_received = change->peer_received;
    change->futile = stuck && lanes->bond.lost ? change->futile + 1 : 0;
    return change->futile > MAX_FUTILE;
}

static void complete(weft_lanes_t *lanes)
{
    weft_bond_t *bond = &lanes->bond;
    weft_ep_t *probe = lanes->change.target->ep;
    weft_course_t course = weft_lane_course(&probe->lane);
    int lost = bond->lost;

    weft_paths_need(lanes);
    if (is_futile(lanes) || !weft_move_onto(bond, probe, lanes->change.peer_received)) {
        weft_side_drop(lanes->change.target);
        lanes->vigil.over = true;
        weft_chore_keep_failure(
            bond->ep, lost ? lost : -EIO,
            lost && bond->why
                ? bond->why
                : "its path has failed, with messages on it that cannot be sent again");
        return;
    }
    note_course(lanes, &course, lost);
    weft_switch_drop_probes(lanes);
    lanes->vigil = (weft_vigil_t){.patience = lanes->vigil.patience};
    weft_task_post(&bond->task);
}

void weft_switch_advance(weft_lanes_t *lanes)
{
    weft_switch_t *change = &lanes->change;
    weft_side_t *probe = change->target;
    weft_bond_t *bond = &lanes->bond;
    uint64_t received;

    if (change->gentle && bond->state == WEFT_BOND_PAUSED && !weft_list_empty(&bond->flights) &&
        change->ticks < GENTLE_TICKS && !change->heard) {
        weft_task_post(&bond->task);
        return;
    }
    if (lanes->leader && !change->moved)
        change->moved = weft_ep_send_control(probe->ep, WEFT_ID_MOVE, &change->gentle, 1) == 0;
    if (lanes->leader && !change->heard)
        return;
    weft_move_halt(bond);
    if (bond->state != WEFT_BOND_DARK)
        return;
    received = htole64(weft_bond_received(bond->ep));
    if (!change->told)
        change->told =
            weft_ep_send_control(probe->ep, WEFT_ID_HALTED, &received, sizeof(received)) == 0;
    if (change->told && change->heard)
        complete(lanes);
}

/* ---- Segments ---- */

static weft_lanes_t *lanes_for(weft_ep_t *probe, bool in_turn)
{
    if (in_turn && weft_side_role(weft_side(probe)) == WEFT_PROBE)
        return weft_lanes(probe->parent);
    weft_ep_violation(probe, "a step of a failover out of turn");
    return NULL;
}

static void on_plea(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_lanes_t *lanes = lanes_for(ep, weft_lanes(ep->parent)->leader);

    (void)arg, (void)data, (void)length;
    if (lanes && !lanes->change.target)
        begin(lanes, weft_side(ep), false);
}

static void on_move(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const weft_lanes_t *own = weft_lanes(ep->parent);
    weft_lanes_t *lanes =
        lanes_for(ep, !own->leader && length == 1 && own->change.target != weft_side(ep));

    (void)arg;
    if (lanes)
        begin(lanes, weft_side(ep), *(const uint8_t *)data);
}

/* The follower must have the link before its next segment is delivered. */
static void on_halted(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const weft_lanes_t *own = weft_lanes(ep->parent);
    weft_lanes_t *lanes = lanes_for(ep, own->change.target == weft_side(ep) && length == 8 &&
                                            (own->leader ? own->change.moved : own->change.told));

    (void)arg;
    if (!lanes)
        return;
    lanes->change.heard = true;
    lanes->change.peer_received = weft_load64(data, 0);
    if (lanes->leader)
        weft_task_post(&lanes->bond.task);
    else
        complete(lanes);
}

static const weft_message_t messages[] = {
    {WEFT_ID_PLEA, WEFT_ON_SIDES, on_plea, NULL},
    {WEFT_ID_MOVE, WEFT_ON_SIDES, on_move, NULL},
    {WEFT_ID_HALTED, WEFT_ON_SIDES, on_halted, NULL},
    {0},
};

weft_protocol_t weft_switch_protocol = {.messages = messages};
