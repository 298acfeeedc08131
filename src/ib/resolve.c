/* Finds the RDMA port behind a local IP address or an interface name, through librdmacm. */
#include <ifaddrs.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

#include "ib/ib.h"

static void bind_to(struct sockaddr *address, weft_ib_binding_t *binding)
{
    struct rdma_cm_id *id;

    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP))
        return;
    if (rdma_bind_addr(id, address) == 0 && id->verbs) {
        snprintf(binding->card, sizeof(binding->card), "%s",
                 ibv_get_device_name(id->verbs->device));
        binding->port = id->port_num;
        binding->gid = id->route.addr.addr.ibaddr.sgid;
    }
    rdma_destroy_id(id);
}

static void bind_to_interface(const char *name, weft_ib_binding_t *binding)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *all;

    if (getifaddrs(&all))
        return;
    for (size_t i = 0; i < sizeof(families) / sizeof(families[0]); i++)
        for (struct ifaddrs *at = all; at && !binding->card[0]; at = at->ifa_next)
            if (at->ifa_addr && at->ifa_addr->sa_family == families[i] &&
                !strcmp(at->ifa_name, name))
                bind_to(at->ifa_addr, binding);
    freeifaddrs(all);
}

weft_ib_binding_t weft_ib_resolve(const char *name)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
    weft_ib_binding_t binding = {.card = ""};
    struct addrinfo *found;

    if (getaddrinfo(name, NULL, &hints, &found) == 0) {
        bind_to(found->ai_addr, &binding);
        freeaddrinfo(found);
    } else {
        bind_to_interface(name, &binding);
    }
    return binding;
}
