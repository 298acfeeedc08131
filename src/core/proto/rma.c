/* Put and get, for their initiator: through a mapping, by the transport, or by messages. */
#include "core/proto/rma.h"

#include <errno.h>

#include "core/proto/direct.h"
#include "core/proto/fragment.h"
#include "core/proto/keyed.h"
#include "core/proto/rkey.h"

typedef struct __attribute__((may_alias)) rma {
    weft_request_t request;
    weft_rkey_t *rkey;
    uint64_t end; /* the remote address at which its buffer ends */
} rma_t;

static_assert(sizeof(rma_t) <= WEFT_OP_ROOM, "it fits in an op");

static uint64_t next_address(const rma_t *rma)
{
    return rma->end - rma->request.cursor.left;
}

static int copy_mapped(rma_t *rma, bool put)
{
    weft_cursor_t *cursor = &rma->request.cursor;
    uint8_t *mapped = weft_rkey_mapped(rma->rkey, next_address(rma));

    if (!mapped)
        return weft_rkey_released();
    if (put)
        return weft_cursor_pack(cursor, mapped, cursor->left);
    weft_cursor_unpack(cursor, mapped, cursor->left);
    return weft_cursor_status(cursor);
}

/* Takes a request as far as it can without messages. On 0, they carry anything that is left. */
static int step_directly(rma_t *rma, bool put)
{
    weft_request_t *request = &rma->request;
    weft_rkey_t *rkey = rma->rkey;
    int status = weft_rkey_resolve(rkey, request->ep);

    if (!status)
        status = weft_keyed_check(request, weft_ep_bulk_lane(request->ep));
    if (status || rkey->way != WEFT_WAY_DIRECT)
        return status;
    if (rkey->remote.mapped)
        return copy_mapped(rma, put);
    status = weft_direct_move(request, &(weft_direct_t){&rkey->remote, rma->end, put});
    if (status != WEFT_BY_MESSAGES)
        return status ? status : request->completion.status;
    rkey->way = WEFT_WAY_MESSAGES;
    return 0;
}

static int step_put(weft_request_t *request)
{
    rma_t *rma = (rma_t *)request;
    weft_ep_t *ep = request->ep;
    int status = step_directly(rma, true);

    while (!status && request->cursor.left) {
        uint64_t head[] = {htole64(rma->rkey->id), htole64(next_address(rma))};

        status = weft_send_fragment(request, &ep->lane, WEFT_ID_PUT,
                                    (struct iovec){head, WEFT_PUT_HEAD});
        ep->ledger.unapplied |= !status;
    }
    if (!status)
        request->mark = weft_lane_sent(&ep->lane) + 1; /* any later segment shows that it arrived */
    return status;
}

static int step_get(weft_request_t *request)
{
    rma_t *rma = (rma_t *)request;
    weft_ep_t *ep = request->ep;
    int status = step_directly(rma, false);
    uint64_t head[] = {htole64(rma->rkey->id), htole64(next_address(rma)),
                       htole64(request->cursor.left)};

    if (status || !request->cursor.left)
        return status;
    if (ep->queues.waiting_count == WEFT_MAX_WAITING ||
        weft_lane_send(&ep->lane, WEFT_ID_GET, head, WEFT_GET_HEAD, request->flags))
        return -EAGAIN;
    return WEFT_PENDING;
}

static int take_data(weft_request_t *request, const void *data, size_t length)
{
    if (length > request->cursor.left)
        return -EPROTO;
    weft_cursor_unpack(&request->cursor, data, length);
    if (request->cursor.left)
        return WEFT_PENDING;
    weft_request_fail(request, weft_cursor_status(&request->cursor));
    return 0;
}

int weft_rma_start(weft_ep_t *ep, bool put, const weft_cursor_t *cursor, uint64_t address,
                   weft_rkey_t *rkey, uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kinds[] = {
        {.step = step_get, .reply = take_data, .carries_data = true},
        {.step = step_put, .carries_data = true},
    };
    uint32_t right = put ? WEFT_ACCESS_WRITE : WEFT_ACCESS_READ;
    rma_t *rma;
    int status;

    if (!weft_rkey_allows(rkey, ep, address, cursor->left, right, flags))
        return weft_rkey_refuse(rkey, ep, address, cursor->left, right, flags);
    status = weft_request_check(op, 0, 0);
    if (status || !cursor->left)
        return status;
    rma = (rma_t *)weft_request_init(op, ep, &kinds[put], flags);
    rma->request.cursor = *cursor;
    rma->rkey = rkey;
    rma->end = address + cursor->left;
    return weft_request_submit(&rma->request);
}

/* ---- The calls ---- */

