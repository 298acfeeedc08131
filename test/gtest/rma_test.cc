// Put, get, fence, keys, and the rendezvous of long messages.
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <fstream>
#include <list>
#include <random>

#include "core/proto/rkey.h"
#include "process.h"
#include "region.h"

TEST_P(AnyPath, PutAndGetMoveEverySizeAndNothingMore)
{
    for (Origin origin : origins) {
        Region region(*b, ep, std::max<size_t>(segment(), 1 << 20) + 64, origin);
        Bytes expected = region.bytes();
        for (size_t size : {size_t{0}, size_t{1}, size_t{8}, size_t{29}, size_t{220}, size_t{221},
                            size_t{WEFT_MAX_INJECT}, segment() - 16, segment() - 15, segment() + 1,
                            size_t{16 << 10}, size_t{(1 << 20) + 1}}) {
            Bytes data = pattern(size, size + 1), back(size);
            size_t offset = size % 61;
            ASSERT_OK(put(ep, data, region.address + offset, region.rkey));
            std::copy(data.begin(), data.end(), expected.begin() + offset);
            ASSERT_TRUE(region.bytes() == expected) << size;
            ASSERT_OK(get(ep, back, region.address + offset, region.rkey));
            ASSERT_TRUE(back == data) << size;
        }
    }
}

TEST_P(AnyPath, EachOperationOnRemoteMemoryIsCountedOnce)
{
    for (Origin origin : origins) {
        Region region(*b, ep, 1 << 16, origin);
        weft_ep_info_t before = query(ep);
        uint64_t old;
        for (size_t size : {8, 8, 1 << 16}) {
            Bytes data(size);
            ASSERT_OK(put(ep, data, region.address, region.rkey));
            ASSERT_OK(get(ep, data, region.address, region.rkey));
        }
        ASSERT_OK(fetch(ep, {WEFT_ATOMIC_ADD, 8, 1, 0}, &old, region.address, region.rkey));
        EXPECT_EQ(put(ep, Bytes(8), region.address - 1, region.rkey), -ERANGE);
        EXPECT_EQ(query(ep).puts - before.puts, 3U);
        EXPECT_EQ(query(ep).gets - before.gets, 3U);
        EXPECT_EQ(query(ep).atomics - before.atomics, 1U);
    }
}

TEST_P(AnyPath, InjectedPutsAreAllThereAfterAWorkerFlush)
{
    for (Origin origin : origins) {
        Region region(*b, ep, 2000 * 300, origin);
        Bytes expected = region.bytes();
        for (size_t i = 0; i < 2000; i++) {
            Bytes data = pattern(1 + i % 300, i);
            int status = 0;
            run_until([&] {
                status = weft_put_inject(ep, data.data(), data.size(), region.address + i * 300,
                                         region.rkey, i % 2 ? WEFT_MORE : 0);
                return status != -EAGAIN;
            });
            ASSERT_OK(status);
            std::copy(data.begin(), data.end(), expected.begin() + i * 300);
        }
        Op all;
        ASSERT_OK(wait(all.started(weft_worker_flush(a->worker, &all))));
        EXPECT_TRUE(region.bytes() == expected);
    }
}

TEST_P(AnyPath, AFlushWaitsForMoreGetsThanMayBeOutstanding)
{
    Region region(*b, ep, 1000 * 500);
    Bytes all(region.length);
    std::list<Op> ops;
    for (size_t at = 0; at < all.size(); at += 500) {
        Op &op = ops.emplace_back();
        op.started(weft_get(ep, &all[at], 500, region.address + at, region.rkey, 0, &op));
    }
    ASSERT_OK(flush(ep));
    for (Op &op : ops)
        ASSERT_EQ(op.status, 0);
    EXPECT_TRUE(all == region.bytes());
}

