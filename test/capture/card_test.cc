// What only a card meets: bad frames, faults, the choice of a back end, and the model's steering.
#include <fstream>
#include <infiniband/mlx5dv.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "wire.h"

namespace
{

void inject(const std::string &fault)
{
    need(system(("softmlx5 --inject " + fault).c_str()) == 0, fault);
}

class CardCapture : public CaptureFixture
{
protected:
    void TearDown() override
    {
        if (on_model())
            inject("clear");
    }

    Frame frame() const { return {group(1)}; }

    void expect_lasting_failure(int expected, const std::string &words)
    {
        weft_packet_t packet;
        int status = 0;
        ASSERT_TRUE(wakes_within(20000));
        ASSERT_TRUE(
            eventually([&] { return status = weft_capture_receive(capture.get(), &packet, 1); }));
        EXPECT_EQ(status, expected);
        EXPECT_EQ(weft_capture_receive(capture.get(), &packet, 1), expected);
        EXPECT_EQ(weft_capture_arm(capture.get()), expected);
        EXPECT_TRUE(error_says(words)) << weft_last_error();
        EXPECT_EQ(info().packets, 1U);
    }
};

TEST_P(CardCapture, ParsesTagsOptionsAndPadding)
{
    std::vector<Frame> frames(6, frame());
    Wire wire;
    ASSERT_EQ(try_capture({group(1)}), 0);
    frames[0].tags = {0x81, 0, 0, 5};
    frames[1].options = {0x94, 4, 0, 0};
    frames[2].tags = {0x88, 0xa8, 0, 1, 0x81, 0, 0, 5};
    frames[2].options = Bytes(40, 1);
    frames[2].payload = pattern(9000, 2);
    frames[3].padding = 11;
    frames[4].ip_excess = frames[4].padding = 6;
    frames[5].fragment = 0x4000;
    for (const Frame &each : frames) {
        wire.send(each.bytes());
        weft_packet_t packet = receive(1)[0];
        EXPECT_EQ(payload_of(packet), each.payload);
        EXPECT_EQ(Bytes(packet.frame, packet.frame + packet.frame_length), each.bytes());
        EXPECT_EQ(name_of(packet.source, packet.source_port), "66.9.149.187:2794");
        EXPECT_EQ(name_of(packet.destination, packet.destination_port), group(1));
    }
}

TEST_P(CardCapture, CountsAndSkipsMalformedFrames)
{
    std::vector<Frame> frames(7, frame());
    Wire wire;
    ASSERT_EQ(try_capture({group(1)}), 0);
    frames[0].padding = -1;
    frames[1].fragment = 0x2000;
    frames[2].ip_excess = 1;
    frames[3].ip_excess = -1;
    frames[4].udp_excess = 1;
    frames[5].udp_excess = frames[5].ip_excess = -41;
    frames[6].udp_excess = -48;
    for (size_t i = 0; i < frames.size(); i++) {
        wire.send(frames[i].bytes());
        wire.send(Frame{group(1), pattern(40, i + 1)}.bytes());
        expect_payloads({pattern(40, i + 1)});
        EXPECT_EQ(info().malformed, i + 1);
    }
    EXPECT_EQ(info().dropped, 0U);
}

TEST_P(CardCapture, FindsTheOddFrameInARunOfOneLength)
{
    std::vector<Frame> odd(7, frame());
    std::vector<Bytes> expected;
    Wire wire;
    ASSERT_EQ(try_capture({group(1)}), 0);
    odd[0].fragment = 0x2000;
    odd[1].ip_excess = 1;
    odd[2].udp_excess = 1;
    odd[3].padding = -1;
    odd[4].tags = {0x81, 0, 0, 5};
    odd[5].options = Bytes(4, 1);
    odd[6].padding = odd[6].ip_excess = 4;
    for (size_t i = 0; i < odd.size(); i++) {
        for (int k = 0; k < 4; k++) {
            expected.push_back(pattern(40, expected.size()));
            wire.send(Frame{group(1), expected.back()}.bytes());
        }
        if (i >= 4)
            expected.push_back(odd[i].payload = pattern(36, i));
        wire.send(odd[i].bytes());
    }
    info(); // all are there now, and come as one batch
    expect_payloads(expected);
    EXPECT_EQ(info().malformed, 4U);
    EXPECT_EQ(info().bytes, 28U * 40 + 3 * 36);
}

TEST_P(CardCapture, WrapsABufferOfLargeEntries)
{
    params.buffer_size = 4 << 20;
    open({group(1)});
    for (uint32_t round = 0; round < 12; round++) {
        std::vector<Bytes> payloads(50, pattern(9000, round));
        send(payloads);
        expect_payloads(payloads);
    }
    EXPECT_EQ(info().dropped + info().malformed, 0U);
}

TEST_P(CardCapture, GivesTheRoomOfMalformedFramesBack)
{
    Frame bad = {group(1), pattern(9000, 0)};
    Wire wire;
    weft_packet_t packet;
    ASSERT_EQ(try_capture({group(1)}), 0);
    bad.padding = -1;
    for (int i = 0; i < 150; i++) {
        wire.send(bad.bytes());
        ASSERT_EQ(weft_capture_receive(capture.get(), &packet, 1), 0);
    }
    EXPECT_EQ(info().malformed, 150U);
}

TEST_P(CardCapture, LeavesWhatItsRuleDoesNotMatchToTheKernel)
{
    std::vector<Frame> frames(3, frame());
    Wire wire;
    ASSERT_EQ(try_capture({group(1)}), 0);
    frames[0].protocol = IPPROTO_TCP;
    frames[1].wrong_mac = true;
    frames[2].fragment = 5; // a later one, which has no ports
    for (const Frame &each : frames)
        wire.send(each.bytes());
    wire.send(Frame{group(1), pattern(9, 9)}.bytes());
    expect_payloads({pattern(9, 9)});
    EXPECT_EQ(info().malformed + info().dropped, 0U);
}

TEST_P(CardCapture, RegistersWithRelaxedOrdering)
{
    uint64_t before = model_count("relaxed_registrations");
    ASSERT_EQ(try_capture({group(1), group(2)}), 0);
    EXPECT_EQ(model_count("relaxed_registrations"), before + 1);
    EXPECT_EQ(model_count("flows"), 2U);
}

TEST_P(CardCapture, SurvivesEachRefusalWhileItOpens)
{
    int refusals = 0, uncounted = 0;
    for (int nth = 1; nth <= 11; nth++) {
        inject("fail-create=" + std::to_string(nth));
        int status = try_capture({group(1), group(2)});
        ASSERT_TRUE(status == 0 || status == -ENOMEM) << weft_last_error();
        refusals += status != 0;
        uncounted += !status && info().dropped == WEFT_DROPS_UNKNOWN;
        capture.reset();
    }
    EXPECT_GE(refusals, 6);
    EXPECT_EQ(uncounted, 2); // without counters, or without a rule that counts
    EXPECT_EQ(model_count("pinned_bytes") + model_count("flows"), 0U);
}

TEST_P(CardCapture, GoesOnAfterItsPortWasDown)
{
    open({group(1)});
    inject("port-down");
    send({pattern(5, 1)});
    inject("port-up");
    send({pattern(5, 2)});
    expect_payloads({pattern(5, 2)});
}

TEST_P(CardCapture, WakesWithAnErrorWhenItsQueueFails)
{
    open({group(1)});
    send({pattern(5, 1)});
    expect_payloads({pattern(5, 1)});
    ASSERT_EQ(weft_capture_arm(capture.get()), 0);
    inject("cq-error");
    expect_lasting_failure(-EIO, "open again");
}

// With no receive posted there is nothing to flush, so only the card's event tells.
TEST_P(CardCapture, LearnsThatItsQueueHasFailedWhileAllIsHeld)
{
    weft_packet_t packet;
    params.buffer_size = 256 << 10;
    Wire wire;
    open({group(1)});
    while (weft_capture_arm(capture.get()) != -ENOBUFS) {
        send({pattern(8148, 0)});
        receive(1);
    }
    inject("qp-fatal=" + std::to_string(wire.qp->qp_num + 1)); // the model numbers them in turn
    EXPECT_TRUE(
        eventually([&] { return weft_capture_receive(capture.get(), &packet, 1) == -EIO; }));
    EXPECT_TRUE(error_says("a queue of the card has failed")) << weft_last_error();
}

TEST_P(CardCapture, TakesItsModuleFromTheModulePathFirst)
{
    std::string folder = testing::TempDir() + "weft-modules-XXXXXX";
    ASSERT_TRUE(mkdtemp(folder.data()));
    std::string file = folder + "/weft_capture_" + backend + ".so";
    std::ofstream(file) << "no module";
    setenv("WEFT_MODULE_PATH", folder.c_str(), 1);
    EXPECT_EQ(try_capture({group(1)}), -ENOENT);
    EXPECT_TRUE(error_says("does not load: " + file)) << weft_last_error();
    unlink(file.c_str());
    EXPECT_EQ(try_capture({group(1)}), 0);
    unsetenv("WEFT_MODULE_PATH");
    rmdir(folder.c_str());
}

TEST_P(CardCapture, WakesWithAnErrorWhenTheCardDies)
{
    iovec piece = {nullptr, 0};
    open({group(1)});
    send({pattern(5, 1)});
    expect_payloads({pattern(5, 1)});
    ASSERT_EQ(weft_capture_arm(capture.get()), 0);
    inject("device-fatal");
    expect_lasting_failure(-ENODEV, "the card has failed");
    EXPECT_TRUE(eventually(
        [&] { return weft_capture_sender_send(sender.get(), 0, &piece, 1) == -ENODEV; }));
}

TEST_P(CardCapture, SaysWhenItsLastFramesMayNotHaveLeft)
{
    setenv("WEFT_CLOSE_TIMEOUT", "30ms", 1);
    open({group(1)});
    unsetenv("WEFT_CLOSE_TIMEOUT");
    inject("late-completions=60000");
    send({pattern(5, 1)});
    EXPECT_EQ(weft_capture_sender_close(sender.release()), -ETIMEDOUT);
}

TEST_P(CardCapture, SaysWhyAnAddressWillNotDo)
{
    EXPECT_EQ(try_sender({"127.0.0.77:7"}), -EHOSTUNREACH);
    EXPECT_TRUE(error_says("MAC address of 127.0.0.77"));
    interface = "127.0.0.9";
    EXPECT_EQ(try_capture({group(1)}), -ENODEV);
    EXPECT_TRUE(error_says("127.0.0.9 is on lo, which is not on an RDMA device"));
    interface = "127.0.0.4";
    EXPECT_EQ(try_capture({group(1)}), -EOPNOTSUPP);
    EXPECT_TRUE(error_says("mlx5_3:1 is an InfiniBand port"));
}

INSTANTIATE_TEST_SUITE_P(, CardCapture, testing::Values("mlx5", "verbs"), parameter_name);

class Choice : public CaptureFixture
{
protected:
    __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct sets[2] = {};

