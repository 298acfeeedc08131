// Weft as a guest in its application: signals, threads and very long messages.
#include <sys/mman.h>
#include <sys/time.h>

#include <atomic>
#include <csignal>
#include <set>
#include <thread>

#include "core/mem/context.h"
#include "tags.h"

extern "C" size_t __sanitizer_get_current_allocated_bytes() __attribute__((weak));

namespace
{

std::vector<void *> signal_handlers()
{
    std::vector<void *> handlers;
    for (int number = 1; number < SIGRTMIN; number++) {
        struct sigaction action = {};
        sigaction(number, nullptr, &action);
        handlers.push_back(reinterpret_cast<void *>(action.sa_handler));
    }
    return handlers;
}

std::atomic<int> signals_here, signals_elsewhere;
std::atomic<pid_t> application_thread;

struct Mapping {
    size_t length;
    uint8_t *data;

    explicit Mapping(size_t size)
        : length(size),
          data(static_cast<uint8_t *>(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)))
    {
        madvise(data, length, MADV_HUGEPAGE);
    }
    Mapping(const Mapping &) = delete;
    ~Mapping() { munmap(data, length); }
};

} // namespace

TEST_P(EachTransport, SignalsStayTheApplicationsAndDisturbNothing)
{
    struct sigaction interrupting = {}, before = {};
    interrupting.sa_handler = [](int) {
        (gettid() == application_thread ? signals_here : signals_elsewhere)++;
    };
    application_thread = gettid();
    signals_here = signals_elsewhere = 0;
    sigaction(SIGALRM, &interrupting, &before);
    std::vector<void *> handlers = signal_handlers();
    itimerval often = {{0, 200}, {0, 200}}, never = {};
    setitimer(ITIMER_REAL, &often, nullptr);
    for (int round = 0; round < 5 || signals_here < 50; round++) {
        restart({});
        Bytes data = pattern(1500000, round);
        EXPECT_OK(send_and_wait(ep, 0, data));
        EXPECT_TRUE(run_until([&] { return !b->inbox.empty(); }) && b->inbox[0].data == data);
    }
    setitimer(ITIMER_REAL, &never, nullptr);
    EXPECT_EQ(signal_handlers(), handlers);
    EXPECT_EQ(signals_elsewhere, 0);
    sigaction(SIGALRM, &before, nullptr);
}

TEST_P(EachTransport, MessagesMoveWhileAnotherThreadHoldsTheContextsLocks)
{
    establish_and_settle(); // the tasks of connecting do take a lock
    std::atomic<bool> held = false, finished = false, in_time = false;
    std::thread holder([&] {
        for (Node *node : {a, b})
            weft_async_lock(&node->context->env);
        pthread_mutex_lock(&a->context->cache.lock);
        held = true;
        in_time = sleep_until([&] { return finished.load(); });
        pthread_mutex_unlock(&a->context->cache.lock);
        for (Node *node : {a, b})
            weft_async_unlock(&node->context->env);
    });
    sleep_until([&] { return held.load(); });
    for (uint64_t i = 0; i < 300; i++) {
        Recv recv(b, {nullptr, i, exact}, i * 30);
        Send send(ep, i, pattern(i * 30, i));
        EXPECT_OK(wait(send));
        EXPECT_OK(wait(recv));
    }
    finished = true;
    holder.join();
    EXPECT_TRUE(in_time);
}

TEST_P(EachTransport, AMessageOfOver4GiBArrivesWhole)
{
    if (__sanitizer_get_current_allocated_bytes)
        GTEST_SKIP() << "a sanitizer would need several times its memory";
    constexpr size_t length = (size_t{1} << 32) + 12345, stride = (64 << 20) + 4097;
    if (size_t(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) < 2 * length)
        GTEST_SKIP() << "its two buffers do not fit this machine's memory";
    Mapping from(length), to(length);
    ASSERT_TRUE(from.data != MAP_FAILED && to.data != MAP_FAILED);
    // Fresh memory is what would take the time. So all that is to get only zeros shares its pages.
    constexpr size_t piece = 2 << 20;
    int shared = memfd_create("zeros", MFD_CLOEXEC);
    ASSERT_EQ(write(shared, Bytes(piece, 0xff).data(), piece), ssize_t{piece});
    std::set<size_t> marked;
    for (size_t at = length - 1, mark = 1; at < length; at -= stride) {
        from.data[at] = mark++;
        marked.insert(at / piece);
    }
    for (size_t i = 0; i < length / piece; i++)
        ASSERT_TRUE(marked.count(i) ||
                    mmap(to.data + i * piece, piece, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_FIXED | MAP_POPULATE, shared, 0) != MAP_FAILED);
    close(shared);
    weft_tag_filter_t any = {nullptr, 0, 0};
    weft_tag_info_t info{};
    Op send, recv;
    recv.started(weft_tag_recv(b->worker, &any, to.data, length, &info, &recv));
    send.started(weft_tag_send(ep, 0, 0, from.data, length, 0, &send));
    for (int patience = 0; patience < 5 && !run_until([&] { return recv.finished; });)
        patience++;
    EXPECT_OK(wait(recv));
    EXPECT_OK(wait(send));
    EXPECT_EQ(info.length, length);
    EXPECT_EQ(memcmp(from.data, to.data, length), 0);
}
