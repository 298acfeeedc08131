// GPU memory in messages, puts, gets and atomics, between two workers of this process.
#include "gpu.h"

#include <algorithm>
#include <random>

#include "region.h"
#include "tags.h"

namespace
{

constexpr Kind kinds[] = {Kind::host,    Kind::plain,  Kind::pinned,
                          Kind::managed, Kind::pooled, Kind::mapped};
constexpr Kind two_kinds[] = {Kind::host, Kind::plain};
constexpr size_t sizes[] = {1, 4096, 4097, 16385, 70001, 600003, (2 << 20) + 5};
const weft_tag_filter_t any = {nullptr, 0, 0};

std::string describe(Kind from, Kind to, size_t size)
{
    return testing::PrintToString(from) + " to " + testing::PrintToString(to) + ", " +
           std::to_string(size) + " bytes";
}

// Every size for host and plain memory, and a short and a long one for each other pair of kinds.
void for_each_pair(const std::function<void(Kind, Kind, size_t)> &run)
{
    for (Kind from : kinds)
        for (Kind to : kinds)
            for (size_t size : sizes)
                if (std::max(from, to) <= Kind::plain || size == 1 || size == 70001 ||
                    (from == to && size == sizes[6])) {
                    SCOPED_TRACE(describe(from, to, size));
                    run(from, to, size);
                }
}

weft_transfer_t of_bytes(void *data, size_t length)
{
    auto transfer = sized<weft_transfer_t>();
    transfer.buffer.bytes = {data, length};
    return transfer;
}

weft_transfer_t of_pieces(const std::vector<iovec> &pieces)
{
    auto transfer = sized<weft_transfer_t>();
    transfer.buffer.kind = WEFT_BUFFER_IOV;
    transfer.buffer.iov = {pieces.data(), pieces.size()};
    return transfer;
}

// Cuts all of some memory into pieces of up to `most` bytes, some empty, in a random order.
std::vector<iovec> scatter(const Memory &memory, size_t most, size_t grain, uint64_t seed)
{
    std::mt19937_64 random(seed);
    std::vector<iovec> pieces;
    for (size_t at = 0; at < memory.length; at += pieces.back().iov_len)
        pieces.push_back(
            {memory.data + at, std::min(random() % (most / grain) * grain, memory.length - at)});
    std::shuffle(pieces.begin(), pieces.end(), random);
    return pieces;
}

Bytes gather(const Memory &memory, const std::vector<iovec> &pieces)
{
    Bytes all = memory.read(), message(all.size());
    uint8_t *next = message.data();
    for (const iovec &piece : pieces) {
        memcpy(next, all.data() + (static_cast<uint8_t *>(piece.iov_base) - memory.data),
               piece.iov_len);
        next += piece.iov_len;
    }
    return message;
}

int exchange(weft_ep_t *ep, const Node *to, const weft_transfer_t &out, const weft_transfer_t &in)
{
    Op send, recv;
    recv.started(weft_tag_recv_ex(to->worker, &any, &in, &recv));
    send.started(weft_tag_send_ex(ep, 1, &out, &send));
    int status = wait(send);
    if (status && !recv.finished)
        weft_op_cancel(&recv);
    wait(recv);
    return status ? wait(send) : wait(recv);
}

int exchange(weft_ep_t *ep, const Node *to, const Memory &out, const Memory &in)
{
    return exchange(ep, to, of_bytes(out.data, out.length), of_bytes(in.data, in.length));
}

bool is_card(const Path &path)
{
    return path.from.caps & WEFT_CAP_ZCOPY;
}

} // namespace

TEST_P(Gpu, TaggedMessagesGoBetweenEachPairOfKinds)
{
    for_each_pair([&](Kind from, Kind to, size_t size) {
        Memory out(from, size, 1), early(to, size), late(to, size);
        Op first, second, expected, unexpected;
        expected.started(weft_tag_recv(b->worker, &any, early.data, size, nullptr, &expected));
        first.started(weft_tag_send(ep, 1, 0, out.data, size, 0, &first));
        second.started(weft_tag_send(ep, 2, 7, out.data, size, 0, &second));
        ASSERT_OK(wait(expected));
        EXPECT_TRUE(early.holds(1));
        ASSERT_TRUE(arrives(b, 2));
        ASSERT_OK(wait(unexpected.started(
            weft_tag_recv(b->worker, &any, late.data, size, nullptr, &unexpected))));
        EXPECT_TRUE(late.holds(1));
        EXPECT_OK(wait(first));
        EXPECT_OK(wait(second));
    });
}