// A random program with a fence after each step must give what it would give run in order.
TEST_P(AnyPath, FencesOrderPutsGetsAtomicsAndMessages)
{
    struct Step {
        Bytes data, expected;
        Op op;
    };
    std::mt19937_64 random(6);
    for (Origin origin : origins) {
        Region region(*b, ep, 40000, origin);
        Bytes model = region.bytes();
        std::list<Step> steps;
        for (int i = 0; i < 300; i++) {
            Step &step = steps.emplace_back();
            size_t size = 8 + random() % (random() % 8 ? 8 : model.size() - 8);
            unsigned kind = random() % 3;
            step.data = pattern(size, i);
            if (kind == 0) {
                std::copy(step.data.begin(), step.data.end(), model.begin());
                step.op.started(
                    weft_put(ep, step.data.data(), size, region.address, region.rkey, 0, &step.op));
            } else if (kind == 1) {
                step.expected.assign(model.begin(), model.begin() + size);
                step.op.started(
                    weft_get(ep, step.data.data(), size, region.address, region.rkey, 0, &step.op));
            } else {
                weft_atomic_t atomic = {WEFT_ATOMIC_XOR, i % 2 ? 4U : 8U, UINT64_MAX, 0};
                for (size_t at = 0; at < atomic.width; at++)
                    model[at] ^= 0xff;
                step.op.started(weft_atomic(ep, &atomic, region.address, region.rkey, 0, &step.op));
            }
            ASSERT_OK(weft_ep_fence(ep));
        }
        b->on_message = [&](const Message &) { EXPECT_TRUE(region.bytes() == model); };
        establish();
        b->on_message = nullptr;
        for (Step &step : steps) {
            ASSERT_OK(wait(step.op));
            ASSERT_TRUE(step.expected.empty() || step.data == step.expected);
        }
    }
}

TEST_P(PointToPoint, ATransportWithRmaNeedsNoProgressAtTheTarget)
{
    establish();
    bool direct = GetParam().from.caps & WEFT_CAP_RMA;
    Region region(*b, ep, 100000, Origin::allocated);
    Bytes back(region.length);
    Op op;
    b->paused = true;
    op.started(weft_get(ep, back.data(), back.size(), region.address, region.rkey, 0, &op));
    if (!direct) {
        run_for(20ms);
        EXPECT_FALSE(op.finished);
        b->paused = false;
    }
    ASSERT_OK(wait(op));
    EXPECT_TRUE(back == region.bytes());
    EXPECT_OK(put(ep, pattern(100000, 5), region.address, region.rkey));
    EXPECT_TRUE(region.bytes() == pattern(100000, 5));
}

TEST_P(AnyPath, BoundsAndRightsAreRefusedAndHarmNothing)
{
    Region region(*b, ep, 100), closed(*b, ep, 100, Origin::allocated, 0);
    Bytes data(8);
    for (uint64_t offset : {uint64_t{93}, uint64_t{101}, UINT64_MAX, UINT64_MAX - region.address}) {
        EXPECT_EQ(put(ep, data, region.address + offset, region.rkey), -ERANGE);
        EXPECT_HAS(weft_last_error(), "outside the peer's region, which is 100 bytes");
        EXPECT_EQ(get(ep, data, region.address + offset, region.rkey), -ERANGE);
    }
    EXPECT_EQ(put(ep, data, closed.address, closed.rkey), -EACCES);
    EXPECT_HAS(weft_last_error(), "WEFT_ACCESS_WRITE");
    EXPECT_EQ(get(ep, data, closed.address, closed.rkey), -EACCES);
    EXPECT_EQ(put(a->connect(*b), data, region.address, region.rkey), -EINVAL);
    EXPECT_TRUE(region.untouched() && closed.untouched());
    EXPECT_OK(put(ep, data, region.address + 92, region.rkey));
}

