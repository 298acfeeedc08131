// Active messages: sizes, order, back-pressure and flush.
#include <list>
#include <map>
#include <random>
#include <set>

#include "fixtures.h"

TEST_P(AnyPath, ReportsItsTransportAndWhy)
{
    establish();
    weft_ep_info_t info = query(ep);
    EXPECT_EQ(info.transport, GetParam().from.name);
    EXPECT_EQ(info.device, GetParam().from.device);
    EXPECT_HAS(info.why, "is the best transport that reaches the peer");
    EXPECT_HAS(info.peer, ":" + std::to_string(getpid()));
    EXPECT_GT(info.segments_sent, 0U);
}

TEST_P(AnyPath, EverySizeBoundaryArrivesWhole)
{
    std::set<size_t> sizes = {1 << 20, (4 << 20) + 3};
    for (size_t size = 0; size <= 300; size++)
        sizes.insert(size);
    for (size_t edge : {GetParam().from.max_inline, size_t{WEFT_MAX_INJECT}, segment(),
                        2 * segment() - 16, size_t{16 << 10}, size_t{64 << 10}, size_t{256 << 10}})
        sizes.insert({edge - 1, edge, edge + 1});
    for (size_t size : sizes) {
        Bytes data = pattern(size, size);
        ASSERT_OK(send_and_wait(ep, 1, data));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); })) << size;
        ASSERT_EQ(b->inbox.size(), 1U);
        ASSERT_EQ(b->inbox[0].id, 1U);
        ASSERT_TRUE(b->inbox[0].data == data) << size;
        b->inbox.clear();
    }
}

TEST_P(AnyPath, AnInjectedBufferIsFreeAtOnce)
{
    for (size_t size : {0, 1, 8, 44, 45, 200, 1000, int{WEFT_MAX_INJECT}}) {
        Bytes data = pattern(size, size);
        ASSERT_OK(inject(ep, 2, data.data(), size));
        std::fill(data.begin(), data.end(), 0);
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        EXPECT_EQ(b->inbox[0].data, pattern(size, size));
        b->inbox.clear();
    }
}

TEST_P(AnyPath, MessagesOfEveryKindKeepTheirOrder)
{
    struct Send {
        Bytes data;
        std::vector<iovec> pieces;
        Op op;
    };
    std::mt19937_64 random(1);
    std::list<Send> sends;
    for (uint32_t i = 0; i < 600; i++) {
        Send &send = sends.emplace_back();
        send.data = pattern(random() % (size_t{2} << random() % 19), i);
        uint8_t *data = send.data.data();
        size_t size = send.data.size();
        uint32_t id = i % Node::recorded_ids, flags = random() % 2 ? WEFT_MORE : 0;
        if (random() % 3 == 0 && size <= WEFT_MAX_INJECT) {
            send.op.started(inject(ep, id, data, size, flags));
        } else if (random() % 2) {
            send.op.started(weft_am_send(ep, id, data, size, flags, &send.op));
        } else {
            for (size_t at = 0, most = 1 + size / (1 + random() % 30); at < size;) {
                size_t length = std::min(size - at, random() % (2 * most));
                send.pieces.push_back({data + at, length});
                at += length;
            }
            send.op.started(
                weft_am_sendv(ep, id, send.pieces.data(), send.pieces.size(), flags, &send.op));
        }
    }
    for (Send &send : sends)
        EXPECT_OK(wait(send.op));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == sends.size(); }));
    uint32_t i = 0;
    for (Send &send : sends) {
        ASSERT_EQ(b->inbox[i].id, i % Node::recorded_ids);
        ASSERT_TRUE(b->inbox[i++].data == send.data) << i;
    }
}

TEST_P(AnyPath, QueuesWrapPast65536Entries)
{
    constexpr uint64_t count = 70000;
    uint64_t expected = 0;
    auto check = [](void *arg, weft_ep_t *, const void *data, size_t length) {
        uint64_t &next = *static_cast<uint64_t *>(arg);
        EXPECT_EQ(length, 8 + next % 5 * 24); // so that entries of each length meet the end
        EXPECT_EQ(*static_cast<const uint64_t *>(data), next);
        EXPECT_EQ(static_cast<const uint64_t *>(data)[length / 8 - 1], next);
        next++;
    };
    ASSERT_OK(weft_am_handler_set(b->worker, WEFT_AM_IDS - 1, check, &expected));
    for (uint64_t i = 0; i < count && !HasFailure(); i++) {
        std::vector<uint64_t> words(1 + i % 5 * 3, i);
        ASSERT_OK(inject(ep, WEFT_AM_IDS - 1, words.data(), words.size() * 8));
    }
    EXPECT_TRUE(run_until([&] { return expected == count || HasFailure(); }));
}

