/* Cuts what a request has left into segments, with the fewest copies that its buffer allows. */
#ifndef WEFT_CORE_FRAGMENT_H
#define WEFT_CORE_FRAGMENT_H

#include "core/ep/request.h"

enum { WEFT_FOLLOWED = 1 << 15 }; /* another flag of a request: see WEFT_TL_FOLLOWED */

/* Copies the next bytes into one segment, after a header, which may be empty. It has the results of
 * a step, and sends nothing if packing fails. */
int weft_send_fragment(weft_request_t *request, weft_lane_t *lane, uint32_t id,
                       struct iovec header);

/*
 * Sends all that is left, in place where it can: 0 or -EAGAIN. If a callback fails, so does the
 * request, and an empty segment `abort_id` tells the receiver that no more will come.
 */
int weft_send_rest(weft_request_t *request, weft_lane_t *lane, uint32_t id, uint32_t abort_id);

#endif
