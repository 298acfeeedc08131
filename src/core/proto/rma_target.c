/* The owner's side of the puts and gets that come as messages. */
#include <errno.h>

#include "core/ep/refusal.h"
#include "core/ep/reply.h"
#include "core/mem/region.h"
#include "core/proto/rma_landing.h"
#include "core/proto/rma_wire.h"

typedef struct get {
    uint64_t region;
    size_t next, count;
    struct iovec ranges[]; /* as far as they have yet to go */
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
    if (mem->gpu)
        weft_refusal_keep(
            &ep->ledger.refusing,
            weft_gpu_refusal(ep,
                             weft_gpu_copy_now(mem->gpu, WEFT_INWARD, (void *)(uintptr_t)address,
                                               (const uint8_t *)data + WEFT_PUT_HEAD, length)));
    else if (weft_ep_stands_in(ep) && weft_region_would_fault(mem, address, length, true))
        weft_refusal_keep(&ep->ledger.refusing, weft_refusal_for(-ENOKEY));
    else
        weft_copy((uint8_t *)(uintptr_t)address, (const uint8_t *)data + WEFT_PUT_HEAD, length);
    weft_region_leave(context);
}

static bool holds(const weft_mem_t *mem, const struct iovec *range)
{
    return weft_within(mem->span.start, mem->span.end - mem->span.start, (uintptr_t)range->iov_base,
                       range->iov_len);
}

/* Makes the ranges the reply's buffer. */
static int start_flow(weft_request_t *reply, get_t *get, const weft_mem_t *mem)
{
    size_t length = 0;

    for (size_t i = 0; i < get->count; i++)
        if (!holds(mem, &get->ranges[i]) ||
            __builtin_add_overflow(length, get->ranges[i].iov_len, &length))
            return -ERANGE;
    if (!length)
        return -ERANGE;
    reply->cursor = (weft_cursor_t){length, .kind = WEFT_CURSOR_GPU_IOV, .any_thread = true,
                                    .on_gpu = {get->ranges, mem->gpu, NULL}};
    return weft_request_start_flow(reply);
}

/* Copies start only here, while the region has been entered. Its release waits for those. */
static int send_staged(weft_request_t *reply, get_t *get, const weft_mem_t *mem)
{
    weft_cursor_t *cursor = &reply->cursor;
    int status = weft_cursor_is_on_gpu(cursor) ? 0 : start_flow(reply, get, mem);
    struct iovec bytes = {NULL, weft_lane_max_segment(&reply->ep->lane)};

    if (!status)
        status = weft_flow_read(cursor->on_gpu.flow, cursor->offset, &bytes);
    if (status && status != -EAGAIN && status != -ERANGE) {
        if (reply->why)
            weft_set_error("%s", reply->why);
        weft_gpu_refusal(reply->ep, status);
        return -ENODEV;
    }
    if (!status)
        status = weft_ep_sendv_control(reply->ep, WEFT_ID_REPLY, &bytes, 1, bytes.iov_len);
    if (status)
        return status;
    weft_cursor_advance(cursor, bytes.iov_len);
    get->next = cursor->left ? 0 : get->count;
    return 0;
}

/* Sends the next segment, from ranges of a region that has been entered. */
static int send_segment(weft_ep_t *ep, get_t *get, const weft_mem_t *mem)
{
    size_t room = weft_lane_max_segment(&ep->lane), length = 0, count = 0;
    struct iovec iov[WEFT_TL_MAX_IOV], *ranges = get->ranges + get->next;

    for (; count < WEFT_TL_MAX_IOV && get->next + count < get->count && length < room; count++) {
        if (!holds(mem, &ranges[count]))
            return -ERANGE;
        iov[count] = ranges[count];
        if (iov[count].iov_len > room - length)
            iov[count].iov_len = room - length;
        if (weft_ep_stands_in(ep) &&
            weft_region_would_fault(mem, (uintptr_t)iov[count].iov_base, iov[count].iov_len, false))
            return -ENOKEY;
        length += iov[count].iov_len;
    }
    if (weft_ep_sendv_control(ep, WEFT_ID_REPLY, iov, count, length))
        return -EAGAIN;
    for (size_t i = 0; i < count; i++) {
        ranges[i].iov_base = (uint8_t *)ranges[i].iov_base + iov[i].iov_len;
        ranges[i].iov_len -= iov[i].iov_len;
        get->next += !ranges[i].iov_len;
    }
    return 0;
}

/* The region is looked up for each segment, as it may be released between two of them. */
static int step_data(weft_request_t *reply)
{
    get_t *get = weft_reply_space(reply);
    weft_ep_t *ep = reply->ep;
    int status = 0;

    while (!status && get->next < get->count) {
        weft_mem_t *mem;

        status = weft_region_enter(ep->worker->context, get->region,
                                   (uintptr_t)get->ranges[get->next].iov_base, 0, WEFT_ACCESS_READ,
                                   &mem);
        if (status)
            break;
        status = mem->gpu ? send_staged(reply, get, mem) : send_segment(ep, get, mem);
        weft_region_leave(ep->worker->context);
    }
    if (!status || status == -EAGAIN)
        return status;
    return weft_ep_send_control(ep, WEFT_ID_REFUSAL, &(uint8_t){weft_refusal_for(status)}, 1);
}

static void on_get(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    static const weft_request_kind_t kind = {.step = step_data};
    size_t count = length < 8 ? 0 : (length - 8) / 16;
    weft_request_t *reply;
    get_t *get;

    (void)arg;
    if (!count || count > WEFT_GET_RANGES) {
        weft_ep_violation(ep, "a GET that is too short or too long");
        return;
    }
    reply = weft_reply_new(ep, &kind, sizeof(*get) + count * sizeof(*get->ranges));
    if (!reply)
        return;
    get = weft_reply_space(reply);
    *get = (get_t){weft_load64(data, 0), 0, count};
    for (size_t i = 0; i < count; i++)
        get->ranges[i] = (struct iovec){(void *)(uintptr_t)weft_load64(data, 1 + 2 * i),
                                        weft_load64(data, 2 + 2 * i)};
    weft_reply_submit(reply);
}

static const weft_message_t messages[] = {
    {WEFT_ID_PUT, WEFT_ALWAYS | WEFT_ON_SIDES, on_put, NULL},
    {WEFT_ID_GET, WEFT_ALWAYS | WEFT_ON_SIDES, on_get, NULL},
    {0},
};

weft_protocol_t weft_rma_protocol = {.messages = messages};
