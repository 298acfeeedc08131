// Who may connect to a worker over tcp, and what a worker makes of whoever answers it.
#include <algorithm>

#include <deque>

#include "tcp_fixture.h"

namespace tcp_test
{
namespace
{

using testing::IsSubstring;

// The worker has seen nothing, and still serves a real peer.
void expect_undisturbed(Node &node)
{
    Node peer;
    EXPECT_EQ(node.progress(), 0);
    EXPECT_EQ(node.status, 0);
    connect(peer, node, node.address());
}

void expect_dropped_unanswered(const Socket &caller)
{
    EXPECT_TRUE(eventually([&] { return caller.hung_up(); }));
    EXPECT_EQ(caller.read(64), "");
}

void expect_failure(Node &node, int status, const char *words)
{
    ASSERT_TRUE(eventually([&] { return node.progress(), node.status != 0; }));
    EXPECT_EQ(node.status, status);
    EXPECT_PRED_FORMAT2(IsSubstring, words, node.why);
}

TEST(TcpHandshake, EachWorkerHasSecretsOfItsOwn)
{
    Node a, b;
    EXPECT_NE(a.address().token(), b.address().token());
    EXPECT_NE(a.address().proof(), b.address().proof());
    EXPECT_NE(a.address().token(), a.address().proof());
}

TEST(TcpHandshake, TheTokenIsAnsweredWithTheProofWithoutProgress)
{
    Node node;
    Socket caller = Socket::calling(node.address().port());
    for (char byte : handshake(node.address().token())) {
        caller.write({byte});
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    std::string reply = caller.read_all(40);
    ASSERT_EQ(reply.size(), 40U);
    EXPECT_EQ(reply.substr(0, 8), "wefttcp\2");
    EXPECT_EQ(reply.substr(24), node.address().proof());
}

TEST(TcpHandshake, AHandshakeWithOneWrongBitIsDropped)
{
    Node node;
    for (size_t at = 0; at < 40; at = at == 7 ? 16 : at + 1) { // 8 to 15 are the caller's choice
        std::string wrong = handshake(node.address().token());
        Socket caller = Socket::calling(node.address().port());
        wrong[at] ^= 1 << at % 8;
        caller.write(wrong);
        expect_dropped_unanswered(caller);
    }
    expect_undisturbed(node);
}

TEST(TcpHandshake, GarbageIsDroppedAndLeavesNoDescriptor)
{
    Node node;
    long before = open_descriptors();
    for (size_t length : {40, 41, 1000, 100000}) {
        Socket caller = Socket::calling(node.address().port());
        caller.write(pattern(length, length));
        expect_dropped_unanswered(caller);
    }
    Socket::calling(node.address().port()).write("half");
    EXPECT_TRUE(eventually([&] { return open_descriptors() == before; }));
    expect_undisturbed(node);
}

TEST(TcpHandshake, ASlowCallerIsDroppedInTime)
{
    Node node("WEFT_PEER_TIMEOUT=200ms");
    Socket slow = Socket::calling(node.address().port());
    slow.write(handshake(node.address().token()).substr(0, 39));
    expect_dropped_unanswered(slow);
}

TEST(TcpHandshake, CallersThatHaveNotSpokenHoldNoDescriptorAndAllGetIn)
{
    Node node;
    std::deque<Socket> callers;
    long before = open_descriptors();
    while (callers.size() < 200)
        callers.push_back(Socket::calling(node.address().port()));
    EXPECT_EQ(open_descriptors(), before + 200);
    for (Socket &caller : callers)
        caller.write(handshake(node.address().token()));
    for (Socket &caller : callers)
        ASSERT_EQ(caller.read_all(40).size(), 40U);
}

TEST(TcpHandshake, SlowCallersHoldAtMost64DescriptorsAndKeepNoPeerOut)
{
    Node node;
    std::vector<Socket> callers;
    long before = open_descriptors(), most = 0;
    for (long i = 1; i <= 200; i++) {
        callers.push_back(Socket::calling(node.address().port()));
        callers.back().write("w");
        if (i > 64)
            expect_dropped_unanswered(callers[i - 65]);
        most = std::max(most, open_descriptors() - before - i);
    }
    EXPECT_LE(most, 64);
    expect_undisturbed(node);
}

TEST(TcpHandshake, AWorkerEndsCleanlyWithCallersAtEveryStage)
{
    long before = open_descriptors();
    {
        Node node;
        Socket idle = Socket::calling(node.address().port());
        Socket admitted = Socket::calling(node.address().port());
        idle.write("w");
        admitted.write(handshake(node.address().token()));
        EXPECT_EQ(admitted.read_all(40).size(), 40U);
        node.close();
        EXPECT_TRUE(eventually([&] { return idle.hung_up() && admitted.hung_up(); }));
    }
    EXPECT_EQ(open_descriptors(), before);
}

TEST(TcpHandshake, AnotherWorkerOnThePortIsNotTakenForThePeer)
{
    Node node, wanted, other;
    node.send(node.endpoint(wanted.address().at_port(other.address().port())), "lost");
    expect_failure(node, -ECONNRESET, "another process");
    expect_undisturbed(other);
}

TEST(TcpHandshake, AnEchoIsNotTakenForThePeer)
{
    Node node, wanted;
    Socket server = Socket::bound(true);
    node.send(node.endpoint(wanted.address().at_port(server.port())), "lost");
    Socket echo = server.accept();
    echo.write(echo.read_all(40));
    expect_failure(node, -ECONNRESET, "another process answered");
    EXPECT_EQ(echo.read(1), "");
}

TEST(TcpHandshake, ACallerThatLostItsPlaceCallsAgain)
{
    Node node, wanted;
    Socket server = Socket::bound(true);
    node.send(node.endpoint(wanted.address().at_port(server.port())), "kept");
    server.accept();
    EXPECT_EQ(server.accept().read_all(40).substr(24), wanted.address().token());
}

TEST(TcpHandshake, ARefusedConnectionNamesTheAddress)
{
    Node node, wanted;
    Socket closed = Socket::bound(false);
    node.send(node.endpoint(wanted.address().at_port(closed.port())), "lost");
    expect_failure(node, -ECONNRESET, "refused");
    EXPECT_PRED_FORMAT2(IsSubstring, "127.0.0.1 port " + std::to_string(closed.port()), node.why);
}

TEST(TcpHandshake, AListenerThatNeverAnswersTimesOut)
{
    Node node("WEFT_PEER_TIMEOUT=100ms"), wanted;
    Socket mute = Socket::bound(true);
    node.send(node.endpoint(wanted.address().at_port(mute.port())), "lost");
    expect_failure(node, -ETIMEDOUT, "WEFT_PEER_TIMEOUT");
}

TEST(TcpHandshake, AnAddressOfAnotherVersionOrADamagedOneIsRefused)
{
    Node node, peer;
    weft_ep_t *ep = nullptr;
    Address newer = peer.address(), miscounted = newer;
    newer.bytes[newer.start()] = 9;
    EXPECT_LT(node.try_endpoint(newer, &ep), 0);
    EXPECT_PRED_FORMAT2(IsSubstring, "version 9", weft_last_error());
    miscounted.bytes[miscounted.start() + 1] = 3;
    EXPECT_LT(node.try_endpoint(miscounted, &ep), 0);
    EXPECT_PRED_FORMAT2(IsSubstring, "damaged", weft_last_error());
}

TEST(TcpHandshake, WorkersConnectOverIpv6)
{
    sockaddr_in6 address = {AF_INET6, 0, 0, IN6ADDR_LOOPBACK_INIT, 0};
    int fd = socket(AF_INET6, SOCK_STREAM, 0);
    Socket closer(fd);
    if (bind(fd, reinterpret_cast<sockaddr *>(&address), sizeof(address)) != 0)
        GTEST_SKIP() << "loopback has no IPv6 address";
    Node a, b("WEFT_NET_DEVICES=0:0::1");
    connect(a, b, b.address());
    b.close();
    expect_failure(a, -ESHUTDOWN, "closed");
}

std::string error_of(const std::string &setting)
{
    try {
        Node node(setting);
    } catch (const std::runtime_error &error) {
        return error.what();
    }
    return "no error";
}

TEST(TcpPorts, AWorkerListensInTheRangeAndAFullRangeIsNamed)
{
    std::string port = std::to_string(Socket::bound(false).port());
    std::string setting = "WEFT_TCP_PORTS=" + port + "-" + port;
    Node node(setting), peer;
    EXPECT_EQ(std::to_string(node.address().port()), port);
    connect(peer, node, node.address());
    EXPECT_PRED_FORMAT2(IsSubstring, setting + " is in use", error_of(setting));
}

TEST(TcpPorts, AMalformedRangeIsRefused)
{
    for (std::string range : {"high", "0-10", "9-8", "1-65536", "5000-", "-5000", "5000-5001x"})
        EXPECT_PRED_FORMAT2(IsSubstring, range + " (from the program): expected LOW-HIGH",
                            error_of("WEFT_TCP_PORTS=" + range));
}

} // namespace
} // namespace tcp_test
