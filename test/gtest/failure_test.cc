// Peers that die, stop or send nonsense, and what is left afterwards.
#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <list>
#include <random>

#include "core/ep/ep.h"
#include "core/proto/eager.h"
#include "core/wireup/handshake.h"
#include "fixtures.h"
#include "process.h"

namespace
{

constexpr uint32_t sink = Peer::sink, echo = Peer::echo, flood = Peer::flood;
using Clock = std::chrono::steady_clock;

void round_trip(Node &node, weft_ep_t *ep, uint32_t id = echo, const Bytes &data = pattern(9, 1))
{
    node.inbox.clear();
    ASSERT_OK(send_and_wait(ep, id, data));
    ASSERT_TRUE(run_until([&] { return !node.inbox.empty() && node.inbox.back().id == echo; }));
    EXPECT_EQ(node.inbox.back().data, data);
    node.inbox.clear();
}

void expect_flat(const Footprint &before, const Footprint &after)
{
    EXPECT_EQ(after.descriptors, before.descriptors);
    EXPECT_LE(after.mappings, before.mappings + 2);
    EXPECT_LE(after.mapped_bytes, before.mapped_bytes + (2 << 20));
    EXPECT_LE(after.heap_bytes, before.heap_bytes + (24 << 10));
}

// Kills a peer after a random amount of traffic, which may be none.
void kill_once(Node &node, const Settings &settings, std::mt19937 &random, const Bytes &data)
{
    Peer peer(settings);
    weft_ep_t *ep = node.connect(peer.address);
    std::list<Op> ops;
    auto start_op = [&](uint32_t id) {
        Op &op = ops.emplace_back();
        size_t size = random() % (size_t{2} << random() % 19);
        op.started(random() % 8 || id == flood ? weft_am_send(ep, id, data.data(), size, 0, &op)
                                               : weft_ep_flush(ep, &op));
    };
    node.on_failure = [&](const Failure &) {
        for (Op &op : ops)
            EXPECT_TRUE(op.finished) << "the error callback comes after the operations";
    };
    start_op(flood);
    for (auto end = Clock::now() + 1us * (random() % (16 << random() % 11)); Clock::now() < end;) {
        if (ops.back().finished || ops.size() < 8)
            start_op(random() % 2 ? echo : sink);
        weft_progress(node.worker);
        node.inbox.clear();
    }
    peer.kill();
    start_op(sink);
    bool noticed = run_until([&] { return !node.failures.empty(); });
    EXPECT_OK(close_and_wait(ep, random() % 2 ? WEFT_CLOSE_FORCE : 0));
    node.on_failure = nullptr;
    ASSERT_TRUE(noticed);
    ASSERT_EQ(node.failures.size(), 1U);
    EXPECT_EQ(node.failures[0].status, -ECONNRESET) << node.failures[0].why;
    for (Op &op : ops)
        EXPECT_TRUE(op.status == 0 || op.status == -ECONNRESET) << op.status << op.why;
    node.failures.clear();
    node.inbox.clear();
}

} // namespace

TEST_P(PointToPoint, AKilledPeerFailsEachOpenOperationOnceAndIsNamed)
{
    Peer peer(GetParam().to.settings());
    weft_ep_t *doomed = a->connect(peer.address);
    std::string name = ":" + std::to_string(peer.pid);
    round_trip(*a, doomed);
    peer.stop();
    Bytes data = pattern(40 << 20, 1);
    Op send, flushed, writable;
    send.started(weft_am_send(doomed, sink, data.data(), data.size(), 0, &send));
    flushed.started(weft_ep_flush(doomed, &flushed));
    writable.started(weft_ep_notify_writable(doomed, &writable));
    peer.kill();
    for (Op *op : {&send, &flushed, &writable}) {
        EXPECT_EQ(wait(*op), -ECONNRESET);
        EXPECT_EQ(op->calls, 1);
        EXPECT_HAS(op->why, name + " over " + GetParam().from.name);
    }
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_EQ(a->failures[0].ep, doomed);
    EXPECT_EQ(query(doomed).status, -ECONNRESET);
    EXPECT_EQ(weft_am_inject(doomed, 0, nullptr, 0, 0), -ECONNRESET);
    establish();
    EXPECT_EQ(a->failures.size(), 1U);
}

