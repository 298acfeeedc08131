/* Sends through a raw-packet QP: builds each frame in a ring of registered slots. */
#include <arpa/inet.h>
#include <net/if_arp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "capture/raw.h"

enum {
    RING_BYTES = 1 << 20,
    MAX_SLOTS = 512,
    MAX_MTU = 9978, /* a ConnectX's */
    BATCH = 32,
    NAP_MS = 10,
};

typedef struct raw_transmitter {
    weft_transmitter_t base;
    weft_raw_port_t port;
    uint64_t timeout;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    weft_route_t *routes;
    size_t slot_size, slots;
    uint64_t posted, completed;
    enum ibv_wc_status failure;
} raw_transmitter_t;

static int take_completions(raw_transmitter_t *self)
{
    struct ibv_wc done[BATCH];
    int count = ibv_poll_cq(self->cq, BATCH, done);

    if (count < 0)
        self->failure = IBV_WC_GENERAL_ERR;
    for (int i = 0; i < count && !self->failure; i++) {
        self->failure = done[i].status;
        self->completed = done[i].wr_id;
    }
    if (self->failure)
        return weft_fail(-EIO, "%s: a send has failed (%s): close the sender, and open it again",
                         self->base.device, ibv_wc_status_str(self->failure));
    return count;
}

/* Waits until at most `limit` frames are with the card. */
static int wait_for_card(raw_transmitter_t *self, uint64_t limit)
{
    struct pollfd channel = {.fd = self->port.channel->fd, .events = POLLIN};
    uint64_t start = 0;

    while (self->failure || self->posted - self->completed > limit) {
        int count = take_completions(self);

        if (!count) {
            weft_raw_take_events(&self->port);
            ibv_req_notify_cq(self->cq, 0);
            count = take_completions(self);
        }
        if (count < 0)
            return count;
        if (count)
            continue;
        start = start ? start : weft_now();
        if (weft_now() - start > self->timeout)
            return weft_fail(
                -ETIMEDOUT,
                "%s: frames have not left within WEFT_CLOSE_TIMEOUT (is the link paused?)",
                self->base.device);
        poll(&channel, 1, NAP_MS);
    }
    return 0;
}

static int send_some(weft_transmitter_t *transmitter, size_t endpoint, const struct iovec *payloads,
                     size_t count)
{
    raw_transmitter_t *self = weft_container_of(transmitter, raw_transmitter_t, base);
    struct ibv_send_wr requests[BATCH], *refused;
    struct ibv_sge pieces[BATCH];
    int status;

    count = weft_least(count, BATCH);
    status = wait_for_card(self, self->slots - count);
    if (status)
        return status;
    for (size_t i = 0; i < count; i++) {
        uint8_t *frame = self->port.buffer + (self->posted + i) % self->slots * self->slot_size;
        uint32_t length = payloads[i].iov_len;
        uint32_t headers = weft_frame_build(frame, &self->routes[endpoint], length);
        bool last = i + 1 == count;

        if (length)
            memcpy(frame + headers, payloads[i].iov_base, length);
        pieces[i] = (struct ibv_sge){(uintptr_t)frame, headers + length, self->port.region.lkey};
        requests[i] = (struct ibv_send_wr){.wr_id = self->posted + i + 1,
                                           .next = last ? NULL : &requests[i + 1],
                                           .sg_list = &pieces[i],
                                           .num_sge = 1,
                                           .opcode = IBV_WR_SEND,
                                           .send_flags = last ? IBV_SEND_SIGNALED : 0};
    }
    errno = ibv_post_send(self->qp, requests, &refused);
    if (errno) {
        self->failure = IBV_WC_GENERAL_ERR;
        return weft_ib_fail(self->port.card, "post a send");
    }
    self->posted += count;
    return (int)count;
}

