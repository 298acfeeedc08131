/*
 * A cursor: what is left of an operation's buffer, whatever its kind.
 *
 * Protocols see only this. They ask it for bytes in place where that saves a copy, and else have it
 * pack or unpack. It is a value, so a copy can advance, and be kept if the link took the bytes.
 */
#ifndef WEFT_CORE_BUFFER_H
#define WEFT_CORE_BUFFER_H

#include <stdbool.h>

#include "core/mem/flow.h"
#include "core/mem/gpu.h"

/* The kinds that only a cursor has. Their offsets count from the start of the buffer. */
enum {
    WEFT_CURSOR_GPU = WEFT_BUFFER_DOMAIN + 1, /* contiguous */
    WEFT_CURSOR_GPU_IOV,                      /* pieces on one GPU */
    WEFT_CURSOR_MIXED,                        /* pieces on several, or in host memory too */
};

typedef struct weft_cursor {
    size_t left;
    size_t offset; /* from the start of the buffer; of an iovec, from that of its present piece */
    uint16_t kind; /* a weft_buffer_kind_t, or one of the above */
    uint16_t any_thread; /* WEFT_ANY_THREAD was given */
    int failure;         /* of the first unpack that failed; later ones only advance */
    union {
        uint8_t *bytes;
        const struct iovec *iov; /* it is not empty, unless nothing is left */
        struct {
            weft_pack_t pack;
            weft_unpack_t unpack;
            void *arg;
        } packed;
        struct {
            const weft_domain_t *domain;
            void *context;
            uint64_t address;
        } foreign;
        struct {
            const void *start; /* its bytes, or its iovec */
            weft_gpu_t *gpu;
            weft_flow_t *flow; /* a pack or an unpack needs one, which is its operation's */
        } on_gpu;
    };
} weft_cursor_t;

static inline void weft_cursor_of_bytes(weft_cursor_t *cursor, const void *data, size_t length)
{
    cursor->left = length;
    cursor->offset = 0;
    cursor->kind = WEFT_BUFFER_BYTES;
    cursor->any_thread = false;
    cursor->failure = 0;
    cursor->bytes = (uint8_t *)data;
}

typedef enum weft_direction { WEFT_SOURCE, WEFT_SINK } weft_direction_t;

static inline bool weft_cursor_is_on_gpu(const weft_cursor_t *cursor)
{
    return __builtin_expect(cursor->kind >= WEFT_CURSOR_GPU, 0);
}

/* Makes a new cursor of bytes or of an iovec one of a GPU's kinds, if that is where it leads. */
int weft_cursor_find_gpu(weft_cursor_t *cursor, weft_context_t *context);

static inline int weft_cursor_locate(weft_cursor_t *cursor, weft_context_t *context)
{
    return weft_has_gpus(context) ? weft_cursor_find_gpu(cursor, context) : 0;
}

/* Gives a cursor on a GPU a flow, whose owner has set its own fields and zeroed the rest. */
void weft_cursor_start_flow(weft_cursor_t *cursor, weft_flow_t *flow);

/* From its lowest address to its highest, and the number of pieces. It is new, and not empty. */
weft_span_t weft_cursor_span(const weft_cursor_t *cursor, size_t *count);

/* Checks and locates a caller's buffer. One piece, or one in the host's domain, becomes bytes. */
int weft_cursor_init(weft_cursor_t *cursor, weft_context_t *context, const weft_buffer_t *buffer,
                     weft_direction_t direction);

/* The same for the buffer of a general call, whose parameters it reads into `transfer`. It
 * takes WEFT_ANY_THREAD out of the flags. */
int weft_cursor_of_transfer(weft_cursor_t *cursor, weft_context_t *context,
                            const weft_transfer_t *given, weft_transfer_t *transfer,
                            weft_direction_t direction);

void weft_cursor_advance(weft_cursor_t *cursor, size_t length);

/* Describes up to `*length` bytes in up to `count` pieces, and returns how many. It sets `*length`,
 * which is 0 for a buffer that only callbacks reach. */
size_t weft_cursor_peek(const weft_cursor_t *cursor, struct iovec *iov, size_t count,
                        size_t *length);

/* The place of the next `length` bytes if they lie in one piece of host memory; else NULL. */
uint8_t *weft_cursor_place(const weft_cursor_t *cursor, size_t length);

/* Says whether a processor can reach it. If not, only a card can, by its keys. */
bool weft_cursor_is_copyable(const weft_cursor_t *cursor);

/* Says whether it has callbacks that only the application's thread may run. */
static inline bool weft_cursor_is_bound(const weft_cursor_t *cursor)
{
    return cursor->kind > WEFT_BUFFER_IOV &&
           !(cursor->any_thread && weft_cursor_is_copyable(cursor));
}

/* Shortens `*length` to what can be packed now. From a GPU that may give -EAGAIN, or an error. */
static inline int weft_cursor_ready(const weft_cursor_t *cursor, size_t *length)
{
    struct iovec bytes = {NULL, *length};
    int status;

    if (!weft_cursor_is_on_gpu(cursor))
        return 0;
    status = weft_flow_read(cursor->on_gpu.flow, cursor->offset, &bytes);
    *length = bytes.iov_len;
    return status;
}

/* Copies the next bytes out, and advances. From a GPU, it takes only what the flow has ready. */
int weft_cursor_pack(weft_cursor_t *cursor, void *to, size_t length);

/* Copies the next bytes in, unless they are there already, and advances. */
void weft_cursor_unpack(weft_cursor_t *cursor, const void *from, size_t length);

/* 0 if every unpack has worked; else the failure, with weft_last_error() set. */
int weft_cursor_status(const weft_cursor_t *cursor);

bool weft_cursor_translates(const weft_cursor_t *cursor);

/*
 * Asks its domain for the keys of what is left. It returns the number of pieces; 0 if the domain
 * wants the rest copied; or an error. The caller has set the translation's card and queue pair.
 */
int weft_cursor_translate(const weft_cursor_t *cursor, weft_translation_t translation,
                          weft_keyed_iov_t *pieces, size_t capacity);

#endif
