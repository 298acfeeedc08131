// GPU memory between two processes, one of which frees its memory, stops or dies.
#include "gpu.h"
#include "process.h"
#include "tags.h"

namespace
{

constexpr size_t block = 16 << 10, blocks = 100, length = block * blocks;
const weft_tag_filter_t any = {nullptr, 0, 0};

// Each request has the peer free its GPU memory, and allocate more at the same address.
struct Remote {
    Peer peer;
    Node &node;
    weft_ep_t *ep;
    uint64_t address = 0;
    weft_rkey_t *rkey = nullptr;

    Remote(Node &own, const Path &path)
        : peer(path.to.settings()), node(own), ep(own.connect(peer.address))
    {
    }

    Remote(const Remote &) = delete;
    ~Remote() { weft_rkey_release(rkey); }

    // The memory has that value in each byte. With `sends`, the peer then sends it.
    void renew(uint8_t value, bool sends)
    {
        const uint64_t request[] = {length, value, sends};
        node.inbox.clear();
        ASSERT_OK(inject(ep, Peer::gpu, request, sizeof(request)));
        ASSERT_TRUE(run_until([&] { return !node.inbox.empty(); }));
        const Bytes &reply = node.inbox.back().data;
        weft_rkey_release(std::exchange(rkey, nullptr));
        memcpy(&address, reply.data(), 8);
        ASSERT_OK(weft_rkey_unpack(ep, &reply[8], reply.size() - 8, &rkey));
    }

    int get(const Memory &into) const
    {
        Op op;
        return wait(op.started(weft_get(ep, into.data, length, address, rkey, 0, &op)));
    }
};

bool shares(const Path &path)
{
    return path.from.name == "shm" && !getenv("SOFTCUDA_NO_IPC");
}

} // namespace

TEST_P(GpuPeer, MemoryThatComesAgainIsNeverReachedThroughItsOldHandle)
{
    Remote remote(*a, GetParam());
    Memory in(Kind::plain, length);
    uint64_t first = 0;
    for (uint8_t value = 1; value < 7; value++) {
        bool sends = value % 3;
        Op recv;
        remote.renew(value, sends);
        first = first ? first : remote.address;
        EXPECT_TRUE(remote.address == first || !cu().softcuda_count);
        ASSERT_OK(sends ? wait(recv.started(
                              weft_tag_recv(a->worker, &any, in.data, length, nullptr, &recv)))
                        : remote.get(in));
        EXPECT_TRUE(in.holds(Bytes(length, value)));
        ASSERT_OK(flush(remote.ep));

        Memory out(Kind::plain, length, value);
        Op put;
        put.started(weft_put(remote.ep, out.data, length, remote.address, remote.rkey, 0, &put));
        ASSERT_OK(flush(remote.ep));
        ASSERT_OK(wait(put));
        ASSERT_OK(remote.get(in));
        EXPECT_TRUE(in.holds(value));
    }
}

TEST_P(GpuPeer, OnOneHostAVectorIsOneKernelThroughAMappingThatLapses)
{
    NEEDS_STAND_IN();
    if (!shares(GetParam()) || getenv("SOFTCUDA_NO_KERNELS"))
        GTEST_SKIP() << "it needs shm, handles and kernels";
    Remote remote(*a, GetParam());
    Memory in(Kind::plain, length);
    std::vector<weft_range_t> ranges(blocks);
    for (size_t i = 0; i < blocks; i++)
        ranges[i] = {i * 7 % blocks * block, block};
    auto transfer = sized<weft_transfer_t>();
    transfer.buffer.bytes = {in.data, length};
    transfer.ranges = ranges.data();
    transfer.range_count = blocks;
    remote.renew(5, false);
    remote.peer.stop();

    Calls copies("cuMemcpyAsync"), kernels("cuLaunchKernel"), opens("cuIpcOpenMemHandle_v2"),
        closes("cuIpcCloseMemHandle");
    Op get;
    ASSERT_OK(
        wait(get.started(weft_get_ex(remote.ep, remote.address, remote.rkey, &transfer, &get))));
    EXPECT_TRUE(in.holds(Bytes(length, 5)));
    EXPECT_EQ(std::make_pair(kernels.more(), copies.more()), std::make_pair(1, 0));
    ASSERT_OK(remote.get(in));
    EXPECT_EQ(std::make_pair(kernels.more(), copies.more()), std::make_pair(1, 1));
    EXPECT_TRUE(sleep_until([&] { return closes.more() == opens.more(); }));
    EXPECT_GE(opens.more(), 1);
}