// The initiator's copy of a key may claim anything. The owner's side must not believe it.
TEST_P(AnyPath, AKeyThatClaimsMoreThanItsRegionIsRefusedByTheOwner)
{
    for (Origin origin : origins) {
        for (bool longer : {false, true}) {
            restart({});
            Region region(*b, ep, 100, origin, longer ? all_access : uint32_t{WEFT_ACCESS_READ});
            region.rkey->remote.access = all_access;
            region.rkey->remote.length += longer ? 8 : 0;
            int status = put(ep, pattern(16, 9), region.address + (longer ? 92 : 0), region.rkey);
            EXPECT_TRUE(status == -ENOKEY || status == (longer ? -ERANGE : -EACCES)) << status;
            EXPECT_TRUE(region.untouched());
        }
    }
}

TEST_P(AnyPath, AReleasedKeyStopsWorking)
{
    for (int round = 0; round < 8; round++) {
        bool writes = round & 1, used = round & 2;
        restart({});
        Region region(*b, ep, 64, origins[round / 4]);
        Bytes data(64, 7), before = data;
        if (used) {
            ASSERT_OK(get(ep, before, region.address, region.rkey));
        }
        region.release();
        Region successor(*b, nullptr, 64, origins[round / 4]); // it may get the same slot or key
        EXPECT_EQ(writes ? put(ep, data, region.address, region.rkey)
                         : get(ep, data, region.address, region.rkey),
                  -ENOKEY);
        EXPECT_HAS(weft_last_error(), "released");
        EXPECT_EQ(data, Bytes(64, 7));
        EXPECT_TRUE(successor.untouched() && (round >= 4 || region.untouched()));
    }
}

TEST_P(AnyPath, AReleasedKeyFailsOnlyItsOwnOperations)
{
    if (GetParam().loopback && GetParam().from.caps & WEFT_CAP_EVENTS)
        GTEST_SKIP() << "a worker's queue pair to itself is not replaced";
    for (Origin origin : origins) {
        Region gone(*b, ep, 100000, origin), kept(*b, ep, 100000, origin);
        Bytes lost(gone.length), got(kept.length);
        const weft_atomic_t add = {WEFT_ATOMIC_ADD, 8, 1, 0};
        uint64_t old;
        Op ops[4];
        ASSERT_OK(get(ep, lost, gone.address, gone.rkey));
        gone.release();
        ops[0].started(weft_get(ep, lost.data(), lost.size(), gone.address, gone.rkey, 0, ops));
        ops[1].started(weft_atomic_fetch(ep, &add, &old, gone.address, gone.rkey, 0, ops + 1));
        ops[2].started(weft_get(ep, got.data(), got.size(), kept.address, kept.rkey, 0, ops + 2));
        EXPECT_EQ(wait(ops[0]), -ENOKEY);
        EXPECT_EQ(wait(ops[1]), -ENOKEY);
        EXPECT_OK(wait(ops[2]));
        EXPECT_TRUE(got == kept.bytes());
        EXPECT_OK(flush(ep));

        // One that awaits no reply may be done before the owner sees it. A flush then tells.
        int status =
            wait(ops[3].started(weft_atomic(ep, &add, gone.address, gone.rkey, 0, ops + 3)));
        ASSERT_OK(weft_ep_fence(ep));
        Op all;
        EXPECT_EQ(status + wait(all.started(weft_worker_flush(a->worker, &all))), -ENOKEY);
        EXPECT_EQ(put(ep, lost, gone.address, gone.rkey), -ENOKEY);
        EXPECT_OK(put(ep, lost, kept.address, kept.rkey));
    }
    EXPECT_TRUE(a->failures.empty() && b->failures.empty());
}

TEST_P(PointToPoint, APutThatWasRefusedIsReportedWhicheverSideCloses)
{
    for (bool owner_closes : {false, true}) {
        restart({});
        weft_ep_t *from = establish();
        Region region(*b, ep, 8);
        region.release();
        if (weft_put_inject(ep, "x", 1, region.address, region.rkey, 0) == -ENOKEY)
            continue;
        if (owner_closes && !(GetParam().from.caps & WEFT_CAP_EVENTS)) {
            establish();
            EXPECT_OK(close_and_wait(from));
        }
        EXPECT_EQ(close_and_wait(ep), -ENOKEY);
        EXPECT_HAS(weft_last_error(), "released");
    }
}

