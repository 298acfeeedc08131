// Weft under faults that a real kernel causes. The cases change the network, so they exist only in
// the guest of contrib/vm/run, between the two devices of test/vm/wire.sh.
#include <sys/prctl.h>

#include <fstream>
#include <future>

#include "card.h"

namespace
{

const char narrow_the_path[] = "tc qdisc add dev port_b root netem delay 30ms limit 2";
const char widen_the_path[] = "tc qdisc delete dev port_b root";

void shell(const std::string &command)
{
    if (system(command.c_str())) // NOLINT(cert-env33-c,concurrency-mt-unsafe): a fixed text
        throw std::runtime_error("failed: " + command);
}

bool in_guest()
{
    std::ifstream words("/proc/cmdline");
    for (std::string word; words >> word;)
        if (word == "weft_guest=1")
            return true;
    return false;
}

std::vector<Path> wire_paths()
{
    std::vector<Path> paths;
    for (const Transport &from : transports())
        for (const Transport &to : transports())
            if (from.device == "rxe_a:1" && to.device == "rxe_b:1" && in_guest())
                paths.push_back({from, to, false});
    return paths;
}

class KernelPath : public PathTest
{
protected:
    LogCapture log;

    void TearDown() override
    {
        destroy_a();
        destroy_b();
        shell("$SRCDIR/test/vm/wire.sh down && $SRCDIR/test/vm/wire.sh up");
    }

    // Returns the status with which `ep` ends while it sends. No progress follows that, since `b`
    // may fail too, and replace weft_last_error().
    int send_until_failure()
    {
        int status = 0;
        for (int i = 0; i < 1000 && !status; i++) {
            run_for(10ms);
            status = send_and_wait(ep, 0, pattern(20000, 1));
            status = status ? status : flush(ep);
        }
        b->inbox.clear();
        return status;
    }

    // Only the first two of its four packets arrive, so `b` takes a buffer and does not fill it.
    void send_half_a_segment(weft_ep_t *on)
    {
        auto kibibytes = [] {
            long count = 0;
            std::ifstream("/sys/class/net/end_b/statistics/rx_bytes") >> count;
            return count / 1024;
        };
        long before = kibibytes();
        ASSERT_OK(inject(on, 0, pattern(4000, 1).data(), 4000));
        ASSERT_TRUE(run_until([&] { return kibibytes() > before; }));
        run_for(40ms);
        ASSERT_TRUE(b->inbox.empty());
    }

    // Sets an interface down for so long that `ep` fails.
    void outlast_the_timeouts(const std::string &interface)
    {
        restart({"WEFT_RC_ACK_TIMEOUT=100ms", "WEFT_PEER_TIMEOUT=2s"});
        establish();
        Subscriber down(*a, WEFT_EVENT_PORT_DOWN, 1);
        shell("ip link set " + interface + " down");
        ASSERT_TRUE(down.got(1));
        EXPECT_EQ(send_until_failure(), -ENETDOWN) << weft_last_error();
        EXPECT_HAS(weft_last_error(), "rxe_a:1 is down");
    }

    void expect_recovery_after(const std::string &repair)
    {
        Subscriber up(*a, WEFT_EVENT_PORT_UP, 1);
        shell(repair);
        ASSERT_TRUE(up.got(1));
        expect_a_new_connection_to_work();
    }

    void expect_a_new_connection_to_work()
    {
        ep = a->connect(*b);
        b->inbox.clear();
        ASSERT_OK(send_and_wait(ep, 0, pattern(20000, 2)));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        EXPECT_TRUE(b->inbox[0].data == pattern(20000, 2));
    }
};

} // namespace

