/* Reaches a peer's region directly: by mapping it, or by the kernel's cross-process copies. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/keys.h"

enum { HOLD_TRIES = 10000 };

const char *weft_shm_why_no_copies(void)
{
    char byte = 0, scope = '0';
    struct iovec piece = {&byte, 1};
    int fd = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);

    if (fd >= 0) {
        if (read(fd, &scope, 1) != 1)
            scope = '0';
        close(fd);
    }
    if (process_vm_readv(getpid(), &piece, 1, &piece, 1, 0) != 1)
        return "process_vm_readv() is denied";
    return scope != '0' && (geteuid() != 0 || scope == '3') ? "kernel.yama.ptrace_scope is not 0"
                                                            : NULL;
}

/* Maps all of one of the peer's segments, of at least `*size` bytes, and sets `*size`. */
static void *map_peers(const weft_shm_link_t *link, uint32_t number, size_t *size)
{
    static const char ours[] = "/memfd:weft-";
    char path[64], name[sizeof(ours) - 1];
    void *address = NULL;
    struct stat file;
    int fd;

    snprintf(path, sizeof(path), "/proc/%u/fd/%u", link->peer_pid, number);
    if (readlink(path, name, sizeof(name)) != sizeof(name) || memcmp(name, ours, sizeof(name)) != 0)
        return NULL;
    fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return NULL;
    if (fstat(fd, &file) == 0 && (size_t)file.st_size >= *size) {
        *size = (size_t)file.st_size;
        address = weft_segment_map(fd, *size);
    }
    close(fd);
    return address;
}

static bool find_table(weft_shm_link_t *link, uint32_t fd)
{
    if (link->table || !link->peer_pid)
        return link->table;
    link->table_size = sizeof(*link->table);
    link->table = map_peers(link, fd, &link->table_size);
    if (link->table && link->table->memory == link->tl.peer_memory)
        return true;
    if (link->table)
        munmap(link->table, link->table_size);
    link->table = NULL;
    link->peer_pid = 0;
    weft_log(WEFT_LOG_INFO,
             "shm: a peer's /proc entry is closed to this process, so messages carry "
             "its puts and gets");
    return false;
}

static int released(void)
{
    return weft_fail(-ENOKEY, "the remote key is bad, or its region has been released");
}

int weft_shm_attach(weft_tl_link_t *tl, weft_tl_remote_t *remote)
{
    weft_shm_link_t *link = weft_shm_link(tl);
    const uint8_t *cursor = remote->key;
    uint64_t life = weft_unpack(&cursor, 8), index = weft_unpack(&cursor, 4);
    const weft_shm_slot_t *slot;
    size_t size = remote->length;
    uint32_t memfd;

    if (!find_table(link, (uint32_t)weft_unpack(&cursor, 4)))
        return -EOPNOTSUPP;
    if (index >= WEFT_SHM_SLOTS || life == 0)
        return released();
    /* The bounds and rights that count are the owner's, not those that came with the key. */
    slot = &link->table->slots[index];
    if (__atomic_load_n(&slot->life, __ATOMIC_ACQUIRE) != life ||
        slot->address != remote->address || slot->length < remote->length ||
        remote->access & ~slot->access)
        return released();
    remote->live = &slot->life;
    remote->life = life;
    memfd = (uint32_t)weft_unpack(&cursor, 4);
    remote->mapped = memfd == UINT32_MAX ? NULL : map_peers(link, memfd, &size);
    remote->data = (void *)size;
    return remote->mapped || !link->copies_denied ? 0 : -EOPNOTSUPP;
}

void weft_shm_detach(weft_tl_remote_t *remote)
{
    if (remote->mapped)
        munmap(remote->mapped, (size_t)remote->data);
}

weft_shm_permit_t *weft_shm_hold(const weft_shm_link_t *link, weft_shm_slot_t *slot,
                                 uint64_t address, size_t length)
{
    uint32_t thread = weft_shm_thread(weft_host(weft_shm_env(link))->pid);

    for (uint32_t i = 0; i < HOLD_TRIES; i++) {
        weft_shm_permit_t *permit = &slot->permits[i % WEFT_SHM_PERMITS];

        if (__atomic_compare_exchange_n(&permit->thread, &(uint32_t){0}, thread, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
            permit->range.iov_base = (void *)(uintptr_t)address;
            /* Pairs with drop(): a caller that then finds the slot alive has stored this before the
             * revocation clears it. */
            __atomic_store_n(&permit->range.iov_len, length, __ATOMIC_SEQ_CST);
            return permit;
        }
        if (i % WEFT_SHM_PERMITS == WEFT_SHM_PERMITS - 1)
            sched_yield();
    }
    return NULL;
}

static int explain(weft_shm_link_t *link, int error)
{
    if (error == ESRCH) {
        weft_shm_break(link, -ECONNRESET, "the peer has exited");
        return -EAGAIN;
    }
    if (error == EFAULT)
        return weft_fail(-EFAULT, "a buffer of a put or get is not mapped, here or at the peer");
    weft_log(WEFT_LOG_INFO, "shm: cross-process copies fail (%s), so messages carry their data",
             strerror(error));
    link->copies_denied = true;
    return -EOPNOTSUPP;
}

int weft_shm_copy(weft_shm_link_t *link, const weft_shm_piece_t *piece, bool out)
{
    struct iovec local = {piece->local, piece->length};
    pid_t pid = (pid_t)link->peer_pid;
    weft_shm_permit_t *permit;
    ssize_t copied = 0;

    /* Another process may get the number of one that is gone. */
    if (__atomic_load_n(&link->gone, __ATOMIC_RELAXED))
        return -EAGAIN;
    permit = link->copies_denied ? NULL
                                 : weft_shm_hold(link, piece->slot, piece->address, piece->length);
    if (!permit)
        return -EOPNOTSUPP;
    if (__atomic_load_n(&piece->slot->life, __ATOMIC_SEQ_CST) == piece->life)
        copied = out ? process_vm_writev(pid, &local, 1, &permit->range, 1, 0)
                     : process_vm_readv(pid, &local, 1, &permit->range, 1, 0);
    weft_shm_permit_return(permit);
    if (copied == (ssize_t)piece->length)
        return 0;
    return copied ? explain(link, copied < 0 ? errno : EFAULT) : released();
}

static weft_shm_piece_t piece_of(const weft_tl_rma_t *rma)
{
    return (weft_shm_piece_t){rma->local, rma->address, rma->length,
                              weft_container_of(rma->remote->live, weft_shm_slot_t, life),
                              rma->remote->life};
}

int weft_shm_put(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_shm_piece_t piece = piece_of(rma);

    (void)completion;
    return weft_shm_copy(weft_shm_link(tl), &piece, true);
}

int weft_shm_get(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_shm_link_t *link = weft_shm_link(tl);
    weft_shm_piece_t piece = piece_of(rma);

    if (link->sharing)
        return -EAGAIN;
    if (link->unshared_gets) {
        link->unshared_gets--;
        return weft_shm_copy(link, &piece, false);
    }
    /* Waking the owner would take longer than most copies. */
    if (piece.length < WEFT_SHM_MIN_SHARED || link->unhelped || link->copies_denied ||
        !link->reading ||
        __atomic_load_n(&link->peer_bell->word, __ATOMIC_RELAXED) & WEFT_SHM_ASLEEP)
        return weft_shm_copy(link, &piece, false);
    return weft_shm_get_shared(link, piece, completion);
}
