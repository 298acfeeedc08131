// Connecting while one side makes no progress, and closing one side alone.
#include <thread>

#include "tags.h"

TEST_P(PointToPoint, AFirstMessageIsDoneWhileItsReceiverComputes)
{
    b->paused = true;
    ASSERT_OK(send_and_wait(ep, 1, pattern(8, 1)));
    Send tagged(ep, 5, pattern(8, 2));
    ASSERT_OK(wait(tagged));
    EXPECT_TRUE(b->inbox.empty()) << "a handler has run outside progress";

    b->paused = false;
    Recv recv(b, {nullptr, 5, exact}, 8);
    ASSERT_OK(wait(recv));
    ASSERT_EQ(b->inbox.size(), 1U);
    EXPECT_EQ(b->inbox[0].data, pattern(8, 1));
    EXPECT_EQ(recv.data, pattern(8, 2));
}

TEST_P(PointToPoint, FirstMessagesLeaveWhileTheirSenderComputes)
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

TEST_P(PointToPoint, PackCallbacksRunOnlyOnTheProgramsThread)
{
    auto transfer = sized<weft_transfer_t>();
    std::thread::id own = std::this_thread::get_id();
    transfer.buffer.kind = WEFT_BUFFER_PACKED;
    transfer.buffer.packed = {[](void *arg, size_t, void *to, size_t length) {
                                  EXPECT_EQ(*static_cast<std::thread::id *>(arg),
                                            std::this_thread::get_id());
                                  memset(to, 7, length);
                                  return 0;
                              },
                              nullptr, &own, 100};
    Send first(ep, 1, {});
    Op op;
    op.started(weft_am_send_ex(ep, 0, &transfer, &op));
    a->paused = true;
    ASSERT_TRUE(arrives(b, 1));
    a->paused = false;
    ASSERT_TRUE(run_until([&] { return op.finished && !b->inbox.empty(); }));
    EXPECT_EQ(b->inbox[0].data, Bytes(100, 7));
}

TEST_P(PointToPoint, WithoutTheBackgroundThreadAConnectionWaitsForProgress)
{
    restart({"WEFT_BACKGROUND=off"});
    b->paused = true;
    Send send(ep, 1, pattern(8, 1));
    run_for(30ms);
    EXPECT_FALSE(send.finished);
    b->paused = false;
    EXPECT_OK(wait(send));
}

TEST_P(PointToPoint, ALocalCloseLeavesThePeersEndpointWorking)
{
    weft_ep_t *back = establish();
    ASSERT_OK(weft_ep_adopt(back));
    EXPECT_EQ(weft_ep_adopt(back), -EALREADY);
    weft_ep_set_user_data(ep, this);
    ASSERT_OK(close_and_wait(ep, WEFT_CLOSE_LOCAL));

    ASSERT_OK(send_and_wait(back, 2, pattern(100000, 3)));
    ASSERT_OK(flush(back));
    ASSERT_TRUE(run_until([&] { return !a->inbox.empty(); }));
    EXPECT_EQ(a->inbox[0].data, pattern(100000, 3));
    EXPECT_EQ(weft_ep_user_data(a->inbox[0].from), nullptr);
    EXPECT_TRUE(a->failures.empty() && b->failures.empty());

    ASSERT_OK(close_and_wait(back, WEFT_CLOSE_LOCAL));
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_EQ(a->failures[0].status, -ESHUTDOWN);
}

TEST_P(PointToPoint, ALocalCloseDoesNotWaitForAPeerThatHasStoppedPolling)
{
    establish();
    b->inbox.clear();
    b->paused = true;
    ASSERT_OK(send_and_wait(ep, 1, pattern(8, 1)));
    ASSERT_OK(close_and_wait(ep, WEFT_CLOSE_LOCAL));
    b->paused = false;
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    EXPECT_TRUE(b->inbox[0].data == pattern(8, 1));
}

TEST_P(PointToPoint, AConnectionThatNobodyOwnsEndsAndANewOneCanFollow)
{
    for (uint64_t round = 0; round < 5; round++) {
        Send send(ep, round, pattern(8, round));
        ASSERT_OK(close_and_wait(ep, WEFT_CLOSE_LOCAL));
        EXPECT_OK(wait(send));
        ep = a->connect(*b);
        ASSERT_TRUE(arrives(b, round));
        ASSERT_TRUE(run_until([&] { return b->failures.size() == round + 1; }));
    }
}

TEST_P(PointToPoint, EachOfAPeersTwoEndpointsCanBeTakenOver)
{
    Bytes address = b->address();
    auto params = sized<weft_ep_params_t>();
    params.address = address.data();
    params.address_length = address.size();
    params.flags = WEFT_EP_SEPARATE;
    weft_ep_t *separate, *own = b->connect(*a);
    ASSERT_OK(weft_ep_create(a->worker, &params, &separate));
    for (weft_ep_t *each : {separate, ep})
        ASSERT_OK(send_and_wait(each, each == ep, {}));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == 2; }));
    for (const Message &message : b->inbox) {
        EXPECT_EQ(message.from == own, message.id == 1);
        EXPECT_EQ(weft_ep_adopt(message.from), message.id ? -EALREADY : 0);
        ASSERT_OK(send_and_wait(message.from, message.id, {}));
    }
    ASSERT_TRUE(run_until([&] { return a->inbox.size() == 2; }));
    for (const Message &message : a->inbox)
        EXPECT_EQ(message.from, message.id ? ep : separate);
}
