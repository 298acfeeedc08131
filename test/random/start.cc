// The only place that hands the buffer of a send, a receive, a put or a get to Weft.
#include "start.h"

#include <unistd.h>

#include <cstring>

#include "board.h"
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

static void copy(const Buffer &buffer, size_t offset, void *packed, size_t length, bool out)
{
    auto *at = static_cast<uint8_t *>(packed);
    if (gettid() != getpid() && !buffer.any_thread)
        fail("a buffer's callback has run on another thread");
    if (gettid() != getpid() && (offset + length) % 8 == 1) // that thread is paused too
        usleep(length % 3000);
    for (const iovec &piece : buffer.pieces) {
        size_t skip = std::min(offset, piece.iov_len),
               take = std::min(piece.iov_len - skip, length);
        uint8_t *own = static_cast<uint8_t *>(piece.iov_base) + skip;
        memcpy(out ? at : own, out ? own : at, take);
        offset -= skip;
        length -= take;
        at += take;
    }
}

// For a general call: the pieces as an iovec, or behind callbacks.
static weft_transfer_t transfer_of(Operation &operation, uint32_t flags, uint64_t user = 0)
{
    Buffer &buffer = operation.buffer;
    weft_transfer_t transfer = {sizeof(transfer), {}, flags, user, &operation.info};
    transfer.buffer.kind = chance.one_in(3) ? WEFT_BUFFER_IOV : WEFT_BUFFER_PACKED;
    if (transfer.buffer.kind == WEFT_BUFFER_IOV) {
        transfer.buffer.iov = {buffer.pieces.data(), buffer.pieces.size()};
        return transfer;
    }
    buffer.any_thread = chance.one_in(2);
    transfer.flags |= buffer.any_thread ? WEFT_ANY_THREAD : 0;
    transfer.buffer.packed = {[](void *arg, size_t offset, void *to, size_t length) {
                                  copy(*static_cast<Buffer *>(arg), offset, to, length, true);
                                  return 0;
                              },
                              [](void *arg, size_t offset, const void *from, size_t length) {
                                  copy(*static_cast<Buffer *>(arg), offset,
                                       const_cast<void *>(from), length, false);
                                  return 0;
                              },
                              &buffer, buffer.length};
    return transfer;
}

static bool as_general()
{
    return chance.one_in(5);
}

int start_am(weft_ep_t *ep, uint32_t id, uint32_t flags, Operation &send)
{
    if (const weft_transfer_t transfer = transfer_of(send, flags); as_general())
        return weft_am_send_ex(ep, id, &transfer, send.op);
    const Buffer &buffer = send.buffer;
    if (as_vector(buffer))
        return weft_am_sendv(ep, id, buffer.pieces.data(), buffer.pieces.size(), flags, send.op);
    if (as_inject(buffer))
        return weft_am_inject(ep, id, buffer.data(), buffer.length, flags);
    return weft_am_send(ep, id, buffer.data(), buffer.length, flags, send.op);
}

int start_tag(weft_ep_t *ep, uint64_t tag, uint64_t user, uint32_t flags, Operation &send)
{
    if (const weft_transfer_t transfer = transfer_of(send, flags, user); as_general())
        return weft_tag_send_ex(ep, tag, &transfer, send.op);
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
    if (const weft_transfer_t transfer = transfer_of(put, flags); as_general())
        return weft_put_ex(ep, address, rkey, &transfer, put.op);
    const Buffer &buffer = put.buffer;
    if (as_inject(buffer))
        return weft_put_inject(ep, buffer.data(), buffer.length, address, rkey, flags);
    return weft_put(ep, buffer.data(), buffer.length, address, rkey, flags, put.op);
}

int start_get(weft_ep_t *ep, uint64_t address, weft_rkey_t *rkey, uint32_t flags, Operation &get)
{
    if (const weft_transfer_t transfer = transfer_of(get, flags); as_general())
        return weft_get_ex(ep, address, rkey, &transfer, get.op);
    return weft_get(ep, get.buffer.data(), get.buffer.length, address, rkey, flags, get.op);
}

int start_receive(weft_worker_t *worker, const weft_tag_filter_t &filter, Operation &receive)
{
    if (const weft_transfer_t transfer = transfer_of(receive, 0); as_general())
        return weft_tag_recv_ex(worker, &filter, &transfer, receive.op);
    const Buffer &buffer = receive.buffer;
    if (as_vector(buffer))
        return weft_tag_recvv(worker, &filter, buffer.pieces.data(), buffer.pieces.size(),
                              &receive.info, receive.op);
    return weft_tag_recv(worker, &filter, buffer.data(), buffer.length, &receive.info, receive.op);
}

int start_claimed(weft_msg_t *message, Operation &receive)
{
    if (const weft_transfer_t transfer = transfer_of(receive, 0); as_general())
        return weft_msg_recv_ex(message, &transfer, receive.op);
    const Buffer &buffer = receive.buffer;
    return weft_msg_recv(message, buffer.pieces.data(), buffer.pieces.size(), receive.op);
}
