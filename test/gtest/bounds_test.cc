// What a peer can make a worker hold, and what happens at each limit.
#include <list>

#include "process.h"
#include "tags.h"

extern "C" {
#include "core/ep/lane.h"
#include "core/proto/tag.h"
}

namespace
{

// With 64 KiB of memory, the sends past the first few hundred are held back.
const Settings little_memory = {"WEFT_TAG_MEMORY=64k"};

void flood(std::deque<Send> &sends, weft_ep_t *ep, size_t count)
{
    while (count--)
        sends.emplace_back(ep, sends.size(), pattern(1, sends.size()));
}

bool is_held_back(weft_ep_t *ep)
{
    return run_until([&] { return !weft_list_empty(&ep->queues.held); }) && flush(ep) == 0;
}

} // namespace

TEST_P(AnyPath, AnActiveMessageWithoutAHandlerTakesNoMemory)
{
    restart({"WEFT_AM_MEMORY=64k"});
    LogCapture log;
    for (size_t size : {100000, 5000000}) {
        EXPECT_OK(send_and_wait(ep, 100, Bytes(size)));
        establish();
        EXPECT_HAS(log.text(), std::to_string(size) + " bytes to id 100, which has no handler");
    }
    EXPECT_EQ(b->worker->spare.data, nullptr);
}

TEST_P(PointToPoint, AnActiveMessagePastTheLimitIsRefusedAndBothSidesLearnWhy)
{
    restart({"WEFT_AM_MEMORY=2m"});
    for (int i = 0; i < 3; i++)
        ASSERT_OK(send_and_wait(ep, 0, Bytes(2 << 20)));
    send_and_wait(ep, 0, Bytes((2 << 20) + 1));
    ASSERT_TRUE(run_until([&] { return !a->failures.empty() && !b->failures.empty(); }));
    EXPECT_EQ(b->inbox.size(), 3U);
    for (const Node *node : {a, b}) {
        EXPECT_EQ(node->failures[0].status, -ENOMEM);
        EXPECT_HAS(node->failures[0].why, "WEFT_AM_MEMORY");
    }
    EXPECT_OK(send_and_wait(a->connect(*b), 0, Bytes(2 << 20)));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == 4; }));
}

TEST_P(PointToPoint, RtssThatNobodyWantsAreHeldBackAndOtherTrafficPassesThem)
{
    restart(little_memory);
    weft_ep_t *from = establish();
    std::deque<Send> sends;
    flood(sends, ep, 3000);
    ASSERT_TRUE(is_held_back(ep));
    establish();
    EXPECT_LT(query(from).unexpected, 1200U);
    EXPECT_EQ(weft_tag_inject(ep, 0, 0, nullptr, 0, 0), -EAGAIN);

    Op close;
    close.started(weft_ep_close(ep, 0, &close));
    for (size_t i = 0; i < sends.size(); i++) {
        Recv recv(b, {nullptr, 0, 0}, 1);
        ASSERT_OK(wait(recv));
        ASSERT_EQ(recv.info.tag, i);
        ASSERT_TRUE(recv.data == sends[i].data);
    }
    EXPECT_OK(wait(close));
    for (Send &send : sends)
        ASSERT_OK(send.status);
}

TEST_P(AnyPath, AReceiveOrAProbeReachesAMessageBehindThoseThatAreHeldBack)
{
    restart(little_memory);
    weft_ep_t *from = establish();
    std::deque<Send> sends;
    for (int way = 0; way < 3; way++) {
        flood(sends, ep, 1500);
        ASSERT_TRUE(is_held_back(ep));
        ASSERT_TRUE(way < 2 || arrives(b, sends.size() - 1));
        Recv last(b, {way ? nullptr : from, sends.size() - 1, exact}, 1);
        EXPECT_OK(wait(last));
    }
    close_and_wait(ep, WEFT_CLOSE_FORCE);
}

TEST_P(PointToPoint, TwoSidesThatCloseOverHeldSendsDoNotWaitForEachOther)
{
    restart(little_memory);
    weft_ep_t *back = establish();
    std::deque<Send> there, here;
    flood(there, ep, 1500);
    flood(here, back, 1500);
    ASSERT_TRUE(is_held_back(ep) && is_held_back(back));
    Op closes[2];
    closes[0].started(weft_ep_close(ep, 0, &closes[0]));
    closes[1].started(weft_ep_close(back, 0, &closes[1]));
    wait(closes[0]);
    wait(closes[1]);
    EXPECT_TRUE(there.back().finished && here.back().finished);
}

TEST_P(PointToPoint, PastTheLimitOfRtssThePeerThatSentThemIsRefused)
{
    restart({"WEFT_TAG_MEMORY=64k", "WEFT_TAG_RTS_LIMIT=1k"});
    establish();
    weft_ep_t *modest = a->connect(*b);
    std::deque<Send> sends;
    flood(sends, ep, 3000);
    Recv last(b, {nullptr, 9999, exact}, 1 << 20);
    EXPECT_EQ(wait(sends.back()), -ENOMEM);
    EXPECT_HAS(sends.back().why, "WEFT_TAG_RTS_LIMIT");
    Send early(modest, 9998, Bytes(1)), wanted(modest, 9999, Bytes(1 << 20));
    EXPECT_OK(wait(last));
    EXPECT_OK(wait(wanted));
}

TEST(Bounds, MessagesOfEndedEndpointsDoNotPileUpForEver)
{
    Node a({"WEFT_TLS=shm"}), b({"WEFT_TLS=shm", "WEFT_TAG_MEMORY=64k", "WEFT_TAG_RTS_LIMIT=1k"});
    auto refused = [&] { return !b.failures.empty() && b.failures.back().status == -ENOMEM; };
    size_t rounds = 0;
    for (; rounds < 100 && !refused(); rounds++) {
        weft_ep_t *ep = a.connect(b);
        Send send(ep, 1, Bytes(60000));
        close_and_wait(ep);
        ASSERT_TRUE(run_until([&] { return b.failures.size() > rounds; }));
    }
    ASSERT_TRUE(refused());
    EXPECT_HAS(b.failures.back().why, "endpoints that have ended");
    EXPECT_GT(rounds, 10U);
}

TEST_P(PointToPoint, RtssBeyondTheirCreditEndTheEndpoint)
{
    restart(little_memory);
    establish();
    const uint64_t rts[] = {1, 0, 0, 8, 1};
    run_until([&] {
        return !b->failures.empty() || !ep->lane.link ||
               ep->lane.send(ep->lane.link, WEFT_ID_TAG_RTS, rts, sizeof(rts), 0) > 0;
    });
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
    EXPECT_HAS(b->failures[0].why, "an RTS that is short, or beyond its credit");
}

TEST_P(PointToPoint, ConnectionsPastTheLimitAreRefusedUntilOthersClose)
{
    restart({"WEFT_ACCEPT_LIMIT=2"});
    establish();
    ASSERT_OK(send_and_wait(a->connect(*b), 0, {}));
    EXPECT_EQ(send_and_wait(a->connect(*b), 0, {}), -ENOMEM);
    EXPECT_HAS(weft_last_error(), "WEFT_ACCEPT_LIMIT");
    ASSERT_OK(close_and_wait(ep));
    ASSERT_TRUE(run_until([&] { return b->worker->ep_count == 1; }));
    EXPECT_OK(send_and_wait(a->connect(*b), 0, {}));
}