TEST_P(Gpu, PutsAndGetsGoBetweenEachPairOfKinds)
{
    for_each_pair([&](Kind local, Kind remote, size_t size) {
        Memory out(local, size, 1), in(local, size), region(remote, size + 16, 2);
        Window window(b, ep, region.data + 3, size + 5);
        Bytes expected = region.read(), sent = out.read();
        Op put, get;
        memcpy(&expected[5], sent.data(), size);
        put.started(weft_put(ep, out.data, size, region.address() + 5, window.rkey, 0, &put));
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(region.holds(expected));
        EXPECT_EQ(put.status, 0);
        get.started(weft_get(ep, in.data, size, region.address() + 5, window.rkey, 0, &get));
        ASSERT_OK(flush(ep));
        EXPECT_EQ(get.status, 0) << "a flush waits for a get's last copy";
        EXPECT_TRUE(in.holds(1));
        wait(put), wait(get);
    });
}

TEST_P(Gpu, ARegionThatPeersMapTakesAGpusBuffer)
{
    Region region(*b, ep, 700001, Origin::allocated);
    Memory out(Kind::plain, region.length, 1), in(Kind::plain, region.length);
    Op put, get;
    establish();
    put.started(weft_put(ep, out.data, out.length, region.address, region.rkey, 0, &put));
    ASSERT_OK(weft_ep_fence(ep));
    ASSERT_OK(
        wait(get.started(weft_get(ep, in.data, in.length, region.address, region.rkey, 0, &get))));
    EXPECT_TRUE(in.holds(1));
    EXPECT_OK(wait(put));
}

TEST_P(Gpu, ActiveMessagesLeaveFromAGpuAndAreFetchedIntoOne)
{
    std::deque<weft_am_t *> kept;
    ASSERT_OK(weft_am_receiver_set(
        b->worker, 9,
        [](void *arg, weft_am_t *am) {
            EXPECT_OK(weft_am_keep(am, &static_cast<decltype(kept) *>(arg)->emplace_back()));
        },
        &kept));
    for (size_t size : sizes) {
        for (Kind from : two_kinds) {
            SCOPED_TRACE(describe(from, Kind::plain, size));
            Memory out(from, size, size), in(Kind::plain, size);
            weft_transfer_t source = of_bytes(out.data, size), sink = of_bytes(in.data, size);
            Op plain, headed, fetch;
            source.header = "head";
            source.header_length = 4;
            plain.started(weft_am_send(ep, 1, out.data, size, 0, &plain));
            headed.started(weft_am_send_ex(ep, 9, &source, &headed));
            ASSERT_TRUE(run_until([&] { return !kept.empty(); }));
            EXPECT_TRUE(out.holds(b->inbox.back().data));
            ASSERT_OK(wait(fetch.started(weft_am_fetch(kept.front(), &sink, &fetch))));
            kept.clear();
            EXPECT_TRUE(in.holds(size));
            EXPECT_OK(wait(plain));
            EXPECT_OK(wait(headed));
        }
    }
}

TEST_P(Gpu, InjectsAndAtomicsTakeItsPointers)
{
    Memory out(Kind::plain, 100, 1), region(Kind::plain, 104), old(Kind::plain, 8);
    Window window(b, ep, region.data, region.length);
    establish();
    ASSERT_OK(inject(ep, 1, out.data, 100));
    ASSERT_OK(weft_tag_inject(ep, 1, 0, out.data, 100, 0));
    ASSERT_OK(weft_put_inject(ep, out.data, 100, region.address(), window.rkey, 0));
    Recv recv(b, any, 100);
    ASSERT_OK(wait(recv));
    EXPECT_TRUE(out.holds(recv.data));
    EXPECT_TRUE(out.holds(b->inbox.back().data));

    Op add;
    const weft_atomic_t five = {WEFT_ATOMIC_ADD, 8, 5, 0}, none = {WEFT_ATOMIC_ADD, 4, 0, 0};
    uint64_t before, after = 0;
    memcpy(&before, pattern(8, 1).data(), 8);
    ASSERT_OK(weft_ep_fence(ep));
    ASSERT_OK(wait(add.started(
        weft_atomic_fetch(ep, &five, old.data, region.address(), window.rkey, 0, &add))));
    EXPECT_TRUE(old.holds(1));
    ASSERT_OK(fetch(ep, none, &after, region.address(), window.rkey));
    EXPECT_EQ(after, static_cast<uint32_t>(before + 5));
}

