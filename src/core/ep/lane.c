/* Gives lanes their links and takes them away, and keeps the list of the interfaces to poll. */
#include "core/ep/lane.h"

#include <errno.h>
#include <stdlib.h>

static weft_worker_t *worker_of(const weft_tl_link_t *link)
{
    return link->owner->worker;
}

uint8_t *weft_worker_stage(weft_worker_t *worker)
{
    if (!worker->stage)
        worker->stage = malloc(WEFT_STAGE);
    if (!worker->stage)
        weft_set_error("out of memory to pack a buffer");
    return worker->stage;
}

int weft_worker_fetch_from_gpu(weft_worker_t *worker, const void **data, size_t length)
{
    const void *from = *data;
    uint8_t *stage;

    if (!length || !weft_gpu_owner(worker->context, from))
        return 0;
    *data = stage = weft_worker_stage(worker);
    return stage ? weft_memory_copy(worker->context, stage, from, length) : -ENOMEM;
}

int weft_lane_reserve(weft_lane_t *lane, size_t length, uint8_t **place)
{
    const weft_tl_ops_t *ops = lane->ops;

    if (ops->reserve) {
        *place = ops->reserve(lane->link, length);
        return *place ? 0 : -EAGAIN;
    }
    if (ops->room(lane->link))
        return -EAGAIN;
    *place = weft_worker_stage(worker_of(lane->link));
    return *place ? 0 : -ENOMEM;
}

int weft_lane_commit(weft_lane_t *lane, uint32_t id, size_t length, uint32_t flags)
{
    const weft_tl_ops_t *ops = lane->ops;

    if (!ops->reserve)
        return weft_lane_count(
            lane, length, weft_lane_send(lane, id, worker_of(lane->link)->stage, length, flags));
    ops->commit(lane->link, id, length, flags);
    return weft_lane_count(lane, length, 0);
}

int weft_lane_attach(weft_lane_t *lane, weft_tl_remote_t *remote, weft_detach_t *detach)
{
    const weft_tl_ops_t *ops = lane->ops;
    int status = lane->device->caps & WEFT_CAP_RMA ? ops->attach(lane->link, remote) : -EOPNOTSUPP;

    *detach = status ? NULL : ops->detach;
    return status;
}

weft_translation_t weft_lane_translation(const weft_lane_t *lane)
{
    return (weft_translation_t){.verbs_pd = lane->device->verbs_pd,
                                .verbs_qp = lane->link->verbs_qp};
}

void weft_lane_describe(const weft_lane_t *lane, weft_ep_info_t *info)
{
    weft_tl_link_t *link = weft_lane_lend(lane);

    info->transport = lane->device->component->name;
    info->device = lane->device->name;
    info->qp_num = link ? link->qp_num : 0;
    info->qp_state = link && link->iface->ops->qp_state ? link->iface->ops->qp_state(link) : "";
    info->segments_sent = weft_lane_sent(lane);
    info->segments_received = weft_lane_received(lane);
}

/* ---- Getting and losing links ---- */

/* Only interfaces with links are polled. */
static void count_link(weft_worker_t *worker, const weft_tl_iface_t *owner, int change)
{
    worker->poller_count = 0;
    for (size_t i = 0; i < worker->iface_count; i++) {
        weft_iface_t *iface = &worker->ifaces[i];

        if (iface->tl == owner)
            iface->links += (size_t)change;
        if (iface->links)
            worker->pollers[worker->poller_count++] =
                (weft_poller_t){iface->tl->ops->progress, iface->tl};
    }
}

static void take(weft_ep_t *ep, weft_tl_link_t *link)
{
    weft_lane_t *lane = &ep->lane;

    link->owner = ep;
    link->handlers = ep->worker->table->in_handshake;
    ep->links++;
    if (lane->link)
        lane->echo = link;
    else
        *lane = (weft_lane_t){link->iface->ops->send, link, link->iface->ops,
                              .device = link->iface->device};
}

void weft_lane_adopt(weft_ep_t *ep, weft_tl_link_t *link)
{
    count_link(ep->worker, link->iface, 1);
    take(ep, link);
}

int weft_lane_connect(weft_ep_t *ep, weft_tl_iface_t *iface, struct iovec address, const char *way)
{
    weft_tl_link_t *link;
    int status = way ? iface->ops->connect_by(iface, address.iov_base, address.iov_len, way, &link)
                     : iface->ops->connect(iface, address.iov_base, address.iov_len, &link);

    if (!status)
        weft_lane_adopt(ep, link);
    return status;
}

void weft_lane_hand_over(weft_ep_t *from, weft_ep_t *to)
{
    take(to, from->lane.link);
    from->links--;
    from->lane.link = NULL;
}

void weft_lane_listen(weft_ep_t *ep)
{
    const weft_tl_handler_t *handlers = ep->parent    ? ep->worker->table->side
                                        : ep->closing ? ep->worker->table->closing
                                                      : ep->worker->handlers;

    ep->lane.link->handlers = handlers;
    if (ep->lane.echo)
        ep->lane.echo->handlers = handlers;
}

void weft_lane_close(weft_ep_t *ep, bool linger)
{
    weft_tl_link_t *link = weft_lane_lend(&ep->lane), *echo = ep->lane.echo;

    ep->lane.link = ep->lane.echo = NULL;
    ep->inject_limit = ep->send_limit = 0;
    if (link)
        link->iface->ops->close(link, linger && !echo);
    if (echo && ep->bond) /* it is being halted already */
        echo->handlers = ep->worker->table->ended;
    else if (echo)
        echo->iface->ops->close(echo, false);
}

void weft_lane_forget(weft_tl_link_t *link)
{
    count_link(worker_of(link), link->iface, -1);
    link->owner->links--;
}
