/* Cuts what a request has left into segments: copied, or in place if the request has a pin. */
#ifndef WEFT_CORE_FRAGMENT_H
#define WEFT_CORE_FRAGMENT_H

#include "core/request.h"

/* Sends the next bytes as one segment, after `head` bytes of a header: 0 or -EAGAIN. */
int weft_send_fragment(weft_request_t *request, uint32_t id, void *header, size_t head);

/* Sends all that is left, as far as there is room: 0 or -EAGAIN. */
int weft_send_rest(weft_request_t *request, uint32_t id);

#endif
