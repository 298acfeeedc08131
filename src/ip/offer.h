/* The addresses that a process offers to other hosts, and its paths to those of a peer. */
#ifndef WEFT_IP_OFFER_H
#define WEFT_IP_OFFER_H

#include "ip/ip.h"

enum { WEFT_MAX_IPS = 48 }; /* in one offer, besides loopback */

typedef struct weft_ip_offer {
    weft_ip_locals_t locals;
    uint32_t count;
    const weft_ip_local_t *all[WEFT_MAX_IPS];
} weft_ip_offer_t;

typedef struct weft_ip_path {
    weft_ip_t ip;
    const weft_ip_t *source; /* NULL leaves it to the kernel */
    uint32_t scope;          /* of a link-local IPv6 address */
    const char *interface;   /* the only one that the connection may take, or NULL */
} weft_ip_path_t;

/* Says whether a connection to this address of the host is welcome. */
bool weft_ip_offer_has(const weft_ip_offer_t *offer, const weft_ip_t *ip);

/* The address to bind, so that one port serves all that are offered, and `loopback`. */
weft_ip_t weft_ip_offer_wildcard(const weft_ip_offer_t *offer, const weft_ip_t *loopback);

/*
 * Lists up to two paths to each of a peer's addresses, best first, and returns their number. Those
 * that this host has too come last, and only with `own_too`.
 */
uint32_t weft_ip_offer_paths(const weft_ip_offer_t *offer, const weft_ip_t *ips, size_t count,
                             bool own_too, weft_ip_path_t *paths);

/*
 * Pairs each offered interface with one of a peer's addresses that no other has, as far as they go.
 * It lists up to `most` such paths, best first, and returns their number.
 */
uint32_t weft_ip_offer_pairs(const weft_ip_offer_t *offer, const weft_ip_t *ips, size_t count,
                             weft_ip_path_t *paths, size_t most);

/* The offered interface that has this address, or NULL. */
const char *weft_ip_offer_interface(const weft_ip_offer_t *offer, const weft_ip_t *ip);

#endif
