/* The handlers of the segments that start tagged messages. */
#ifndef WEFT_CORE_TAG_ARRIVE_H
#define WEFT_CORE_TAG_ARRIVE_H

#include <stdbool.h>

#include <weft/weft.h>

void weft_on_tag(void *arg, weft_ep_t *ep, const void *data, size_t size);
void weft_on_tag_user(void *arg, weft_ep_t *ep, const void *data, size_t size);
void weft_on_tag_in_background(void *arg, weft_ep_t *ep, const void *data, size_t size);
void weft_on_tag_first(void *arg, weft_ep_t *ep, const void *data, size_t size);
void weft_on_tag_rts(void *arg, weft_ep_t *ep, const void *data, size_t size);

/* The `waits` of all four. */
bool weft_tag_waits(weft_ep_t *ep, const void *data, size_t size);

#endif
