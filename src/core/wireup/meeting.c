/* Follows an endpoint's meeting, from either side. */
#include "core/wireup/meeting.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/ep/background.h"
#include "core/ep/end.h"
#include "ip/line.h"
#include "ip/resolve.h"

typedef struct sockets {
    weft_ip_sockaddr_t local, peer;
} sockets_t;

/* The dispatcher's lock guards it. */
typedef struct meeting {
    weft_ep_t *ep;
    weft_task_t task;
    weft_dial_t *dial;
    weft_line_t line;
    bool by_name, ruled;
    uint8_t proof[WEFT_NAME_SECRET];
    int status;
    char why[WEFT_TL_WHY];
    size_t have;
    uint8_t ruling[WEFT_MAX_RULING];
} meeting_t;

typedef struct ep_state {
    meeting_t *meeting;
    sockets_t *sockets; /* the dispatcher's lock guards it */
} ep_state_t;

extern weft_protocol_t weft_meeting_protocol;

static ep_state_t *state_of(weft_ep_t *ep)
{
    return weft_ep_state(ep, &weft_meeting_protocol);
}

/* ---- Under the dispatcher's lock ---- */

static void tell_worker(meeting_t *meeting)
{
    weft_task_post(&meeting->task);
    weft_background_call(meeting->ep->worker);
}

static void fail(meeting_t *meeting, int status, const char *why)
{
    weft_line_close(&meeting->line);
    meeting->status = status;
    snprintf(meeting->why, sizeof(meeting->why), "%s", why);
    tell_worker(meeting);
}

/* After a ruling, it is the connection that tells of the other side. */
static void line_ended(weft_line_t *line, int status, const char *why)
{
    meeting_t *meeting = weft_container_of(line, meeting_t, line);

    if (!meeting->ruled)
        fail(meeting, status, why);
}

static void rejected(meeting_t *meeting, const uint8_t *sentence, size_t length)
{
    char why[WEFT_TL_WHY];

    snprintf(why, sizeof(why), "its listener rejects the call%s%.*s", length ? ": " : "",
             (int)length, (const char *)sentence);
    weft_make_printable(why);
    fail(meeting, -ECONNABORTED, why);
}

/* That of the ruling, as far as it tells. */
static size_t full_length(const meeting_t *meeting)
{
    const uint8_t *at = meeting->ruling + 1;

    return WEFT_RULING_HEAD + (meeting->have < WEFT_RULING_HEAD ? 0 : weft_unpack(&at, 2));
}

static void hear_ruling(weft_line_t *line, const uint8_t *bytes, size_t length)
{
    meeting_t *meeting = weft_container_of(line, meeting_t, line);
    const uint8_t *ruling = meeting->ruling;

    for (size_t i = 0; i < length && meeting->have < WEFT_MAX_RULING; i++)
        if (meeting->have || bytes[i])
            meeting->ruling[meeting->have++] = bytes[i];
    length = full_length(meeting);
    if (meeting->have < length && length <= WEFT_MAX_RULING)
        return;
    if (meeting->have == length && ruling[0] == WEFT_RULES_REJECT) {
        rejected(meeting, ruling + WEFT_RULING_HEAD, length - WEFT_RULING_HEAD);
    } else if (meeting->have == length && ruling[0] == WEFT_RULES_ACCEPT &&
               length > WEFT_RULING_HEAD + 8) {
        meeting->ruled = true;
        line->heard = NULL;
        weft_line_turn(line);
        tell_worker(meeting);
    } else {
        fail(meeting, -EPROTO, "its answer is malformed: check that both sides run a sound Weft");
    }
}

static void note_sockets(weft_ep_t *ep, int fd)
{
    sockets_t *sockets = calloc(1, sizeof(*sockets));
    socklen_t local = sizeof(weft_ip_sockaddr_t), peer = local;

    if (!sockets || getsockname(fd, &sockets->local.any, &local) ||
        getpeername(fd, &sockets->peer.any, &peer)) {
        free(sockets);
        return;
    }
    weft_ip_unmap(&sockets->local);
    weft_ip_unmap(&sockets->peer);
    state_of(ep)->sockets = sockets;
}

static int answered(weft_dial_t **dial, int fd, const weft_ip_path_t *path, const uint8_t *answer)
{
    meeting_t *meeting = weft_container_of(dial, meeting_t, dial);
    int status;

    (void)path;
    if (!weft_greeting_is_answer(answer, meeting->proof, &meeting->line.peer_tick))
        return meeting->by_name
                   ? weft_fail(-ECONNRESET, "another process answered (see WEFT_NET_DEVICES)")
                   : weft_fail(-EPROTO, "what answered is no Weft listener (check the port)");
    meeting->line.heard = hear_ruling;
    status = weft_line_open(&meeting->line, meeting->ep->worker->tl.env, fd, true);
    if (!status && !meeting->by_name)
        note_sockets(meeting->ep, fd);
    return status;
}

static void dial_ended(weft_dial_t **dial, int status, const char *why)
{
    if (status)
        fail(weft_container_of(dial, meeting_t, dial), status, why);
}

/* ---- In the worker ---- */

