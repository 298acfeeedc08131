// dc_mlx5, the choice between RC and DC, and the heartbeats of a large job, on the cards of dc.sh.
#include <list>
#include <map>

#include "card.h"
#include "core/ep/ep.h"
#include "rc_iface.h"
#include "tags.h"

namespace
{

enum Card { infiniband, roce, no_dc, no_dc_paging, small_mtu };

Settings on(Card card, const std::string &names, const Settings &more = {})
{
    return Transport{names, "mlx5_" + std::to_string(card), 0, 0, 0}.settings(more);
}

weft_ep_t *open_ep(Node &from, Node &to)
{
    weft_ep_t *ep = from.connect(to);
    size_t before = to.inbox.size();
    EXPECT_OK(send_and_wait(ep, 0, {}));
    EXPECT_TRUE(run_until([&] { return to.inbox.size() > before; }));
    to.inbox.pop_back();
    return ep;
}

std::string why_not_dc(const Node &node)
{
    auto info = sized<weft_transport_info_t>();
    for (size_t i = 0; weft_transport_query(node.context, i, &info) == 0; i++)
        if (!info.usable && info.transport == std::string("dc_mlx5") &&
            !strstr(info.why, "WEFT_NET_DEVICES"))
            return info.why;
    return "it is usable";
}

class Dc : public testing::TestWithParam<Card>
{
    Growth misuses_{"misuses"};

protected:
    static Settings dc(const Settings &more = {}) { return on(GetParam(), "dc_mlx5", more); }
    static Settings both(const Settings &more = {}) { return on(GetParam(), "rc,dc_mlx5", more); }

    void TearDown() override
    {
        model::inject("clear");
        EXPECT_EQ(misuses_(), 0);
        EXPECT_EQ(model::stat("qps"), 0);
    }
};

class DcChoice : public Dc
{
};

class DcCrowd : public Dc
{
};

std::vector<Card> if_present(const std::vector<Card> &cards)
{
    return getenv("TEST_DC") ? cards : std::vector<Card>();
}

std::string link_name(const testing::TestParamInfo<Card> &info)
{
    return info.param == roce ? "roce" : "infiniband";
}

} // namespace

INSTANTIATE_TEST_SUITE_P(, Dc, testing::ValuesIn(if_present({infiniband, roce})), link_name);
INSTANTIATE_TEST_SUITE_P(, DcChoice, testing::ValuesIn(if_present({infiniband})), link_name);
INSTANTIATE_TEST_SUITE_P(, DcCrowd, testing::ValuesIn(if_present({infiniband})), link_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Dc);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DcChoice);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DcCrowd);

TEST_P(Dc, EndpointsThatTakeTurnsKeepTheirOrderAndNeedNoQueuesOfTheirOwn)
{
    const size_t lengths[] = {8, 28, 29, 60, 61, 172, 173, 8, 8, 8, 5000, 0, 20000}, rounds = 130;
    Node a(dc({"WEFT_DC_INITIATORS=2"})), b(dc({"WEFT_DC_INITIATORS=1"}));
    Growth qps{"qps"};
    std::vector<weft_ep_t *> eps;
    std::list<std::pair<Bytes, Op>> sends;
    for (uint32_t id = 0; id < Node::recorded_ids; id++)
        eps.push_back(open_ep(a, b));
    for (size_t i = 0; i < rounds; i++) {
        for (uint32_t id = 0; id < eps.size(); id++) {
            auto &[data, op] = sends.emplace_back();
            data = pattern(lengths[i % std::size(lengths)], i + id);
            op.started(weft_am_send(eps[id], id, data.data(), data.size(), 0, &op));
        }
    }
    ASSERT_TRUE(run_until([&] { return b.inbox.size() == sends.size(); }));
    std::map<uint32_t, size_t> counts;
    for (const Message &message : b.inbox) {
        size_t i = counts[message.id]++;
        ASSERT_TRUE(message.data == pattern(lengths[i % std::size(lengths)], i + message.id));
    }
    for (auto &send : sends)
        EXPECT_OK(wait(send.second));
    EXPECT_EQ(qps(), 3);
}

