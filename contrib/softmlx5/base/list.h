/* An intrusive, circular, doubly linked list. */
#ifndef SM_LIST_H
#define SM_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct sm_list {
    struct sm_list *next, *previous;
};

#define sm_container(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* The body may remove the current node, and no other. */
#define sm_list_each(node, head)                                                                \
    for (struct sm_list * (node) = (head)->next, *node##_next = (node)->next; (node) != (head); \
         (node) = node##_next, node##_next = (node)->next)

static inline void sm_list_init(struct sm_list *node)
{
    node->next = node->previous = node;
}

/* Of a node: whether it is on no list. */
static inline bool sm_list_empty(const struct sm_list *head)
{
    return head->next == head;
}

static inline void sm_list_append(struct sm_list *head, struct sm_list *node)
{
    node->next = head;
    node->previous = head->previous;
    head->previous->next = node;
    head->previous = node;
}

static inline void sm_list_remove(struct sm_list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    sm_list_init(node);
}

#endif
