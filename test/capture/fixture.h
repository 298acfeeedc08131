// A capture and a sender on loopback, with endpoints that no other process uses.
#pragma once

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <weft/capture.h>

using Bytes = std::vector<uint8_t>;
using Names = std::vector<std::string>;
using Packets = std::vector<weft_packet_t>;
using Capture = std::unique_ptr<weft_capture_t, decltype(&weft_capture_close)>;
using Sender = std::unique_ptr<weft_capture_sender_t, decltype(&weft_capture_sender_close)>;

inline void need(bool condition, const std::string &what)
{
    if (!condition)
        throw std::runtime_error(what + ": " + weft_last_error());
}

inline bool error_says(const std::string &words)
{
    return std::string(weft_last_error()).find(words) != std::string::npos;
}

inline bool on_model()
{
    return getenv("SOFTMLX5_HOST");
}

// One of the model's counters.
inline uint64_t model_count(const std::string &key)
{
    FILE *pipe = popen(("softmlx5 --stats | sed -n 's/^" + key + "=//p'").c_str(), "r");
    char line[32];
    bool found = pipe && fgets(line, sizeof(line), pipe);
    need(pipe && pclose(pipe) == 0 && found, "softmlx5 --stats");
    return std::stoull(line);
}

inline Bytes pattern(size_t size, uint32_t seed)
{
    Bytes bytes(size);
    uint8_t *data = bytes.data();
    for (size_t i = 0; i < size; i++)
        data[i] = static_cast<uint8_t>((seed >> i % 4 * 8) + i / 4 * 7);
    return bytes;
}

inline Bytes payload_of(const weft_packet_t &packet)
{
    return {packet.payload, packet.payload + packet.length};
}

inline std::string name_of(in_addr address, in_port_t port)
{
    char text[INET_ADDRSTRLEN];
    return inet_ntop(AF_INET, &address, text, sizeof(text)) + (":" + std::to_string(ntohs(port)));
}

inline uint16_t free_port()
{
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    need(bind(fd, reinterpret_cast<sockaddr *>(&address), size) == 0 &&
             getsockname(fd, reinterpret_cast<sockaddr *>(&address), &size) == 0,
         "finding a port");
    close(fd);
    return ntohs(address.sin_port);
}

template <typename Condition> bool eventually(Condition condition)
{
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline)
            return false;
        usleep(100);
    }
    return true;
}

// The parameter is a back end, or "trains" for sockets that coalesce.
class CaptureFixture : public testing::TestWithParam<std::string>
{
protected:
    std::string backend, interface = "127.0.0.1";
    uint16_t port = free_port();
    weft_capture_params_t params = {sizeof(params), nullptr, nullptr, nullptr, 512 << 10, 0, 0};
    weft_capture_sender_params_t sender_params = {
        sizeof(sender_params), nullptr, nullptr, nullptr, 0, 0, 0, 0};
    Capture capture{nullptr, weft_capture_close};
    Sender sender{nullptr, weft_capture_sender_close};

    void SetUp() override
    {
        backend = trains() ? "socket" : GetParam();
        params.flags = trains() ? WEFT_CAPTURE_COALESCE : 0;
        if (backend != "socket" && !on_model())
            GTEST_SKIP() << "it needs softmlx5: run test/capture/suite.sh in a build with RDMA";
    }

    bool trains() const { return GetParam() == "trains"; }

    // Those with `high` set have the same MAC address as those without.
    std::string group(int number, int port_offset = 0, bool high = false) const
    {
        uint32_t address = 239U << 24 | high << 23 | (getpid() & 0x7fff) << 8 | number;
        return name_of({htonl(address)}, htons(port + port_offset));
    }

    std::string host() const { return interface + ":" + std::to_string(port); }

    template <typename Params, typename Handle, typename Owner>
    int try_open(int (*open)(const Params *, Handle **), Params given, const Names &names,
                 Owner &owner)
    {
        std::string choice = "WEFT_CAPTURE=" + backend;
        const char *settings[] = {choice.c_str(), nullptr};
        std::vector<const char *> endpoints(names.size() + 1);
        Handle *handle = nullptr;

        for (size_t i = 0; i < names.size(); i++)
            endpoints[i] = names[i].c_str();
        given.interface = interface.c_str();
        given.endpoints = endpoints.data();
        given.settings = settings;
        owner.reset();
        int status = open(&given, &handle);
        owner.reset(handle);
        return status;
    }

    int try_capture(const Names &names)
    {
        return try_open(weft_capture_open, params, names, capture);
    }
    int try_sender(const Names &names)
    {
        return try_open(weft_capture_sender_open, sender_params, names, sender);
    }

    void open(const Names &names)
    {
        need(try_capture(names) == 0, "opening the capture");
        need(try_sender(names) == 0, "opening the sender");
    }

    void send(const std::vector<Bytes> &payloads, size_t endpoint = 0)
    {
        std::vector<iovec> pieces(payloads.size());
        for (size_t i = 0; i < payloads.size(); i++)
            pieces[i] = {const_cast<uint8_t *>(payloads[i].data()), payloads[i].size()};
        need(weft_capture_sender_send(sender.get(), endpoint, pieces.data(), pieces.size()) ==
                 static_cast<int>(pieces.size()),
             "sending");
    }

    // Waits for exactly that many, taking at most `step` at a time, and holds them.
    Packets receive(size_t count, size_t step = SIZE_MAX)
    {
        Packets packets(count);
        size_t got = 0;
        need(eventually([&] {
                 int more;
                 while ((more = weft_capture_receive(capture.get(), packets.data() + got,
                                                     std::min(step, count - got))) > 0)
                     got += more;
                 need(more == 0, "receiving");
                 return got == count;
             }),
             "packets are missing");
        return packets;
    }

    void release(const Packets &packets)
    {
        need(weft_capture_release(capture.get(), packets.data(), packets.size()) == 0, "releasing");
    }

    void expect_payloads(const std::vector<Bytes> &payloads, size_t step = SIZE_MAX)
    {
        Packets packets = receive(payloads.size(), step);
        for (size_t i = 0; i < packets.size(); i++)
            ASSERT_TRUE(payload_of(packets[i]) == payloads[i])
                << "packet " << i << " of " << payloads[i].size() << " bytes";
        release(packets);
    }

    weft_capture_info_t info()
    {
        weft_capture_info_t result = {};
        result.size = sizeof(result);
        need(weft_capture_query(capture.get(), &result) == 0, "querying");
        return result;
    }

    bool wakes_within(int milliseconds)
    {
        pollfd descriptor = {weft_capture_fd(capture.get()), POLLIN, 0};
        return poll(&descriptor, 1, milliseconds) == 1;
    }
};

inline std::string parameter_name(const testing::TestParamInfo<std::string> &info)
{
    return info.param;
}