INSTANTIATE_TEST_SUITE_P(, KernelPath, testing::ValuesIn(wire_paths()), path_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(KernelPath);

TEST_P(KernelPath, ACableThatIsPutBackInTimeCostsNothing)
{
    restart({"WEFT_RC_ACK_TIMEOUT=2s"});
    establish();
    Subscriber down(*a, WEFT_EVENT_PORT_DOWN, 1), up(*a, WEFT_EVENT_PORT_UP, 1);
    shell("ip link set port_a down");
    ASSERT_TRUE(down.got(1));
    EXPECT_HAS(log.text(), "rxe_a:1: the port is down");
    ASSERT_OK(inject(ep, 0, "late", 4));
    run_for(100ms);
    EXPECT_TRUE(b->inbox.empty());
    shell("ip link set port_a up");
    EXPECT_TRUE(up.got(1));
    EXPECT_OK(flush(ep));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == 1; }));
    EXPECT_TRUE(a->failures.empty() && b->failures.empty());
}

TEST_P(KernelPath, ACableThatStaysOutIsNamedAndTheWorkerOutlivesIt)
{
    ASSERT_NO_FATAL_FAILURE(outlast_the_timeouts("port_a"));
    ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
    EXPECT_EQ(b->failures[0].status, -ETIMEDOUT) << b->failures[0].why;
    expect_recovery_after("ip link set port_a up");
}

// That also takes its routes away, so that nothing can be sent at all.
TEST_P(KernelPath, AnInterfaceThatIsSetDownIsNamedAndTheWorkerOutlivesIt)
{
    ASSERT_NO_FATAL_FAILURE(outlast_the_timeouts("end_a"));
    run_for(500ms);
    expect_recovery_after("ip link set end_a up && ip route add 198.51.100.2 dev end_a table 1");
}

TEST_P(KernelPath, RetriesRunOutOnAPathThatLosesEverything)
{
    restart({"WEFT_RC_ACK_TIMEOUT=10ms", "WEFT_PEER_TIMEOUT=off"});
    establish();
    shell("tc qdisc add dev port_b root netem loss 100%");
    EXPECT_EQ(send_until_failure(), -ETIMEDOUT);
    EXPECT_HAS(weft_last_error(), "retries are exhausted");
}

TEST_P(KernelPath, APeerThatDoesNotAnswerArpIsUnreachable)
{
    shell("tc qdisc add dev port_b root netem loss 100%");
    EXPECT_EQ(send_until_failure(), -EHOSTUNREACH) << weft_last_error();
    EXPECT_HAS(weft_last_error(), "198.51.100.2");
    shell("tc qdisc delete dev port_b root && ip neighbour flush dev end_a");
    expect_a_new_connection_to_work();
}

TEST_P(KernelPath, ARemovedAddressEndsTheWorkerWithItsCause)
{
    establish();
    Subscriber changed(*a, WEFT_EVENT_GID_CHANGE, 1);
    shell("ip address delete 198.51.100.1/24 dev end_a");
    EXPECT_TRUE(changed.got(1));
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_EQ(a->failures[0].status, -EADDRNOTAVAIL) << a->failures[0].why;
}

TEST_P(KernelPath, AnAddedAddressDisturbsNothing)
{
    establish();
    Subscriber changed(*a, WEFT_EVENT_GID_CHANGE, 1);
    shell("ip address add 198.51.100.9/24 dev end_a");
    EXPECT_TRUE(changed.got(1));
    establish();
    EXPECT_TRUE(a->failures.empty());
}

// Soft-RoCE cannot take a device from its users, so the kernel waits for them.
TEST_P(KernelPath, ADeviceThatIsBeingRemovedServesUntilItsContextCloses)
{
    establish();
    auto *context = static_cast<ibv_context *>(usable_transport(*a).verbs_context);
    auto removal = std::async(std::launch::async, shell, "rdma link delete rxe_a");
    EXPECT_TRUE(sleep_until([&] { return access(context->device->dev_path, F_OK) != 0; }));
    expect_a_new_connection_to_work();
    EXPECT_EQ(removal.wait_for(0s), std::future_status::timeout);
    destroy_a();
    destroy_b();
    removal.get();
}

