// Each kind of buffer against each other, for each operation; and callbacks that fail.
#include <algorithm>
#include <fstream>
#include <utility>

#include "region.h"
#include "tags.h"

namespace
{

constexpr weft_buffer_kind_t kinds[] = {WEFT_BUFFER_BYTES, WEFT_BUFFER_IOV, WEFT_BUFFER_PACKED,
                                        WEFT_BUFFER_DOMAIN};

// On both sides of each change of protocol.
constexpr size_t sizes[] = {0, 1, 100, 4097, 40000, 150001, 300000, 1100000};

// Holds its data in blocks with gaps between them, unless it is plain bytes.
class Buffer
{
    static constexpr uint8_t gap = 0x5c;
    static constexpr uint64_t far_away = 0x1000; // a domain's addresses, which are not mapped
    weft_buffer_kind_t kind_;
    size_t length_, block_;
    Bytes memory_;
    std::vector<iovec> iov_ = {{nullptr, 0}};
    weft_domain_t *domain_ = nullptr;

    size_t place_of(size_t offset) const { return offset + offset / block_ * 3; }

    void copy(size_t offset, uint8_t *packed, size_t length, bool out)
    {
        for (size_t take; length; offset += take, packed += take, length -= take) {
            uint8_t *own = &memory_.at(place_of(offset));
            take = std::min(block_ - offset % block_, length);
            memcpy(out ? packed : own, out ? own : packed, take);
        }
    }

    static int called(void *arg, size_t offset, const void *packed, size_t length, bool out)
    {
        auto &self = *static_cast<Buffer *>(arg);
        EXPECT_LE(offset + length, self.length_);
        self.copied += length;
        self.places.push_back(packed);
        if (offset + length > self.fails_at)
            return -ENOSPC;
        self.copy(offset, static_cast<uint8_t *>(const_cast<void *>(packed)), length, out);
        return 0;
    }

public:
    size_t fails_at = SIZE_MAX, copied = 0;
    std::vector<const void *> places; // that its callbacks were given

    Buffer(const Node *node, weft_buffer_kind_t kind, const Bytes &contents)
        : kind_(kind), length_(contents.size()), block_(kind == WEFT_BUFFER_BYTES ? SIZE_MAX
                                                        : length_ == 300000       ? 20011
                                                                                  : 253),
          memory_(place_of(length_) + 1, gap)
    {
        copy(0, const_cast<uint8_t *>(contents.data()), length_, false);
        for (size_t at = 0; kind == WEFT_BUFFER_IOV && at < length_; at += block_)
            iov_.push_back({&memory_[place_of(at)], std::min(block_, length_ - at)});
        auto params = sized<weft_domain_params_t>();
        params.name = "blocks";
        params.pull = [](void *, void *self, uint64_t address, void *to, size_t length) {
            return called(self, address - far_away, to, length, true);
        };
        params.push = [](void *, void *self, uint64_t address, const void *from, size_t length) {
            return called(self, address - far_away, from, length, false);
        };
        EXPECT_OK(weft_domain_register(node->context, &params, &domain_));
    }
    Buffer(const Buffer &) = delete;
    ~Buffer() { weft_domain_unregister(domain_); }

    weft_transfer_t transfer()
    {
        auto result = sized<weft_transfer_t>();
        result.buffer.kind = kind_;
        if (kind_ == WEFT_BUFFER_BYTES)
            result.buffer.bytes = {memory_.data(), length_};
        if (kind_ == WEFT_BUFFER_IOV)
            result.buffer.iov = {iov_.data(), iov_.size()};
        if (kind_ == WEFT_BUFFER_DOMAIN)
            result.buffer.domain = {domain_, this, far_away, length_};
        if (kind_ == WEFT_BUFFER_PACKED)
            result.buffer.packed = {[](void *self, size_t offset, void *to, size_t length) {
                                        return called(self, offset, to, length, true);
                                    },
                                    [](void *self, size_t offset, const void *from, size_t length) {
                                        return called(self, offset, from, length, false);
                                    },
                                    this, length_};
        return result;
    }

    // Its gaps too must be as they were.
    bool holds(const Bytes &contents)
    {
        const Bytes before = memory_;
        std::fill(memory_.begin(), memory_.end(), gap);
        copy(0, const_cast<uint8_t *>(contents.data()), length_, false);
        return std::exchange(memory_, before) == before;
    }

    Op &send(Op &op, weft_ep_t *ep, uint32_t flags = 0)
    {
        weft_transfer_t own = transfer();
        own.flags = flags;
        own.user = length_;
        return op.started(weft_tag_send_ex(ep, 1, &own, &op));
    }

    Op &receive(Op &op, const Node *node, weft_tag_info_t *info = nullptr)
    {
        const weft_tag_filter_t filter = {nullptr, 1, exact};
        weft_transfer_t own = transfer();
        own.info = info;
        return op.started(weft_tag_recv_ex(node->worker, &filter, &own, &op));
    }

