/* The searches and indexes of the two matching queues. */
#include "core/proto/match.h"

enum { SHORT_QUEUE = 8 }; /* so few messages are searched faster than they are hashed */

static weft_shape_t shape_of(const weft_tag_filter_t *filter)
{
    return (weft_shape_t){filter->mask, filter->from != NULL};
}

static bool same_shape(weft_shape_t a, weft_shape_t b)
{
    return a.mask == b.mask && a.directed == b.directed;
}

/* The first indexes keep their shapes for good. */
static weft_shape_t first_shape(uint32_t index)
{
    return (weft_shape_t){UINT64_MAX, index & 1};
}

/* The table takes a key's low bits, and tags often differ only in their high ones. */
static uint64_t key_of(weft_shape_t shape, const weft_ep_t *from, uint64_t tag)
{
    uint64_t key = tag & shape.mask;

    key = (key ^ key >> 32) * 0xd6e8feb86659fd93U;
    return (key ^ key >> 32) + (shape.directed ? (uintptr_t)from : 0);
}

/* ---- Receives ---- */

static weft_posted_t *posted_of(weft_list_t *node)
{
    return weft_container_of(node, weft_posted_t, node);
}

void weft_posted_init(weft_posted_queue_t *queue)
{
    *queue = (weft_posted_queue_t){.passed = 0};
    weft_list_init(&queue->fresh);
    weft_list_init(&queue->indexed);
    weft_list_init(&queue->unshaped);
    weft_hash_init(&queue->by_source);
    for (uint32_t i = 0; i < WEFT_SHAPES; i++) {
        queue->indexes[i].shape = first_shape(i);
        weft_hash_init(&queue->indexes[i].hash);
    }
}

void weft_posted_free(weft_posted_queue_t *queue)
{
    weft_hash_free(&queue->by_source);
    for (uint32_t i = 0; i < WEFT_SHAPES; i++)
        weft_hash_free(&queue->indexes[i].hash);
}

void weft_posted_remove(weft_posted_queue_t *queue, weft_posted_t *posted)
{
    weft_list_remove(&posted->node);
    if (posted->shape == WEFT_FRESH)
        return;
    queue->passed--;
    weft_hash_remove(&queue->by_source, &posted->by_source);
    if (posted->shape < WEFT_SHAPES)
        weft_hash_remove(&queue->indexes[posted->shape].hash, &posted->entry);
}

static uint32_t posted_index(weft_posted_queue_t *queue, weft_shape_t shape)
{
    uint32_t empty = WEFT_UNSHAPED;

    for (uint32_t i = 0; i < WEFT_SHAPES; i++) {
        if (same_shape(queue->indexes[i].shape, shape))
            return i;
        if (i >= WEFT_EXACT_SHAPES && !queue->indexes[i].hash.count)
            empty = i;
    }
    if (empty != WEFT_UNSHAPED)
        queue->indexes[empty].shape = shape;
    return empty;
}

static void pass_over(weft_posted_queue_t *queue, weft_posted_t *posted)
{
    const weft_tag_filter_t *filter = &posted->filter;

    posted->order = queue->order++;
    posted->shape = posted_index(queue, shape_of(filter));
    queue->passed++;
    weft_hash_add(&queue->by_source, &posted->by_source, (uintptr_t)filter->from);
    if (posted->shape == WEFT_UNSHAPED) {
        weft_list_append(&queue->unshaped, &posted->node);
        return;
    }
    weft_list_append(&queue->indexed, &posted->node);
    weft_hash_add(&queue->indexes[posted->shape].hash, &posted->entry,
                  key_of(shape_of(filter), filter->from, filter->tag));
}

static weft_posted_t *oldest_passed(weft_posted_queue_t *queue, const weft_ep_t *from, uint64_t tag)
{
    weft_posted_t *oldest = NULL;

    weft_list_each (node, &queue->unshaped) {
        if (weft_filter_takes(&posted_of(node)->filter, from, tag)) {
            oldest = posted_of(node);
            break;
        }
    }
    for (uint32_t i = 0; i < WEFT_SHAPES; i++) {
        const weft_hash_t *hash = &queue->indexes[i].hash;
        weft_hash_node_t *entry = NULL;

        while (hash->count &&
               (entry = weft_hash_find(hash, key_of(queue->indexes[i].shape, from, tag), entry))) {
            weft_posted_t *posted = weft_container_of(entry, weft_posted_t, entry);

            if (!weft_filter_takes(&posted->filter, from, tag))
                continue;
            if (!oldest || posted->order < oldest->order)
                oldest = posted;
            break;
        }
    }
    return oldest;
}

static inline weft_posted_t *find(weft_posted_queue_t *queue, const weft_ep_t *from, uint64_t tag)
{
    weft_posted_t *posted = queue->passed ? oldest_passed(queue, from, tag) : NULL;

    while (!posted && !weft_list_empty(&queue->fresh)) {
        if (weft_filter_takes(&posted_of(queue->fresh.next)->filter, from, tag))
            return posted_of(queue->fresh.next);
        pass_over(queue, posted_of(weft_list_pop(&queue->fresh)));
    }
    return posted;
}

weft_posted_t *weft_posted_find(weft_posted_queue_t *queue, const weft_ep_t *from, uint64_t tag)
{
    return find(queue, from, tag);
}

weft_posted_t *weft_posted_take(weft_posted_queue_t *queue, const weft_ep_t *from, uint64_t tag)
{
    weft_posted_t *posted = find(queue, from, tag);

    if (posted)
        weft_posted_remove(queue, posted);
    return posted;
}