    void SetUp() override
    {
        syscall(SYS_capget, &header, sets);
        CaptureFixture::SetUp();
    }

    void TearDown() override { syscall(SYS_capset, &header, sets); }

    std::string chosen(const std::string &address)
    {
        interface = address;
        open({group(1)});
        send({pattern(7, 7)});
        expect_payloads({pattern(7, 7)});
        return info().backend + (": " + std::string(info().why));
    }
};

TEST_P(Choice, TakesTheBestThatOpensAndSaysWhy)
{
    EXPECT_EQ(chosen("127.0.0.1"), "mlx5: it is the best");
    EXPECT_EQ(chosen("127.0.0.3"), "verbs: mlx5: mlx5_2 has no multi-packet receive queues");
    EXPECT_EQ(chosen("127.0.0.9"), "socket: mlx5: 127.0.0.9 is on lo, which is not on an RDMA "
                                   "device (rdma link lists them); verbs: likewise");
    if (sets[0].effective & 1U << CAP_NET_RAW) {
        EXPECT_EQ(chosen("127.0.0.2"), "mlx5: it is the best");
    }
}

TEST_P(Choice, FallsBackWithoutCapNetRawAndSaysHowToGrantIt)
{
    __user_cap_data_struct fewer[2] = {sets[0], sets[1]};
    fewer[0].effective &= ~(1U << CAP_NET_RAW);
    ASSERT_EQ(syscall(SYS_capset, &header, fewer), 0);

    testing::internal::CaptureStderr();
    std::string result = chosen("127.0.0.2"), log = testing::internal::GetCapturedStderr();
    EXPECT_EQ(result.find("socket: mlx5: mlx5_1: raw packets need CAP_NET_RAW"), 0U) << result;
    EXPECT_NE(log.find("setcap cap_net_raw+ep /"), std::string::npos) << log;
    backend = "verbs";
    EXPECT_EQ(try_capture({group(1)}), -EPERM);
    EXPECT_TRUE(error_says("setcap"));
}

INSTANTIATE_TEST_SUITE_P(, Choice, testing::Values("auto"), parameter_name);

// ---- The model itself, in what rdma-core's tests leave out ----

class Steering : public CaptureFixture
{
protected:
    static bool has_frame(ibv_cq *cq)
    {
        ibv_wc done;
        model_count("frames"); // which waits until the card has written all
        return ibv_poll_cq(cq, 1, &done) == 1;
    }
};

TEST_P(Steering, GivesAFrameToTheBestRuleAlone)
{
    Wire from, to;
    ibv_qp *best = to.make_qp();
    to.steer(to.qp, 0, 1);
    to.steer(best, 7, 0);
    to.steer(best, 8, 0, true);
    from.send(Frame{"239.0.0.1:8"}.bytes());
    EXPECT_FALSE(has_frame(best->recv_cq));
    from.send(Frame{"239.0.0.1:7"}.bytes());
    EXPECT_TRUE(has_frame(best->recv_cq));
    to.send(Frame{"239.0.0.1:9"}.bytes()); // a context does not hear itself
    EXPECT_FALSE(has_frame(to.qp->recv_cq));
    from.send(Frame{"239.0.0.1:9"}.bytes());
    EXPECT_TRUE(has_frame(to.qp->recv_cq));
    EXPECT_EQ(ibv_destroy_qp(best), EBUSY);
}

TEST_P(Steering, TakesAnImportedContextForItsOwner)
{
    Wire owner, importer(owner.context), stranger;

    owner.steer(owner.qp, 0);
    importer.send(Frame{"239.0.0.1:7"}.bytes());
    EXPECT_FALSE(has_frame(owner.qp->recv_cq));
    stranger.send(Frame{"239.0.0.1:7"}.bytes());
    EXPECT_TRUE(has_frame(owner.qp->recv_cq));
}

// The key, the addresses and the hash 0x51ccc178 are the first example of the RSS specification.
TEST_P(Steering, HashesAsToeplitzDoes)
{
    uint8_t key[] =
        "\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\xd0\xca\x2b\xcb"
        "\xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";
    Wire from, to;
    auto make_wq = [&] {
        ibv_wq_init_attr init = {nullptr, IBV_WQT_RQ, 4, 1, to.pd, to.make_cq(), 0, 0};
        ibv_wq *wq = to.start(ibv_create_wq(to.context, &init));
        ibv_sge piece = to.room();
        ibv_recv_wr request = {0, nullptr, &piece, 1}, *refused;
        need(!ibv_post_wq_recv(wq, &request, &refused), "posting a receive");
        return wq;
    };
    std::vector<ibv_wq *> queues(2048, make_wq());
    ibv_wq *expected = queues[0x51ccc178 % 2048] = make_wq();
    uint64_t fields = IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_PORT_UDP |
                      IBV_RX_HASH_DST_PORT_UDP;

    to.steer(to.make_hash_qp(queues, Bytes(key, key + 40), fields), 0);
    from.send(Frame{"161.142.100.80:1766"}.bytes());
    EXPECT_TRUE(has_frame(expected->cq));
    EXPECT_EQ(ibv_destroy_wq(expected), EBUSY);
}

// Misuse fails the model's whole command, so the case runs again under one of its own.
TEST_P(Steering, ReportsAStridingEntryThatIsTooShort)
{
    if (!getenv("TEST_MISUSE")) {
        std::string command = "TEST_MISUSE=1 softmlx5 --link roce --raw-for-all /proc/" +
                              std::to_string(getpid()) +
                              "/exe --gtest_filter='*TooShort*' >/dev/null";
        testing::internal::CaptureStderr();
        int status = system(command.c_str());
        EXPECT_NE(testing::internal::GetCapturedStderr().find("10000 bytes for 512 strides of 64"),
                  std::string::npos);
        EXPECT_EQ(WEXITSTATUS(status), 123);
        return;
    }
    Wire from, to;
    ibv_wq_init_attr init = {nullptr, IBV_WQT_RQ, 4, 1, to.pd, to.make_cq(), 0, 0};
    mlx5dv_wq_init_attr striding = {MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ, {6, 9, 0}};
    ibv_wq *wq = to.start(mlx5dv_create_wq(to.context, &init, &striding));
    mlx5dv_rwq ring = {};
    mlx5dv_obj object = {};

    object.rwq = {wq, &ring};
    ASSERT_EQ(mlx5dv_init_obj(&object, MLX5DV_OBJ_RWQ), 0);
    mlx5dv_set_data_seg(&static_cast<mlx5_mprq_wqe *>(ring.buf)->dseg, to.room().length,
                        to.room().lkey, to.room().addr);
    *ring.dbrec = htobe32(1);
    to.steer(to.make_hash_qp({wq}, Bytes(40), 0), 0);
    from.send(Frame{"239.0.0.1:7"}.bytes());
    EXPECT_FALSE(has_frame(wq->cq));
}

INSTANTIATE_TEST_SUITE_P(, Steering, testing::Values("verbs"), parameter_name);

} // namespace