TEST_P(Gpu, PiecesArriveWholeWhateverTheirAlignment)
{
    for (size_t grain : {1, 16}) {
        for (Kind from : two_kinds) {
            for (Kind to : {Kind::host, Kind::plain, Kind::pooled}) {
                SCOPED_TRACE(describe(from, to, grain));
                Memory out(from, 100000, 1), in(to, 100000);
                auto sent = scatter(out, 6000, grain, 1), taken = scatter(in, 9000, grain, 2);
                ASSERT_OK(exchange(ep, b, of_pieces(sent), of_pieces(taken)));
                EXPECT_TRUE(gather(out, sent) == gather(in, taken));
            }
        }
    }
}

TEST_P(Gpu, OneMessageMayHavePiecesOfEveryKind)
{
    std::deque<Memory> out, in;
    std::vector<iovec> sent, taken;
    for (Kind kind : {Kind::plain, Kind::plain, Kind::host, Kind::managed, Kind::pinned}) {
        sent.push_back({out.emplace_back(kind, 8192, out.size()).data, 8192});
        taken.insert(taken.begin(), {in.emplace_front(kind, 8192, 99).data, 8192});
    }
    ASSERT_OK(exchange(ep, b, of_pieces(sent), of_pieces(taken)));
    for (size_t i = 0; i < in.size(); i++)
        EXPECT_TRUE(in[i].holds(i));
}

TEST_P(Gpu, AVectorOfRangesIsPutAndGot)
{
    for (Kind local : two_kinds) {
        for (Kind remote : two_kinds) {
            SCOPED_TRACE(describe(local, remote, 0));
            Memory out(local, 400000, 1), in(local, 400000), region(remote, 400000, 2);
            Window window(b, ep, region.data, region.length);
            auto sent = scatter(out, 8000, 16, 1), taken = scatter(in, 8000, 16, 2),
                 places = scatter(region, 2400, 16, 3);
            std::vector<weft_range_t> ranges;
            ranges.reserve(places.size());
            for (const iovec &place : places)
                ranges.push_back({reinterpret_cast<uintptr_t>(place.iov_base), place.iov_len});
            weft_transfer_t source = of_pieces(sent), sink = of_pieces(taken);
            source.ranges = sink.ranges = ranges.data();
            source.range_count = sink.range_count = ranges.size();
            Op put, get;
            put.started(weft_put_ex(ep, 0, window.rkey, &source, &put));
            ASSERT_OK(weft_ep_fence(ep));
            ASSERT_OK(wait(get.started(weft_get_ex(ep, 0, window.rkey, &sink, &get))));
            ASSERT_OK(wait(put));
            EXPECT_TRUE(gather(region, places) == gather(out, sent));
            EXPECT_TRUE(gather(in, taken) == gather(out, sent));
        }
    }
}

TEST_P(Gpu, ALongerMessageFillsItsReceiveAndNoMore)
{
    for (size_t size : {100, 100000}) {
        Memory out(Kind::plain, size, 1), in(Kind::plain, size, 2);
        Bytes expected = in.read();
        memcpy(expected.data(), out.read().data(), size / 2);
        EXPECT_EQ(exchange(ep, b, of_bytes(out.data, size), of_bytes(in.data, size / 2)),
                  -EMSGSIZE);
        EXPECT_TRUE(in.holds(expected));
    }
}

TEST_P(Gpu, MoreMessagesThanThereArePinnedBuffersAllArriveInOrder)
{
    constexpr size_t count = 300;
    for (size_t size : {64, 20000}) {
        Memory out(Kind::pooled, count * size, 1), in(Kind::pooled, count * size);
        std::deque<Op> ops(2 * count);
        for (size_t i = 0; i < count; i++)
            ops[i].started(weft_tag_send(ep, i, 0, out.data + i * size, size, 0, &ops[i]));
        for (size_t i = 0; i < count; i++)
            ops[count + i].started(
                weft_tag_recv(b->worker, &any, in.data + i * size, size, nullptr, &ops[count + i]));
        for (Op &op : ops)
            EXPECT_OK(wait(op));
        EXPECT_TRUE(in.holds(1));
    }
}