TEST_P(AnyPath, AKeyIsRefusedByANewEndpointAtTheAddressOfItsOwn)
{
    for (Origin origin : origins) {
        Region region(*b, ep, 8, origin);
        Bytes data(8);
        ASSERT_OK(get(ep, data, region.address, region.rkey));
        ASSERT_OK(close_and_wait(ep));
        ep = a->connect(*b); // the allocator mostly gives it the block that was just freed
        establish();
        EXPECT_EQ(get(ep, data, region.address, region.rkey), -EINVAL);
        EXPECT_EQ(weft_put_inject(ep, "x", 1, region.address, region.rkey, 0), -EINVAL);
        EXPECT_HAS(weft_last_error(), "unpacked for its endpoint");
    }
}

TEST_P(PointToPoint, AWorkerFlushCoversAnEndpointThatHadBeenIdle)
{
    Region region(*b, ep, 8);
    for (uint8_t round = 0; round < 3; round++) {
        const Bytes data(8, round);
        Op op, flushes[3];
        ASSERT_OK(
            wait(op.started(weft_put(ep, data.data(), 8, region.address, region.rkey, 0, &op))));
        for (Op &all : flushes) {
            ASSERT_OK(wait(all.started(weft_worker_flush(a->worker, &all))));
            EXPECT_TRUE(region.bytes() == data);
        }
        EXPECT_TRUE(weft_list_empty(&a->worker->used));
    }
}

TEST_P(PointToPoint, AKilledOwnerFailsRemoteOperations)
{
    Peer peer(GetParam().to.settings());
    weft_ep_t *doomed = a->connect(peer.address);
    PeerRegion region(*a, doomed);
    Bytes data(PeerRegion::length);
    ASSERT_OK(put(doomed, pattern(data.size(), 3), region.address, region.rkey));
    ASSERT_OK(get(doomed, data, region.address, region.rkey));
    EXPECT_TRUE(data == pattern(data.size(), 3));
    peer.kill();
    EXPECT_EQ(get(doomed, data, region.address, region.rkey), -ECONNRESET);
}

TEST_P(AnyPath, ALongMessageIsReadInPlaceWhereTheTransportCan)
{
    restart({"WEFT_RNDV_MIN=1000", "WEFT_ZCOPY_MIN=off"});
    Region probe(*b, ep, 8);
    ASSERT_OK(put(ep, pattern(8, 1), probe.address, probe.rkey));
    bool direct = probe.rkey->way == WEFT_WAY_DIRECT && ep->lane.device->rndv_min;
    uint64_t copied = query(ep).zcopy_bytes;
    std::list<Op> ops;
    std::list<Bytes> messages;
    for (size_t size : {999, 1000, 5, 300000, 1001, 0}) {
        Bytes &data = messages.emplace_back(pattern(size, size));
        Op &op = ops.emplace_back();
        op.started(weft_am_send(ep, 0, data.data(), size, 0, &op));
    }
    for (Op &op : ops)
        ASSERT_OK(wait(op));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == messages.size(); }));
    size_t i = 0;
    for (const Bytes &data : messages)
        EXPECT_TRUE(b->inbox[i++].data == data) << i;
    EXPECT_EQ(query(ep).zcopy_bytes - copied, direct ? 302001U : 0U);
}

TEST_P(PointToPoint, RendezvousInBothDirectionsDoNotWaitForEachOther)
{
    weft_ep_t *back = establish();
    Bytes data = pattern(1 << 20, 1);
    Op ops[8];
    for (size_t i = 0; i < 8; i++)
        ops[i].started(weft_am_send(i % 2 ? ep : back, 0, data.data(), data.size(), 0, &ops[i]));
    for (Op &op : ops)
        ASSERT_OK(wait(op));
    EXPECT_TRUE(run_until([&] { return a->inbox.size() == 4 && b->inbox.size() == 4; }));
}

