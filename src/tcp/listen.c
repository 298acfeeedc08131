/* Admits the connections that present an interface's token, on the event thread. */
#include "tcp/tcp.h"

/* A socket that has sent nothing yet takes so few bytes whole. */
static bool answer(int fd, const weft_tcp_link_t *link)
{
    uint8_t handshake[WEFT_TCP_HANDSHAKE];

    weft_tcp_handshake_pack(handshake, link->iface->secrets.proof,
                            (weft_tcp_terms_t){link->iface->tick, link->by_number.key});
    return send(fd, handshake, sizeof(handshake), MSG_NOSIGNAL) == sizeof(handshake);
}

static bool admit_second(weft_tcp_iface_t *iface, int fd, uint64_t number)
{
    weft_hash_node_t *node = weft_hash_find(&iface->by_number, number, NULL);
    weft_tcp_link_t *link = node ? weft_container_of(node, weft_tcp_link_t, by_number) : NULL;

    if (!link || link->rx_fd == link->second_fd || weft_tcp_second_attach(link, fd) < 0)
        return false;
    answer(fd, link); /* if that fails, the peer never moves to it */
    return true;
}

static bool admit_link(weft_tcp_iface_t *iface, const weft_visit_t *visit, uint64_t peer_tick)
{
    weft_ip_t ip = weft_ip_of(&visit->from.any);
    weft_tcp_link_t *link;
    uint64_t number;

    if (weft_random(&number, sizeof(number)) < 0 || !(link = weft_tcp_link_new(iface)))
        return false;
    weft_hash_add(&iface->by_number, &link->by_number, number | 1);
    weft_ip_place(&ip, ntohs(visit->from.v4.sin_port), link->place);
    if (answer(visit->fd, link) && weft_tcp_link_connected(link, visit->fd, peer_tick) == 0)
        return true;
    weft_tcp_link_free(link); /* safe here, since the worker has never seen it */
    return false;
}

static const char *admit(weft_door_t *door, const weft_visit_t *visit)
{
    weft_tcp_iface_t *iface = weft_container_of(door, weft_tcp_iface_t, door);
    weft_tcp_terms_t terms;

    if (!weft_tcp_handshake_valid(visit->greeting, iface->secrets.token, &terms))
        return "it did not present this worker's token";
    if (terms.link ? admit_second(iface, visit->fd, terms.link)
                   : admit_link(iface, visit, terms.tick))
        return NULL;
    return "it could not be answered";
}

static size_t measure(const uint8_t *greeting, size_t have)
{
    (void)greeting, (void)have;
    return WEFT_TCP_HANDSHAKE;
}

int weft_tcp_listen(weft_tcp_iface_t *iface)
{
    static const weft_door_kind_t kind = {"tcp", WEFT_TCP_HANDSHAKE, measure, admit};
    const weft_tcp_device_t *device = iface->device;
    weft_ip_t ip = weft_ip_offer_wildcard(&device->offer, &device->loopback);
    weft_ip_sockaddr_t address;

    weft_ip_sockaddr(&ip, 0, &address);
    return weft_door_open(&iface->door, iface->env, &kind, &address, &device->offer);
}