static __attribute__((noinline)) int inject_slowly(weft_ep_t *ep, const void *data, size_t length,
                                                   uint64_t address, weft_rkey_t *rkey,
                                                   uint32_t flags)
{
    uint64_t head[] = {htole64(rkey->id), htole64(address)};
    weft_tl_rma_t rma = {(void *)data, length, address, &rkey->remote, 0, flags};
    uint8_t *mapped;
    int status;

    if (length > WEFT_MAX_INJECT)
        return weft_fail(-EMSGSIZE, "cannot inject %zu bytes: the limit is %d (use weft_put)",
                         length, WEFT_MAX_INJECT);
    status = weft_ep_ready(ep);
    if (!status)
        status = weft_rkey_resolve(rkey, ep);
    if (status || !length)
        return status;
    if (rkey->remote.mapped) {
        mapped = weft_rkey_mapped(rkey, address);
        if (mapped)
            memmove(mapped, data, length);
        return mapped ? 0 : weft_rkey_released();
    }
    status = rkey->way == WEFT_WAY_DIRECT ? weft_lane_move(weft_ep_bulk_lane(ep), true, &rma, NULL)
                                          : -EOPNOTSUPP;
    if (!status)
        weft_ep_note_rma(ep);
    if (status != -EOPNOTSUPP)
        return status;
    rkey->way = WEFT_WAY_MESSAGES;
    status = weft_lane_sendv(&ep->lane, WEFT_ID_PUT,
                             (struct iovec[]){{head, WEFT_PUT_HEAD}, {(void *)data, length}}, 2,
                             WEFT_PUT_HEAD + length, flags);
    ep->ledger.unapplied |= !status;
    return status;
}

int weft_put_inject(weft_ep_t *ep, const void *data, size_t length, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags)
{
    uint8_t *mapped;

    if (__builtin_expect(!weft_rkey_allows(rkey, ep, address, length, WEFT_ACCESS_WRITE, flags), 0))
        return weft_rkey_refuse(rkey, ep, address, length, WEFT_ACCESS_WRITE, flags);
    if (length < ep->inject_limit && (mapped = weft_rkey_mapped(rkey, address))) {
        weft_copy(mapped, data, length);
        return 0;
    }
    return inject_slowly(ep, data, length, address, rkey, flags);
}

int weft_put(weft_ep_t *ep, const void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op)
{
    weft_cursor_t cursor;
    int status = -EAGAIN;

    if (length < ep->inject_limit && length < ep->send_limit)
        status = weft_put_inject(ep, data, length, address, rkey, flags);
    if (status != -EAGAIN)
        return status;
    weft_cursor_of_bytes(&cursor, data, length);
    return weft_rma_start(ep, true, &cursor, address, rkey, flags, op);
}

int weft_get(weft_ep_t *ep, void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op)
{
    weft_cursor_t cursor;
    const uint8_t *mapped;

    if (length < ep->inject_limit &&
        weft_rkey_allows(rkey, ep, address, length, WEFT_ACCESS_READ, flags) &&
        (mapped = weft_rkey_mapped(rkey, address))) {
        weft_copy(data, mapped, length);
        return 0;
    }
    weft_cursor_of_bytes(&cursor, data, length);
    return weft_rma_start(ep, false, &cursor, address, rkey, flags, op);
}

static int start_transfer(weft_ep_t *ep, bool put, uint64_t address, weft_rkey_t *rkey,
                          const weft_transfer_t *given, weft_op_t *op)
{
    weft_transfer_t transfer;
    weft_cursor_t cursor;
    int status = weft_cursor_of_transfer(&cursor, ep->worker->context, given, &transfer,
                                         put ? WEFT_SOURCE : WEFT_SINK);

    return status ? status : weft_rma_start(ep, put, &cursor, address, rkey, transfer.flags, op);
}

int weft_put_ex(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, const weft_transfer_t *transfer,
                weft_op_t *op)
{
    return start_transfer(ep, true, address, rkey, transfer, op);
}

int weft_get_ex(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, const weft_transfer_t *transfer,
                weft_op_t *op)
{
    return start_transfer(ep, false, address, rkey, transfer, op);
}

/* A missing buffer has no domain, and is refused for that. */
static weft_transfer_t in_domain(const weft_domain_buffer_t *buffer, uint32_t flags)
{
    return (weft_transfer_t){
        sizeof(weft_transfer_t),
        {WEFT_BUFFER_DOMAIN, .domain = buffer ? *buffer : (weft_domain_buffer_t){0}},
        .flags = flags};
}

int weft_domain_put(weft_ep_t *ep, const weft_domain_buffer_t *from, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags, weft_op_t *op)
{
    weft_transfer_t transfer = in_domain(from, flags);

    return weft_put_ex(ep, address, rkey, &transfer, op);
}

int weft_domain_get(weft_ep_t *ep, const weft_domain_buffer_t *to, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags, weft_op_t *op)
{
    weft_transfer_t transfer = in_domain(to, flags);

    return weft_get_ex(ep, address, rkey, &transfer, op);
}
