/* The owner's side of the puts and gets that come as messages. */
#include "core/ep/refusal.h"
#include "core/ep/reply.h"
#include "core/mem/region.h"
#include "core/proto/rma.h"

typedef struct get {
    uint64_t region, address, left;
} get_t;

static void on_put(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_context_t *context = ep->worker->context;
    uint64_t address;
    weft_mem_t *mem;
    int status;

    (void)arg;
    if (length < WEFT_PUT_HEAD) {
        weft_ep_violation(ep, "a short PUT");
        return;
    }
    address = weft_load64(data, 1);
    length -= WEFT_PUT_HEAD;
    status =
        weft_region_enter(context, weft_load64(data, 0), address, length, WEFT_ACCESS_WRITE, &mem);
    if (status) {
        weft_refusal_keep(&ep->ledger.refusing, weft_refusal_for(status));
        return;
    }
    weft_copy((uint8_t *)(uintptr_t)address, (const uint8_t *)data + WEFT_PUT_HEAD, length);
    weft_region_leave(context);
}

/* The region is looked up for each segment, as it may be released between two of them. */
static int step_data(weft_request_t *reply)
{
    get_t *get = weft_reply_space(reply);
    weft_ep_t *ep = reply->ep;

    while (get->left) {
        size_t most = weft_lane_max_segment(&ep->lane),
               length = get->left < most ? get->left : most;
        weft_mem_t *mem;
        int status = weft_region_enter(ep->worker->context, get->region, get->address, get->left,
                                       WEFT_ACCESS_READ, &mem);

        if (status)
            return weft_ep_send_control(ep, WEFT_ID_REFUSAL, &(uint8_t){weft_refusal_for(status)},
                                        1);
        status = weft_ep_send_control(ep, WEFT_ID_REPLY, (void *)(uintptr_t)get->address, length);
        weft_region_leave(ep->worker->context);
        if (status)
            return status;
        get->left -= length;
        get->address += length;
    }
    return 0;
}

static void on_get(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {.step = step_data};
    weft_request_t *reply;

    (void)arg;
    if (length < WEFT_GET_HEAD) {
        weft_ep_violation(ep, "a short GET");
        return;
    }
    reply = weft_reply_new(ep, &kind, sizeof(get_t));
    if (!reply)
        return;
    *(get_t *)weft_reply_space(reply) =
        (get_t){weft_load64(data, 0), weft_load64(data, 1), weft_load64(data, 2)};
    weft_reply_submit(reply);
}

static const weft_message_t messages[] = {
    {WEFT_ID_PUT, WEFT_CONNECTED, on_put, NULL},
    {WEFT_ID_GET, WEFT_CONNECTED, on_get, NULL},
    {0},
};

weft_protocol_t weft_rma_protocol = {.messages = messages};
