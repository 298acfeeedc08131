// Long gets on shm, of which the owner copies half.
#include <atomic>
#include <thread>

#include "core/rkey.h"
#include "process.h"
#include "region.h"
#include "shm_share.h"

namespace
{

class SharedGet : public testing::Test
{
protected:
    static constexpr size_t length = (8 << 20) + 12345; // in three system calls
    Node getter{{"WEFT_TLS=shm", "WEFT_CLOSE_TIMEOUT=20ms"}}, owner{{"WEFT_TLS=shm"}};
    weft_ep_t *ep = getter.connect(owner);
    Region region{owner, ep, length};
    Bytes data = Bytes(length);

    void SetUp() override
    {
        ASSERT_OK(get(ep, data, region.address, region.rkey));
        if (region.rkey->way != WEFT_WAY_DIRECT)
            GTEST_SKIP() << "cross-process copies are denied here";
        owner.paused = true;
    }

    // Starts gets until one waits for an owner that has taken its half, and has stalled.
    void stall(Op &op)
    {
        std::atomic<bool> stop = false;
        std::thread taker([&] {
            while (!stop && !share_take(ep))
                ;
        });
        bool stalled = sleep_until([&] {
            data.assign(length, 0);
            return weft_get(ep, data.data(), length, region.address, region.rkey, 0, &op) != 0;
        });
        stop = true;
        taker.join();
        ASSERT_TRUE(stalled);
        op.started(WEFT_PENDING);
    }
};

TEST_F(SharedGet, NeedsNoProgressAtTheOwner)
{
    data.assign(length, 0);
    ASSERT_OK(get(ep, data, region.address, region.rkey));
    EXPECT_TRUE(data == region.bytes());
}

TEST_F(SharedGet, AnOwnerThatPollsCopiesItsHalf)
{
    std::atomic<bool> stop = false;
    std::thread polling([&] {
        while (!stop)
            weft_progress(owner.worker);
    });
    size_t offset = 0;
    EXPECT_TRUE(sleep_until([&] {
        offset += 1021;
        Bytes part(3000000);
        EXPECT_OK(get(ep, part, region.address + offset, region.rkey));
        EXPECT_TRUE(part == region.bytes(offset, part.size()));
        return share_was_copied(ep);
    }));
    stop = true;
    polling.join();
}

TEST_F(SharedGet, AStalledOwnerHoldsUpTheGetAndItsFenceButNotTheWorker)
{
    Op op;
    ASSERT_NO_FATAL_FAILURE(stall(op));
    ASSERT_OK(weft_ep_fence(ep));
    EXPECT_EQ(weft_am_inject(ep, 0, nullptr, 0, 0), -EAGAIN);
    run_for(5ms);
    EXPECT_FALSE(op.finished);
    share_refuse(ep);
    ASSERT_OK(wait(op));
    EXPECT_TRUE(data == region.bytes());
    EXPECT_OK(inject(ep, 0, nullptr, 0));
}

TEST_F(SharedGet, ACloseGivesUpOnAStalledOwnerAndSaysSo)
{
    Op op;
    LogCapture log;
    ASSERT_NO_FATAL_FAILURE(stall(op));
    close_and_wait(ep, WEFT_CLOSE_FORCE);
    EXPECT_EQ(wait(op), -ECANCELED);
    EXPECT_EQ(op.calls, 1);
    EXPECT_TRUE(log.has("stopped in the middle of a copy"));
}

TEST_F(SharedGet, ARegionThatIsReleasedMeanwhileFailsIt)
{
    Op op;
    ASSERT_NO_FATAL_FAILURE(stall(op));
    region.release();
    share_refuse(ep);
    EXPECT_EQ(wait(op), -ENOKEY);
}

} // namespace
