/* Stops a bond's lane, gives it another link, and starts it again where the peer left off. */
#include "core/ep/move.h"

#include <errno.h>
#include <stdlib.h>

#include "core/ep/flight.h"
#include "core/ep/journal.h"
#include "core/ep/request.h"

static int refuse(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                  uint32_t flags)
{
    (void)link, (void)id, (void)data, (void)length, (void)flags;
    return -EAGAIN;
}

static void enter(weft_bond_t *bond, weft_bond_state_t state)
{
    weft_ep_t *ep = bond->ep;

    bond->state = state;
    ep->queues.moving = state != WEFT_BOND_STEADY;
    ep->lane.send = ep->queues.moving ? refuse : ep->lane.ops->send;
    ep->inject_limit = ep->send_limit = 0;
    weft_bond_watch(ep);
}

static void wrap(weft_ep_t *ep)
{
    weft_iface_t *iface = ep->worker->ifaces;

    while (iface->tl != ep->lane.link->iface)
        iface++;
    if (!iface->bonded.size) {
        iface->bonded = *iface->tl->ops;
        weft_journal_wrap(&iface->bonded);
        weft_flights_wrap(&iface->bonded);
    }
    ep->lane.ops = &iface->bonded;
}

/* The journal's quick send needs a bond. */
static void go_without_bond(weft_ep_t *ep)
{
    const weft_tl_ops_t *ops = ep->lane.link->iface->ops;

    ep->bond = NULL;
    ep->lane.send = ops->recall ? ops->send : weft_journal_send;
}

void weft_move_start(weft_ep_t *ep)
{
    ep->bonded = true;
    ep->acked = weft_lane_sent(&ep->lane);
    wrap(ep);
    go_without_bond(ep);
}

void weft_move_unfold(weft_ep_t *ep, weft_bond_t *bond)
{
    const weft_tl_link_t *link = ep->lane.link;

    ep->bond = bond;
    bond->ep = ep;
    /* What was sent while it was folded is kept only by a transport that can recall it. */
    bond->journal.first = bond->journal.end =
        link->iface->ops->recall ? ep->acked : weft_lane_sent(&ep->lane);
    bond->atomics = link->atomics_done;
    weft_list_init(&bond->watch_node);
    weft_list_init(&bond->flights);
    weft_list_init(&bond->flushes);
    weft_journal_start(bond);
    ep->lane.send = ep->lane.ops->send;
}

static void drop_parts(weft_bond_t *bond)
{
    free(bond->parts);
    bond->parts = NULL;
    bond->part_bytes = 0;
}

void weft_move_free(weft_bond_t *bond)
{
    weft_journal_trim(bond, UINT64_MAX);
    weft_journal_shrink(bond);
    drop_parts(bond);
    free(bond->why);
    weft_list_remove(&bond->watch_node);
    weft_task_cancel(&bond->task);
}

void weft_move_fold(weft_bond_t *bond)
{
    weft_move_free(bond);
    go_without_bond(bond->ep);
}

/* ---- Leaving a link ---- */

void weft_move_pause(weft_bond_t *bond, bool paused)
{
    if (bond->state <= WEFT_BOND_PAUSED)
        enter(bond, paused ? WEFT_BOND_PAUSED : WEFT_BOND_STEADY);
}

void weft_move_halt(weft_bond_t *bond)
{
    weft_lane_t *lane = &bond->ep->lane;
    weft_tl_link_t *link = weft_lane_lend(lane);

    if (!link)
        return;
    weft_journal_stop(bond);
    weft_flights_save(bond);
    lane->sent += link->sent;
    lane->echo = link;
    lane->link = &bond->ep->worker->no_link;
    enter(bond, WEFT_BOND_HALTING);
    if (link->iface->ops->halt)
        link->iface->ops->halt(link);
    else
        link->iface->ops->close(link, false);
}

void weft_move_lose(weft_ep_t *ep, int status, const char *why)
{
    weft_bond_t *bond = ep->bond;

    free(bond->why);
    bond->why = strdup(why);
    bond->lost = status;
    weft_move_halt(bond);
    weft_task_post(&bond->task);
}

void weft_move_halted(weft_ep_t *ep)
{
    const weft_tl_link_t *link = ep->lane.echo;
    weft_bond_t *bond = ep->bond;

    ep->lane.received += link->received;
    ep->lane.echo = NULL;
    drop_parts(bond);
    enter(bond, WEFT_BOND_DARK);
    weft_flights_strand(bond, link->atomics_done, link->refused);
    weft_task_post(&bond->task);
}

/* ---- Taking up the next ---- */

bool weft_move_onto(weft_bond_t *bond, weft_ep_t *side, uint64_t peer_received)
{
    weft_tl_link_t *link = side->lane.link;
    weft_ep_t *ep = bond->ep;
    weft_lane_t *lane = &ep->lane;

    if (peer_received < ep->acked || !weft_journal_reaches(bond, peer_received))
        return false;
    side->lane.link = NULL;
    side->links--;
    ep->links++;
    link->owner = ep;
    lane->link = link;
    lane->device = link->iface->device;
    lane->sent -= link->sent;
    lane->received -= link->received;
    lane->moves++;
    wrap(ep);
    weft_lane_listen(ep);

    ep->acked = bond->resent = peer_received;
    bond->resent_bytes = bond->asks = 0;
    ep->owes_ack = bond->owes_ask = false;
    bond->lost = 0;
    weft_journal_trim(bond, peer_received);
    enter(bond, WEFT_BOND_REPAIRING);
    return true;
}

void weft_move_repaired(weft_bond_t *bond)
{
    enter(bond, WEFT_BOND_RESENDING);
    weft_flights_confirm(bond);
    weft_ep_pump(bond->ep);
}

int weft_move_pump(weft_ep_t *ep)
{
    weft_bond_t *bond = ep->bond;

    if (ep->state != WEFT_EP_OPEN)
        return 0;
    if (bond && bond->state == WEFT_BOND_RESENDING && weft_journal_resend(bond) == 0) {
        weft_journal_start(bond);
        enter(bond, WEFT_BOND_STEADY);
        bond->owes_ask = true;
    }
    weft_bond_pay(ep);
    return !bond || bond->state == WEFT_BOND_STEADY ? 0 : -EAGAIN;
}

/* ---- The peer's count ---- */

static bool take_count(weft_ep_t *ep, const void *data, size_t length)
{
    weft_bond_t *bond = ep->bond;
    uint64_t count = length < 8 ? UINT64_MAX : weft_load64(data, 0);
    bool resending = bond && bond->state >= WEFT_BOND_REPAIRING;

    ep->lane.received--;
    if (!ep->bonded || count > (resending ? bond->resent : weft_lane_sent(&ep->lane))) {
        weft_ep_violation(ep, "a count of segments that were never sent");
        return false;
    }
    if (count > ep->acked)
        ep->acked = count;
    if (bond) {
        bond->signs++;
        weft_journal_trim(bond, count);
    }
    return true;
}

/* The journal may have been full. */
static void go_on(weft_ep_t *ep)
{
    if (ep->bond)
        weft_flights_confirm(ep->bond);
    weft_ep_pump(ep);
}

void weft_on_ask(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg;
    if (!take_count(ep, data, length))
        return;
    ep->owes_ack = true;
    if (ep->lane.moves) /* there may be a better path to go back to */
        weft_bond_watch(ep);
    go_on(ep);
}

void weft_on_ack(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg;
    if (!take_count(ep, data, length))
        return;
    if (ep->bond)
        ep->bond->asks = 0;
    go_on(ep);
}
