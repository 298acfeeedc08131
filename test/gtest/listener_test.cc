// Listeners, and those who call them.
#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include "process.h"
#include "tags.h"

namespace
{

struct Listener {
    weft_listener_t *listener = nullptr;
    weft_listener_info_t info = sized<weft_listener_info_t>();
    std::deque<weft_caller_t *> callers;
    int status;

    explicit Listener(const Node &node, const char *host = "127.0.0.1", uint32_t port = 0,
                      uint32_t backlog = 0)
    {
        weft_listener_params_t params = {sizeof(params),
                                         host,
                                         port,
                                         backlog,
                                         [](void *arg, weft_caller_t *caller) {
                                             static_cast<Listener *>(arg)->callers.push_back(
                                                 caller);
                                         },
                                         this};
        status = weft_listener_create(node.worker, &params, &listener);
        if (!status)
            status = weft_listener_query(listener, &info);
    }
    Listener(const Listener &) = delete;
    ~Listener() { destroy(); }

    void destroy() { weft_listener_destroy(std::exchange(listener, nullptr)); }

    weft_caller_t *next()
    {
        if (!run_until([&] { return !callers.empty(); }))
            throw std::runtime_error("nobody has called");
        weft_caller_t *caller = callers.front();
        callers.pop_front();
        return caller;
    }
};

weft_ep_t *create(const Node &node, const weft_ep_params_t &params)
{
    weft_ep_t *ep;
    if (weft_ep_create(node.worker, &params, &ep))
        throw std::runtime_error(weft_last_error());
    return ep;
}

weft_ep_t *call(const Node &node, uint64_t port, const Bytes &data = {},
                const char *host = "127.0.0.1")
{
    auto params = sized<weft_ep_params_t>();
    params.host = host;
    params.port = port;
    params.private_data = data.data();
    params.private_length = data.size();
    return create(node, params);
}

weft_ep_t *accept(const Node &node, weft_caller_t *caller, void *user_data = nullptr)
{
    auto params = sized<weft_ep_params_t>();
    params.caller = caller;
    params.user_data = user_data;
    return create(node, params);
}

uint16_t port_of(const sockaddr *address)
{
    return ntohs(reinterpret_cast<const sockaddr_in *>(address)->sin_port);
}

// A plain connection to a listener, which has sent some bytes.
struct Stranger {
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    Stranger(const Listener &to, const Bytes &bytes)
    {
        EXPECT_EQ(connect(fd, to.info.address, sizeof(sockaddr_in)), 0);
        send(fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
    Stranger(const Stranger &) = delete;
    ~Stranger() { close(fd); }
};

const Bytes greeting = {'w', 'e', 'f', 't', 'm', 'e', 't', 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};

class Listening : public testing::Test
{
protected:
    Node server{{"WEFT_TLS=shm,self"}}, client{{"WEFT_TLS=shm", "WEFT_BACKGROUND=on"}};
};

} // namespace

TEST_P(PointToPoint, AnAcceptedCallerUsesTheBestTransport)
{
    Listener listener(*b);
    ASSERT_OK(listener.status);
    Bytes secret = pattern(WEFT_MAX_PRIVATE_DATA, 1);
    weft_ep_t *client = call(*a, listener.info.port, secret);
    Send early(client, 1, pattern(100, 2));
    Op flushed;
    flushed.started(weft_ep_flush(client, &flushed));

    weft_caller_t *caller = listener.next();
    const auto *shown = static_cast<const uint8_t *>(caller->private_data);
    uint16_t from = port_of(caller->address);
    EXPECT_EQ(Bytes(shown, shown + caller->private_length), secret);
    EXPECT_EQ(caller->name, "127.0.0.1:" + std::to_string(from));
    run_for(5ms);
    EXPECT_FALSE(flushed.finished);
    EXPECT_EQ(probe(b, {nullptr, 0, 0}), -ENOMSG);

    weft_ep_t *served = accept(*b, caller, this);
    Send welcome(served, 2, pattern(300000, 3));
    Recv at_server(b, {served, 1, exact}, 100), at_client(a, {client, 2, exact}, 300000);
    for (Op *op : std::initializer_list<Op *>{&early, &flushed, &welcome, &at_server, &at_client})
        ASSERT_OK(wait(*op));
    EXPECT_EQ(at_server.data, early.data);
    EXPECT_EQ(at_client.data, welcome.data);
    EXPECT_EQ(weft_ep_user_data(served), this);
    EXPECT_EQ(query(client).transport, GetParam().from.name);
    EXPECT_EQ(port_of(query(client).peer_socket), listener.info.port);
    EXPECT_EQ(port_of(query(served).peer_socket), from);
}

TEST_F(Listening, EachCallOfOneWorkerGetsItsOwnEndpoint)
{
    Listener listener(server);
    Node other({}, server.context);
    for (Node *from : {&client, &server}) {
        for (Node *taker : {&server, &other}) {
            weft_ep_t *calls[] = {call(*from, listener.info.port, {0}),
                                  call(*from, listener.info.port, {1})};
            weft_caller_t *first = listener.next(), *second = listener.next();
            for (weft_caller_t *caller : {second, first}) {
                uint8_t which = *static_cast<const uint8_t *>(caller->private_data);
                Send send(accept(*taker, caller), which, {});
                Recv recv(from, {calls[which], 0, 0}, 0);
                ASSERT_OK(wait(recv));
                ASSERT_OK(wait(send));
                EXPECT_EQ(recv.info.tag, which);
            }
        }
    }
}

TEST_F(Listening, ACallerThatComputesStillConnects)
{
    Listener listener(server);
    Send send(call(client, listener.info.port), 1, {});
    client.paused = true;
    accept(server, listener.next());
    EXPECT_TRUE(arrives(&server, 1));
    client.paused = false;
    EXPECT_OK(wait(send));
}

TEST_F(Listening, ARejectedCallerHearsWhy)
{
    Listener listener(server);
    Send send(call(client, listener.info.port), 1, {});
    weft_caller_reject(listener.next(), "too busy\n");
    EXPECT_EQ(wait(send), -ECONNABORTED);
    EXPECT_HAS(send.why, "rejects the call: too busy?");
    EXPECT_EQ(probe(&server, {nullptr, 0, 0}), -ENOMSG);
}

TEST_F(Listening, CallersOutliveTheirListenerButItsPortCloses)
{
    Listener listener(server);
    uint64_t port = listener.info.port;
    weft_ep_t *seen = call(client, port);
    weft_caller_t *caller = listener.next();
    listener.destroy();
    accept(server, caller);
    EXPECT_OK(flush(seen));
    EXPECT_EQ(flush(call(client, port)), -ECONNREFUSED);
    EXPECT_HAS(weft_last_error(), "nobody listens there");
}

TEST_F(Listening, AWorkerThatEndsRejectsItsCallers)
{
    weft_ep_t *ep;
    {
        Node brief({"WEFT_TLS=shm"});
        Listener listener(brief);
        ep = call(client, listener.info.port);
        listener.next();
        listener.listener = nullptr;
    }
    EXPECT_EQ(flush(ep), -ECONNABORTED);
}

TEST_F(Listening, ACallerThatHasGoneFailsItsEndpoint)
{
    Listener listener(server);
    weft_ep_t *ep = call(client, listener.info.port);
    weft_caller_t *caller = listener.next();
    ASSERT_OK(close_and_wait(ep, WEFT_CLOSE_FORCE));
    EXPECT_EQ(flush(accept(server, caller)), -ECONNRESET);
}

TEST_F(Listening, AnAcceptedCallerThatStaysSilentTimesOut)
{
    Node strict({"WEFT_TLS=shm", "WEFT_PEER_TIMEOUT=80ms"});
    Listener listener(server);
    Stranger stranger(listener, greeting);
    EXPECT_EQ(flush(accept(strict, listener.next())), -ETIMEDOUT);
}

TEST_F(Listening, ASlowRulingIsNoTimeout)
{
    Node strict({"WEFT_TLS=shm", "WEFT_PEER_TIMEOUT=1s"});
    Listener listener(server);
    weft_ep_t *ep = call(strict, listener.info.port);
    weft_caller_t *caller = listener.next();
    run_for(1300ms);
    accept(server, caller);
    EXPECT_OK(flush(ep));
}

TEST_F(Listening, ACallerLearnsNothingUntilItIsAccepted)
{
    Listener listener(server);
    Stranger stranger(listener, greeting);
    weft_caller_reject(listener.next(), nullptr);
    Bytes heard(100);
    heard.resize(recv(stranger.fd, heard.data(), heard.size(), MSG_WAITALL));
    ASSERT_EQ(heard.size(), 29U); // the magic, the tick, no proof, and the ruling
    EXPECT_EQ(Bytes(heard.begin() + 16, heard.end()),
              Bytes({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0}));
}

TEST_F(Listening, PastTheBacklogCallersWaitTheirTurn)
{
    Listener listener(server, "127.0.0.1", 0, 2);
    std::deque<Stranger> strangers;
    for (int i = 0; i < 5; i++)
        strangers.emplace_back(listener, greeting);
    for (int i = 0; i < 4; i++) {
        ASSERT_TRUE(run_until([&] { return listener.callers.size() >= 2; }));
        run_for(5ms);
        EXPECT_EQ(listener.callers.size(), 2U);
        weft_caller_reject(listener.next(), nullptr);
    }
}

// No stranger goes away, and none times out, so a client that waited for one would hang.
TEST_F(Listening, SilenceGarbageAndAFloodDoNotKeepAClientOut)
{
    Listener listener(server);
    std::deque<Stranger> strangers;
    size_t descriptors = footprint().descriptors;
    for (size_t i = 0; i < 600; i++) {
        const Bytes kinds[] = {
            {}, pattern(1 + i, i), Bytes(greeting.begin(), greeting.begin() + 12)};
        strangers.emplace_back(listener, kinds[i % 3]);
        if (i % 100 != 99)
            continue;
        weft_ep_t *ep = call(client, listener.info.port), *served = accept(server, listener.next());
        ASSERT_OK(flush(ep));
        ASSERT_OK(close_and_wait(ep));
        ASSERT_OK(close_and_wait(served));
    }
    EXPECT_TRUE(listener.callers.empty());
    EXPECT_LE(footprint().descriptors, descriptors + strangers.size() + 80);
}

TEST_F(Listening, ItBindsOnlyWhereItIsTold)
{
    Listener listener(server, "127.0.0.2");
    ASSERT_OK(listener.status);
    EXPECT_EQ(listener.info.name, "127.0.0.2:" + std::to_string(listener.info.port));
    EXPECT_EQ(flush(call(client, listener.info.port, {}, "127.0.0.3")), -ECONNREFUSED);
    EXPECT_EQ(Listener(server, "127.0.0.2", listener.info.port).status, -EADDRINUSE);
    EXPECT_HAS(weft_last_error(), "try another port");
    EXPECT_EQ(Listener(server, nullptr).status, -EINVAL);
    EXPECT_EQ(Listener(server, "127.0.0.1", 65536).status, -EINVAL);
    EXPECT_EQ(Listener(server, "192.0.2.77").status, -EADDRNOTAVAIL);
}

TEST_F(Listening, ItTakesIPv6AndHostNames)
{
    for (const char *host : {"localhost", "[::1]", "::1"}) {
        Listener listener(server, host);
        if (listener.status == -EADDRNOTAVAIL || listener.status == -EAFNOSUPPORT)
            GTEST_SKIP() << "loopback has no IPv6 address";
        weft_ep_t *ep = call(client, listener.info.port, {}, host);
        accept(server, listener.next());
        EXPECT_OK(flush(ep));
    }
}

TEST_F(Listening, PortZeroKeepsToTheAllowedRange)
{
    Node fenced({"WEFT_TLS=shm", "WEFT_TCP_PORTS=21000-21999"});
    Listener listener(fenced);
    EXPECT_EQ(listener.info.port / 1000, 21U);
}

TEST_F(Listening, ABadCallIsRefusedAtOnce)
{
    Bytes data(WEFT_MAX_PRIVATE_DATA + 1);
    auto params = sized<weft_ep_params_t>();
    weft_ep_t *ep;
    params.host = "127.0.0.1";
    EXPECT_EQ(weft_ep_create(client.worker, &params, &ep), -EINVAL);
    params.port = 1;
    params.private_data = data.data();
    params.private_length = data.size();
    EXPECT_EQ(weft_ep_create(client.worker, &params, &ep), -EMSGSIZE);
    params.address = data.data();
    EXPECT_EQ(weft_ep_create(client.worker, &params, &ep), -EINVAL);
}