TEST_P(GpuPeer, AHandleIsOpenedOnceForManyOperations)
{
    NEEDS_STAND_IN();
    if (!shares(GetParam()))
        GTEST_SKIP() << "it needs shm and handles";
    Remote remote(*a, GetParam());
    Memory in(Kind::plain, length);
    remote.renew(5, false);
    Calls opens("cuIpcOpenMemHandle_v2");
    Op gets[8];
    for (Op &get : gets)
        get.started(weft_get(remote.ep, in.data, length, remote.address, remote.rkey, 0, &get));
    for (Op &get : gets)
        EXPECT_OK(wait(get));
    EXPECT_EQ(opens.more(), 1);
}

TEST_P(GpuPeer, AGetOfARegionThatIsReleasedDuringItsCopyFails)
{
    NEEDS_STAND_IN();
    if (!shares(GetParam()))
        GTEST_SKIP() << "it needs shm and handles";
    Node other(GetParam().from.settings());
    Remote remote(*a, GetParam());
    Memory in(Kind::plain, length);
    const uint64_t request[] = {length, 2, false};
    Op get;
    remote.renew(1, false);
    get.started(weft_get(remote.ep, in.data, length, remote.address, remote.rkey, 0, &get));
    a->paused = true;
    ASSERT_OK(inject(other.connect(remote.peer.address), Peer::gpu, request, sizeof(request)));
    ASSERT_TRUE(run_until([&] { return !other.inbox.empty(); }));
    a->paused = false;
    EXPECT_EQ(wait(get), -ENOKEY);
}

TEST_P(GpuPeer, PutsThatTheOwnerCannotMapAreStagedBeforeTheirFence)
{
    NEEDS_STAND_IN();
    Remote remote(*a, GetParam());
    Memory first(Kind::plain, length, 1), second(Kind::plain, length, 2), in(Kind::plain, length);
    Op good, halves[2];
    remote.renew(1, false);
    ASSERT_OK(wait(good.started(
        weft_put(remote.ep, first.data, length, remote.address, remote.rkey, 0, &good))));
    cu().softcuda_fail("handle");
    for (size_t i = 0, half = length / 2; i < 2; i++)
        halves[i].started(weft_put(remote.ep, second.data + i * half, half,
                                   remote.address + i * half, remote.rkey, 0, &halves[i]));
    ASSERT_OK(weft_ep_fence(remote.ep));
    ASSERT_OK(remote.get(in));
    EXPECT_TRUE(in.holds(2));
    EXPECT_OK(wait(halves[0]));
    EXPECT_OK(wait(halves[1]));
    weft_ep_info_t info = query(remote.ep);
    EXPECT_TRUE(!shares(GetParam()) || info.lanes->bytes >= length) << "they went in segments";
}

TEST_P(GpuPeer, ItsDeathFailsWhatWaitsForItWithASentence)
{
    for (Kind kind : {Kind::plain, Kind::pooled}) {
        Remote remote(*a, GetParam());
        Memory out(kind, length, 1), in(kind, length), late(kind, length);
        const weft_tag_filter_t filter = {remote.ep, 0, 0};
        Op send, put, get, recv;
        remote.renew(1, true);
        ASSERT_TRUE(arrives(a, 0));
        remote.peer.stop();
        send.started(weft_tag_send(remote.ep, 1, 0, out.data, length, 0, &send));
        get.started(weft_get(remote.ep, in.data, length, remote.address, remote.rkey, 0, &get));
        recv.started(weft_tag_recv(a->worker, &filter, late.data, length, nullptr, &recv));
        put.started(weft_put(remote.ep, out.data, 4096, remote.address + length - 4096, remote.rkey,
                             0, &put));
        weft_progress(a->worker);
        remote.peer.kill();
        EXPECT_LT(wait(send), 0);
        EXPECT_HAS(send.why, std::string("over ") + GetParam().from.name);
        wait(get), wait(put);
        EXPECT_TRUE(wait(recv) || late.read().front() == 1);
        EXPECT_TRUE(get.status || in.read().front() == 1);
        ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
        a->failures.clear();
    }
}

TEST_P(GpuPeer, HostBuffersMakeNoContextAndNoCopy)
{
    NEEDS_STAND_IN();
    Remote remote(*a, GetParam());
    Memory in(Kind::host, length);
    Calls contexts("cuDevicePrimaryCtxRetain"), entries("cuCtxPushCurrent_v2");
    remote.renew(4, true);
    Recv recv(a, any, length);
    ASSERT_OK(wait(recv));
    ASSERT_OK(remote.get(in));
    EXPECT_TRUE(in.holds(recv.data) && recv.data.back() == 4);
    EXPECT_EQ(contexts.more() + entries.more(), 0);
}
