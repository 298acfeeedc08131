/* The one list: circular, doubly linked and intrusive. A node on no list points to itself. */
#ifndef WEFT_TL_LIST_H
#define WEFT_TL_LIST_H

#include <stdbool.h>
#include <stddef.h>

#define weft_container_of(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove `node`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is a name that it declares. */
#define weft_list_each(node, list)                                                        \
    for (weft_list_t *node = (list)->next, *node##_next = (node)->next; (node) != (list); \
         (node) = node##_next, node##_next = (node)->next)

/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct weft_list {
    struct weft_list *next, *prev;
} weft_list_t;

static inline void weft_list_init(weft_list_t *list)
{
    list->next = list;
    list->prev = list;
}

/* Of a list: it has no nodes. Of a node: it is on no list. */
static inline bool weft_list_empty(const weft_list_t *list)
{
    return list->next == list;
}

static inline void weft_list_append(weft_list_t *list, weft_list_t *node)
{
    node->next = list;
    node->prev = list->prev;
    list->prev->next = node;
    list->prev = node;
}

/* Does nothing to a node that is on no list. */
static inline void weft_list_remove(weft_list_t *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    weft_list_init(node);
}

/* Removes and returns the first node, or NULL. */
static inline weft_list_t *weft_list_pop(weft_list_t *list)
{
    weft_list_t *node = list->next;

    if (node == list)
        return NULL;
    list->next = node->next;
    node->next->prev = list;
    weft_list_init(node);
    return node;
}

/* Makes `to` the list that `from` was, and leaves `from` empty. */
static inline void weft_list_take(weft_list_t *to, weft_list_t *from)
{
    weft_list_append(from, to);
    weft_list_remove(from);
}

#endif
