// The provider's peers: how they are met, and what happens when they leave, crash or come back.
#include "provider.h"

#include <malloc.h>
#include <sys/wait.h>

#include <filesystem>
#include <future>

namespace
{

std::unique_ptr<End> serve(const std::string &port)
{
    return std::make_unique<End>(find_provider({}, "127.0.0.1", port.c_str(), FI_SOURCE));
}

long count_descriptors()
{
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

} // namespace

TEST_P(Provider, AClientReachesAServerByItsNodeAndService)
{
    std::string port = free_port();
    b = serve(port);
    fi_addr_t server = a->insert(find_provider({}, "127.0.0.1", port.c_str())->dest_addr);
    ASSERT_EQ(deliver(a, server, 1), 0);
    fi_addr_t client = b->insert(a->name);
    EXPECT_EQ(receive(b, client, 1).err, 0);
    ASSERT_EQ(deliver(b, client, 2), 0);
    EXPECT_EQ(receive(a, server, 2).err, 0);
}

TEST_P(Provider, AClientOutlivesItsServer)
{
    std::string port = free_port();
    fi_addr_t server = FI_ADDR_NOTAVAIL;
    ASSERT_EQ(fi_av_insertsvc(a->av, "127.0.0.1", port.c_str(), &server, 0, nullptr), 1);
    require(fi_trecv(a->ep, nullptr, 0, nullptr, server, 2, 0, nullptr));
    EXPECT_EQ(deliver(a, server, 1), FI_ECONNREFUSED);
    b = serve(port);
    EXPECT_EQ(deliver(a, server, 1), 0);
    b.reset();
    b = serve(port);
    if (deliver(a, server, 1)) { // it had not yet heard of the close
        EXPECT_EQ(deliver(a, server, 1), 0);
    }
    EXPECT_EQ(deliver(b, b->insert(a->name), 2), 0);
    EXPECT_EQ(next(a).tag, 2U); // the receive has waited through all of that
}

TEST_P(ProviderOnShm, APortThatIsTakenIsRefused)
{
    choose_transport();
    std::string port = free_port();
    b = serve(port);
    Info info = find_provider({}, "127.0.0.1", port.c_str(), FI_SOURCE);
    fid_ep *second;
    EXPECT_EQ(fi_endpoint(b->domain, info.get(), &second, nullptr), -FI_EADDRINUSE);
}

TEST_P(Provider, SocketAddressesServeAsNames)
{
    auto sockets = [](fi_info &hints) {
        hints.caps = FI_TAGGED | FI_SOURCE;
        hints.addr_format = FI_SOCKADDR;
    };
    for (auto *end : {&a, &b})
        *end = std::make_unique<End>(find_provider(sockets, "127.0.0.1", nullptr, FI_SOURCE));
    a->insert(a->name);
    fi_addr_t of_b = a->insert(b->name), of_a = b->insert(a->name);
    EXPECT_NE(reinterpret_cast<sockaddr_in *>(b->name)->sin_port, 0);
    ASSERT_EQ(deliver(a, of_b, 1), 0);
    ASSERT_EQ(deliver(b, of_a, 2), 0);
    EXPECT_EQ(receive(b, FI_ADDR_UNSPEC, 1).source, of_a);
    EXPECT_EQ(receive(a, FI_ADDR_UNSPEC, 2).source, of_b);

    require(fi_av_remove(b->av, &of_a, 1, 0));
    b->insert(b->name);
    of_a = b->insert(a->name);
    ASSERT_EQ(deliver(a, of_b, 3), 0);
    ASSERT_EQ(deliver(b, of_a, 4), 0);
    EXPECT_EQ(receive(b, FI_ADDR_UNSPEC, 3).source, of_a);
    EXPECT_EQ(receive(a, FI_ADDR_UNSPEC, 4).source, of_b);
}

TEST_P(Provider, AFirstInjectNeedsNoFurtherCallOnEitherSide)
{
    open_ends(manual);
    ASSERT_EQ(fi_tinject(a->ep, "", 0, 0, 1), 0);
    auto computing = std::move(a);
    EXPECT_EQ(receive(b, 0, 1).err, 0);
}

TEST_P(Provider, ARemovedPeerMayGoOnSendingAndBeInsertedAgain)
{
    fi_addr_t address = 0;
    ASSERT_EQ(deliver(a, 0, 1), 0);
    EXPECT_EQ(receive(b, 0, 1).err, 0);
    require(fi_av_remove(b->av, &address, 1, 0));
    EXPECT_EQ(fi_tinject(b->ep, "", 0, 0, 1), -FI_EINVAL);
    ASSERT_EQ(deliver(a, 0, 2), 0);
    EXPECT_EQ(receive(b, FI_ADDR_UNSPEC, 2).err, 0);
    for (int i = 0; i < 3; i++) {
        b->insert(a->name);
        ASSERT_EQ(deliver(b, 0, 3), 0);
        EXPECT_EQ(receive(a, 0, 3).err, 0);
        ASSERT_EQ(deliver(a, 0, 4), 0);
        EXPECT_EQ(receive(b, 0, 4).err, 0);
        require(fi_av_remove(b->av, &address, 1, 0));
        b->insert(a->name); // and at once this time
        ASSERT_EQ(deliver(a, 0, 5), 0);
        EXPECT_EQ(receive(b, 0, 5).err, 0);
        require(fi_av_remove(b->av, &address, 1, 0));
    }
}

TEST_P(Provider, AConnectionEndsOnceBothSidesHaveRemovedTheOther)
{
    open_ends([](fi_info &hints) { hints.caps = FI_TAGGED; });
    fi_addr_t address = 0;
    ASSERT_EQ(deliver(a, 0, 1), 0);
    ASSERT_EQ(deliver(b, 0, 1), 0);
    EXPECT_EQ(receive(a, FI_ADDR_UNSPEC, 1).err, 0);
    EXPECT_EQ(receive(b, FI_ADDR_UNSPEC, 1).err, 0);
    require(fi_av_remove(a->av, &address, 1, 0));
    ASSERT_EQ(deliver(b, 0, 2), 0);
    EXPECT_EQ(receive(a, FI_ADDR_UNSPEC, 2).err, 0);

    long connected = count_descriptors();
    require(fi_av_remove(b->av, &address, 1, 0));
    if (GetParam() == std::string("tcp")) // where a connection has descriptors of its own
        run_until([&] { return count_descriptors() <= connected - 2; });
    ASSERT_EQ(deliver(a, a->insert(b->name), 3), 0);
    EXPECT_EQ(receive(b, FI_ADDR_UNSPEC, 3).err, 0);
}

TEST_P(ProviderOnShm, ClientsThatComeAndGoLeaveNothingBehind)
{
    constexpr int WARM = 20, CLIENTS = 120;
    long descriptors = 0;
    size_t heap = 0;
    open_ends();
    for (int i = 0; i < CLIENTS; i++) {
        if (i == WARM)
            descriptors = count_descriptors(), heap = mallinfo2().uordblks;
        a = std::make_unique<End>();
        ASSERT_EQ(deliver(a, a->insert(b->name), 1), 0);
        ASSERT_EQ(receive(b, FI_ADDR_UNSPEC, 1).err, 0);
        if (i % 2) // the server never learns this one's name
            continue;
        fi_addr_t client = b->insert(a->name);
        ASSERT_EQ(deliver(b, client, 2), 0);
        require(fi_av_remove(b->av, &client, 1, 0));
    }
    EXPECT_LT(count_descriptors(), descriptors + 20);
    EXPECT_LT(mallinfo2().uordblks, heap + (CLIENTS - WARM) * 300);
}

TEST_P(ProviderOnShm, APeerThatWasGivenUpIsReachedAgain)
{
    choose_transport();
    setenv("WEFT_PEER_TIMEOUT", "1s", 1);
    pid_t child = fork_peer([&] {
        for (;;)
            if (!receive(b, 0, 1).err)
                deliver(b, 0, 2);
    });
    unsetenv("WEFT_PEER_TIMEOUT");
    auto ask = [&] { return deliver(b, 0, 1) == 0 && receive(b, 0, 2).err == 0; };
    run_until(ask);
    kill(child, SIGSTOP);
    EXPECT_EQ(receive(b, 0, 3).err, FI_ETIMEDOUT);
    kill(child, SIGCONT);
    EXPECT_NO_THROW(run_until(ask));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

TEST_P(ProviderOnShm, AStoppedPeerBlocksNoCall)
{
    choose_transport();
    pid_t child = fork_peer([&] {
        raise(SIGSTOP);
        _exit(receive(b, 0, 1).err || deliver(b, 0, 2));
    });
    waitpid(child, nullptr, WUNTRACED);
    EXPECT_EQ(fi_tinject(b->ep, "", 0, 0, 1), 0);
    EXPECT_EQ(peek(), FI_ENOMSG);
    kill(child, SIGCONT);
    EXPECT_EQ(receive(b, 0, 2).err, 0);
    run_until([&] { return waitpid(child, nullptr, WNOHANG) == child; });
}

TEST_P(Provider, AMessageOutlivesItsSenderAndLaterReceivesWait)
{
    char data[4] = "";
    iovec iov = {const_cast<char *>("bye"), 4};
    fi_msg_tagged msg = {&iov, nullptr, 1, 0, 1, 0, nullptr, 0};
    require(fi_tsendmsg(a->ep, &msg, FI_DELIVERY_COMPLETE));
    EXPECT_EQ(next(a).err, 0);
    a.reset();
    expect_silence();
    expect_silence(); // now the close is known beforehand
    require(fi_trecv(b->ep, data, 4, nullptr, 0, 1, 0, nullptr));
    EXPECT_EQ(next(b).err, 0);
    EXPECT_STREQ(data, "bye");
}

TEST_P(Provider, APeerThatClosedUnmetIsSilent)
{
    a.reset();
    expect_silence();
    EXPECT_EQ(deliver(b, 0, 0), FI_ECONNRESET);
}

TEST_P(ProviderOnShm, APeerThatClosedIsSilentThoughItsChildLives)
{
    open_ends();
    pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
        sleep(60);
        _exit(0);
    }
    a.reset();
    EXPECT_NO_THROW(expect_silence());
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

TEST_P(Provider, APeerThatClosesWhileCalledIsSilent)
{
    EXPECT_EQ(peek(), FI_ENOMSG);
    a.reset();
    expect_silence();
}

TEST_P(Provider, APeerThatCrashedFailsReceivesAndPeeks)
{
    pid_t child = fork_peer([&] {
        retry([&] { return fi_tinject(b->ep, "", 0, 0, 1); });
        for (;;)
            b->poll();
    });
    require(fi_trecv(b->ep, nullptr, 0, nullptr, 0, 1, 0, nullptr));
    EXPECT_EQ(next(b).err, 0);
    require(fi_trecv(b->ep, nullptr, 0, nullptr, 0, 2, 0, nullptr));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    int error = next(b).err;
    EXPECT_TRUE(error && error != FI_ENOMSG) << error;
    EXPECT_NE(receive(b, 0, 2).err, 0); // it tries a new connection, in vain
    EXPECT_NO_THROW(run_until([&] { return peek() != FI_ENOMSG; }));
}

TEST_P(Provider, AMessageIsFoundThoughItsSenderLeftBeforeItWasInserted)
{
    char data[4] = "", name[FI_NAME_MAX];
    fi_addr_t address = 0;
    memcpy(name, a->name, sizeof(name));
    require(fi_av_remove(b->av, &address, 1, 0));
    require(fi_tinject(a->ep, "bye", 4, 0, 1));
    ASSERT_EQ(deliver(a, 0, 2), 0);
    a.reset();
    for (int i = 0; i < 2000; i++)
        b->poll();
    b->insert(name);
    require(fi_trecv(b->ep, data, 4, nullptr, 0, 1, 0, nullptr));
    EXPECT_EQ(next(b).err, 0);
    EXPECT_STREQ(data, "bye");
}

TEST_P(Provider, UnderMpiACloseWaitsForInjectsToALateReceiver)
{
    std::vector<int> data(500);
    flood(a);
    setenv("PMI_RANK", "0", 1);
    auto closed = std::async(std::launch::async, [end = a.release()] { delete end; });
    auto delay = std::chrono::milliseconds(GetParam() == std::string("shm") ? 5500 : 100);
    EXPECT_EQ(closed.wait_for(delay), std::future_status::timeout);
    for (int i = 0; i < FLOOD; i++) {
        require(fi_trecv(b->ep, data.data(), 2000, nullptr, 0, i, 0, nullptr));
        EXPECT_EQ(next(b).err, 0);
        EXPECT_EQ(data[0], i);
    }
    run_until(
        [&] { return closed.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    unsetenv("PMI_RANK");
}

TEST_P(Provider, TwoClosesDoNotWaitForEachOther)
{
    flood(a);
    flood(b);
    auto first = std::async(std::launch::async, [&] { a.reset(); });
    auto second = std::async(std::launch::async, [&] { b.reset(); });
    EXPECT_EQ(first.wait_for(std::chrono::seconds(40)), std::future_status::ready);
    EXPECT_EQ(second.wait_for(std::chrono::seconds(40)), std::future_status::ready);
}

TEST_P(Provider, LostInjectsAreCountedAndPrinted)
{
    flood(a);
    testing::internal::CaptureStderr();
    b.reset();
    run_until([&] { return fi_cntr_readerr(a->counter) > 0; });
    EXPECT_NE(testing::internal::GetCapturedStderr().find("injected messages were lost"),
              std::string::npos);
}

TEST_P(Provider, ACloseGivesUpOnInjectsThatNobodyReceives)
{
    flood(a);
    setenv("FI_WEFT_LINGER", "0", 1);
    testing::internal::CaptureStderr();
    auto closed = std::async(std::launch::async, [end = a.release()] { delete end; });
    run_until(
        [&] { return closed.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    EXPECT_NE(testing::internal::GetCapturedStderr().find("FI_WEFT_LINGER"), std::string::npos);
    unsetenv("FI_WEFT_LINGER");
}
