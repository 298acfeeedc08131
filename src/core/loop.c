/* Does the atomics that peers send for a card's region, over a link from the worker to itself. */
#include "core/protocol.h"
#include "core/refusal.h"
#include "core/reply.h"
#include "core/rma.h"

typedef struct errand {
    weft_op_t op; /* on the loop */
    weft_request_t *reply;
    weft_rkey_t *rkey;
    bool by_swaps; /* the card lacks the operation, so it is compare-and-swap until that holds */
    uint8_t refusal;
    uint64_t guess;
    union {
        uint64_t wide;
        uint32_t narrow;
    } old;
} errand_t;

static int find_loop(weft_worker_t *worker, const weft_tl_device_t *device, weft_ep_t **result)
{
    weft_address_t address;
    weft_slot_t *slot;
    weft_ep_t *ep;
    int status;

    if (worker->ending)
        return weft_fail(-ECANCELED, "the worker is being destroyed");
    status = weft_slot_for(worker, device, &slot);
    if (status)
        return status;
    ep = slot->loop;
    if (!ep) {
        ep = weft_ep_new(worker, WEFT_EP_IDLE);
        if (!ep)
            return weft_fail(-ENOMEM, "out of memory for an endpoint");
        ep->closing = true; /* it is never reported, and is freed when it ends */
        ep->loop_slot = slot;
        ep->device = device;
        weft_address_parse(worker->address.bytes, worker->address.length, &address);
        status = weft_ep_set_peer(ep, worker->address.bytes, &address);
        if (status) {
            weft_ep_abort(ep);
            return status;
        }
        weft_connect_enlist(ep);
    }
    *result = slot->loop = ep;
    return 0;
}

/* WEFT_PENDING, or an error. */
static int try_once(errand_t *errand)
{
    const weft_request_t *reply = errand->reply;
    weft_worker_t *worker = reply->ep->worker;
    weft_atomic_t atomic = reply->rma.atomic;
    const weft_tl_device_t *device;
    uint8_t key[WEFT_MAX_KEY];
    weft_ep_t *loop;
    weft_mem_t *mem;
    int status = weft_region_enter(worker->context, reply->rma.region, reply->rma.address,
                                   atomic.width, WEFT_ACCESS_ATOMIC, &mem);

    if (status)
        return status;
    device = mem->atomic_device;
    memcpy(key, mem->key, sizeof(key));
    weft_region_leave(worker->context);

    status = find_loop(worker, device, &loop);
    if (!status)
        status = weft_rkey_unpack(loop, key, sizeof(key), &errand->rkey);
    if (status)
        return status;
    errand->by_swaps = !(device->atomics & weft_tl_atomic_bit(atomic.op, atomic.width));
    if (errand->by_swaps)
        atomic = (weft_atomic_t){WEFT_ATOMIC_CAS, 8, weft_atomic_result(&atomic, errand->guess),
                                 errand->guess};
    status = weft_atomic_fetch(loop, &atomic, &errand->old, reply->rma.address, errand->rkey, 0,
                               &errand->op);
    if (status != WEFT_PENDING)
        weft_rkey_release(errand->rkey);
    return status;
}

static void give_up(errand_t *errand, int status)
{
    const weft_ep_t *ep = errand->reply->ep;

    if (status != -ENOKEY && ep->state == WEFT_EP_OPEN)
        weft_log(WEFT_LOG_WARN, "an atomic of %s fails: %s", ep->peer, weft_last_error());
    errand->refusal = weft_refusal_for(status == -ENOKEY ? status : -EIO);
    errand->reply->answered = true;
}

static void tried(weft_op_t *op, int status)
{
    errand_t *errand = weft_container_of(op, errand_t, op);
    weft_request_t *reply = errand->reply;
    weft_ep_t *ep = reply->ep;
    bool missed = !status && errand->by_swaps && errand->old.wide != errand->guess;

    weft_rkey_release(errand->rkey);
    errand->guess = errand->old.wide;
    /* One released region stops the loop. What was behind it has not run, and may go again. */
    if (missed || status == -ENOKEY)
        status = try_once(errand);
    if (status == WEFT_PENDING)
        return;
    if (status)
        give_up(errand, status);
    reply->answered = true;
    weft_tl_complete(&reply->completion, 0);
    weft_ep_pump(ep);
}

static int step(weft_request_t *reply)
{
    errand_t *errand = weft_reply_space(reply);
    uint8_t old[8], *cursor = old;

    if (!reply->answered)
        return -EAGAIN;
    if (errand->refusal)
        return weft_ep_send_control(reply->ep, WEFT_ID_REFUSAL, &errand->refusal, 1);
    weft_pack(&cursor, reply->rma.atomic.width == 8 ? errand->old.wide : errand->old.narrow, 8);
    return weft_ep_send_control(reply->ep, WEFT_ID_REPLY, old, sizeof(old));
}

void weft_atomic_on_card(weft_ep_t *ep, uint64_t id, uint64_t address, const weft_atomic_t *atomic)
{
    static const weft_request_kind_t kind = {.step = step};
    weft_request_t *reply = weft_reply_new(ep, &kind, sizeof(errand_t));
    errand_t *errand;
    int status;

    if (!reply)
        return;
    reply->rma.region = id;
    reply->rma.address = address;
    reply->rma.atomic = *atomic;
    errand = weft_reply_space(reply);
    *errand = (errand_t){.op.done = tried, .reply = reply};
    status = try_once(errand);
    if (status != WEFT_PENDING)
        give_up(errand, status);
    weft_reply_submit(reply); /* it waits in its place, and the errand is a part of it */
    if (status == WEFT_PENDING)
        reply->completion.parts++;
}
