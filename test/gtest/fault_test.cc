// Weft on a card that has been told to fail.
#include "card.h"
#include "core/proto/rkey.h"
#include "rc_iface.h"

INSTANTIATE_TEST_SUITE_P(, ModelPath, testing::ValuesIn(point_to_point_paths(WEFT_CAP_EVENTS)),
                         path_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(ModelPath);

// A send that is copied is done before the card has tried it, so the failure is the flush's.
static int send_and_flush(weft_ep_t *ep, const Bytes &data)
{
    int status = send_and_wait(ep, 0, data);
    return status || !confidential() ? status : flush(ep);
}

// Were they missing from the table, no case would run on them, and none would fail.
TEST(Model, PutsBothRcTransportsInTheSuite)
{
    if (!model::present())
        GTEST_SKIP() << "the suite is not running under softmlx5";
    EXPECT_HAS(all_transport_names(), "rc_mlx5,rc_verbs,");
}

TEST_P(ModelPath, ClosingIsBoundedWhereLastWqeNeverComes)
{
    restart({"WEFT_CLOSE_TIMEOUT=100ms"});
    long posted = model::stat("srq_posted"), qps = model::stat("qps");
    model::inject("withhold-last-wqe");
    for (uint32_t flags : {0U, uint32_t{WEFT_CLOSE_FORCE}}) {
        b->failures.clear();
        establish();
        EXPECT_OK(close_and_wait(ep, flags));
        EXPECT_TRUE(run_until([&] { return !b->failures.empty(); }));
        ep = a->connect(*b);
    }
    EXPECT_EQ(model::stat("srq_posted"), posted);
    EXPECT_EQ(model::stat("qps"), qps);
}

TEST_P(ModelPath, AForcedCloseUnderTrafficReturnsEveryBuffer)
{
    restart({"WEFT_CLOSE_TIMEOUT=100ms"});
    long posted = model::stat("srq_posted");
    for (int round = 0; round < 6; round++) { // more than the buffers that there are, in all
        weft_ep_t *back = establish();
        fill();
        Op close;
        close.started(weft_ep_close(back, WEFT_CLOSE_FORCE, &close));
        b->paused = false;
        ASSERT_OK(wait(close));
        ASSERT_OK(close_and_wait(ep, WEFT_CLOSE_FORCE));
        ep = a->connect(*b);
    }
    EXPECT_EQ(model::stat("srq_posted"), posted);
}

TEST_P(ModelPath, ExhaustedRetriesFailOnlyTheirEndpoint)
{
    restart({"WEFT_RC_ACK_TIMEOUT=1ms", "WEFT_MAX_LANES=1"});
    establish();
    Node c(GetParam().to.settings());
    weft_ep_t *other = c.connect(*b);
    ASSERT_OK(send_and_wait(other, 0, pattern(8, 1)));
    model::inject("retry-exceeded=" + std::to_string(query(ep).qp_num));
    Bytes data = pattern(20000, 1);
    EXPECT_EQ(send_and_flush(ep, data), -ETIMEDOUT);
    EXPECT_HAS(weft_last_error(), "retries are exhausted");
    EXPECT_OK(send_and_wait(other, 0, data));
    EXPECT_OK(flush(other));
}

TEST_P(ModelPath, APortThatStaysDownIsNamed)
{
    restart({"WEFT_RC_ACK_TIMEOUT=1ms", "WEFT_PEER_TIMEOUT=400ms"});
    LogCapture log;
    establish();
    model::inject("port-down");
    EXPECT_EQ(send_and_flush(ep, pattern(20000, 1)), -ENETDOWN);
    EXPECT_HAS(weft_last_error(), "is down");
    EXPECT_EQ(send_and_wait(a->connect(*b), 0, pattern(8, 1)), -ENETDOWN);
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); })) << "a side that only receives";
    EXPECT_EQ(b->failures[0].status, -ENETDOWN);
    model::inject("port-up");
    ep = a->connect(*b);
    establish();
}

