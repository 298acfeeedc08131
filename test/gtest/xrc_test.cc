// What xrc adds: the endpoints to a host's workers share one queue pair, and not each other's fate.
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <list>
#include <map>
#include <set>

#include "card.h"
#include "core/proto/rkey.h"
#include "rc_iface.h"

namespace
{

constexpr uint32_t sink = Peer::sink, echo = Peer::echo;

class Xrc : public PathTest
{
protected:
    static Settings settings(const Settings &more = {}) { return GetParam().to.settings(more); }

    // Returns an endpoint from `a` that has carried a message each way.
    weft_ep_t *meet(const Peer &peer)
    {
        weft_ep_t *to_peer = a->connect(peer.address);
        if (inject(to_peer, echo, nullptr, 0) || !run_until([&] { return !a->inbox.empty(); }))
            throw std::runtime_error(std::string("no connection: ") + weft_last_error());
        a->inbox.clear();
        return to_peer;
    }

    // Sends numbered messages, inline and not, for as long as there is room.
    void pump(weft_ep_t *to, uint32_t id, int most = 64)
    {
        for (int i = 0; i < most; i++) {
            Bytes data = numbered(sent[to]);
            if (weft_am_inject(to, id, data.data(), data.size(), 0))
                return;
            sent[to]++;
        }
    }

    static Bytes numbered(size_t number) { return pattern(8 + number % 5 * 70, number); }

    std::map<weft_ep_t *, size_t> sent;
};

// A word of a node's that starts at 0, and its key on an endpoint.
struct Word : Region {
    Word(Node &owner, weft_ep_t *ep) : Region(owner, ep, 8) { memset(data, 0, 8); }
    uint64_t value() const { return *reinterpret_cast<const uint64_t *>(data); }

    void add(weft_ep_t *ep, Op &op) const
    {
        const weft_atomic_t one = {WEFT_ATOMIC_ADD, 8, 1, 0};
        op.started(weft_atomic(ep, &one, address, rkey, 0, &op));
    }
};

struct TemporaryFile {
    std::string path = "/tmp/weft-xrc-test-XXXXXX";

    TemporaryFile() { close(mkstemp(path.data())); }
    TemporaryFile(const TemporaryFile &) = delete;
    ~TemporaryFile() { unlink(path.c_str()); }
};

std::vector<Path> xrc_paths()
{
    std::vector<Path> paths;
    for (const Transport &transport : transports())
        if (transport.name == "xrc")
            paths.push_back({transport, transport, false});
    return paths;
}

} // namespace

INSTANTIATE_TEST_SUITE_P(, Xrc, testing::ValuesIn(xrc_paths()), path_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Xrc);

TEST_P(Xrc, IsUsedOnlyWhenNamed)
{
    for (const char *choice : {"all", "rc", "^shm", "all,xrc,^xrc"}) {
        Node node({std::string("WEFT_TLS=") + choice});
        auto info = sized<weft_transport_info_t>();
        std::string why;
        for (size_t i = 0; weft_transport_query(node.context, i, &info) == 0; i++)
            if (info.transport == GetParam().from.name && !info.usable)
                why = info.why;
        EXPECT_HAS(why, "only when WEFT_TLS names it") << choice;
    }
}

TEST_P(Xrc, SendQueuePairsGrowWithDomainsAndNotWithPeers)
{
    if (!model::present())
        GTEST_SKIP() << "a real card cannot be asked for its count of queue pairs";
    TemporaryFile other_job;
    std::list<Peer> peers;
    std::set<uint32_t> numbers;
    long before = model::stat("qps");
    auto add = [&](const Settings &more, long domains) {
        numbers.insert(query(meet(peers.emplace_back(settings(more)))).qp_num);
        EXPECT_EQ(long(numbers.size()), domains);
        // Each peer has a datagram queue pair, and the two ends of its own path to `a`. All
        // that `a` sends takes two more for each domain. A receive QP made twice goes again soon.
        long expected = before + 3 * long(peers.size()) + 2 * domains;
        run_until([&] { return model::stat("qps") <= expected; });
        EXPECT_EQ(model::stat("qps"), expected);
    };
    for (int i = 0; i < 6; i++)
        add({}, 1);
    for (int i = 0; i < 2; i++)
        add({"WEFT_XRC_FILE=" + other_job.path}, 2);
    EXPECT_EQ(model::stat("xrcds"), 2);
}

