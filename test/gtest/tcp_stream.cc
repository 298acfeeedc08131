// A tcp connection under partial reads and writes, busy applications, silence and closing.
#include <random>

#include "core/ep/ep.h"
#include "tcp_fixture.h"

namespace tcp_test
{
namespace
{

using testing::IsSubstring;

// Stands between two workers, and passes bytes on only when it is told to.
class Relay
{
    struct Passage {
        Socket ends[2];
        std::string held[2];
    };
    Socket listener_ = Socket::bound(true);
    Address target_;

public:
    std::deque<Passage> passages;

    explicit Relay(const Node &target) : target_(target.address()) {}
    Address address() const { return target_.at_port(listener_.port()); }
    const Socket &active() const { return passages[0].ends[0]; }
    const Socket &passive() const { return passages[0].ends[1]; }
    void refuse() const { listener_.shut(); }

    void pass(size_t most)
    {
        if (listener_.shows(POLLIN) && !listener_.shows(0))
            passages.push_back({{listener_.accept(), Socket::calling(target_.port())}, {}});
        for (Passage &passage : passages) {
            for (int way = 0; way < 2; way++) {
                std::string &held = passage.held[way];
                if (held.empty())
                    held = passage.ends[way].read(most);
                held.erase(0, passage.ends[1 - way].write(held));
            }
        }
    }
};

weft_ep_t *connect_through(Relay &relay, Node &from, Node &to)
{
    return connect(from, to, relay.address(), [&] { relay.pass(4096); });
}

// Injects, without progress, until the socket is full or `most` have gone.
size_t inject_until_full(weft_ep_t *ep, size_t length, size_t most = SIZE_MAX)
{
    size_t count = 0;
    while (count < most && weft_am_inject(ep, 0, pattern(length, count).data(), length, 0) == 0)
        count++;
    return count;
}

void expect_patterns(Node &node, size_t length, size_t count)
{
    ASSERT_TRUE(eventually([&] { return node.progress(), node.inbox.size() >= count; }));
    ASSERT_EQ(node.inbox.size(), count);
    for (size_t i = 0; i < count; i++)
        ASSERT_TRUE(node.inbox[i] == pattern(length, i)) << "message " << i;
}

TEST(TcpStream, FramesArriveWholeAByteAtATime)
{
    Node a, b;
    Relay relay(b);
    weft_ep_t *ep = connect(a, b, relay.address(), [&] { relay.pass(1); });
    std::vector<std::string> sent;
    for (size_t length : {0, 1, 7, 8, 9, 0, 0, 247, 248, 249, 3})
        a.send(ep, sent.emplace_back(pattern(length, sent.size())));
    EXPECT_TRUE(eventually(
        [&] { return relay.pass(1), a.progress(), b.progress(), b.inbox.size() == sent.size(); }));
    EXPECT_EQ(b.inbox, sent);
}

// Enough is sent to fill the socket, and the receiver asks for heartbeats between the frames.
TEST(TcpStream, MessagesOfEverySizeSurviveRandomCuts)
{
    static const size_t edges[] = {0, 248, 16376, 16504, 66040, 262208, 1048640};
    std::mt19937 random(20240607);
    Node a, b("WEFT_PEER_TIMEOUT=4s");
    Relay relay(b);
    weft_ep_t *ep = connect_through(relay, a, b);
    std::vector<std::string> sent;
    for (size_t i = 0; i < 200; i++) {
        size_t length = std::max<size_t>(edges[random() % 7] + random() % 19, 9) - 9;
        sent.push_back(pattern(length, i));
    }
    for (const std::string &message : sent)
        a.send(ep, message);
    EXPECT_TRUE(eventually([&] {
        relay.pass(1 + random() % (2U << random() % 17));
        return a.progress(), b.progress(), b.inbox.size() == sent.size() || b.status;
    }));
    EXPECT_TRUE(b.inbox == sent) << b.why;
}

TEST(TcpStream, PaddingIsZerosAndTheMarkOfAWholeFrame)
{
    Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=off");
    Relay relay(b);
    weft_ep_t *ep = connect_through(relay, a, b);
    std::string wanted;
    for (size_t length : {64, 1, 1, 1}) {
        wanted += static_cast<char>(length) + std::string("\0\0\0\0\1\0\0", 7);
        wanted += std::string(length, 'x') + std::string(7 - length % 8, '\0') + '\1';
    }
    for (size_t length : {64, 1, 1, 1})
        must(weft_am_inject(ep, 0, std::string(64, 'x').data(), length, 0));
    EXPECT_EQ(relay.active().read_all(wanted.size()), wanted);
}

TEST(TcpStream, AMalformedFrameEndsTheConnection)
{
    for (const char *header : {"\x41\0\x10\0\0\1\0\0", "\1\0\0\0\0\0\0\0", "\0\0\0\0\0\1\0\1"}) {
        Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=off");
        Relay relay(b);
        connect_through(relay, a, b);
        relay.passive().write(std::string("\2\0\0\0\0\1\0\0ok\0\0\0\0\0\1", 16) +
                              std::string(header, 8));
        ASSERT_TRUE(eventually([&] { return b.progress(), b.status != 0; }));
        EXPECT_EQ(b.status, -EPROTO);
        EXPECT_EQ(b.inbox, std::vector<std::string>{"ok"});
    }
}

TEST(TcpStream, AConnectionCutInAFrameDeliversWhatCameBefore)
{
    Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=off");
    Relay relay(b);
    connect_through(relay, a, b);
    relay.passive().write(std::string("\2\0\0\0\0\1\0\0ok\0\0\0\0\0\1\x10\0\0\0\0\1\0\0half", 28));
    relay.passages.clear();
    ASSERT_TRUE(eventually([&] { return b.progress(), b.status != 0; }));
    EXPECT_EQ(b.status, -ECONNRESET);
    EXPECT_EQ(b.inbox, std::vector<std::string>{"ok"});
}

// A busy machine may let the kernel's timer send an ACK early, or deliver one late.
TEST(TcpStream, ShortFramesOnASocketOfTheirOwnAreAcknowledgedInPairs)
{
    Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=off");
    weft_ep_t *ep = connect_wide(a, b);
    size_t with_one = 0, with_more = 0;
    for (size_t count = 1; count <= 200; count++) {
        uint32_t unacked = 0;
        a.send(ep, "short");
        ASSERT_TRUE(
            eventually([&] { return a.progress(), b.progress(), b.inbox.size() == count; }));
        for (int fd = 0; fd < 256; fd++) {
            tcp_info info{};
            socklen_t length = sizeof(info);
            getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length);
            unacked += info.tcpi_unacked;
        }
        with_one += unacked == 1;
        with_more += unacked > 1;
    }
    EXPECT_GT(with_one, 20U);
    EXPECT_LT(with_more, 50U);
}

// With heartbeats off, nothing but the flusher can send the batch.
TEST(TcpStream, ABurstArrivesThoughTheSenderMakesNoFurtherCall)
{
    Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=off");
    weft_ep_t *ep = connect_wide(a, b);
    for (size_t count = 1; count < 100; count += 7) {
        b.inbox.clear();
        ASSERT_EQ(inject_until_full(ep, 8, count), count);
        expect_patterns(b, 8, count);
    }
}

TEST(TcpStream, WhatAFullSocketTookArrivesThoughTheSenderMakesNoFurtherCall)
{
    Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=off");
    size_t count = inject_until_full(connect_wide(a, b), 4093);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    expect_patterns(b, 4093, count);
}

// The sockets shrink behind the sender's back, as they do when the kernel is short of memory.
TEST(TcpStream, AFrameThatTheSocketCutsShortIsSentAgainAndArrivesOnce)
{
    Node a, b;
    weft_ep_t *ep = connect_wide(a, b);
    std::vector<std::string> sent;
    auto resize = [](int size) {
        for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd"))
            setsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_SNDBUF, &size,
                       sizeof(size));
    };
    for (size_t length : {4000, 50000, 700000}) {
        resize(200000);
        a.send(ep, sent.emplace_back(pattern(90000, 0)));
        ASSERT_TRUE(eventually([&] { return a.progress(), b.progress(), b.inbox == sent; }));
        resize(4096);
        for (size_t total = 0; total < 2000000; total += length)
            a.send(ep, sent.emplace_back(pattern(length, total)));
        resize(200000);
        ASSERT_TRUE(
            eventually([&] { return a.progress(), b.progress(), b.inbox.size() >= sent.size(); }));
        ASSERT_TRUE(b.inbox == sent) << length;
    }
}

