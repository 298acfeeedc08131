/* Receives through kernel sockets, one for each endpoint, many messages a call. */
#include <limits.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "capture/front.h"

enum {
    BATCH = 64,
    TRAIN_BATCH = 16, /* of up to 64 KiB each, which should stay in the cache */
    HEADROOM = 64,    /* before each payload, for its headers */
    MIN_SLOTS = 16,
    MAX_SLOTS = 1 << 20,
    MAX_TRAIN_SLOTS = 1024,
    UNKNOWN_TTL = 64,
};

typedef struct inlet {
    int fd;
    uint32_t drops; /* the kernel's count as last read, which wraps */
    weft_route_t route;
} inlet_t;

/* What the kernel fills in beside a message. */
typedef struct envelope {
    struct iovec buffer;
    struct sockaddr_in source;
    uint32_t slot;
    _Alignas(struct cmsghdr)
        uint8_t control[CMSG_SPACE(sizeof(struct timespec)) + CMSG_SPACE(sizeof(int))];
} envelope_t;

typedef struct socket_receiver {
    weft_receiver_t base;
    const weft_receiver_setup_t *setup;
    bool coalesces;
    inlet_t *inlets;
    size_t inlet_count;

    /* A slot holds one message: a datagram, or a train of them. */
    uint8_t *buffer;
    size_t slot_size;
    uint32_t slots, free_count;
    uint32_t *free;
    uint32_t *holds; /* of each slot: its packets that are out */

    /* The sockets that were last found readable, and the next of them to read. */
    struct epoll_event ready[BATCH];
    int ready_count, next_ready;

    /* The messages of the last read. Those before `next` are used up, and `offset` bytes more. */
    inlet_t *inlet;
    int filled, next;
    uint32_t offset;
    struct mmsghdr messages[BATCH];
    envelope_t envelopes[BATCH];
} socket_receiver_t;

static socket_receiver_t *from(weft_receiver_t *receiver)
{
    return weft_container_of(receiver, socket_receiver_t, base);
}

/* ---- Receiving ---- */

/* Returns the number of messages. */
static int read_inlet(socket_receiver_t *self, inlet_t *inlet)
{
    uint32_t count = weft_least(self->free_count, self->coalesces ? TRAIN_BATCH : BATCH);
    int filled;

    for (uint32_t i = 0; i < count; i++) {
        envelope_t *envelope = &self->envelopes[i];

        envelope->slot = self->free[self->free_count - 1 - i];
        envelope->buffer.iov_base = self->buffer + envelope->slot * self->slot_size + HEADROOM;
        self->messages[i].msg_hdr.msg_controllen = sizeof(envelope->control);
    }
    filled = recvmmsg(inlet->fd, self->messages, count, MSG_DONTWAIT, NULL);
    if (filled < 0)
        return errno == EAGAIN || errno == EINTR
                   ? 0
                   : weft_endpoint_fail("receive on", &inlet->route.destination);
    self->inlet = inlet;
    self->filled = filled;
    self->next = 0;
    self->free_count -= (uint32_t)filled;
    return filled;
}

/* The sockets take turns, so that a busy one cannot starve the others. */
static int read_more(socket_receiver_t *self)
{
    int filled = 0;

    if (!self->free_count)
        return 0;
    if (self->inlet_count == 1)
        return read_inlet(self, self->inlets);
    if (self->next_ready >= self->ready_count) {
        self->ready_count = epoll_wait(self->setup->epoll_fd, self->ready, BATCH, 0);
        self->next_ready = 0;
    }
    while (!filled && self->next_ready < self->ready_count) {
        inlet_t *inlet = self->ready[self->next_ready++].data.ptr;

        filled = inlet ? read_inlet(self, inlet) : 0;
    }
    return filled;
}

/* Describes the next message's first datagram, whose length all but its last one share. */
static weft_packet_t open_message(socket_receiver_t *self)
{
    struct msghdr *message = &self->messages[self->next].msg_hdr;
    const envelope_t *envelope = &self->envelopes[self->next];
    weft_packet_t packet = {.payload = envelope->buffer.iov_base,
                            .length = self->messages[self->next].msg_len,
                            .source = envelope->source.sin_addr,
                            .destination = self->inlet->route.destination.sin_addr,
                            .source_port = envelope->source.sin_port,
                            .destination_port = self->inlet->route.destination.sin_port,
                            .internal = envelope->slot};
    struct timespec time = {0};

    for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
        if (at->cmsg_level == SOL_SOCKET && at->cmsg_type == SCM_TIMESTAMPNS)
            memcpy(&time, CMSG_DATA(at), sizeof(time));
        else if (at->cmsg_level == SOL_UDP && at->cmsg_type == UDP_GRO)
            memcpy(&packet.length, CMSG_DATA(at), sizeof(packet.length));
    }
    packet.timestamp = weft_nanoseconds(time);
    if (!self->coalesces) {
        uint8_t *frame = (uint8_t *)envelope->buffer.iov_base - WEFT_HEADERS_SIZE;

        self->inlet->route.source = envelope->source;
        packet.frame = frame;
        packet.frame_length =
            weft_frame_build(frame, &self->inlet->route, packet.length) + packet.length;
    }
    return packet;
}

