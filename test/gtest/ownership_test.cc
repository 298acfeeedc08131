// Who owns an endpoint: closing one side alone, and taking one over.
#include "tags.h"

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
