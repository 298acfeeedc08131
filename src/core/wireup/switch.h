/*
 * A switch: both sides of a bond give up their link, and take that of a probe in its place.
 *
 *   leader                          follower
 *           <------ PLEA -------    only if it is the follower that wants one
 *           ------- MOVE ------>    halts its link, and waits until that has gone
 *           <----- HALTED ------
 *   halts   ------ HALTED ----->
 *
 * All of these go over the probe. A side takes its link once it has both sent and got HALTED, which
 * tells how many segments have arrived. So nothing lands from the old link after the new one has
 * started. If the probe fails first, the switch is off, and another may follow.
 */
#ifndef WEFT_CORE_SWITCH_H
#define WEFT_CORE_SWITCH_H

#include "core/wireup/side.h"

enum {
    WEFT_ID_PLEA = 208,
    WEFT_ID_MOVE,   /* 1 if the present link has not failed (1) */
    WEFT_ID_HALTED, /* segments received (8) */
};

/* Starts a switch to a probe that is open, or asks the leader for one. */
void weft_switch_to(weft_lanes_t *lanes, weft_side_t *probe, bool gentle);

/* Takes the one that is under way as far as it can go. */
void weft_switch_advance(weft_lanes_t *lanes);

/* Ends the probes of both sides. */
void weft_switch_drop_probes(weft_lanes_t *lanes);

#endif