TEST(Keys, OneThatIsCutShortOrOfALaterFormatIsRefused)
{
    Node node({});
    weft_ep_t *ep = node.connect(node);
    Bytes key = Region(node, nullptr, 8).key();
    weft_rkey_t *rkey;
    for (size_t length = 0; length < key.size(); length++) {
        EXPECT_EQ(weft_rkey_unpack(ep, key.data(), length, &rkey), -EINVAL);
        EXPECT_HAS(weft_last_error(), "weft_rkey_pack()");
    }
    key[2] = 2;
    EXPECT_EQ(weft_rkey_unpack(ep, key.data(), key.size(), &rkey), -EPROTONOSUPPORT);
}

TEST(Regions, BadParametersAreRefused)
{
    Node node({});
    weft_mem_t *mem;
    auto params = sized<weft_mem_params_t>();
    EXPECT_EQ(weft_mem_alloc(node.context, &params, &mem), -EINVAL);
    EXPECT_HAS(weft_last_error(), "0 bytes");
    params.length = 8;
    EXPECT_EQ(weft_mem_register(node.context, &params, &mem), -EINVAL);
    EXPECT_HAS(weft_last_error(), "needs an address");
    params.access = 1 << 9;
    EXPECT_EQ(weft_mem_alloc(node.context, &params, &mem), -EINVAL);
}

TEST(Regions, MemoryThatAPeersRequestWouldFaultOnIsRefused)
{
    Node node({"WEFT_TLS=shm,tcp"});
    const size_t page = sysconf(_SC_PAGESIZE);
    auto *pages = static_cast<char *>(
        mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ASSERT_EQ(mprotect(pages + page, page, PROT_READ), 0);
    weft_mem_t *mem;
    auto params = sized<weft_mem_params_t>();
    params.address = pages;
    params.length = 3 * page;
    params.access = WEFT_ACCESS_ATOMIC;
    EXPECT_EQ(weft_mem_register(node.context, &params, &mem), -EFAULT);
    EXPECT_HAS(weft_last_error(), "not all of it is mapped for writing");
    params.access = WEFT_ACCESS_READ;
    ASSERT_OK(weft_mem_register(node.context, &params, &mem));
    weft_mem_release(mem);
    munmap(pages + page, page);
    EXPECT_EQ(weft_mem_register(node.context, &params, &mem), -EFAULT);
    munmap(pages, page);
    munmap(pages + 2 * page, page);
}

TEST(Regions, AllocatedMemoryIsPlacedNearTheCaller)
{
    Node node({"WEFT_TLS=self"});
    node.context->env.topology.numa = true; // a host with one node would skip the placing
    Region region(node, nullptr, 4096, Origin::allocated);
    int policy = MPOL_DEFAULT;
    if (syscall(SYS_get_mempolicy, &policy, nullptr, 0, region.data, MPOL_F_ADDR))
        GTEST_SKIP() << "the kernel has no memory policies, or denies them";
    EXPECT_NE(policy, MPOL_DEFAULT);
}

TEST(Regions, LargeAllocationsAskForHugePages)
{
    if (access("/sys/kernel/mm/transparent_hugepage", F_OK))
        GTEST_SKIP() << "the kernel has no transparent huge pages";
    Node node({"WEFT_TLS=self"});
    Region region(node, nullptr, 3 << 20, Origin::allocated);
    std::ifstream maps("/proc/self/smaps");
    std::string line;
    while (std::getline(maps, line) && line.find("memfd:weft-region") == std::string::npos)
        continue;
    while (std::getline(maps, line) && line.rfind("VmFlags:", 0) != 0)
        continue;
    // Reserved ones, or else transparent ones.
    EXPECT_TRUE(line.find(" ht") != std::string::npos || line.find(" hg") != std::string::npos)
        << line;
}
