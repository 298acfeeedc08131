/* Turns hosts' names into addresses, and addresses into text. */
#include "ip/resolve.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>

#include <weft/transport.h>

int weft_ip_resolve(const char *host, weft_ip_path_t paths[WEFT_MAX_RESOLVED])
{
    size_t length = strlen(host), bracket = length > 2 && host[0] == '[' && host[length - 1] == ']';
    struct addrinfo *all;
    char bare[NI_MAXHOST];
    int error, count = 0;

    snprintf(bare, sizeof(bare), "%.*s", (int)(length - 2 * bracket), host + bracket);
    error = getaddrinfo(bare, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &all);
    if (error == EAI_SYSTEM)
        return weft_fail_errno("look up a host");
    if (error)
        return weft_fail(-EHOSTUNREACH,
                         "cannot look up the host '%.100s' (%s): give a name or an IP address, "
                         "with the port apart from it",
                         host, gai_strerror(error));
    for (const struct addrinfo *at = all; at && count < WEFT_MAX_RESOLVED; at = at->ai_next) {
        const weft_ip_sockaddr_t *address = (const void *)at->ai_addr;

        paths[count++] =
            (weft_ip_path_t){weft_ip_of(at->ai_addr), NULL,
                             at->ai_family == AF_INET6 ? address->v6.sin6_scope_id : 0};
    }
    freeaddrinfo(all);
    return count;
}

const char *weft_ip_host_port(const weft_ip_sockaddr_t *address, char text[WEFT_IP_HOST_PORT])
{
    weft_ip_t ip = weft_ip_of(&address->any);
    char host[INET6_ADDRSTRLEN];

    snprintf(text, WEFT_IP_HOST_PORT, IN6_IS_ADDR_V4MAPPED(&ip) ? "%s:%u" : "[%s]:%u",
             weft_ip_text(&ip, host), ntohs(address->v4.sin_port));
    return text;
}

void weft_ip_unmap(weft_ip_sockaddr_t *address)
{
    weft_ip_t ip = weft_ip_of(&address->any);

    if (IN6_IS_ADDR_V4MAPPED(&ip))
        weft_ip_sockaddr(&ip, ntohs(address->v4.sin_port), address);
}
