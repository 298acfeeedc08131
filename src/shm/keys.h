/*
 * Regions, as peers on this host reach them. A key is: life (8), entry of the key table (4), and
 * two of the owner's descriptors: that of the table (4), and that of the memory (4), or all ones if
 * it has none.
 */
#ifndef WEFT_SHM_KEYS_H
#define WEFT_SHM_KEYS_H

#include <errno.h>

#include "shm/shm.h"

enum {
    WEFT_SHM_KEY_ENTRIES = 8192,    /* regions past this number are reached by messages */
    WEFT_SHM_PERMITS = 8,           /* so many threads may copy to or from one region at once */
    WEFT_SHM_MAX_COPY = 4 << 20,    /* in one system call, which a release may have to wait for */
    WEFT_SHM_MAX_FAVOUR = 2048,     /* a longer one is worth a system call */
    WEFT_SHM_MIN_SHARED = 32 << 10, /* a shorter get is over before its owner could help */
};

typedef struct weft_shm_key_entry {
    _Alignas(64) uint64_t life; /* never the same twice; 0 once the region is released */
    uint64_t address, length;
    uint32_t access;
    weft_shm_permit_t permits[WEFT_SHM_PERMITS];
} weft_shm_key_entry_t;

/* An owner's check of what a peer has asked it to copy. */
static inline bool weft_shm_entry_allows(const weft_shm_key_entry_t *entry, uint64_t life,
                                         uint32_t right, uint64_t address, uint64_t length)
{
    return life && __atomic_load_n(&entry->life, __ATOMIC_SEQ_CST) == life &&
           entry->access & right && length <= entry->length &&
           address - entry->address <= entry->length - length;
}

struct weft_shm_table {
    uint64_t memory;
    weft_shm_key_entry_t entries[WEFT_SHM_KEY_ENTRIES];
};

typedef struct weft_shm_keys {
    weft_tl_memory_t memory;
    pthread_mutex_t lock;
    weft_shm_table_t *table;
    int fd;
    uint64_t lives;
    uint32_t used, free_count;
    uint16_t free[WEFT_SHM_KEY_ENTRIES];
} weft_shm_keys_t;

static inline int weft_shm_released(void)
{
    return weft_fail(-ENOKEY, "the remote key is bad, or its region has been released");
}

/* ---- keys.c ---- */

int weft_shm_keys_init(weft_shm_keys_t *keys);
void weft_shm_keys_destroy(weft_shm_keys_t *keys);

/* ---- copy.c ---- */

int weft_shm_copy(weft_shm_link_t *link, const weft_shm_piece_t *piece, bool out);

/*
 * Takes a permit for a range of the entry's region, which its release revokes. The caller then
 * checks the entry's life. NULL if none comes free.
 */
weft_shm_permit_t *weft_shm_hold(const weft_shm_link_t *link, weft_shm_key_entry_t *entry,
                                 uint64_t address, size_t length);

/* NULL if this process may copy to and from its peers, else why not. */
const char *weft_shm_why_no_copies(void);

/* ---- direct.c ---- */

int weft_shm_attach(weft_tl_link_t *tl, weft_tl_remote_t *remote);
void weft_shm_detach(weft_tl_remote_t *remote);
int weft_shm_put(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);
int weft_shm_get(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion);

#endif
