/* Sends through a kernel socket: many messages a call, and equal payloads as one train. */
#include <netinet/udp.h>
#include <stdio.h>

#include "capture/backend.h"

enum { BATCH = 64, MAX_TRAIN = 64 /* the oldest kernels' limit */ };

typedef struct socket_transmitter {
    weft_transmitter_t base;
    const weft_transmitter_setup_t *setup;
    size_t max_in_train; /* the longest payload that may ride in one; 0 if the kernel makes none */
    struct mmsghdr messages[BATCH];
    _Alignas(struct cmsghdr) uint8_t controls[BATCH][CMSG_SPACE(sizeof(uint16_t))];
} socket_transmitter_t;

static size_t train_length(const socket_transmitter_t *self, const struct iovec *payloads,
                           size_t count)
{
    size_t size = payloads[0].iov_len, length = 1;

    if (!size || size > self->max_in_train)
        return 1;
    count = weft_least(count, weft_least(MAX_TRAIN, WEFT_MAX_PAYLOAD / size));
    while (length < count && payloads[length].iov_len == size)
        length++;
    return length;
}

static void describe(socket_transmitter_t *self, unsigned index, size_t endpoint,
                     const struct iovec *payloads, size_t length)
{
    struct msghdr *message = &self->messages[index].msg_hdr;
    struct cmsghdr *control = (void *)self->controls[index];
    uint16_t size = (uint16_t)payloads[0].iov_len;

    *message = (struct msghdr){.msg_name = &self->setup->site->endpoints[endpoint],
                               .msg_namelen = sizeof(struct sockaddr_in),
                               .msg_iov = (struct iovec *)payloads,
                               .msg_iovlen = length};
    if (length == 1)
        return;
    message->msg_control = control;
    message->msg_controllen = sizeof(self->controls[index]);
    control->cmsg_len = CMSG_LEN(sizeof(size));
    control->cmsg_level = SOL_UDP;
    control->cmsg_type = UDP_SEGMENT;
    memcpy(CMSG_DATA(control), &size, sizeof(size));
}

/* Returns how many payloads went, or -1 with errno set. */
static int try_send(socket_transmitter_t *self, size_t endpoint, const struct iovec *payloads,
                    size_t count)
{
    unsigned messages = 0;
    int sent, taken = 0;

    for (size_t at = 0, length; at < count && messages < BATCH; at += length) {
        length = train_length(self, payloads + at, count - at);
        describe(self, messages++, endpoint, payloads + at, length);
    }
    sent = sendmmsg(self->setup->socket, self->messages, messages, 0);
    for (int i = 0; i < sent; i++)
        taken += (int)self->messages[i].msg_hdr.msg_iovlen;
    return sent < 0 ? -1 : taken;
}

static int send_some(weft_transmitter_t *transmitter, size_t endpoint, const struct iovec *payloads,
                     size_t count)
{
    socket_transmitter_t *self = weft_container_of(transmitter, socket_transmitter_t, base);
    int sent = try_send(self, endpoint, payloads, count);

    /* The path has a smaller MTU than the interface, or no checksum offload. */
    if (sent < 0 && self->messages[0].msg_hdr.msg_iovlen > 1 &&
        (errno == EINVAL || errno == EMSGSIZE || errno == EIO)) {
        self->max_in_train = 0;
        sent = try_send(self, endpoint, payloads, count);
    }
    return sent < 0 ? weft_endpoint_fail("send to", &self->setup->site->endpoints[endpoint]) : sent;
}

static int close_transmitter(weft_transmitter_t *transmitter)
{
    free(weft_container_of(transmitter, socket_transmitter_t, base));
    return 0;
}

int weft_socket_open_transmitter(const weft_transmitter_setup_t *setup, weft_transmitter_t **result)
{
    const weft_site_t *site = setup->site;
    const struct ip_mreqn interface = {.imr_address = site->address, .imr_ifindex = site->index};
    const int group_ttl = setup->group_ttl, host_ttl = setup->host_ttl, none = 0;
    socket_transmitter_t *self = calloc(1, sizeof(*self));

    if (!self)
        return weft_fail(-ENOMEM, "out of memory for a sender");
    self->base = (weft_transmitter_t){
        .send = send_some, .close = close_transmitter, .max_payload = WEFT_MAX_PAYLOAD};
    snprintf(self->base.device, sizeof(self->base.device), "%s", site->name);
    self->setup = setup;
    *result = &self->base;
    if (setsockopt(setup->socket, IPPROTO_IP, IP_MULTICAST_IF, &interface, sizeof(interface)) ||
        setsockopt(setup->socket, IPPROTO_IP, IP_MULTICAST_TTL, &group_ttl, sizeof(group_ttl)) ||
        setsockopt(setup->socket, IPPROTO_IP, IP_TTL, &host_ttl, sizeof(host_ttl)))
        return weft_endpoint_fail("send from", &setup->source);
    if (setsockopt(setup->socket, SOL_UDP, UDP_SEGMENT, &none, sizeof(none)) == 0)
        self->max_in_train = site->mtu - WEFT_IP_SIZE - WEFT_UDP_SIZE;
    return 0;
}
