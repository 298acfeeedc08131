/*
 * Chooses how a receiver on shm gets the data of a rendezvous: by reading it in place, or by having
 * it streamed through the ring. Two copies on two cores win where the cores share a cache, and the
 * kernel's one copy wins elsewhere, or if the sender is slow to answer. Processes move, so it times
 * both ways as it goes.
 */
#ifndef WEFT_CORE_READ_CHOICE_H
#define WEFT_CORE_READ_CHOICE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct weft_read_choice {
    float cost[2]; /* nanoseconds for a byte, when read and when streamed; 0 if unknown */
    bool streams;
    uint32_t count;    /* of the choices since the messages changed in length */
    uint32_t scale;    /* the logarithm of that length */
    uint64_t streamed; /* since when the oldest stream has had the link to itself */
} weft_read_choice_t;

/* Each period has a trial of the way that seems slower. Its first message only warms the caches. */
enum { WEFT_READ_PERIOD = 128, WEFT_READ_TRIAL = 4 };

static inline bool weft_read_streams(weft_read_choice_t *choice, uint64_t length)
{
    uint32_t scale = 63 - (uint32_t)__builtin_clzll(length);
    uint32_t phase;

    if (scale > choice->scale + 1 || scale + 1 < choice->scale) {
        choice->cost[0] = choice->cost[1] = 0;
        choice->count = 0;
        choice->scale = scale;
    }
    phase = choice->count++ % WEFT_READ_PERIOD;
    if (phase / WEFT_READ_TRIAL == 1)
        return !choice->streams;
    choice->streams = choice->cost[1] && choice->cost[1] < choice->cost[0];
    return choice->streams;
}

/* A slow message may be bad luck, and a fast one cannot be. */
static inline void weft_read_note(weft_read_choice_t *choice, bool streamed, uint64_t length,
                                  uint64_t nanoseconds)
{
    float cost = (float)nanoseconds / (float)length, *known = &choice->cost[streamed];

    if (!*known || cost < *known)
        *known = cost;
    else
        *known += ((cost < 2 * *known ? cost : 2 * *known) - *known) / 4;
}

#endif
