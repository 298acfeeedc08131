/*
 * Receives and sends UDP over IPv4 at the rate of the line, past the kernel where a card allows it.
 *
 * A capture or a sender needs no context, and belongs to one thread at a time. In a child of
 * fork(), it may only be closed, which does nothing. Errors and size-first structs are as in
 * weft.h. WEFT_CAPTURE names the back end: mlx5, verbs or socket.
 */
#ifndef WEFT_CAPTURE_H
#define WEFT_CAPTURE_H

#include <netinet/in.h>

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_capture weft_capture_t;
typedef struct weft_capture_sender weft_capture_sender_t;

/* ---- Receiving ---- */

/* Flags of a capture. */
enum {
    /*
     * Lets the socket back end take a train of datagrams from the kernel as one, which is several
     * times as fast. There, `frame` is then NULL, a train shares one timestamp, and a lost train
     * counts as one drop. The other back ends ignore it.
     */
    WEFT_CAPTURE_COALESCE = 1 << 0,
};

typedef struct weft_capture_params {
    size_t size;
    const char *interface; /* its IPv4 address */
    /* "GROUP:PORT" or "ADDRESS:PORT", or ":PORT" for the address above; NULL ends the list. */
    const char *const *endpoints;
    const char *const *settings; /* as in weft_params_t */
    size_t buffer_size;          /* for packets that wait or are held; 0 for up to 16 MiB */
    uint32_t max_payload;        /* longer ones count as malformed; 0 for 9,000 bytes */
    uint32_t flags;
} weft_capture_params_t;

/* Addresses and ports are in network byte order. It comes in arrays, so it will never grow. */
typedef struct weft_packet {
    const uint8_t *payload;
    const uint8_t *frame; /* from the Ethernet header on, without the CRC */
    uint64_t timestamp;   /* of its arrival, in nanoseconds since 1970 */
    uint32_t length;      /* of the payload */
    uint32_t frame_length;
    struct in_addr source, destination;
    in_port_t source_port, destination_port;
    uint32_t internal;
} weft_packet_t;

#define WEFT_DROPS_UNKNOWN UINT64_MAX

/* Its texts last as long as the capture. */
typedef struct weft_capture_info {
    size_t size;
    const char *backend;
    const char *device; /* "mlx5_0:1", or for sockets the interface's name */
    const char *why;    /* it was chosen: what stood in the way of each better one */
    size_t buffer_size;
    uint64_t packets;   /* handed to the application */
    uint64_t bytes;     /* of their payloads */
    uint64_t dropped;   /* for want of room; WEFT_DROPS_UNKNOWN if the card cannot count */
    uint64_t malformed; /* skipped: truncated, fragmented, too long, or with false lengths */
} weft_capture_info_t;

/* Opens a capture. It joins the groups, and packets are kept from the moment that it returns. */
int weft_capture_open(const weft_capture_params_t *params, weft_capture_t **capture);

/* Closes a capture. It leaves the groups, and takes back the packets that are still held. */
void weft_capture_close(weft_capture_t *capture);

/*
 * Takes a batch of packets. It describes up to `max`, returns how many, and never waits. Those for
 * one endpoint come in the order of their arrival. Their bytes stay in place until they are
 * released. Once the card has failed, it returns that error for good.
 */
int weft_capture_receive(weft_capture_t *capture, weft_packet_t *packets, size_t max);

/*
 * Gives packets back. Any order and grouping will do, and the structs may be copies. Release each
 * once: a second time is not always noticed, and can free the room of a packet that is still held.
 */
int weft_capture_release(weft_capture_t *capture, const weft_packet_t *packets, size_t count);

/*
 * Returns a descriptor to sleep on. For poll or epoll, it turns readable when an armed capture has
 * work. It belongs to the capture: do not read or close it.
 */
int weft_capture_fd(weft_capture_t *capture);

/*
 * Prepares to sleep on the descriptor. Returns 0 if it is safe to sleep; -EBUSY if there is work,
 * so receive and try again; or -ENOBUFS if nothing can arrive until packets are released.
 */
int weft_capture_arm(weft_capture_t *capture);

/*
 * Reports a capture's back end and counters. It asks the card or the kernel for the drops, so it is
 * not for every batch.
 */
int weft_capture_query(weft_capture_t *capture, weft_capture_info_t *info);

/* ---- Sending ---- */

typedef struct weft_capture_sender_params {
    size_t size;
    const char *interface;        /* its IPv4 address */
    const char *const *endpoints; /* the destinations, written as for a capture */
    const char *const *settings;
    uint64_t rate;       /* bits of payload a second, for all destinations; 0 for no limit */
    uint32_t burst;      /* the bytes that leave back to back; 0 for those of 100 microseconds */
    uint16_t ttl;        /* 0 for 1 to groups, and 64 to hosts */
    uint16_t local_port; /* in host byte order, unlike a packet's ports; 0 for any */
} weft_capture_sender_params_t;

typedef struct weft_capture_sender_info {
    size_t size;
    const char *backend, *device, *why; /* as for a capture */
    size_t max_payload;
    uint64_t packets, bytes;
} weft_capture_sender_info_t;

/* Opens a paced sender. It chooses its back end as a capture does. */
int weft_capture_sender_open(const weft_capture_sender_params_t *params,
                             weft_capture_sender_t **sender);

/*
 * Closes a sender. It waits, for up to WEFT_CLOSE_TIMEOUT, until all has left. An error means that
 * some may not have; the sender is gone even then.
 */
int weft_capture_sender_close(weft_capture_sender_t *sender);

/*
 * Sends a batch of datagrams. Each of `count` payloads goes to the endpoint of that index, and the
 * call sleeps as the rate demands. Returns how many it took, which may then be overwritten. That is
 * fewer than `count` only after a signal or an error, and if it is none, the result is -EINTR or
 * the error.
 */
int weft_capture_sender_send(weft_capture_sender_t *sender, size_t endpoint,
                             const struct iovec *payloads, size_t count);

/* Reports a sender's back end and counters. */
int weft_capture_sender_query(weft_capture_sender_t *sender, weft_capture_sender_info_t *info);

#ifdef __cplusplus
}
#endif

#endif
