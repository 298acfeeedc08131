/*
 * The handshake, which is each side's first packet: version (1), wake-up bit (2), ring size (4),
 * name (8), memory id (8), PID namespace (8), pid (4). It carries the sender's wake-up page and,
 * from the passive side, the segment. All of this runs under the dispatcher's lock.
 *
 * The kernel lets a user have only as many descriptors on their way as one process may open. Many
 * processes that connect at once pass that, so handshake messages wait in line until others have
 * been read.
 */
#include <errno.h>
#include <unistd.h>

#include "shm/shm.h"

enum {
    HANDSHAKE = 35,
    RING_BUDGET = 4 << 20, /* for the first links; each later one gets the smallest ring */
    LARGE_RING = 256 << 10,
};

/* Rings shrink as links grow in number, so that a worker's memory stays small. */
static size_t wished_ring(const weft_shm_iface_t *iface)
{
    uint64_t size = weft_setting_number(iface->tl.worker->env, "WEFT_SHM_RING");

    if (size != WEFT_AUTO)
        return size;
    for (size = LARGE_RING; size > WEFT_SHM_MIN_RING && size * iface->link_count > RING_BUDGET;)
        size /= 2;
    return size;
}

/* -EAGAIN if too many descriptors are on their way. */
static int send_handshake(weft_shm_link_t *link)
{
    weft_shm_iface_t *iface = weft_shm_iface(link->tl.iface);
    int fds[] = {iface->wakeup_fd, link->segment_fd};
    size_t fds_size = (link->active ? 1 : 2) * sizeof(int);
    uint8_t handshake[HANDSHAKE], *cursor = handshake;
    weft_shm_descriptors_t control = {.room = {0}};
    struct iovec iov = {handshake, sizeof(handshake)};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(fds_size)};

    weft_pack(&cursor, WEFT_SHM_VERSION, 1);
    weft_pack(&cursor, link->bit, 2);
    weft_pack(&cursor, link->active ? wished_ring(iface) : link->ring_size, 4);
    weft_pack(&cursor, iface->name, 8);
    weft_pack(&cursor, iface->tl.device->memory->id, 8);
    weft_pack(&cursor, weft_host(weft_shm_env(link))->pids, 8);
    weft_pack(&cursor, weft_host(weft_shm_env(link))->pid, 4);
    control.header.cmsg_len = CMSG_LEN(fds_size);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), fds, fds_size);
    if (sendmsg(link->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
        return 0;
    if (errno == ETOOMANYREFS)
        return -EAGAIN;
    return errno == EPIPE || errno == ECONNRESET ? weft_fail(-ECONNRESET, WEFT_SHM_GONE)
                                                 : weft_fail_errno("send a handshake to the peer");
}

static void open_link(weft_shm_link_t *link)
{
    link->state = WEFT_SHM_MAPPED;
    weft_task_post(&link->task);
    if (!link->active)
        link->tl.iface->worker->up->called(link->tl.iface);
}

static int map_rings(weft_shm_link_t *link, int fd)
{
    link->segment = weft_segment_map(fd, WEFT_SHM_HEAD + 2 * link->ring_size);
    return link->segment ? 0 : -ENOMEM;
}

/* Only the first in line has its segment, so those that wait take no second descriptor. */
static int make_rings(weft_shm_link_t *link)
{
    link->segment_fd = weft_segment_create("weft-rings", WEFT_SHM_HEAD + 2 * link->ring_size, 0);
    return link->segment_fd < 0 ? link->segment_fd : map_rings(link, link->segment_fd);
}

static int try_handshake(weft_shm_link_t *link)
{
    int status = link->active || link->segment ? 0 : make_rings(link);

    if (!status)
        status = send_handshake(link);
    if (status != -EAGAIN)
        weft_shm_handshake_withdraw(link);
    if (!status && !link->active)
        open_link(link);
    return status;
}

void weft_shm_handshake_retry(weft_timer_t *timer)
{
    weft_shm_iface_t *iface = weft_container_of(timer, weft_shm_iface_t, handshake_retry);

    weft_list_each (node, &iface->handshakes) {
        weft_shm_link_t *link = weft_container_of(node, weft_shm_link_t, handshake_node);
        int status = try_handshake(link);

        if (status == -EAGAIN) {
            weft_timer_start(iface->tl.worker->env, timer, WEFT_SHM_RETRY_TIME);
            return;
        }
        if (status)
            weft_shm_refuse(link, status);
    }
}

int weft_shm_handshake_send(weft_shm_link_t *link)
{
    weft_shm_iface_t *iface = weft_shm_iface(link->tl.iface);
    bool first = weft_list_empty(&iface->handshakes);
    int status = first ? try_handshake(link) : -EAGAIN;

    if (status != -EAGAIN)
        return status;
    weft_list_append(&iface->handshakes, &link->handshake_node);
    if (first)
        weft_timer_start(iface->tl.worker->env, &iface->handshake_retry, WEFT_SHM_RETRY_TIME);
    return 0;
}

int weft_shm_take_handshake(weft_shm_link_t *link, const uint8_t *cursor, size_t length,
                            const int fds[2])
{
    uint64_t pids = weft_host(weft_shm_env(link))->pids;
    size_t size;

    if (length != HANDSHAKE || weft_unpack(&cursor, 1) != WEFT_SHM_VERSION)
        return weft_fail(-EPROTO, "the peer's handshake message is malformed");
    link->peer_bit = (uint16_t)(weft_unpack(&cursor, 2) % WEFT_SHM_BITS);
    size = weft_unpack(&cursor, 4);
    link->peer_name = weft_unpack(&cursor, 8);
    link->tl.peer_memory = weft_unpack(&cursor, 8);
    if (weft_unpack(&cursor, 8) == pids && pids)
        link->peer_pid = (uint32_t)weft_unpack(&cursor, 4);
    if (size < WEFT_SHM_MIN_RING || size > WEFT_SHM_MAX_RING || size & (size - 1))
        return weft_fail(-EPROTO, "the peer asks for a ring of %zu bytes", size);
    if (fds[0] < 0 || (fds[1] >= 0) != link->active)
        return weft_fail(-EMFILE, "the peer's memory did not come through (raise ulimit -n)");
    link->peer_wakeup = weft_segment_map(fds[0], sizeof(weft_shm_wakeup_t));
    if (!link->peer_wakeup)
        return -ENOMEM;
    if (!link->active) {
        size_t wished = wished_ring(weft_shm_iface(link->tl.iface));

        link->ring_size = size < wished ? size : wished;
        return weft_shm_handshake_send(link);
    }
    link->ring_size = size;
    if (map_rings(link, fds[1]))
        return -ENOMEM;
    open_link(link);
    return 0;
}
