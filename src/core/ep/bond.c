/* Has a bond watched, and sends the segments by which its two sides tell what they have got. */
#include "core/ep/bond.h"

#include <errno.h>

void weft_bond_wake(weft_ep_t *ep)
{
    weft_worker_t *worker = ep->worker;

    if (ep->state != WEFT_EP_OPEN || (!ep->bond && !worker->table->connector->unfold(ep)))
        return;
    weft_list_append(&worker->watched, &ep->bond->watch_node);
    if (!worker->ticking)
        weft_timer_start(worker->tl.env, &worker->ticker, WEFT_TICK);
    worker->ticking = true;
}

void weft_bond_rest(weft_bond_t *bond)
{
    weft_list_remove(&bond->watch_node);
    bond->ep->inject_limit = bond->ep->send_limit = 0;
}

int weft_bond_send_aside(weft_ep_t *ep, uint32_t id, const struct iovec *iov, size_t count)
{
    weft_lane_t *lane = &ep->lane;
    size_t length = 0;

    for (size_t i = 0; i < count; i++)
        length += iov[i].iov_len;
    if (lane->link->iface->ops->sendv(lane->link, id, iov, count, length, 0))
        return -EAGAIN;
    lane->sent--;
    return 0;
}

static bool tell(weft_ep_t *ep, uint32_t id)
{
    uint64_t received = htole64(weft_bond_received(ep));

    return weft_bond_send_aside(ep, id, &(struct iovec){&received, sizeof(received)}, 1) == 0;
}

void weft_bond_pay(weft_ep_t *ep)
{
    weft_bond_t *bond = ep->bond;

    if (!weft_lane_lend(&ep->lane))
        return;
    if (ep->owes_ack && tell(ep, WEFT_ID_ACK))
        ep->owes_ack = false;
    if (bond && bond->owes_ask && tell(ep, WEFT_ID_ASK)) {
        bond->owes_ask = false;
        bond->asks++;
    }
}