TEST(TcpStream, AFrameWithoutItsMarkIsDropped)
{
    Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=off");
    Relay relay(b);
    connect_through(relay, a, b);
    relay.passive().write(
        std::string("\2\0\0\0\0\1\0\0no\0\0\0\0\0\0\2\0\0\0\0\1\0\0ok\0\0\0\0\0\1", 32));
    ASSERT_TRUE(eventually([&] { return b.progress(), !b.inbox.empty(); }));
    EXPECT_EQ(b.inbox, std::vector<std::string>{"ok"});
}

TEST(TcpStream, OnlyABusyConnectionHasASecondSocket)
{
    Node a, b;
    Relay relay(b);
    weft_ep_t *ep = connect_through(relay, a, b);
    auto arrives = [&](Node &to) {
        ASSERT_TRUE(eventually(
            [&] { return relay.pass(65536), a.progress(), b.progress(), !to.inbox.empty(); }));
        to.inbox.clear();
    };
    for (int i = 0; i < 100; i++) {
        a.send(ep, "ping");
        arrives(b);
        b.send(b.caller, "pong");
        arrives(a);
    }
    EXPECT_EQ(relay.passages.size(), 1U);
    b.send(b.caller, pattern(1 << 20, 0));
    arrives(a);
    a.send(ep, pattern(1 << 20, 0));
    arrives(b);
    EXPECT_EQ(relay.passages.size(), 2U);
}

