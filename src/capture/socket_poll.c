/* Reads a capture's sockets, many messages a call, and describes their datagrams. */
#include <linux/sock_diag.h>

#include "capture/socket_state.h"

static inline void load(socket_receiver_t *self, int index, uint32_t slot)
{
    envelope_t *envelope = &self->envelopes[index];

    envelope->slot = slot;
    envelope->buffer.iov_base = self->buffer + slot * self->slot_size + HEADROOM;
    self->messages[index].msg_hdr.msg_controllen = sizeof(envelope->control);
}

/* Gives slots to the envelopes that were used, and leaves the rest, so that a poll costs little. */
static void reload(socket_receiver_t *self)
{
    const int batch = self->coalesces ? TRAIN_BATCH : BATCH, used = self->filled;
    uint32_t free_count = self->free_count;
    int next = 0, loaded = self->loaded;

    while (next < used && free_count)
        load(self, next++, self->free[--free_count]);
    while (next < used && loaded > used) /* one read takes a row without gaps */
        load(self, next++, self->envelopes[--loaded].slot);
    if (next < used)
        loaded = next;
    while (loaded < batch && free_count)
        load(self, loaded++, self->free[--free_count]);
    self->free_count = free_count;
    self->loaded = loaded;
    self->filled = self->next = 0;
}

/* Returns the number of messages. */
static int read_socket(socket_receiver_t *self, udp_socket_t *sock)
{
    int filled = recvmmsg(sock->fd, self->messages, (unsigned)self->loaded, MSG_DONTWAIT, NULL);

    if (filled < 0)
        return errno == EAGAIN || errno == EINTR
                   ? 0
                   : weft_endpoint_fail("receive on", &sock->route.destination);
    self->sock = sock;
    self->filled = filled;
    return filled;
}

/* The sockets take turns, so that a busy one cannot starve the others. */
static int read_more(socket_receiver_t *self)
{
    int filled = 0;

    reload(self);
    if (!self->loaded)
        return 0;
    if (self->socket_count == 1)
        return read_socket(self, self->sockets);
    if (self->next_ready >= self->ready_count) {
        self->ready_count = epoll_wait(self->setup->epoll_fd, self->ready, BATCH, 0);
        self->next_ready = 0;
    }
    while (!filled && self->next_ready < self->ready_count) {
        udp_socket_t *sock = self->ready[self->next_ready++].data.ptr;

        filled = sock ? read_socket(self, sock) : 0;
    }
    return filled;
}

static void build_headers(udp_socket_t *sock, const struct sockaddr_in *source, uint32_t length)
{
    sock->route.source = *source;
    sock->length = length;
    weft_frame_build(sock->headers, &sock->route, length);
}

/* Describes a datagram that came alone. Its one control message is its time. */
static inline void describe(udp_socket_t *sock, const envelope_t *envelope, uint32_t length,
                            weft_packet_t *packet)
{
    uint8_t *frame = (uint8_t *)envelope->buffer.iov_base - WEFT_HEADERS_SIZE;
    struct timespec time;

    if (length != sock->length || envelope->source.sin_port != sock->route.source.sin_port ||
        envelope->source.sin_addr.s_addr != sock->route.source.sin_addr.s_addr)
        build_headers(sock, &envelope->source, length);
    memcpy(frame, sock->headers, WEFT_HEADERS_SIZE);
    memcpy(&time, envelope->control + CMSG_LEN(0), sizeof(time));
    packet->payload = frame + WEFT_HEADERS_SIZE;
    packet->frame = frame;
    packet->timestamp = weft_nanoseconds(time);
    packet->length = length;
    packet->frame_length = WEFT_HEADERS_SIZE + length;
    packet->internal = envelope->slot;
    weft_take_addresses(sock->headers + WEFT_ETHERNET_SIZE,
                        sock->headers + WEFT_ETHERNET_SIZE + WEFT_IP_SIZE, packet);
}

/* Hands out up to `max` messages that are one datagram each, and returns how many. */
static size_t take_datagrams(socket_receiver_t *self, weft_packet_t *packets, size_t max)
{
    const uint32_t max_payload = self->setup->max_payload;
    const size_t first = (size_t)self->next, end = weft_least((size_t)self->filled, first + max);
    udp_socket_t *sock = self->sock;
    weft_packet_t *packet = packets;

    for (size_t i = first; i < end; i++) {
        const envelope_t *envelope = &self->envelopes[i];
        uint32_t length = self->messages[i].msg_len;

        if (length > max_payload) {
            self->base.malformed++;
            self->free[self->free_count++] = envelope->slot;
            continue;
        }
        self->holds[envelope->slot] = 1;
        self->base.bytes += length;
        describe(sock, envelope, length, packet++);
    }
    self->next = (int)end;
    return (size_t)(packet - packets);
}

/* Describes the next message's first datagram, whose length all but its last one share. */
static weft_packet_t open_message(socket_receiver_t *self)
{
    struct msghdr *message = &self->messages[self->next].msg_hdr;
    const envelope_t *envelope = &self->envelopes[self->next];
    weft_packet_t packet = {.payload = envelope->buffer.iov_base,
                            .length = self->messages[self->next].msg_len,
                            .source = envelope->source.sin_addr,
                            .destination = self->sock->route.destination.sin_addr,
                            .source_port = envelope->source.sin_port,
                            .destination_port = self->sock->route.destination.sin_port,
                            .internal = envelope->slot};
    struct timespec time = {0};

    for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
        if (at->cmsg_level == SOL_SOCKET && at->cmsg_type == SCM_TIMESTAMPNS)
            memcpy(&time, CMSG_DATA(at), sizeof(time));
        else if (at->cmsg_level == SOL_UDP && at->cmsg_type == UDP_GRO)
            memcpy(&packet.length, CMSG_DATA(at), sizeof(packet.length));
    }
    packet.timestamp = weft_nanoseconds(time);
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

int weft_socket_receive(weft_receiver_t *receiver, weft_packet_t *packets, size_t max)
{
    socket_receiver_t *self = from(receiver);
    size_t count = 0;

    if (self->next == self->filled) {
        int filled = read_more(self);

        if (filled <= 0)
            return filled;
    }
    while (count < max && self->next < self->filled)
        count += self->coalesces ? split_message(self, packets + count, max - count)
                                 : take_datagrams(self, packets + count, max - count);
    return (int)count;
}

int weft_socket_release(weft_receiver_t *receiver, const weft_packet_t *packets, size_t count)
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

int weft_socket_arm(weft_receiver_t *receiver)
{
    socket_receiver_t *self = from(receiver);
    struct epoll_event event;

    if (self->next < self->filled)
        return -EBUSY;
    if (!self->free_count && self->loaded == self->filled)
        return weft_all_held();
    return epoll_wait(self->setup->epoll_fd, &event, 1, 0) > 0 ? -EBUSY : 0;
}

int weft_socket_count_drops(weft_receiver_t *receiver)
{
    socket_receiver_t *self = from(receiver);

    for (udp_socket_t *sock = self->sockets; sock < self->sockets + self->socket_count; sock++) {
        uint32_t memory[SK_MEMINFO_VARS] = {0};
        socklen_t size = sizeof(memory);

        if (getsockopt(sock->fd, SOL_SOCKET, SO_MEMINFO, memory, &size)) {
            receiver->dropped = WEFT_DROPS_UNKNOWN;
            return weft_endpoint_fail("count the drops of", &sock->route.destination);
        }
        receiver->dropped += memory[SK_MEMINFO_DROPS] - sock->drops;
        sock->drops = memory[SK_MEMINFO_DROPS];
    }
    return 0;
}