// The first to be killed has made the receive queue pair. Each kill stops the shared one.
TEST_P(Xrc, PeersThatAreKilledInTrafficCostTheOthersNothing)
{
    std::deque<Peer> peers;
    std::deque<weft_ep_t *> eps;
    std::map<weft_ep_t *, size_t> echoed;
    for (int i = 0; i < 4; i++)
        eps.push_back(meet(peers.emplace_back(settings())));
    establish();
    Word word(*b, ep);
    std::deque<Op> additions;
    int replaced = 0;
    a->on_message = [&](const Message &message) {
        EXPECT_TRUE(message.data == numbered(echoed[message.from]++));
    };
    auto traffic = [&] {
        if (additions.size() < 8 || additions[additions.size() - 8].finished)
            word.add(ep, additions.emplace_back());
        for (weft_ep_t *each : eps)
            if (sent[each] < echoed[each] + 12)
                pump(each, echo, 4);
        a->inbox.clear();
    };
    for (size_t kills = 1; kills <= 3; kills++) {
        size_t enough = sent[eps.back()] + 300;
        ASSERT_TRUE(run_until([&] { return traffic(), echoed[eps.back()] > enough; }));
        uint32_t stopped = query(ep).qp_num;
        peers.front().kill();
        if (model::present())
            model::stat("srqs");    // by its answer, the card has seen the death
        pump(eps.front(), sink, 4); // the worker has not, so these go ahead of the others' next
        traffic();
        ASSERT_TRUE(run_until([&] { return traffic(), a->failures.size() >= kills; }));
        EXPECT_EQ(a->failures.back().ep, eps.front());
        EXPECT_EQ(a->failures.back().status, -ECONNRESET) << a->failures.back().why;
        replaced += query(ep).qp_num != stopped;
        peers.pop_front();
        eps.pop_front();
    }
    ASSERT_TRUE(run_until([&] { return echoed[eps.back()] >= sent[eps.back()]; }));
    ASSERT_OK(flush(ep));
    run_for(10ms);
    EXPECT_EQ(echoed[eps.back()], sent[eps.back()]);
    EXPECT_EQ(word.value(), additions.size());
    EXPECT_EQ(a->failures.size(), 3U);
    EXPECT_GT(replaced, 0);
    EXPECT_TRUE(b->failures.empty());
    a->on_message = nullptr;
}

TEST_P(Xrc, TheReceiveQueuePairOutlivesItsMaker)
{
    Peer maker(settings());
    weft_ep_t *first = meet(maker);
    establish();
    uint32_t number = query(ep).qp_num;
    ASSERT_OK(flush(first));
    maker.kill();
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    establish();
    EXPECT_EQ(query(ep).qp_num, number);
}

TEST_P(Xrc, ABadKeyFailsOneEndpointAndWhatFollowedItArrivesOnceWithoutThePeersProgress)
{
    restart({"WEFT_MAX_LANES=1"}); // a failover would wait for the peer
    establish();
    weft_ep_t *guilty = a->connect(*b);
    Word good(*b, ep), bad(*b, guilty);
    std::deque<Op> ops(41);
    Op first;
    bad.add(guilty, first);
    ASSERT_OK(wait(first));
    ASSERT_OK(flush(guilty));
    uint32_t stopped = query(ep).qp_num;
    bad.release();
    b->paused = true;
    for (size_t i = 0; i < ops.size(); i++)
        i == 5 ? bad.add(guilty, ops[i]) : good.add(ep, ops[i]);
    ASSERT_OK(flush(ep));
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_EQ(a->failures[0].ep, guilty);
    EXPECT_EQ(a->failures[0].status, -ENOKEY) << a->failures[0].why;
    EXPECT_EQ(good.value(), ops.size() - 1);
    EXPECT_NE(query(ep).qp_num, stopped);
    EXPECT_EQ(a->failures.size(), 1U);
}