TEST_P(Gpu, AFencedMessageComesAfterThePutHasLanded)
{
    for (Kind from : two_kinds) {
        Memory out(from, 300000, 1), region(Kind::plain, 300000);
        Window window(b, ep, region.data, region.length);
        Op put;
        b->inbox.clear();
        b->on_message = [&](const Message &) { EXPECT_TRUE(region.holds(1)); };
        put.started(weft_put(ep, out.data, out.length, region.address(), window.rkey, 0, &put));
        ASSERT_OK(weft_ep_fence(ep));
        ASSERT_OK(send_and_wait(ep, 1, {}));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        EXPECT_OK(wait(put));
    }
}

TEST_P(Gpu, MemoryThatComesAgainAtTheSameAddressIsTheNewMemory)
{
    cu_address_t first = 0;
    for (Kind kind : {Kind::plain, Kind::plain, Kind::plain, Kind::mapped, Kind::mapped}) {
        static uint64_t seed;
        Memory out(kind, 2 << 20, ++seed), in(kind, 2 << 20);
        first = first ? first : out.address();
        EXPECT_TRUE(out.address() == first || !cu().softcuda_count);
        ASSERT_OK(exchange(ep, b, out, in));
        EXPECT_TRUE(in.holds(seed));
    }
}

TEST_P(Gpu, ACardTakesPlainMemoryInPlace)
{
    NEEDS_STAND_IN();
    if (!is_card(GetParam()) || getenv("SOFTCUDA_NO_DMABUF"))
        GTEST_SKIP() << "it needs a card and dma-bufs";
    Memory out(Kind::plain, 300000, 1), in(Kind::plain, 300000), region(Kind::plain, 300000);
    Window window(b, ep, region.data, region.length);
    Calls copies("copy"), exports("cuMemGetHandleForAddressRange");
    establish();
    bool reads_messages = strstr(query(ep).protocol, "read in place");
    for (int i = 0; i < 3; i++) {
        Op put;
        ASSERT_OK(reads_messages
                      ? exchange(ep, b, out, in)
                      : wait(put.started(weft_get(ep, in.data, in.length, region.address(),
                                                  window.rkey, 0, &put))));
        ASSERT_OK(wait(put.started(
            weft_put(ep, out.data, out.length, region.address(), window.rkey, 0, &put))));
        ASSERT_OK(flush(ep));
    }
    EXPECT_TRUE(in.holds(1) && region.holds(1));
    EXPECT_EQ(copies.more(), 0);
    EXPECT_LE(exports.more(), 3) << "one for each allocation and access";
}

TEST_P(Gpu, AReleasedRegionIsTouchedNoMore)
{
    if (is_card(GetParam()))
        GTEST_SKIP() << "a released key ends the endpoint on a card";
    for (Kind from : two_kinds) {
        Memory out(from, 3 << 20, 1), region(Kind::plain, 3 << 20);
        Window window(b, ep, region.data, region.length);
        Op put, get;
        establish();
        put.started(weft_put(ep, out.data, out.length, region.address(), window.rkey, 0, &put));
        weft_progress(b->worker);
        weft_mem_release(std::exchange(window.mem, nullptr));
        region.write(pattern(region.length, 3));
        EXPECT_TRUE(wait(put) == 0 || put.status == -ENOKEY) << put.why;
        EXPECT_EQ(wait(get.started(
                      weft_get(ep, out.data, out.length, region.address(), window.rkey, 0, &get))),
                  -ENOKEY);
        cu().cuCtxSynchronize();
        EXPECT_TRUE(region.holds(3));
    }
}

TEST_P(Gpu, AForcedCloseAtAnyStepLeavesNoCopyBehind)
{
    for (int steps = 0; steps < 12; steps++) {
        Kind kind = steps % 2 ? Kind::plain : Kind::pooled;
        restart({});
        Memory out(kind, 1 << 20, 1), in(kind, 1 << 20);
        Op send, recv, close;
        weft_tag_filter_t filter = {establish(), 0, 0};
        recv.started(weft_tag_recv(b->worker, &filter, in.data, in.length, nullptr, &recv));
        send.started(weft_tag_send(ep, 1, 0, out.data, out.length, 0, &send));
        send.then = [&] { out.write(pattern(out.length, 2)); };
        recv.then = [&] {
            EXPECT_TRUE(recv.status || in.holds(1)) << "after " << steps << " steps";
            in.write(pattern(in.length, 3));
        };
        for (int i = 0; i < steps; i++)
            weft_progress(b->worker), weft_progress(a->worker);
        close.started(weft_ep_close(ep, WEFT_CLOSE_FORCE, &close));
        wait(send), wait(recv), wait(close);
        cu().cuCtxSynchronize();
        EXPECT_TRUE(in.holds(3));
    }
}

