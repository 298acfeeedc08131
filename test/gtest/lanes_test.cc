// Striping and failover, on the two cards of lanes.sh. test/outage has the random cases, and tcp.
#include "card.h"
#include "core/ep/ep.h"
#include "tags.h"

namespace
{

constexpr size_t long_length = 3000017;

class Lanes : public testing::TestWithParam<const char *>
{
protected:
    std::unique_ptr<Node> a, b;
    weft_ep_t *ep = nullptr, *back = nullptr;
    uint64_t sent = 0, checked = 0;
    LogCapture log;

    void start(const std::string &devices, const Settings &more = {})
    {
        std::string transports = GetParam();
        transports += devices.find("lo") == std::string::npos ? "" : ",tcp";
        Settings settings = Transport{transports, devices, 0, 0, 0}.settings(more);
        a = std::make_unique<Node>(settings);
        b = std::make_unique<Node>(settings);
        ep = a->connect(*b);
        ASSERT_OK(send_and_wait(ep, 0, {}));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        back = b->inbox[0].from;
        b->inbox.clear();
    }

    void TearDown() override
    {
        model::inject("clear");
        EXPECT_TRUE(a->failures.empty()) << a->failures[0].why;
    }

    // Each length is in a different place at the sender: a queue entry, a buffer, or the caller's.
    static Bytes message(uint64_t number)
    {
        static const size_t lengths[] = {0, 8, 200, 4000, 30000};
        return pattern(lengths[number % 5], number);
    }

    void send_some(int count)
    {
        for (; count; count--) {
            Bytes &data = buffers_.emplace_back(message(sent++));
            Op &op = ops_.emplace_back();
            op.then = [&data] { std::fill(data.begin(), data.end(), 0xdd); };
            ASSERT_GE(op.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &op)).status, 0);
        }
    }

    void expect_all()
    {
        ASSERT_TRUE(run_until([&] { return checked + b->inbox.size() >= sent; }));
        for (; !b->inbox.empty(); b->inbox.pop_front())
            ASSERT_TRUE(b->inbox[0].data == message(checked++)) << checked;
        for (Op &op : ops_)
            ASSERT_OK(wait(op));
        EXPECT_EQ(checked, sent);
    }

    weft_lane_info_t lane(const std::string &device) const
    {
        weft_ep_info_t info = query(ep);
        for (size_t i = 0; i < info.lane_count; i++)
            if (std::string(info.lanes[i].device).rfind(device, 0) == 0)
                return info.lanes[i];
        return {"", "", "missing", 0};
    }

    // Keeps sending until short messages take this device.
    bool moves_to(const std::string &device)
    {
        return run_until([&] {
            send_some(b->inbox.size() + checked == sent);
            run_for(20ms);
            return std::string(lane(device).state) == "ordered";
        });
    }

private:
    std::deque<Bytes> buffers_;
    std::deque<Op> ops_;
};

} // namespace

INSTANTIATE_TEST_SUITE_P(, Lanes,
                         testing::ValuesIn(getenv("TEST_LANES")
                                               ? std::vector<const char *>{"rc_mlx5", "rc_verbs"}
                                               : std::vector<const char *>{}),
                         [](const auto &each) { return each.param; });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Lanes);

TEST_P(Lanes, EachKindOfLongTransferUsesBothCardsAndShortOnesOpenNoLane)
{
    start("mlx5_0,mlx5_1");
    Region region(*b, ep, long_length);
    Growth qps{"qps"};
    send_some(50);
    expect_all();
    EXPECT_EQ(qps(), 0);
    EXPECT_STREQ(lane("mlx5_1").state, "spare");

    Bytes data = pattern(long_length, 1), got(long_length);
    const std::function<bool()> kinds[] = {
        [&] { return !put(ep, data, region.address, region.rkey) && region.bytes() == data; },
        [&] { return !get(ep, got, region.address, region.rkey) && got == data; },
        [&] {
            Recv recv(b.get(), {nullptr, 1, exact}, long_length - 9);
            Send send(ep, 1, data);
            return wait(recv) == -EMSGSIZE && !wait(send) &&
                   std::equal(recv.data.begin(), recv.data.end(), data.begin());
        },
        [&] {
            b->inbox.clear();
            return !send_and_wait(ep, 0, data) && run_until([&] { return !b->inbox.empty(); }) &&
                   b->inbox[0].data == data;
        },
    };
    for (const auto &transfer : kinds) {
        uint64_t before[] = {lane("mlx5_0").bytes, lane("mlx5_1").bytes};
        EXPECT_TRUE(run_until([&] {
            EXPECT_TRUE(transfer()) << &transfer - kinds;
            return lane("mlx5_0").bytes > before[0] + 10000 && lane("mlx5_1").bytes > before[1];
        }));
    }
    EXPECT_STREQ(lane("mlx5_1").state, "striping");
    EXPECT_EQ(query(ep).failovers, 0U);
}

