/* Adds a timer in constant time, and removes one in logarithmic time, amortized. */
#include "base/timers.h"

static void set_link(weft_timer_t **link, weft_timer_t *timer)
{
    *link = timer;
    if (timer)
        timer->link = link;
}

/* Joins two heaps, either of which may be empty. The caller sets the new root's `next`. */
static weft_timer_t *meld(weft_timer_t *a, weft_timer_t *b)
{
    weft_timer_t *first, *second;

    if (!a || !b)
        return a ? a : b;
    first = b->deadline < a->deadline ? b : a;
    second = first == a ? b : a;
    set_link(&second->next, first->child);
    set_link(&first->child, second);
    return first;
}

/* Joins siblings: in pairs from the left, and then those from the right. */
static weft_timer_t *meld_all(weft_timer_t *sibling)
{
    weft_timer_t *pairs = NULL, *all = NULL;

    while (sibling) {
        weft_timer_t *rest = sibling->next ? sibling->next->next : NULL;
        weft_timer_t *pair = meld(sibling, sibling->next);

        pair->next = pairs;
        pairs = pair;
        sibling = rest;
    }
    while (pairs) {
        weft_timer_t *rest = pairs->next;

        all = meld(all, pairs);
        pairs = rest;
    }
    return all;
}

static void join(weft_timer_t **root, weft_timer_t *heap)
{
    set_link(root, meld(*root, heap));
    if (*root)
        (*root)->next = NULL;
}

void weft_timers_add(weft_timer_t **root, weft_timer_t *timer)
{
    timer->child = NULL;
    join(root, timer);
}

void weft_timers_remove(weft_timer_t **root, weft_timer_t *timer)
{
    if (!timer->link)
        return;
    set_link(timer->link, timer->next);
    timer->link = NULL;
    join(root, meld_all(timer->child));
}
