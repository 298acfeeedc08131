/*
 * A long get, shared with the owner of the data: each of the two processes copies half.
 *
 * The getter asks, copies its half, and takes the other back if the owner has not begun it. So a
 * get never waits for an owner that is busy elsewhere, only for one that is inside its copy.
 */
#include <errno.h>

#include "shm/keys.h"

enum {
    PAGE = 4096,
    SOLO_GETS = 15,       /* follow one that the owner was too busy for, since asking has a price */
    HEAD_START = 8 << 10, /* what the getter copies while the owner hears of the request */
    GRACE = 20000,        /* nanoseconds that the getter spins beyond the time of its own half */
};

static bool change(uint32_t *state, uint32_t from, uint32_t to)
{
    /* Each side's changes pair with the other's: the request and the data come before them. */
    return __atomic_compare_exchange_n(state, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static uint32_t state_of(const weft_shm_link_t *link)
{
    return __atomic_load_n(&link->in->share.state, __ATOMIC_ACQUIRE);
}

static weft_shm_keys_t *own_keys(const weft_shm_link_t *link)
{
    return weft_container_of(link->tl.iface->device->memory, weft_shm_keys_t, memory);
}

/* ---- The owner ---- */

static weft_shm_key_entry_t *own_entry(const weft_shm_link_t *link, uint32_t index)
{
    weft_shm_keys_t *keys = own_keys(link);
    weft_shm_key_entry_t *entry;

    pthread_mutex_lock(&keys->lock);
    entry = index < keys->used ? &keys->table->entries[index] : NULL;
    pthread_mutex_unlock(&keys->lock);
    return entry;
}

/* It holds the entry like any peer, as another of this process's threads may release the region. */
static bool copy_for_peer(const weft_shm_link_t *link, weft_shm_share_t *share)
{
    uint64_t life = share->life, from = share->from, length = share->length;
    weft_shm_key_entry_t *entry = own_entry(link, share->entry);
    weft_shm_permit_t *own = entry ? weft_shm_hold(link, entry, from, length) : NULL;
    bool copied;

    if (!own)
        return false;
    copied = length <= WEFT_SHM_MAX_COPY &&
             weft_shm_entry_allows(entry, life, WEFT_ACCESS_READ, from, length) &&
             process_vm_writev((pid_t)link->peer_pid, &own->range, 1, &share->permit.range, 1, 0) ==
                 (ssize_t)length;
    weft_shm_permit_return(own);
    return copied;
}

int weft_shm_help(weft_shm_link_t *link)
{
    weft_shm_share_t *share = &link->out->share;
    uint32_t outcome = WEFT_SHM_REFUSED;
    bool taken;

    if (__atomic_load_n(&share->state, __ATOMIC_RELAXED) != WEFT_SHM_ASKED)
        return 0;
    /* Before the change, so that a getter who sees the request taken knows by whom. */
    __atomic_store_n(&share->permit.thread, weft_shm_thread(weft_host(weft_shm_env(link))->pid),
                     __ATOMIC_RELAXED);
    taken = change(&share->state, WEFT_SHM_ASKED, WEFT_SHM_TAKEN);
    if (taken && link->peer_pid && !__atomic_load_n(&link->gone, __ATOMIC_RELAXED) &&
        copy_for_peer(link, share))
        outcome = WEFT_SHM_COPIED;
    weft_shm_permit_return(&share->permit);
    if (!taken)
        return 0;
    if (__atomic_exchange_n(&share->state, outcome, __ATOMIC_ACQ_REL) == WEFT_SHM_AWAITED)
        weft_shm_signal_peer(link);
    return 1;
}

/* ---- The getter ---- */

static void ask(weft_shm_link_t *link, const weft_shm_piece_t *piece)
{
    weft_shm_share_t *share = &link->in->share;

    share->entry = (uint32_t)(piece->entry - link->table->entries);
    share->life = piece->life;
    share->from = piece->address;
    share->permit.range = (struct iovec){piece->local, piece->length};
    share->length = piece->length;
    __atomic_store_n(&share->state, WEFT_SHM_ASKED, __ATOMIC_RELEASE);
    weft_shm_signal_peer(link);
}

/* The status of the second half, once the owner has nothing more to do with it. */
static int finish(weft_shm_link_t *link, const weft_shm_piece_t *piece)
{
    uint32_t state = state_of(link);

    link->unhelped |= state == WEFT_SHM_REFUSED;
    return state == WEFT_SHM_COPIED ? 0 : weft_shm_copy(link, piece, false);
}

/* Says whether the owner is still copying after `patience`, and will signal when it has done. */
static bool outlasts(weft_shm_link_t *link, uint64_t patience)
{
    uint32_t *state = &link->in->share.state;
    uint64_t end;

    if (change(state, WEFT_SHM_ASKED, WEFT_SHM_UNASKED)) {
        link->unshared_gets = SOLO_GETS;
        return false;
    }
    for (end = weft_now() + patience; state_of(link) == WEFT_SHM_TAKEN;)
        if (weft_now() > end)
            return change(state, WEFT_SHM_TAKEN, WEFT_SHM_AWAITED);
    return false;
}

/* Keeps the owner from the caller's buffer. It may be stopped, so it is never asked again. */
static void dismiss_owner(weft_shm_link_t *link)
{
    weft_shm_permit_revoke(&link->in->share.permit);
    link->unhelped = true;
}

int weft_shm_get_shared(weft_shm_link_t *link, weft_shm_piece_t own,
                        weft_tl_completion_t *completion)
{
    weft_shm_piece_t other = own;
    uintptr_t start = (uintptr_t)own.local;
    uint64_t began = weft_now();
    int status;

    own.length = ((start + (own.length + HEAD_START) / 2) & ~(uintptr_t)(PAGE - 1)) - start;
    other.local += own.length;
    other.address += own.length;
    other.length -= own.length;
    ask(link, &other);
    status = weft_shm_copy(link, &own, false);
    if (!outlasts(link, weft_now() - began + GRACE))
        return status ? status : finish(link, &other);
    if (status) {
        dismiss_owner(link);
        return status;
    }
    link->shared = other;
    link->sharing = completion;
    completion->parts++;
    return WEFT_PENDING;
}

static void complete(weft_shm_link_t *link, int status)
{
    weft_tl_completion_t *completion = link->sharing;

    link->sharing = NULL;
    weft_tl_complete(completion, status);
}

int weft_shm_share_poll(weft_shm_link_t *link)
{
    int status;

    if (state_of(link) == WEFT_SHM_AWAITED)
        return 0;
    status = finish(link, &link->shared);
    if (status == -EAGAIN || status == -EOPNOTSUPP) {
        /* It is too late to ask for messages. The link's task completes the get. */
        weft_shm_break(link, -ECONNRESET, "the peer went out of reach in the middle of a get");
        return 1;
    }
    complete(link, status);
    if (link->reading)
        link->tl.iface->worker->up->writable(&link->tl);
    return 1;
}

void weft_shm_share_abandon(weft_shm_link_t *link)
{
    dismiss_owner(link);
    complete(link, -ECANCELED);
}