TEST_P(Xrc, ClosingAnEndpointToAStuckPeerFreesTheOthers)
{
    restart({"WEFT_CLOSE_TIMEOUT=600ms"});
    Peer stuck(settings({"WEFT_RC_RX_BUFFERS=16", "WEFT_RC_WINDOW=32"}));
    weft_ep_t *blocking = meet(stuck);
    establish();
    ASSERT_OK(send_and_wait(ep, sink, pattern(8000, 1))); // which takes several packets
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    b->inbox.clear();
    stuck.stop();
    pump(blocking, sink);
    pump(ep, sink);
    run_for(20ms);
    ASSERT_OK(close_and_wait(blocking, WEFT_CLOSE_FORCE));
    ASSERT_OK(flush(ep));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() >= sent[ep]; }));
    run_for(10ms);
    ASSERT_EQ(b->inbox.size(), sent[ep]);
    for (size_t i = 0; i < b->inbox.size(); i++)
        ASSERT_TRUE(b->inbox[i].data == numbered(i));
    EXPECT_TRUE(a->failures.empty());
}

TEST_P(Xrc, AWorkerThatIsBusyDelaysNoNeighbourWhateverItsSenders)
{
    Node busy(settings({"WEFT_RC_RX_BUFFERS=16"}));
    std::vector<weft_ep_t *> ways;
    for (int i = 0; i < 12; i++) // whose windows together are six times its buffers
        ASSERT_OK(send_and_wait(ways.emplace_back(a->connect(busy)), sink, {}));
    establish();
    ASSERT_TRUE(run_until([&] { return busy.inbox.size() == ways.size(); }));
    busy.inbox.clear();
    busy.paused = true;
    size_t total = 0;
    for (weft_ep_t *way : ways) {
        ASSERT_TRUE(run_until([&] { return pump(way, sink, 1), sent[way] >= 6; }));
        total += sent[way];
    }
    ASSERT_OK(inject(ep, sink, "x", 1));
    a->paused = true; // so it is the card alone that must bring them all
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    busy.paused = false;
    ASSERT_TRUE(run_until([&] { return busy.inbox.size() == total; }));
    std::map<weft_ep_t *, size_t> next;
    for (const Message &message : busy.inbox)
        ASSERT_TRUE(message.data == numbered(next[message.from]++));
}

// Together they have more requests waiting than the shared queue pair holds.
TEST_P(Xrc, ProcessesThatAreStoppedAreSetAsideAndLoseNothing)
{
    restart({"WEFT_PEER_TIMEOUT=24h", "WEFT_RC_TX_DEPTH=16"});
    std::list<Peer> peers;
    weft_ep_t *ways[3];
    for (weft_ep_t *&way : ways)
        way = meet(peers.emplace_back(
            settings({"WEFT_RC_RX_BUFFERS=16", "WEFT_RC_WINDOW=64", "WEFT_PEER_TIMEOUT=24h"})));
    establish();
    for (const Peer &peer : peers)
        peer.stop();
    auto pump_all = [&] {
        size_t total = 0;
        for (weft_ep_t *way : ways) {
            pump(way, echo, 1);
            total += sent[way];
        }
        return total;
    };
    ASSERT_TRUE(run_until([&] { return pump_all() > 3 * 15; }));
    for (int i = 0; i < 100; i++)
        ASSERT_OK(inject(ep, sink, &i, sizeof(i)));
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == 100; }));
    size_t total = 0;
    for (weft_ep_t *way : ways)
        total += sent[way];
    for (const Peer &peer : peers)
        kill(peer.pid, SIGCONT);
    ASSERT_TRUE(run_until([&] { return a->inbox.size() == total || !a->failures.empty(); }));
    ASSERT_TRUE(a->failures.empty()) << a->failures[0].why;
    std::map<weft_ep_t *, size_t> next;
    for (const Message &message : a->inbox)
        ASSERT_TRUE(message.data == numbered(next[message.from]++));
}

