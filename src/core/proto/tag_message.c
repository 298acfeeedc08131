/* Keeps, counts and frees the tagged messages that wait. */
#include "core/proto/tag_message.h"

#include <errno.h>
#include <stdlib.h>

#include "core/proto/eager.h"
#include "core/proto/offer.h"
#include "core/proto/rndv.h"
#include "core/proto/tag_credit.h"

enum {
    SPARE_SIZE = 96, /* messages with up to so many bytes, as an RTS has, are recycled */
    MAX_SPARES = 1024,
};

static uint64_t cost_of(const weft_msg_t *msg)
{
    return msg->is_rts ? 0 : msg->size + WEFT_TAG_OVERHEAD;
}

/* One whose sender awaits a FIN has an offer after its data. */
static size_t space_for(size_t size, uint64_t request_id)
{
    return request_id ? (size + 7) / 8 * 8 + sizeof(weft_offer_t) : size;
}

static weft_offer_t *offer_of(weft_msg_t *msg)
{
    return (weft_offer_t *)(void *)(msg->data + (msg->size + 7) / 8);
}

static void withdrawn(void *msg)
{
    weft_msg_dequeue(msg);
    weft_msg_free(msg);
}

static weft_msg_t *add(weft_ep_t *from, const weft_tag_head_t *head, size_t size, bool is_rts)
{
    weft_tag_worker_t *all = weft_tag_worker(from->worker);
    size_t space = space_for(size, head->request_id);
    weft_list_t *spare;
    weft_msg_t *msg;

    if (!weft_tag_admit(from))
        return NULL;
    spare = space <= SPARE_SIZE ? weft_list_pop(&all->spares) : NULL;
    msg = spare ? weft_container_of(spare, weft_msg_t, arrival.node)
                : malloc(sizeof(*msg) + (space < SPARE_SIZE ? SPARE_SIZE : space));
    if (!msg) {
        weft_ep_end(from, -ENOMEM, "out of memory for a message that no receive awaits", false);
        return NULL;
    }
    msg->arrival.from = from;
    msg->arrival.tag = head->tag;
    msg->worker = from->worker;
    msg->user = head->user;
    msg->length = head->length;
    msg->request_id = head->request_id;
    msg->size = size;
    msg->status = 0;
    msg->is_rts = is_rts;
    all->spare_count -= spare != NULL;
    all->held += cost_of(msg);
    from->counters.unexpected++;
    weft_list_append(&weft_tag_ep(from)->messages, &msg->source_node);
    weft_arrivals_add(&all->arrivals, &msg->arrival);
    if (msg->request_id)
        weft_offer_open(offer_of(msg), from, msg->request_id, withdrawn, msg);
    return msg;
}

typedef struct filling {
    weft_recv_t recv; /* first, so that freeing it frees this */
    weft_tag_ep_t *tags;
} filling_t;

static void filled(weft_recv_t *recv, int status)
{
    weft_tag_ep_t *tags = weft_container_of(recv, filling_t, recv)->tags;

    tags->arriving->status = status;
    tags->arriving = NULL;
}

/* Says whether the endpoint goes on. */
static bool prepare_filling(weft_ep_t *from)
{
    filling_t *filling = malloc(sizeof(*filling));

    if (!filling) {
        weft_ep_end(from, -ENOMEM, "out of memory for a message that no receive awaits", false);
        return false;
    }
    filling->tags = weft_tag_ep(from);
    filling->tags->filling = &filling->recv;
    return true;
}

void weft_msg_keep_eager(weft_ep_t *from, const weft_tag_head_t *head, const void *data,
                         size_t size)
{
    weft_tag_ep_t *tags = weft_tag_ep(from);
    weft_msg_t *msg;

    if (size != head->length && !tags->filling && !prepare_filling(from))
        return;
    msg = add(from, head, head->length, false);
    if (!msg)
        return;
    if (size == head->length) {
        weft_copy((uint8_t *)msg->data, data, size);
        return;
    }
    tags->arriving = msg;
    weft_recv_init(tags->filling, from->worker, filled, false);
    tags->filling->movable = true; /* a receive may take the message over */
    weft_cursor_of_bytes(&tags->filling->cursor, msg->data, msg->size);
    weft_eager_receive(from, tags->filling, head->length, data, size);
}

void weft_msg_keep_rts(weft_ep_t *from, const weft_tag_head_t *head, const void *rts, size_t size)
{
    weft_msg_t *msg = add(from, head, weft_rts_size(size), true);

    if (!msg)
        return;
    memcpy(msg->data, rts, msg->size);
    weft_tag_worker(from->worker)->rts_waiting++;
    weft_tag_ep(from)->rts_waiting++;
}

void weft_msg_dequeue(weft_msg_t *msg)
{
    weft_tag_worker_t *all = weft_tag_worker(msg->worker);
    weft_ep_t *from = msg->arrival.from;

    weft_arrivals_remove(&all->arrivals, &msg->arrival);
    if (msg->request_id)
        weft_offer_close(offer_of(msg));
    all->rts_waiting -= msg->is_rts;
    if (from && msg->is_rts) {
        weft_tag_ep(from)->rts_waiting--;
        weft_tag_grant_rts(from);
    }
}

/* Says whether more of it was to come. */
static bool detach(weft_msg_t *msg)
{
    weft_tag_ep_t *tags = weft_tag_ep(msg->arrival.from);
    bool arriving = tags->arriving == msg;

    weft_list_remove(&msg->source_node);
    if (arriving) {
        tags->arriving = NULL;
        weft_eager_redirect(msg->arrival.from, NULL);
    }
    return arriving;
}

void weft_msg_free(weft_msg_t *msg)
{
    weft_worker_t *worker = msg->worker;
    weft_tag_worker_t *all = weft_tag_worker(worker);

    if (msg->arrival.from)
        detach(msg);
    all->held -= cost_of(msg);
    if (space_for(msg->size, msg->request_id) <= SPARE_SIZE && all->spare_count < MAX_SPARES) {
        /* At the front, so that the next message takes memory that is in the cache. */
        weft_list_append(all->spares.next, &msg->arrival.node);
        all->spare_count++;
    } else {
        free(msg);
    }
    if (!weft_list_empty(&all->starved))
        weft_tag_feed_starved(worker);
}

void weft_msgs_disown(weft_ep_t *ep)
{
    weft_tag_ep_t *tags = weft_tag_ep(ep);

    weft_list_each (node, &tags->messages) {
        weft_msg_t *msg = weft_container_of(node, weft_msg_t, source_node);

        /* A sender that hears a refusal may send the message again. */
        if (detach(msg) || msg->is_rts || (msg->request_id && ep->state == WEFT_EP_OPEN))
            msg->status = ep->status ? ep->status : -ECANCELED;
        if (msg->request_id) {
            weft_offer_close(offer_of(msg));
            weft_rndv_answer(ep, msg->request_id, WEFT_CLOSING);
        }
        weft_arrivals_disown(&weft_tag_worker(ep->worker)->arrivals, &msg->arrival);
    }
    tags->rts_waiting = 0;
    weft_tag_grant_rts(ep); /* the peer may be closing too, behind the sends that it holds */
}
