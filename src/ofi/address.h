/*
 * The addresses that an application sees. One is either the name of a Weft worker, or a place: the
 * IP address and port of a listener.
 *
 * In the provider's own format, which is FI_FORMAT_UNSPEC, both have 64 bytes. In the formats of
 * sockets there are only places.
 */
#ifndef WEFT_OFI_ADDRESS_H
#define WEFT_OFI_ADDRESS_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

#include <weft/weft.h>

enum { OFI_HOST = INET6_ADDRSTRLEN + IF_NAMESIZE }; /* room for an IP address as text */

typedef union ofi_socket {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} ofi_socket_t;

/* All bytes that have no meaning are 0. */
typedef union ofi_address {
    uint8_t name[WEFT_NAME_LENGTH];
    struct {
        char mark[8]; /* with which no name starts */
        ofi_socket_t socket;
    } place;
} ofi_address_t;

/* 0 for a format that is not offered. */
size_t ofi_address_length(uint32_t format);

/* Takes an address from the application, and says whether it is one. */
bool ofi_address_read(uint32_t format, const void *bytes, size_t length, ofi_address_t *address);

/* The bytes that the application gets. */
const void *ofi_address_bytes(uint32_t format, const ofi_address_t *address);

/* Copies as many of them as `*length` allows, sets that to all, and says whether they fit. */
bool ofi_address_give(uint32_t format, const ofi_address_t *address, void *to, size_t *length);

/* A number that stands for it. That of a name is its worker's. */
uint64_t ofi_address_id(const ofi_address_t *address);

bool ofi_is_place(const ofi_address_t *address);

/* False unless it is a socket of IPv4 or IPv6. */
bool ofi_place_of(const struct sockaddr *socket, ofi_address_t *place);

/* Looks up the `node` and `service` of fi_getinfo(3), with its flags. One of them may be NULL. */
bool ofi_place_find(uint32_t format, const char *node, const char *service, uint64_t flags,
                    ofi_address_t *place);

/* The address of this host that is on the route to a place, with port 0. */
bool ofi_place_facing(const ofi_address_t *remote, ofi_address_t *local);

/* Writes its IP address as text, and returns its port. */
uint16_t ofi_place_split(const ofi_address_t *place, char host[OFI_HOST]);

#endif