TEST_P(Gpu, AnOrderlyCloseBehindHeldSendsWaitsForAGetAndThenEnds)
{
    if (GetParam().loopback)
        GTEST_SKIP() << "a closing endpoint refuses its own messages";
    constexpr size_t count = 260; // more than the window of RTSs
    Memory out(Kind::host, 300000), in(Kind::plain, 4 << 20), region(Kind::host, 4 << 20, 1);
    Window window(b, ep, region.data, region.length);
    std::deque<Op> ops(2 * count + 2);
    establish();
    for (size_t i = 0; i < count; i++) {
        ops[i].started(weft_tag_send(ep, 1, 0, out.data, out.length, 0, &ops[i]));
        ops[count + i].started(
            weft_tag_recv(b->worker, &any, nullptr, 0, nullptr, &ops[count + i]));
    }
    Op &get = ops[2 * count], &close = ops.back();
    get.started(weft_get(ep, in.data, in.length, region.address(), window.rkey, 0, &get));
    EXPECT_OK(wait(close.started(weft_ep_close(ep, 0, &close))));
    EXPECT_EQ(get.status, 0);
    EXPECT_TRUE(in.holds(1));
    for (Op &op : ops)
        wait(op);
}

TEST_P(Gpu, AQueuedSendIsCancelledAndADeadlineEndsOneThatWaits)
{
    Memory out(Kind::plain, 300000, 1);
    Op first, second, third;
    establish();
    first.started(weft_tag_send(ep, 1, 0, out.data, 100, 0, &first));
    second.started(weft_tag_send(ep, 2, 0, out.data, 100, 0, &second));
    third.started(weft_tag_send(ep, 3, 0, out.data, out.length, 0, &third));
    ASSERT_OK(weft_op_cancel(&second));
    EXPECT_EQ(weft_op_cancel(&second), -EBUSY);
    EXPECT_EQ(wait(second), -ECANCELED);
    EXPECT_OK(wait(first));
    ASSERT_TRUE(arrives(b, 3));
    EXPECT_EQ(probe(b, {nullptr, 2, exact}), -ENOMSG);
    ASSERT_OK(weft_op_deadline(&third, 0));
    EXPECT_EQ(wait(third), -ETIMEDOUT);
}

TEST_P(Gpu, AStagedVectorTakesFewCopiesAndALongGetWaitsForNone)
{
    NEEDS_STAND_IN();
    if (getenv("SOFTCUDA_NO_KERNELS") || is_card(GetParam()))
        GTEST_SKIP() << "it needs kernels, and no card";
    Memory out(Kind::host, 200 << 10, 1), region(Kind::pooled, 200 << 10),
        in(Kind::plain, 20 << 20);
    Window window(b, ep, region.data, region.length);
    Region source(*b, ep, in.length, Origin::allocated);
    std::vector<weft_range_t> ranges(200);
    for (size_t i = 0; i < ranges.size(); i++)
        ranges[i] = {i << 10, 1 << 10};
    weft_transfer_t transfer = of_bytes(out.data, out.length);
    transfer.ranges = ranges.data();
    transfer.range_count = ranges.size();
    Calls copies("copy"), waits("cuEventSynchronize");
    Op put, get;
    ASSERT_OK(wait(put.started(weft_put_ex(ep, region.address(), window.rkey, &transfer, &put))));
    EXPECT_TRUE(region.holds(1));
    EXPECT_LE(copies.more(), 3);
    get.started(weft_get(ep, in.data, in.length, source.address, source.rkey, 0, &get));
    EXPECT_EQ(waits.more(), 0);
    ASSERT_OK(wait(get));
    EXPECT_TRUE(in.holds(0));
}

TEST_P(Gpu, ACudaErrorFailsItsOperationWithASentence)
{
    NEEDS_STAND_IN();
    for (Kind from : {Kind::host, Kind::managed}) {
        Memory out(from, 100000, 1), in(Kind::managed, 100000);
        cu().softcuda_fail("cuMemcpyAsync");
        EXPECT_EQ(exchange(ep, b, out, in), -EIO);
        EXPECT_HAS(weft_last_error(), "cannot copy GPU memory");
        ASSERT_OK(exchange(ep, b, out, in));
        EXPECT_TRUE(in.holds(1));
    }
    Memory out(Kind::host, 100000, 1), region(Kind::managed, 100000);
    Window window(b, ep, region.data, region.length);
    LogCapture log;
    for (auto *move : {+weft_get, reinterpret_cast<decltype(+weft_get)>(+weft_put)}) {
        Op op;
        cu().softcuda_fail("cuMemcpyAsync");
        EXPECT_EQ(
            wait(op.started(move(ep, out.data, out.length, region.address(), window.rkey, 0, &op))),
            -ENODEV);
        EXPECT_HAS(op.why, "cannot copy its region's GPU memory");
    }
    EXPECT_HAS(log.text(), "CUDA error 999");
}

