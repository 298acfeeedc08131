/*
 * The peers of an interface, and the signs of their death. A card says nothing while nothing is
 * sent, and answers for a process that has stopped. So a peer on this host is watched through a
 * pidfd, and every peer's event thread must answer pings.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "rc/private.h"

/* Without a timeout, pings still find the links whose RESET was lost. */
#define SLOW_TICK UINT64_C(4000000000)

static const char exited[] = "the peer has exited";

static void break_links(weft_rc_peer_t *peer, int status, const char *why)
{
    weft_list_each (node, &peer->links)
        weft_rc_break(weft_container_of(node, weft_rc_link_t, peer_node), status, why);
}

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
    break_links(peer, -ECONNRESET, exited);
}

/* Where this cannot be done, the pings remain. */
static void watch_process(weft_rc_peer_t *peer)
{
    const weft_host_t *host = weft_host(weft_rc_env(peer->iface));
    int fd;

    if (!host->pids || peer->address.pids != host->pids || peer->address.pid == host->pid)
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
    weft_hash_remove(&peer->iface->peers_by_name, &peer->by_name);
    ibv_destroy_ah(peer->ah);
    free(peer);
}

/* Each ping names the next link in turn, unless the peer may not know of that one yet. */
static void ping(weft_rc_peer_t *peer)
{
    weft_list_t *node = weft_list_pop(&peer->links);
    weft_rc_link_t *link = weft_container_of(node, weft_rc_link_t, peer_node);

    weft_list_append(&peer->links, node);
    weft_rc_notify(peer, WEFT_RC_PING, link->answered || !link->caller ? link : NULL);
}

static void time_out(weft_rc_peer_t *peer)
{
    char why[WEFT_TL_WHY];

    peer->silent_ticks = 0;
    if (weft_ib_port_check(&peer->iface->port)) {
        break_links(peer, -ENETDOWN, weft_last_error());
        return;
    }
    snprintf(why, sizeof(why), "the peer has been silent for %s (WEFT_PEER_TIMEOUT)",
             weft_setting_text(weft_rc_env(peer->iface), "WEFT_PEER_TIMEOUT"));
    break_links(peer, -ETIMEDOUT, why);
}

static void tick(weft_timer_t *timer)
{
    weft_rc_iface_t *iface = weft_container_of(timer, weft_rc_iface_t, tick);
    uint64_t timeout = weft_setting_number(weft_rc_env(iface), "WEFT_PEER_TIMEOUT");

    weft_list_each (node, &iface->peers) {
        weft_rc_peer_t *peer = weft_container_of(node, weft_rc_peer_t, node);

        if (weft_list_empty(&peer->links))
            continue;
        if (timeout && ++peer->silent_ticks > WEFT_TL_SILENT_TICKS)
            time_out(peer);
        else
            ping(peer);
    }
    weft_timer_start(weft_rc_env(iface), timer,
                     timeout ? timeout / WEFT_TL_SILENT_TICKS : SLOW_TICK);
}

void weft_rc_heartbeats_start(weft_rc_iface_t *iface)
{
    weft_async_lock(weft_rc_env(iface));
    iface->tick.expired = tick;
    tick(&iface->tick);
    weft_async_unlock(weft_rc_env(iface));
}