// Those are the buffers that a locked-memory limit of 8 MiB leaves.
TEST_P(DcChoice, BurstsOf64ThatAreEachAnsweredNeverWaitForCreditAmong128Buffers)
{
    for (const char *budget : {"WEFT_RC_BUDGET=0", "WEFT_RC_BUDGET=1"}) {
        const Settings settings = both({"WEFT_RC_RX_BUFFERS=128", budget});
        Node a(settings), b(settings);
        weft_ep_t *ep = open_ep(a, b);
        for (size_t burst = 1; burst <= 6; burst++) {
            for (int i = 0; i < 64; i++)
                ASSERT_OK(weft_am_inject(ep, 0, &burst, sizeof(burst), 0));
            ASSERT_TRUE(run_until([&] { return b.inbox.size() == 64 * burst; }));
            ASSERT_OK(send_and_wait(b.inbox[0].from, 0, {}));
            ASSERT_TRUE(run_until([&] { return a.inbox.size() == burst; }));
        }
    }
}

TEST_P(Dc, AnEndpointThatNeverPausesLetsAnotherHaveItsTurn)
{
    Node a(dc({"WEFT_DC_INITIATORS=1"})), b(dc());
    weft_ep_t *quiet = open_ep(a, b), *busy = open_ep(a, b);
    bool heard = false;
    b.on_message = [&](const Message &message) { heard |= message.id == 1; };
    auto flood = [&] {
        while (weft_am_inject(busy, 0, "flood", 5, 0) == 0)
            continue;
        return heard;
    };
    flood();
    Op op;
    op.started(weft_am_send(quiet, 1, "x", 1, 0, &op));
    EXPECT_TRUE(run_until(flood));
    EXPECT_OK(wait(op));
}

TEST_P(Dc, ARefusedKeyFailsOneOperationAndItsInitiatorServesTheOthers)
{
    Node a(dc({"WEFT_DC_INITIATORS=1"})), b(dc());
    weft_ep_t *good = open_ep(a, b);
    Region kept(b, good, 64);
    for (size_t round = 1; round <= 2; round++) {
        weft_ep_t *bad = open_ep(a, b);
        Region released(b, bad, 64);
        Bytes data(64);
        released.release();
        Op refused, behind;
        refused.started(
            weft_get(bad, data.data(), data.size(), released.address, released.rkey, 0, &refused));
        behind.started(weft_am_send(good, 1, "x", 1, 0, &behind));
        EXPECT_EQ(wait(refused), -ENOKEY);
        EXPECT_OK(wait(behind));
        ASSERT_OK(get(good, data, kept.address, kept.rkey));
        EXPECT_EQ(data, kept.bytes());
        EXPECT_OK(send_and_wait(bad, 1, data) | flush(bad));
        EXPECT_EQ(query(bad).failovers, 1U);
        EXPECT_EQ(query(good).failovers, 0U);
    }
}

TEST_P(Dc, AForcedCloseFreesAStuckInitiatorAndLetsNothingLandLate)
{
    Node a(dc({"WEFT_DC_INITIATORS=1", "WEFT_CLOSE_TIMEOUT=20ms"})), b(dc());
    weft_ep_t *other = open_ep(a, b), *stuck = open_ep(a, b);
    Region region(b, stuck, 64);
    Bytes data(64);
    ASSERT_OK(get(stuck, data, region.address, region.rkey));
    model::inject("rnr=1000000000");
    ASSERT_OK(inject(stuck, 0, "x", 1));
    Op written;
    data.assign(64, 1);
    written.started(
        weft_put(stuck, data.data(), data.size(), region.address, region.rkey, 0, &written));
    close_and_wait(stuck, WEFT_CLOSE_FORCE);
    EXPECT_TRUE(written.finished);
    model::inject("clear");
    ASSERT_OK(send_and_wait(other, 1, {}));
    ASSERT_TRUE(run_until([&] { return !b.inbox.empty(); }));
    EXPECT_EQ(b.inbox[0].id, 1U);
    EXPECT_TRUE(region.untouched());
}

TEST_P(DcChoice, AWorkerGivesRcToItsFirstPeersAndSaysWhyTheRestHaveDc)
{
    LogCapture log;
    Node a(both({"WEFT_RC_BUDGET=2"})), b(both());
    weft_ep_t *unused = a.connect(b), *first = open_ep(a, b), *second = open_ep(a, b);
    ASSERT_OK(send_and_wait(unused, 0, {}));
    EXPECT_STREQ(query(first).transport, "rc_mlx5");
    EXPECT_STREQ(query(second).transport, "rc_mlx5");
    EXPECT_STREQ(query(unused).transport, "dc_mlx5");
    EXPECT_HAS(query(unused).why, "WEFT_RC_BUDGET, which here is 2");
    ASSERT_OK(close_and_wait(first));
    EXPECT_STREQ(query(open_ep(a, b)).transport, "rc_mlx5");
    EXPECT_EQ(log.text(), "");
}