    int send_active(weft_ep_t *ep)
    {
        const weft_transfer_t own = transfer();
        Op op;
        return wait(op.started(weft_am_send_ex(ep, 0, &own, &op)));
    }

    int move(bool put, weft_ep_t *ep, const Region &region)
    {
        const weft_transfer_t own = transfer();
        Op op;
        op.started((put ? weft_put_ex : weft_get_ex)(ep, region.address, region.rkey, &own, &op));
        return wait(op) ? op.status : flush(ep);
    }
};

std::string name(weft_buffer_kind_t from, weft_buffer_kind_t to, size_t size)
{
    return "kind " + std::to_string(from) + " to kind " + std::to_string(to) + ", " +
           std::to_string(size) + " bytes";
}

bool is_in_a_ring(const void *place)
{
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        char *end;
        uintptr_t first = strtoull(line.c_str(), &end, 16), last = strtoull(end + 1, nullptr, 16);
        if (first <= uintptr_t(place) && uintptr_t(place) < last)
            return line.find("weft-rings") != std::string::npos;
    }
    return false;
}

} // namespace

// The receive is posted first, or finds the message waiting, or takes it after a claim.
TEST_P(EachTransport, ATaggedMessageGoesFromEachKindOfBufferToEachOther)
{
    unsigned turn = 0;
    for (size_t size : sizes) {
        const Bytes data = pattern(size, size);
        for (unsigned pair = 0; pair < 16; pair++, turn++) {
            SCOPED_TRACE(name(kinds[pair / 4], kinds[pair % 4], size));
            Buffer from(a, kinds[pair / 4], data), to(b, kinds[pair % 4], Bytes(size));
            weft_tag_info_t info{};
            weft_msg_t *claimed;
            Op send, recv;
            if (turn % 3 == 0)
                to.receive(recv, b, &info);
            from.send(send, ep, turn % 5 ? 0 : WEFT_SYNC);
            ASSERT_TRUE(turn % 3 == 0 || arrives(b, 1));
            if (turn % 3 == 1)
                to.receive(recv, b, &info);
            if (turn % 3 == 2) {
                const weft_transfer_t transfer = to.transfer();
                ASSERT_OK(probe(b, {nullptr, 1, exact}, &info, &claimed));
                recv.started(weft_msg_recv_ex(claimed, &transfer, &recv));
            }
            EXPECT_OK(wait(recv));
            EXPECT_OK(wait(send));
            EXPECT_TRUE(to.holds(data) && from.holds(data));
            EXPECT_EQ(std::tie(info.length, info.user), std::tie(size, size));
        }
    }
}

TEST_P(EachTransport, AnActiveMessageGoesFromEachKindOfBuffer)
{
    for (size_t size : sizes) {
        for (weft_buffer_kind_t kind : kinds) {
            SCOPED_TRACE(name(kind, WEFT_BUFFER_BYTES, size));
            ASSERT_OK(Buffer(a, kind, pattern(size, kind)).send_active(ep));
            ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
            EXPECT_TRUE(b->inbox[0].data == pattern(size, kind));
            b->inbox.clear();
        }
    }
}

TEST_P(EachTransport, WhatEachKindOfBufferPutsEachOtherGets)
{
    for (Origin origin : origins) {
        Region region(*b, ep, 300000, origin);
        for (size_t size : {size_t{1}, size_t{4097}, size_t{70001}, region.length}) {
            for (unsigned pair = 0; pair < 16; pair++) {
                SCOPED_TRACE(name(kinds[pair / 4], kinds[pair % 4], size));
                const Bytes data = pattern(size, pair + 1), beyond = region.bytes(size);
                Buffer to(a, kinds[pair % 4], Bytes(size));
                ASSERT_OK(Buffer(a, kinds[pair / 4], data).move(true, ep, region));
                EXPECT_TRUE(region.bytes(0, size) == data && region.bytes(size) == beyond);
                ASSERT_OK(to.move(false, ep, region));
                EXPECT_TRUE(to.holds(data));
            }
        }
    }
}

TEST_P(EachTransport, AReceiveOfEachKindThatIsTooShortIsFilled)
{
    for (size_t size : {size_t{100}, size_t{40000}, size_t{1100000}}) {
        for (weft_buffer_kind_t kind : kinds) {
            Buffer from(a, WEFT_BUFFER_PACKED, pattern(size, 1)), to(b, kind, Bytes(size / 2));
            Op send, recv;
            from.send(send, ep);
            EXPECT_EQ(wait(to.receive(recv, b)), -EMSGSIZE);
            EXPECT_OK(wait(send));
            EXPECT_TRUE(to.holds(pattern(size / 2, 1))) << name(WEFT_BUFFER_PACKED, kind, size);
        }
    }
}

