/* The row of tagged messages: what becomes of them as workers and endpoints come and go. */
#include <stdlib.h>

#include "core/ep/request.h"
#include "core/proto/tag_arrive.h"
#include "core/proto/tag_credit.h"
#include "core/proto/tag_recv.h"

static void make_worker(weft_worker_t *worker)
{
    weft_tag_worker_t *all = weft_tag_worker(worker);

    weft_posted_init(&all->posted);
    weft_arrivals_init(&all->arrivals);
    weft_list_init(&all->claimed);
    weft_list_init(&all->spares);
    weft_list_init(&all->starved);
    weft_list_init(&all->held_back);
    weft_list_init(&all->cancelled);
    weft_task_init_callback(&all->task, &worker->queue, weft_tag_report_cancelled);
    all->limit = weft_setting_number(worker->tl.env, "WEFT_TAG_MEMORY");
    all->rts_limit = weft_setting_number(worker->tl.env, "WEFT_TAG_RTS_LIMIT");
}

static void free_worker(weft_worker_t *worker)
{
    weft_tag_worker_t *all = weft_tag_worker(worker);
    weft_list_t *lists[] = {&all->arrivals.all, &all->claimed, &all->spares};

    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++)
        weft_list_each (node, lists[i])
            free(weft_container_of(node, weft_msg_t, arrival.node));
    weft_posted_free(&all->posted);
    weft_arrivals_free(&all->arrivals);
}

static void retry_sends(weft_task_t *task)
{
    weft_ep_pump(weft_ep_of_tag(weft_container_of(task, weft_tag_ep_t, retry)));
}

static void make_ep(weft_ep_t *ep)
{
    weft_tag_ep_t *tags = weft_tag_ep(ep);

    tags->credit = tags->window = WEFT_TAG_FIRST_CREDIT;
    tags->left = tags->window / 2;
    tags->rts_credit = tags->rts_left = WEFT_TAG_RTS_WINDOW;
    weft_list_init(&tags->starved_node);
    weft_list_init(&tags->held_back_node);
    weft_list_init(&tags->messages);
    weft_task_init(&tags->retry, &ep->worker->queue, retry_sends);
}

static void fail(weft_ep_t *ep)
{
    weft_tag_ep_t *tags = weft_tag_ep(ep);

    weft_task_cancel(&tags->retry);
    weft_list_remove(&tags->starved_node);
    weft_tag_worker(ep->worker)->lent -= (uint64_t)(tags->window - WEFT_TAG_FIRST_CREDIT);
    weft_tag_feed_starved(ep->worker);
    weft_tag_recvs_fail(ep);
}

static void free_ep(weft_ep_t *ep)
{
    weft_msgs_disown(ep);
    free(weft_tag_ep(ep)->filling);
}

static const weft_message_t messages[] = {
    {WEFT_ID_TAG, WEFT_WHILE_OPEN | WEFT_IN_BACKGROUND | WEFT_CASUAL, weft_on_tag, NULL,
     weft_tag_waits, weft_on_tag_in_background},
    {WEFT_ID_TAG_USER, WEFT_WHILE_OPEN | WEFT_IN_BACKGROUND | WEFT_CASUAL, weft_on_tag_user, NULL,
     weft_tag_waits, weft_on_tag_in_background},
    {WEFT_ID_TAG_FIRST, WEFT_ALWAYS | WEFT_CASUAL, weft_on_tag_first, NULL, weft_tag_waits},
    {WEFT_ID_TAG_RTS, WEFT_ALWAYS, weft_on_tag_rts, NULL, weft_tag_waits},
    {WEFT_ID_TAG_CREDIT, WEFT_ALWAYS | WEFT_CASUAL, weft_on_tag_credit, NULL},
    {0},
};

static bool awaits(weft_ep_t *ep)
{
    return weft_tag_ep(ep)->arriving || weft_posted_names(&weft_tag_worker(ep->worker)->posted, ep);
}

weft_protocol_t weft_tag_protocol = {
    .messages = messages,
    .worker_size = sizeof(weft_tag_worker_t),
    .ep_size = sizeof(weft_tag_ep_t),
    .awaits = awaits,
    .on_worker = {[WEFT_WORKER_MADE] = make_worker,
                  [WEFT_WORKER_STOPPING] = weft_tag_recvs_cancel,
                  [WEFT_WORKER_FREED] = free_worker},
    .on_ep = {[WEFT_EP_MADE] = make_ep,
              [WEFT_EP_LET_GO] = weft_msgs_disown,
              [WEFT_EP_SILENT] = fail,
              [WEFT_EP_FREED] = free_ep},
};