TEST(TcpStream, OneSocketServesWhereNoSecondCanBeMade)
{
    Node a, b;
    Relay relay(b);
    weft_ep_t *ep = connect_through(relay, a, b);
    const std::vector<std::string> sent = {pattern(1 << 20, 1)};
    relay.refuse();
    b.send(b.caller, sent[0]);
    a.send(ep, sent[0]);
    EXPECT_TRUE(eventually([&] {
        return relay.pass(65536), a.progress(), b.progress(), a.inbox == sent && b.inbox == sent;
    }));
}

TEST(TcpStream, ALingeringCloseDeliversEverythingToASlowReceiver)
{
    Node a("WEFT_CLOSE_TIMEOUT=60s"), b;
    size_t count = inject_until_full(connect_wide(a, b), 4093);
    std::thread closer([&] { a.close(); });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    expect_patterns(b, 4093, count);
    closer.join();
}

TEST(TcpStream, ALingeringCloseEndsThoughThePeerNeverReads)
{
    Node a("WEFT_CLOSE_TIMEOUT=50ms"), b;
    size_t count = inject_until_full(connect_wide(a, b), 4096);
    a.close();
    ASSERT_TRUE(eventually([&] { return b.progress(), b.status != 0; }));
    // The kernel goes on with what it has, which may or may not include the goodbye.
    EXPECT_TRUE(b.status == -ECONNRESET || (b.status == -ESHUTDOWN && b.inbox.size() == count));
    expect_patterns(b, 4096, b.inbox.size());
}

