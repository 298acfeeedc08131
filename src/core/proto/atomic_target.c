/*
 * The owner's side of the atomics that come as messages. It does them with its processor, or, if
 * the region's atomics belong to a card, through its loop on that card.
 *
 * A card whose ports are down may still serve its own host. So a harmless atomic tries that first.
 * If even that fails, nobody reaches the card, and the processor stands in until a port is back.
 */
#include <errno.h>

#include "core/ep/refusal.h"
#include "core/ep/reply.h"
#include "core/mem/region.h"
#include "core/proto/atomic.h"
#include "core/proto/rma_landing.h"
#include "core/wireup/create.h"

/* One that goes through the card. Its reply waits in its place, and this is a part of that. */
typedef struct relay {
    weft_op_t op; /* on the loop */
    weft_request_t *reply;
    uint64_t region, address;
    weft_atomic_t atomic;
    weft_rkey_t *rkey;
    bool by_swaps; /* the card lacks the operation, so it is compare-and-swap until that holds */
    bool trying, tried; /* that harmless one */
    weft_tl_memory_t *card;
    uint8_t refusal;
    uint64_t guess;
    union {
        uint64_t wide;
        uint32_t narrow;
    } old;
} relay_t;

typedef struct outage {
    const weft_tl_memory_t *card; /* the last that has turned out to serve nobody, or NULL */
    uint64_t doubted_at;          /* when a loop was first seen waiting on a card that is down */
} outage_t;

enum { LOOP_PATIENCE = 1000000000 }; /* nanoseconds; its card would retry for much longer */

extern weft_protocol_t weft_atomic_protocol;

static bool is_down(const weft_tl_device_t *device)
{
    return device->memory && device->memory->is_down && device->memory->is_down(device->memory);
}

static uint64_t old_of(const relay_t *relay)
{
    return relay->atomic.width == 8 ? relay->old.wide : relay->old.narrow;
}

/* Its region has been entered. */
static int stand_in(relay_t *relay)
{
    uint64_t old = weft_atomic_apply((void *)(uintptr_t)relay->address, &relay->atomic);

    if (relay->atomic.width == 8)
        relay->old.wide = old;
    else
        relay->old.narrow = (uint32_t)old;
    return relay->card->is_down(relay->card)
               ? 0
               : weft_fail(-ECONNABORTED, "its card has come back in the middle of it");
}

static int start_on_card(relay_t *relay, const weft_tl_device_t *device, const uint8_t *key)
{
    weft_atomic_t atomic = relay->atomic;
    weft_ep_t *loop;
    int status = weft_loop_on(relay->reply->ep->worker, device, &loop);

    if (!status)
        status = weft_rkey_unpack(loop, key, WEFT_MAX_KEY, &relay->rkey);
    if (status)
        return status;
    relay->by_swaps = !(device->atomics & weft_tl_atomic_bit(atomic.op, atomic.width));
    if (relay->trying)
        atomic = (weft_atomic_t){WEFT_ATOMIC_ADD, atomic.width, 0, 0};
    else if (relay->by_swaps)
        atomic = (weft_atomic_t){WEFT_ATOMIC_CAS, atomic.width,
                                 weft_atomic_result(&atomic, relay->guess), relay->guess};
    status =
        weft_atomic_start(loop, &atomic, &relay->old, relay->address, relay->rkey, 0, &relay->op);
    if (status == WEFT_PENDING)
        ((weft_request_t *)relay->op.internal)->internal = true;
    else
        weft_rkey_release(relay->rkey);
    return status;
}

