/* Doorbell pages (UARs), which the application and the fabric both map. */
#ifndef SM_UAR_H
#define SM_UAR_H

#include "base/dma.h"
#include "base/loop.h"
#include "card/blueflame.h"

enum { SM_UAR_HALVES = 4 };

struct sm_qp;

/* A process's userfaultfd, through which a store to a protected page wakes the fabric. */
struct sm_waker {
    struct sm_watch watch; /* its descriptor is -1 if there is none */
    struct sm_list uars;
};

struct sm_uar {
    /* Set by the creator. */
    struct sm_card *card;
    struct sm_memory *memory;
    struct sm_waker *waker;
    uint8_t *page;

    uint64_t address; /* in the application */
    bool can_sleep;
    uint64_t last_rung;
    uint64_t sweep_at; /* when to look for the doorbells that others have hidden, or 0 */
    uint32_t qp_count;
    struct sm_blueflame halves[SM_UAR_HALVES];
    struct sm_list qps, cqs;
    struct sm_list awake_link, waker_link;
};

/* Takes over `fd`, which may be -1. */
void sm_waker_init(struct sm_waker *waker, int fd);

void sm_uar_add(struct sm_uar *uar);
void sm_uar_mapped(struct sm_uar *uar, uint64_t address);
void sm_uar_remove(struct sm_uar *uar);

/* Looks at the pages that are awake. Returns how long the fabric may then sleep. */
uint64_t sm_uars_poll(void);
/* Does all that the doorbells rung so far ask for, short of waiting. */
void sm_uars_settle(void);

/* The exchange pairs with the application's barrier between its record and its doorbell. */
static inline uint64_t sm_uar_take(_Atomic uint64_t *doorbell)
{
    return atomic_load_explicit(doorbell, memory_order_relaxed) ? atomic_exchange(doorbell, 0) : 0;
}

/* Serves the page's doorbells. Returns true if any was rung. */
bool sm_uar_serve(struct sm_uar *uar);
/* These fetch the new entries, rung or not, of one QP, and of all the page's that have records. */
void sm_uar_fetch(struct sm_qp *qp);
void sm_uar_sweep(struct sm_uar *uar);
/* Looks again at BlueFlame copies that were not whole. */
void sm_uar_review(struct sm_uar *uar);

/* The same as sm_uar_serve and sm_uar_fetch, for the QPs that have no doorbell record. */
bool sm_uar_serve_recordless(struct sm_uar *uar);
void sm_uar_search(struct sm_uar *uar, const struct sm_qp *except);

#endif
