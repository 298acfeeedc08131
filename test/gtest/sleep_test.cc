// Sleeping on a worker's descriptor.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include <atomic>
#include <random>
#include <thread>

#include "fixtures.h"

namespace
{

constexpr int hang_ms = 20000;

bool readable(weft_worker_t *worker, int timeout_ms)
{
    pollfd watched = {weft_worker_fd(worker), POLLIN, 0};
    return poll(&watched, 1, timeout_ms) == 1;
}

void arm(weft_worker_t *worker)
{
    while (weft_worker_arm(worker) == -EBUSY)
        weft_progress(worker);
}

// Sleeps whenever it may. False if a wake-up never comes.
bool sleep_on(weft_worker_t *worker, const std::function<bool()> &done)
{
    while (!done())
        if (!weft_progress(worker) && !done() && weft_worker_arm(worker) == 0 &&
            !readable(worker, hang_ms))
            return false;
    return true;
}

} // namespace

TEST_P(PointToPoint, AMessageWakesASleeperThroughEpoll)
{
    establish();
    run_for(20ms);
    int epoll_fd = epoll_create1(0);
    epoll_event event = {EPOLLIN, {}};
    ASSERT_EQ(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, weft_worker_fd(b->worker), &event), 0);
    for (size_t round = 1; round <= 3; round++) {
        do {
            weft_progress(b->worker);
            arm(b->worker);
        } while (epoll_wait(epoll_fd, &event, 1, 10) == 1); // it must come to rest
        ASSERT_OK(weft_am_inject(ep, 0, "x", 1, 0));
        EXPECT_EQ(epoll_wait(epoll_fd, &event, 1, hang_ms), 1);
        EXPECT_TRUE(sleep_on(b->worker, [&] { return b->inbox.size() == round; }));
    }
    close(epoll_fd);
}

TEST_P(AnyPath, AWorkerWithAMessageWaitingDoesNotSleep)
{
    establish();
    ASSERT_OK(weft_am_inject(ep, 0, "x", 1, a == b ? WEFT_MORE : 0));
    EXPECT_TRUE(weft_worker_arm(b->worker) == -EBUSY || readable(b->worker, hang_ms));
    EXPECT_TRUE(sleep_on(b->worker, [&] { return !b->inbox.empty(); }));
}

TEST_P(AnyPath, ASignalIsNotLostBeforeOrAfterArming)
{
    ASSERT_OK(weft_worker_signal(a->worker));
    EXPECT_EQ(weft_worker_arm(a->worker), -EBUSY);
    ASSERT_OK(weft_worker_arm(a->worker));
    EXPECT_FALSE(readable(a->worker, 0));
    std::thread other([&] { weft_worker_signal(a->worker); });
    EXPECT_TRUE(readable(a->worker, hang_ms));
    other.join();
}

// Both sides sleep for everything: the connection, messages, room, completions and the close.
TEST_P(PointToPoint, TwoSleepersLoseNoWakeUp)
{
    constexpr size_t rounds = 1500, burst = 2500;
    std::thread echo([&] {
        b->on_message = [&](const Message &message) {
            if (message.id == 1) {
                EXPECT_OK(weft_am_inject(message.from, 0, nullptr, 0, 0));
            }
        };
        EXPECT_TRUE(sleep_on(b->worker, [&] { return !b->failures.empty(); }));
    });
    std::mt19937 random(3);
    Bytes data = pattern(1 << 20, 1);
    auto finish = [&](Op &op) {
        if (!sleep_on(a->worker, [&] { return op.finished; }))
            ADD_FAILURE() << "a sender was not woken";
        return wait(op);
    };
    b->paused = true;
    for (size_t round = 1; round <= rounds && !HasFailure(); round++) {
        // A burst makes a link as fast as it gets, and the next sleep must undo that.
        for (size_t i = 0; i <= (round % 500 ? 0 : burst); i++) {
            Op op;
            size_t size = round % 100 == 1 ? data.size() : random() % 100;
            EXPECT_OK(finish(op.started(weft_am_send(ep, i == 0, data.data(), size, 0, &op))));
        }
        EXPECT_TRUE(sleep_on(a->worker, [&] { return a->inbox.size() == round; }));
    }
    Op close;
    EXPECT_OK(finish(close.started(weft_ep_close(ep, 0, &close))));
    echo.join();
    EXPECT_EQ(b->inbox.size(), rounds + 3 * burst);
}

TEST_P(PointToPoint, ASleeperIsLeftAlone)
{
    establish_and_settle();
    auto cpu_time = [] {
        timespec now;
        clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
        return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
    };
    do { // a lane that could fail over looks twice more whether all has arrived
        weft_progress(a->worker);
        weft_progress(b->worker);
        arm(b->worker);
    } while (readable(b->worker, GetParam().from.caps & WEFT_CAP_EVENTS ? 300 : 10));
    auto before = cpu_time();
    EXPECT_FALSE(readable(b->worker, 400));
    EXPECT_LT(cpu_time() - before, 4ms) << "1% of a core, with the event threads";
}
