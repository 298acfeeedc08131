/*
 * Regions, as peers on this host reach them. A key is: life (8), slot (4), and two of the owner's
 * descriptors: that of the table (4), and that of the memory (4), or all ones if it has none.
 */
#ifndef WEFT_SHM_KEYS_H
#define WEFT_SHM_KEYS_H

#include "shm/shm.h"

enum {
    WEFT_SHM_SLOTS = 8192, /* regions past this number are reached by messages */
    WEFT_SHM_HOLDERS = 8,
    WEFT_SHM_MAX_COPY = 4 << 20,    /* in one system call, which a release may have to wait for */
    WEFT_SHM_MIN_SHARED = 32 << 10, /* a shorter get is over before its owner could help */
};

typedef struct weft_shm_slot {
    _Alignas(64) uint64_t life; /* never the same twice; 0 once the region is released */
    uint64_t address, length;
    uint32_t access;
    uint32_t holders[WEFT_SHM_HOLDERS]; /* the processes that are copying now */
} weft_shm_slot_t;

struct weft_shm_table {
    uint64_t memory;
    weft_shm_slot_t slots[WEFT_SHM_SLOTS];
};

typedef struct weft_shm_keys {
    weft_tl_memory_t memory;
    uint64_t patience;
    pthread_mutex_t lock;
    weft_shm_table_t *table;
    int fd;
    uint64_t lives;
    uint32_t used, free_count;
    uint16_t free[WEFT_SHM_SLOTS];
} weft_shm_keys_t;

int weft_shm_keys_init(weft_shm_keys_t *keys, const weft_env_t *env);
void weft_shm_keys_destroy(weft_shm_keys_t *keys);

/* Marks the slot as in use, so that its release waits until the result is cleared. May be NULL. */
uint32_t *weft_shm_hold(weft_shm_slot_t *slot, uint32_t pid);

/*
 * Waits for a process's copy, which is one system call: until it changes `*word` from `busy`, or
 * exits. At the deadline it warns, and returns false.
 */
bool weft_shm_await_copy(uint32_t pid, const uint32_t *word, uint32_t busy, uint64_t deadline);

/* NULL if this process may copy to and from its peers, else why not. */
const char *weft_shm_why_no_copies(void);

int weft_shm_attach(weft_tl_link_t *tl, weft_tl_remote_t *remote);
void weft_shm_detach(weft_tl_remote_t *remote);
int weft_shm_copy(weft_shm_link_t *link, const weft_shm_piece_t *piece, bool out);
int weft_shm_put(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);
int weft_shm_get(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);

#endif
