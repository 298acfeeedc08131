// The provider, against libfabric's manual pages: what MPI libraries rarely or never do.
#include "provider.h"

#include <netinet/in.h>

#include <fstream>

INSTANTIATE_TEST_SUITE_P(, Provider, testing::Values("shm", "tcp", "rc_mlx5"),
                         [](const auto &info) { return info.param; });

TEST(ProviderHints, OnlyWhatIsDoneIsOffered)
{
    EXPECT_TRUE(find_provider());
    EXPECT_EQ(find_provider([](fi_info &hints) { hints.caps = FI_TAGGED; })->caps,
              FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
    const Change impossible[] = {
        [](fi_info &hints) { hints.caps |= FI_SOURCE | FI_SOURCE_ERR; },
        [](fi_info &hints) { hints.ep_attr->type = FI_EP_MSG; },
        [](fi_info &hints) { hints.ep_attr->mem_tag_format = UINT64_MAX; },
        [](fi_info &hints) { hints.domain_attr->mr_mode = FI_MR_VIRT_ADDR; },
        [](fi_info &hints) { hints.tx_attr->msg_order = FI_ORDER_WAW; },
        [](fi_info &hints) { hints.tx_attr->inject_size = 4097; },
    };
    for (const auto &change : impossible)
        EXPECT_FALSE(find_provider(change)) << &change - impossible;
}

TEST(ProviderHints, ANodeAndAServiceBecomeAddresses)
{
    auto sockets = [](fi_info &hints) { hints.caps = FI_MSG, hints.addr_format = FI_SOCKADDR; };
    EXPECT_EQ(find_provider()->src_addrlen, FI_NAME_MAX);
    EXPECT_FALSE(find_provider({}, "127.0.0.1", "7", FI_SOURCE)->dest_addr);
    EXPECT_EQ(find_provider({}, "127.0.0.1", "7")->dest_addrlen, FI_NAME_MAX);
    EXPECT_FALSE(find_provider({}, "localhost", "7", FI_NUMERICHOST));
    EXPECT_FALSE(find_provider({}, "127.0.0.1", "65536"));
    EXPECT_FALSE(find_provider(sockets)); // nothing says at which address peers would find it

    Info info = find_provider(sockets, "127.0.0.1", "7");
    ASSERT_TRUE(info);
    EXPECT_EQ(info->addr_format, FI_SOCKADDR_IN);
    EXPECT_EQ(ntohs(static_cast<sockaddr_in *>(info->dest_addr)->sin_port), 7);
    EXPECT_EQ(ntohl(static_cast<sockaddr_in *>(info->src_addr)->sin_addr.s_addr), INADDR_LOOPBACK);
    EXPECT_EQ(find_provider(sockets, "::1", "7", FI_SOURCE)->addr_format, FI_SOCKADDR_IN6);
}

INSTANTIATE_TEST_SUITE_P(, ProviderOnShm, testing::Values("shm"));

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

TEST_P(ProviderOnShm, ARangeOfNodesAndServicesIsInserted)
{
    open_ends();
    fi_addr_t indices[4];
    std::string all;
    ASSERT_EQ(fi_av_insertsym(a->av, "127.0.0.9", 2, "99", 2, indices, 0, nullptr), 4);
    for (fi_addr_t index : indices) {
        char address[FI_NAME_MAX], text[64];
        size_t length = sizeof(address), room = sizeof(text);
        require(fi_av_lookup(a->av, index, address, &length));
        all += fi_av_straddr(a->av, address, text, &room) + std::string(" ");
    }
    EXPECT_EQ(all, "weft://127.0.0.9:99 weft://127.0.0.9:100 weft://127.0.0.10:99 "
                   "weft://127.0.0.10:100 ");
    EXPECT_EQ(fi_av_insertsvc(a->av, "127.0.0.1", "70000", indices, 0, nullptr), 0);
    EXPECT_EQ(indices[0], FI_ADDR_NOTAVAIL);
}

TEST_P(Provider, ACompletionNamesItsSource)
{
    open_ends([](fi_info &hints) { hints.caps |= FI_SOURCE; });
    fi_addr_t address = 0;
    require(fi_av_remove(b->av, &address, 1, 0));
    ASSERT_EQ(deliver(a, 0, 1), 0);
    EXPECT_EQ(receive(b, FI_ADDR_UNSPEC, 1).source, FI_ADDR_NOTAVAIL);
    b->insert(b->name);
    address = b->insert(a->name);
    retry([&] { return fi_inject_writedata(a->ep, "", 0, 5, 0, 0, 0); });
    EXPECT_EQ(next(b).source, address);

    ASSERT_EQ(deliver(a, 0, 2), 0);
    ASSERT_EQ(deliver(a, 0, 3), 0);
    a.reset();
    EXPECT_EQ(receive(b, FI_ADDR_UNSPEC, 3).source, address);
    fi_context context{};
    fi_msg_tagged msg = {nullptr, nullptr, 0, FI_ADDR_UNSPEC, 2, 0, &context, 0};
    for (uint64_t flags : {FI_PEEK | FI_CLAIM, FI_CLAIM}) {
        require(fi_trecvmsg(b->ep, &msg, flags));
        EXPECT_EQ(next(b).source, address);
    }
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
    fi_context context{};
    fi_msg_tagged unclaimed = {nullptr, nullptr, 0, 0, 0, 0, &context, 0};
    EXPECT_EQ(fi_av_insert(a->av, name, 1, &address, 0, nullptr), 0);
    EXPECT_EQ(fi_tinject(a->ep, "", 0, address, 0), -FI_EINVAL);
    EXPECT_EQ(fi_tinject(a->ep, "", 0, 0, UINT64_MAX), -FI_EINVAL);
    iovec iov = {name, sizeof(name)};
    fi_msg directed = {&iov, nullptr, 1, 0, name, 0};
    EXPECT_EQ(fi_recvmsg(a->ep, &directed, FI_MULTI_RECV), -FI_EINVAL);
    EXPECT_EQ(fi_close(&a->cq->fid), -FI_EBUSY);
    EXPECT_EQ(fi_close(&a->domain->fid), -FI_EBUSY);
    EXPECT_EQ(fi_cq_sread(a->cq, &entry, 1, nullptr, 1), -FI_EAGAIN);
    EXPECT_EQ(fi_trecvmsg(a->ep, &unclaimed, FI_CLAIM), -FI_EINVAL);
    EXPECT_EQ(fi_setname(&a->ep->fid, b->name, sizeof(name)), -FI_EOPBADSTATE);
}
