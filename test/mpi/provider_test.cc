// The provider, against libfabric's manual pages: what MPI libraries rarely or never do.
#include "provider.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <fstream>
#include <future>
#include <numeric>

INSTANTIATE_TEST_SUITE_P(, Provider, testing::Values("shm", "tcp", "rc_mlx5"),
                         [](const auto &info) { return info.param; });

TEST(ProviderHints, OnlyWhatIsDoneIsOffered)
{
    EXPECT_TRUE(find_provider());
    EXPECT_EQ(find_provider([](fi_info &hints) { hints.caps = FI_TAGGED; })->caps,
              FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    const std::function<void(fi_info &)> impossible[] = {
        [](fi_info &hints) { hints.caps |= FI_SOURCE; },
        [](fi_info &hints) { hints.caps |= FI_HMEM; },
        [](fi_info &hints) { hints.ep_attr->type = FI_EP_MSG; },
        [](fi_info &hints) { hints.ep_attr->mem_tag_format = UINT64_MAX; },
        [](fi_info &hints) { hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR; },
        [](fi_info &hints) { hints.domain_attr->data_progress = FI_PROGRESS_AUTO; },
        [](fi_info &hints) { hints.tx_attr->msg_order = FI_ORDER_WAW; },
        [](fi_info &hints) { hints.tx_attr->inject_size = 4097; },
    };
    for (const auto &change : impossible)
        EXPECT_FALSE(find_provider(change)) << &change - impossible;
}

// For what does not depend on the transport. Each test opens the ends itself.
class ProviderOnShm : public Provider
{
    void SetUp() override {}
};

INSTANTIATE_TEST_SUITE_P(, ProviderOnShm, testing::Values("shm"));

TEST_P(ProviderOnShm, NamesAreAnsweredUnderALowDescriptorLimit)
{
    rlimit before{};
    require(getrlimit(RLIMIT_NOFILE, &before));
    rlimit low = {64, before.rlim_max};
    require(setrlimit(RLIMIT_NOFILE, &low));
    open_ends();
    EXPECT_NO_THROW(retry([&] { return fi_tinject(a->ep, "", 0, 0, 1); }));
    require(setrlimit(RLIMIT_NOFILE, &before));
}

TEST_P(ProviderOnShm, SilentCallersMakeRoomOldestFirst)
{
    open_ends();
    const auto *id = reinterpret_cast<const uint8_t *>(b->name) + 4;
    sockaddr_un place = {AF_UNIX, {}};
    socklen_t length = offsetof(sockaddr_un, sun_path) + 1 +
                       snprintf(place.sun_path + 1, sizeof(place.sun_path) - 1,
                                "weft-fi-%02x%02x%02x%02x", id[0], id[1], id[2], id[3]);
    int callers[70];
    for (int &fd : callers) {
        fd = socket(AF_UNIX, SOCK_STREAM, 0);
        require(connect(fd, reinterpret_cast<sockaddr *>(&place), length));
    }
    retry([&] { return fi_tinject(a->ep, "", 0, 0, 1); });
    for (int i = 0; i < 70; i++) { // of 71 callers, 64 may wait
        char byte;
        EXPECT_EQ(recv(callers[i], &byte, 1, MSG_DONTWAIT), i < 7 ? 0 : -1) << i;
    }
    for (int fd : callers)
        close(fd);
}

TEST_P(ProviderOnShm, ASettingsFileWinsOverTheDefaultsForCrowdedRanks)
{
    std::string path = testing::TempDir() + "weft-provider-" + std::to_string(getpid());
    auto statistics = [&](const char *line) {
        std::ofstream(path) << "WEFT_STATS=1\n" << line;
        setenv("WEFT_CONFIG_FILE", path.c_str(), 1);
        setenv("MPI_LOCALNRANKS", "100000", 1);
        open_ends();
        unsetenv("MPI_LOCALNRANKS");
        unsetenv("WEFT_CONFIG_FILE");
        unlink(path.c_str());
        retry([&] { return fi_tinject(a->ep, "", 0, 0, 1); });
        testing::internal::CaptureStderr();
        a.reset();
        b.reset();
        return testing::internal::GetCapturedStderr();
    };
    std::string crowded = statistics("");
    ASSERT_NE(crowded.find(" over shm: "), std::string::npos);
    if (crowded.find("read in place") == std::string::npos)
        GTEST_SKIP() << "copies between processes are denied here";
    EXPECT_NE(crowded.find("from 16384 B"), std::string::npos);
    EXPECT_NE(statistics("WEFT_RNDV_MIN=auto").find("from 16384 B"), std::string::npos);
    EXPECT_NE(statistics("WEFT_RNDV_MIN=20000").find("from 20000 B"), std::string::npos);
}

TEST_P(Provider, TaggedAndPlainMessagesDoNotMeet)
{
    char tagged[8] = "", plain[8] = "";
    require(fi_trecv(b->ep, tagged, 8, nullptr, 0, 0, UINT64_MAX, tagged));
    require(fi_recv(b->ep, plain, 8, nullptr, FI_ADDR_UNSPEC, plain));
    retry([&] { return fi_inject(a->ep, "plain", 6, 0); });
    require(fi_tsenddata(a->ep, "tagged", 7, nullptr, 0, 0, 42, nullptr));
    Completion first = next(b), second = next(b);
    EXPECT_EQ(first.flags, FI_RECV | FI_MSG);
    EXPECT_STREQ(plain, "plain");
    EXPECT_EQ(second.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
    EXPECT_EQ(std::tie(second.tag, second.len), std::make_tuple(42U, 7U));
    EXPECT_STREQ(tagged, "tagged");
    EXPECT_EQ(next(a).flags, FI_SEND | FI_TAGGED);
}

TEST_P(Provider, TruncationAndCancellationAreErrorCompletions)
{
    char data[4];
    require(fi_trecv(b->ep, data, 4, nullptr, 0, 1, 0, data));
    require(fi_cancel(&b->ep->fid, data));
    EXPECT_EQ(next(b).err, FI_ECANCELED);
    require(fi_trecv(b->ep, data, 4, nullptr, 0, 1, 0, data));
    retry([&] { return fi_tinjectdata(a->ep, "0123456789", 10, 5, 0, 1); });
    Completion cut = next(b);
    EXPECT_EQ(std::tie(cut.err, cut.len, cut.olen, cut.data),
              std::make_tuple(FI_ETRUNC, 4U, 6U, 5U));
}

TEST_P(Provider, APeekCanClaimOrDiscard)
{
    fi_context context{};
    char data[4] = "";
    iovec iov = {data, 4};
    fi_msg_tagged msg = {&iov, nullptr, 1, FI_ADDR_UNSPEC, 0, UINT64_MAX, &context, 0};
    auto attempt = [&](uint64_t flags) {
        require(fi_trecvmsg(b->ep, &msg, flags));
        return next(b);
    };
    EXPECT_EQ(attempt(FI_PEEK).err, FI_ENOMSG);
    for (uint64_t tag = 1; tag <= 3; tag++)
        retry([&] { return fi_tinject(a->ep, "abc", 4, 0, tag); });
    require(fi_tsendmsg(a->ep, &(msg = {&iov, nullptr, 1, 0, 4, 0, &context, 0}),
                        FI_DELIVERY_COMPLETE));
    EXPECT_EQ(next(a).err, 0);
    msg.ignore = UINT64_MAX;
    run_until([&] { return attempt(FI_PEEK).err == 0; });
    EXPECT_EQ(attempt(FI_PEEK | FI_DISCARD).tag, 1U);
    run_until([&] { return attempt(FI_PEEK | FI_CLAIM).tag == 2; });
    EXPECT_EQ(attempt(FI_CLAIM | FI_DISCARD).err, 0);
    EXPECT_STREQ(data, "");
    run_until([&] { return attempt(FI_PEEK | FI_CLAIM).tag == 3; });
    EXPECT_EQ(attempt(FI_CLAIM).len, 4U);
    EXPECT_STREQ(data, "abc");
}

TEST_P(Provider, MultiReceiveBuffersFillInOrder)
{
    char buffers[3][100] = {};
    for (auto &buffer : buffers) {
        iovec iov = {buffer, sizeof(buffer)};
        fi_msg msg = {&iov, nullptr, 1, FI_ADDR_UNSPEC, buffer, 0};
        require(fi_recvmsg(b->ep, &msg, FI_MULTI_RECV));
    }
    require(fi_cancel(&b->ep->fid, buffers[1]));
    EXPECT_EQ(next(b).err, FI_ECANCELED);
    for (int i = 0; i < 4; i++) { // the second leaves less than the default minimum of 64
        std::string text(20, static_cast<char>('a' + i));
        retry([&] { return fi_inject(a->ep, text.data(), 20, 0); });
        Completion completion = next(b);
        EXPECT_EQ(completion.buf, &buffers[i / 2 * 2][i % 2 * 20]);
        EXPECT_EQ(completion.flags & FI_MULTI_RECV, i % 2 ? FI_MULTI_RECV : 0);
        EXPECT_EQ(std::string(static_cast<char *>(completion.buf), completion.len), text);
    }
}

TEST_P(Provider, InjectsGoOnPastAFullReceiver)
{
    std::vector<int> data(500);
    for (int i = 0; i < 600; i++)
        retry([&] { return data[0] = i, fi_tinject(a->ep, data.data(), 2000, 0, i); });
    for (int i = 600; i-- > 0;) {
        require(fi_trecv(b->ep, data.data(), 2000, nullptr, 0, i, 0, nullptr));
        ASSERT_EQ(next(b).err, 0);
        ASSERT_EQ(data[0], i);
    }
    require(fi_tsend(b->ep, nullptr, 0, nullptr, 0, 0, nullptr));
    require(fi_trecv(a->ep, nullptr, 0, nullptr, 0, 0, 0, nullptr));
    EXPECT_EQ(next(a).err, 0); // so every copy is done, and the close has nothing to wait for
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
    EXPECT_EQ(fi_tinject(b->ep, "", 0, 0, 0), -FI_EHOSTUNREACH);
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
    char name[FI_NAME_MAX];
    int fds[2];
    a.reset();
    b.reset(); // no thread may hold a lock across the fork
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds));
    pid_t child = fork();
    ASSERT_GE(child, 0);
    close(fds[child == 0]);
    int fd = fds[child != 0];
    b = std::make_unique<End>();
    EXPECT_EQ(write(fd, b->name, sizeof(name)), FI_NAME_MAX);
    EXPECT_EQ(read(fd, name, sizeof(name)), FI_NAME_MAX);
    close(fd);
    EXPECT_EQ(fi_av_insert(b->av, name, 1, nullptr, 0, nullptr), 1);
    if (child == 0) {
        alarm(60);
        retry([&] { return fi_tinject(b->ep, "", 0, 0, 1); });
        for (;;)
            b->poll();
    }
    require(fi_trecv(b->ep, nullptr, 0, nullptr, 0, 1, 0, nullptr));
    EXPECT_EQ(next(b).err, 0);
    require(fi_trecv(b->ep, nullptr, 0, nullptr, 0, 2, 0, nullptr));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    int error = next(b).err;
    EXPECT_TRUE(error && error != FI_ENOMSG) << error;
    EXPECT_EQ(peek(), error);
}

