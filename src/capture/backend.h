/* What a capture and a sender ask of a back end. */
#ifndef WEFT_CAPTURE_BACKEND_H
#define WEFT_CAPTURE_BACKEND_H

#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include <weft/tl/async.h>
#include <weft/tl/env.h>
#include <weft/tl/log.h>

#include "capture/frame.h"

enum {
    WEFT_BACKEND_ABI = 2,
    WEFT_DEFAULT_BUFFER = 16 << 20,
    WEFT_DEVICE_NAME = 72,
};

/* The interface, and the endpoints that are used through it. */
typedef struct weft_site {
    weft_env_t *env;
    struct in_addr address;
    char text[INET_ADDRSTRLEN];
    char name[IF_NAMESIZE];
    int index;
    uint8_t mac[WEFT_MAC_SIZE];
    uint16_t vlan; /* 0 unless it is a VLAN interface */
    uint32_t mtu;
    struct sockaddr_in *endpoints;
    size_t count;
} weft_site_t;

typedef struct weft_receiver_setup {
    const weft_site_t *site;
    size_t buffer_size; /* or 0 */
    uint32_t max_payload, flags;
    int epoll_fd; /* for the descriptors that wake a sleeper; any other in it has no data */
} weft_receiver_setup_t;

/* The calls are those of capture.h, with their arguments checked. */
typedef struct weft_receiver weft_receiver_t;
struct weft_receiver {
    int (*receive)(weft_receiver_t *receiver, weft_packet_t *packets, size_t max);
    int (*release)(weft_receiver_t *receiver, const weft_packet_t *packets, size_t count);
    int (*arm)(weft_receiver_t *receiver);
    int (*count_drops)(weft_receiver_t *receiver);
    void (*close)(weft_receiver_t *receiver); /* also of one that is half open */
    uint64_t bytes, dropped, malformed;
    size_t buffer_size;
    char device[WEFT_DEVICE_NAME];
};

typedef struct weft_transmitter_setup {
    const weft_site_t *site;
    int socket; /* bound to `source`, which keeps that port from others */
    struct sockaddr_in source;
    uint8_t group_ttl, host_ttl;
} weft_transmitter_setup_t;

typedef struct weft_transmitter weft_transmitter_t;
struct weft_transmitter {
    /* Takes at least one payload, and returns how many; it waits for room. */
    int (*send)(weft_transmitter_t *transmitter, size_t endpoint, const struct iovec *payloads,
                size_t count);
    int (*close)(weft_transmitter_t *transmitter); /* also of one that is half open */
    size_t max_payload;
    char device[WEFT_DEVICE_NAME];
};

/*
 * A module weft_capture_NAME.so exports one as weft_capture_backend. The setup outlives what is
 * opened. A call that fails may leave a result behind, which the caller closes.
 */
typedef struct weft_backend {
    uint32_t abi;
    int (*open_receiver)(const weft_receiver_setup_t *setup, weft_receiver_t **result);
    int (*open_transmitter)(const weft_transmitter_setup_t *setup, weft_transmitter_t **result);
    const weft_tl_setting_t *settings; /* those that it reads, or NULL */
} weft_backend_t;

static inline size_t weft_least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t weft_clamp(size_t value, size_t low, size_t high)
{
    return value < low ? low : weft_least(value, high);
}

static inline size_t weft_whole_lines(size_t size)
{
    return (size + 63) & ~(size_t)63;
}

static inline uint64_t weft_nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static inline uint64_t weft_time_of_day(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return weft_nanoseconds(now);
}

/* Returns NULL, with the error set, if there is no memory. */
static inline uint8_t *weft_map_buffer(size_t size)
{
    void *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (buffer != MAP_FAILED)
        return buffer;
    weft_set_error("out of memory for a packet buffer of %zu bytes", size);
    return NULL;
}

static inline int weft_not_held(void)
{
    return weft_fail(-EINVAL, "a packet is released that this capture does not have out: release "
                              "each one once, and leave its `internal` as it was");
}

static inline int weft_all_held(void)
{
    return weft_fail(-ENOBUFS, "held packets take up the capture's whole buffer: release some, or "
                               "raise buffer_size");
}

/* ---- site.c ---- */

/* Fills in all but `env`. The caller frees `endpoints`, after a failure too. */
int weft_site_read(weft_site_t *site, const char *interface, const char *const *endpoints);

/* Checks that each endpoint can arrive on the interface, and is named once. */
int weft_site_check_receivable(const weft_site_t *site);

/* ---- socket.c, socket_send.c ---- */

int weft_socket_open_receiver(const weft_receiver_setup_t *setup, weft_receiver_t **result);
int weft_socket_open_transmitter(const weft_transmitter_setup_t *setup,
                                 weft_transmitter_t **result);

/* ---- join.c ---- */

/* Makes a socket a member of the endpoint's group, so that switches forward it. */
int weft_join_group(int fd, const weft_site_t *site, const struct sockaddr_in *endpoint);

/* Reports errno as "cannot VERB ADDRESS:PORT". */
int weft_endpoint_fail(const char *verb, const struct sockaddr_in *endpoint);

#endif
