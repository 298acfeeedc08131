/* The state of a capture on kernel sockets, one for each endpoint. */
#ifndef WEFT_CAPTURE_SOCKET_STATE_H
#define WEFT_CAPTURE_SOCKET_STATE_H

#include <netinet/udp.h>
#include <sys/epoll.h>

#include "capture/backend.h"

enum {
    BATCH = 64,
    TRAIN_BATCH = 16, /* of up to 64 KiB each, which should stay in the cache */
    HEADROOM = 64,    /* before each payload, for its headers */
    MIN_SLOTS = 16,
    MAX_SLOTS = 1 << 20,
    MAX_TRAIN_SLOTS = 1024,
    UNKNOWN_TTL = 64,
};

typedef struct udp_socket {
    int fd;
    uint32_t drops; /* the kernel's count as last read, which wraps */
    /* The last datagram's route and length, and the headers that were built from them. */
    weft_route_t route;
    uint32_t length;
    uint8_t headers[WEFT_HEADERS_SIZE];
} udp_socket_t;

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
    udp_socket_t *sockets;
    size_t socket_count;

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
    udp_socket_t *sock;
    int filled, next;
    uint32_t offset;
    int loaded; /* the envelopes from `filled` up to this one have an empty slot */
    struct mmsghdr messages[BATCH];
    envelope_t envelopes[BATCH];
} socket_receiver_t;

static inline socket_receiver_t *from(weft_receiver_t *receiver)
{
    return weft_container_of(receiver, socket_receiver_t, base);
}

/* ---- socket_poll.c ---- */

int weft_socket_receive(weft_receiver_t *receiver, weft_packet_t *packets, size_t max);
int weft_socket_release(weft_receiver_t *receiver, const weft_packet_t *packets, size_t count);
int weft_socket_arm(weft_receiver_t *receiver);
int weft_socket_count_drops(weft_receiver_t *receiver);

#endif
