/*
 * Side endpoints: further connections of an endpoint that has a bond, each on one path.
 *
 * A side is an endpoint of its own, with one link that it does not outlive, and carries only puts,
 * gets and atomics. Each worker opens those that it needs: bulk lanes for its striped transfers,
 * one to repeat what a lost link left unfinished, and probes, which find the paths that work.
 */
#ifndef WEFT_CORE_SIDE_H
#define WEFT_CORE_SIDE_H

#include "core/wireup/paths.h"

enum {
    /* The serial (4) of the sender's last side, then those (4) of the sides that it still has. The
     * receiver ends the others, so that nothing lands from them after what follows. */
    WEFT_ID_ROLL = 200,
    WEFT_ID_TALLY, /* more bytes (8) that the sender has striped over this side */
};

typedef struct weft_side {
    weft_list_t node;
    weft_ep_t *ep;
    weft_path_t *path; /* NULL if the peer has opened it */
    uint32_t serial;
    uint8_t slot; /* its opener's path and role; a new side replaces the one in its slot */
    bool opened;
    bool awaits_answer; /* to its HELLO */
    bool pleaded;       /* a probe that has carried a PLEA */
    uint32_t ticks;
} weft_side_t;

static inline weft_side_t *weft_side(const weft_ep_t *ep)
{
    return ep->user_data;
}

static inline weft_role_t weft_side_role(const weft_side_t *side)
{
    return (weft_role_t)(side->slot % WEFT_ROLES);
}

static inline bool weft_side_is_open(const weft_side_t *side)
{
    return side && side->ep->state == WEFT_EP_OPEN;
}

/* Lets the peer's sides find the endpoint by the ticket of its lanes. */
void weft_sides_start(weft_ep_t *ep);

/* Starts to connect path->sides[role], unless there is one. The bond's task tells how that ends. */
void weft_side_open(weft_lanes_t *lanes, weft_path_t *path, weft_role_t role);

/* Makes an incoming endpoint a side, if its HELLO has the ticket of any lanes. */
bool weft_side_admit(weft_ep_t *incoming);

/* Ends one through no fault of its path. Accepts NULL. */
void weft_side_drop(weft_side_t *side);

/* Ends one whose path has gone silent. Accepts NULL. */
void weft_side_give_up(weft_side_t *side);

/* Sends a ROLL on a side or on its parent: 0 or -EAGAIN. */
int weft_side_call_roll(weft_ep_t *ep);

#endif
