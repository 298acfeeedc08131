// The RDMA transports on the cards of systems.sh, which behave as some real systems do.
#include <poll.h>

#include <list>

#include <weft/mlx5.h>

#include "card.h"
#include "core/proto/rkey.h"
#include "rc_iface.h"

namespace
{

enum Card { little_inline, large_pages, relaxed, huge_umems, bond, class_160, keys_a, keys_b };

class Systems : public testing::TestWithParam<const char *>
{
    Growth misuses_{"misuses"};

protected:
    std::unique_ptr<Node> a, b;
    weft_ep_t *ep = nullptr;

    static Settings on(Card card, const Settings &more = {})
    {
        return Transport{GetParam(), "mlx5_" + std::to_string(card), 0, 0, 0}.settings(more);
    }

    void pair(const Settings &from, const Settings &to)
    {
        a.reset();
        b.reset();
        a = std::make_unique<Node>(from);
        b = std::make_unique<Node>(to);
        ep = a->connect(*b);
        carry(ep);
    }

    void pair(const Settings &both) { pair(both, both); }

    void carry(weft_ep_t *way)
    {
        for (size_t length : {8, 96, 97, 220, 221, 20000, 300000}) {
            Bytes data = pattern(length, length);
            ASSERT_OK(send_and_wait(way, 0, data));
            ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
            EXPECT_TRUE(b->inbox[0].data == data) << length;
            b->inbox.clear();
        }
    }

    // Why a worker does not open.
    static std::string refusal(const Settings &settings)
    {
        try {
            Node node(settings);
            node.address();
        } catch (const std::runtime_error &error) {
            return error.what();
        }
        return "it opens";
    }

    void TearDown() override
    {
        a.reset();
        b.reset();
        model::inject("clear");
        EXPECT_EQ(misuses_(), 0);
        EXPECT_EQ(model::stat("contexts"), 0);
    }
};

class DevxSystems : public Systems
{
};

std::vector<const char *> if_present(const std::vector<const char *> &names)
{
    return getenv("TEST_SYSTEMS") ? names : std::vector<const char *>();
}

std::string transport_name(const testing::TestParamInfo<const char *> &info)
{
    return info.param;
}

} // namespace

INSTANTIATE_TEST_SUITE_P(, Systems,
                         testing::ValuesIn(if_present({"rc_mlx5", "rc_verbs", "dc_mlx5", "xrc"})),
                         transport_name);
INSTANTIATE_TEST_SUITE_P(, DevxSystems, testing::ValuesIn(if_present({"rc_mlx5"})), transport_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Systems);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(DevxSystems);

TEST_P(Systems, ACardThatRefusesInlineDataWithoutSayingWhyIsAskedForLess)
{
    pair(on(little_inline, {"WEFT_MLX5_DEVX=off"}));
}

TEST_P(Systems, ACardThatInsistsOnRelaxedOrderingGetsItForAllMemory)
{
    for (const char *setting : {"WEFT_IB_RELAXED_ORDERING=on", "WEFT_IB_RELAXED_ORDERING=off"}) {
        pair(on(relaxed, {setting}));
        Region word(*b, ep, 8);
        memset(word.data, 0, 8);
        Growth atomics{"atomics"};
        uint64_t old = 1;
        ASSERT_OK(fetch(ep, {WEFT_ATOMIC_ADD, 8, 1, 0}, &old, word.address, word.rkey));
        EXPECT_EQ(old, 0U);
        EXPECT_EQ(atomics(), 1);
    }
}

TEST_P(Systems, RoceTrafficTakesTheLosslessClassUnlessAnotherIsSet)
{
    Growth lossy{"lossy_requests"};
    pair(on(bond));
    pair(on(class_160));
    EXPECT_EQ(lossy(), 0);
    pair(on(class_160, {"WEFT_IB_TRAFFIC_CLASS=0"}));
    EXPECT_GT(lossy(), 0);
}

TEST_P(Systems, PortsMeetInAPartitionWhateverItsPlaceInTheirTables)
{
    pair(on(keys_a, {"WEFT_PEER_TIMEOUT=4s"}), on(keys_b));
    EXPECT_HAS(usable_transport(*a).detail, "partition 0x8001");
    pair(on(keys_a, {"WEFT_IB_PKEY=0x8002"}), on(keys_b, {"WEFT_IB_PKEY=2"}));
    pair(on(keys_a, {"WEFT_IB_PKEY_INDEX=1"}), on(keys_b, {"WEFT_IB_PKEY_INDEX=3"}));
}

TEST_P(Systems, APeerThatNoPartitionLeadsToIsRefusedAtOnce)
{
    const std::tuple<const char *, const char *, const char *> cases[] = {
        {"WEFT_IB_PKEY_INDEX=1", "WEFT_IB_PKEY_INDEX=1", "is in partition 0x8001"},
        {"WEFT_IB_PKEY_INDEX=0", "WEFT_IB_PKEY_INDEX=0", "limited members"},
    };
    for (auto [ours, theirs, words] : cases) {
        Node near(on(keys_a, {ours})), far(on(keys_b, {theirs}));
        ASSERT_EQ(near.try_connect(far.address(), &ep), -EHOSTUNREACH);
        EXPECT_HAS(weft_last_error(), words);
    }
    EXPECT_HAS(refusal(on(keys_b, {"WEFT_IB_PKEY=3"})), "WEFT_IB_PKEY");
    EXPECT_HAS(refusal(on(keys_b, {"WEFT_IB_PKEY_INDEX=2"})), "WEFT_IB_PKEY_INDEX");
}

