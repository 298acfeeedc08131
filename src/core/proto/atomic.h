/* Atomics: what their initiator and their owner share. */
#ifndef WEFT_CORE_ATOMIC_H
#define WEFT_CORE_ATOMIC_H

#include <stdbool.h>

#include <weft/weft.h>

/* Region, address, value, compare (8 each); op, width, wants a REPLY of the old value (1 each). */
enum { WEFT_ID_ATOMIC = 184 };

enum { WEFT_ATOMIC_HEAD = 35 };

bool weft_atomic_valid(const weft_atomic_t *atomic);

/* What an atomic makes of a word. */
uint64_t weft_atomic_result(const weft_atomic_t *atomic, uint64_t old);

/* Does an atomic with the processor, and returns the old value. */
uint64_t weft_atomic_apply(void *word, const weft_atomic_t *atomic);

/* weft_atomic_fetch() from inside the gate; without `old`, weft_atomic(). */
int weft_atomic_start(weft_ep_t *ep, const weft_atomic_t *atomic, void *old, uint64_t address,
                      weft_rkey_t *rkey, uint32_t flags, weft_op_t *op);

#endif
