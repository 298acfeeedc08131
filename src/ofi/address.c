/* Reads, writes and looks up the addresses that an application sees. */
#include "ofi/address.h"

#include <netdb.h>
#include <rdma/fabric.h>
#include <string.h>
#include <unistd.h>

static const char mark[8] = "weft at";

size_t ofi_address_length(uint32_t format)
{
    return format == FI_FORMAT_UNSPEC  ? sizeof(ofi_address_t)
           : format == FI_SOCKADDR_IN  ? sizeof(struct sockaddr_in)
           : format == FI_SOCKADDR_IN6 ? sizeof(struct sockaddr_in6)
                                       : 0;
}

static int family_of(uint32_t format)
{
    return format == FI_SOCKADDR_IN ? AF_INET : format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

bool ofi_is_place(const ofi_address_t *address)
{
    return memcmp(address->place.mark, mark, sizeof(mark)) == 0;
}

bool ofi_place_of(const struct sockaddr *socket, ofi_address_t *place)
{
    ofi_socket_t *own = &place->place.socket;

    *place = (ofi_address_t){0};
    memcpy(place->place.mark, mark, sizeof(mark));
    if (socket->sa_family == AF_INET) {
        memcpy(own, socket, offsetof(struct sockaddr_in, sin_zero));
    } else if (socket->sa_family == AF_INET6) {
        memcpy(own, socket, sizeof(own->v6));
        own->v6.sin6_flowinfo = 0;
    }
    return own->any.sa_family != AF_UNSPEC;
}

bool ofi_address_read(uint32_t format, const void *bytes, size_t length, ofi_address_t *address)
{
    ofi_address_t given = {0};
    const struct sockaddr *socket = &given.place.socket.any;
    uint64_t id;

    if (!bytes || !length || length != ofi_address_length(format))
        return false;
    if (format != FI_FORMAT_UNSPEC) {
        memcpy(&given.place.socket, bytes, length);
        return socket->sa_family == family_of(format) && ofi_place_of(socket, address);
    }
    memcpy(&given, bytes, length);
    *address = given;
    return ofi_is_place(&given) ? ofi_place_of(socket, address)
                                : weft_address_id(&given, length, &id) == 0;
}

const void *ofi_address_bytes(uint32_t format, const ofi_address_t *address)
{
    return format == FI_FORMAT_UNSPEC ? (const void *)address : &address->place.socket;
}

bool ofi_address_give(uint32_t format, const ofi_address_t *address, void *to, size_t *length)
{
    size_t room = *length;

    *length = ofi_address_length(format);
    if (room)
        memcpy(to, ofi_address_bytes(format, address), room < *length ? room : *length);
    return room >= *length;
}

uint64_t ofi_address_id(const ofi_address_t *address)
{
    uint64_t id = 0xcbf29ce484222325U; /* FNV-1a */

    if (!ofi_is_place(address) && weft_address_id(address, sizeof(*address), &id) == 0)
        return id;
    for (size_t i = 0; i < sizeof(*address); i++)
        id = (id ^ address->name[i]) * 0x100000001b3U;
    return id;
}

static bool is_port_or_word(const char *service)
{
    size_t digits = strspn(service, "0123456789");

    /* The C library would take the low 16 bits of a number. */
    return service[digits] || digits < 5 || (digits == 5 && strcmp(service, "65535") <= 0);
}

bool ofi_place_find(uint32_t format, const char *node, const char *service, uint64_t flags,
                    ofi_address_t *place)
{
    struct addrinfo *all, hints = {.ai_flags = (flags & FI_SOURCE ? AI_PASSIVE : 0) |
                                               (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0),
                                   .ai_family = family_of(format),
                                   .ai_socktype = SOCK_STREAM};
    const struct addrinfo *best;
    bool found;

    if ((service && !is_port_or_word(service)) || getaddrinfo(node, service, &hints, &all))
        return false;
    /* A server and its clients must choose alike, whatever order each of their hosts prefers. */
    for (best = all; best->ai_family != AF_INET && best->ai_next;)
        best = best->ai_next;
    found = ofi_place_of((best->ai_family == AF_INET ? best : all)->ai_addr, place);
    freeaddrinfo(all);
    return found;
}

bool ofi_place_facing(const ofi_address_t *remote, ofi_address_t *local)
{
    ofi_socket_t end = remote->place.socket;
    socklen_t length = sizeof(end);
    int fd = socket(end.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0); /* it sends nothing */
    bool found = fd >= 0 && !connect(fd, &end.any, length) && !getsockname(fd, &end.any, &length);

    if (fd >= 0)
        close(fd);
    end.v4.sin_port = 0; /* both families have it there */
    return found && ofi_place_of(&end.any, local);
}

uint16_t ofi_place_split(const ofi_address_t *place, char host[OFI_HOST])
{
    const ofi_socket_t *socket = &place->place.socket;

    if (getnameinfo(&socket->any, sizeof(*socket), host, OFI_HOST, NULL, 0, NI_NUMERICHOST))
        *host = '\0';
    return ntohs(socket->v4.sin_port);
}
