// Cross-process copies on shm: long gets that the owner shares, and copiers that are held up.
#include <sys/syscall.h>

#include <atomic>
#include <future>
#include <thread>

#include "core/proto/rkey.h"
#include "process.h"
#include "region.h"
#include "tags.h"

namespace
{

// It runs once on its thread, between Weft's last check and the next copy.
thread_local std::function<void()> before_copy;

ssize_t copy(long call, pid_t pid, const iovec *local, const iovec *remote)
{
    if (auto step = std::exchange(before_copy, nullptr))
        step();
    return syscall(call, long{pid}, local, 1UL, remote, 1UL, 0UL);
}

// A thread that runs a function, and is held up before its first copy until finish().
class HeldCopier
{
    std::atomic<bool> held_ = false;
    std::promise<void> release_;
    std::thread thread_;

public:
    explicit HeldCopier(const std::function<void()> &work)
    {
        thread_ = std::thread([this, work] {
            before_copy = [this] {
                held_ = true;
                release_.get_future().wait();
            };
            work();
        });
        EXPECT_TRUE(sleep_until([&] { return held_.load(); }));
    }
    HeldCopier(const HeldCopier &) = delete;
    ~HeldCopier() { finish(); }

    void finish()
    {
        if (!thread_.joinable())
            return;
        release_.set_value();
        thread_.join();
    }
};

class ShmCopy : public testing::Test
{
protected:
    static constexpr size_t length = (8 << 20) + 12345; // in three system calls
    Node near{{"WEFT_TLS=shm", "WEFT_RNDV_MIN=64k"}}, owner{{"WEFT_TLS=shm", "WEFT_RNDV_MIN=64k"}};
    weft_ep_t *ep = near.connect(owner);
    Region region{owner, ep, length};
    Bytes data = Bytes(length);
    const Bytes reused = Bytes(length, 0xb7);
    std::unique_ptr<HeldCopier> helper;

    void SetUp() override
    {
        ASSERT_OK(put(ep, region.bytes(0, 8), region.address, region.rkey));
        if (region.rkey->way != WEFT_WAY_DIRECT)
            GTEST_SKIP() << "cross-process copies are denied here";
        owner.paused = true;
    }

    // Starts a get whose owner takes its half, and is held up just before it copies that.
    void stall(Op &op)
    {
        before_copy = [&] {
            helper = std::make_unique<HeldCopier>([&] { weft_progress(owner.worker); });
        };
        op.started(weft_get(ep, data.data(), length, region.address, region.rkey, 0, &op));
        ASSERT_EQ(op.status, WEFT_PENDING);
    }
};

} // namespace

#pragma GCC visibility push(default)
extern "C" ssize_t process_vm_readv(pid_t pid, const iovec *local, unsigned long,
                                    const iovec *remote, unsigned long, unsigned long) noexcept
{
    return copy(SYS_process_vm_readv, pid, local, remote);
}

extern "C" ssize_t process_vm_writev(pid_t pid, const iovec *local, unsigned long,
                                     const iovec *remote, unsigned long, unsigned long) noexcept
{
    return copy(SYS_process_vm_writev, pid, local, remote);
}
#pragma GCC visibility pop

TEST_F(ShmCopy, AGetNeedsNoProgressAtTheOwner)
{
    ASSERT_OK(get(ep, data, region.address, region.rkey));
    EXPECT_TRUE(data == region.bytes());
}

TEST_F(ShmCopy, AnOwnerThatPollsCopiesItsHalf)
{
    Bytes part(3000000);
    const Bytes expected = region.bytes(1021, part.size());
    before_copy = [&] {
        weft_progress(owner.worker);
        EXPECT_EQ(part.front(), 0);
        EXPECT_TRUE(std::equal(part.end() - 1000000, part.end(), expected.end() - 1000000));
    };
    ASSERT_OK(get(ep, part, region.address + 1021, region.rkey));
    EXPECT_FALSE(before_copy);
    EXPECT_TRUE(part == expected);
}

TEST_F(ShmCopy, AStalledOwnerHoldsUpTheGetAndItsFenceButNotTheWorker)
{
    Op op;
    ASSERT_NO_FATAL_FAILURE(stall(op));
    ASSERT_OK(weft_ep_fence(ep));
    EXPECT_EQ(weft_am_inject(ep, 0, nullptr, 0, 0), -EAGAIN);
    run_for(5ms);
    EXPECT_FALSE(op.finished);
    helper->finish();
    ASSERT_OK(wait(op));
    EXPECT_TRUE(data == region.bytes());
    EXPECT_OK(inject(ep, 0, nullptr, 0));
}