// The kernel then refuses Soft-RoCE's doorbell, with the entry already in its queue.
TEST_P(KernelPath, AChangeOfCredentialsIsAnErrorThatNamesIt)
{
    weft_ep_t *unused = a->connect(*b);
    establish();
    ASSERT_EQ(prctl(PR_SET_KEEPCAPS, 0), 0); // which copies the credentials, and alters nothing
    for (weft_ep_t *one : {ep, unused}) {
        EXPECT_EQ(send_and_wait(one, 0, pattern(20000, 1)), -EACCES);
        EXPECT_HAS(weft_last_error(), "before weft_open");
    }
    run_for(100ms);
}

TEST_P(KernelPath, LostRepeatedAndReorderedPacketsLoseNothing)
{
    restart({"WEFT_RC_ACK_TIMEOUT=20ms"});
    establish();
    Region word(*b, ep, 8), block(*b, ep, 30000);
    shell("for side in a b; do tc qdisc add dev port_$side root netem loss 1% duplicate 1% "
          "delay 200us reorder 98%; done");
    uint64_t first = 0, old = 0;
    for (uint64_t i = 0; i < 100; i++) {
        Bytes data = pattern(block.length, i), back(block.length);
        ASSERT_OK(send_and_wait(ep, 0, pattern(i * 300, i)));
        ASSERT_OK(put(ep, data, block.address, block.rkey));
        ASSERT_OK(flush(ep));
        ASSERT_OK(get(ep, back, block.address, block.rkey));
        ASSERT_TRUE(back == data) << i;
        ASSERT_OK(
            fetch(ep, {WEFT_ATOMIC_ADD, 8, 1, 0}, i ? &old : &first, word.address, word.rkey));
        ASSERT_EQ(i ? old - first : 0, i);
    }
    ASSERT_TRUE(run_until([&] { return b->inbox.size() == 100; }));
    for (uint64_t i = 0; i < 100; i++)
        ASSERT_TRUE(b->inbox[i].data == pattern(i * 300, i)) << i;
    shell("tc -s qdisc show dev port_b | grep -q 'dropped [1-9]'");
}

// Linux 6.1 gives back the buffer of a connection that ends inside a segment, and 6.12 does not.
TEST_P(KernelPath, ReceiveBuffersComeBackOrTheirLossIsAnError)
{
    restart({"WEFT_RC_RX_BUFFERS=16", "WEFT_RC_ACK_TIMEOUT=1s", "WEFT_PEER_TIMEOUT=24h"});
    weft_ep_t *lasting = ep;
    establish();
    for (int round = 0; round < 15; round++) {
        ep = a->connect(*b);
        weft_ep_t *back = establish();
        shell(narrow_the_path);
        ASSERT_NO_FATAL_FAILURE(send_half_a_segment(ep));
        ASSERT_OK(close_and_wait(back, WEFT_CLOSE_FORCE));
        close_and_wait(ep, WEFT_CLOSE_FORCE);
        shell(widen_the_path);
    }
    ASSERT_TRUE(b->failures.empty());
    ASSERT_OK(inject(lasting, 0, "more", 4));
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty() || !b->failures.empty(); }));
    if (b->inbox.empty()) {
        EXPECT_EQ(b->failures[0].status, -ENOBUFS);
        EXPECT_HAS(b->failures[0].why, "Soft-RoCE has kept all receive buffers");
        EXPECT_EQ(flush(lasting), -ECONNRESET);
    }
}

TEST_P(KernelPath, BuffersThatLiveConnectionsAreFillingAreNotTakenForLost)
{
    restart({"WEFT_RC_RX_BUFFERS=16", "WEFT_RC_ACK_TIMEOUT=8s", "WEFT_PEER_TIMEOUT=24h"});
    weft_ep_t *idle = establish();
    std::vector<weft_ep_t *> busy;
    for (int i = 0; i < 15; i++) {
        busy.push_back(ep = a->connect(*b));
        establish();
    }
    shell(narrow_the_path);
    for (weft_ep_t *one : busy)
        ASSERT_NO_FATAL_FAILURE(send_half_a_segment(one));
    shell(widen_the_path);
    ASSERT_OK(close_and_wait(idle, WEFT_CLOSE_FORCE));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == 15 || !b->failures.empty(); }));
    EXPECT_TRUE(b->failures.empty());
}