TEST_P(ModelPath, ReceiverNotReadyAndLateCompletionsLoseNothing)
{
    establish();
    long waits = model::stat("rnr_waits");
    model::inject("rnr=20");
    model::inject("late-completions=5");
    for (size_t i = 0; i < 200; i++)
        ASSERT_OK(send_and_wait(ep, 0, pattern(i * 40, i)));
    ASSERT_OK(close_and_wait(ep));
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
    EXPECT_EQ(b->failures[0].status, -ESHUTDOWN);
    ASSERT_EQ(b->inbox.size(), 200U);
    for (size_t i = 0; i < 200; i++)
        ASSERT_TRUE(b->inbox[i].data == pattern(i * 40, i));
    EXPECT_GE(model::stat("rnr_waits") - waits, 20);
}

TEST_P(CardPath, PeersThatAreNotReadyLeaveSendBuffersForTheOthers)
{
    restart({"WEFT_RC_RX_BUFFERS=16", "WEFT_RC_TX_BUFFERS=32", "WEFT_RC_WINDOW=64",
             "WEFT_CLOSE_TIMEOUT=50ms"});
    Node other(GetParam().to.settings({"WEFT_RC_RX_BUFFERS=16"}));
    weft_ep_t *healthy = a->connect(other);
    std::vector<weft_ep_t *> stuck;
    for (int i = 0; i < 8; i++) {
        stuck.push_back(ep = a->connect(*b));
        establish();
    }
    b->paused = true;
    const Bytes data = pattern(1000, 1);
    for (int round = 0; round < 3; round++) {
        for (weft_ep_t *way : stuck)
            while (weft_am_inject(way, 0, data.data(), data.size(), 0) == 0)
                continue;
        run_for(5ms);
    }
    for (int i = 0; i < 20; i++)
        ASSERT_OK(inject(healthy, 0, data.data(), data.size()));
    EXPECT_TRUE(run_until([&] { return other.inbox.size() == 20; }));
}

TEST_P(ModelPath, LostDatagramsOnlyDelayAConnection)
{
    long dropped = model::stat("dropped_datagrams");
    model::inject("drop-datagrams=3");
    establish();
    EXPECT_GE(model::stat("dropped_datagrams") - dropped, 3);
}

TEST_P(ModelPath, APeerWhoseMessagesArriveIsAliveThoughItsHeartbeatsAreLost)
{
    restart({"WEFT_PEER_TIMEOUT=24h", "WEFT_CLOSE_TIMEOUT=50ms", "WEFT_MAX_LANES=1"});
    weft_ep_t *back = establish();
    ASSERT_OK(inject(back, 0, "x", 1));
    ASSERT_OK(flush(back));
    model::inject("drop-datagrams=1000000");
    for (int i = 0; i < 4 * WEFT_TL_SILENT_TICKS; i++) {
        ASSERT_EQ(establish(), back);
        beat_once(back->lane.link);
        weft_progress(b->worker);
        ASSERT_TRUE(b->failures.empty()) << b->failures[0].why;
    }
    for (int i = 0; i < 2 * WEFT_TL_SILENT_TICKS && b->failures.empty() && back->lane.link; i++) {
        beat_once(back->lane.link);
        weft_progress(b->worker);
    }
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
    EXPECT_EQ(b->failures[0].status, -ETIMEDOUT);
}

// Sends wait for a receiver that is not ready, and hold back the put and the get behind them.
TEST_P(ModelPath, TheCardTouchesNoBufferAfterAForcedCloseHasCancelledItsOperation)
{
    if (confidential())
        GTEST_SKIP() << "the card touches no buffer of the test's own";
    for (const char *fault : {"clear", "withhold-last-wqe", "late-completions=100000"}) {
        SCOPED_TRACE(fault);
        restart({"WEFT_CLOSE_TIMEOUT=20ms", "WEFT_ZCOPY_MIN=1k", "WEFT_RNDV_MIN=off"});
        weft_ep_t *other = a->connect(*b); // on xrc it keeps the queue pair in use
        ASSERT_OK(send_and_wait(other, 0, {}));
        ASSERT_OK(flush(other));
        Region region(*b, ep, 1 << 15);
        Bytes sent(8000, 1), written(1 << 14, 1), read(1 << 14, 1);
        ASSERT_OK(get(ep, read, region.address, region.rkey));
        model::inject(fault);
        model::inject("rnr=1000000000");
        Op ops[3];
        ops[0].started(weft_am_send(ep, 1, sent.data(), sent.size(), 0, &ops[0]));
        ops[1].started(
            weft_put(ep, written.data(), written.size(), region.address, region.rkey, 0, &ops[1]));
        ops[2].started(
            weft_get(ep, read.data(), read.size(), region.address, region.rkey, 0, &ops[2]));
        Op close;
        close.started(weft_ep_close(ep, WEFT_CLOSE_FORCE, &close));
        for (Op &op : ops)
            EXPECT_EQ(wait(op), -ECANCELED);
        for (Bytes *buffer : {&sent, &written, &read})
            std::fill(buffer->begin(), buffer->end(), 2);
        model::inject("clear");
        ASSERT_OK(wait(close));
        ASSERT_OK(send_and_wait(other, 2, {}));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty() && b->inbox.back().id == 2; }));
        run_for(15ms); // longer than the card waits between two tries
        for (const Message &message : b->inbox)
            EXPECT_NE(message.id, 1U);
        EXPECT_TRUE(region.untouched());
        EXPECT_TRUE(read == Bytes(read.size(), 2));
    }
}