// The receiver's heartbeats run into a closed socket, and are answered with a reset.
TEST(TcpStream, MessagesOfAPeerThatHasClosedWaitForABusyReceiver)
{
    Node a("WEFT_PEER_TIMEOUT=1s"), b("WEFT_PEER_TIMEOUT=1s");
    ASSERT_EQ(inject_until_full(connect_wide(a, b), 100, 50), 50U);
    a.close();
    std::this_thread::sleep_for(std::chrono::milliseconds(1300));
    expect_patterns(b, 100, 50);
    ASSERT_TRUE(eventually([&] { return b.progress(), b.status != 0; }));
    EXPECT_EQ(b.status, -ESHUTDOWN);
}

TEST(TcpSilence, ABusyPeerWithAFullSocketIsNotSilent)
{
    Node a("WEFT_PEER_TIMEOUT=500ms"), b("WEFT_PEER_TIMEOUT=500ms");
    size_t count = inject_until_full(connect_wide(a, b), 4096);
    keep_doing(1200, [&] { a.progress(); });
    expect_patterns(b, 4096, count);
    EXPECT_EQ(a.status, 0) << a.why;
    EXPECT_EQ(b.status, 0) << b.why;
}

TEST(TcpSilence, APeerWithNoTimeoutOfItsOwnStillBeats)
{
    Node a("WEFT_PEER_TIMEOUT=off"), b("WEFT_PEER_TIMEOUT=500ms");
    connect(a, b, b.address());
    keep_doing(1200, [&] { b.progress(); });
    EXPECT_EQ(b.status, 0) << b.why;
}

TEST(TcpSilence, BothSidesTimeOutWhenNothingGetsThrough)
{
    Node a("WEFT_PEER_TIMEOUT=500ms"), b("WEFT_PEER_TIMEOUT=500ms");
    Relay relay(b);
    connect_through(relay, a, b);
    ASSERT_TRUE(eventually([&] { return a.progress(), b.progress(), a.status && b.status; }));
    for (const Node *node : {&a, &b}) {
        EXPECT_EQ(node->status, -ETIMEDOUT);
        EXPECT_PRED_FORMAT2(IsSubstring, "silent for 0.5 s (WEFT_PEER_TIMEOUT)", node->why);
    }
}

// The crowd that makes the hub's job large has no timeout, and so asks nothing of it.
TEST(TcpSilence, InALargeJobIdleConnectionsDozeAndABusyPeerIsStillToldFromASilentOne)
{
    Node hub("WEFT_PEER_TIMEOUT=1s", "WEFT_BACKGROUND=off"), crowd("WEFT_PEER_TIMEOUT=off");
    Node leaf("WEFT_PEER_TIMEOUT=1s", "WEFT_BACKGROUND=off");
    for (int i = 0; i < 130; i++)
        connect(hub, crowd, crowd.address());
    Relay relay(hub);
    weft_ep_t *ep = connect_through(relay, leaf, hub), *back = hub.caller;
    auto without_hub = [&] { relay.pass(4096), leaf.progress(); };
    auto with_hub = [&] { without_hub(), hub.progress(); };
    ASSERT_TRUE(eventually([&] {
        return with_hub(),
               hub.status || leaf.status || (ep->lane.link->dozing && back->lane.link->dozing);
    }));
    keep_doing(300, with_hub);
    ASSERT_EQ(hub.status | leaf.status, 0) << hub.why << leaf.why;

    static weft_op_t named;
    named.done = [](weft_op_t *, int) {};
    const weft_tag_filter_t filter = {ep, 0, 0};
    ASSERT_EQ(weft_tag_recv(leaf.worker, &filter, nullptr, 0, nullptr, &named), WEFT_PENDING);
    keep_doing(1400, without_hub);
    ASSERT_EQ(leaf.status, 0) << leaf.why;
    EXPECT_FALSE(ep->lane.link->dozing);

    // Nothing waits at the hub, which finds the silence in its turn.
    ASSERT_TRUE(
        eventually([&] { return hub.progress(), leaf.progress(), hub.status && leaf.status; }));
    EXPECT_EQ(hub.status, -ETIMEDOUT);
    EXPECT_EQ(leaf.status, -ETIMEDOUT);
}

} // namespace
} // namespace tcp_test