TEST_P(AnyPath, ASenderThatOutrunsItsReceiverIsHeldBackAndLosesNothing)
{
    establish();
    uint64_t count = fill();
    Bytes data = pattern(WEFT_MAX_INJECT, count);
    Op send, writable;
    EXPECT_EQ(send.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &send)).status,
              WEFT_PENDING);
    EXPECT_EQ(weft_am_inject(ep, 0, nullptr, 0, 0), -EAGAIN) << "it must not pass the queue";
    writable.then = [&] { EXPECT_OK(weft_am_inject(ep, 0, data.data(), data.size(), 0)); };
    EXPECT_EQ(writable.started(weft_ep_notify_writable(ep, &writable)).status, WEFT_PENDING);

    b->paused = false;
    EXPECT_OK(wait(send));
    EXPECT_OK(wait(writable));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == count + 2; }));
    for (uint64_t i = 0; i <= count; i++)
        ASSERT_TRUE(b->inbox[i].data == pattern(WEFT_MAX_INJECT, i)) << i;
}

TEST_P(AnyPath, AFlushCompletesAfterEveryEarlierOperation)
{
    Bytes data = pattern(300000, 1);
    Op sends[4], flushes[2];
    for (Op &op : sends)
        op.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &op));
    for (Op &op : flushes) {
        op.then = [&] {
            for (Op &send : sends)
                EXPECT_EQ(send.status, 0);
        };
        EXPECT_EQ(op.started(weft_ep_flush(ep, &op)).status, WEFT_PENDING);
    }
    for (Op &op : flushes)
        EXPECT_OK(wait(op));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == 4; }));
}

TEST_P(AnyPath, AnUnusedEndpointFlushesWithoutConnecting)
{
    Op op;
    EXPECT_OK(weft_ep_flush(ep, &op));
    EXPECT_OK(weft_worker_flush(a->worker, &op));
    EXPECT_EQ(query(ep).segments_sent, 0U);
}

TEST_P(AnyPath, AWorkerFlushCoversEveryEndpoint)
{
    Bytes data = pattern(100000, 1);
    Op sends[3], all;
    for (Op &op : sends)
        op.started(weft_am_send(a->connect(*b), 0, data.data(), data.size(), 0, &op));
    EXPECT_OK(wait(all.started(weft_worker_flush(a->worker, &all))));
    for (Op &op : sends)
        EXPECT_EQ(op.status, 0);
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == 3; }));
}

TEST_P(AnyPath, AHandlerMayReply)
{
    b->on_message = [&](const Message &message) {
        if (message.id == 0) {
            EXPECT_OK(weft_am_inject(message.from, 1, "pong", 4, 0));
        }
    };
    ASSERT_OK(inject(ep, 0, "ping", 4));
    ASSERT_TRUE(run_until([&] { return !a->inbox.empty() && a->inbox.back().id == 1; }));
    EXPECT_EQ(a->inbox.back().from, ep);
}

TEST_P(AnyPath, ASendMarkedMoreLeavesWithTheNextProgress)
{
    establish();
    ASSERT_OK(weft_am_inject(ep, 0, "x", 1, WEFT_MORE));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == 1; }));
}

TEST_P(AnyPath, AMessageWithoutAHandlerIsLoggedAndTheRestGoOn)
{
    LogCapture log;
    ASSERT_OK(inject(ep, 99, "lost", 4));
    establish();
    EXPECT_HAS(log.text(), "sent 4 bytes to id 99, which has no handler");
}

TEST_P(AnyPath, BadSendsAreRefusedWithTheCause)
{
    establish();
    Bytes data(WEFT_MAX_INJECT + 1);
    Op op;
    EXPECT_EQ(weft_am_inject(ep, 0, data.data(), data.size(), 0), -EMSGSIZE);
    EXPECT_HAS(weft_last_error(), "weft_am_send");
    EXPECT_EQ(weft_am_inject(ep, WEFT_AM_IDS, nullptr, 0, 0), -EINVAL);
    EXPECT_HAS(weft_last_error(), "id 128");
    EXPECT_EQ(weft_am_send(ep, 0, nullptr, 0, 1 << 20, &op), -EINVAL);
    const iovec huge[] = {{nullptr, SIZE_MAX}, {nullptr, 2}};
    EXPECT_EQ(weft_am_sendv(ep, 0, huge, 2, 0, &op), -EMSGSIZE);
    op.done = nullptr;
    EXPECT_EQ(weft_ep_flush(ep, &op), -EINVAL);
    establish();
}

