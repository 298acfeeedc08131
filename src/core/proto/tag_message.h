/* Tagged messages that have come before their receives. */
#ifndef WEFT_CORE_TAG_MESSAGE_H
#define WEFT_CORE_TAG_MESSAGE_H

#include "core/proto/tag.h"

/* What the first segment of a message says. */
typedef struct weft_tag_head {
    uint64_t tag, user, length;
    uint64_t request_id; /* 0 if the sender awaits no FIN */
} weft_tag_head_t;

struct weft_msg {
    weft_arrival_t arrival;  /* once it is claimed, its node is on that list */
    weft_list_t source_node; /* in its endpoint, while it has one */
    weft_worker_t *worker;
    uint64_t user, length, request_id;
    size_t size; /* of `data` */
    int status;  /* why its data will never come, or 0 */
    bool is_rts;
    uint64_t data[]; /* the message, or its RTS */
};

/* These two keep a message, given the rest of its first segment; or they end its endpoint. */
void weft_msg_keep_eager(weft_ep_t *from, const weft_tag_head_t *head, const void *data,
                         size_t size);
void weft_msg_keep_rts(weft_ep_t *from, const weft_tag_head_t *head, const void *rts, size_t size);

/* The oldest that a filter takes, or NULL. */
static inline weft_msg_t *weft_msg_find(weft_worker_t *worker, const weft_tag_filter_t *filter)
{
    weft_arrival_t *arrival = weft_arrivals_find(&weft_tag_worker(worker)->arrivals, filter);

    return arrival ? weft_container_of(arrival, weft_msg_t, arrival) : NULL;
}

/* Takes one out of the reach of receives and probes. */
void weft_msg_dequeue(weft_msg_t *msg);

/* Frees one that is on no list, and drops any of it that has yet to come. */
void weft_msg_free(weft_msg_t *msg);

/* Takes an endpoint's name off its messages, and refuses those whose sender still waits. */
void weft_msgs_disown(weft_ep_t *ep);

#endif
