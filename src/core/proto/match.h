/*
 * Matching: finds the oldest receive for a message, and the oldest message for a receive.
 *
 * Both sides are lists in order of age, indexed lazily: an entry is hashed only once a search has
 * passed over it. So traffic that comes in order is never hashed, and any other costs O(1),
 * amortized. An index serves one shape of filter, which is a mask and whether a source is named,
 * because MPI libraries mask out protocol bits even in a receive that has no wildcard.
 */
#ifndef WEFT_CORE_MATCH_H
#define WEFT_CORE_MATCH_H

#include <weft/tl/hash.h>
#include <weft/weft.h>

enum {
    WEFT_EXACT_SHAPES = 2, /* a full mask, with and without a source: these always have an index */
    WEFT_SHAPES = 6,
    WEFT_UNSHAPED = WEFT_SHAPES, /* a receive that was passed over when no index was free */
    WEFT_FRESH,                  /* one that no search has passed over */
};

typedef struct weft_shape {
    uint64_t mask;
    bool directed;
} weft_shape_t;

static inline bool weft_filter_takes(const weft_tag_filter_t *filter, const weft_ep_t *from,
                                     uint64_t tag)
{
    return !((filter->tag ^ tag) & filter->mask) && (!filter->from || filter->from == from);
}

/* ---- Receives that wait for messages ---- */

typedef struct weft_posted {
    weft_list_t node;
    weft_tag_filter_t filter;
    uint32_t shape; /* its index, or one of the two values above */
    uint64_t order;
    weft_hash_node_t entry, by_source;
} weft_posted_t;

typedef struct weft_posted_queue {
    weft_list_t fresh; /* younger than all on the other lists */
    size_t passed;     /* how many are on those */
    weft_list_t indexed, unshaped;
    weft_hash_t by_source; /* of those */
    uint64_t order;
    struct {
        weft_shape_t shape;
        weft_hash_t hash;
    } indexes[WEFT_SHAPES];
} weft_posted_queue_t;

void weft_posted_init(weft_posted_queue_t *queue);
void weft_posted_free(weft_posted_queue_t *queue);

/* The caller has set the filter. */
static inline void weft_posted_add(weft_posted_queue_t *queue, weft_posted_t *posted)
{
    posted->shape = WEFT_FRESH;
    weft_list_append(&queue->fresh, &posted->node);
}

void weft_posted_remove(weft_posted_queue_t *queue, weft_posted_t *posted);

/* The oldest receive that takes the message, or NULL. The second also removes it. */
weft_posted_t *weft_posted_find(weft_posted_queue_t *queue, const weft_ep_t *from, uint64_t tag);
weft_posted_t *weft_posted_take(weft_posted_queue_t *queue, const weft_ep_t *from, uint64_t tag);

/* The oldest receive, if it is first on `fresh`; else NULL. */
static inline weft_posted_t *weft_posted_oldest(const weft_posted_queue_t *queue)
{
    if (queue->passed || weft_list_empty(&queue->fresh))
        return NULL;
    return weft_container_of(queue->fresh.next, weft_posted_t, node);
}

/* Says whether any receive names `from`, or no source. */
bool weft_posted_awaits(weft_posted_queue_t *queue, const weft_ep_t *from);

/* Says whether any names `from`. */
bool weft_posted_names(weft_posted_queue_t *queue, const weft_ep_t *from);

/* Moves the receives that name `from`, or all of them if it is NULL, to a list. */
void weft_posted_extract(weft_posted_queue_t *queue, const weft_ep_t *from, weft_list_t *list);

/* ---- Messages that wait for receives ---- */

typedef struct weft_arrival {
    weft_list_t node;
    weft_ep_t *from; /* it may turn NULL while the message waits */
    uint64_t tag;
    uint32_t indexes; /* a bit for each that holds it */
    weft_hash_node_t entries[WEFT_SHAPES];
} weft_arrival_t;

typedef struct weft_arrival_index {
    weft_shape_t shape;
    weft_list_t *last; /* it holds the messages up to this node */
    uint64_t used;     /* when it was last searched */
    weft_hash_t hash;
} weft_arrival_index_t;

typedef struct weft_arrival_queue {
    weft_list_t all;
    size_t count;
    uint64_t searches;
    weft_arrival_index_t indexes[WEFT_SHAPES];
} weft_arrival_queue_t;

void weft_arrivals_init(weft_arrival_queue_t *queue);
void weft_arrivals_free(weft_arrival_queue_t *queue);

/* The caller has set the source and the tag. */
static inline void weft_arrivals_add(weft_arrival_queue_t *queue, weft_arrival_t *arrival)
{
    arrival->indexes = 0;
    weft_list_append(&queue->all, &arrival->node);
    queue->count++;
}

void weft_arrivals_remove(weft_arrival_queue_t *queue, weft_arrival_t *arrival);

/* Makes a message's source NULL, whether or not it is still in the queue. */
void weft_arrivals_disown(weft_arrival_queue_t *queue, weft_arrival_t *arrival);

/* The oldest message that the filter takes, or NULL. */
weft_arrival_t *weft_arrivals_find(weft_arrival_queue_t *queue, const weft_tag_filter_t *filter);

#endif
