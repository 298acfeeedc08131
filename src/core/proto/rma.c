/* Checks a put or a get, and makes its request. */
#include "core/proto/rma.h"

#include <errno.h>

#include "core/proto/rma_gpu.h"

static int check_ranges(weft_ep_t *ep, uint32_t right, size_t length, const weft_target_t *target)
{
    size_t total = 0;

    if (!target->ranges)
        return weft_fail(-EINVAL, "the operation has a count of ranges, and no list of them");
    for (size_t i = 0; i < target->count; i++) {
        uint64_t address = target->address + target->ranges[i].address;
        size_t own = target->ranges[i].length;

        if (!weft_rkey_allows(target->rkey, ep, address, own, right, target->flags))
            return weft_rkey_refuse(target->rkey, ep, address, own, right, target->flags);
        if (__builtin_add_overflow(total, own, &total))
            return weft_fail(-EINVAL, "the lengths of %zu ranges overflow", target->count);
    }
    if (total != length)
        return weft_fail(-EINVAL, "the ranges have %zu bytes and the buffer %zu: make them equal",
                         total, length);
    return 0;
}

int weft_rma_start(weft_ep_t *ep, bool put, const weft_cursor_t *cursor,
                   const weft_target_t *target, weft_op_t *op)
{
    static const weft_request_kind_t kinds[] = {
        {.step = weft_rma_step_get,
         .reply = weft_rma_take_data,
         .carries_data = true,
         .may_stop = true},
        {.step = weft_rma_step_put, .carries_data = true, .may_stop = true},
    };
    uint32_t right = put ? WEFT_ACCESS_WRITE : WEFT_ACCESS_READ;
    weft_rma_t *rma;
    int status = 0;

    if (target->count)
        status = check_ranges(ep, right, cursor->left, target);
    else if (!weft_rkey_allows(target->rkey, ep, target->address, cursor->left, right,
                               target->flags))
        status =
            weft_rkey_refuse(target->rkey, ep, target->address, cursor->left, right, target->flags);
    if (!status)
        status = weft_request_check(op, 0, 0);
    if (status || !cursor->left)
        return status;
    *(put ? &ep->counters.puts : &ep->counters.gets) += !target->as_bulk;
    rma = (weft_rma_t *)weft_request_init(op, ep, &kinds[put], target->flags);
    rma->request.cursor = *cursor;
    rma->rkey = target->rkey;
    rma->end = target->address + cursor->left;
    rma->flags = target->flags;
    rma->ranges = target->ranges;
    rma->base = target->address;
    rma->later = target->count ? cursor->left : 0;
    rma->divert = target->count ? NULL : target->divert;
    if (weft_cursor_is_on_gpu(cursor) || __builtin_expect(target->rkey->on_gpu, 0))
        weft_rma_involve_gpu(rma, put);
    return (target->as_bulk ? weft_request_submit_bulk : weft_request_submit)(&rma->request);
}
