// Connecting on shm while the user has all the descriptors on their way that the kernel allows.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <utility>

#include "core/mem/context.h"
#include "node.h"

namespace
{

using namespace std::chrono_literals;

// Without capabilities, which would lift the limit, for this thread and those that it starts.
class ShmHandshake : public testing::Test
{
    __user_cap_header_struct header_ = {_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct before_[2] = {};
    rlimit limit_ = {};
    int pair_[2] = {-1, -1};

protected:
    void SetUp() override
    {
        ASSERT_EQ(syscall(SYS_capget, &header_, before_), 0);
        __user_cap_data_struct none[2] = {before_[0], before_[1]};
        none[0].effective = none[1].effective = 0;
        ASSERT_EQ(syscall(SYS_capset, &header_, none), 0);
        getrlimit(RLIMIT_NOFILE, &limit_);
        rlimit low = {200, limit_.rlim_max};
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);
    }

    void TearDown() override
    {
        unjam();
        setrlimit(RLIMIT_NOFILE, &limit_);
        syscall(SYS_capset, &header_, before_);
    }

    void jam()
    {
        const std::vector<int> fds(250, STDERR_FILENO);
        alignas(cmsghdr) char room[CMSG_SPACE(250 * sizeof(int))] = {};
        iovec byte = {room, 1};
        msghdr message = {nullptr, 0, &byte, 1, room, sizeof(room), 0};
        *CMSG_FIRSTHDR(&message) = {CMSG_LEN(250 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(room + CMSG_LEN(0), fds.data(), 250 * sizeof(int));
        ASSERT_EQ(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair_), 0);
        // Other processes of the user may pass the limit too, for a moment.
        ASSERT_TRUE(sleep_until([&] { return sendmsg(pair_[0], &message, 0) == 1; }));
    }

    void unjam()
    {
        for (int &fd : pair_)
            close(std::exchange(fd, -1));
    }

    // Connections wait, and then carry their messages. The limit has no room for three descriptors
    // each.
    void expect_turns(bool passive_waits)
    {
        Node a({"WEFT_TLS=shm"}), b({"WEFT_TLS=shm"});
        Op ops[70];
        if (passive_waits)
            weft_async_lock(&b.context->env);
        else
            jam();
        for (Op &op : ops)
            op.started(weft_am_send(a.connect(b), 0, "x", 1, 0, &op));
        if (passive_waits) {
            jam();
            weft_async_unlock(&b.context->env);
        }
        run_for(50ms);
        EXPECT_TRUE(b.inbox.empty() && a.failures.empty());
        unjam();
        for (Op &op : ops)
            EXPECT_OK(wait(op));
        EXPECT_TRUE(run_until([&] { return b.inbox.size() == std::size(ops); }));
    }
};

} // namespace

TEST_F(ShmHandshake, TheActiveSideWaitsForItsTurn)
{
    expect_turns(false);
}

TEST_F(ShmHandshake, ThePassiveSideWaitsForItsTurn)
{
    expect_turns(true);
}

TEST_F(ShmHandshake, ATurnThatNeverComesNamesTheLimitWhicheverSideGivesUp)
{
    Node hasty({"WEFT_TLS=shm", "WEFT_PEER_TIMEOUT=50ms"}), patient({"WEFT_TLS=shm"});
    jam();
    EXPECT_EQ(send_and_wait(hasty.connect(patient), 0, pattern(8, 1)), -ETIMEDOUT);
    EXPECT_HAS(weft_last_error(), "ulimit -n");
    EXPECT_EQ(send_and_wait(patient.connect(hasty), 0, pattern(8, 1)), -ECONNRESET);
    EXPECT_HAS(weft_last_error(), "ulimit -n");
}
