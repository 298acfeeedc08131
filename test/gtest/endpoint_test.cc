// Connecting and closing.
#include <list>
#include <random>
#include <thread>

#include "fixtures.h"

TEST_P(PointToPoint, SidesThatConnectAtOnceShareOneConnection)
{
    std::mt19937 random(1);
    for (int round = 0; round < 12; round++) {
        restart({}); // new ids, so that each side gets to win
        weft_ep_t *back = b->connect(*a);
        Op there, here;
        there.started(weft_am_send(ep, 1, "a", 1, 0, &there));
        for (unsigned head_start = random() % 4 * 10; head_start; head_start--)
            weft_progress(a->worker);
        here.started(weft_am_send(back, 2, "b", 1, 0, &here));
        ASSERT_OK(wait(there));
        ASSERT_OK(wait(here));
        ASSERT_TRUE(run_until([&] { return a->inbox.size() == 1 && b->inbox.size() == 1; }));
        EXPECT_EQ(a->inbox[0].from, ep);
        EXPECT_EQ(b->inbox[0].from, back);
        run_for(2ms);
        EXPECT_TRUE(a->failures.empty() && b->failures.empty());
    }
}

TEST_P(PointToPoint, SeveralCrossingConnectionsEachKeepTheirOwnMessages)
{
    std::list<Op> ops;
    uint8_t labels[] = {0, 1, 2, 3, 4, 5, 6};
    for (uint8_t &label : labels) {
        weft_ep_t *way = label % 2 ? a->connect(*b) : b->connect(*a);
        for (int i = 0; i < 2; i++) {
            Op &op = ops.emplace_back();
            op.started(weft_am_send(way, 0, &label, 1, 0, &op));
        }
    }
    for (Op &op : ops)
        ASSERT_OK(wait(op));
    ASSERT_TRUE(run_until([&] { return a->inbox.size() == 8 && b->inbox.size() == 6; }));
    for (Node *node : {a, b}) {
        for (const Message &one : node->inbox)
            for (const Message &other : node->inbox)
                EXPECT_EQ(one.from == other.from, one.data == other.data);
        EXPECT_TRUE(node->failures.empty());
    }
}

TEST_P(PointToPoint, AnUnusedEndpointTakesThePeersConnection)
{
    int mark;
    Bytes address = a->address();
    auto params = sized<weft_ep_params_t>();
    params.address = address.data();
    params.address_length = address.size();
    params.user_data = &mark;
    weft_ep_t *back;
    ASSERT_OK(weft_ep_create(b->worker, &params, &back));
    EXPECT_EQ(establish(), back);
    EXPECT_EQ(weft_ep_user_data(back), &mark);
    EXPECT_HAS(query(back).why, "the peer connected");
}

TEST_P(PointToPoint, TheApplicationCanClaimAnEndpointThatWeftMade)
{
    weft_ep_t *back = establish();
    weft_ep_info_t info = query(back);
    const auto *address = static_cast<const uint8_t *>(info.peer_address);
    EXPECT_EQ(Bytes(address, address + info.peer_address_length), a->address());
    EXPECT_EQ(b->connect(*a), back);
    EXPECT_NE(b->connect(*a), back);
}

TEST_P(AnyPath, CallbacksRunOnlyInsideProgress)
{
    Op send, close;
    EXPECT_EQ(send.started(weft_am_send(ep, 0, "x", 1, 0, &send)).status, WEFT_PENDING);
    EXPECT_EQ(close.started(weft_ep_close(ep, WEFT_CLOSE_FORCE, &close)).status, WEFT_PENDING);
    std::this_thread::sleep_for(10ms);
    EXPECT_EQ(send.calls + close.calls, 0);
    EXPECT_OK(wait(close));
    EXPECT_EQ(send.status, -ECANCELED);
    EXPECT_HAS(send.why, "the endpoint was closed");
}