TEST_P(Systems, AllTrafficIsCountedAndOneWorkersConnectionsShareABond)
{
    Growth uncounted{"uncounted_requests"};
    pair(on(bond, {"WEFT_PEER_TIMEOUT=24h"}));
    EXPECT_EQ(uncounted(), 0);
    if (std::string(GetParam()) != "rc_mlx5")
        return; // the kernel gives the others their ports
    weft_ep_t *ways[] = {ep, a->connect(*b)};
    Region words[] = {{*b, ways[0], 8}, {*b, ways[1], 8}};
    carry(ways[1]);
    ASSERT_OK(flush(ways[0]));
    ASSERT_OK(flush(ways[1]));
    Growth second{"second_port_requests"};
    Bytes data(8);
    for (int i = 0; i < 200; i++)
        ASSERT_OK(get(ways[i % 2], data, words[i % 2].address, words[i % 2].rkey));
    EXPECT_NEAR(double(second()), 100, 10); // late datagrams count too
}

// Their answers all go to one receive queue, which drops what it cannot hold.
TEST_P(Systems, PingsGoOutAFewAtATime)
{
    const Settings settings = on(huge_umems, {"WEFT_RC_RX_BUFFERS=16", "WEFT_PEER_TIMEOUT=24h"});
    const size_t count = 40;
    pair(on(huge_umems, {"WEFT_PEER_TIMEOUT=24h"}), settings);
    std::list<Node> others;
    for (size_t i = 1; i < count; i++)
        ASSERT_OK(send_and_wait(a->connect(others.emplace_back(settings, b->context)), 0, {}));
    for (size_t pinged = 0, beats = 0; pinged < count; beats++) {
        size_t batch = beat_once(ep->lane.link);
        ASSERT_LE(batch, 16U);
        ASSERT_LT(beats, 4U);
        pinged += batch;
    }
}

TEST_P(DevxSystems, CongestionOptionsAreUsedIfBothEndsHaveThem)
{
    Growth options{"ece_requests"};
    for (const Settings &plain : {on(class_160), on(bond, {"WEFT_MLX5_DEVX=off"})}) {
        pair(on(bond), plain);
        pair(plain, on(bond));
    }
    EXPECT_EQ(options(), 0);
    pair(on(bond));
    EXPECT_GT(options(), 0);
}

// Each UAR has two registers, so the third worker's lies in the second UAR of the page.
TEST_P(DevxSystems, DoorbellsReachAUarInTheMiddleOfAPage)
{
    const Settings settings = on(large_pages, {"WEFT_MLX5_NO_DBR=on", "WEFT_PEER_TIMEOUT=4s"});
    Node first(settings), second(settings, first.context), third(settings, first.context);
    b = std::make_unique<Node>(settings);
    weft_ep_t *way = third.connect(*b);
    ASSERT_OK(inject(way, 0, "out", 3));
    ASSERT_OK(flush(way));
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    ASSERT_TRUE(run_until([&] { return weft_worker_arm(third.worker) == 0; }));
    third.paused = true;
    Growth events{"cq_events"};
    ASSERT_OK(inject(b->inbox[0].from, 0, "back", 4));
    pollfd sleeper = {weft_worker_fd(third.worker), POLLIN, 0};
    EXPECT_TRUE(run_until([&] { return poll(&sleeper, 1, 0) == 1; }));
    EXPECT_GT(events(), 0);
}

TEST_P(DevxSystems, RingsFitTheirUmemsWhereTheKernelWouldPickHugePages)
{
    pair(on(huge_umems, {"WEFT_MLX5_DEVX=on"}));
    for (int i = 0; i < 5; i++) // so that some share a UMEM
        carry(a->connect(*b));
}

TEST_P(DevxSystems, AWorkerThatIsRefusedAQueueOrAnEventTakesThoseOfVerbs)
{
    for (const char *fault :
         {"refuse-command=0x400", "refuse-command=0x90c", "refuse-command=0x500",
          "refuse-command=0x502", "refuse-event=4", "refuse-event=0x12", "refuse-event=0x13"}) {
        SCOPED_TRACE(fault);
        a.reset();
        b.reset();
        model::inject("clear");
        model::inject(fault);
        pair(on(large_pages));
        EXPECT_EQ(model::stat("devx_objects"), 0);
        EXPECT_NE(query(ep).qp_num, 0U);
        auto ignore = [](void *, const weft_mlx5_qp_report_t *) {};
        EXPECT_EQ(weft_mlx5_qp_query_async(ep, 1, ignore, nullptr), -EOPNOTSUPP);
        EXPECT_HAS(refusal(on(large_pages, {"WEFT_MLX5_DEVX=on"})), "mlx5_1: cannot");
    }
}
