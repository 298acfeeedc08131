/* Moves bytes with process_vm_readv and process_vm_writev, many writes to a system call. */
#include "base/dma.h"
#include "base/util.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    BATCH = 1024,        /* the kernel's limit on an iovec array */
    CHUNK = 128 * 1024,  /* of a long copy: it stays in the cache between read and write */
    POSTED_LIMIT = 8192, /* above this, staging a write costs more than its own system call */
};

/* The posted writes. All are for one process, which keeps the order between processes. */
static struct {
    struct sm_memory *memory;
    size_t count, used;
    struct iovec local[BATCH], remote[BATCH];
    uint8_t bytes[CHUNK];
} posted;

/*
 * Adjacent entries that were published to the same process. The kernel charges by the iovec, so
 * they land in two: all with their owner bytes withheld, then again with only those changed.
 */
static struct {
    uint64_t address;
    size_t length, first_owner;
    uint8_t withheld[4096], whole[4096];
} run;

struct cursor {
    const struct sm_piece *piece;
    uint32_t offset;
};

/* Unlike a process id, the descriptor tells a dead address space from a hole in a live one. */
static int move_by_fd(struct sm_memory *memory, const struct iovec *local, uint64_t address,
                      size_t done, bool write)
{
    while (done < local->iov_len) {
        char *bytes = (char *)local->iov_base + done;
        ssize_t size = write ? pwrite(memory->fd, bytes, local->iov_len - done, address + done)
                             : pread(memory->fd, bytes, local->iov_len - done, address + done);

        if (size == 0) {
            memory->gone = true;
            return -ESRCH;
        }
        if (size < 0) {
            memory->fault(memory, address + done);
            return -EFAULT;
        }
        done += size;
    }
    return 0;
}

/* The two arrays pair up, entry by entry. */
static int move(struct sm_memory *memory, const struct iovec *local, const struct iovec *remote,
                size_t count, bool write)
{
    ssize_t done = 0;
    int error = 0;

    if (!memory->use_fd && !memory->gone) {
        done = write ? process_vm_writev(memory->pid, local, count, remote, count, 0)
                     : process_vm_readv(memory->pid, local, count, remote, count, 0);
        if (done < 0) {
            memory->use_fd = errno != EFAULT;
            done = 0;
        }
    }
    for (size_t i = 0; i < count && !memory->gone; i++) {
        size_t part = sm_min(done, local[i].iov_len);

        done -= part;
        if (move_by_fd(memory, &local[i], (uintptr_t)remote[i].iov_base, part, write))
            error = -EFAULT;
    }
    return memory->gone ? -ESRCH : error;
}

static void land(void)
{
    if (posted.count)
        move(posted.memory, posted.local, posted.remote, posted.count, true);
    posted.count = posted.used = 0;
}

static void post(uint64_t address, const void *bytes, size_t length)
{
    void *staged = (void *)bytes;

    if (posted.count == BATCH || posted.used + sm_min(length, POSTED_LIMIT) > sizeof(posted.bytes))
        land();
    if (length <= POSTED_LIMIT) {
        staged = memcpy(posted.bytes + posted.used, bytes, length);
        posted.used += length;
    }
    posted.local[posted.count] = (struct iovec){staged, length};
    posted.remote[posted.count++] = (struct iovec){(void *)(uintptr_t)address, length};
    if (length > POSTED_LIMIT)
        land();
}

void sm_dma_fence(void)
{
    if (!run.length)
        return;
    post(run.address, run.withheld, run.length);
    post(run.address + run.first_owner, run.whole + run.first_owner, run.length - run.first_owner);
    run.length = 0;
}

void sm_dma_flush(void)
{
    sm_dma_fence();
    land();
}

static void turn_to(struct sm_memory *memory)
{
    if (memory != posted.memory)
        sm_dma_flush();
    posted.memory = memory;
}

void sm_dma_write(struct sm_memory *memory, uint64_t address, const void *bytes, size_t length)
{
    turn_to(memory);
    post(address, bytes, length);
}