TEST_P(AnyPath, ProgressInsideACallbackIsRefused)
{
    int nested = 0;
    b->on_message = [&](const Message &) { nested = weft_progress(b->worker); };
    establish();
    EXPECT_EQ(nested, -EDEADLK);
}

TEST_P(PointToPoint, AnOrderlyCloseDeliversEverythingAndThenTellsThePeer)
{
    Bytes data = pattern(70000, 1);
    Op sends[20];
    for (Op &op : sends)
        op.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &op));
    b->on_failure = [&](const Failure &) { EXPECT_EQ(b->inbox.size(), 20U); };
    EXPECT_OK(close_and_wait(ep));
    for (Op &op : sends)
        EXPECT_EQ(op.status, 0);
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
    EXPECT_EQ(b->failures[0].status, -ESHUTDOWN);
    EXPECT_TRUE(a->failures.empty());
}

TEST_P(AnyPath, AForcedCloseCancelsWhatWaitsWithoutThePeersHelp)
{
    restart({"WEFT_CLOSE_TIMEOUT=50ms"});
    establish();
    fill();
    a->paused = false;
    Bytes data = pattern(100000, 1);
    Op send, flushed;
    send.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &send));
    flushed.started(weft_ep_flush(ep, &flushed));
    EXPECT_OK(close_and_wait(ep, WEFT_CLOSE_FORCE));
    EXPECT_EQ(send.status, -ECANCELED);
    EXPECT_EQ(flushed.status, -ECANCELED);
    EXPECT_TRUE(a->failures.empty());
}

TEST_P(AnyPath, AHandlerMayCloseItsEndpointAndGetsNothingMore)
{
    for (uint32_t flags : {0U, uint32_t{WEFT_CLOSE_FORCE}}) {
        restart({});
        establish();
        Op close;
        b->on_message = [&](const Message &message) {
            close.started(weft_ep_close(message.from, flags, &close));
        };
        for (int i = 0; i < 5; i++)
            ASSERT_OK(weft_am_inject(ep, 0, "x", 1, 0));
        EXPECT_OK(wait(close));
        EXPECT_EQ(b->inbox.size(), 1U);
    }
}

TEST_P(PointToPoint, AFlushSucceedsWhenThePeerClosesAfterTakingEverything)
{
    b->on_message = [&](const Message &message) { weft_ep_close(message.from, 0, nullptr); };
    ASSERT_OK(send_and_wait(ep, 0, pattern(30000, 1)));
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_EQ(a->failures[0].status, -ESHUTDOWN);
    EXPECT_OK(flush(ep));
    EXPECT_EQ(weft_am_inject(ep, 0, "x", 1, 0), -ESHUTDOWN);
    EXPECT_HAS(weft_last_error(), "the peer closed its endpoint");
    EXPECT_OK(close_and_wait(ep));
}

TEST_P(PointToPoint, AFlushFailsWhenThePeerClosedBeforeTakingEverything)
{
    weft_ep_t *back = establish();
    ASSERT_OK(weft_ep_close(back, WEFT_CLOSE_FORCE, nullptr));
    ASSERT_OK(weft_am_inject(ep, 0, "late", 4, 0));
    if (!(GetParam().from.caps & WEFT_CAP_ZCOPY)) { // a card still takes it while its owner lingers
        EXPECT_LT(flush(ep), 0) << "before this side has heard of the close";
    } else {
        ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
        EXPECT_LT(flush(ep), 0);
    }
    EXPECT_TRUE(b->inbox.empty());
}

TEST_P(PointToPoint, BothSidesMayCloseAtOnce)
{
    weft_ep_t *back = establish();
    ASSERT_OK(send_and_wait(back, 0, pattern(10, 1)));
    ASSERT_TRUE(run_until([&] { return !a->inbox.empty(); }));
    Op here, there;
    here.started(weft_ep_close(ep, 0, &here));
    there.started(weft_ep_close(back, 0, &there));
    EXPECT_OK(wait(here));
    EXPECT_OK(wait(there));
    EXPECT_TRUE(a->failures.empty() && b->failures.empty());
}

