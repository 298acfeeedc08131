/* Plays the owner's part in a shared get on the getter's endpoint, step by step. */
#pragma once

#include <stdbool.h>

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

bool share_take(weft_ep_t *ep);
void share_refuse(weft_ep_t *ep);
bool share_was_copied(weft_ep_t *ep);

#ifdef __cplusplus
}
#endif