/* Hands out up to `max` datagrams of the next message, and returns how many. */
static size_t split_message(socket_receiver_t *self, weft_packet_t *packets, size_t max)
{
    const weft_packet_t first = open_message(self);
    uint32_t total = self->messages[self->next].msg_len, offset = self->offset;
    size_t count = 0;

    do {
        uint32_t length = weft_least(first.length, total - offset);

        if (length > self->setup->max_payload) {
            self->base.malformed++;
        } else {
            packets[count] = first;
            packets[count].payload += offset;
            packets[count++].length = length;
            self->base.bytes += length;
        }
        offset += length;
    } while (offset < total && count < max);
    self->holds[first.internal] += count;
    self->offset = offset < total ? offset : 0;
    if (!self->offset) {
        self->next++;
        if (!self->holds[first.internal])
            self->free[self->free_count++] = first.internal;
    }
    return count;
}

static int receive(weft_receiver_t *receiver, weft_packet_t *packets, size_t max)
{
    socket_receiver_t *self = from(receiver);
    size_t count = 0;

    if (self->next == self->filled) {
        int filled = read_more(self);

        if (filled <= 0)
            return filled;
    }
    while (count < max && self->next < self->filled)
        count += split_message(self, packets + count, max - count);
    return (int)count;
}

static int release(weft_receiver_t *receiver, const weft_packet_t *packets, size_t count)
{
    socket_receiver_t *self = from(receiver);
    /* A train that is partly handed out keeps its slot. */
    uint32_t open = self->offset ? self->envelopes[self->next].slot : UINT32_MAX;

    for (size_t i = 0; i < count; i++) {
        uint32_t slot = packets[i].internal;

        if (slot >= self->slots || !self->holds[slot])
            return weft_not_held();
        if (!--self->holds[slot] && slot != open)
            self->free[self->free_count++] = slot;
    }
    return 0;
}

static int arm(weft_receiver_t *receiver)
{
    socket_receiver_t *self = from(receiver);
    struct epoll_event event;

    if (self->next < self->filled)
        return -EBUSY;
    if (!self->free_count)
        return weft_all_held();
    return epoll_wait(self->setup->epoll_fd, &event, 1, 0) > 0 ? -EBUSY : 0;
}

static int count_drops(weft_receiver_t *receiver)
{
    socket_receiver_t *self = from(receiver);

    for (inlet_t *inlet = self->inlets; inlet < self->inlets + self->inlet_count; inlet++) {
        uint32_t memory[SK_MEMINFO_VARS] = {0};
        socklen_t size = sizeof(memory);

        if (getsockopt(inlet->fd, SOL_SOCKET, SO_MEMINFO, memory, &size)) {
            receiver->dropped = WEFT_DROPS_UNKNOWN;
            return weft_endpoint_fail("count the drops of", &inlet->route.destination);
        }
        receiver->dropped += memory[SK_MEMINFO_DROPS] - inlet->drops;
        inlet->drops = memory[SK_MEMINFO_DROPS];
    }
    return 0;
}

/* ---- Opening ---- */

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

static int open_inlet(socket_receiver_t *self, const struct sockaddr_in *endpoint, size_t wanted)
{
    const weft_site_t *site = self->setup->site;
    inlet_t *inlet = &self->inlets[self->inlet_count];
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = inlet};
    bool group = weft_is_group(endpoint->sin_addr);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return weft_endpoint_fail("make a socket for", endpoint);
    self->inlet_count++;
    *inlet = (inlet_t){.fd = fd, .route = {.ttl = UNKNOWN_TTL, .destination = *endpoint}};
    if (group)
        weft_group_mac(endpoint->sin_addr, inlet->route.destination_mac);
    else
        memcpy(inlet->route.destination_mac, site->mac, WEFT_MAC_SIZE);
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
    self->inlets = calloc(self->setup->site->count, sizeof(*self->inlets));
    if (!self->buffer || !self->free || !self->holds || !self->inlets)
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

    for (size_t i = 0; i < self->inlet_count; i++)
        close(self->inlets[i].fd);
    if (self->buffer)
        munmap(self->buffer, self->slots * self->slot_size);
    free(self->inlets);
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
    self->base = (weft_receiver_t){.receive = receive,
                                   .release = release,
                                   .arm = arm,
                                   .count_drops = count_drops,
                                   .close = close_receiver};
    snprintf(self->base.device, sizeof(self->base.device), "%s", setup->site->name);
    self->setup = setup;
    self->coalesces = setup->flags & WEFT_CAPTURE_COALESCE;
    *result = &self->base;
    status = make_slots(self, wanted);
    for (size_t i = 0; i < setup->site->count && !status; i++)
        status = open_inlet(self, &setup->site->endpoints[i], wanted);
    if (!status && self->base.buffer_size < wanted)
        weft_log(setup->buffer_size ? WEFT_LOG_WARN : WEFT_LOG_INFO,
                 "a socket may queue only %zu bytes, not %zu (raise net.core.rmem_max)",
                 self->base.buffer_size, wanted);
    return status;
}
