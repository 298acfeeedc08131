/* The owner's side of the puts, gets and atomics that come as messages. */
#include <stdio.h>

#include "core/protocol.h"
#include "core/reply.h"
#include "core/rma.h"

/* A FAULT names its cause by its place here. */
static const struct {
    int status;
    const char *what;
} faults[] = {
    {-EIO, "an atomic that the owner's card could not do"},
    {-ENOKEY, "a key that is bad, or whose region has been released"},
    {-ERANGE, "an address outside its region"},
    {-EACCES, "an operation that its region does not allow"},
    {-EINVAL, "an atomic that is malformed or misaligned"},
};

enum { FAULTS = sizeof(faults) / sizeof(faults[0]) };

static void end(weft_ep_t *ep, size_t fault, const char *who)
{
    char why[WEFT_TL_WHY];

    snprintf(why, sizeof(why), "%s %s", who, faults[fault].what);
    weft_ep_end(ep, faults[fault].status, why, true);
}

void weft_rma_fault(weft_ep_t *ep, int status)
{
    uint8_t fault = FAULTS - 1;

    while (fault && faults[fault].status != status)
        fault--;
    /* If there is no room for it, the peer learns only that the link was dropped. */
    if (ep->state == WEFT_EP_OPEN)
        weft_ep_send_control(ep, WEFT_ID_FAULT, &fault, sizeof(fault));
    end(ep, fault, "the peer asked for");
}

void weft_on_fault(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    const uint8_t *fault = data;

    (void)arg;
    end(ep, length && *fault < FAULTS ? *fault : 0, "the peer refuses");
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
        weft_rma_fault(ep, status);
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

        if (status) {
            weft_rma_fault(ep, status);
            return status;
        }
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
        weft_rma_fault(ep, status);
        return;
    }
    on_card = mem->card_widths & atomic.width;
    if (!on_card)
        weft_pack(&at, weft_atomic_apply((void *)(uintptr_t)address, &atomic), 8);
    weft_region_leave(ep->worker->context);
    if (on_card)
        weft_atomic_on_card(ep, id, address, &atomic);
    else if (*cursor)
        weft_reply(ep, old, sizeof(old));
}