TEST_F(ShmCopy, AStalledOwnerWritesNothingAfterTheGetsCallback)
{
    Op op;
    ASSERT_NO_FATAL_FAILURE(stall(op));
    close_and_wait(ep, WEFT_CLOSE_FORCE);
    EXPECT_EQ(wait(op), -ECANCELED);
    EXPECT_EQ(op.calls, 1);
    std::copy(reused.begin(), reused.end(), data.begin());
    helper->finish();
    EXPECT_TRUE(data == reused);
}

TEST_F(ShmCopy, ARegionThatIsReleasedMeanwhileFailsOnlyTheGet)
{
    Op op;
    ASSERT_NO_FATAL_FAILURE(stall(op));
    region.release();
    std::copy(reused.begin(), reused.end(), region.data);
    helper->finish();
    EXPECT_EQ(wait(op), -ENOKEY);
    EXPECT_NE(memcmp(&data[3 << 20], reused.data(), 64), 0);
    EXPECT_OK(inject(ep, 0, nullptr, 0));
}

TEST_F(ShmCopy, AStalledPutOrGetTouchesNothingAfterTheRelease)
{
    for (bool writes : {true, false}) {
        Region brief(owner, ep, 20000);
        Bytes local(brief.length, 1);
        Op op;
        HeldCopier copier([&] {
            op.started(writes
                           ? weft_put(ep, local.data(), 20000, brief.address, brief.rkey, 0, &op)
                           : weft_get(ep, local.data(), 20000, brief.address, brief.rkey, 0, &op));
        });
        brief.release();
        copier.finish();
        EXPECT_EQ(op.status, -ENOKEY);
        EXPECT_TRUE(brief.untouched() && local == Bytes(brief.length, 1));
    }
}

TEST_F(ShmCopy, AStalledReceiverReadsNothingAfterTheSendsCallback)
{
    Recv recv(&owner, {nullptr, 1, exact}, 1 << 20);
    Send send(ep, 1, pattern(1 << 20, 1));
    near.paused = true;
    HeldCopier receiver([&] { weft_progress(owner.worker); });
    weft_ep_close(ep, WEFT_CLOSE_FORCE, nullptr);
    near.paused = false;
    EXPECT_EQ(wait(send), -ECANCELED);
    std::fill(send.data.begin(), send.data.end(), 0xb7);
    receiver.finish();
    owner.paused = false;
    EXPECT_LT(wait(recv), 0);
    EXPECT_TRUE(recv.data == Bytes(1 << 20, 0xee));
}

// Most of its time goes in its copies, so it is mostly stopped just as one returns.
TEST_F(ShmCopy, AReleaseDoesNotWaitForAStoppedPeerWhichThenWritesNothing)
{
    Peer peer({"WEFT_TLS=shm"});
    weft_ep_t *way = near.connect(peer.address);
    for (int round = 0; round < 5; round++) {
        Region target(near, nullptr, 1 << 20);
        Bytes order = target.key();
        const auto *address = reinterpret_cast<const uint8_t *>(&target.address);
        order.insert(order.begin(), address, address + sizeof(target.address));
        volatile uint8_t *last = &target.data[target.length - 1];
        *last = 1;
        ASSERT_OK(send_and_wait(way, Peer::overwrite, order));
        ASSERT_TRUE(run_until([&] { return *last == 0; }));
        peer.stop();
        target.release();
        std::fill_n(target.data, target.length, 0xb7);
        kill(peer.pid, SIGCONT);
        ASSERT_TRUE(run_until([&] { return near.inbox.size() == round + 1U; }));
        EXPECT_TRUE(target.bytes() == Bytes(target.length, 0xb7));
    }
}

// The owner polls in fits and starts, so that requests are taken, taken back and never made.
TEST_F(ShmCopy, ShortPutsAndGetsAreRightWhicheverSideCopies)
{
    std::atomic<bool> done = false;
    std::thread polling([&] {
        for (unsigned polls = 1; !done; polls++) {
            weft_progress(owner.worker);
            if (polls % 2000 == 0)
                usleep(50);
        }
    });
    size_t wrong = 0;
    for (size_t i = 0; i < 3000 && !wrong; i++) {
        const Bytes sent = pattern(1 + i * 7 % 2100, i);
        Bytes back(sent.size());
        EXPECT_OK(put(ep, sent, region.address + i % 13, region.rkey));
        EXPECT_OK(flush(ep));
        EXPECT_OK(get(ep, back, region.address + i % 13, region.rkey));
        wrong += back != sent;
    }
    done = true;
    polling.join();
    EXPECT_EQ(wrong, 0U);
}

TEST_F(ShmCopy, AShortPutThatWasTakenBackIsNotDoneAgainByTheOwner)
{
    ASSERT_OK(put(ep, pattern(64, 1), region.address, region.rkey));
    std::fill_n(region.data, 64, 0x5a);
    for (int i = 0; i < 100; i++)
        weft_progress(owner.worker);
    EXPECT_TRUE(region.bytes(0, 64) == Bytes(64, 0x5a));
}
