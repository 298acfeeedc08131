// What every back end of a capture and of a sender does alike.
#include <algorithm>
#include <csignal>
#include <map>
#include <random>
#include <sys/time.h>

#include "fixture.h"

namespace
{

class AnyCapture : public CaptureFixture
{
protected:
    static std::vector<Bytes> numbered(size_t count, size_t size, uint32_t first = 0)
    {
        std::vector<Bytes> payloads(count);
        for (Bytes &payload : payloads)
            payload = pattern(size, first++);
        return payloads;
    }

    // One a call, so that they make no train.
    void send_singly(const std::vector<Bytes> &payloads)
    {
        for (const Bytes &payload : payloads)
            send({payload});
    }
};

uint64_t time_of_day()
{
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

TEST_P(AnyCapture, DescribesAPacket)
{
    sender_params.local_port = free_port();
    open({group(1)});
    uint64_t before = time_of_day();
    send({pattern(100, 1)});
    weft_packet_t packet = receive(1)[0];

    EXPECT_EQ(payload_of(packet), pattern(100, 1));
    EXPECT_EQ(name_of(packet.destination, packet.destination_port), group(1));
    EXPECT_EQ(name_of(packet.source, packet.source_port),
              "127.0.0.1:" + std::to_string(sender_params.local_port));
    EXPECT_GT(packet.timestamp, before - 1000000);
    EXPECT_LT(packet.timestamp, time_of_day() + 1000000);
    EXPECT_EQ(info().backend, backend);
    EXPECT_STREQ(info().device, backend == "socket" ? "lo" : "mlx5_0:1");
    if (trains()) {
        EXPECT_EQ(packet.frame, nullptr);
        return;
    }
    ASSERT_EQ(packet.frame_length, 142U);
    EXPECT_EQ(packet.payload, packet.frame + 42);
    EXPECT_EQ(Bytes(packet.frame, packet.frame + 6),
              (Bytes{1, 0, 0x5e, uint8_t(getpid() >> 8 & 0x7f), uint8_t(getpid()), 1}));
    EXPECT_EQ(Bytes(packet.frame + 12, packet.frame + 18), (Bytes{8, 0, 0x45, 0, 0, 128}));
}

TEST_P(AnyCapture, DescribesEachPacketWhenSourcesAndLengthsChange)
{
    ASSERT_EQ(try_capture({group(1)}), 0);
    // The last differs only in its address, which only a socket can choose freely here.
    const uint16_t one = free_port(), other = free_port();
    const std::vector<std::tuple<std::string, uint16_t, size_t>> cases = {
        {"127.0.0.1", one, 0},
        {"127.0.0.1", one, 30},
        {"127.0.0.1", other, 30},
        {"127.0.0.1", other, 30},
        {backend == "socket" ? "127.0.0.8" : "127.0.0.1", other, 30}};
    for (const auto &[address, source_port, size] : cases) {
        interface = address;
        sender_params.local_port = source_port;
        ASSERT_EQ(try_sender({group(1)}), 0);
        send({pattern(size, 1)});
        weft_packet_t packet = receive(1)[0];
        EXPECT_EQ(name_of(packet.source, packet.source_port),
                  address + ":" + std::to_string(source_port));
        EXPECT_EQ(name_of(packet.destination, packet.destination_port), group(1));
        if (trains())
            continue;
        EXPECT_EQ(memcmp(packet.frame + 26, &packet.source, 4), 0);
        EXPECT_EQ(packet.frame[34] << 8 | packet.frame[35], source_port);
        EXPECT_EQ(packet.frame[39], size + 8);
    }
}

// With few slots free, a socket has to close the gaps in its row of messages.
TEST_P(AnyCapture, KeepsOrderAndBytesWhileItsRoomComesAndGoes)
{
    std::mt19937 random(11);
    std::vector<std::pair<weft_packet_t, uint32_t>> held;
    const size_t room = backend == "mlx5" ? 200 : 28;
    params.buffer_size = 256 << 10;
    open({group(1)});
    for (uint32_t next = 0; next < 400;) {
        size_t count = std::min<size_t>(1 + random() % 9, room - held.size());
        send_singly(numbered(count, 40, next));
        for (const weft_packet_t &packet : receive(count, 1 + random() % 9))
            held.emplace_back(packet, next++);
        for (const auto &[packet, seed] : held)
            ASSERT_TRUE(payload_of(packet) == pattern(40, seed)) << seed;
        std::shuffle(held.begin(), held.end(), random);
        for (size_t some = random() % 9; some && !held.empty(); some--, held.pop_back())
            release({held.back().first});
    }
    EXPECT_EQ(info().dropped, 0U);
}

TEST_P(AnyCapture, StampsPacketsWhenTheyArriveAndNotWhenTheyAreRead)
{
    open({group(1)});
    // The kernel takes a moment to start stamping.
    ASSERT_TRUE(eventually([&] {
        send({pattern(8, 1)});
        info(); // the model serves doorbells before any command
        uint64_t between = time_of_day();
        usleep(20000);
        send({pattern(8, 2)});
        info();
        Packets packets = receive(2);
        release(packets);
        return packets[0].timestamp < between + 1000000 &&
               packets[1].timestamp > between + 19000000 &&
               packets[1].timestamp < time_of_day() + 1000000;
    }));
}

TEST_P(AnyCapture, TakesSeveralGroupsAndAHost)
{
    Names names = {host()};
    for (int i = 1; i <= 24; i++) // more than one socket may join
        names.push_back(group(i / 2, i % 2));
    open(names);
    for (size_t i = 0; i < names.size(); i++)
        send({pattern(20, i)}, i);

    std::map<std::string, Bytes> got;
    for (const weft_packet_t &packet : receive(names.size()))
        got[name_of(packet.destination, packet.destination_port)] = payload_of(packet);
    for (size_t i = 0; i < names.size(); i++)
        EXPECT_EQ(got[names[i]], pattern(20, i)) << names[i];
}

TEST_P(AnyCapture, HearsNothingThatIsForOthers)
{
    Names others = {group(2), group(1, 1), group(1, 0, true), host()};
    ASSERT_EQ(try_capture(others), 0);
    Capture neighbour = std::move(capture);
    ASSERT_EQ(try_capture({group(1)}), 0);
    others.push_back(group(1));
    ASSERT_EQ(try_sender(others), 0);
    for (size_t i = 0; i < others.size(); i++)
        send({pattern(30, i)}, i);

    expect_payloads({pattern(30, 4)});
    weft_packet_t packet;
    EXPECT_EQ(weft_capture_receive(capture.get(), &packet, 1), 0);
    EXPECT_EQ(info().dropped + info().malformed, 0U);
    capture.swap(neighbour);
    receive(4); // they were on the wire
}

TEST_P(AnyCapture, SharesAGroupWithAnotherCapture)
{
    open({group(1)});
    Capture first = std::move(capture);
    ASSERT_EQ(try_capture({group(1)}), 0);
    send(numbered(3, 50));
    expect_payloads(numbered(3, 50));
    capture.swap(first);
    expect_payloads(numbered(3, 50));
}

TEST_P(AnyCapture, IsAMemberOfItsGroupUntilItCloses)
{
    char command[64];
    in_addr address;
    inet_pton(AF_INET, group(7).substr(0, group(7).find(':')).c_str(), &address);
    snprintf(command, sizeof(command), "grep -q %08X /proc/net/igmp", address.s_addr);
    ASSERT_EQ(try_capture({group(7)}), 0);
    EXPECT_EQ(system(command), 0);
    capture.reset();
    EXPECT_NE(system(command), 0);
}

TEST_P(AnyCapture, CarriesSizesFrom0To9000)
{
    std::vector<Bytes> batch;
    uint64_t packets = 0, bytes = 0;
    open({host()});
    // Each size up to a few strides, and then a step that meets every remainder.
    for (size_t size = 0; size <= 9000; size += size < 600 || size > 8950 ? 1 : 23) {
        batch.push_back(pattern(size, size));
        packets++;
        bytes += size;
        if (batch.size() == 12 || size == 9000) {
            send(batch);
            expect_payloads(batch);
            batch.clear();
        }
    }
    EXPECT_EQ(info().packets, packets);
    EXPECT_EQ(info().bytes, bytes);
    EXPECT_EQ(info().dropped + info().malformed, 0U);
}

TEST_P(AnyCapture, WrapsItsRingsManyTimes)
{
    params.buffer_size = 256 << 10;
    params.max_payload = 200;
    open({group(1)});
    // On mlx5 each takes one stride, so that packets end entries, and the CQ laps with them.
    for (uint32_t round = 0; round < 50; round++) {
        auto payloads = numbered(101, 200, round * 101);
        send(payloads);
        expect_payloads(payloads, 1 + round);
    }
    EXPECT_EQ(info().dropped, 0U);
}

TEST_P(AnyCapture, SkipsFillers)
{
    uint64_t fillers = backend == "mlx5" ? model_count("fillers") : 0;
    open({group(1)});
    for (uint32_t round = 0; round < 15; round++) {
        send(numbered(10, 9000, round));
        expect_payloads(numbered(10, 9000, round), 3);
    }
    EXPECT_EQ(info().dropped + info().malformed, 0U);
    if (backend == "mlx5") {
        EXPECT_EQ(model_count("fillers") - fillers, 150U / 14); // an entry has room for 14
    }
}

TEST_P(AnyCapture, LeavesHeldPacketsAloneAndGoesOnAroundThem)
{
    std::mt19937 random(7);
    open({group(1)});
    send(numbered(1, 3000, 999));
    Packets kept = receive(1);
    for (uint32_t round = 0; round < 60; round++) {
        auto payloads = numbered(10, 3000, round * 10);
        send(payloads);
        Packets packets = receive(10);
        for (size_t i = 0; i < packets.size(); i++)
            ASSERT_TRUE(payload_of(packets[i]) == payloads[i]);
        std::shuffle(packets.begin(), packets.end(), random);
        release({packets.begin(), packets.begin() + 3});
        release({packets.begin() + 3, packets.end()});
    }
    EXPECT_TRUE(payload_of(kept[0]) == pattern(3000, 999));
    EXPECT_EQ(info().dropped, 0U);
}

TEST_P(AnyCapture, CountsExactlyWhatASlowConsumerLoses)
{
    const size_t sent = 400;
    uint64_t lost = 0;
    params.buffer_size = 256 << 10;
    open({group(1)});
    for (int round = 0; round < 2; round++) {
        uint64_t before = backend == "socket" ? 0 : model_count("dropped_frames");
        send_singly(numbered(sent, 4000));
        uint64_t dropped = info().dropped - lost; // while the rest still waits
        ASSERT_GT(dropped, 0U);
        ASSERT_LT(dropped, sent);
        if (backend != "socket") {
            EXPECT_EQ(dropped, model_count("dropped_frames") - before);
        }
        for (uint32_t i = 0; i < sent - dropped; i++)
            expect_payloads({pattern(4000, i)});
        weft_packet_t packet;
        EXPECT_EQ(weft_capture_receive(capture.get(), &packet, 1), 0);
        lost += dropped;
        EXPECT_EQ(info().dropped, lost);
        EXPECT_EQ(info().packets + lost, sent * (round + 1));
    }
}

TEST_P(AnyCapture, RefusesToSleepWhileAllIsHeld)
{
    Packets held;
    params.buffer_size = 256 << 10;
    open({group(1)});
    while (weft_capture_arm(capture.get()) != -ENOBUFS) {
        ASSERT_LT(held.size(), 100U);
        send({pattern(8148, held.size())}); // 32 strides, so no filler is due
        held.push_back(receive(1)[0]);
    }
    EXPECT_TRUE(error_says("release some"));
    release(held);
    EXPECT_EQ(weft_capture_arm(capture.get()), 0);
    send(numbered(2, 10));
    expect_payloads(numbered(2, 10));
}

TEST_P(AnyCapture, WakesASleeperForEachPacket)
{
    open({group(1), group(2)});
    for (uint32_t round = 0; round < 10; round++) { // more than the arming sequence counts
        ASSERT_EQ(weft_capture_arm(capture.get()), 0);
        EXPECT_FALSE(wakes_within(2));
        send(numbered(2, 40, round), round % 2);
        ASSERT_TRUE(wakes_within(20000));
        info();
        EXPECT_EQ(weft_capture_arm(capture.get()), -EBUSY);
        expect_payloads(numbered(1, 40, round));
        EXPECT_EQ(weft_capture_arm(capture.get()), -EBUSY);
        expect_payloads(numbered(1, 40, round + 1));
    }
}

TEST_P(AnyCapture, CountsAndSkipsPayloadsThatAreTooLong)
{
    params.max_payload = 128;
    open({group(1)});
    send({pattern(129, 0), pattern(128, 1), pattern(5000, 2), pattern(5000, 3), pattern(1, 4)});
    expect_payloads({pattern(128, 1), pattern(1, 4)});
    EXPECT_EQ(info().malformed, 3U);
    EXPECT_EQ(info().dropped, 0U);
}

TEST_P(AnyCapture, RefusesAPacketThatIsNotOut)
{
    open({group(1)});
    send(numbered(1, 10));
    Packets packets = receive(1);
    release(packets);
    EXPECT_EQ(weft_capture_release(capture.get(), packets.data(), 1), -EINVAL);
    EXPECT_TRUE(error_says("release each one once"));
    packets[0].internal = UINT32_MAX;
    EXPECT_EQ(weft_capture_release(capture.get(), packets.data(), 1), -EINVAL);
    send(numbered(2, 10));
    expect_payloads(numbered(2, 10));
}

TEST_P(AnyCapture, NamesWhatIsWrongWithAnAddress)
{
    for (const char *bad : {"239.1.2.3", "239.1.2.3:0", "239.1.2.3:65536", "239.1.2.3:7x",
                            "239.1.2:7", "[ff02::1]:7", "239.1.2.3:-7", ""}) {
        EXPECT_EQ(try_capture({bad}), -EINVAL) << bad;
        EXPECT_TRUE(error_says(std::string("\"") + bad + "\" is not")) << weft_last_error();
    }
    EXPECT_EQ(try_capture({}), -EINVAL);
    EXPECT_EQ(try_capture({host(), ":" + std::to_string(port)}), -EINVAL);
    EXPECT_TRUE(error_says("named twice"));
    EXPECT_EQ(try_capture({"203.0.113.9:7"}), -EADDRNOTAVAIL);
    EXPECT_TRUE(error_says("neither a multicast group nor an address of lo"));
    interface = "203.0.113.9";
    EXPECT_EQ(try_capture({group(1)}), -EADDRNOTAVAIL);
    EXPECT_TRUE(error_says("203.0.113.9 is not an address of this host"));
    interface = "lo";
    EXPECT_EQ(try_sender({group(1)}), -EINVAL);
}

TEST_P(AnyCapture, SendsNothingOfABatchWithABadPayload)
{
    Bytes big(65508);
    iovec pieces[] = {{big.data(), 5}, {big.data(), big.size()}};
    open({group(1)});
    EXPECT_EQ(weft_capture_sender_send(sender.get(), 0, pieces, 2), -EMSGSIZE);
    EXPECT_TRUE(error_says("payload 1 has 65508 bytes"));
    EXPECT_EQ(weft_capture_sender_send(sender.get(), 1, pieces, 1), -EINVAL);
    send(numbered(1, 9));
    expect_payloads(numbered(1, 9));
}

TEST_P(AnyCapture, NeverSendsAheadOfItsRate)
{
    sender_params.rate = 8000000; // a millisecond for each
    open({group(1)});
    uint64_t start = time_of_day();
    send(numbered(20, 1000));
    send(numbered(20, 1000));
    Packets packets = receive(40);
    for (size_t i = 0; i < packets.size(); i++)
        EXPECT_GT(packets[i].timestamp + 100000, start + i * 1000000) << i;

    weft_capture_sender_info_t sent = {};
    sent.size = sizeof(sent);
    ASSERT_EQ(weft_capture_sender_query(sender.get(), &sent), 0);
    EXPECT_EQ(sent.packets, 40U);
    EXPECT_EQ(sent.bytes, 40000U);
}

TEST_P(AnyCapture, EarnsNoBurstByAPause)
{
    const auto payloads = numbered(20, 1000);
    sender_params.rate = 80000000; // 100 microseconds for each
    open({group(1)});
    send(numbered(1, 1000));
    usleep(3000);
    auto start = std::chrono::steady_clock::now();
    send(payloads);
    EXPECT_GE(std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count(), 1900000);
}

TEST_P(AnyCapture, StopsPacingForASignal)
{
    Bytes bytes(1000);
    iovec pieces[] = {{bytes.data(), 1000}, {bytes.data(), 1000}};
    struct sigaction action = {}, old;
    itimerval ticks = {{0, 10000}, {0, 10000}}, none = {};
    sender_params.rate = 200; // 40 seconds for each
    open({group(1)});
    action.sa_handler = [](int) {};
    sigaction(SIGALRM, &action, &old);
    setitimer(ITIMER_REAL, &ticks, nullptr);
    EXPECT_EQ(weft_capture_sender_send(sender.get(), 0, pieces, 2), 1);
    EXPECT_EQ(weft_capture_sender_send(sender.get(), 0, pieces, 1), -EINTR);
    setitimer(ITIMER_REAL, &none, nullptr);
    sigaction(SIGALRM, &old, nullptr);
}

INSTANTIATE_TEST_SUITE_P(, AnyCapture, testing::Values("mlx5", "verbs", "socket", "trains"),
                         parameter_name);

} // namespace