TEST_P(EachTransport, ACallbackThatFailsFailsThatOperationAlone)
{
    Region region(*b, ep, 1100000);
    for (size_t size : {size_t{100}, size_t{50000}, region.length}) {
        for (unsigned way = 0; way < 4; way++) {
            const weft_buffer_kind_t kind = way % 2 ? WEFT_BUFFER_DOMAIN : WEFT_BUFFER_PACKED;
            SCOPED_TRACE(name(kind, kind, size) + (way < 2 ? ", at once" : ", at the end"));
            Buffer bad(a, kind, pattern(size, 1)), bad_there(b, kind, Bytes(size));
            bad.fails_at = bad_there.fails_at = way < 2 ? 0 : size - 1;
            EXPECT_EQ(bad.move(true, ep, region), -ENOSPC);
            EXPECT_HAS(weft_last_error(), "could not p");
            EXPECT_EQ(bad.move(false, ep, region), -ENOSPC);
            EXPECT_EQ(bad.send_active(ep), -ENOSPC);

            // A receive that has matched part of the failed message fails too, and else gets the
            // next.
            Recv first(b, {nullptr, 1, exact}, size);
            Op send, recv;
            EXPECT_EQ(wait(bad.send(send, ep)), -ENOSPC);
            establish();
            EXPECT_TRUE(first.finished || weft_op_cancel(&first) == 0);
            EXPECT_TRUE(wait(first) == -EIO || first.status == -ECANCELED) << first.why;

            Send good(ep, 1, pattern(size, 2)), next(ep, 2, pattern(size, 3));
            EXPECT_EQ(wait(bad_there.receive(recv, b)), -ENOSPC);
            Recv last(b, {nullptr, 2, exact}, size);
            EXPECT_OK(wait(last));
            EXPECT_TRUE(last.data == next.data);
            EXPECT_OK(wait(good));
            EXPECT_OK(wait(next));
        }
    }
    EXPECT_TRUE(a->failures.empty() && b->failures.empty() && b->inbox.empty());
}

TEST(Buffers, AWaitingMessageWhoseSenderCouldNotPackItFailsItsReceive)
{
    Node a({"WEFT_TLS=shm"}), b({"WEFT_TLS=shm"});
    weft_ep_t *ep = a.connect(b);
    Buffer bad(&a, WEFT_BUFFER_PACKED, Bytes(60000));
    bad.fails_at = 59999;
    Op send;
    EXPECT_EQ(wait(bad.send(send, ep)), -ENOSPC);
    Send next(ep, 2, Bytes(8));
    ASSERT_TRUE(arrives(&b, 2));
    Recv recv(&b, {nullptr, 1, exact}, 60000);
    EXPECT_EQ(recv.status, -EIO);
    EXPECT_HAS(recv.why, "could not pack");
}

// Each side's callbacks see each byte once, and in the ring itself.
TEST(Buffers, AStridedMessageOnShmIsCopiedOnceOnEachSide)
{
    Node a({"WEFT_TLS=shm"}), b({"WEFT_TLS=shm"});
    weft_ep_t *ep = a.connect(b);
    for (size_t size : {size_t{8}, size_t{50000}, size_t{3} << 20}) {
        Buffer from(&a, WEFT_BUFFER_PACKED, pattern(size, 1)),
            to(&b, WEFT_BUFFER_PACKED, Bytes(size));
        Op send, recv;
        to.receive(recv, &b);
        EXPECT_OK(wait(from.send(send, ep)));
        EXPECT_OK(wait(recv));
        for (Buffer *side : {&from, &to}) {
            EXPECT_EQ(side->copied, size);
            EXPECT_TRUE(std::all_of(side->places.begin(), side->places.end(), is_in_a_ring));
        }
        EXPECT_TRUE(to.holds(pattern(size, 1)));
    }
}

TEST(Buffers, OneThatIsNotWholeIsRefused)
{
    Node node({"WEFT_TLS=self"});
    weft_ep_t *ep = node.connect(node);
    const weft_tag_filter_t any = {nullptr, 0, 0};
    auto transfer = sized<weft_transfer_t>();
    Op op;
    auto refusal = [&] {
        EXPECT_EQ(weft_am_send_ex(ep, 0, &transfer, &op), -EINVAL);
        EXPECT_EQ(weft_tag_send_ex(ep, 0, &transfer, &op), -EINVAL);
        EXPECT_EQ(weft_tag_recv_ex(node.worker, &any, &transfer, &op), -EINVAL);
        return std::string(weft_last_error());
    };
    EXPECT_EQ(weft_put_ex(ep, 0, nullptr, nullptr, &op), -EINVAL);
    transfer.flags = 1U << 9;
    EXPECT_HAS(refusal(), "flags 0x200");
    transfer.flags = 0;
    transfer.buffer.kind = WEFT_BUFFER_PACKED;
    EXPECT_HAS(refusal(), "`unpack`");
    transfer.buffer.kind = WEFT_BUFFER_DOMAIN;
    EXPECT_HAS(refusal(), "a domain of its own context");
    transfer.buffer.kind = WEFT_BUFFER_IOV;
    transfer.buffer.iov.count = 2;
    EXPECT_HAS(refusal(), "has no iovec");
    transfer.size = 0;
    EXPECT_HAS(refusal(), "sizeof(weft_transfer_t)");
}
