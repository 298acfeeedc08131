/*
 * A short put or get, done by the region's owner if that is polling: two cache lines cost far less
 * than the kernel's copy.
 *
 * The request is a record in the ring. Its writer waits a moment for the owner to take it, and else
 * takes it back and copies by itself. So nothing waits for an owner that is busy elsewhere.
 */
#include <errno.h>

#include "shm/keys.h"

enum {
    PATIENCE = 1500, /* nanoseconds: about what the kernel's copy would take */
    GRACE = 100000,  /* for an owner that has begun */
    SPINS = 8,       /* between two looks at the clock */
    MAX_SOLOS = 255, /* go without asking after a miss; twice as many after each */
};

typedef struct favour {
    uint8_t state; /* a weft_shm_share_state_t */
    uint8_t put;
    uint16_t unused;
    uint32_t entry;
    uint64_t life, address;
    uint8_t data[];
} favour_t;

static bool change(uint8_t *state, uint8_t from, uint8_t to)
{
    /* Each side's changes pair with the other's: the data comes before them. */
    return __atomic_compare_exchange_n(state, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

/* ---- The owner ---- */

void weft_shm_grant_favour(weft_shm_link_t *link, void *record, size_t length)
{
    favour_t *favour = record;
    weft_shm_keys_t *keys =
        weft_container_of(link->tl.iface->device->memory, weft_shm_keys_t, memory);
    const weft_shm_key_entry_t *entry;
    favour_t asked;
    bool allowed;

    if (length < sizeof(*favour) || !change(&favour->state, WEFT_SHM_ASKED, WEFT_SHM_TAKEN))
        return;
    asked = *favour;
    length -= sizeof(*favour);
    pthread_mutex_lock(&keys->lock); /* which a release takes too */
    entry = asked.entry < keys->used ? &keys->table->entries[asked.entry] : NULL;
    allowed = entry && weft_shm_entry_allows(entry, asked.life,
                                             asked.put ? WEFT_ACCESS_WRITE : WEFT_ACCESS_READ,
                                             asked.address, length);
    if (allowed && asked.put)
        weft_copy((uint8_t *)(uintptr_t)asked.address, favour->data, length);
    else if (allowed)
        weft_copy(favour->data, (void *)(uintptr_t)asked.address, length);
    pthread_mutex_unlock(&keys->lock);
    __atomic_store_n(&favour->state, allowed ? WEFT_SHM_COPIED : WEFT_SHM_REFUSED,
                     __ATOMIC_RELEASE);
}

/* ---- The other side ---- */

/* The state, once it has passed this one or the time is up. */
static uint8_t await(const favour_t *favour, uint8_t last, uint64_t time)
{
    uint64_t end = 0;
    uint8_t state;

    for (uint32_t spins = 1; (state = __atomic_load_n(&favour->state, __ATOMIC_ACQUIRE)) <= last;
         spins++) {
        if (spins % SPINS)
            continue;
        if (!end)
            end = weft_now() + time;
        else if (weft_now() > end)
            break;
    }
    return state;
}

/* A released region is left to the kernel's copy, which reports it. */
static bool is_worth_asking(weft_shm_link_t *link, const weft_shm_piece_t *piece)
{
    size_t length = piece->length;

    if (link->solos) {
        link->solos--;
        return false;
    }
    return length <= WEFT_SHM_MAX_FAVOUR && link->reading &&
           __atomic_load_n(&piece->entry->life, __ATOMIC_ACQUIRE) == piece->life &&
           __atomic_load_n(&link->out->mode, __ATOMIC_RELAXED) != WEFT_SHM_COLD &&
           (weft_ring_fits(&link->writer, sizeof(favour_t) + length) ||
            weft_ring_make_room(&link->writer, sizeof(favour_t) + length));
}

int weft_shm_ask_favour(weft_shm_link_t *link, const weft_shm_piece_t *piece, bool put)
{
    favour_t *favour;
    uint8_t state;

    if (!is_worth_asking(link, piece))
        return -EAGAIN;
    favour = (favour_t *)(void *)(link->writer.at + WEFT_RING_HEADER);
    *favour = (favour_t){
        WEFT_SHM_ASKED, put,           0, (uint32_t)(piece->entry - link->table->entries),
        piece->life,    piece->address};
    if (put)
        weft_copy(favour->data, piece->local, piece->length);
    weft_ring_commit_as(&link->writer, WEFT_RING_OWN, 0, sizeof(*favour) + piece->length);
    weft_shm_notify(link);
    state = await(favour, WEFT_SHM_TAKEN, PATIENCE);
    if (state == WEFT_SHM_ASKED && change(&favour->state, WEFT_SHM_ASKED, WEFT_SHM_UNASKED)) {
        link->solos = link->last_solos =
            link->last_solos < MAX_SOLOS ? 2 * link->last_solos + 1 : MAX_SOLOS;
        return -EAGAIN;
    }
    link->last_solos /= 2;
    state = await(favour, WEFT_SHM_TAKEN, GRACE);
    if (state == WEFT_SHM_COPIED && !put)
        weft_copy(piece->local, favour->data, piece->length);
    if (state == WEFT_SHM_COPIED)
        return 0;
    return put && state <= WEFT_SHM_TAKEN ? WEFT_TL_AS_SEGMENT : -EAGAIN;
}
