/*
 * A worker's name: a short way to its address, for which its owner's event thread answers.
 *
 *   "WN", worker id (8), TCP port or 0 (2), token (10), proof (10), number of IP addresses (1),
 *   as many of those as fit, packed as in ip/ip.h
 *
 * The id is also the number of a Unix socket, for callers on the same host.
 */
#ifndef WEFT_CORE_NAME_H
#define WEFT_CORE_NAME_H

#include "core/ep/ep.h"

/* Says whether the bytes, which may come from anywhere, are a name; if so, whose. */
bool weft_name_parse(const void *bytes, size_t length, uint64_t *id);

/* Gives an idle endpoint the name of its peer. */
int weft_name_set(weft_ep_t *ep, const void *name);

/* Starts the meeting of such an endpoint. */
void weft_name_ask(weft_ep_t *ep);

#endif
