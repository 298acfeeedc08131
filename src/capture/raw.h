/* What the back ends on a card share: its port, a registered buffer, and the flow rules. */
#ifndef WEFT_CAPTURE_RAW_H
#define WEFT_CAPTURE_RAW_H

#include "capture/backend.h"
#include "ib/ib.h"

typedef struct weft_raw_port {
    weft_ib_card_t *card;
    uint8_t number;
    uint8_t *buffer;
    size_t size;
    weft_tl_region_t region;
    struct ibv_comp_channel *channel;
    uint32_t events; /* taken from the channel so far */
} weft_raw_port_t;

/* One endpoint. */
typedef struct weft_rule {
    struct ibv_flow *flow;
    int member; /* the socket that holds the group, or -1 */
} weft_rule_t;

typedef struct weft_steering {
    weft_rule_t *rules;
    size_t count;
    struct ibv_counters *counters; /* NULL if the card has none */
} weft_steering_t;

/* ---- raw.c ---- */

/* Finds the Ethernet port behind the site's address, and writes its name to `device`. */
int weft_raw_open(weft_raw_port_t *port, const weft_site_t *site, char device[WEFT_DEVICE_NAME]);
/* The queues must be gone. */
void weft_raw_close(weft_raw_port_t *port);

/* The size that was asked for, or a default that fits the locked-memory limit. */
size_t weft_raw_buffer_size(const weft_receiver_setup_t *setup);
/* Warns if the card's limits have left much less than was asked for. */
void weft_raw_check_size(const weft_receiver_setup_t *setup, const weft_receiver_t *receiver);
int weft_raw_make_buffer(weft_raw_port_t *port, size_t size);

/* Adds the completion channel to a capture's descriptor. */
int weft_raw_watch_channel(const weft_raw_port_t *port, int epoll_fd);
/* Takes and acknowledges the channel's events. */
void weft_raw_take_events(weft_raw_port_t *port);

/* Makes a raw-packet QP that is ready to receive and to send. */
int weft_raw_make_qp(const weft_raw_port_t *port, struct ibv_cq *cq, struct ibv_qp_cap capacity,
                     struct ibv_qp **qp);

/* As weft_ib_fail, for a call that needs CAP_NET_RAW. */
int weft_raw_set_error(const weft_raw_port_t *port, const char *what);

static inline int weft_raw_fail(const weft_raw_port_t *port, const char *what)
{
    int status = weft_raw_set_error(port, what);

    return status < 0 ? status : -1;
}

/* ---- steer.c ---- */

/* Installs a rule for each endpoint, and joins the groups. */
int weft_steering_open(weft_steering_t *steering, const weft_raw_port_t *port,
                       const weft_site_t *site, struct ibv_qp *qp);
void weft_steering_close(weft_steering_t *steering);

/*
 * Sets the receiver's drops to the frames that matched a rule, less those that `count_completed`
 * then finds: all that the card has ever completed, whether they have been received or not.
 */
int weft_steering_count_drops(const weft_steering_t *steering, const weft_raw_port_t *port,
                              weft_receiver_t *receiver,
                              uint64_t (*count_completed)(weft_receiver_t *receiver));

/* ---- raw_send.c ---- */

int weft_raw_open_transmitter(const weft_transmitter_setup_t *setup, weft_transmitter_t **result);

#endif
