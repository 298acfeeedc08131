/* The peers of an interface. One on the same port is watched through a pidfd. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rc/private.h"

static const char exited[] = "the peer has exited";

static void stop_watching(weft_rc_peer_t *peer)
{
    if (!peer->process.ready)
        return;
    weft_watch_remove(weft_rc_env(peer->iface), &peer->process);
    close(peer->process.fd);
}

static void process_ended(weft_watch_t *watch, uint32_t events)
{
    weft_rc_peer_t *peer = weft_container_of(watch, weft_rc_peer_t, process);

    (void)events;
    peer->dead = true;
    stop_watching(peer);
    weft_rc_peer_break(peer, -ECONNRESET, exited);
}

/*
 * Clones of a host have the same number for their PID namespaces, so that is not enough to tell
 * that a pid is one of ours. But no two hosts that reach each other have the same port.
 */
static bool is_here(const weft_rc_peer_t *peer, const weft_host_t *host)
{
    const weft_ib_place_t *own = &peer->iface->port.place, *other = &peer->address.place;

    return host->pids && peer->address.pids == host->pids && other->lid == own->lid &&
           memcmp(&other->gid, &own->gid, sizeof(own->gid)) == 0;
}

/* Where this cannot be done, the pings remain. */
static void watch_process(weft_rc_peer_t *peer)
{
    const weft_host_t *host = weft_host(weft_rc_env(peer->iface));
    int fd;

    if (!is_here(peer, host) || peer->address.pid == host->pid)
        return;
    fd = (int)syscall(SYS_pidfd_open, peer->address.pid, 0);
    peer->dead = fd < 0 && errno == ESRCH;
    if (fd >= 0 &&
        weft_watch_add(weft_rc_env(peer->iface), &peer->process, fd, EPOLLIN, process_ended))
        close(fd);
}

static int make_peer(weft_rc_iface_t *iface, const weft_rc_address_t *address,
                     weft_rc_peer_t **result)
{
    struct ibv_ah_attr path = weft_ib_path(&iface->port, &address->place);
    weft_rc_peer_t *peer = calloc(1, sizeof(*peer));
    int status;

    if (!peer)
        return weft_fail(-ENOMEM, "out of memory for a peer");
    peer->ah = ibv_create_ah(iface->port.card->pd, &path);
    if (!peer->ah) {
        status = weft_ib_fail_path(&iface->port, &address->place, "find a path to the peer");
        free(peer);
        return status < 0 ? status : -EIO; /* which it is, but analyzers cannot see that */
    }
    peer->iface = iface;
    peer->address = *address;
    peer->resting = true;
    weft_list_init(&peer->turn_node);
    weft_rc_peer_set_resting(peer, false);
    weft_list_init(&peer->links);
    weft_list_append(&iface->peers, &peer->node);
    weft_hash_add(&iface->peers_by_name, &peer->by_name, address->name);
    watch_process(peer);
    *result = peer;
    return 0;
}

int weft_rc_peer_get(weft_rc_iface_t *iface, const weft_rc_address_t *address,
                     weft_rc_peer_t **result)
{
    weft_hash_node_t *node = weft_hash_find(&iface->peers_by_name, address->name, NULL);
    weft_rc_peer_t *peer = node ? weft_container_of(node, weft_rc_peer_t, by_name) : NULL;
    int status = peer ? 0 : make_peer(iface, address, &peer);

    if (status)
        return status;
    peer->references++;
    if (peer->dead) {
        weft_rc_peer_put(peer);
        return weft_fail(-ECONNRESET, "%s", exited);
    }
    *result = peer;
    return 0;
}

void weft_rc_peer_put(weft_rc_peer_t *peer)
{
    if (--peer->references)
        return;
    stop_watching(peer);
    weft_list_remove(&peer->node);
    weft_list_remove(&peer->turn_node);
    peer->iface->watched_count -= !peer->resting;
    weft_hash_remove(&peer->iface->peers_by_name, &peer->by_name);
    ibv_destroy_ah(peer->ah);
    free(peer);
}
