/* Joins multicast groups, and names endpoints in errors. */
#include <arpa/inet.h>
#include <stdio.h>

#include "capture/backend.h"

int weft_endpoint_fail(const char *verb, const struct sockaddr_in *endpoint)
{
    char address[INET_ADDRSTRLEN], what[96];
    int error = errno;

    inet_ntop(AF_INET, &endpoint->sin_addr, address, sizeof(address));
    snprintf(what, sizeof(what), "%s %s:%u", verb, address, ntohs(endpoint->sin_port));
    errno = error;
    return weft_fail_errno(what);
}

int weft_join_group(int fd, const weft_site_t *site, const struct sockaddr_in *endpoint)
{
    struct ip_mreqn request = {endpoint->sin_addr, site->address, site->index};

    if (setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof(request)))
        return weft_endpoint_fail("join", endpoint);
    return 0;
}