TEST_P(ModelPath, ADatagramThatStopsItsQueuePairCostsOnlyItself)
{
    long errors = model::stat("error_completions");
    model::inject("fail-datagrams=3");
    establish();
    EXPECT_GE(model::stat("error_completions") - errors, 3);
    EXPECT_TRUE(a->failures.empty() && b->failures.empty());
}

// A worker that ends sends one for each connection, and here there are no others.
TEST_P(ModelPath, DatagramsBehindOneThatFailsAreSentAgain)
{
    restart({"WEFT_PEER_TIMEOUT=24h"});
    for (int i = 0; i < 6; i++) {
        ep = a->connect(*b);
        establish();
    }
    run_for(20ms);
    long sent = model::stat("datagrams");
    model::inject("late-completions=200");
    model::inject("fail-datagrams=1");
    destroy_a();
    EXPECT_GE(model::stat("datagrams") - sent, 5);
}

TEST_P(ModelPath, AFailureOfEachResourceCreationIsAnErrorAndLeaksNothing)
{
    destroy_a();
    destroy_b();
    LogCapture log;
    int errors = 0;
    long abandoned = model::stat("abandoned");
    for (int nth = 1; nth < 100; nth++) {
        long failed = model::stat("failed_creates");
        model::inject("fail-create=" + std::to_string(nth));
        try {
            restart({"WEFT_PEER_TIMEOUT=1s"});
            if (send_and_wait(ep, 0, pattern(20000, 1)))
                throw std::runtime_error(weft_last_error());
            EXPECT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        } catch (const std::runtime_error &error) {
            errors++;
            EXPECT_GT(strlen(error.what()), 20U);
        }
        destroy_a();
        destroy_b();
        ASSERT_EQ(model::stat("contexts"), 0) << "after creation " << nth << " failed";
        ASSERT_EQ(model::stat("abandoned"), abandoned) << "after creation " << nth << " failed";
        if (model::stat("failed_creates") == failed)
            break;
    }
    EXPECT_GT(errors, 15);
}

TEST_P(ModelPath, ADeviceIsFoundByItsIpAddress)
{
    Node node(GetParam().from.settings({"WEFT_NET_DEVICES=127.0.0.1"}));
    EXPECT_EQ(usable_transport(node).device, GetParam().from.device);
    EXPECT_OK(send_and_wait(node.connect(*b), 0, pattern(8, 1)));
}

TEST_P(ModelPath, SmallSendsUseBlueFlameAndShareCompletions)
{
    restart({"WEFT_MLX5_NO_DBR=auto"});
    establish();
    long flames = model::stat("blueflame_doorbells");
    ASSERT_OK(inject(ep, 0, "blueflame", 9));
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    EXPECT_GE(model::stat("blueflame_doorbells") - flames, 1);
    long completions = model::stat("completions"), receives = model::stat("receives");
    for (int i = 0; i < 640; i++)
        ASSERT_OK(inject(ep, 0, &i, sizeof(i)));
    ASSERT_OK(flush(ep));
    long for_sends =
        model::stat("completions") - completions - (model::stat("receives") - receives);
    if (GetParam().from.name == "xrc") // a shared queue must know just which entries are left
        EXPECT_GE(for_sends, 640);
    else
        EXPECT_LT(for_sends, 640 / 8);
}