void sm_dma_publish(struct sm_memory *memory, uint64_t address, const void *entry, size_t length,
                    uint8_t withheld)
{
    memory->bus->completions++;
    memory->bus->bytes_written += length;
    turn_to(memory);
    if (address != run.address + run.length || run.length + length > sizeof(run.whole))
        sm_dma_fence();
    if (!run.length) {
        run.address = address;
        run.first_owner = length - 1;
    }
    memcpy(run.whole + run.length, entry, length);
    memcpy(run.withheld + run.length, entry, length);
    run.length += length;
    run.withheld[run.length - 1] = withheld;
}

int sm_dma_fetch(struct sm_memory *memory, uint64_t address, void *bytes, size_t length)
{
    struct iovec local = {bytes, length}, remote = {(void *)(uintptr_t)address, length};

    return move(memory, &local, &remote, 1, false);
}

/* A process that has ended refuses nothing: its queues are about to go. */
static bool probe(struct sm_memory *memory, const struct iovec *remote, size_t count, bool write)
{
    uint8_t bytes[BATCH];
    struct iovec local = {bytes, count};
    ssize_t done;

    if (!memory->use_fd) {
        done = process_vm_readv(memory->pid, &local, 1, remote, count, 0);
        if (write && done == (ssize_t)count)
            done = process_vm_writev(memory->pid, &local, 1, remote, count, 0);
        if (done >= 0 || errno == EFAULT)
            return done == (ssize_t)count;
    }
    /* The descriptor overrides protections, and so finds only holes. */
    for (size_t i = 0; i < count; i++)
        if (pread(memory->fd, bytes, 1, (uintptr_t)remote[i].iov_base) < 0)
            return false;
    return true;
}

bool sm_dma_probe(struct sm_memory *memory, uint64_t address, uint64_t length, bool write)
{
    uint64_t end = address + length, page = getpagesize();
    struct iovec remote[BATCH];

    if (write)
        sm_dma_flush();
    while (address < end && !memory->gone) {
        size_t count = 0;

        for (; count < BATCH && address < end; address = (address & -page) + page)
            remote[count++] = (struct iovec){(void *)(uintptr_t)address, 1};
        if (!probe(memory, remote, count, write))
            return false;
    }
    return true;
}

/* Takes the next stretch of at most `limit` bytes. The buffer must have some left. */
static struct sm_piece take(struct cursor *cursor, size_t limit)
{
    struct sm_piece part;

    while (cursor->offset == cursor->piece->length)
        *cursor = (struct cursor){cursor->piece + 1, 0};
    part = *cursor->piece;
    part.address += cursor->offset;
    part.length = sm_min(part.length - cursor->offset, limit);
    part.bytes = part.bytes ? (const char *)part.bytes + cursor->offset : NULL;
    cursor->offset += part.length;
    return part;
}

static int gather(struct cursor *from, uint8_t *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        struct sm_piece part = take(from, length - done);
        int error = 0;

        if (part.bytes) {
            memcpy(bytes + done, part.bytes, part.length);
        } else {
            if (posted.count && posted.memory->pid == part.memory->pid)
                land();
            part.memory->bus->bytes_read += part.length;
            error = sm_dma_fetch(part.memory, part.address, bytes + done, part.length);
        }
        if (error)
            return error;
        done += part.length;
    }
    return 0;
}

static void scatter(struct cursor *to, const uint8_t *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        struct sm_piece part = take(to, length - done);

        part.memory->bus->bytes_written += part.length;
        sm_dma_write(part.memory, part.address, bytes + done, part.length);
        done += part.length;
    }
}

int sm_dma_gather(const struct sm_buffer *from, void *bytes)
{
    return gather(&(struct cursor){from->pieces, 0}, bytes, from->length);
}

void sm_dma_scatter(const struct sm_buffer *to, const void *bytes, size_t length)
{
    scatter(&(struct cursor){to->pieces, 0}, bytes, length);
}

int sm_dma_copy(const struct sm_buffer *to, const struct sm_buffer *from)
{
    static uint8_t chunk[CHUNK];
    struct cursor source = {from->pieces, 0}, target = {to->pieces, 0};

    for (uint64_t done = 0; done < from->length; done += CHUNK) {
        size_t length = sm_min(from->length - done, CHUNK);
        int error = gather(&source, chunk, length);

        if (error)
            return error;
        scatter(&target, chunk, length);
    }
    return 0;
}
