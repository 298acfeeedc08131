/*
 * A flow: one operation's buffer in GPU memory, on its way through pinned buffers or from a peer's.
 *
 * A source is fetched a few stages ahead of its reader, and a sink is written behind its writer. So
 * the copies overlap with the network. Offsets count from the start of the buffer.
 */
#ifndef WEFT_CORE_FLOW_H
#define WEFT_CORE_FLOW_H

#include "core/mem/copier.h"

enum { WEFT_FLOW_DEPTH = 3 };

typedef struct weft_stage {
    weft_pinned_t *pinned;
    size_t offset, length;
} weft_stage_t;

typedef struct weft_flow weft_flow_t;
struct weft_flow {
    /* Its owner sets these. Each batch is one more part, until `landed` has given that up. */
    weft_copier_t *copier;
    weft_tl_completion_t *completion;
    void (*landed)(weft_flow_t *flow, int status);

    /* weft_cursor_start_flow() sets these. */
    weft_gpu_t *gpu;
    bool near;
    size_t length;
    const struct iovec *pieces;
    struct iovec only_piece;

    const struct iovec *piece; /* the last that was looked at; NULL before that */
    size_t piece_offset;
    int status; /* of the first batch that failed */
    weft_stage_t stages[WEFT_FLOW_DEPTH];
    size_t count, ready; /* of those, the oldest first; a sink has at most one */
    size_t fetched;
    bool ended; /* a sink has had its last byte */
};

/* Puts its buffers back. No batch is open. */
void weft_flow_end(weft_flow_t *flow);

/* The address at an offset. It shortens `*length` to what that piece has. */
uint64_t weft_flow_address(weft_flow_t *flow, size_t offset, size_t *length);

/* ---- A source ---- */

/* Starts its first copy, if a buffer is to spare. */
void weft_flow_prefetch(weft_flow_t *flow);

/* Finds the bytes at an offset, and shortens `bytes->iov_len` to them; or -EAGAIN until `landed`.
 */
int weft_flow_read(weft_flow_t *flow, size_t offset, struct iovec *bytes);

/* All before the offset has been read. */
void weft_flow_pass(weft_flow_t *flow, size_t offset);

/* ---- A sink ---- */

/* Where weft_flow_write() would copy these bytes to, in one piece; or NULL. */
uint8_t *weft_flow_place(weft_flow_t *flow, size_t offset, size_t length);
int weft_flow_write(weft_flow_t *flow, size_t offset, const uint8_t *from, size_t length);

/* Adds copies into it, from memory that the GPU reaches, to a batch. */
void weft_flow_gather(weft_flow_t *flow, weft_batch_t *batch, size_t offset, uint64_t from,
                      size_t length);

#endif
