/*
 * The Unix sockets of the transport, which the event thread serves. Their names are abstract, so
 * nothing is left in the file system, and a peer must have this process's user id.
 *
 * Each side's first packet is its greeting: version (1), bell bit (1), ring size (4), name (8),
 * memory id (8), PID namespace (8), pid (4). It carries the sender's bell and, from the callee, the
 * segment. Later packets are one byte.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "shm/shm.h"

enum {
    GREETING = 34,
    PING = 'p', /* show your pulse */
    WAKE = 'w', /* the datagram could not be sent */
    RETRY_TIME = 10 * 1000 * 1000,
    RING_BUDGET = 4 << 20, /* for the first links; each later one gets the smallest ring */
    LARGE_RING = 256 << 10,
};

static const char gone[] = "the peer has exited, or dropped the connection";

typedef union descriptors {
    struct cmsghdr header;
    char room[CMSG_SPACE(2 * sizeof(int))];
} descriptors_t;

static socklen_t name_socket(struct sockaddr_un *address, uint64_t name, const char *role)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       (size_t)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                                        "weft-%016" PRIx64 "-%s", name, role));
}

static void send_byte(weft_shm_link_t *link, char byte)
{
    send(link->fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void weft_shm_wake(weft_shm_link_t *link)
{
    struct sockaddr_un address;
    socklen_t length = name_socket(&address, link->peer_name, "wake");

    if (sendto(link->tl.iface->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, &address, length) < 0)
        send_byte(link, WAKE);
}

static int check_user(weft_shm_link_t *link)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);

    if (getsockopt(link->fd, SOL_SOCKET, SO_PEERCRED, &peer, &length))
        return weft_fail_errno("learn the peer's user id");
    if (peer.uid != geteuid())
        return weft_fail(-EACCES, "the peer runs as user %u, and this process as %u", peer.uid,
                         geteuid());
    return 0;
}

/* ---- Greetings ---- */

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

static int greet(weft_shm_link_t *link, size_t ring_size, int segment_fd)
{
    weft_shm_iface_t *iface = weft_shm_iface(link->tl.iface);
    int fds[] = {iface->bell_fd, segment_fd};
    size_t fds_size = (segment_fd < 0 ? 1 : 2) * sizeof(int);
    uint8_t greeting[GREETING], *cursor = greeting;
    descriptors_t control = {.room = {0}};
    struct iovec iov = {greeting, sizeof(greeting)};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(fds_size)};

    weft_pack(&cursor, WEFT_SHM_VERSION, 1);
    weft_pack(&cursor, link->bit, 1);
    weft_pack(&cursor, ring_size, 4);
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
    return errno == EPIPE || errno == ECONNRESET ? weft_fail(-ECONNRESET, "%s", gone)
                                                 : weft_fail_errno("greet the peer");
}

/* Takes the peer's greeting. `fds` stay the caller's to close; the callee adds the segment. */
static int take_greeting(weft_shm_link_t *link, const uint8_t *cursor, size_t length, int fds[2])
{
    uint64_t pids = weft_host(weft_shm_env(link))->pids;
    size_t size;

    if (length < GREETING || weft_unpack(&cursor, 1) != WEFT_SHM_VERSION)
        return weft_fail(-EPROTO, "the peer's greeting is malformed");
    link->peer_bit = (uint8_t)(weft_unpack(&cursor, 1) % WEFT_SHM_BITS);
    size = weft_unpack(&cursor, 4);
    link->peer_name = weft_unpack(&cursor, 8);
    link->tl.peer_memory = weft_unpack(&cursor, 8);
    if (weft_unpack(&cursor, 8) == pids && pids)
        link->peer_pid = (uint32_t)weft_unpack(&cursor, 4);
    if (size < WEFT_SHM_MIN_RING || size > WEFT_SHM_MAX_RING || size & (size - 1))
        return weft_fail(-EPROTO, "the peer asks for a ring of %zu bytes", size);
    if (fds[0] < 0 || (fds[1] >= 0) != link->caller)
        return weft_fail(-EMFILE, "the peer's memory did not come through (raise ulimit -n)");
    if (!link->caller) {
        size_t wished = wished_ring(weft_shm_iface(link->tl.iface));

        size = size < wished ? size : wished;
        fds[1] = weft_segment_create("weft-rings", WEFT_SHM_HEAD + 2 * size, 0);
        if (fds[1] < 0)
            return fds[1];
    }
    link->ring_size = size;
    link->segment = weft_segment_map(fds[1], WEFT_SHM_HEAD + 2 * size);
    link->peer_bell = link->segment ? weft_segment_map(fds[0], sizeof(weft_shm_bell_t)) : NULL;
    if (!link->peer_bell)
        return -ENOMEM;
    return link->caller ? 0 : greet(link, size, fds[1]);
}