/* A host must be in the kernel's neighbour table, since we speak no ARP. */
static int find_mac(const weft_transmitter_setup_t *setup, weft_route_t *route)
{
    struct in_addr address = route->destination.sin_addr;
    struct arpreq neighbour = {0};
    char text[INET_ADDRSTRLEN];

    if (weft_is_group(address)) {
        weft_group_mac(address, route->destination_mac);
        return 0;
    }
    memcpy(&neighbour.arp_pa, &route->destination, sizeof(route->destination));
    memcpy(neighbour.arp_dev, setup->site->name, IF_NAMESIZE);
    if (ioctl(setup->socket, SIOCGARP, &neighbour) == 0 && (neighbour.arp_flags & ATF_COM)) {
        memcpy(route->destination_mac, neighbour.arp_ha.sa_data, WEFT_MAC_SIZE);
        return 0;
    }
    if (address.s_addr == setup->site->address.s_addr) {
        memcpy(route->destination_mac, setup->site->mac, WEFT_MAC_SIZE);
        return 0;
    }
    return weft_fail(-EHOSTUNREACH,
                     "the MAC address of %s is not known on %s (ping it first; a host behind a "
                     "router needs sockets)",
                     inet_ntop(AF_INET, &address, text, sizeof(text)), setup->site->name);
}

static int find_routes(raw_transmitter_t *self, const weft_transmitter_setup_t *setup)
{
    const weft_site_t *site = setup->site;
    int status = 0;

    self->routes = calloc(site->count, sizeof(*self->routes));
    if (!self->routes)
        return weft_fail(-ENOMEM, "out of memory for %zu endpoints", site->count);
    for (size_t i = 0; i < site->count && !status; i++) {
        bool group = weft_is_group(site->endpoints[i].sin_addr);

        self->routes[i] = (weft_route_t){.vlan = site->vlan,
                                         .ttl = group ? setup->group_ttl : setup->host_ttl,
                                         .source = setup->source,
                                         .destination = site->endpoints[i]};
        memcpy(self->routes[i].source_mac, site->mac, WEFT_MAC_SIZE);
        status = find_mac(setup, &self->routes[i]);
    }
    return status;
}

static int make_queue(raw_transmitter_t *self, const weft_site_t *site)
{
    weft_raw_port_t *port = &self->port;
    size_t mtu = weft_least(site->mtu, MAX_MTU);
    struct ibv_qp_cap capacity = {.max_send_sge = 1};
    int status;

    self->base.max_payload = mtu - WEFT_IP_SIZE - WEFT_UDP_SIZE;
    self->slot_size = weft_whole_lines(WEFT_ETHERNET_SIZE + WEFT_VLAN_SIZE + mtu);
    self->slots = weft_least(RING_BYTES / self->slot_size, MAX_SLOTS);
    capacity.max_send_wr = self->slots;
    self->cq = ibv_create_cq(port->card->verbs, (int)self->slots, NULL, port->channel, 0);
    if (!self->cq)
        return weft_ib_fail(port->card, "make a completion queue");
    status = weft_raw_make_qp(port, self->cq, capacity, &self->qp);
    return status ? status : weft_raw_make_buffer(port, self->slots * self->slot_size);
}

static int close_transmitter(weft_transmitter_t *transmitter)
{
    raw_transmitter_t *self = weft_container_of(transmitter, raw_transmitter_t, base);
    int status = 0;

    if (self->posted)
        status = wait_for_card(self, 0);
    if (self->qp)
        ibv_destroy_qp(self->qp);
    if (self->cq)
        ibv_destroy_cq(self->cq);
    weft_raw_close(&self->port);
    free(self->routes);
    free(self);
    return status;
}

int weft_raw_open_transmitter(const weft_transmitter_setup_t *setup, weft_transmitter_t **result)
{
    raw_transmitter_t *self = calloc(1, sizeof(*self));
    int status;

    if (!self)
        return weft_fail(-ENOMEM, "out of memory for a sender");
    self->base = (weft_transmitter_t){.send = send_some, .close = close_transmitter};
    self->timeout = weft_setting_number(setup->site->env, "WEFT_CLOSE_TIMEOUT");
    *result = &self->base;
    status = weft_raw_open(&self->port, setup->site, self->base.device);
    if (!status)
        status = find_routes(self, setup);
    return status ? status : make_queue(self, setup->site);
}
