/*
 * A door: a listening socket, and the connections that have yet to send their greeting.
 *
 * It works on the event thread, and each call is made under the dispatcher's lock. Whoever comes
 * costs a bounded amount for a bounded time, and cannot keep another out.
 */
#ifndef WEFT_IP_DOOR_H
#define WEFT_IP_DOOR_H

#include <weft/tl/async.h>

#include "ip/offer.h"

typedef struct weft_visit {
    int fd;
    weft_ip_sockaddr_t from;
    const uint8_t *greeting;
    size_t length;
} weft_visit_t;

typedef struct weft_door weft_door_t;

typedef struct weft_door_kind {
    const char *name; /* for the log */
    size_t longest;   /* greeting */
    /* The length of a greeting that starts with these bytes, as far as they tell; 0 if none does.
     */
    size_t (*measure)(const uint8_t *greeting, size_t have);
    /* Takes the socket and returns NULL, or says why not. */
    const char *(*admit)(weft_door_t *door, const weft_visit_t *visit);
} weft_door_kind_t;

struct weft_door {
    const weft_door_kind_t *kind; /* NULL until it is open */
    weft_env_t *env;
    const weft_ip_offer_t *offer; /* if not NULL, only those addresses take connections */
    weft_ip_sockaddr_t address;
    int fd;
    weft_watch_t watch;
    weft_timer_t pause;
    weft_list_t visitors; /* oldest first */
    uint32_t visitor_count;
    bool held, failing;
};

/* Listens on a TCP address. For port 0 it takes one that WEFT_TCP_PORTS allows. */
int weft_door_open(weft_door_t *door, weft_env_t *env, const weft_door_kind_t *kind,
                   const weft_ip_sockaddr_t *address, const weft_ip_offer_t *offer);

/* Listens on the Unix socket that has this number. */
int weft_door_open_local(weft_door_t *door, weft_env_t *env, const weft_door_kind_t *kind,
                         uint64_t number);

static inline uint16_t weft_door_port(const weft_door_t *door)
{
    return ntohs(door->address.v4.sin_port); /* both families have it there */
}

/* While it is held, new connections wait in the kernel. */
void weft_door_hold(weft_door_t *door, bool held);

/* Does nothing to one that is zeroed, or closed. */
void weft_door_close(weft_door_t *door);

#endif
