// The only place that hands the buffer of a send, a receive, a put or a get to Weft.
#include "start.h"

#include "chance.h"

size_t some_pieces()
{
    return chance.one_in(4) ? 1 + chance.below(9) : 1;
}

static bool as_vector(const Buffer &buffer)
{
    return buffer.pieces.size() > 1 || chance.one_in(8);
}

static bool as_inject(const Buffer &buffer)
{
    return buffer.length <= WEFT_MAX_INJECT && chance.one_in(2);
}

int start_am(weft_ep_t *ep, uint32_t id, uint32_t flags, Operation &send)
{
    const Buffer &buffer = send.buffer;
    if (as_vector(buffer))
        return weft_am_sendv(ep, id, buffer.pieces.data(), buffer.pieces.size(), flags, send.op);
    if (as_inject(buffer))
        return weft_am_inject(ep, id, buffer.data(), buffer.length, flags);
    return weft_am_send(ep, id, buffer.data(), buffer.length, flags, send.op);
}

int start_tag(weft_ep_t *ep, uint64_t tag, uint64_t user, uint32_t flags, Operation &send)
{
    const Buffer &buffer = send.buffer;
    if (as_vector(buffer))
        return weft_tag_sendv(ep, tag, user, buffer.pieces.data(), buffer.pieces.size(), flags,
                              send.op);
    if (!(flags & WEFT_SYNC) && as_inject(buffer))
        return weft_tag_inject(ep, tag, user, buffer.data(), buffer.length, flags);
    return weft_tag_send(ep, tag, user, buffer.data(), buffer.length, flags, send.op);
}

int start_put(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, uint32_t flags, Operation &put)
{
    const Buffer &buffer = put.buffer;
    if (as_inject(buffer))
        return weft_put_inject(ep, buffer.data(), buffer.length, address, rkey, flags);
    return weft_put(ep, buffer.data(), buffer.length, address, rkey, flags, put.op);
}

int start_get(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, uint32_t flags, Operation &get)
{
    return weft_get(ep, get.buffer.data(), get.buffer.length, address, rkey, flags, get.op);
}

int start_receive(weft_worker_t *worker, const weft_tag_filter_t &filter, Operation &receive)
{
    const Buffer &buffer = receive.buffer;
    if (as_vector(buffer))
        return weft_tag_recvv(worker, &filter, buffer.pieces.data(), buffer.pieces.size(),
                              &receive.info, receive.op);
    return weft_tag_recv(worker, &filter, buffer.data(), buffer.length, &receive.info, receive.op);
}

int start_claimed(weft_msg_t *message, Operation &receive)
{
    const Buffer &buffer = receive.buffer;
    return weft_msg_recv(message, buffer.pieces.data(), buffer.pieces.size(), receive.op);
}
