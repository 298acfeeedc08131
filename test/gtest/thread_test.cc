// Workers that threads share.
#include <poll.h>

#include <atomic>
#include <thread>

#include "region.h"

namespace
{

// An operation that any thread may complete.
struct Shared : weft_op_t {
    std::atomic<int> status{WEFT_PENDING};

    Shared()
        : weft_op_t{[](weft_op_t *op, int result) { static_cast<Shared *>(op)->status = result; }}
    {
    }

    int wait(int result, const std::function<void()> &step)
    {
        if (result != WEFT_PENDING)
            return result;
        run_until([&] {
            step();
            return status != WEFT_PENDING;
        });
        return status.exchange(WEFT_PENDING);
    }
};

void trade(Node &a, Node &b, weft_ep_t *ep, const Region &region, uint64_t tag,
           const std::function<void()> &step)
{
    for (uint64_t round = 0; round < 30; round++) {
        Bytes out = pattern(round % 5 ? 8 : 100000, tag + round), in(out.size());
        weft_tag_filter_t filter = {nullptr, tag, UINT64_MAX};
        weft_atomic_t one = {WEFT_ATOMIC_ADD, 8, 1, 0};
        Shared recv, op;
        int posted = weft_tag_recv(b.worker, &filter, in.data(), in.size(), nullptr, &recv);
        EXPECT_OK(op.wait(weft_tag_send(ep, tag, 0, out.data(), out.size(), 0, &op), step));
        EXPECT_OK(recv.wait(posted, step));
        EXPECT_TRUE(in == out);
        EXPECT_OK(op.wait(weft_atomic(ep, &one, region.address, region.rkey, 0, &op), step));
        EXPECT_OK(op.wait(weft_worker_flush(a.worker, &op), step));
    }
}

uint64_t word_of(const Region &region)
{
    uint64_t word;
    memcpy(&word, region.data, sizeof(word));
    return word;
}

void sleep_and_poll(weft_worker_t *worker, const std::atomic<bool> &stop)
{
    pollfd watched = {weft_worker_fd(worker), POLLIN, 0};
    while (!stop)
        if (!weft_progress(worker) && weft_worker_arm(worker) == 0 && !stop)
            poll(&watched, 1, -1);
}

// The threads make the progress themselves, or leave it to one for each worker that sleeps.
void share(const Path &path, bool sleepers)
{
    Node a(path.from.settings({"WEFT_BACKGROUND=on"}), nullptr, WEFT_WORKER_THREAD_SAFE),
        b(path.to.settings(), nullptr, WEFT_WORKER_THREAD_SAFE);
    weft_ep_t *ep = a.connect(b);
    Region region(b, ep, 8, Origin::allocated);
    uint64_t before = word_of(region);
    std::atomic<bool> stop{false};
    std::vector<std::thread> pollers, traders;
    for (Node *node : {&a, &b})
        if (sleepers)
            pollers.emplace_back(sleep_and_poll, node->worker, std::cref(stop));
    traders.reserve(4);
    for (uint64_t tag = 0; tag < 4; tag++)
        traders.emplace_back(trade, std::ref(a), std::ref(b), ep, std::cref(region), tag, [&] {
            for (Node *node : {&a, &b})
                EXPECT_TRUE(sleepers || weft_progress(node->worker) >= 0);
        });
    for (std::thread &trader : traders)
        trader.join();
    stop = true;
    for (Node *node : {&a, &b})
        weft_worker_signal(node->worker);
    for (std::thread &poller : pollers)
        poller.join();
    EXPECT_EQ(word_of(region), before + 120);
}

} // namespace

TEST_P(PointToPoint, ThreadsShareAWorkerAndItsProgress)
{
    share(GetParam(), false);
}

TEST_P(PointToPoint, AThreadThatSleepsOnAWorkerServesTheCallsOfOthers)
{
    share(GetParam(), true);
}

TEST(SharedWorker, ItsLockKeepsCallbacksOutAndProgressDoesNotNest)
{
    Node node({"WEFT_TLS=self"}, nullptr, WEFT_WORKER_THREAD_SAFE);
    std::atomic<bool> stop{false}, ran{false};
    node.on_message = [&](const Message &) {
        EXPECT_EQ(weft_progress(node.worker), -EDEADLK);
        ran = true;
    };
    Shared op;
    std::thread poller(sleep_and_poll, node.worker, std::cref(stop));
    weft_worker_lock(node.worker);
    EXPECT_GE(weft_am_send(node.connect(node), 0, nullptr, 0, 0, &op), 0);
    std::this_thread::sleep_for(10ms);
    EXPECT_FALSE(ran);
    weft_worker_unlock(node.worker);
    EXPECT_TRUE(sleep_until([&] { return ran.load(); }));
    stop = true;
    weft_worker_signal(node.worker);
    poller.join();
}
