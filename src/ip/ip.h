/* IP addresses, and which of this host's are worth offering. */
#ifndef WEFT_IP_IP_H
#define WEFT_IP_IP_H

#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/un.h>

/* IPv4 addresses are kept mapped into IPv6. */
typedef struct in6_addr weft_ip_t;

typedef union weft_ip_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} weft_ip_sockaddr_t;

enum { WEFT_IP_PLACE = INET6_ADDRSTRLEN + 16 }; /* room for "ADDRESS port PORT" */

/* How likely another host is to reach an address; the first is best. */
typedef enum weft_ip_standing {
    WEFT_IP_ORDINARY,
    WEFT_IP_SERVICE,  /* on no network of its own: it is reached only by a route to this host */
    WEFT_IP_SURPLUS,  /* its interface has several others */
    WEFT_IP_DOUBTFUL, /* link-local, or of a network that a host keeps for its guests */
    WEFT_IP_LOOPBACK,
} weft_ip_standing_t;

typedef struct weft_ip_local {
    const char *name; /* of its interface */
    weft_ip_t ip, mask;
    weft_ip_standing_t standing;
    uint32_t megabits, index;
    bool running;
} weft_ip_local_t;

/* This host's addresses, best first, but for IPv6 link-local ones, which no peer can use. */
typedef struct weft_ip_locals {
    struct ifaddrs *entries;
    weft_ip_local_t *all;
    size_t count;
} weft_ip_locals_t;

/* False on a failure, with errno set. */
bool weft_ip_locals_list(weft_ip_locals_t *locals);
void weft_ip_locals_free(weft_ip_locals_t *locals);

/* Whether a word is the address, or the name of its interface. */
bool weft_ip_local_is(const weft_ip_local_t *local, const char *word);

/* Whether the address is a service address that should be tried as the source for `to`. */
bool weft_ip_local_serves(const weft_ip_local_t *local, const weft_ip_t *to);

weft_ip_t weft_ip_of(const struct sockaddr *address);
socklen_t weft_ip_sockaddr(const weft_ip_t *ip, uint16_t port, weft_ip_sockaddr_t *address);
bool weft_ip_is_loopback(const weft_ip_t *ip);
const char *weft_ip_text(const weft_ip_t *ip, char text[INET6_ADDRSTRLEN]);
void weft_ip_place(const weft_ip_t *ip, uint16_t port, char place[WEFT_IP_PLACE]);

/* The abstract Unix socket that has this number, and its length. */
socklen_t weft_ip_local_socket(uint64_t number, struct sockaddr_un *address);

/* The time that it takes does not tell how much of the secret was right. */
bool weft_ip_same_secret(const uint8_t *a, const uint8_t *b, size_t length);

/*
 * A list of addresses is packed as the bytes in which each differs from the one before, behind a
 * mask of 16 bits. These move `*at` and replace `*last`, or return false if `end` is too near.
 */
extern const weft_ip_t weft_ip_zero; /* 0.0.0.0, which is before the first */
bool weft_ip_pack(uint8_t **at, const uint8_t *end, weft_ip_t *last, const weft_ip_t *ip);
bool weft_ip_unpack(const uint8_t **at, const uint8_t *end, weft_ip_t *last);

#endif
