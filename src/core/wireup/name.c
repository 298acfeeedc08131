/* Makes a worker's name and answers for it, and asks peers' names for their addresses. */
#include "core/wireup/name.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/ep/end.h"
#include "core/wireup/meeting.h"
#include "ip/door.h"

enum {
    FIXED_PART = 2 + 8 + 2 + 2 * WEFT_NAME_SECRET + 1,
    MAX_IPS = (WEFT_NAME_LENGTH - FIXED_PART) / 2
};

static const uint8_t magic[] = {'W', 'N'};

typedef struct secrets {
    uint8_t token[WEFT_NAME_SECRET], proof[WEFT_NAME_SECRET];
} secrets_t;

typedef struct name {
    uint64_t id;
    uint16_t port;
    secrets_t secrets;
    size_t count;
    weft_ip_t ips[MAX_IPS];
} name_t;

typedef struct desk {
    weft_worker_t *worker;
    weft_ip_offer_t offer; /* once its `locals` are listed */
    weft_door_t local, remote;
    secrets_t secrets;
    uint8_t name[WEFT_NAME_LENGTH]; /* once `local` is open */
} desk_t;

extern weft_protocol_t weft_name_protocol;

static desk_t *desk_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_name_protocol);
}

static name_t **name_of(weft_ep_t *ep)
{
    return weft_ep_state(ep, &weft_name_protocol);
}

static bool is_named(const weft_ip_local_t *local, char **words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (weft_ip_local_is(local, words[i]))
            return true;
    return false;
}

/* A WEFT_NET_DEVICES that names only cards says nothing of IP. */
static int choose_ips(desk_t *desk)
{
    weft_ip_offer_t *offer = &desk->offer;
    bool limited = false;
    size_t count;
    char **words;

    if (offer->locals.entries)
        return 0;
    words = weft_split(weft_setting_text(desk->worker->tl.env, "WEFT_NET_DEVICES"), &count);
    if (!words || !weft_ip_locals_list(&offer->locals)) {
        free(words);
        offer->locals = (weft_ip_locals_t){0};
        return weft_fail_errno("list the network interfaces");
    }
    for (size_t i = 0; i < offer->locals.count; i++)
        limited |= is_named(&offer->locals.all[i], words, count);
    for (size_t i = 0; i < offer->locals.count && offer->count < WEFT_MAX_IPS; i++) {
        const weft_ip_local_t *local = &offer->locals.all[i];

        if (local->running && local->standing != WEFT_IP_LOOPBACK &&
            (!limited || is_named(local, words, count)))
            offer->all[offer->count++] = local;
    }
    free(words);
    return 0;
}

/* ---- This worker's name ---- */

static const char *admit(desk_t *desk, const weft_visit_t *visit)
{
    weft_greeting_t greeting = weft_greeting_parse(visit->greeting);

    if (greeting.purpose != WEFT_ASKS_NAME || greeting.data.iov_len != WEFT_NAME_SECRET ||
        !weft_ip_same_secret(greeting.data.iov_base, desk->secrets.token, WEFT_NAME_SECRET))
        return "it does not know the name";
    if (weft_greeting_answer(visit->fd, desk->worker->tl.env, desk->secrets.proof))
        weft_greeting_accept(visit->fd, desk->worker, 0);
    close(visit->fd);
    return NULL;
}

static const char *admit_local(weft_door_t *door, const weft_visit_t *visit)
{
    return admit(weft_container_of(door, desk_t, local), visit);
}

static const char *admit_remote(weft_door_t *door, const weft_visit_t *visit)
{
    return admit(weft_container_of(door, desk_t, remote), visit);
}

static bool reaches_hosts(const weft_worker_t *worker)
{
    for (size_t i = 0; i < worker->iface_count; i++)
        if (worker->ifaces[i].tl->device->caps & WEFT_CAP_HOSTS)
            return true;
    return false;
}

static int open_doors(desk_t *desk)
{
    enum { LONGEST = WEFT_GREETING_HEAD + WEFT_NAME_SECRET };
    static const weft_door_kind_t local = {"name", LONGEST, weft_greeting_measure, admit_local};
    static const weft_door_kind_t remote = {"name", LONGEST, weft_greeting_measure, admit_remote};
    weft_env_t *env = desk->worker->tl.env;
    weft_ip_t any = weft_ip_offer_wildcard(&desk->offer, &weft_ip_zero);
    weft_ip_sockaddr_t address;
    int status = weft_door_open_local(&desk->local, env, &local, desk->worker->tl.id);

    weft_ip_sockaddr(&any, 0, &address);
    if (!status && desk->offer.count && reaches_hosts(desk->worker))
        status = weft_door_open(&desk->remote, env, &remote, &address, &desk->offer);
    if (status)
        weft_door_close(&desk->local);
    return status;
}

