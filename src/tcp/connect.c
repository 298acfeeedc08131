/* Connects a link's first socket, and its second. */
#include <errno.h>
#include <stdio.h>

#include "tcp/tcp.h"

_Static_assert((int)WEFT_TCP_HANDSHAKE <= (int)WEFT_MAX_ANSWER, "a dial reads the answer");

static int answered(weft_dial_t **dial, int fd, const weft_ip_path_t *path, const uint8_t *answer)
{
    weft_tcp_link_t *link = weft_container_of(dial, weft_tcp_link_t, dial);
    weft_tcp_terms_t terms;

    if (!weft_tcp_handshake_valid(answer, link->secrets.proof, &terms))
        return weft_fail(-ECONNRESET, "another process answered (see WEFT_NET_DEVICES)");
    if (link->fd >= 0)
        return weft_tcp_second_attach(link, fd);
    link->path = *path;
    link->by_number.key = terms.link;
    weft_ip_place(&path->ip, link->port, link->place);
    return weft_tcp_link_connected(link, fd, terms.tick);
}

static void warn_of_no_second_socket(const weft_tcp_link_t *link, const char *why)
{
    weft_log(WEFT_LOG_WARN,
             "tcp: no second socket to %s, so messages that are still queued for it when either "
             "process ends may be lost: %s",
             link->place, why);
}

static void ended(weft_dial_t **dial, int status, const char *why)
{
    weft_tcp_link_t *link = weft_container_of(dial, weft_tcp_link_t, dial);

    if (status && link->fd < 0) {
        link->status = status;
        snprintf(link->why, sizeof(link->why), "%s", why);
    } else if (status && status != -ECONNRESET && !link->status) { /* or else the peer has gone */
        warn_of_no_second_socket(link, why);
    }
    weft_task_post(&link->task);
}

bool weft_tcp_dial(weft_tcp_link_t *link, const weft_ip_path_t *paths, uint32_t count)
{
    static const weft_dial_kind_t kind = {
        WEFT_TCP_HANDSHAKE, -ECONNRESET,
        "connection refused (the peer has ended, or a firewall objects)", answered, ended};
    uint8_t handshake[WEFT_TCP_HANDSHAKE];

    weft_tcp_handshake_pack(handshake, link->secrets.token,
                            (weft_tcp_terms_t){link->iface->tick, link->by_number.key});
    return weft_dial_start(&link->dial, link->iface->env, &kind,
                           &(weft_dial_target_t){0, link->port, paths, count},
                           (struct iovec){handshake, sizeof(handshake)});
}

static void connect_second(weft_tcp_link_t *link)
{
    if (!weft_tcp_dial(link, &link->path, 1))
        warn_of_no_second_socket(link, "out of memory");
}

static void set_state(weft_tcp_link_t *link, weft_tcp_second_t state)
{
    pthread_mutex_lock(&link->tx.lock);
    link->tx.second = state;
    pthread_mutex_unlock(&link->tx.lock);
}

void weft_tcp_second_advance(weft_tcp_link_t *link)
{
    weft_env_t *env = link->iface->env;
    weft_tcp_second_t state;

    weft_async_lock(env);
    pthread_mutex_lock(&link->tx.lock);
    state = link->tx.second;
    pthread_mutex_unlock(&link->tx.lock);
    if (link->active && state == WEFT_TCP_SECOND_WANTED) {
        state = WEFT_TCP_SECOND_AWAITED;
        connect_second(link);
    }
    if (link->active && state == WEFT_TCP_SECOND_AWAITED)
        set_state(link, link->dial            ? WEFT_TCP_SECOND_AWAITED
                        : link->second_fd < 0 ? WEFT_TCP_SECOND_FAILED
                                              : WEFT_TCP_SECOND_READY);
    weft_async_unlock(env);
}
