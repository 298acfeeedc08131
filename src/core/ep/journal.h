/* A bond's journal: the segments that it may have to send again. */
#ifndef WEFT_CORE_JOURNAL_H
#define WEFT_CORE_JOURNAL_H

#include "core/ep/bond.h"

/* Puts the journal in front of a transport's sends, unless that can `recall` them itself. */
void weft_journal_wrap(weft_tl_ops_t *ops);

/* The `send` of such a lane whose bond may be folded. */
int weft_journal_send(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                      uint32_t flags);

/* The `send_zcopy` to go with those. */
int weft_journal_send_zcopy(weft_tl_link_t *link, uint32_t id, const void *data, size_t length,
                            uint32_t lkey, uint32_t flags, weft_tl_completion_t *completion);

/* The lane's link has all that was sent before, and is about to take new segments. */
void weft_journal_start(weft_bond_t *bond);

/* The link is about to be given up. Afterwards the journal has all that the peer may lack. */
void weft_journal_stop(weft_bond_t *bond);

/* After that: gives the entry of a segment that was sent in place its data, if it lacks it. */
void weft_journal_fill(weft_bond_t *bond, uint64_t number, struct iovec bytes);

/* The peer has so many segments. */
void weft_journal_trim(weft_bond_t *bond, uint64_t count);

/* Says whether it has every segment from this one on. */
bool weft_journal_reaches(const weft_bond_t *bond, uint64_t number);

/* Sends what follows `resent` again: 0 or -EAGAIN. */
int weft_journal_resend(weft_bond_t *bond);

/* Gives back the memory of a journal that is empty. */
void weft_journal_shrink(weft_bond_t *bond);

void weft_on_part(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
