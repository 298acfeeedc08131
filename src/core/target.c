/* The owner's side of the puts, gets and atomics that come as messages. */
#include "core/protocol.h"
#include "core/refusal.h"
#include "core/reply.h"
#include "core/rma.h"

/* For a request that awaits no reply. The peer's next flush hears of the first. */
static void refuse_later(weft_ep_t *ep, int status)
{
    if (!ep->refusal)
        ep->refusal = weft_refusal_for(status);
}

void weft_on_put(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_context_t *context = ep->worker->context;
    const uint8_t *cursor = data;
    uint64_t id, address;
    weft_mem_t *mem;
    int status;

    (void)arg;
    if (length < WEFT_PUT_HEAD) {
        weft_ep_violation(ep, "a short PUT");
        return;
    }
    id = weft_unpack(&cursor, 8);
    address = weft_unpack(&cursor, 8);
    status =
        weft_region_enter(context, id, address, length - WEFT_PUT_HEAD, WEFT_ACCESS_WRITE, &mem);
    if (status) {
        refuse_later(ep, status);
        return;
    }
    weft_copy((uint8_t *)(uintptr_t)address, cursor, length - WEFT_PUT_HEAD);
    weft_region_leave(context);
}

/* The region is looked up for each segment, as it may be released between two of them. */
static int step_data(weft_request_t *request)
{
    weft_ep_t *ep = request->ep;

    while (request->cursor.left) {
        size_t length = request->cursor.left < ep->link->max_segment ? request->cursor.left
                                                                     : ep->link->max_segment;
        weft_mem_t *mem;
        int status =
            weft_region_enter(ep->worker->context, request->rma.region, request->rma.address,
                              request->cursor.left, WEFT_ACCESS_READ, &mem);

        if (status)
            return weft_ep_send_control(ep, WEFT_ID_REFUSAL, &(uint8_t){weft_refusal_for(status)},
                                        1);
        status = weft_ep_send_control(ep, WEFT_ID_REPLY, (void *)(uintptr_t)request->rma.address,
                                      length);
        weft_region_leave(ep->worker->context);
        if (status)
            return status;
        request->cursor.left -= length;
        request->rma.address += length;
    }
    return 0;
}

void weft_on_get(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {.step = step_data};
    const uint8_t *cursor = data;
    weft_request_t *request;

    (void)arg;
    if (length < WEFT_GET_HEAD) {
        weft_ep_violation(ep, "a short GET");
        return;
    }
    request = weft_reply_new(ep, &kind, 0);
    if (!request)
        return;
    request->rma.region = weft_unpack(&cursor, 8);
    request->rma.address = weft_unpack(&cursor, 8);
    request->cursor.left = weft_unpack(&cursor, 8);
    weft_reply_submit(request);
}

void weft_on_atomic(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const uint8_t *cursor = data;
    uint8_t old[8], *at = old;
    uint64_t id, address;
    weft_atomic_t atomic;
    weft_mem_t *mem;
    bool on_card;
    int status;

    (void)arg;
    if (length < WEFT_ATOMIC_HEAD) {
        weft_ep_violation(ep, "a short ATOMIC");
        return;
    }
    id = weft_unpack(&cursor, 8);
    address = weft_unpack(&cursor, 8);
    atomic.value = weft_unpack(&cursor, 8);
    atomic.compare = weft_unpack(&cursor, 8);
    atomic.op = (weft_atomic_op_t)weft_unpack(&cursor, 1);
    atomic.width = (uint32_t)weft_unpack(&cursor, 1);
    status = weft_atomic_valid(&atomic) && address % atomic.width == 0
                 ? weft_region_enter(ep->worker->context, id, address, atomic.width,
                                     WEFT_ACCESS_ATOMIC, &mem)
                 : -EINVAL;
    if (status) {
        if (*cursor)
            weft_reply(ep, WEFT_ID_REFUSAL, &(uint8_t){weft_refusal_for(status)}, 1);
        else
            refuse_later(ep, status);
        return;
    }
    on_card = mem->card_widths & atomic.width;
    if (!on_card)
        weft_pack(&at, weft_atomic_apply((void *)(uintptr_t)address, &atomic), 8);
    weft_region_leave(ep->worker->context);
    if (on_card)
        weft_atomic_on_card(ep, id, address, &atomic);
    else if (*cursor)
        weft_reply(ep, WEFT_ID_REPLY, old, sizeof(old));
}
