/* A set of address ranges, which may overlap. It is intrusive, and each call takes O(log n). */
#ifndef WEFT_BASE_SPANS_H
#define WEFT_BASE_SPANS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct weft_span {
    uintptr_t start, end;
} weft_span_t;

/* A set is a pointer to one of these, and NULL if it is empty. */
typedef struct weft_span_node {
    weft_span_t span;
    uintptr_t reach; /* the last end in its subtree */
    struct weft_span_node *sides[2];
} weft_span_node_t;

typedef bool (*weft_span_filter_t)(const weft_span_node_t *node, const void *arg);

void weft_spans_add(weft_span_node_t **set, weft_span_node_t *node, weft_span_t span);
void weft_spans_remove(weft_span_node_t **set, weft_span_node_t *node);

/* One that shares a byte with `span`, or NULL. */
weft_span_node_t *weft_spans_overlapping(weft_span_node_t *set, weft_span_t span);

/* One that holds all of `span`, and that the filter takes; or NULL. */
weft_span_node_t *weft_spans_covering(weft_span_node_t *set, weft_span_t span,
                                      weft_span_filter_t takes, const void *arg);

#endif