/* 0 if it is done, WEFT_PENDING, or an error. */
static int try_once(relay_t *relay)
{
    weft_worker_t *worker = relay->reply->ep->worker;
    outage_t *outage = weft_worker_state(worker, &weft_atomic_protocol);
    const weft_tl_device_t *device;
    uint8_t key[WEFT_MAX_KEY];
    weft_mem_t *mem;
    bool down;
    int status = weft_region_enter(worker->context, relay->region, relay->address,
                                   relay->atomic.width, WEFT_ACCESS_ATOMIC, &mem);

    if (status)
        return status;
    device = mem->atomic_device;
    relay->card = device->memory;
    down = is_down(device);
    if (!down && outage->card == relay->card)
        outage->card = NULL;
    if (outage->card == relay->card)
        status = stand_in(relay);
    memcpy(key, mem->key, sizeof(key));
    weft_region_leave(worker->context);
    if (outage->card == relay->card)
        return status;
    relay->trying = down && !relay->tried;
    return start_on_card(relay, device, key);
}

/* Takes the result of the harmless atomic, if that is what it was. */
static int go_on(relay_t *relay, int status)
{
    outage_t *outage = weft_worker_state(relay->reply->ep->worker, &weft_atomic_protocol);

    if (!relay->trying || status == WEFT_PENDING)
        return status;
    if (status && status != -ENOKEY)
        outage->card = relay->card;
    relay->trying = false;
    relay->tried = true;
    return try_once(relay);
}

static void conclude(relay_t *relay, int status)
{
    const weft_ep_t *ep = relay->reply->ep;

    if (status && status != -ENOKEY && ep->state == WEFT_EP_OPEN)
        weft_log(WEFT_LOG_WARN, "an atomic of %s fails: %s", ep->peer, weft_last_error());
    if (status)
        relay->refusal =
            weft_refusal_for(status == -ENOKEY || status == -ECONNABORTED ? status : -EIO);
    relay->reply->answered = true;
}

static void tried(weft_op_t *op, int status)
{
    relay_t *relay = weft_container_of(op, relay_t, op);
    weft_ep_t *ep = relay->reply->ep;
    bool missed = !status && relay->by_swaps && old_of(relay) != relay->guess;

    weft_rkey_release(relay->rkey);
    relay->guess = old_of(relay);
    /* One released region stops the loop. What was behind it has not run, and may go again. */
    if (!relay->trying && (missed || status == -ENOKEY))
        status = try_once(relay);
    else if (!relay->trying && status)
        status = -ECONNABORTED;
    status = go_on(relay, status);
    if (status == WEFT_PENDING)
        return;
    if (ep->bond && ep->bond->relays)
        ep->bond->relays--;
    conclude(relay, status);
    weft_tl_complete(&relay->reply->completion, 0);
    weft_ep_pump(ep);
}

static int step(weft_request_t *reply)
{
    const relay_t *relay = weft_reply_space(reply);
    uint64_t old;

    if (!reply->answered)
        return -EAGAIN;
    if (relay->refusal)
        return weft_ep_send_control(reply->ep, WEFT_ID_REFUSAL, &relay->refusal, 1);
    old = htole64(old_of(relay));
    return weft_ep_send_control(reply->ep, WEFT_ID_REPLY, &old, sizeof(old));
}

static void relay_to_card(weft_ep_t *ep, uint64_t region, uint64_t address, weft_atomic_t atomic)
{
    static const weft_request_kind_t kind = {.step = step};
    weft_request_t *reply = weft_reply_new(ep, &kind, sizeof(relay_t));
    relay_t *relay;
    int status;

    if (!reply)
        return;
    relay = weft_reply_space(reply);
    *relay = (relay_t){{.done = tried}, reply, region, address, .atomic = atomic};
    status = go_on(relay, try_once(relay));
    if (status != WEFT_PENDING)
        conclude(relay, status);
    weft_reply_submit(reply);
    if (status != WEFT_PENDING)
        return;
    reply->completion.parts++;
    weft_bond_watch(ep);
    if (ep->bond)
        ep->bond->relays++;
}