TEST_P(PointToPoint, KillsAtRandomMomentsLoseNothingAndDisturbNoOther)
{
    // No timeout can end within the test's patience, so each death itself must be noticed.
    restart({"WEFT_PEER_TIMEOUT=24h", "WEFT_RC_ACK_TIMEOUT=1min"});
    std::mt19937 random(count_from_environment("TEST_SEED", 1));
    Bytes data = pattern(1 << 19, 1);
    Footprint before{};
    a->on_message = [](const Message &message) {
        Bytes whole = message.id == sink ? Bytes(message.data.size(), uint8_t(message.data.size()))
                                         : pattern(message.data.size(), 1);
        EXPECT_TRUE(message.data == whole);
    };
    ASSERT_OK(send_and_wait(ep, 0, data)); // which starts whatever a long message needs
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    b->inbox.clear();
    for (int i = 0, kills = count_from_environment("TEST_KILLS", 25); i < kills; i++) {
        if (i == 5)
            before = footprint();
        kill_once(*a, GetParam().to.settings(), random, data);
        ASSERT_FALSE(HasFailure()) << "kill " << i;
        establish();
    }
    expect_flat(before, footprint());
    EXPECT_TRUE(b->failures.empty());
}

TEST_P(PointToPoint, APeerThatDiedBeforeTheFirstSendIsAnError)
{
    Peer peer(GetParam().to.settings());
    weft_ep_t *doomed = a->connect(peer.address);
    peer.kill();
    EXPECT_EQ(send_and_wait(doomed, 0, pattern(8, 1)), -ECONNRESET);
    EXPECT_TRUE(run_until([&] { return a->failures.size() == 1; }));
}

TEST_P(PointToPoint, AWorkerThatWasDestroyedBeforeTheFirstSendIsAnError)
{
    restart({"WEFT_PEER_TIMEOUT=300ms"});
    destroy_b();
    EXPECT_LT(send_and_wait(ep, 0, pattern(8, 1)), 0);
}

TEST_P(PointToPoint, APeersChildDoesNotHideItsDeath)
{
    int ends[2];
    ASSERT_EQ(pipe(ends), 0);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    Peer peer(GetParam().to.settings());
    weft_ep_t *doomed = a->connect(peer.address);
    const auto *fd = reinterpret_cast<const uint8_t *>(&ends[0]);
    round_trip(*a, doomed, Peer::fork_child, Bytes(fd, fd + sizeof(int)));
    round_trip(*a, doomed, echo, pattern(100000, 1));
    peer.kill();
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_EQ(a->failures[0].status, -ECONNRESET);
    close(ends[0]);
    close(ends[1]);
}

TEST_P(PointToPoint, AChildThatClosesItsCopyOfTheContextChangesNothing)
{
    establish();
    pid_t child = fork();
    if (child == 0) {
        weft_close(a->context);
        _exit(0);
    }
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    establish();
    EXPECT_TRUE(a->failures.empty() && b->failures.empty());
}

TEST_P(PointToPoint, ASilentPeerIsNoticedByASideThatOnlyReceives)
{
    restart({"WEFT_PEER_TIMEOUT=400ms"});
    Peer peer(GetParam().to.settings());
    weft_ep_t *doomed = a->connect(peer.address);
    round_trip(*a, doomed);
    establish();
    auto heard = Clock::now(); // the silence begins later, however long this thread is kept waiting
    round_trip(*a, doomed);
    peer.stop();
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_GT(Clock::now() - heard, 250ms);
    EXPECT_EQ(a->failures[0].ep, doomed);
    EXPECT_EQ(a->failures[0].status, -ETIMEDOUT);
    EXPECT_HAS(a->failures[0].why, "WEFT_PEER_TIMEOUT");
    establish();
}

