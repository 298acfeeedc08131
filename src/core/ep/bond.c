/* Has a bond watched, and sends the segments by which its two sides tell what they have got. */
#include "core/ep/bond.h"

#include <errno.h>

void weft_bond_wake(weft_bond_t *bond)
{
    weft_worker_t *worker = bond->ep->worker;

    if (bond->ep->state != WEFT_EP_OPEN)
        return;
    weft_list_append(&worker->watched, &bond->watch_node);
    if (!worker->ticking)
        weft_timer_start(worker->tl.env, &worker->ticker, WEFT_TICK);
    worker->ticking = true;
}

void weft_bond_rest(weft_bond_t *bond)
{
    weft_list_remove(&bond->watch_node);
    bond->ep->inject_limit = bond->ep->send_limit = 0;
}

int weft_bond_send_aside(weft_bond_t *bond, uint32_t id, const struct iovec *iov, size_t count)
{
    weft_lane_t *lane = &bond->ep->lane;
    size_t length = 0;

    for (size_t i = 0; i < count; i++)
        length += iov[i].iov_len;
    if (lane->link->iface->ops->sendv(lane->link, id, iov, count, length, 0))
        return -EAGAIN;
    lane->sent--;
    return 0;
}

static bool tell(weft_bond_t *bond, uint32_t id)
{
    uint64_t received = htole64(weft_bond_received(bond));

    return weft_bond_send_aside(bond, id, &(struct iovec){&received, sizeof(received)}, 1) == 0;
}

void weft_bond_pay(weft_bond_t *bond)
{
    if (!weft_lane_lend(&bond->ep->lane))
        return;
    if (bond->owes_ack && tell(bond, WEFT_ID_ACK))
        bond->owes_ack = false;
    if (bond->owes_ask && tell(bond, WEFT_ID_ASK)) {
        bond->owes_ask = false;
        bond->asks++;
    }
}
