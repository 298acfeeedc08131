/*
 * A bond's flights: the operations that a card has taken, and is not known to have finished.
 *
 * A card finishes a link's operations in order. So a flight that has no completion, such as that of
 * a short put, lands with the next one that has. Those that are left when the link has gone are
 * repeated by proto/repair.c, or fail alone.
 */
#ifndef WEFT_CORE_FLIGHT_H
#define WEFT_CORE_FLIGHT_H

#include "core/ep/bond.h"

typedef enum weft_flight_kind {
    WEFT_FLIGHT_SEND, /* in place */
    WEFT_FLIGHT_PUT,
    WEFT_FLIGHT_GET,
    WEFT_FLIGHT_ATOMIC,
    WEFT_FLIGHT_FLUSH,
    WEFT_FLIGHT_FENCE,
} weft_flight_kind_t;

typedef struct weft_flight {
    weft_list_t node;
    weft_bond_t *bond;
    weft_tl_completion_t landing;     /* what the transport is given */
    weft_tl_completion_t *completion; /* the operation's own, or NULL */
    weft_flight_kind_t kind;
    bool repeatable;
    bool owns;       /* `local` is on the heap */
    uint64_t number; /* of the lane's next segment */
    void *local;
    size_t length;
    uint64_t region, address;
    union {
        struct {
            weft_atomic_t atomic;
            uint64_t earlier_atomics;
        };
        uint8_t bytes[WEFT_SHORT_COPY]; /* of a short put */
    };
} weft_flight_t;

/* Puts flights in front of the operations that a transport does in its own time. */
void weft_flights_wrap(weft_tl_ops_t *ops);

/* Has the flights land that no completion would follow. */
void weft_flights_prompt(weft_bond_t *bond);

/* After weft_journal_stop(): hands the journal what was sent in place. */
void weft_flights_save(weft_bond_t *bond);

/* The link has gone, and this is what it knew of the atomics. */
void weft_flights_strand(weft_bond_t *bond, uint64_t atomics_done, bool rest_undone);

/* The oldest stranded flight that has to be repeated, or NULL. It ends those before that one. */
weft_flight_t *weft_flights_next(weft_bond_t *bond);

/* Completes the operation, or leaves a failure to the next flush if it has been reported done. */
void weft_flight_end(weft_flight_t *flight, int status);

/* Ends the stranded flushes whose segments the peer has confirmed. */
void weft_flights_confirm(weft_bond_t *bond);

/* Ends all those of an endpoint that has ended. */
void weft_flights_fail(weft_ep_t *ep);

/* Frees those that a worker keeps for later. */
void weft_flights_free(weft_worker_t *worker);

#endif