TEST_P(Lanes, OneLaneOrOneDeviceLeavesTheOtherCardAlone)
{
    for (const char *setting : {"WEFT_MAX_LANES=1", "WEFT_NET_DEVICES=mlx5_0"}) {
        start("mlx5_0,mlx5_1", {setting});
        Growth qps{"qps"};
        ASSERT_OK(send_and_wait(ep, 0, pattern(long_length, 1)));
        EXPECT_EQ(query(ep).lane_count, 1U);
        EXPECT_EQ(qps(), 0);
    }
}

TEST_P(Lanes, AFenceOrdersStripedPutsAndShortOnes)
{
    start("mlx5_0,mlx5_1");
    Region region(*b, ep, long_length);
    Bytes first = pattern(long_length, 1), second = pattern(100, 2);
    for (int round = 0; round < 6; round++) {
        const Bytes &earlier = round % 2 ? first : second, &later = round % 2 ? second : first;
        Op ops[2];
        ops[0].started(weft_put(ep, earlier.data(), earlier.size(),
                                region.address + long_length - earlier.size(), region.rkey, 0,
                                ops));
        ASSERT_OK(weft_ep_fence(ep));
        ops[1].started(weft_put(ep, later.data(), later.size(),
                                region.address + long_length - later.size(), region.rkey, 0,
                                ops + 1));
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(region.bytes(long_length - later.size()) == later);
        EXPECT_OK(wait(ops[0]) | wait(ops[1]));
    }
}

TEST_P(Lanes, MessagesMoveToTheOtherCardAndBackAgain)
{
    start("mlx5_0,mlx5_1");
    send_some(23);
    model::inject("mlx5_0", "port-down");
    send_some(40);
    expect_all();
    EXPECT_STREQ(lane("mlx5_1").state, "ordered");
    EXPECT_EQ(query(ep).failovers, 1U);
    EXPECT_EQ(query(back).failovers, 1U);
    EXPECT_HAS(log.text(), "on mlx5_0:1 is replaced by one over");

    model::inject("mlx5_0", "port-up");
    ASSERT_TRUE(moves_to("mlx5_0"));
    expect_all();
    EXPECT_EQ(query(ep).failovers, 1U);
}

TEST_P(Lanes, AnIdleEndpointFreesItsBondAndStillFailsOver)
{
    start("mlx5_0,mlx5_1");
    // A machine that stalls a peer for long makes it probe, and such a bond stays.
    auto idle = [&] { return (!ep->bond && !back->bond) || a->worker->ep_count > 1; };
    send_some(9);
    expect_all();
    ASSERT_TRUE(run_until(idle));
    model::inject("mlx5_0", "port-down");
    send_some(40);
    expect_all();
    EXPECT_STREQ(lane("mlx5_1").state, "ordered");
}

TEST_P(Lanes, TheSideThatAcceptedMovesToTcpWithItsUnfinishedPutsAndGets)
{
    start("mlx5_0,lo");
    Region region(*a, back, 200000);
    Bytes data = pattern(100000, 1), few = pattern(300, 2), got(100000);
    ASSERT_OK(get(back, got, region.address + 100000, region.rkey));
    model::inject("port-down");
    Op ops[3];
    ops[0].started(weft_put(back, data.data(), data.size(), region.address, region.rkey, 0, ops));
    ASSERT_OK(weft_ep_fence(back));
    ASSERT_OK(weft_put_inject(back, Bytes(few).data(), few.size(), region.address, region.rkey, 0));
    ASSERT_OK(weft_ep_fence(back));
    ops[1].started(weft_get(back, got.data(), got.size(), region.address, region.rkey, 0, ops + 1));
    ops[2].started(weft_ep_flush(back, ops + 2));
    for (Op &op : ops)
        EXPECT_OK(wait(op));
    std::copy(few.begin(), few.end(), data.begin());
    EXPECT_TRUE(got == data && region.bytes(0, data.size()) == data);
    EXPECT_STREQ(query(back).transport, "tcp");
}

TEST_P(Lanes, AnAtomicOfUnknownFateFailsAloneAndLaterOnesGoOnWithoutTheirCard)
{
    start("mlx5_0,mlx5_1");
    Region region(*b, ep, 8);
    const weft_atomic_t add = {WEFT_ATOMIC_ADD, 8, 1, 0};
    uint64_t first, old;
    ASSERT_OK(fetch(ep, add, &first, region.address, region.rkey));
    model::inject("mlx5_0", "port-down");
    EXPECT_EQ(fetch(ep, add, &old, region.address, region.rkey), -ECONNABORTED);
    EXPECT_HAS(weft_last_error(), "may or may not have taken effect");
    for (uint64_t count = 1; count < 4; count++) {
        ASSERT_OK(fetch(ep, add, &old, region.address, region.rkey));
        EXPECT_EQ(old, first + count);
    }
}

TEST_P(Lanes, AFailedQueuePairIsReplacedOnItsOwnCard)
{
    start("mlx5_0");
    for (uint64_t round = 1; round <= 6; round++) {
        b->paused = round % 2;
        send_some(33);
        model::inject("qp-fatal=" + std::to_string(query(round % 3 ? ep : back).qp_num));
        send_some(7);
        b->paused = false;
        expect_all();
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(run_until([&] { return query(ep).failovers == round; }));
    }
}

