/*
 * The owner's side of the atomics that come as messages. It does them with its processor, or, if
 * the region's atomics belong to a card, through its loop on that card.
 */
#include <errno.h>

#include "core/ep/refusal.h"
#include "core/ep/reply.h"
#include "core/mem/region.h"
#include "core/proto/atomic.h"
#include "core/wireup/create.h"

/* One that goes through the card. Its reply waits in its place, and this is a part of that. */
typedef struct relay {
    weft_op_t op; /* on the loop */
    weft_request_t *reply;
    uint64_t region, address;
    weft_atomic_t atomic;
    weft_rkey_t *rkey;
    bool by_swaps; /* the card lacks the operation, so it is compare-and-swap until that holds */
    uint8_t refusal;
    uint64_t guess;
    union {
        uint64_t wide;
        uint32_t narrow;
    } old;
} relay_t;

static uint64_t old_of(const relay_t *relay)
{
    return relay->atomic.width == 8 ? relay->old.wide : relay->old.narrow;
}

/* WEFT_PENDING, or an error. */
static int try_once(relay_t *relay)
{
    weft_worker_t *worker = relay->reply->ep->worker;
    weft_atomic_t atomic = relay->atomic;
    const weft_tl_device_t *device;
    uint8_t key[WEFT_MAX_KEY];
    weft_ep_t *loop;
    weft_mem_t *mem;
    int status = weft_region_enter(worker->context, relay->region, relay->address, atomic.width,
                                   WEFT_ACCESS_ATOMIC, &mem);

    if (status)
        return status;
    device = mem->atomic_device;
    memcpy(key, mem->key, sizeof(key));
    weft_region_leave(worker->context);

    status = weft_loop_on(worker, device, &loop);
    if (!status)
        status = weft_rkey_unpack(loop, key, sizeof(key), &relay->rkey);
    if (status)
        return status;
    relay->by_swaps = !(device->atomics & weft_tl_atomic_bit(atomic.op, atomic.width));
    if (relay->by_swaps)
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

static void conclude(relay_t *relay, int status)
{
    const weft_ep_t *ep = relay->reply->ep;

    if (status && status != -ENOKEY && ep->state == WEFT_EP_OPEN)
        weft_log(WEFT_LOG_WARN, "an atomic of %s fails: %s", ep->peer, weft_last_error());
    if (status)
        relay->refusal = weft_refusal_for(status == -ENOKEY ? status : -EIO);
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
    if (missed || status == -ENOKEY)
        status = try_once(relay);
    if (status == WEFT_PENDING)
        return;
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
    status = try_once(relay);
    if (status != WEFT_PENDING)
        conclude(relay, status);
    weft_reply_submit(reply);
    if (status == WEFT_PENDING)
        reply->completion.parts++;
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
    if (status) {
        uint8_t refusal = weft_refusal_for(status);

        if (wants_reply)
            weft_reply(ep, WEFT_ID_REFUSAL, &refusal, sizeof(refusal));
        else
            weft_refusal_keep(&ep->ledger.refusing, refusal);
        return;
    }
    on_card = mem->card_widths & atomic.width;
    if (!on_card)
        old = htole64(weft_atomic_apply((void *)(uintptr_t)address, &atomic));
    weft_region_leave(context);
    if (on_card)
        relay_to_card(ep, region, address, atomic);
    else if (wants_reply)
        weft_reply(ep, WEFT_ID_REPLY, &old, sizeof(old));
}

static const weft_message_t messages[] = {{WEFT_ID_ATOMIC, WEFT_ALWAYS, on_atomic, NULL}, {0}};

weft_protocol_t weft_atomic_protocol = {.messages = messages};