TEST_P(DcChoice, AWorkerThatManyCallKeepsToItsOwnBudget)
{
    LogCapture log;
    Node hub(both({"WEFT_RC_BUDGET=1"})), first(both()), second(both());
    EXPECT_STREQ(query(open_ep(first, hub)).transport, "rc_mlx5");
    weft_ep_t *ep = open_ep(second, hub);
    EXPECT_STREQ(query(ep).transport, "dc_mlx5");
    EXPECT_HAS(query(ep).why, "WEFT_RC_BUDGET");
    EXPECT_EQ(log.text(), "");
}

TEST_P(DcChoice, APeerThatDcDoesNotReachGetsRcPastTheBudget)
{
    const Settings none = {"WEFT_RC_BUDGET=0"};
    for (Card card : {no_dc, small_mtu}) {
        Node a(on(infiniband, "all", none)), b(on(card, "rc,dc_mlx5", none));
        EXPECT_STREQ(query(open_ep(a, b)).transport, "rc_mlx5");
        EXPECT_STREQ(query(open_ep(b, a)).transport, "rc_mlx5");
    }
}

TEST_P(DcChoice, ACardWithoutDcSaysHowManyPeersItAllows)
{
    EXPECT_HAS(why_not_dc(Node(on(no_dc, "all"))), "has no DC. So each peer takes a queue pair");
    EXPECT_HAS(why_not_dc(Node(on(no_dc_paging, "all"))), "set WEFT_MLX5_ODP=off");
    EXPECT_EQ(why_not_dc(Node(on(no_dc_paging, "all", {"WEFT_MLX5_ODP=off"}))), "it is usable");
}

// The test runs the rounds itself. Failover is off, as its timer would add traffic between them.
TEST_P(DcCrowd, IdlePeersArePingedInTurnAndAwaitedOnesInEachRound)
{
    const size_t count = 300, quota = 128;
    const Settings settings = dc({"WEFT_RC_RX_BUFFERS=16", "WEFT_PEER_TIMEOUT=24h",
                                  "WEFT_CLOSE_TIMEOUT=1ms", "WEFT_MAX_LANES=1"});
    Node hub(settings);
    std::list<Node> leaves;
    std::vector<weft_ep_t *> eps;
    for (size_t i = 0; i < count; i++) {
        Node &leaf = leaves.emplace_back(settings, hub.context);
        eps.push_back(open_ep(hub, leaf));
        leaf.paused = true;
    }
    auto round = [&](Node &node, weft_ep_t *ep) {
        size_t pings = beat_round(ep->lane.link);
        EXPECT_TRUE(all_have_answered(ep->lane.link));
        while (weft_progress(node.worker))
            continue;
        return pings;
    };
    auto rounds_with_a_ping = [&](weft_ep_t *ep) {
        size_t pinged = 0;
        for (int i = 0; i < 6; i++) {
            uint64_t before = last_heard(ep->lane.link);
            EXPECT_LE(round(hub, ep), quota + 2); // and the two awaited
            pinged += last_heard(ep->lane.link) != before;
        }
        return pinged;
    };
    for (int i = 0; i < 3; i++)
        round(hub, eps[0]);
    size_t idle = rounds_with_a_ping(eps[0]);
    EXPECT_GE(idle, 1U);
    EXPECT_LE(idle, 3U);

    Recv named(&hub, {eps[0], 1, exact}, 8);
    EXPECT_GE(rounds_with_a_ping(eps[0]), 5U);
    Send unmatched(eps[1], 1, {}, WEFT_SYNC);
    EXPECT_GE(rounds_with_a_ping(eps[1]), 5U);

    // A leaf has one peer, and yet pings it only in every other round.
    Node &leaf = leaves.back();
    leaf.paused = false;
    ASSERT_OK(send_and_wait(eps.back(), 0, {}));
    ASSERT_TRUE(run_until([&] { return !leaf.inbox.empty(); }));
    size_t pings = 0;
    for (int i = 0; i < 12; i++)
        pings += round(leaf, leaf.inbox[0].from);
    EXPECT_GE(pings, 2U);
    EXPECT_LE(pings, 6U);

    for (weft_ep_t *ep : {eps[0], eps[1]})
        close_and_wait(ep, WEFT_CLOSE_FORCE);
    EXPECT_NE(wait(named), 0);
    EXPECT_NE(wait(unmatched), 0);
}