TEST_P(PointToPoint, SendsThatAreDoneArriveThoughTheSenderNeverCallsAgain)
{
    establish();
    a->paused = true;
    size_t count = 0;
    while (count < 1000 && weft_am_inject(ep, 0, &count, sizeof(count), 0) == 0)
        count++;
    EXPECT_GT(count, 1U);
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == count; }));
}

TEST_P(PointToPoint, BothDirectionsMayBeFullAtOnce)
{
    weft_ep_t *back = establish();
    Bytes data = pattern(3000, 1);
    std::list<Op> ops;
    for (int i = 0; i < 3000; i++) {
        for (weft_ep_t *way : {ep, back}) {
            Op &op = ops.emplace_back();
            op.started(i % 5 ? weft_am_send(way, 0, data.data(), data.size(), 0, &op)
                             : weft_ep_flush(way, &op));
        }
    }
    for (Op &op : ops)
        ASSERT_OK(wait(op));
    EXPECT_TRUE(run_until([&] { return a->inbox.size() == 2400 && b->inbox.size() == 2400; }));
}

TEST_P(PointToPoint, AFullEndpointDoesNotHoldUpAnother)
{
    establish();
    fill();
    Node c(GetParam().to.settings());
    weft_ep_t *other = a->connect(c);
    for (int i = 0; i < 500; i++)
        ASSERT_OK(send_and_wait(other, 0, pattern(2000, i)));
    EXPECT_TRUE(run_until([&] { return c.inbox.size() == 500; }));
    b->paused = false;
}

TEST_P(CardPath, ALongBufferIsSentWithoutACopy)
{
    Bytes data = pattern(40000, 1);
    ASSERT_OK(send_and_wait(ep, 0, data));
    EXPECT_EQ(query(ep).zcopy_bytes, confidential() ? 0 : data.size());

    restart({"WEFT_ZCOPY_MIN=off"});
    ASSERT_OK(send_and_wait(ep, 0, data));
    EXPECT_EQ(query(ep).zcopy_bytes, 0U);

    restart({"WEFT_ZCOPY_MIN=1"});
    ASSERT_OK(send_and_wait(ep, 0, pattern(5, 2)));
    EXPECT_EQ(query(ep).zcopy_bytes, confidential() ? 0U : 5U);
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    EXPECT_EQ(b->inbox[0].data, pattern(5, 2));
}

TEST_P(CardPath, TheSmallestQueuesStillCarryEverything)
{
    restart({"WEFT_RC_WINDOW=4", "WEFT_RC_TX_DEPTH=16", "WEFT_RC_RX_BUFFERS=16",
             "WEFT_RC_TX_BUFFERS=8"});
    Bytes data = pattern(12000, 1);
    std::list<Op> ops;
    for (int i = 0; i < 12; i++) { // more windows than the receiver has buffers for
        weft_ep_t *way = a->connect(*b);
        for (size_t size = 0; size < data.size(); size += 400) {
            Op &op = ops.emplace_back();
            op.started(weft_am_send(way, 0, data.data(), size, 0, &op));
        }
    }
    for (Op &op : ops)
        ASSERT_OK(wait(op));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == ops.size(); }));
    std::map<weft_ep_t *, size_t> turns;
    for (const Message &message : b->inbox)
        ASSERT_TRUE(message.data == pattern(400 * turns[message.from]++, 1));
}

// A transport may keep the sends of a burst open, to batch them.
TEST_P(PointToPoint, ABurstOfSendsArrivesWithoutProgressAtItsSenderAndEndsBeforeAFlush)
{
    establish();
    Op ops[20], all;
    a->paused = true;
    for (Op &op : ops)
        op.started(weft_am_send(ep, 0, "x", 1, 0, &op));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == std::size(ops); }));
    a->paused = false;
    for (Op &op : ops)
        ASSERT_OK(wait(op));
    for (Op &op : ops)
        op.started(weft_am_send(ep, 0, "x", 1, 0, &op));
    all.then = [&] { EXPECT_TRUE(ops[std::size(ops) - 1].finished); };
    EXPECT_OK(wait(all.started(weft_ep_flush(ep, &all))));
    for (Op &op : ops)
        EXPECT_OK(op.status);
}