TEST_P(Lanes, AMoveOutlivesASecondFaultThatLosesTheAnswerToItsProbe)
{
    start("mlx5_0");
    auto run_only = [&](Node &node) {
        a->paused = b->paused = true;
        node.paused = false;
        run_for(50ms);
    };
    b->paused = true;
    model::inject("qp-fatal=" + std::to_string(query(ep).qp_num));
    send_some(5);
    ASSERT_TRUE(run_until([&] { return query(ep).qp_num == 0; }));
    run_only(*a); // it asks for the probe's link,
    run_only(*b); // gets it,
    run_only(*a); // and sends its HELLO
    model::inject("retry-exceeded");
    run_only(*b);
    run_for(150ms);
    run_only(*a);
    model::inject("clear");
    b->paused = false;
    ASSERT_TRUE(a->failures.empty()) << a->failures[0].why;
    expect_all();
}

TEST_P(Lanes, ALongTransferOutlivesOneOfItsLanes)
{
    start("mlx5_0,mlx5_1");
    Region region(*b, ep, long_length);
    ASSERT_TRUE(run_until([&] {
        return put(ep, pattern(long_length, 1), region.address, region.rkey) ||
               lane("mlx5_1").bytes;
    }));
    model::inject("mlx5_1", "port-down");
    for (uint64_t seed = 2; !query(ep).failovers; seed++) {
        ASSERT_OK(put(ep, pattern(long_length, seed), region.address, region.rkey));
        ASSERT_TRUE(region.bytes() == pattern(long_length, seed));
    }
    EXPECT_HAS(log.text(), "the lane on mlx5_1:1 has failed");
    EXPECT_STREQ(lane("mlx5_0").state, "ordered");

    model::inject("mlx5_1", "port-up");
    uint64_t before = lane("mlx5_1").bytes;
    EXPECT_TRUE(run_until([&] {
        return put(ep, pattern(long_length, 0), region.address, region.rkey) ||
               lane("mlx5_1").bytes > before;
    }));
    EXPECT_TRUE(region.untouched());
}

TEST_P(Lanes, AReleasedKeyFailsOnlyItsStripedOperation)
{
    start("mlx5_0,mlx5_1");
    Region gone(*b, ep, long_length), kept(*b, ep, long_length);
    Bytes data(long_length);
    ASSERT_OK(get(ep, data, gone.address, gone.rkey));
    gone.release();
    EXPECT_EQ(get(ep, data, gone.address, gone.rkey), -ENOKEY);
    EXPECT_EQ(put(ep, data, gone.address, gone.rkey), -ENOKEY);
    ASSERT_OK(get(ep, data, kept.address, kept.rkey));
    EXPECT_TRUE(data == kept.bytes() && gone.untouched());
}

TEST_P(Lanes, AStripedGetEndsAtItsDeadlineAndOthersGoOn)
{
    start("mlx5_0,mlx5_1");
    Region region(*b, ep, 8 * long_length);
    const Bytes mark(region.length, 0xdd);
    // At first no bulk lane is open, and later the get has chunks on them.
    for (int round = 0; round < 3; round++) {
        Bytes late(region.length), other(long_length);
        Op ops[2];
        b->paused = true;
        ops[0].started(weft_get(ep, late.data(), late.size(), region.address, region.rkey, 0, ops));
        ops[1].started(
            weft_get(ep, other.data(), other.size(), region.address, region.rkey, 0, ops + 1));
        EXPECT_EQ(weft_op_cancel(ops), -EBUSY);
        ASSERT_OK(weft_op_deadline(ops, 0));
        EXPECT_EQ(wait(ops[0]), -ETIMEDOUT);
        std::copy(mark.begin(), mark.end(), late.begin());
        b->paused = false;
        ASSERT_OK(wait(ops[1]));
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(other == region.bytes(0, other.size()) && late == mark);
    }
    EXPECT_EQ(query(ep).failovers, 0U);
}

TEST_P(Lanes, APeerThatIsOnlyBusyCausesNoFailover)
{
    start("mlx5_0,mlx5_1,lo");
    b->paused = true;
    send_some(20);
    run_for(2s);
    b->paused = false;
    expect_all();
    run_for(700ms);
    EXPECT_EQ(query(ep).failovers, 0U);
}

TEST_P(Lanes, AForcedCloseInTheMiddleOfAMoveEndsEveryOperation)
{
    start("mlx5_0");
    Region region(*b, ep, 100000);
    Bytes got(region.length);
    ASSERT_OK(get(ep, got, region.address, region.rkey));
    b->paused = true;
    model::inject("retry-exceeded");
    Op ops[2];
    ops[0].started(weft_get(ep, got.data(), got.size(), region.address, region.rkey, 0, ops));
    ops[1].started(weft_ep_flush(ep, ops + 1));
    ASSERT_TRUE(run_until([&] { return query(ep).qp_num == 0; }));
    ASSERT_OK(close_and_wait(ep, WEFT_CLOSE_FORCE));
    for (const Op &op : ops)
        EXPECT_TRUE(op.calls == 1 && op.status == -ECANCELED) << op.status;
}
