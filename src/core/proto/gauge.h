/* Measures how fast a bulk lane is, from the chunks that it finishes. Times are in nanoseconds. */
#ifndef WEFT_CORE_GAUGE_H
#define WEFT_CORE_GAUGE_H

#include <stdint.h>

enum {
    WEFT_MIN_CHUNK = 32 << 10,
    WEFT_MAX_CHUNK = 4 << 20,
    WEFT_CHUNK_TIME = 2000000, /* long enough to hide its own cost, and short enough to adapt */
    WEFT_CHUNKS = 4,           /* on one lane at once */
    /* A lane that is passed over is measured again after so many times as long as that takes. */
    WEFT_GAUGE_AGE = 200,
};

typedef struct weft_gauge {
    double bytes, time; /* of its last chunks, the older counting for less */
    uint64_t finished;  /* bytes since it was last unknown */
    uint64_t quickest;  /* of any chunk, from its start to its end */
    uint64_t since;     /* when it began the oldest chunk that it has, or finished its last */
    uint64_t queued;
    uint32_t chunks;
} weft_gauge_t;

/* Bytes in a nanosecond; 0 if that is unknown. */
static inline double weft_gauge_rate(const weft_gauge_t *gauge)
{
    return gauge->finished ? gauge->bytes / gauge->time : 0;
}

/* The bytes that it probably has yet to move. */
static inline double weft_gauge_backlog(const weft_gauge_t *gauge, uint64_t now)
{
    double moved = weft_gauge_rate(gauge) * (double)(now - gauge->since);
    double most = gauge->chunks ? (double)gauge->queued / gauge->chunks : 0;

    return (double)gauge->queued - (moved < most ? moved : most);
}

/*
 * The longest chunk that it should take now, or 0. A link may let a burst through faster than it
 * can keep up, so a lane is trusted with no more than twice what it has moved.
 */
static inline uint64_t weft_gauge_room(const weft_gauge_t *gauge)
{
    uint64_t time = gauge->quickest > WEFT_CHUNK_TIME ? gauge->quickest : WEFT_CHUNK_TIME;
    uint64_t size = (uint64_t)(weft_gauge_rate(gauge) * (double)time);
    uint64_t trusted = WEFT_MIN_CHUNK + 2 * gauge->finished;

    if (gauge->chunks == WEFT_CHUNKS || gauge->queued + WEFT_MIN_CHUNK > trusted)
        return 0;
    size = size < WEFT_MIN_CHUNK ? WEFT_MIN_CHUNK : size > WEFT_MAX_CHUNK ? WEFT_MAX_CHUNK : size;
    return size < trusted - gauge->queued ? size : trusted - gauge->queued;
}

/* `busiest` is the last time at which any lane had work. */
static inline void weft_gauge_age(weft_gauge_t *gauge, uint64_t busiest)
{
    if (!gauge->chunks && busiest > gauge->since &&
        (double)(busiest - gauge->since) * weft_gauge_rate(gauge) >
            (double)WEFT_GAUGE_AGE * WEFT_MIN_CHUNK)
        *gauge = (weft_gauge_t){0};
}

static inline void weft_gauge_start(weft_gauge_t *gauge, uint64_t length, uint64_t now)
{
    if (!gauge->chunks++)
        gauge->since = now;
    gauge->queued += length;
}

static inline void weft_gauge_finish(weft_gauge_t *gauge, uint64_t length, uint64_t began,
                                     uint64_t now)
{
    gauge->bytes = gauge->bytes * 7 / 8 + (double)length;
    gauge->time = gauge->time * 7 / 8 + (double)(now - gauge->since) + 1;
    if (!gauge->finished || now - began < gauge->quickest)
        gauge->quickest = now - began;
    gauge->finished += length;
    gauge->since = now;
    gauge->queued -= length;
    gauge->chunks--;
}

static inline void weft_gauge_lose(weft_gauge_t *gauge, uint64_t length)
{
    *gauge = (weft_gauge_t){.queued = gauge->queued - length, .chunks = gauge->chunks - 1};
}

#endif
