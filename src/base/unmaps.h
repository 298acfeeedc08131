/*
 * Hears of every unmap in watched ranges, raw system calls included, through userfaultfd.
 *
 * A range can have only one userfaultfd, so the process has one monitor, whose news each listener
 * reads at its own pace. Nothing is hooked, and no page fault is ever handled.
 */
#ifndef WEFT_BASE_UNMAPS_H
#define WEFT_BASE_UNMAPS_H

#include "base/spans.h"

/* 0 if the kernel would let the monitor work; else an error that says why not. */
int weft_unmaps_probe(void);

/* Starts the monitor if need be, and gives the listener its place in the news. */
int weft_unmaps_join(uint64_t *place);
void weft_unmaps_leave(void);

/*
 * Watches all of each mapping that a range touches. Watching a part would split the mapping, and
 * the program could then not mremap() it. If one cannot be watched, it is put in `refused`.
 */
bool weft_unmaps_watch(weft_span_t span, weft_span_t *refused);

/* Ends the watch on a whole mapping, which counts as an unmap for every listener. */
void weft_unmaps_unwatch(weft_span_t mapping);

/* False while some thread is in the middle of an unmap that is not yet in the news. */
bool weft_unmaps_settled(void);

/* Takes the next range whose pages may have changed; all memory, for one who fell behind. */
bool weft_unmaps_next(uint64_t *place, weft_span_t *span);

#endif