TEST_P(Provider, AMessageIsFoundThoughItsSendersNameIsUnread)
{
    char data[4] = "";
    for (ssize_t status = -FI_EAGAIN; status == -FI_EAGAIN;) {
        b->poll();
        for (int i = 0; i < 1000 && status == -FI_EAGAIN; i++)
            status = fi_tinject(a->ep, "bye", 4, 0, 1);
    }
    a.reset();
    require(fi_trecv(b->ep, data, 4, nullptr, 0, 1, 0, nullptr));
    EXPECT_EQ(next(b).err, 0);
    EXPECT_STREQ(data, "bye");
}

TEST_P(Provider, ACloseWaitsForInjectsToALateReceiver)
{
    std::vector<int> data(500);
    flood(a);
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

TEST_P(Provider, EachCancelTakesAnotherReceive)
{
    char context = 0;
    require(fi_trecv(b->ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr));
    require(fi_cancel(&b->ep->fid, nullptr));
    for (int i = 0; i < 2; i++)
        require(fi_trecv(b->ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 2, 0, &context));
    for (int i = 0; i < 2; i++)
        require(fi_cancel(&b->ep->fid, &context));
    for (int i = 0; i < 2; i++)
        EXPECT_EQ(next(b).op_context, &context);
    retry([&] { return fi_tinject(a->ep, "", 0, 0, 1); });
    EXPECT_EQ(next(b).err, 0);
}

TEST_P(Provider, TheLowestRemovedAddressIsReused)
{
    fi_addr_t removed[] = {1, 3}, address = 0;
    for (int i = 0; i < 4; i++)
        EXPECT_EQ(fi_av_insert(a->av, b->name, 1, nullptr, 0, nullptr), 1);
    require(fi_av_remove(a->av, removed, 2, 0));
    for (fi_addr_t expected : {1, 3, 5}) {
        EXPECT_EQ(fi_av_insert(a->av, b->name, 1, &address, 0, nullptr), 1);
        EXPECT_EQ(address, expected);
    }
}

TEST_P(Provider, MemoryIsWrittenReadAndUpdated)
{
    std::vector<uint64_t> memory(5000), sent(5000), got(5000);
    auto address = reinterpret_cast<uint64_t>(memory.data());
    fid_mr *mr;
    std::iota(sent.begin(), sent.end(), 10);
    require(fi_mr_reg(b->domain, memory.data(), 40000, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0,
                      &mr, nullptr));
    uint64_t key = fi_mr_key(mr), five = 5, fifteen = 15, old[2] = {};
    require(fi_writedata(a->ep, sent.data(), 40000, nullptr, 77, 0, address, key, nullptr));
    EXPECT_EQ(next(a).flags, FI_RMA | FI_WRITE);
    EXPECT_EQ(next(b).data, 77U);
    EXPECT_EQ(memory, sent);

    retry([&] { return fi_inject_atomic(a->ep, &five, 1, 0, address, key, FI_UINT64, FI_SUM); });
    require(fi_compare_atomic(a->ep, &five, 1, nullptr, &fifteen, nullptr, &old[0], nullptr, 0,
                              address, key, FI_UINT64, FI_CSWAP, nullptr));
    require(fi_fetch_atomic(a->ep, nullptr, 1, nullptr, &old[1], nullptr, 0, address, key,
                            FI_UINT64, FI_ATOMIC_READ, nullptr));
    EXPECT_EQ(next(a).err, 0);
    EXPECT_EQ(next(a).flags, FI_ATOMIC | FI_READ);
    EXPECT_EQ(std::tie(old[0], old[1]), std::tie(fifteen, five));
    EXPECT_EQ(fi_atomic(a->ep, &five, 1, nullptr, 0, address, key, FI_DOUBLE, FI_SUM, nullptr),
              -FI_EOPNOTSUPP);

    iovec pieces[] = {{got.data(), 8}, {nullptr, 0}, {&got[1], 39992}};
    require(fi_readv(a->ep, pieces, nullptr, 3, 0, address, key, nullptr));
    EXPECT_EQ(next(a).err, 0);
    sent[0] = 5;
    EXPECT_EQ(got, sent);

    require(fi_read(a->ep, got.data(), 8, nullptr, 0, address + 40000, key, nullptr));
    EXPECT_EQ(next(a).err, FI_EACCES);
    require(fi_read(a->ep, got.data(), 8, nullptr, 0, address, key + 1, nullptr));
    EXPECT_EQ(next(a).err, FI_EKEYREJECTED);
    EXPECT_EQ(fi_cntr_read(a->counter), 5U);
    EXPECT_EQ(fi_cntr_readerr(a->counter), 2U);
    EXPECT_EQ(fi_close(&mr->fid), 0);
}

TEST_P(Provider, AnInjectedWriteLandsThoughItsSenderNeverCallsAgain)
{
    volatile uint64_t word = 0;
    const uint64_t seven = 7;
    auto address = reinterpret_cast<uint64_t>(&word);
    fid_mr *mr;
    require(fi_mr_reg(b->domain, const_cast<uint64_t *>(&word), 8, FI_REMOTE_WRITE, 0, 0, 0, &mr,
                      nullptr));
    retry([&] { return fi_inject_write(a->ep, &seven, 8, 0, address, fi_mr_key(mr)); });
    auto paused = std::move(a);
    run_until([&] { return word == 7; });
    a = std::move(paused);
    retry([&] { return fi_inject_write(a->ep, &seven, 8, 0, address, fi_mr_key(mr) + 1); });
    EXPECT_EQ(next(a).err, FI_EKEYREJECTED);
    EXPECT_EQ(fi_close(&mr->fid), 0);
}

TEST_P(ProviderOnShm, CopiesStopAtTheirLimitAndGoOnOnceReceived)
{
    setenv("FI_WEFT_COPY_MEMORY", "2000000", 1);
    open_ends();
    std::vector<int> data(500);
    std::string said;
    int count = 0;
    auto inject = [&] { return data[0] = count, fi_tinject(a->ep, data.data(), 2000, 0, 1); };
    run_until([&] {
        testing::internal::CaptureStderr();
        count += inject() == 0;
        return !(said = testing::internal::GetCapturedStderr()).empty() || count > 1100;
    });
    EXPECT_NE(said.find("FI_WEFT_COPY_MEMORY"), std::string::npos);
    EXPECT_GT(count, 600);
    for (int i = 0; i <= count; i++) {
        if (i == count)
            retry(inject);
        require(fi_trecv(b->ep, data.data(), 2000, nullptr, 0, 1, 0, nullptr));
        ASSERT_EQ(next(b).err, 0);
        ASSERT_EQ(data[0], i);
    }
    unsetenv("FI_WEFT_COPY_MEMORY");
    require(fi_tsend(b->ep, nullptr, 0, nullptr, 0, 0, nullptr));
    require(fi_trecv(a->ep, nullptr, 0, nullptr, 0, 0, 0, nullptr));
    EXPECT_EQ(next(a).err, 0); // so every copy is done, and the close has nothing to wait for
}

TEST_P(ProviderOnShm, APeerCannotGrowACompletionQueueWithoutBound)
{
    constexpr size_t limit = 1 << 20;
    fi_cq_tagged_entry entries[256];
    open_ends();
    retry([&] { return fi_tinject(a->ep, "", 0, 0, 1); });
    testing::internal::CaptureStderr();
    for (size_t i = 0; i < limit + 50000; i++)
        while (fi_inject_writedata(a->ep, "", 0, i, 0, 0, 0) == -FI_EAGAIN)
            fi_cntr_read(b->counter); // progress that takes no completion
    EXPECT_NE(testing::internal::GetCapturedStderr().find("unread entries"), std::string::npos);
    size_t total = 0;
    ssize_t count;
    while ((count = fi_cq_read(b->cq, entries, 256)) > 0)
        total += count;
    EXPECT_EQ(count, -FI_EOVERRUN);
    EXPECT_GE(total, limit);
    EXPECT_LT(total, limit + 50000);
}

TEST_P(ProviderOnShm, ReceivesAreCancelledInAnyOrderAndOnlyWhileOpen)
{
    open_ends();
    std::vector<char> contexts(3000), buffer(100);
    iovec iov = {buffer.data(), buffer.size()};
    fi_msg multi = {&iov, nullptr, 1, FI_ADDR_UNSPEC, buffer.data(), 0};
    require(fi_recvmsg(b->ep, &multi, FI_MULTI_RECV)); // plain receives queue behind it
    for (int round = 0; round < 2; round++) {
        for (char &context : contexts)
            require(round ? fi_recv(b->ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, &context)
                          : fi_trecv(b->ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, &context));
        for (size_t i = 0; i < contexts.size(); i++) {
            char *context = &contexts[i * 1009 % contexts.size()];
            require(fi_cancel(&b->ep->fid, context));
            ASSERT_EQ(next(b).op_context, context);
            require(fi_cancel(&b->ep->fid, context));
        }
    }
    b->poll();
    EXPECT_TRUE(b->completions.empty());
}

TEST_P(ProviderOnShm, ACompletionQueueGrowsAndKeepsItsOrder)
{
    open_ends();
    std::vector<char> contexts(1000);
    retry([&] { return fi_tinject(a->ep, "", 0, 0, 1); });
    for (char &context : contexts)
        ASSERT_EQ(fi_trecv(b->ep, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 2, 0, &context), 0);
    for (size_t i = 0; i < contexts.size(); i++)
        while (fi_tinject(a->ep, "", 0, 0, 2) == -FI_EAGAIN)
            a->poll(), fi_cntr_read(b->counter); // progress that takes no completion
    for (char &context : contexts)
        ASSERT_EQ(next(b).op_context, &context);
}

TEST_P(ProviderOnShm, ACounterIsSetAddedToAndAwaited)
{
    open_ends();
    fi_cntr_attr attr{};
    fid_cntr *counter;
    attr.wait_obj = FI_WAIT_UNSPEC;
    require(fi_cntr_open(a->domain, &attr, &counter, nullptr));
    require(fi_cntr_set(counter, 5));
    require(fi_cntr_add(counter, 2));
    require(fi_cntr_seterr(counter, 1));
    require(fi_cntr_adderr(counter, 2));
    EXPECT_EQ(fi_cntr_read(counter), 7U);
    EXPECT_EQ(fi_cntr_readerr(counter), 3U);
    EXPECT_EQ(fi_cntr_wait(counter, 7, 0), 0);
    EXPECT_EQ(fi_cntr_wait(counter, 8, 1), -FI_ETIMEDOUT);
    EXPECT_EQ(fi_cntr_wait(a->counter, 0, 0), -FI_ENOSYS); // it has no wait object
    EXPECT_EQ(fi_close(&counter->fid), 0);
}

TEST_P(ProviderOnShm, OptionsFlagsAndNamesReadBack)
{
    open_ends();
    size_t wanted = 77, found = 0, length = sizeof(found);
    require(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &wanted, length));
    require(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &found, &length));
    EXPECT_EQ(found, wanted);

    uint64_t flags = FI_SEND | FI_COMPLETION;
    require(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags));
    flags = FI_SEND;
    require(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags));
    EXPECT_EQ(flags, FI_COMPLETION);
    flags = FI_SEND | FI_MULTI_RECV;
    EXPECT_EQ(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);

    char name[FI_NAME_MAX] = {};
    length = sizeof(name);
    require(fi_av_lookup(a->av, 0, name, &length));
    EXPECT_EQ(memcmp(name, b->name, sizeof(name)), 0);
    EXPECT_EQ(fi_av_lookup(a->av, 1, name, &length), -FI_EINVAL);
}

