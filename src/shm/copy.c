/* The kernel's cross-process copies, under a permit that the region's owner can revoke. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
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

weft_shm_permit_t *weft_shm_hold(const weft_shm_link_t *link, weft_shm_key_entry_t *entry,
                                 uint64_t address, size_t length)
{
    uint32_t thread = weft_shm_thread(weft_host(weft_shm_env(link))->pid);

    for (uint32_t i = 0; i < HOLD_TRIES; i++) {
        weft_shm_permit_t *permit = &entry->permits[i % WEFT_SHM_PERMITS];

        if (__atomic_compare_exchange_n(&permit->thread, &(uint32_t){0}, thread, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
            permit->range.iov_base = (void *)(uintptr_t)address;
            /* Pairs with drop(): a caller that then finds the entry alive has stored this before
             * the revocation clears it. */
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
                                 : weft_shm_hold(link, piece->entry, piece->address, piece->length);
    if (!permit)
        return -EOPNOTSUPP;
    if (__atomic_load_n(&piece->entry->life, __ATOMIC_SEQ_CST) == piece->life)
        copied = out ? process_vm_writev(pid, &local, 1, &permit->range, 1, 0)
                     : process_vm_readv(pid, &local, 1, &permit->range, 1, 0);
    weft_shm_permit_return(permit);
    if (copied == (ssize_t)piece->length)
        return 0;
    return copied ? explain(link, copied < 0 ? errno : EFAULT) : weft_shm_released();
}
