/* Reaches a peer's region directly: by mapping it, or by the kernel's cross-process copies. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/keys.h"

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

int weft_shm_attach(weft_tl_link_t *tl, weft_tl_remote_t *remote)
{
    weft_shm_link_t *link = weft_shm_link(tl);
    const uint8_t *cursor = remote->key;
    uint64_t life = weft_unpack(&cursor, 8), index = weft_unpack(&cursor, 4);
    const weft_shm_key_entry_t *entry;
    size_t size = remote->length;
    uint32_t memfd;

    if (!find_table(link, (uint32_t)weft_unpack(&cursor, 4)))
        return -EOPNOTSUPP;
    if (index >= WEFT_SHM_KEY_ENTRIES || life == 0)
        return weft_shm_released();
    /* The bounds and rights that count are the owner's, not those that came with the key. */
    entry = &link->table->entries[index];
    if (__atomic_load_n(&entry->life, __ATOMIC_ACQUIRE) != life ||
        entry->address != remote->address || entry->length < remote->length ||
        remote->access & ~entry->access)
        return weft_shm_released();
    remote->live = &entry->life;
    remote->life = life;
    memfd = (uint32_t)weft_unpack(&cursor, 4);
    remote->mapped = memfd == UINT32_MAX ? NULL : map_peers(link, memfd, &size);
    remote->data = (void *)size;
    return remote->mapped || !remote->access || !link->copies_denied ? 0 : -EOPNOTSUPP;
}

void weft_shm_detach(weft_tl_remote_t *remote)
{
    if (remote->mapped)
        munmap(remote->mapped, (size_t)remote->data);
}

static weft_shm_piece_t piece_of(const weft_tl_rma_t *rma)
{
    return (weft_shm_piece_t){rma->local, rma->address, rma->length,
                              weft_container_of(rma->remote->live, weft_shm_key_entry_t, life),
                              rma->remote->life};
}

int weft_shm_put(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_shm_piece_t piece = piece_of(rma);
    int status = weft_shm_ask_favour(weft_shm_link(tl), &piece, true);

    (void)completion;
    return status == -EAGAIN ? weft_shm_copy(weft_shm_link(tl), &piece, true) : status;
}

int weft_shm_get(weft_tl_link_t *tl, const weft_tl_rma_t *rma, weft_tl_completion_t *completion)
{
    weft_shm_link_t *link = weft_shm_link(tl);
    weft_shm_piece_t piece = piece_of(rma);

    if (link->sharing)
        return -EAGAIN;
    if (weft_shm_ask_favour(link, &piece, false) == 0)
        return 0;
    if (link->unshared_gets) {
        link->unshared_gets--;
        return weft_shm_copy(link, &piece, false);
    }
    /* Waking the owner would take longer than most copies. */
    if (piece.length < WEFT_SHM_MIN_SHARED || link->unhelped || link->copies_denied ||
        !link->reading ||
        __atomic_load_n(&link->peer_wakeup->word, __ATOMIC_RELAXED) & WEFT_SHM_ASLEEP)
        return weft_shm_copy(link, &piece, false);
    return weft_shm_get_shared(link, piece, completion);
}
