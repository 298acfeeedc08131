/* Reads a card's asynchronous events on the event thread: logs, raises and acknowledges each. */
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>

#include "ib/ib.h"

static void raise_event(weft_ib_card_t *card, weft_event_type_t type, uint64_t resource)
{
    weft_event_raise(card->env, &(weft_event_t){type, card->name, resource});
}

static void take_qp_event(weft_ib_card_t *card, const struct ibv_async_event *event)
{
    uint32_t number = event->element.qp->qp_num;
    bool last = event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED;

    weft_log(last ? WEFT_LOG_DEBUG : WEFT_LOG_INFO, "%s: QP 0x%x: %s", card->name, number,
             last ? "LAST_WQE_REACHED" : ibv_event_type_str(event->event_type));
    raise_event(card, last ? WEFT_EVENT_LAST_WQE_REACHED : WEFT_EVENT_QP_ERROR, number);
}

/* A work queue is the receiving half of a QP, and its number is from the same range. */
static void take_wq_event(weft_ib_card_t *card, const struct ibv_async_event *event)
{
    weft_log(WEFT_LOG_INFO, "%s: work queue 0x%x has failed", card->name,
             event->element.wq->wq_num);
    raise_event(card, WEFT_EVENT_QP_ERROR, event->element.wq->wq_num);
}

static void take_port_event(weft_ib_card_t *card, const struct ibv_async_event *event,
                            weft_event_type_t type)
{
    uint32_t bit = 1U << event->element.port_num % 32;

    if (type == WEFT_EVENT_PORT_DOWN)
        __atomic_or_fetch(&card->down_ports, bit, __ATOMIC_RELAXED);
    else if (type == WEFT_EVENT_PORT_UP)
        __atomic_and_fetch(&card->down_ports, ~bit, __ATOMIC_RELAXED);
    weft_log(type == WEFT_EVENT_PORT_DOWN ? WEFT_LOG_WARN : WEFT_LOG_INFO, "%s:%d: %s", card->name,
             event->element.port_num,
             type == WEFT_EVENT_PORT_DOWN ? "the port is down"
                                          : ibv_event_type_str(event->event_type));
    raise_event(card, type, (uint64_t)event->element.port_num);
}

static void take_other_event(weft_ib_card_t *card, const struct ibv_async_event *event,
                             weft_event_type_t type, const void *resource)
{
    if (type == WEFT_EVENT_DEVICE_FATAL)
        __atomic_store_n(&card->dead, true, __ATOMIC_RELAXED);
    weft_log(type == WEFT_EVENT_SRQ_LIMIT ? WEFT_LOG_DEBUG : WEFT_LOG_ERROR, "%s: %s", card->name,
             ibv_event_type_str(event->event_type));
    raise_event(card, type, (uintptr_t)resource);
}

static void take_limit_event(weft_ib_card_t *card, const struct ibv_async_event *event)
{
    weft_list_each (node, &card->srq_watches) {
        weft_ib_srq_watch_t *watch = weft_container_of(node, weft_ib_srq_watch_t, node);

        if (watch->srq == event->element.srq) {
            watch->low(watch);
            return;
        }
    }
    take_other_event(card, event, WEFT_EVENT_SRQ_LIMIT, event->element.srq);
}

static void take_event(weft_ib_card_t *card, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        take_qp_event(card, event);
        break;
    case IBV_EVENT_WQ_FATAL:
        take_wq_event(card, event);
        break;
    case IBV_EVENT_PORT_ERR:
        take_port_event(card, event, WEFT_EVENT_PORT_DOWN);
        break;
    case IBV_EVENT_PORT_ACTIVE:
        take_port_event(card, event, WEFT_EVENT_PORT_UP);
        break;
    case IBV_EVENT_GID_CHANGE:
        take_port_event(card, event, WEFT_EVENT_GID_CHANGE);
        break;
    case IBV_EVENT_CQ_ERR:
        take_other_event(card, event, WEFT_EVENT_CQ_ERROR, event->element.cq);
        break;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        take_limit_event(card, event);
        break;
    case IBV_EVENT_SRQ_ERR:
        take_other_event(card, event, WEFT_EVENT_SRQ_ERROR, event->element.srq);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        take_other_event(card, event, WEFT_EVENT_DEVICE_FATAL, NULL);
        break;
    default:
        weft_log(WEFT_LOG_DEBUG, "%s: %s", card->name, ibv_event_type_str(event->event_type));
    }
}

static void readable(weft_watch_t *watch, uint32_t events)
{
    weft_ib_card_t *card = weft_container_of(watch, weft_ib_card_t, events);
    struct ibv_async_event event;

    errno = 0;
    if (ibv_get_async_event(card->verbs, &event) == 0) {
        /* Destroying a queue waits for the acknowledgement, so its latch is set by then. One who
         * holds the dispatcher's lock never waits, as no event is then between the two calls. */
        take_event(card, &event);
        ibv_ack_async_event(&event);
    } else if ((errno != EAGAIN && errno != EINTR) || events & (EPOLLHUP | EPOLLERR)) {
        weft_log(WEFT_LOG_ERROR, "%s: the device has been removed", card->name);
        weft_watch_remove(card->env, watch);
        raise_event(card, WEFT_EVENT_DEVICE_FATAL, 0);
    }
}

int weft_ib_events_start(weft_ib_card_t *card)
{
    weft_list_init(&card->srq_watches);
    if (fcntl(card->verbs->async_fd, F_SETFL, O_NONBLOCK))
        return weft_ib_fail(card, "set up its event descriptor");
    return weft_watch_add(card->env, &card->events, card->verbs->async_fd, EPOLLIN, readable);
}
