// What goes on while one side makes no progress.
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "process.h"
#include "region.h"
#include "tags.h"

namespace
{

class Background : public PathTest
{
protected:
    void SetUp() override { restart({"WEFT_BACKGROUND=on"}); }
};

// A buffer behind callbacks, which count their calls on other threads.
struct Packed : Op {
    Bytes data;
    std::thread::id own = std::this_thread::get_id();
    std::atomic<int> foreign_calls{0};
    weft_transfer_t transfer = sized<weft_transfer_t>();

    Packed(Bytes bytes, uint32_t flags) : data(std::move(bytes))
    {
        transfer.flags = flags;
        transfer.buffer.kind = WEFT_BUFFER_PACKED;
        transfer.buffer.packed = {[](void *arg, size_t offset, void *to, size_t length) {
                                      memcpy(to, static_cast<Packed *>(arg)->at(offset), length);
                                      return 0;
                                  },
                                  [](void *arg, size_t offset, const void *from, size_t length) {
                                      memcpy(static_cast<Packed *>(arg)->at(offset), from, length);
                                      return 0;
                                  },
                                  this, data.size()};
    }

    uint8_t *at(size_t offset)
    {
        foreign_calls += std::this_thread::get_id() != own;
        return &data[offset];
    }
};

constexpr size_t long_length = 6 << 20;

} // namespace

INSTANTIATE_TEST_SUITE_P(, Background, testing::ValuesIn(point_to_point_paths()), path_name);

TEST_P(Background, AFirstMessageIsDoneWhileItsReceiverComputes)
{
    b->paused = true;
    ASSERT_OK(send_and_wait(ep, 1, pattern(8, 1)));
    Send tagged(ep, 5, pattern(8, 2));
    ASSERT_OK(wait(tagged));
    EXPECT_TRUE(b->inbox.empty()) << "a handler has run outside progress";

    b->paused = false;
    Recv recv(b, {nullptr, 5, exact}, 8);
    ASSERT_OK(wait(recv)); // perhaps with no progress, if its message had arrived
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    ASSERT_EQ(b->inbox.size(), 1U);
    EXPECT_EQ(b->inbox[0].data, pattern(8, 1));
    EXPECT_EQ(recv.data, pattern(8, 2));
}

TEST_P(Background, FirstMessagesLeaveWhileTheirSenderComputes)
{
    std::deque<Send> sends;
    for (uint64_t i = 0; i < 5; i++)
        sends.emplace_back(ep, i, pattern(8, i));
    a->paused = true;
    for (uint64_t i = 0; i < 5; i++) {
        Recv recv(b, {nullptr, 0, 0}, 8);
        ASSERT_OK(wait(recv));
        EXPECT_EQ(recv.data, pattern(8, i));
        EXPECT_EQ(sends[i].calls, 0) << "a callback has run outside progress";
    }
    a->paused = false;
    for (Send &send : sends)
        EXPECT_OK(wait(send));
}

TEST_P(Background, WithoutTheBackgroundThreadAConnectionWaitsForProgress)
{
    restart({"WEFT_BACKGROUND=off"});
    b->paused = true;
    Send send(ep, 1, pattern(8, 1));
    run_for(30ms);
    EXPECT_FALSE(send.finished);
    b->paused = false;
    EXPECT_OK(wait(send));
}

TEST_P(Background, ALongMessageMovesWhileEitherSideComputes)
{
    establish();
    for (Node *busy : {a, b}) {
        Recv brief(b, {nullptr, 1, exact}, 8), recv(b, {nullptr, 2, exact}, long_length);
        busy->paused = true;
        Op active;
        active.started(weft_am_send(ep, 0, "x", 1, 0, &active));
        Send first(ep, 1, pattern(8, 1), WEFT_SYNC), send(ep, 2, pattern(long_length, 2));
        ASSERT_OK(wait(busy == a ? static_cast<Op &>(recv) : send));
        EXPECT_EQ(busy == a ? first.calls + send.calls : brief.calls + recv.calls + b->inbox.size(),
                  0U);
        busy->paused = false;
        for (Op *op : std::initializer_list<Op *>{&active, &first, &send, &brief, &recv})
            ASSERT_OK(wait(*op));
        EXPECT_TRUE(recv.data == send.data && brief.data == first.data);
        EXPECT_EQ(std::exchange(b->inbox, {}).size(), 1U);
    }
}