TEST_P(Gpu, TheCallersContextStaysItsOwnAndMayGoFirst)
{
    void *primary, *own, *current;
    Memory other(Kind::plain, 100000, 1);
    ASSERT_EQ(cu().cuCtxGetCurrent(&primary), 0);
    ASSERT_EQ(cu().cuCtxCreate_v2(&own, 0, 0), 0);
    {
        Memory in(Kind::plain, 100000), host(Kind::host, 100000);
        auto pieces = scatter(in, 9000, 16, 1);
        ASSERT_OK(exchange(ep, b, of_bytes(other.data, other.length), of_pieces(pieces)));
        EXPECT_TRUE(other.holds(gather(in, pieces)));
        ASSERT_EQ(cu().cuCtxGetCurrent(&current), 0);
        EXPECT_EQ(current, own);
        if (cu().softcuda_fail) {
            cu().softcuda_fail("copy");
            EXPECT_EQ(exchange(ep, b, of_bytes(host.data, 100), of_bytes(in.data, 100)), -EIO);
            EXPECT_HAS(weft_last_error(), "CUDA error 700");
        }
    }
    ASSERT_EQ(cu().cuCtxDestroy_v2(own), 0);
    Memory in(Kind::plain, 100000);
    ASSERT_OK(exchange(ep, b, other, in));
    EXPECT_TRUE(in.holds(1));
    ASSERT_EQ(cu().cuCtxGetCurrent(&current), 0);
    EXPECT_EQ(current, primary);
}

TEST_P(Gpu, TheOwnerNeedsNoProgressOfItsOwn)
{
    if (GetParam().loopback)
        GTEST_SKIP() << "one worker is both ends";
    restart({"WEFT_BACKGROUND=on"});
    Memory out(Kind::plain, 300000, 1), in(Kind::host, 300000), region(Kind::pooled, 300000);
    Window window(b, ep, region.data, region.length);
    Op put, get;
    establish();
    b->paused = true;
    put.started(weft_put(ep, out.data, out.length, region.address(), window.rkey, 0, &put));
    ASSERT_OK(weft_ep_fence(ep));
    ASSERT_OK(wait(
        get.started(weft_get(ep, in.data, in.length, region.address(), window.rkey, 0, &get))));
    EXPECT_TRUE(in.holds(1));
    EXPECT_OK(wait(put));
}

TEST_P(Gpu, ItsMemoryIsNamedAllocatedAndBounded)
{
    Memory plain(Kind::plain, 4096), pinned(Kind::pinned, 8), managed(Kind::managed, 8);
    EXPECT_EQ(weft_memory_types(a->context), 7U);
    EXPECT_EQ(weft_memory_type(a->context, plain.data), WEFT_MEMORY_CUDA);
    EXPECT_EQ(weft_memory_type(a->context, pinned.data), WEFT_MEMORY_HOST);
    EXPECT_EQ(weft_memory_type(a->context, managed.data), WEFT_MEMORY_CUDA_MANAGED);

    auto params = sized<weft_mem_params_t>();
    weft_mem_t *mem;
    Bytes bytes(4097, 1);
    params.length = bytes.size();
    params.memory_type = WEFT_MEMORY_CUDA;
    ASSERT_OK(weft_mem_alloc(a->context, &params, &mem));
    EXPECT_EQ(weft_memory_type(a->context, weft_mem_address(mem)), WEFT_MEMORY_CUDA);
    ASSERT_OK(weft_memory_copy(a->context, bytes.data(), weft_mem_address(mem), bytes.size()));
    EXPECT_TRUE(bytes == Bytes(4097, 0));
    weft_mem_release(mem);
    params.memory_type = 9;
    EXPECT_EQ(weft_mem_alloc(a->context, &params, &mem), -EINVAL);
    params.memory_type = 0;
    params.address = plain.data;
    EXPECT_EQ(weft_mem_register(a->context, &params, &mem), -EFAULT);
    EXPECT_HAS(weft_last_error(), "edge of a GPU's allocation");
}
