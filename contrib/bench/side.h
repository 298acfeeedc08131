/* One worker that exchanges tagged messages with one peer, on Weft or on UCX. */
#ifndef BENCH_SIDE_H
#define BENCH_SIDE_H

#include <stddef.h>
#include <stdint.h>

enum { SIDE_WINDOW = 32, SIDE_MAX_ADDRESS = 4096, SIDE_MAX_LENGTH = 1 << 20 };

/* Every message has so many bytes, and goes from the first buffer to the second. */
extern size_t side_length;
extern char side_out[SIDE_MAX_LENGTH], side_in[SIDE_MAX_LENGTH];

typedef struct side side_t;

side_t *side_open(void);
size_t side_address(side_t *side, const void **address);
void side_connect(side_t *side, const void *address, size_t length);

/* At most SIDE_WINDOW of each may be open. */
void side_send(side_t *side);
void side_receive(side_t *side);

/* 0 if it found nothing to do. */
int side_progress(side_t *side);

/* The sends and receives that have not completed. */
uint64_t side_open_operations(const side_t *side);

#endif