TEST_P(PointToPoint, APeerThatIsOnlyBusyIsNotSilent)
{
    restart({"WEFT_PEER_TIMEOUT=400ms"});
    establish();
    uint64_t count = fill();
    Op unanswered;
    unanswered.started(weft_am_send(a->connect(*b), 0, "x", 1, 0, &unanswered));
    run_for(900ms);
    EXPECT_TRUE(a->failures.empty());
    b->paused = false;
    EXPECT_OK(wait(unanswered));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == count + 1; }));
    EXPECT_TRUE(b->failures.empty());
}

TEST_P(PointToPoint, AFailureWithoutACallbackIsLogged)
{
    weft_worker_t *worker;
    ASSERT_OK(weft_worker_create(a->context, nullptr, &worker));
    Peer peer(GetParam().to.settings());
    auto params = sized<weft_ep_params_t>();
    params.address = peer.address.data();
    params.address_length = peer.address.size();
    weft_ep_t *doomed;
    ASSERT_OK(weft_ep_create(worker, &params, &doomed));
    std::string name = ":" + std::to_string(peer.pid) + " over ";
    peer.kill();
    LogCapture log;
    weft_am_inject(doomed, 0, nullptr, 0, 0);
    EXPECT_TRUE(run_until([&] { return weft_progress(worker) >= 0 && log.has(name); }));
}

TEST_P(AnyPath, NonsenseFromAPeerEndsOnlyThatEndpoint)
{
    std::mt19937 random(4);
    establish();
    constexpr uint32_t unknown = WEFT_TL_IDS - 2;
    for (uint32_t id = WEFT_AM_IDS; id <= unknown; id++) {
        if (id != unknown && !a->worker->table->messages[id])
            continue;
        for (size_t length : {0, 3, 8, 16, 40, 64, 200}) {
            weft_ep_t *bad = a->connect(*b);
            ASSERT_OK(inject(bad, 0, nullptr, 0));
            Bytes data = pattern(length, random());
            for (uint8_t &byte : data)
                byte = random() % 3 ? 0 : byte; // small numbers get further than large ones
            for (int i = 0; i < 2; i++)
                ASSERT_OK(bad->lane.send(bad->lane.link, id, data.data(), length, 0));
            if (id == unknown || id == WEFT_ID_HELLO || id == WEFT_ID_EAGER_DATA) {
                ASSERT_TRUE(run_until([&] {
                    return std::any_of(b->failures.begin(), b->failures.end(),
                                       [](const Failure &f) { return f.status == -EPROTO; });
                }));
            }
            close_and_wait(bad);
            run_for(1ms);
            b->failures.clear();
        }
    }
    b->inbox.clear();
    establish();
}

TEST_P(AnyPath, ConnectSendAndCloseCyclesLeaveNothingBehind)
{
    Bytes data = pattern(20000, 1);
    Footprint before{};
    bool card = GetParam().from.caps & WEFT_CAP_EVENTS && model::present();
    long posted = card ? model::stat("srq_posted") : 0, qps = card ? model::stat("qps") : 0;
    int cycles = count_from_environment("TEST_CYCLES", 200);
    for (int i = 0; i < cycles; i++) {
        if (i == 20)
            before = footprint();
        weft_ep_t *brief = a->connect(*b);
        b->on_failure = [&](const Failure &failure) { EXPECT_EQ(failure.status, -ESHUTDOWN); };
        ASSERT_OK(send_and_wait(brief, 0, i % 3 ? pattern(8, i) : data));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        ASSERT_OK(close_and_wait(brief, i % 2 ? WEFT_CLOSE_FORCE : 0));
        ASSERT_TRUE(run_until([&] { return a == b || !b->failures.empty(); }));
        b->failures.clear();
        b->inbox.clear();
    }
    b->on_failure = nullptr;
    expect_flat(before, footprint());
    if (card) {
        EXPECT_EQ(model::stat("srq_posted"), posted);
        EXPECT_EQ(model::stat("qps"), qps);
    }
}
