// Workers on loopback TCP, and plain sockets that stand in for strangers and for the network.
#ifndef WEFT_TEST_TCP_FIXTURE_H
#define WEFT_TEST_TCP_FIXTURE_H

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <gtest/gtest.h>
#include <weft/weft.h>

#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace tcp_test
{

inline int must(int status)
{
    if (status < 0)
        throw std::runtime_error(weft_last_error());
    return status;
}

// False if it is still not so after a minute.
inline bool eventually(const std::function<bool()> &done)
{
    auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    for (int round = 1; !done(); round++) {
        if (std::chrono::steady_clock::now() > deadline)
            return false;
        if (round % 64 == 0)
            std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return true;
}

inline void keep_doing(int milliseconds, const std::function<void()> &step)
{
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    eventually([&] { return step(), std::chrono::steady_clock::now() > end; });
}

inline long open_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

inline std::string pattern(size_t length, size_t seed)
{
    std::string bytes(length, '\0');
    char *data = bytes.data();
    for (size_t i = 0; i < length; i++)
        data[i] = static_cast<char>((i + seed * 977) * 2654435761U >> 13);
    return bytes;
}

// A worker's address, with the fields of its tcp part laid open (see docs/tcp.md).
struct Address {
    std::string bytes;

    size_t start() const { return bytes.size() - 61; } // its rail follows it
    uint16_t port() const
    {
        return static_cast<uint8_t>(bytes[start() + 2]) | static_cast<uint8_t>(bytes[start() + 3])
                                                              << 8;
    }
    std::string token() const { return bytes.substr(start() + 12, 16); }
    std::string proof() const { return bytes.substr(start() + 28, 16); }
    Address at_port(uint16_t port) const
    {
        Address moved = *this;
        moved.bytes[start() + 2] = static_cast<char>(port);
        moved.bytes[start() + 3] = static_cast<char>(port >> 8);
        return moved;
    }
};

// A handshake message that asks for a new link, and no heartbeats.
inline std::string handshake(const std::string &secret)
{
    return "wefttcp\2" + std::string(16, '\0') + secret;
}

// A context and a worker that offer nothing but loopback, and record what happens to them.
class Node
{
    weft_context_t *context_ = nullptr;
    std::deque<weft_op_t> ops_;
    std::deque<std::string> buffers_;

    static void on_message(void *arg, weft_ep_t *from, const void *data, size_t length)
    {
        EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 8, 0U);
        static_cast<Node *>(arg)->caller = from;
        static_cast<Node *>(arg)->inbox.emplace_back(static_cast<const char *>(data), length);
    }

    static void on_error(void *arg, weft_ep_t *, int status, const char *why)
    {
        static_cast<Node *>(arg)->status = status;
        static_cast<Node *>(arg)->why = why;
    }

public:
    weft_worker_t *worker = nullptr;
    std::vector<std::string> inbox;
    weft_ep_t *caller = nullptr; // of the last message
    int status = 0;
    std::string why;

    explicit Node(const std::string &setting = "WEFT_PEER_TIMEOUT=60s", const char *more = nullptr)
    {
        bool names_device = setting.find("WEFT_NET_DEVICES") == 0;
        const char *settings[] = {"WEFT_TLS=tcp", setting.c_str(),
                                  names_device ? nullptr : "WEFT_NET_DEVICES=127.0.0.1", more,
                                  nullptr};
        weft_params_t params = {sizeof(params), settings};
        weft_worker_params_t worker_params = {sizeof(worker_params), on_error, this};

        must(weft_open(&params, &context_));
        if (weft_worker_create(context_, &worker_params, &worker) < 0) {
            std::string error = weft_last_error();
            weft_close(context_);
            throw std::runtime_error(error);
        }
        must(weft_am_handler_set(worker, 0, on_message, this));
    }
    Node(const Node &) = delete;
    ~Node() { close(); }

    void close()
    {
        if (context_)
            weft_close(context_);
        context_ = nullptr;
    }

    int progress() const { return weft_progress(worker); }

    Address address() const
    {
        const void *bytes = nullptr;
        size_t length = 0;
        must(weft_worker_address(worker, &bytes, &length));
        return {std::string(static_cast<const char *>(bytes), length)};
    }

    int try_endpoint(const Address &peer, weft_ep_t **ep) const
    {
        weft_ep_params_t params = {sizeof(params), peer.bytes.data(), peer.bytes.size(), nullptr};
        return weft_ep_create(worker, &params, ep);
    }

    weft_ep_t *endpoint(const Address &peer) const
    {
        weft_ep_t *ep = nullptr;
        must(try_endpoint(peer, &ep));
        return ep;
    }

    void send(weft_ep_t *ep, const std::string &message)
    {
        const std::string &kept = buffers_.emplace_back(message);
        weft_op_t &op = ops_.emplace_back();
        op.done = [](weft_op_t *, int) {};
        must(weft_am_send(ep, 0, kept.data(), kept.size(), 0, &op));
    }
};

// Sends a message and waits for it, so that the connection is up. `network` runs meanwhile.
inline weft_ep_t *connect(
    Node &from, Node &to, const Address &address, const std::function<void()> &network = [] {})
{
    weft_ep_t *ep = from.endpoint(address);
    from.send(ep, "first");
    EXPECT_TRUE(eventually([&] {
        return network(), from.progress(), to.progress(), !to.inbox.empty() || from.status;
    }));
    EXPECT_EQ(to.inbox, std::vector<std::string>{"first"}) << from.why;
    to.inbox.clear();
    return ep;
}

// The same, and a message so long that the connection gets a socket for each direction.
inline weft_ep_t *connect_wide(Node &from, Node &to)
{
    weft_ep_t *ep = connect(from, to, to.address());
    from.send(ep, std::string(1 << 20, 'w'));
    EXPECT_TRUE(eventually([&] { return from.progress(), to.progress(), !to.inbox.empty(); }));
    to.inbox.clear();
    return ep;
}

// A plain socket on 127.0.0.1.
class Socket
{
    int fd_;

    static sockaddr_in loopback(uint16_t port)
    {
        return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    }

public:
    explicit Socket(int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) : fd_(fd)
    {
        int on = 1;
        setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    }
    Socket(Socket &&other) noexcept : fd_(other.fd_) { other.fd_ = -1; }
    ~Socket()
    {
        if (fd_ >= 0)
            close(fd_);
    }

    static Socket calling(uint16_t port)
    {
        Socket made;
        sockaddr_in address = loopback(port);
        EXPECT_EQ(::connect(made.fd_, reinterpret_cast<sockaddr *>(&address), sizeof(address)), 0);
        return made;
    }

    // Holds a free port, on which connections are refused unless it listens.
    static Socket bound(bool listening)
    {
        Socket made;
        sockaddr_in address = loopback(0);
        EXPECT_EQ(bind(made.fd_, reinterpret_cast<sockaddr *>(&address), sizeof(address)), 0);
        EXPECT_EQ(listening ? listen(made.fd_, 16) : 0, 0);
        return made;
    }

    uint16_t port() const
    {
        sockaddr_in address = {};
        socklen_t length = sizeof(address);
        getsockname(fd_, reinterpret_cast<sockaddr *>(&address), &length);
        return ntohs(address.sin_port);
    }

    bool shows(short events) const
    {
        pollfd entry = {fd_, events, 0};
        return poll(&entry, 1, 0) > 0;
    }

    void shut() const { shutdown(fd_, SHUT_RDWR); }

    bool hung_up() const { return shows(POLLRDHUP); }

    Socket accept() const
    {
        EXPECT_TRUE(eventually([&] { return shows(POLLIN); }));
        return Socket(shows(POLLIN) ? accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC) : -1);
    }

    // Each moves what it can without waiting.
    size_t write(const std::string &bytes) const
    {
        return std::max<ssize_t>(
            0, ::send(fd_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
    }
    std::string read(size_t most) const
    {
        std::string bytes(most, '\0');
        bytes.resize(std::max<ssize_t>(0, recv(fd_, bytes.data(), most, MSG_DONTWAIT)));
        return bytes;
    }

    std::string read_all(size_t length) const
    {
        std::string bytes;
        eventually([&] {
            bool ended = hung_up();
            return (bytes += read(length - bytes.size())).size() == length || ended;
        });
        return bytes;
    }
};

} // namespace tcp_test

#endif
