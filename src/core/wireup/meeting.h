/*
 * A meeting: the socket on which an endpoint learns its peer's address, or has told its own.
 *
 * It is served on the event thread, and is over once the endpoint opens or ends. These calls take
 * an endpoint that is WEFT_EP_MEETING, and they end it if the meeting fails.
 */
#ifndef WEFT_CORE_MEETING_H
#define WEFT_CORE_MEETING_H

#include "core/wireup/greeting.h"
#include "core/wireup/peers.h"
#include "ip/dial.h"

/* Calls a listener; or a name, whose owner must then show `proof`. The endpoint then connects. */
void weft_meeting_call(weft_ep_t *ep, const weft_dial_target_t *target, struct iovec data,
                       const uint8_t *proof);

/* Accepts the caller on this socket, which it takes, and waits for that one's connection. */
void weft_meeting_accept(weft_ep_t *ep, int fd);

/* Fills in the sockets of one that a listener has led to. */
void weft_meeting_describe(weft_ep_t *ep, weft_ep_info_t *info);

#endif
