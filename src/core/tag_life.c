/* What becomes of tagged messages and their receives as endpoints and workers come and go. */
#include <errno.h>
#include <stdlib.h>

#include "core/protocol.h"
#include "core/tag_recv.h"

static weft_msg_t *msg_of(weft_list_t *node)
{
    return weft_container_of(node, weft_msg_t, arrival.node);
}

/* Moves waiting receives to a list, out of the reach of weft_op_cancel(). */
static void withdraw(weft_worker_t *worker, const weft_ep_t *from, weft_list_t *list)
{
    weft_posted_extract(&worker->tags.posted, from, list);
    weft_list_each (node, list)
        weft_tag_recv_of(node)->kind = NULL;
}

/* ---- Workers ---- */

static void report_cancelled(weft_task_t *task)
{
    weft_worker_tags_t *tags = weft_container_of(task, weft_worker_tags_t, task);
    weft_list_t due, *node;

    /* Those that a callback cancels wait for the next run. */
    weft_list_take(&due, &tags->cancelled);
    while ((node = weft_list_pop(&due)))
        weft_tag_recv_done(weft_tag_recv_of(node),
                           weft_fail(-ECANCELED, "the receive was cancelled"));
}

void weft_tags_init(weft_worker_t *worker)
{
    weft_worker_tags_t *tags = &worker->tags;

    weft_posted_init(&tags->posted);
    weft_arrivals_init(&tags->arrivals);
    weft_list_init(&tags->claimed);
    weft_list_init(&tags->spares);
    weft_list_init(&tags->starved);
    weft_list_init(&tags->held_back);
    weft_list_init(&tags->cancelled);
    weft_hash_init(&tags->tickets);
    weft_task_init(&tags->task, &worker->queue, report_cancelled);
    tags->limit = weft_setting_number(worker->tl.env, "WEFT_TAG_MEMORY");
    tags->max_offers = weft_setting_number(worker->tl.env, "WEFT_TAG_OFFERS");
}

void weft_tags_cancel(weft_worker_t *worker)
{
    withdraw(worker, NULL, &worker->tags.cancelled);
    if (!weft_list_empty(&worker->tags.cancelled))
        weft_task_post(&worker->tags.task);
}

void weft_tags_free(weft_worker_t *worker)
{
    weft_worker_tags_t *tags = &worker->tags;
    weft_list_t *lists[] = {&tags->arrivals.all, &tags->claimed, &tags->spares};

    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++)
        weft_list_each (node, lists[i])
            free(msg_of(node));
    weft_posted_free(&tags->posted);
    weft_arrivals_free(&tags->arrivals);
    weft_hash_free(&tags->tickets);
}

/* ---- Endpoints ---- */

static void retry_sends(weft_task_t *task)
{
    weft_ep_pump(weft_container_of(task, weft_ep_t, tags.retry));
}

void weft_tags_ep_init(weft_ep_t *ep)
{
    weft_ep_tags_t *tags = &ep->tags;

    tags->credit = tags->window = WEFT_TAG_FIRST_CREDIT;
    tags->left = tags->window / 2;
    weft_task_init(&tags->retry, &ep->worker->queue, retry_sends);
    tags->offer_credit = tags->offers_left = WEFT_TAG_OFFER_WINDOW;
    weft_list_init(&tags->starved_node);
    weft_list_init(&tags->held_back_node);
    weft_list_init(&tags->messages);
    weft_list_init(&tags->tickets);
    weft_list_init(&tags->streams);
}

static void disown(weft_ep_t *ep, weft_msg_t *msg)
{
    if (msg->offered || ep->tags.into_msg == msg)
        msg->status = ep->status ? ep->status : -ECANCELED;
    if (ep->tags.into_msg == msg)
        ep->tags.into_msg = NULL;
    if (msg->ticket)
        weft_tag_control(ep, WEFT_ID_TAG_DONE, msg->ticket, WEFT_TAG_REFUSED);
    weft_arrivals_disown(&ep->worker->tags.arrivals, &msg->arrival);
}

void weft_tags_ep_disown(weft_ep_t *ep)
{
    weft_list_t *node;

    while ((node = weft_list_pop(&ep->tags.messages)))
        disown(ep, weft_container_of(node, weft_msg_t, source_node));
    ep->tags.offers = 0;
    weft_tag_grant_offers(ep); /* the peer may be closing too, behind the sends that it holds */
}

static bool busy(const weft_ep_tags_t *tags)
{
    return !weft_list_empty(&tags->tickets) || !weft_list_empty(&tags->streams) || tags->pulls ||
           tags->into_recv;
}

bool weft_tags_ep_hold(weft_ep_t *ep, void (*resume)(weft_op_t *op, int status))
{
    ep->tags.resume = ep->state == WEFT_EP_OPEN && busy(&ep->tags) ? resume : NULL;
    return ep->tags.resume != NULL;
}

void weft_tags_ep_settle(weft_ep_t *ep)
{
    if (ep->tags.resume && ep->state == WEFT_EP_OPEN && !busy(&ep->tags))
        ep->tags.resume(&ep->closer, 0);
}

void weft_tags_ep_fail(weft_ep_t *ep)
{
    weft_ep_tags_t *tags = &ep->tags;
    weft_list_t failed, *node;

    if (tags->ended)
        return;
    tags->ended = true;
    weft_task_cancel(&tags->retry);
    weft_list_remove(&tags->starved_node);
    ep->worker->tags.lent -= (uint64_t)(tags->window - WEFT_TAG_FIRST_CREDIT);
    weft_tag_feed_starved(ep->worker);

    weft_list_take(&failed, &tags->streams);
    if (tags->into_recv)
        weft_list_append(&failed, &tags->into_recv->posted.node);
    tags->into_recv = NULL;
    withdraw(ep->worker, ep, &failed);
    weft_tag_fail_tickets(ep);
    while ((node = weft_list_pop(&failed)))
        weft_tag_recv_done(weft_tag_recv_of(node), weft_ep_error(ep));
    if (tags->resume)
        tags->resume(&ep->closer, weft_ep_settled(ep) ? 0 : ep->status);
}
