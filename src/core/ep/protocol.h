/*
 * What a protocol is to the endpoint layer, which walks a table of these and names none of them.
 *
 * To add one, write its file, give its messages ids that are free, and add its row to core/table.c.
 */
#ifndef WEFT_CORE_PROTOCOL_H
#define WEFT_CORE_PROTOCOL_H

#include <endian.h>

#include <weft/transport.h>

/* When an endpoint takes a message. One that is merely too late is dropped; any other ends it. */
enum {
    WEFT_IN_HANDSHAKE = 1 << 0,
    WEFT_WHILE_OPEN = 1 << 1,
    WEFT_WHILE_CLOSING = 1 << 2,
    WEFT_CONNECTED = WEFT_WHILE_OPEN | WEFT_WHILE_CLOSING,
    /* The background thread may handle it, unless its `waits` objects. It must then leave the
     * application's code to chores. */
    WEFT_IN_BACKGROUND = 1 << 3,
    WEFT_ALWAYS = WEFT_CONNECTED | WEFT_IN_BACKGROUND,
    WEFT_CASUAL = 1 << 4,   /* its sender does not wait for it to be handled */
    WEFT_ON_SIDES = 1 << 5, /* a side endpoint takes it, on whichever thread polls */
    /* It is not one of the lane's numbered segments, and never waits behind those. */
    WEFT_UNNUMBERED = 1 << 6 | WEFT_ALWAYS,
};

/* One kind of segment. */
typedef struct weft_message {
    uint32_t id;
    uint32_t when;
    weft_am_handler_t handle;
    /* Where `handle` would copy such a segment to, for a direct receive; or NULL. Only that
     * segment, or the end of the endpoint's links, may change the place. May be NULL. */
    void *(*place)(weft_ep_t *ep, size_t length);
    /* Says whether handling it would take a callback of the application's buffer. May be NULL. */
    bool (*waits)(weft_ep_t *ep, const void *data, size_t length);
    /* For that thread, if `handle` runs callbacks itself. Its `arg` is the id. May be NULL. */
    weft_am_handler_t handle_in_background;
} weft_message_t;

/* The moments of a worker's life, and of an endpoint's, in their order. */
typedef enum weft_worker_moment {
    WEFT_WORKER_MADE,
    WEFT_WORKER_STOPPING, /* complete what belongs to no endpoint, in a task */
    WEFT_WORKER_FREED,
    WEFT_WORKER_MOMENTS,
} weft_worker_moment_t;

typedef enum weft_ep_moment {
    WEFT_EP_MADE,
    WEFT_EP_OPENED, /* run no callback */
    WEFT_EP_LANES,  /* any number of times: one of its lanes has come, gone or moved */
    WEFT_EP_TICK,   /* a few times a second, while its bond waits for the peer */
    WEFT_EP_LET_GO, /* the application has closed it; this may also come after the next two */
    WEFT_EP_ENDING, /* it has failed or been closed, perhaps inside any call: run no callback */
    WEFT_EP_SILENT, /* its links are gone, so nobody touches its buffers: complete its operations */
    WEFT_EP_FREED,  /* the last row hears this first */
    WEFT_EP_MOMENTS,
} weft_ep_moment_t;

/* Any member may be left out. */
typedef struct weft_protocol {
    const weft_message_t *messages; /* up to one without a handler */
    size_t worker_size, ep_size;    /* of its state, which starts as zeros */
    void (*on_worker[WEFT_WORKER_MOMENTS])(weft_worker_t *worker);
    void (*on_ep[WEFT_EP_MOMENTS])(weft_ep_t *ep);
    /* Says whether an orderly close must wait. It calls weft_ep_settle() when that may change. */
    bool (*is_busy)(weft_ep_t *ep);
    /* Says whether, short of that, it waits for the peer, whose death must then be noticed soon. */
    bool (*awaits)(weft_ep_t *ep);

    size_t worker_offset, ep_offset; /* of that state; the table sets them */
} weft_protocol_t;

/* How an endpoint gets its links. */
typedef struct weft_connector {
    void (*connect)(weft_ep_t *ep);
    void (*failed)(weft_ep_t *ep, int status, const char *why); /* the attempt that is under way */
    int (*pump)(weft_ep_t *ep);    /* sends what the handshake owes: 0 or -EAGAIN */
    bool (*unfold)(weft_ep_t *ep); /* makes its bond again, if there is memory */
} weft_connector_t;

typedef struct weft_protocol_table {
    weft_protocol_t *const *rows;
    size_t count;
    const weft_connector_t *connector;
    size_t worker_size, ep_size; /* with every protocol's state */
    /* A link has the first of these before it is open, then its worker's copy of the second. */
    weft_tl_handler_t in_handshake[WEFT_TL_IDS], open[WEFT_TL_IDS], closing[WEFT_TL_IDS];
    weft_tl_handler_t side[WEFT_TL_IDS], ended[WEFT_TL_IDS];
    const weft_message_t *messages[WEFT_TL_IDS];
} weft_protocol_table_t;

/* Word `index` of a segment. Numbers on the wire are little-endian. */
static inline uint64_t weft_load64(const void *data, size_t index)
{
    uint64_t word;

    memcpy(&word, (const uint8_t *)data + 8 * index, 8);
    return le64toh(word);
}

#endif