/* No card and no peer does those of a GPU's region, so this lock makes them atomic. */
static int apply_on_gpu(const weft_mem_t *mem, void *word, const weft_atomic_t *atomic,
                        uint64_t *old)
{
    pthread_mutex_t *lock = &mem->context->gpus.atomic_lock;
    uint64_t before = 0, after;
    int status;

    pthread_mutex_lock(lock);
    status = weft_gpu_copy_now(mem->gpu, WEFT_INWARD, &before, word, atomic->width);
    after = before;
    *old = htole64(weft_atomic_apply(&after, atomic));
    if (!status && after != before)
        status = weft_gpu_copy_now(mem->gpu, WEFT_INWARD, word, &after, atomic->width);
    pthread_mutex_unlock(lock);
    return status;
}

static void on_atomic(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_context_t *context = ep->worker->context;
    const uint8_t *bytes = data;
    uint64_t region, address, old = 0;
    bool wants_reply, on_card;
    weft_atomic_t atomic;
    weft_mem_t *mem;
    int status = -EINVAL;

    (void)arg;
    if (length < WEFT_ATOMIC_HEAD) {
        weft_ep_violation(ep, "a short ATOMIC");
        return;
    }
    region = weft_load64(data, 0);
    address = weft_load64(data, 1);
    atomic = (weft_atomic_t){(weft_atomic_op_t)bytes[32], bytes[33], weft_load64(data, 2),
                             weft_load64(data, 3)};
    wants_reply = bytes[34];
    if (weft_atomic_valid(&atomic) && address % atomic.width == 0)
        status =
            weft_region_enter(context, region, address, atomic.width, WEFT_ACCESS_ATOMIC, &mem);
    if (!status && weft_ep_stands_in(ep) &&
        weft_region_would_fault(mem, address, atomic.width, true)) {
        weft_region_leave(context);
        status = -ENOKEY;
    }
    if (!status && mem->gpu) {
        if (weft_gpu_refusal(ep, apply_on_gpu(mem, (void *)(uintptr_t)address, &atomic, &old))) {
            weft_region_leave(context);
            status = -ENODEV;
        }
    }
    if (status) {
        uint8_t refusal = weft_refusal_for(status);

        if (wants_reply)
            weft_reply(ep, WEFT_ID_REFUSAL, &refusal, sizeof(refusal));
        else
            weft_refusal_keep(&ep->ledger.refusing, refusal);
        return;
    }
    on_card = mem->card_widths & atomic.width;
    if (!on_card && !mem->gpu)
        old = htole64(weft_atomic_apply((void *)(uintptr_t)address, &atomic));
    weft_region_leave(context);
    if (on_card)
        relay_to_card(ep, region, address, atomic);
    else if (wants_reply)
        weft_reply(ep, WEFT_ID_REPLY, &old, sizeof(old));
}

/* The peer's other replies wait behind a relay. */
static void tick(weft_ep_t *ep)
{
    weft_worker_t *worker = ep->worker;
    outage_t *outage = weft_worker_state(worker, &weft_atomic_protocol);
    uint64_t now = weft_now();

    for (size_t i = 0; ep->bond->relays && i < worker->iface_count; i++) {
        weft_ep_t *loop = worker->ifaces[i].loop;

        if (!loop || !loop->queues.open || !is_down(loop->lane.device))
            continue;
        if (now - outage->doubted_at > UINT64_C(2) * LOOP_PATIENCE)
            outage->doubted_at = now;
        if (now - outage->doubted_at >= LOOP_PATIENCE) {
            outage->card = loop->lane.device->memory;
            weft_ep_end(loop, -ENETDOWN, "its card is down", false);
        }
    }
}

static const weft_message_t messages[] = {
    {WEFT_ID_ATOMIC, WEFT_ALWAYS | WEFT_ON_SIDES, on_atomic, NULL}, {0}};

weft_protocol_t weft_atomic_protocol = {
    .messages = messages, .worker_size = sizeof(outage_t), .on_ep = {[WEFT_EP_TICK] = tick}};
