/* What scale.c asks of a library: workers that send each other numbers as active messages. */
#ifndef BENCH_SCALE_H
#define BENCH_SCALE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SCALE_GREETING, SCALE_ANSWER, SCALE_MAX_ADDRESS = 1024 };

/* ---- scale_weft.c or scale_ucx.c ---- */

void *scale_open(void);
size_t scale_address(void *worker, const void **address);
int scale_fd(void *worker);

/* Makes progress, and says whether the caller may now sleep on the descriptor. */
bool scale_poll(void *worker);

/* Returns an endpoint. `name` stands for it in scale_on_failure(). */
void *scale_connect(void *worker, const void *address, size_t length, void *name);
void scale_send(void *ep, uint32_t id, uint64_t value);

/* ---- scale.c ---- */

/* `from` is set for a greeting. */
void scale_on_message(void *from, const void *data, size_t length);
void scale_on_failure(void *name, const char *why);

#endif
