/* Sets up a capture on kernel sockets: one for each endpoint, and the slots that they fill. */
#include "capture/socket_state.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value));
}

/* Returns what the kernel grants. It doubles that, to pay for its own records. */
static size_t set_queue_size(int fd, size_t wanted)
{
    int bytes = (int)weft_least(wanted, INT_MAX / 2);
    socklen_t size = sizeof(bytes);

    if (set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, bytes))
        set_option(fd, SOL_SOCKET, SO_RCVBUF, bytes);
    return getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &size) ? 0 : (size_t)bytes / 2;
}

static int open_socket(socket_receiver_t *self, const struct sockaddr_in *endpoint, size_t wanted)
{
    const weft_site_t *site = self->setup->site;
    udp_socket_t *sock = &self->sockets[self->socket_count];
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = sock};
    bool group = weft_is_group(endpoint->sin_addr);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return weft_endpoint_fail("make a socket for", endpoint);
    self->socket_count++;
    *sock = (udp_socket_t){
        .fd = fd, .route = {.ttl = UNKNOWN_TTL, .destination = *endpoint}, .length = UINT32_MAX};
    if (group)
        weft_group_mac(endpoint->sin_addr, sock->route.destination_mac);
    else
        memcpy(sock->route.destination_mac, site->mac, WEFT_MAC_SIZE);
    self->base.buffer_size = set_queue_size(fd, wanted);
    /* A kernel that makes no trains hands over datagrams one by one, which is as good. */
    if (self->coalesces)
        set_option(fd, SOL_UDP, UDP_GRO, 1);
    /* Others may listen to a group too, and what they join on other interfaces stays out. */
    if (set_option(fd, SOL_SOCKET, SO_REUSEADDR, group) ||
        set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0) ||
        set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1) ||
        bind(fd, (const struct sockaddr *)endpoint, sizeof(*endpoint)) ||
        epoll_ctl(self->setup->epoll_fd, EPOLL_CTL_ADD, fd, &event))
        return weft_endpoint_fail("listen on", endpoint);
    return group ? weft_join_group(fd, site, endpoint) : 0;
}

static int make_slots(socket_receiver_t *self, size_t wanted)
{
    /* One byte more than is allowed shows that a datagram was too long. */
    size_t room = weft_whole_lines(self->setup->max_payload + 1);

    self->slots = weft_clamp(wanted / (HEADROOM + room), MIN_SLOTS,
                             self->coalesces ? MAX_TRAIN_SLOTS : MAX_SLOTS);
    if (self->coalesces)
        room = weft_whole_lines(UINT16_MAX);
    self->slot_size = HEADROOM + room;
    self->buffer = weft_map_buffer(self->slots * self->slot_size);
    self->free = calloc(self->slots, sizeof(*self->free));
    self->holds = calloc(self->slots, sizeof(*self->holds));
    self->sockets = calloc(self->setup->site->count, sizeof(*self->sockets));
    if (!self->buffer || !self->free || !self->holds || !self->sockets)
        return weft_fail(-ENOMEM, "out of memory for a capture's buffer of %zu bytes", wanted);
    for (uint32_t slot = self->slots; slot--;)
        self->free[self->free_count++] = slot;
    for (size_t i = 0; i < BATCH; i++) {
        envelope_t *envelope = &self->envelopes[i];

        envelope->buffer.iov_len = room;
        self->messages[i].msg_hdr = (struct msghdr){.msg_name = &envelope->source,
                                                    .msg_namelen = sizeof(envelope->source),
                                                    .msg_iov = &envelope->buffer,
                                                    .msg_iovlen = 1,
                                                    .msg_control = envelope->control};
    }
    return 0;
}

static void close_receiver(weft_receiver_t *receiver)
{
    socket_receiver_t *self = from(receiver);

    for (size_t i = 0; i < self->socket_count; i++)
        close(self->sockets[i].fd);
    if (self->buffer)
        munmap(self->buffer, self->slots * self->slot_size);
    free(self->sockets);
    free(self->holds);
    free(self->free);
    free(self);
}

int weft_socket_open_receiver(const weft_receiver_setup_t *setup, weft_receiver_t **result)
{
    size_t wanted = setup->buffer_size ? setup->buffer_size : WEFT_DEFAULT_BUFFER;
    socket_receiver_t *self = calloc(1, sizeof(*self));
    int status;

    if (!self)
        return weft_fail(-ENOMEM, "out of memory for a capture");
    self->base = (weft_receiver_t){.receive = weft_socket_receive,
                                   .release = weft_socket_release,
                                   .arm = weft_socket_arm,
                                   .count_drops = weft_socket_count_drops,
                                   .close = close_receiver};
    snprintf(self->base.device, sizeof(self->base.device), "%s", setup->site->name);
    self->setup = setup;
    self->coalesces = setup->flags & WEFT_CAPTURE_COALESCE;
    *result = &self->base;
    status = make_slots(self, wanted);
    for (size_t i = 0; i < setup->site->count && !status; i++)
        status = open_socket(self, &setup->site->endpoints[i], wanted);
    if (!status && self->base.buffer_size < wanted)
        weft_log(setup->buffer_size ? WEFT_LOG_WARN : WEFT_LOG_INFO,
                 "a socket may queue only %zu bytes, not %zu (raise net.core.rmem_max)",
                 self->base.buffer_size, wanted);
    return status;
}