TEST_P(Xrc, RequestsThatWereOnTheirWayWhenACloseTimedOutAreDoneOnce)
{
    if (!model::present())
        GTEST_SKIP() << "a real card cannot be told to hold its completions back";
    restart({"WEFT_CLOSE_TIMEOUT=20ms"});
    establish();
    weft_ep_t *doomed = a->connect(*b);
    Word word(*b, ep);
    std::deque<Op> additions;
    word.add(ep, additions.emplace_back());
    ASSERT_OK(send_and_wait(doomed, sink, {}));
    ASSERT_OK(flush(doomed));
    ASSERT_OK(flush(ep));
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    b->inbox.clear();
    model::inject("late-completions=100000");
    ASSERT_OK(inject(doomed, Node::recorded_ids - 1, "x", 1));
    pump(ep, sink, 5);
    for (int i = 0; i < 5; i++)
        word.add(ep, additions.emplace_back());
    ASSERT_TRUE(run_until([&] { return word.value() == 6; }));
    EXPECT_OK(close_and_wait(doomed, WEFT_CLOSE_FORCE));
    model::inject("clear");
    pump(ep, sink, 5);
    ASSERT_OK(send_and_wait(ep, echo, {}));
    ASSERT_OK(flush(ep));
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty() && b->inbox.back().id == echo; }));
    size_t count = 0;
    for (const Message &message : b->inbox)
        EXPECT_TRUE(message.id != sink || message.data == numbered(count++));
    EXPECT_EQ(count, sent[ep]);
    EXPECT_EQ(word.value(), 6U);
}

// Each time, `c` must open the receive queue pair that `b` has made.
TEST_P(Xrc, ConnectionsToAWorkerThatSharesAnothersQueuePairLeaveNoHeap)
{
    Node c(settings());
    establish();
    auto visit = [&](int times) {
        for (int i = 0; i < times; i++) {
            weft_ep_t *way = a->connect(c);
            ASSERT_OK(send_and_wait(way, sink, {}));
            ASSERT_OK(close_and_wait(way));
            ASSERT_TRUE(run_until([&] { return !c.failures.empty(); }));
            c.failures.clear();
            c.inbox.clear();
        }
    };
    visit(20);
    size_t before = footprint().heap_bytes;
    visit(200);
    EXPECT_LT(footprint().heap_bytes, before + 200 * 200) << "a handle takes over 500 bytes";
}

// All RDMA transports share this code. Here, so many connections cost no queue pairs.
TEST_P(Xrc, CallsToABusyWorkerWaitWithTheirCallers)
{
    const size_t most_calls = 1024, count = most_calls + 100;
    std::deque<Op> sends(count);
    weft_ep_t *back = establish();
    b->paused = true;
    for (Op &op : sends)
        op.started(weft_am_send(a->connect(*b), sink, "x", 1, 0, &op));
    ASSERT_TRUE(run_until([&] { return count_links(back->lane.link) > most_calls; }));
    run_for(100ms);
    EXPECT_EQ(count_links(back->lane.link), 1 + most_calls);
    b->paused = false;
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == count; }));
    destroy_a();
}

TEST_P(Xrc, PeersThatComeAndGoLeaveNoQueuePairs)
{
    if (!model::present())
        GTEST_SKIP() << "a real card cannot be asked for its count of queue pairs";
    Node c(settings());
    // Each visitor's receive queue pair is made by `b`, and opened by `c`.
    auto visit = [&](Node &visitor) {
        weft_ep_t *last = nullptr;
        for (Node *host : {b, &c})
            EXPECT_OK(send_and_wait(last = visitor.connect(*host), sink, pattern(8, 1)));
        return last;
    };
    weft_ep_t *lasting = visit(*a);
    EXPECT_OK(flush(lasting));
    run_for(50ms);
    long qps = model::stat("qps"), contexts = model::stat("contexts");
    for (size_t i = 1; i <= 3; i++) {
        {
            Node visitor(settings());
            EXPECT_OK(flush(visit(visitor)));
        }
        EXPECT_TRUE(run_until([&] { return model::stat("qps") <= qps; }));
    }
    EXPECT_EQ(model::stat("contexts"), contexts);
    destroy_b();
    EXPECT_OK(send_and_wait(lasting, sink, pattern(8, 1)));
    EXPECT_OK(flush(lasting));
}

TEST_P(Xrc, ADomainsFileThatOthersCanOpenIsRefused)
{
    TemporaryFile file;
    ASSERT_EQ(chmod(file.path.c_str(), 0644), 0);
    LogCapture log;
    try {
        Node node(settings({"WEFT_XRC_FILE=" + file.path}));
        node.address();
        ADD_FAILURE() << "it was taken";
    } catch (const std::runtime_error &error) {
        EXPECT_HAS(error.what(), file.path + " cannot name an XRC domain");
    }
}
