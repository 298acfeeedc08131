/* Hands a card the pieces of a buffer that it can reach in place: registered bytes, or a domain's.
 */
#ifndef WEFT_CORE_KEYED_H
#define WEFT_CORE_KEYED_H

#include "core/ep/request.h"
#include "core/mem/reg.h"

/* Registers a request's plain bytes, unless the lane has no use for that or they are too few. */
void weft_keyed_register(weft_request_t *request, const weft_lane_t *lane, uint32_t access);

/* The same for a buffer on a GPU, of any length, whose pieces lie in one allocation or region. */
void weft_keyed_register_on_gpu(weft_request_t *request, const weft_lane_t *lane, uint32_t access);

/* Either of those, or for an iovec whose pieces all lie in one region. */
void weft_keyed_register_pieces(weft_request_t *request, const weft_lane_t *lane, uint32_t access);

/* The lane may have moved to another card since the request was registered. */
static inline bool weft_is_registered(const weft_request_t *request, const weft_lane_t *lane)
{
    return request->reg && request->reg->memory == lane->device->memory;
}

static inline bool weft_is_keyed(const weft_request_t *request, const weft_lane_t *lane)
{
    return weft_is_registered(request, lane) ||
           (weft_cursor_translates(&request->cursor) && lane->device->verbs_pd);
}

/* For the transport's flags of a piece of it. */
static inline uint32_t weft_keyed_flags(const weft_request_t *request)
{
    return request->reg ? 0 : WEFT_TL_FOREIGN;
}

/* An error unless the lane's card or a processor can reach the request's buffer. */
int weft_keyed_check(const weft_request_t *request, const weft_lane_t *lane);

/* Posts the start of a piece, and shortens it to what it took. Anything but 0 ends the posting. */
typedef int (*weft_keyed_post_t)(weft_request_t *request, weft_keyed_iov_t *piece, const void *arg);

/* Posts what is left of a request. On 0, anything that is still left has to be copied. */
int weft_keyed_post(weft_request_t *request, const weft_lane_t *lane, weft_keyed_post_t post,
                    const void *arg);

#endif
