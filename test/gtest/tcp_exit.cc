// What was reported done arrives, however the sender's process ends and however late it is read.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>

#include "tcp_fixture.h"

namespace tcp_test
{
namespace
{

enum class Ending { Exit, Abort, Kill };

struct Scene {
    const char *name;
    Ending ending;
    bool sender_calls;
    bool wide; // the connection has carried a long message before
    size_t length, most;
    bool batches = false;
};

// The sender sends until an operation is not done at once, and ends.
class TcpExit : public testing::TestWithParam<Scene>
{
protected:
    struct Shared {
        char address[2][WEFT_MAX_ADDRESS];
        std::atomic<size_t> length[2], done;
        std::atomic<bool> ready, go;
    };
    Shared *shared = static_cast<Shared *>(
        mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

    void TearDown() override { munmap(shared, sizeof(Shared)); }

    weft_ep_t *meet(Node &node, bool sender)
    {
        shared->length[sender] =
            node.address().bytes.copy(shared->address[sender], WEFT_MAX_ADDRESS);
        eventually([&] { return shared->length[!sender] != 0; });
        weft_ep_t *ep = node.endpoint({{shared->address[!sender], shared->length[!sender]}});
        bool calls = sender == GetParam().sender_calls;
        std::string first(GetParam().wide ? 1 << 20 : 1, 'f');
        if (calls)
            node.send(ep, first);
        eventually([&] { return node.progress(), !node.inbox.empty() || calls; });
        if (!calls)
            node.send(ep, "second");
        eventually([&] { return node.progress(), !node.inbox.empty(); });
        node.inbox.clear();
        return ep;
    }

    [[noreturn]] void send_and_end()
    {
        const Scene &scene = GetParam();
        Node node("WEFT_PEER_TIMEOUT=20s");
        weft_ep_t *ep = meet(node, true);
        weft_op_t op = {
            [](weft_op_t *self, int status) { *static_cast<int *>(self->arg) = status; },
            nullptr,
            {}};
        std::string message;
        shared->ready = true;
        eventually([&] { return shared->go.load(); });
        for (size_t i = 0; i < scene.most; shared->done = ++i) {
            message.assign(scene.length, static_cast<char>(i));
            int status = scene.length <= WEFT_MAX_INJECT && !scene.batches
                             ? weft_am_inject(ep, 0, message.data(), message.size(), 0)
                             : weft_am_send(ep, 0, message.data(), message.size(), 0, &op);
            // A send of a burst stays open until a progress has handed it to the kernel.
            for (op.arg = &status; scene.batches && status == WEFT_PENDING;)
                node.progress();
            if (status != 0)
                break;
        }
        const rlimit no_core = {0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        signal(SIGABRT, SIG_DFL);
        if (scene.ending != Ending::Exit)
            raise(scene.ending == Ending::Abort ? SIGABRT : SIGKILL);
        _exit(0);
    }
};

// The receiver writes before and after the end, each of which makes a kernel reset a socket.
TEST_P(TcpExit, WhatWasReportedDoneArrives)
{
    std::fflush(nullptr);
    pid_t child = fork(); // before there is any thread
    ASSERT_GE(child, 0);
    if (child == 0)
        send_and_end();
    Node node;
    weft_ep_t *ep = meet(node, false);
    ASSERT_TRUE(eventually([&] { return node.progress(), shared->ready.load(); }));
    node.send(ep, "never read");
    shared->go = true;
    waitpid(child, nullptr, 0);
    node.send(ep, "too late");
    ASSERT_TRUE(eventually([&] { return node.progress(), node.status != 0; }));
    EXPECT_EQ(node.status, -ECONNRESET);
    ASSERT_GT(shared->done, 0U);
    ASSERT_GE(node.inbox.size(), shared->done);
    for (size_t i = 0; i < node.inbox.size(); i++)
        ASSERT_TRUE(node.inbox[i] == std::string(GetParam().length, static_cast<char>(i))) << i;
}

const Scene scenes[] = {
    {"BurstOnOneSocket", Ending::Exit, true, false, 64, SIZE_MAX},
    {"AnswersOnOneSocket", Ending::Kill, false, false, 4000, SIZE_MAX},
    {"ShortBurst", Ending::Exit, true, true, 64, 100},
    {"BatchedSends", Ending::Exit, true, true, 64, 99, true},
    {"ShortBurstOfAnswers", Ending::Abort, false, true, 64, 100},
    {"FullSocket", Ending::Kill, true, true, 1000, SIZE_MAX},
    {"FullSocketOfLongMessages", Ending::Abort, true, true, 200001, SIZE_MAX},
    {"FullSocketOfLongAnswers", Ending::Exit, false, true, 70001, SIZE_MAX},
};

INSTANTIATE_TEST_SUITE_P(, TcpExit, testing::ValuesIn(scenes),
                         [](const auto &info) { return info.param.name; });

} // namespace
} // namespace tcp_test
