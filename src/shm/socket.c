/*
 * The Unix sockets of the transport, which the event thread serves. Their names are abstract, so
 * nothing is left in the file system, and a peer must have this process's user id.
 * After the handshake messages, each packet is one byte.
 */
#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "shm/shm.h"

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

/* ---- Packets ---- */

static int take_packet(weft_shm_link_t *link, const uint8_t *packet, size_t length, int fds[2])
{
    link->silent_ticks = 0;
    if (!link->peer_wakeup)
        return weft_shm_take_handshake(link, packet, length, fds);
    if (packet[0] == WEFT_SHM_PING)
        __atomic_add_fetch(&weft_shm_iface(link->tl.iface)->wakeup->heartbeat, 1, __ATOMIC_RELAXED);
    else if (link->state == WEFT_SHM_MAPPED)
        weft_task_post(&link->task);
    return 0;
}

static void readable(weft_watch_t *watch, uint32_t events)
{
    weft_shm_link_t *link = weft_container_of(watch, weft_shm_link_t, watch);
    uint8_t packet[64];
    weft_shm_descriptors_t control = {.room = {0}};
    struct iovec iov = {packet, sizeof(packet)};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t length = recvmsg(link->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int status, fds[2] = {-1, -1};

    (void)events;
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (length >= 0 && message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
    status = length > 0 ? take_packet(link, packet, (size_t)length, fds)
                        : weft_fail(-ECONNRESET, WEFT_SHM_GONE);
    for (size_t i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    if (status)
        weft_shm_refuse(link, status);
}

/* ---- Connecting ---- */

static int try_connect(weft_shm_link_t *link)
{
    struct sockaddr_un address;
    socklen_t length = weft_shm_socket_name(&address, link->peer_name, "link");
    int status;

    if (connect(link->fd, &address, length)) {
        if (errno == ECONNREFUSED)
            return weft_fail(-ECONNRESET, "the peer has exited, or destroyed its worker");
        if (errno != EAGAIN && errno != EINTR)
            return weft_fail_errno("connect to the peer's socket");
        weft_timer_start(weft_shm_env(link), &link->reconnect, WEFT_SHM_RETRY_TIME);
        return 0;
    }
    link->state = WEFT_SHM_HANDSHAKING;
    status = check_user(link);
    if (!status)
        status = weft_shm_handshake_send(link);
    return status ? status
                  : weft_watch_add(weft_shm_env(link), &link->watch, link->fd, EPOLLIN, readable);
}

static void reconnect(weft_timer_t *timer)
{
    weft_shm_link_t *link = weft_container_of(timer, weft_shm_link_t, reconnect);
    int status = try_connect(link);

    if (status)
        weft_shm_break(link, status, weft_last_error());
}

int weft_shm_connect(weft_shm_iface_t *iface, uint64_t name, weft_tl_link_t **result)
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
        weft_timer_init(&link->reconnect, reconnect);
        *result = &link->tl;
        status = try_connect(link);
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

/* ---- Accepting ---- */

static void relisten(weft_timer_t *timer)
{
    weft_shm_iface_t *iface = weft_container_of(timer, weft_shm_iface_t, relisten);

    weft_watch_modify(iface->tl.worker->env, &iface->listener, EPOLLIN);
}

static void accept_peer(weft_watch_t *watch, uint32_t events)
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
        weft_timer_start(env, &iface->relisten, UINT64_C(100) * WEFT_SHM_RETRY_TIME);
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

enum { LIVING_IN_A_TICK = 1024 }; /* more than a host has ranks, and a load each */

/* A peer's heartbeat is read from its page. Only one that seems still is pinged: it may tick
 * slower. Returns false for such a link, which it may have freed. */
static bool check_heartbeat(weft_shm_link_t *link)
{
    uint64_t heartbeat = link->peer_heartbeat;

    if (link->state == WEFT_SHM_BROKEN || link->fd < 0)
        return true;
    if (link->state == WEFT_SHM_MAPPED)
        heartbeat = __atomic_load_n(&link->peer_wakeup->heartbeat, __ATOMIC_RELAXED);
    link->silent_ticks = heartbeat == link->peer_heartbeat ? link->silent_ticks + 1 : 0;
    link->peer_heartbeat = heartbeat;
    if (!link->silent_ticks)
        return true;
    if (link->silent_ticks > WEFT_TL_SILENT_TICKS) {
        weft_set_error("the peer has been silent for %s (WEFT_PEER_TIMEOUT)",
                       weft_setting_text(weft_shm_env(link), "WEFT_PEER_TIMEOUT"));
        weft_shm_refuse(link, -ETIMEDOUT);
    } else if (link->state == WEFT_SHM_MAPPED) {
        weft_shm_send_byte(link, WEFT_SHM_PING);
    }
    return false;
}

/* A link that shows life goes to the back of the line. Any other is checked at each tick. */
static void tick(weft_timer_t *timer)
{
    weft_shm_iface_t *iface = weft_container_of(timer, weft_shm_iface_t, tick);
    uint32_t turns = iface->link_count, living = 0;

    __atomic_add_fetch(&iface->wakeup->heartbeat, 1, __ATOMIC_RELAXED);
    weft_list_each (node, &iface->links) {
        if (!turns-- || living == LIVING_IN_A_TICK)
            break;
        if (check_heartbeat(weft_container_of(node, weft_shm_link_t, node))) {
            weft_list_remove(node);
            weft_list_append(&iface->links, node);
            living++;
        }
    }
    weft_timer_start(iface->tl.worker->env, timer, iface->tick_time);
}

static int bound_socket(int type, uint64_t name, const char *role, int *fd)
{
    struct sockaddr_un address;
    socklen_t length = weft_shm_socket_name(&address, name, role);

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
        status = weft_watch_add(env, &iface->listener, iface->listen_fd, EPOLLIN, accept_peer);
    if (!status && iface->tick_time)
        weft_timer_start(env, &iface->tick, iface->tick_time);
    return status;
}