TEST_P(PointToPoint, DestroyingAWorkerDeliversWhatWasDone)
{
    establish();
    for (int i = 0; i < 10; i++)
        ASSERT_OK(inject(ep, 0, &i, sizeof(i)));
    destroy_a();
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
    EXPECT_EQ(b->inbox.size(), 10U);
    EXPECT_EQ(b->failures[0].status, -ESHUTDOWN);
}

TEST_P(PointToPoint, DestroyingAWorkerCompletesItsOpenOperations)
{
    restart({"WEFT_CLOSE_TIMEOUT=50ms"});
    establish();
    fill();
    Bytes data = pattern(100000, 1);
    Op send, close;
    send.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &send));
    close.started(weft_ep_close(ep, 0, &close));
    destroy_a();
    EXPECT_EQ(send.status, -ECANCELED);
    EXPECT_EQ(close.status, -ECANCELED);
}

TEST_P(PointToPoint, ManyPeersReachOneWorker)
{
    constexpr size_t count = 70, each = 20; // more than any list of hot links, or any wake-up word
    std::vector<weft_ep_t *> eps;
    for (size_t i = 0; i < count; i++)
        eps.push_back(a->connect(*b));
    for (uint64_t round = 0; round < each; round++)
        for (weft_ep_t *way : eps)
            ASSERT_OK(inject(way, 0, &round, sizeof(round)));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == count * each; }));
    std::map<weft_ep_t *, uint8_t> next;
    for (const Message &message : b->inbox)
        ASSERT_EQ(message.data[0], next[message.from]++);
    EXPECT_EQ(next.size(), count);
}

// Each message carries its sender's generation, so one on the wrong endpoint is noticed.
TEST_P(PointToPoint, ClosesThatRaceWithTrafficAndReconnectsLoseNoCallback)
{
    restart({"WEFT_CLOSE_TIMEOUT=100ms"});
    std::mt19937 random(2);
    std::list<Op> ops;
    std::list<Bytes> payloads;
    struct Side {
        Node *node, *peer;
        weft_ep_t *ep;
    } sides[] = {{a, b, ep}, {b, a, b->connect(*a)}};
    std::map<weft_ep_t *, uint8_t> heard;
    std::map<weft_ep_t *, uint8_t> own = {{sides[0].ep, 1}, {sides[1].ep, 2}};
    uint8_t generation = 2;
    for (Side &side : sides) {
        side.node->on_message = [&](const Message &message) {
            EXPECT_EQ(heard.emplace(message.from, message.data[0]).first->second, message.data[0]);
        };
        side.node->on_failure = [&](const Failure &failure) { heard.erase(failure.ep); };
    }
    for (int step = 0; step < 2500; step++) {
        Side &side = sides[random() % 2];
        unsigned choice = random() % 100;
        if (choice < 60) {
            weft_progress(side.node->worker);
            continue;
        }
        Op &op = ops.emplace_back();
        if (choice < 92) {
            Bytes &data = payloads.emplace_back(1 + random() % (1 << random() % 18), own[side.ep]);
            op.started(weft_am_send(side.ep, 0, data.data(), data.size(), 0, &op));
        } else if (choice < 96) {
            op.started(weft_ep_flush(side.ep, &op));
        } else {
            heard.erase(side.ep);
            op.started(weft_ep_close(side.ep, choice % 2 ? WEFT_CLOSE_FORCE : 0, &op));
            side.ep = side.node->connect(*side.peer);
            own[side.ep] = ++generation;
        }
    }
    for (Op &op : ops)
        wait(op);
    EXPECT_GT(a->inbox.size() + b->inbox.size(), 0U);
    destroy_a();
    destroy_b();
}
