/* What the fuzz targets share: two workers, an endpoint between them, and a region to aim at. */
#ifndef FUZZ_PAIR_H
#define FUZZ_PAIR_H

#include <stdbool.h>

#include <weft/weft.h>

#include "fuzz.h"

enum { PAIR_REGION = 70000, PAIR_OPS = 24 };

typedef struct pair {
    weft_context_t *context;
    weft_worker_t *near, *far; /* one worker, on `self` */
    weft_ep_t *ep;             /* from near to far */
    weft_ep_t *back;           /* NULL once it has failed */
    weft_mem_t *mem;
    weft_op_t ops[PAIR_OPS];
    uint8_t *buffers[PAIR_OPS]; /* each of just its operation's length, or NULL */
    size_t open;
} pair_t;

/* Does nothing to a pair that is open. */
void pair_open(pair_t *pair, const char *transports);
void pair_connect(pair_t *pair);

/* A free operation whose `arg` is a buffer of `length` bytes, or NULL. */
weft_op_t *pair_op(pair_t *pair, size_t length);
void pair_started(weft_op_t *op, int status);

/* Has the far side start a receive, a send or a get, so that there is something to answer. */
void pair_act(pair_t *pair, uint8_t action, size_t length);

/* Makes progress until there is none. */
void pair_settle(pair_t *pair);

/* Closes the connection, and requires that every operation completes once. */
void pair_disconnect(pair_t *pair);

/* With an odd first byte, the rest is XORed onto the original; else it stands for it. */
uint8_t *mutate(const void *original, size_t *length, const uint8_t *data, size_t size);

#endif