/* The oldest receive whose source is just that. */
static weft_posted_t *oldest_naming(weft_posted_queue_t *queue, const weft_ep_t *from)
{
    weft_hash_node_t *entry;
    weft_list_t *node;

    while ((node = weft_list_pop(&queue->fresh)))
        pass_over(queue, posted_of(node));
    entry = weft_hash_find(&queue->by_source, (uintptr_t)from, NULL);
    return entry ? weft_container_of(entry, weft_posted_t, by_source) : NULL;
}

bool weft_posted_awaits(weft_posted_queue_t *queue, const weft_ep_t *from)
{
    return oldest_naming(queue, from) || oldest_naming(queue, NULL);
}

bool weft_posted_names(weft_posted_queue_t *queue, const weft_ep_t *from)
{
    return oldest_naming(queue, from);
}

void weft_posted_extract(weft_posted_queue_t *queue, const weft_ep_t *from, weft_list_t *list)
{
    weft_list_t *lists[] = {&queue->indexed, &queue->unshaped, &queue->fresh};
    weft_posted_t *posted;

    while (from && (posted = oldest_naming(queue, from))) {
        weft_posted_remove(queue, posted);
        weft_list_append(list, &posted->node);
    }
    for (size_t i = 0; !from && i < sizeof(lists) / sizeof(lists[0]); i++) {
        weft_list_each (node, lists[i]) {
            weft_posted_remove(queue, posted_of(node));
            weft_list_append(list, node);
        }
    }
}

/* ---- Messages ---- */

static weft_arrival_t *arrival_of(weft_list_t *node)
{
    return weft_container_of(node, weft_arrival_t, node);
}

void weft_arrivals_init(weft_arrival_queue_t *queue)
{
    *queue = (weft_arrival_queue_t){.count = 0};
    weft_list_init(&queue->all);
    for (uint32_t i = 0; i < WEFT_SHAPES; i++) {
        queue->indexes[i].shape = first_shape(i);
        queue->indexes[i].last = &queue->all;
        weft_hash_init(&queue->indexes[i].hash);
    }
}

void weft_arrivals_free(weft_arrival_queue_t *queue)
{
    for (uint32_t i = 0; i < WEFT_SHAPES; i++)
        weft_hash_free(&queue->indexes[i].hash);
}

static void unindex(weft_arrival_queue_t *queue, weft_arrival_t *arrival, uint32_t i)
{
    weft_arrival_index_t *index = &queue->indexes[i];

    weft_hash_remove(&index->hash, &arrival->entries[i]);
    arrival->indexes &= ~(1U << i);
    if (index->last == &arrival->node)
        index->last = arrival->node.prev;
}

void weft_arrivals_remove(weft_arrival_queue_t *queue, weft_arrival_t *arrival)
{
    while (arrival->indexes)
        unindex(queue, arrival, (uint32_t)__builtin_ctz(arrival->indexes));
    weft_list_remove(&arrival->node);
    queue->count--;
}

void weft_arrivals_disown(weft_arrival_queue_t *queue, weft_arrival_t *arrival)
{
    arrival->from = NULL;
    /* Else the searches for a new endpoint at the same address would have to pass it. */
    for (uint32_t i = 0; i < WEFT_SHAPES; i++) {
        weft_arrival_index_t *index = &queue->indexes[i];

        if (!(arrival->indexes & 1U << i) || !index->shape.directed)
            continue;
        weft_hash_remove(&index->hash, &arrival->entries[i]);
        weft_hash_add(&index->hash, &arrival->entries[i], (uintptr_t)arrival);
    }
}

/* A new shape takes the index that has gone unused longest. */
static uint32_t arrival_index(weft_arrival_queue_t *queue, weft_shape_t shape)
{
    uint32_t stalest = WEFT_EXACT_SHAPES;

    for (uint32_t i = 0; i < WEFT_SHAPES; i++) {
        if (same_shape(queue->indexes[i].shape, shape))
            return i;
        if (i > stalest && queue->indexes[i].used < queue->indexes[stalest].used)
            stalest = i;
    }
    while (queue->indexes[stalest].last != &queue->all)
        unindex(queue, arrival_of(queue->indexes[stalest].last), stalest);
    queue->indexes[stalest].shape = shape;
    return stalest;
}

static weft_arrival_t *find_indexed(weft_arrival_queue_t *queue, const weft_tag_filter_t *filter)
{
    uint32_t i = arrival_index(queue, shape_of(filter));
    weft_arrival_index_t *index = &queue->indexes[i];
    uint64_t key = key_of(index->shape, filter->from, filter->tag);
    weft_hash_node_t *entry = NULL;

    index->used = ++queue->searches;
    while ((entry = weft_hash_find(&index->hash, key, entry))) {
        weft_arrival_t *arrival = weft_container_of(entry - i, weft_arrival_t, entries);

        if (weft_filter_takes(filter, arrival->from, arrival->tag))
            return arrival;
    }
    for (; index->last->next != &queue->all; index->last = index->last->next) {
        weft_arrival_t *arrival = arrival_of(index->last->next);

        if (weft_filter_takes(filter, arrival->from, arrival->tag))
            return arrival;
        arrival->indexes |= 1U << i;
        weft_hash_add(&index->hash, &arrival->entries[i],
                      key_of(index->shape, arrival->from, arrival->tag));
    }
    return NULL;
}

weft_arrival_t *weft_arrivals_find(weft_arrival_queue_t *queue, const weft_tag_filter_t *filter)
{
    weft_list_each (node, &queue->all) {
        if (weft_filter_takes(filter, arrival_of(node)->from, arrival_of(node)->tag))
            return arrival_of(node);
        if (queue->count > SHORT_QUEUE)
            return find_indexed(queue, filter);
    }
    return NULL;
}
