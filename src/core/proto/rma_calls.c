/* The calls that put and get, with their short ways for a few bytes. */
#include <errno.h>

#include "core/ep/request.h"
#include "core/proto/rkey.h"
#include "core/proto/rma.h"
#include "core/proto/stripe.h"

static int stripe(weft_request_t *request, bool put, const weft_rkey_t *rkey, uint64_t address)
{
    weft_key_t key;

    if (rkey->dmabuf || !weft_stripe_suits(request->ep, &request->cursor))
        return WEFT_NOT_DIVERTED;
    weft_rkey_describe(rkey, &key);
    return weft_stripe_start(request, put, &key, address);
}

static int put_now(weft_ep_t *ep, const void *data, size_t length, uint64_t address,
                   weft_rkey_t *rkey, uint32_t flags)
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
    status =
        rkey->way == WEFT_WAY_DIRECT ? weft_lane_move(&ep->lane, true, &rma, NULL) : -EOPNOTSUPP;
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

static int inject(weft_ep_t *ep, const void *data, size_t length, uint64_t address,
                  weft_rkey_t *rkey, uint32_t flags)
{
    int status = put_now(ep, data, length, address, rkey, flags);

    ep->counters.puts += !status;
    return status;
}

static __attribute__((noinline)) int inject_slowly(weft_ep_t *ep, const void *data, size_t length,
                                                   uint64_t address, weft_rkey_t *rkey,
                                                   uint32_t flags)
{
    WEFT_ENTER(ep->worker);

    if (!weft_rkey_allows(rkey, ep, address, length, WEFT_ACCESS_WRITE, flags))
        return weft_rkey_refuse(rkey, ep, address, length, WEFT_ACCESS_WRITE, flags);
    if (weft_worker_has_gpus(ep->worker) && length <= WEFT_MAX_INJECT) {
        int status = weft_worker_fetch_from_gpu(ep->worker, &data, length);

        if (status)
            return status;
    }
    return inject(ep, data, length, address, rkey, flags);
}

int weft_put_inject(weft_ep_t *ep, const void *data, size_t length, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags)
{
    uint8_t *mapped = weft_rkey_mapped_now(ep, length, address, rkey, WEFT_ACCESS_WRITE, flags);

    if (!mapped)
        return inject_slowly(ep, data, length, address, rkey, flags);
    ep->counters.puts++;
    weft_gate_exit(&ep->worker->gate, 0);
    weft_copy(mapped, data, length);
    return 0;
}

static __attribute__((noinline)) int start_bytes(weft_ep_t *ep, bool put, struct iovec bytes,
                                                 const weft_target_t *target, weft_op_t *op)
{
    WEFT_ENTER(ep->worker);
    size_t length = bytes.iov_len;
    weft_cursor_t cursor;
    int status = -EAGAIN;

    weft_cursor_of_bytes(&cursor, bytes.iov_base, length);
    if (weft_is_on_gpu(ep->worker, bytes.iov_base)) {
        status = weft_cursor_find_gpu(&cursor, ep->worker->context);
        return status ? status : weft_rma_start(ep, put, &cursor, target, op);
    }
    if (put && length < ep->inject_limit && length < ep->send_limit &&
        weft_rkey_allows(target->rkey, ep, target->address, length, WEFT_ACCESS_WRITE,
                         target->flags))
        status = inject(ep, bytes.iov_base, length, target->address, target->rkey, target->flags);
    return status == -EAGAIN ? weft_rma_start(ep, put, &cursor, target, op) : status;
}

int weft_put(weft_ep_t *ep, const void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op)
{
    uint8_t *mapped = weft_rkey_mapped_now(ep, length, address, rkey, WEFT_ACCESS_WRITE, flags);

    if (!mapped)
        return start_bytes(ep, true, (struct iovec){(void *)data, length},
                           &(weft_target_t){rkey, address, .flags = flags, .divert = stripe}, op);
    ep->counters.puts++;
    weft_gate_exit(&ep->worker->gate, 0);
    weft_copy(mapped, data, length);
    return 0;
}

int weft_get(weft_ep_t *ep, void *data, size_t length, uint64_t address, weft_rkey_t *rkey,
             uint32_t flags, weft_op_t *op)
{
    const uint8_t *mapped =
        weft_rkey_mapped_now(ep, length, address, rkey, WEFT_ACCESS_READ, flags);

    if (!mapped)
        return start_bytes(ep, false, (struct iovec){data, length},
                           &(weft_target_t){rkey, address, .flags = flags, .divert = stripe}, op);
    ep->counters.gets++;
    weft_gate_exit(&ep->worker->gate, 0);
    weft_copy(data, mapped, length);
    return 0;
}

static int start_transfer(weft_ep_t *ep, bool put, uint64_t address, weft_rkey_t *rkey,
                          const weft_transfer_t *given, weft_op_t *op)
{
    WEFT_ENTER(ep->worker);
    weft_transfer_t transfer;
    weft_cursor_t cursor;
    int status = weft_cursor_of_transfer(&cursor, ep->worker->context, given, &transfer,
                                         put ? WEFT_SOURCE : WEFT_SINK);

    if (status)
        return status;
    return weft_rma_start(ep, put, &cursor,
                          &(weft_target_t){rkey, address, transfer.ranges, transfer.range_count,
                                           transfer.flags, stripe},
                          op);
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