TEST_P(Background, ActiveMessagesWaitForProgressInTheirOrder)
{
    const size_t lengths[] = {8, 300000, 0, 5000, 1 << 20, 8};
    b->paused = true;
    for (size_t length : lengths)
        ASSERT_OK(send_and_wait(ep, 0, pattern(length, 1)));
    ASSERT_OK(close_and_wait(ep));
    EXPECT_TRUE(b->inbox.empty() && b->failures.empty());
    b->paused = false;
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
    ASSERT_EQ(b->inbox.size(), std::size(lengths));
    for (size_t i = 0; i < std::size(lengths); i++)
        EXPECT_TRUE(b->inbox[i].data == pattern(lengths[i], 1)) << i;
}

TEST_P(Background, WhatWaitsForProgressIsBounded)
{
    establish();
    b->paused = true;
    Bytes data(WEFT_MAX_INJECT);
    size_t count = 0;
    for (int refusals = 0; refusals < 10 && count < 20000;) {
        bool sent = weft_am_inject(ep, 0, data.data(), data.size(), 0) == 0;
        refusals = sent ? 0 : refusals + 1;
        count += sent;
        if (!sent)
            run_for(5ms);
    }
    EXPECT_LT(count, 20000U);
    b->paused = false;
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == count; }));
}

TEST_P(Background, RemoteMemoryIsServedWhileItsOwnerComputes)
{
    b->paused = true;
    for (uint32_t flags : {0, +WEFT_MEM_CPU_ATOMICS}) {
        Region region(*b, ep, 500000, Origin::registered, all_access, flags);
        Bytes data = pattern(region.length, 5), got(region.length);
        uint64_t old, product;
        ASSERT_OK(put(ep, data, region.address, region.rkey));
        ASSERT_OK(weft_ep_fence(ep));
        ASSERT_OK(get(ep, got, region.address, region.rkey));
        EXPECT_TRUE(got == data);
        ASSERT_OK(fetch(ep, {WEFT_ATOMIC_MUL, 8, 3, 0}, &old, region.address, region.rkey));
        ASSERT_OK(fetch(ep, {WEFT_ATOMIC_ADD, 8, 0, 0}, &product, region.address, region.rkey));
        EXPECT_EQ(product, 3 * old);
        ASSERT_OK(flush(ep));
    }
}

TEST_P(Background, ABuffersCallbacksRunThereOnlyIfItSaysSo)
{
    establish();
    for (uint32_t flags : {0, +WEFT_ANY_THREAD}) {
        for (Node *busy : {a, b}) {
            Packed send(pattern(500000, 1), flags), recv(Bytes(500000), flags);
            weft_tag_filter_t filter = {nullptr, 1, exact};
            Packed &other = busy == a ? recv : send;
            recv.started(weft_tag_recv_ex(b->worker, &filter, &recv.transfer, &recv));
            send.started(weft_tag_send_ex(ep, 1, &send.transfer, &send));
            busy->paused = true;
            flags ? static_cast<void>(wait(other)) : run_for(20ms);
            EXPECT_EQ(other.finished, flags != 0);
            busy->paused = false;
            ASSERT_OK(wait(send));
            ASSERT_OK(wait(recv));
            EXPECT_TRUE(recv.data == send.data);
            EXPECT_EQ(send.foreign_calls + recv.foreign_calls > 0, flags != 0);
        }
    }
}

// A thread that looked or spun would keep changing its count of switches, or its state.
TEST_P(Background, WithNothingToMoveItsThreadSleepsEvenAfterAPeerHasDied)
{
    auto activity = [] {
        std::string all, line;
        for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::ifstream status(task.path() / "status");
            if (std::getline(status, line) && line.find("weft-background") != std::string::npos)
                while (std::getline(status, line))
                    all += line.find("ctxt") != std::string::npos || line.find("State") == 0 ? line
                                                                                             : "";
        }
        return all;
    };
    auto settles = [&] {
        return sleep_until([&] {
            std::string before = activity();
            std::this_thread::sleep_for(50ms);
            return before == activity() && before.find("sleeping") != std::string::npos &&
                   before.find("running") == std::string::npos;
        });
    };
    establish();
    Peer peer(GetParam().to.settings());
    ASSERT_OK(send_and_wait(a->connect(peer.address), Peer::sink, {}));
    EXPECT_TRUE(settles());
    peer.kill();
    EXPECT_TRUE(settles());
    EXPECT_TRUE(a->failures.empty());
    EXPECT_TRUE(run_until([&] { return !a->failures.empty(); }));
}
