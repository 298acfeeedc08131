/* Sends and receives the fragments of eager messages, active and tagged alike. */
#include "core/proto/eager.h"

#include <errno.h>

#include "core/ep/close.h"
#include "core/proto/fragment.h"
#include "core/proto/keyed.h"

/* The message that is arriving. */
typedef struct arriving {
    uint64_t to_come;
    weft_recv_t *recv; /* NULL if it is being dropped */
} arriving_t;

extern weft_protocol_t weft_eager_protocol;

static arriving_t *arriving_on(weft_ep_t *ep)
{
    return weft_ep_state(ep, &weft_eager_protocol);
}

/* ---- Sending ---- */

int weft_eager_start(weft_request_t *request, uint32_t id, struct iovec header)
{
    weft_lane_t *lane = &request->ep->lane;
    int status = weft_is_keyed(request, lane)
                     ? weft_lane_send(lane, id, header.iov_base, header.iov_len, 0)
                     : weft_send_fragment(request, lane, id, header);

    request->started = status == 0;
    return status;
}

int weft_eager_continue(weft_request_t *request)
{
    return weft_send_rest(request, &request->ep->lane, WEFT_ID_EAGER_DATA, WEFT_ID_EAGER_ABORT);
}

/* ---- Receiving ---- */

bool weft_eager_may_start(weft_ep_t *ep, uint64_t length, size_t size)
{
    if (!arriving_on(ep)->to_come && size <= length)
        return true;
    weft_ep_violation(ep, "the start of a message that is malformed or out of turn");
    return false;
}

int weft_eager_receive(weft_ep_t *ep, weft_recv_t *recv, uint64_t length, const void *data,
                       size_t size)
{
    if (recv)
        weft_recv_fill(recv, data, size);
    if (size == length)
        return recv ? weft_recv_finish(recv, 0) : 0;
    *arriving_on(ep) = (arriving_t){length - size, recv};
    return WEFT_PENDING;
}

void weft_eager_redirect(weft_ep_t *ep, weft_recv_t *recv)
{
    arriving_on(ep)->recv = recv;
}

static void end_message(weft_ep_t *ep, int status)
{
    weft_recv_t *recv = arriving_on(ep)->recv;

    *arriving_on(ep) = (arriving_t){0, NULL};
    if (recv)
        weft_recv_complete(recv, status);
    weft_ep_settle(ep);
}

static void on_data(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    arriving_t *arriving = arriving_on(ep);

    (void)arg;
    if (!arriving->to_come || length > arriving->to_come) {
        weft_ep_violation(ep, "a fragment outside any message");
        return;
    }
    if (arriving->recv)
        weft_recv_fill(arriving->recv, data, length);
    arriving->to_come -= length;
    if (!arriving->to_come)
        end_message(ep, 0);
}

static void on_abort(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (arriving_on(ep)->to_come)
        end_message(ep, weft_recv_aborted(ep));
    else
        weft_ep_violation(ep, "the abort of no message");
}

/* ---- The row ---- */

static void *place(weft_ep_t *ep, size_t length)
{
    return weft_recv_place(arriving_on(ep)->recv, length);
}

static bool waits(weft_ep_t *ep, const void *data, size_t length)
{
    (void)data, (void)length;
    return weft_recv_is_bound(arriving_on(ep)->recv);
}

static void fail(weft_ep_t *ep)
{
    if (arriving_on(ep)->to_come)
        end_message(ep, weft_ep_error(ep));
}

static bool is_busy(weft_ep_t *ep)
{
    return arriving_on(ep)->recv && arriving_on(ep)->recv->awaited;
}

static const weft_message_t messages[] = {
    {WEFT_ID_EAGER_DATA, WEFT_ALWAYS, on_data, place, waits},
    {WEFT_ID_EAGER_ABORT, WEFT_ALWAYS, on_abort, NULL, waits},
    {0},
};

weft_protocol_t weft_eager_protocol = {
    .messages = messages,
    .ep_size = sizeof(arriving_t),
    .on_ep = {[WEFT_EP_SILENT] = fail},
    .is_busy = is_busy,
};
