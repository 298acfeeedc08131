/* An interval tree: a treap that is ordered by start, with a hash of each node's address as rank.
 */
#include "base/spans.h"

#include <stddef.h>

static uint64_t rank(const weft_span_node_t *node)
{
    uint64_t bits = (uintptr_t)node * 0x9e3779b97f4a7c15U;

    return (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
}

/* The side of `root` on which `node` belongs. */
static bool side_of(const weft_span_node_t *root, const weft_span_node_t *node)
{
    return node->span.start != root->span.start ? node->span.start > root->span.start
                                                : (uintptr_t)node > (uintptr_t)root;
}

static weft_span_node_t *measured(weft_span_node_t *node)
{
    node->reach = node->span.end;
    for (size_t i = 0; i < 2; i++)
        if (node->sides[i] && node->sides[i]->reach > node->reach)
            node->reach = node->sides[i]->reach;
    return node;
}

static weft_span_node_t *with(weft_span_node_t *root, weft_span_node_t *node)
{
    weft_span_node_t *child;
    bool side;

    if (!root)
        return node;
    side = side_of(root, node);
    child = root->sides[side] = with(root->sides[side], node);
    if (rank(child) <= rank(root))
        return measured(root);
    root->sides[side] = child->sides[!side];
    child->sides[!side] = measured(root);
    return measured(child);
}

static weft_span_node_t *joined(weft_span_node_t *left, weft_span_node_t *right)
{
    if (!left || !right)
        return left ? left : right;
    if (rank(left) > rank(right)) {
        left->sides[1] = joined(left->sides[1], right);
        return measured(left);
    }
    right->sides[0] = joined(left, right->sides[0]);
    return measured(right);
}

static weft_span_node_t *without(weft_span_node_t *root, const weft_span_node_t *node)
{
    bool side = side_of(root, node);

    if (root == node)
        return joined(root->sides[0], root->sides[1]);
    root->sides[side] = without(root->sides[side], node);
    return measured(root);
}

void weft_spans_add(weft_span_node_t **set, weft_span_node_t *node, weft_span_t span)
{
    *node = (weft_span_node_t){span, span.end, {NULL, NULL}};
    *set = with(*set, node);
}

void weft_spans_remove(weft_span_node_t **set, weft_span_node_t *node)
{
    *set = without(*set, node);
}

/* A node that starts at or before `latest`, and ends at or after `earliest`. */
static weft_span_node_t *find(weft_span_node_t *node, uintptr_t latest, uintptr_t earliest,
                              weft_span_filter_t takes, const void *arg)
{
    for (; node && node->reach >= earliest; node = node->sides[0]) {
        weft_span_node_t *found;

        if (node->span.start > latest)
            continue;
        if (node->span.end >= earliest && (!takes || takes(node, arg)))
            return node;
        found = find(node->sides[1], latest, earliest, takes, arg);
        if (found)
            return found;
    }
    return NULL;
}

weft_span_node_t *weft_spans_overlapping(weft_span_node_t *set, weft_span_t span)
{
    return span.start < span.end ? find(set, span.end - 1, span.start + 1, NULL, NULL) : NULL;
}

weft_span_node_t *weft_spans_covering(weft_span_node_t *set, weft_span_t span,
                                      weft_span_filter_t takes, const void *arg)
{
    return find(set, span.start, span.end, takes, arg);
}
