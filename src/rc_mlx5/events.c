/* Raises the events of DevX objects, which a channel of their own brings to the event thread. */
#include <errno.h>
#include <fcntl.h>
#include <sys/epoll.h>

#include "rc_mlx5/card.h"

enum { NUMBER_SHIFT = 8 }; /* a cookie is the object's number, and then a weft_event_type_t */

static void take_event(const weft_mlx5_card_t *card, uint64_t cookie)
{
    weft_event_t event = {(weft_event_type_t)(uint8_t)cookie, card->ib->name,
                          cookie >> NUMBER_SHIFT};
    unsigned number = (unsigned)event.resource;

    if (event.type == WEFT_EVENT_LAST_WQE_REACHED)
        weft_log(WEFT_LOG_DEBUG, "%s: QP 0x%x: LAST_WQE_REACHED", event.device, number);
    else if (event.type == WEFT_EVENT_QP_ERROR)
        weft_log(WEFT_LOG_INFO, "%s: QP 0x%x: the card has stopped it", event.device, number);
    else
        weft_log(WEFT_LOG_ERROR, "%s: %s 0x%x has failed", event.device,
                 event.type == WEFT_EVENT_CQ_ERROR ? "CQ" : "SRQ", number);
    weft_event_raise(card->ib->env, &event);
}

static void take_events(const weft_mlx5_card_t *card)
{
    struct mlx5dv_devx_async_event_hdr event;

    while (mlx5dv_devx_get_event(card->events, &event, sizeof(event)) > 0)
        take_event(card, event.cookie);
}

static void readable(weft_watch_t *watch, uint32_t events)
{
    weft_mlx5_card_t *card = weft_container_of(watch, weft_mlx5_card_t, events_watch);

    take_events(card);
    /* The device has been removed, which its own descriptor reports. */
    if (errno == EIO || events & (EPOLLHUP | EPOLLERR))
        weft_watch_remove(card->ib->env, watch);
}

int weft_mlx5_events_open(weft_mlx5_card_t *card)
{
    card->events = mlx5dv_devx_create_event_channel(
        card->ib->verbs, MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA);
    if (!card->events || fcntl(card->events->fd, F_SETFL, O_NONBLOCK))
        return weft_fail_errno("make a DevX event channel");
    return weft_watch_add(card->ib->env, &card->events_watch, card->events->fd, EPOLLIN, readable);
}

void weft_mlx5_events_close(weft_mlx5_card_t *card)
{
    weft_watch_remove(card->ib->env, &card->events_watch);
    if (card->events)
        mlx5dv_devx_destroy_event_channel(card->events);
}

int weft_mlx5_subscribe(weft_mlx5_card_t *card, struct mlx5dv_devx_obj *object,
                        weft_event_type_t type, uint32_t number)
{
    uint16_t events[] = {PRM_EVENT_QP_FATAL, PRM_EVENT_BAD_REQUEST, PRM_EVENT_BAD_ACCESS};
    uint16_t size = type == WEFT_EVENT_QP_ERROR ? sizeof(events) : sizeof(events[0]);

    if (type == WEFT_EVENT_LAST_WQE_REACHED)
        events[0] = PRM_EVENT_LAST_WQE;
    else if (type != WEFT_EVENT_QP_ERROR)
        events[0] = type == WEFT_EVENT_CQ_ERROR ? PRM_EVENT_CQ_ERROR : PRM_EVENT_SRQ_ERROR;
    /* That of an application's queue which had this number. */
    weft_event_unlatch(card->ib->env, &(weft_event_t){type, card->ib->name, number});
    errno = mlx5dv_devx_subscribe_devx_event(card->events, object, size, events,
                                             (uint64_t)number << NUMBER_SHIFT | type);
    return errno ? weft_ib_fail(card->ib, "subscribe to a queue's events") : 0;
}

void weft_mlx5_destroy(weft_mlx5_card_t *card, struct mlx5dv_devx_obj *object, uint32_t number,
                       weft_event_type_t error_type)
{
    weft_env_t *env = card->ib->env;

    if (!object)
        return;
    /* Another worker may get the number at once. Until the unlock, it cannot subscribe under it. */
    weft_async_lock(env);
    errno = mlx5dv_devx_obj_destroy(object);
    if (errno)
        weft_log(WEFT_LOG_INFO, "%s: cannot destroy queue 0x%x: %s", card->ib->name, number,
                 strerror(errno));
    /* Unlike those of verbs, its unread events stay in the channel. */
    take_events(card);
    weft_event_unlatch(env, &(weft_event_t){error_type, card->ib->name, number});
    if (error_type == WEFT_EVENT_QP_ERROR)
        weft_event_unlatch(env,
                           &(weft_event_t){WEFT_EVENT_LAST_WQE_REACHED, card->ib->name, number});
    weft_async_unlock(env);
}