TEST_P(Provider, MisuseIsRefused)
{
    char name[FI_NAME_MAX] = "not a name";
    fi_addr_t address = 0;
    fi_cq_tagged_entry entry;
    EXPECT_EQ(fi_av_insert(a->av, name, 1, &address, 0, nullptr), 0);
    EXPECT_EQ(fi_tinject(a->ep, "", 0, address, 0), -FI_EINVAL);
    EXPECT_EQ(fi_tinject(a->ep, "", 0, 0, UINT64_MAX), -FI_EINVAL);
    iovec iov = {name, sizeof(name)};
    fi_msg directed = {&iov, nullptr, 1, 0, name, 0};
    EXPECT_EQ(fi_recvmsg(a->ep, &directed, FI_MULTI_RECV), -FI_EINVAL);
    EXPECT_EQ(fi_close(&a->cq->fid), -FI_EBUSY);
    EXPECT_EQ(fi_close(&a->domain->fid), -FI_EBUSY);
    EXPECT_EQ(fi_cq_sread(a->cq, &entry, 1, nullptr, 1), -FI_EAGAIN);
    for (size_t secret : {8, 20}) { // the question, then the answer
        memcpy(name, b->name, sizeof(name));
        name[secret] ^= 1;
        EXPECT_EQ(fi_av_insert(a->av, name, 1, &address, 0, nullptr), 1);
        EXPECT_EQ(fi_tinject(a->ep, "", 0, address, 0), -FI_EHOSTUNREACH);
    }
}