static void take_packet(weft_shm_link_t *link, const uint8_t *packet, size_t length, int fds[2])
{
    int status;

    link->silent_ticks = 0;
    if (link->state == WEFT_SHM_MAPPED) {
        if (packet[0] == PING)
            __atomic_add_fetch(&weft_shm_iface(link->tl.iface)->bell->pulse, 1, __ATOMIC_RELAXED);
        else
            weft_task_post(&link->task);
        return;
    }
    status = take_greeting(link, packet, length, fds);
    if (status) {
        if (!link->caller && status != -ECONNRESET)
            weft_log(WEFT_LOG_WARN, "shm: a connection is refused: %s", weft_last_error());
        weft_shm_break(link, status, weft_last_error());
        return;
    }
    link->state = WEFT_SHM_MAPPED;
    weft_task_post(&link->task);
}

/* A link that the worker has never been told of is the event thread's to free. */
static void reap_if_unknown(weft_shm_link_t *link, weft_shm_state_t before)
{
    if (!link->caller && before == WEFT_SHM_GREETING && link->state == WEFT_SHM_BROKEN)
        weft_shm_link_free(link);
}

static void readable(weft_watch_t *watch, uint32_t events)
{
    weft_shm_link_t *link = weft_container_of(watch, weft_shm_link_t, watch);
    weft_shm_state_t before = link->state;
    uint8_t packet[64];
    descriptors_t control = {.room = {0}};
    struct iovec iov = {packet, sizeof(packet)};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t length = recvmsg(link->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int fds[2] = {-1, -1};

    (void)events;
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (length >= 0 && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
    if (length > 0)
        take_packet(link, packet, (size_t)length, fds);
    else
        weft_shm_break(link, -ECONNRESET, gone);
    for (size_t i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    reap_if_unknown(link, before);
}

/* ---- Calling ---- */

static int dial(weft_shm_link_t *link)
{
    struct sockaddr_un address;
    socklen_t length = name_socket(&address, link->peer_name, "link");
    int status;

    if (connect(link->fd, &address, length)) {
        if (errno == ECONNREFUSED)
            return weft_fail(-ECONNRESET, "the peer has exited, or destroyed its worker");
        if (errno != EAGAIN && errno != EINTR)
            return weft_fail_errno("connect to the peer's socket");
        weft_timer_start(weft_shm_env(link), &link->redial, RETRY_TIME);
        return 0;
    }
    link->state = WEFT_SHM_GREETING;
    status = check_user(link);
    if (!status)
        status = greet(link, wished_ring(weft_shm_iface(link->tl.iface)), -1);
    return status ? status
                  : weft_watch_add(weft_shm_env(link), &link->watch, link->fd, EPOLLIN, readable);
}

static void redial(weft_timer_t *timer)
{
    weft_shm_link_t *link = weft_container_of(timer, weft_shm_link_t, redial);
    int status = dial(link);

    if (status)
        weft_shm_break(link, status, weft_last_error());
}

int weft_shm_dial(weft_shm_iface_t *iface, uint64_t name, weft_tl_link_t **result)
{
    weft_env_t *env = iface->tl.worker->env;
    weft_shm_link_t *link;
    int fd, status;

    /* Under the lock, no fork() comes between the making of the socket and its watch. */
    weft_async_lock(env);
    fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    link = fd < 0 ? NULL : weft_shm_link_new(iface, fd, true);
    if (link) {
        link->peer_name = name;
        weft_timer_init(&link->redial, redial);
        *result = &link->tl;
        status = dial(link);
        if (status)
            weft_shm_link_free(link);
    } else {
        status = weft_fail_errno("make a socket for a peer");
        if (fd >= 0)
            close(fd);
    }
    weft_async_unlock(env);
    return status;
}

/* ---- Being called ---- */

static void relisten(weft_timer_t *timer)
{
    weft_shm_iface_t *iface = weft_container_of(timer, weft_shm_iface_t, relisten);

    weft_watch_modify(iface->tl.worker->env, &iface->listener, EPOLLIN);
}

static void called(weft_watch_t *watch, uint32_t events)
{
    weft_shm_iface_t *iface = weft_container_of(watch, weft_shm_iface_t, listener);
    weft_env_t *env = iface->tl.worker->env;
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    weft_shm_link_t *link;

    (void)events;
    if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        weft_set_errno_error("accept a peer");
        weft_log(WEFT_LOG_WARN, "shm: %s", weft_last_error());
        weft_watch_modify(env, watch, 0);
        weft_timer_start(env, &iface->relisten, UINT64_C(100) * RETRY_TIME);
    }
    if (fd < 0)
        return;
    link = weft_shm_link_new(iface, fd, false);
    if (!link) {
        close(fd);
    } else if (check_user(link) || weft_watch_add(env, &link->watch, fd, EPOLLIN, readable)) {
        weft_log(WEFT_LOG_INFO, "shm: a connection is refused: %s", weft_last_error());
        weft_shm_link_free(link);
    }
}

/* ---- Heartbeats ---- */

/* A peer's pulse is read from its page. Only one that seems still is pinged: it may tick slower. */
static void take_pulse(weft_shm_link_t *link)
{
    weft_shm_state_t before = link->state;
    uint64_t pulse = link->peer_pulse;
    char why[WEFT_TL_WHY];

    if (before == WEFT_SHM_BROKEN || link->fd < 0)
        return;
    if (before == WEFT_SHM_MAPPED)
        pulse = __atomic_load_n(&link->peer_bell->pulse, __ATOMIC_RELAXED);
    link->silent_ticks = pulse == link->peer_pulse ? link->silent_ticks + 1 : 0;
    link->peer_pulse = pulse;
    if (link->silent_ticks > WEFT_TL_SILENT_TICKS) {
        snprintf(why, sizeof(why), "the peer has been silent for %s (WEFT_PEER_TIMEOUT)",
                 weft_setting_text(weft_shm_env(link), "WEFT_PEER_TIMEOUT"));
        weft_shm_break(link, -ETIMEDOUT, why);
        reap_if_unknown(link, before);
    } else if (link->silent_ticks && before == WEFT_SHM_MAPPED) {
        send_byte(link, PING);
    }
}

static void tick(weft_timer_t *timer)
{
    weft_shm_iface_t *iface = weft_container_of(timer, weft_shm_iface_t, tick);

    __atomic_add_fetch(&iface->bell->pulse, 1, __ATOMIC_RELAXED);
    weft_list_each (node, &iface->links)
        take_pulse(weft_container_of(node, weft_shm_link_t, node));
    weft_timer_start(iface->tl.worker->env, timer, iface->tick_time);
}

static int bound_socket(int type, uint64_t name, const char *role, int *fd)
{
    struct sockaddr_un address;
    socklen_t length = name_socket(&address, name, role);

    *fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return *fd < 0 || bind(*fd, &address, length) ? weft_fail_errno("make a Unix socket") : 0;
}

int weft_shm_listen(weft_shm_iface_t *iface)
{
    weft_env_t *env = iface->tl.worker->env;
    int status = bound_socket(SOCK_DGRAM, iface->name, "wake", &iface->tl.fd);

    iface->tick.expired = tick;
    iface->relisten.expired = relisten;
    iface->tick_time = weft_setting_number(env, "WEFT_PEER_TIMEOUT") / WEFT_TL_SILENT_TICKS;
    if (!status)
        status = bound_socket(SOCK_SEQPACKET, iface->name, "link", &iface->listen_fd);
    if (!status && listen(iface->listen_fd, SOMAXCONN))
        status = weft_fail_errno("listen on a Unix socket");
    if (!status)
        status = weft_watch_add(env, &iface->listener, iface->listen_fd, EPOLLIN, called);
    if (!status && iface->tick_time)
        weft_timer_start(env, &iface->tick, iface->tick_time);
    return status;
}