static int take_address(const meeting_t *meeting)
{
    weft_ep_t *ep = meeting->ep;
    weft_wireup_t *own = weft_wireup(ep);
    const uint8_t *at = meeting->ruling + WEFT_RULING_HEAD;
    uint64_t ticket = weft_unpack(&at, 8);
    weft_address_t address;
    int status = weft_address_parse(at, meeting->have - WEFT_RULING_HEAD - 8, &address);

    if (status)
        return status == -EINVAL ? -EPROTO : status;
    if (meeting->by_name ? address.id != own->peer_id : ticket <= WEFT_SEPARATE_TICKET)
        return weft_fail(-EPROTO, "it answers for another worker, or without a ticket");
    if (!meeting->by_name) {
        own->ticket = ticket;
        own->route.two_ended = true;
    }
    status = weft_peer_set(ep, at, &address);
    return status ? status : weft_route_find(ep, &own->route);
}

/* The event thread has written its last to the meeting. */
static void go_on(weft_task_t *task)
{
    meeting_t *meeting = weft_container_of(task, meeting_t, task);
    weft_ep_t *ep = meeting->ep;
    int status =
        meeting->status ? weft_fail(meeting->status, "%s", meeting->why) : take_address(meeting);

    if (status)
        weft_ep_end(ep, status, weft_last_error(), false);
    else
        ep->worker->table->connector->connect(ep);
}

static meeting_t *begin(weft_ep_t *ep)
{
    meeting_t *meeting = calloc(1, sizeof(*meeting));

    if (!meeting) {
        weft_ep_end(ep, -ENOMEM, "out of memory for an endpoint", false);
        return NULL;
    }
    meeting->ep = ep;
    meeting->line.ended = line_ended;
    weft_task_init(&meeting->task, &ep->worker->queue, go_on);
    state_of(ep)->meeting = meeting;
    return meeting;
}

void weft_meeting_call(weft_ep_t *ep, const weft_dial_target_t *target, struct iovec data,
                       const uint8_t *proof)
{
    static const weft_dial_kind_t
        of_listener = {WEFT_ANSWER, -ECONNREFUSED,
                       "connection refused (nobody listens there, or a firewall objects)", answered,
                       dial_ended},
        of_name = {WEFT_ANSWER, -ECONNRESET,
                   "connection refused (the peer has ended, or a firewall objects)", answered,
                   dial_ended};
    weft_env_t *env = ep->worker->tl.env;
    weft_greeting_t greeting = {weft_line_tick(env), proof ? WEFT_ASKS_NAME : WEFT_CALLS_LISTENER,
                                data};
    meeting_t *meeting = begin(ep);
    uint8_t bytes[WEFT_MAX_GREETING];

    if (!meeting)
        return;
    meeting->by_name = proof;
    if (proof)
        memcpy(meeting->proof, proof, sizeof(meeting->proof));
    weft_async_lock(env);
    if (!weft_dial_start(&meeting->dial, env, proof ? &of_name : &of_listener, target,
                         (struct iovec){bytes, weft_greeting_pack(&greeting, bytes)}))
        fail(meeting, -ENOMEM, "out of memory for an endpoint");
    weft_async_unlock(env);
}

void weft_meeting_accept(weft_ep_t *ep, int fd)
{
    weft_env_t *env = ep->worker->tl.env;
    meeting_t *meeting = begin(ep);
    int status = meeting ? weft_peer_issue_ticket(weft_wireup(ep)) : -ENOMEM;

    weft_async_lock(env);
    if (!status && (fd < 0 || !weft_greeting_accept(fd, ep->worker, weft_wireup(ep)->ticket)))
        status = weft_fail(-ECONNRESET, "it hung up before it was accepted");
    if (!status)
        status = weft_line_open(&meeting->line, env, fd, true);
    if (!status)
        note_sockets(ep, fd);
    else if (fd >= 0)
        close(fd);
    if (status && meeting)
        fail(meeting, status, weft_last_error());
    weft_async_unlock(env);
}

void weft_meeting_describe(weft_ep_t *ep, weft_ep_info_t *info)
{
    const sockets_t *sockets;

    weft_async_lock(ep->worker->tl.env);
    sockets = state_of(ep)->sockets;
    weft_async_unlock(ep->worker->tl.env);
    info->local_socket = sockets ? &sockets->local.any : NULL;
    info->peer_socket = sockets ? &sockets->peer.any : NULL;
}

/* ---- The row ---- */

static void adjourn(weft_ep_t *ep)
{
    meeting_t *meeting = state_of(ep)->meeting;

    if (!meeting)
        return;
    weft_async_lock(ep->worker->tl.env);
    weft_dial_stop(&meeting->dial);
    weft_line_close(&meeting->line);
    weft_async_unlock(ep->worker->tl.env);
    weft_task_cancel(&meeting->task);
    free(meeting);
    state_of(ep)->meeting = NULL;
}

static void free_ep(weft_ep_t *ep)
{
    free(state_of(ep)->sockets);
}

weft_protocol_t weft_meeting_protocol = {
    .ep_size = sizeof(ep_state_t),
    .on_ep = {[WEFT_EP_OPENED] = adjourn, [WEFT_EP_ENDING] = adjourn, [WEFT_EP_FREED] = free_ep},
};