static void pack(desk_t *desk)
{
    uint8_t *at = desk->name, *count;
    weft_ip_t last = weft_ip_zero;

    weft_pack_bytes(&at, magic, sizeof(magic));
    weft_pack(&at, desk->worker->tl.id, 8);
    weft_pack(&at, weft_door_port(&desk->remote), 2);
    weft_pack_bytes(&at, &desk->secrets, sizeof(desk->secrets));
    count = at++;
    for (uint32_t i = 0; desk->remote.kind && i < desk->offer.count; i++)
        *count += weft_ip_pack(&at, desk->name + WEFT_NAME_LENGTH, &last, &desk->offer.all[i]->ip);
}

static int make_name(desk_t *desk)
{
    int status = choose_ips(desk);

    if (!status)
        status = weft_random(&desk->secrets, sizeof(desk->secrets));
    if (status)
        return status;
    weft_async_lock(desk->worker->tl.env);
    status = open_doors(desk);
    weft_async_unlock(desk->worker->tl.env);
    if (!status)
        pack(desk);
    return status;
}

int weft_worker_name(weft_worker_t *worker, const void **name)
{
    WEFT_ENTER(worker);
    desk_t *desk = desk_of(worker);

    if (!name)
        return weft_fail(-EINVAL, "weft_worker_name needs a place for the name");
    *name = desk->name;
    return desk->local.kind ? 0 : make_name(desk);
}

/* ---- A peer's name ---- */

static bool parse(const uint8_t *bytes, size_t length, name_t *name)
{
    weft_ip_t last = weft_ip_zero;
    const uint8_t *at;

    if (!bytes || length < WEFT_NAME_LENGTH || memcmp(bytes, magic, sizeof(magic)) != 0)
        return false;
    at = bytes + sizeof(magic);
    name->id = weft_unpack(&at, 8);
    name->port = (uint16_t)weft_unpack(&at, 2);
    weft_unpack_bytes(&at, &name->secrets, sizeof(name->secrets));
    name->count = weft_unpack(&at, 1);
    for (size_t i = 0; i < name->count; i++) {
        if (!weft_ip_unpack(&at, bytes + WEFT_NAME_LENGTH, &last))
            return false;
        name->ips[i] = last;
    }
    return name->id;
}

bool weft_name_parse(const void *bytes, size_t length, uint64_t *id)
{
    name_t name;
    bool valid = parse(bytes, length, &name);

    if (valid)
        *id = name.id;
    return valid;
}

int weft_name_set(weft_ep_t *ep, const void *bytes)
{
    char text[INET6_ADDRSTRLEN], label[2 * INET6_ADDRSTRLEN];
    name_t name = {0};
    size_t size;

    parse(bytes, WEFT_NAME_LENGTH, &name);
    size = offsetof(name_t, ips) + name.count * sizeof(weft_ip_t);
    snprintf(label, sizeof(label), "worker %016" PRIx64 "%s%s", name.id, name.count ? " at " : "",
             name.count ? weft_ip_text(name.ips, text) : "");
    ep->peer = strdup(label);
    *name_of(ep) = malloc(size);
    if (!ep->peer || !*name_of(ep))
        return weft_fail(-ENOMEM, "out of memory for an endpoint");
    memcpy(*name_of(ep), &name, size);
    weft_wireup(ep)->peer_id = name.id;
    return 0;
}

void weft_name_ask(weft_ep_t *ep)
{
    name_t *name = *name_of(ep);
    desk_t *desk = desk_of(ep->worker);
    weft_ip_path_t paths[2 * MAX_IPS];
    weft_dial_target_t target = {name->id, name->port, paths, 0};
    int status = choose_ips(desk);

    if (status) {
        weft_ep_end(ep, status, weft_last_error(), false);
        return;
    }
    if (desk->offer.count)
        target.count = weft_ip_offer_paths(&desk->offer, name->ips, name->count, true, paths);
    ep->state = WEFT_EP_MEETING;
    weft_peer_enlist(weft_wireup(ep));
    weft_meeting_call(ep, &target, (struct iovec){name->secrets.token, WEFT_NAME_SECRET},
                      name->secrets.proof);
}

/* ---- The row ---- */

static void make_worker(weft_worker_t *worker)
{
    desk_of(worker)->worker = worker;
}

static void free_worker(weft_worker_t *worker)
{
    desk_t *desk = desk_of(worker);

    weft_async_lock(worker->tl.env);
    weft_door_close(&desk->local);
    weft_door_close(&desk->remote);
    weft_async_unlock(worker->tl.env);
    if (desk->offer.locals.entries)
        weft_ip_locals_free(&desk->offer.locals);
}

static void forget(weft_ep_t *ep)
{
    free(*name_of(ep));
    *name_of(ep) = NULL;
}

weft_protocol_t weft_name_protocol = {
    .worker_size = sizeof(desk_t),
    .ep_size = sizeof(name_t *),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
    .on_ep = {[WEFT_EP_OPENED] = forget, [WEFT_EP_FREED] = forget},
};
