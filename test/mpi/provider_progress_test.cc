// The provider's automatic progress: what gets done for an end that makes no call.
#include "provider.h"

#include <filesystem>
#include <fstream>

namespace
{

// The threading model under which the provider has no lock of its own to begin with.
void serialized(fi_info &hints)
{
    hints.caps |= FI_MULTI_RECV;
    hints.domain_attr->threading = FI_THREAD_DOMAIN;
}

int count_deputies()
{
    int count = 0;
    for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(task.path() / "comm") >> name;
        count += name == "weft-provider";
    }
    return count;
}

} // namespace

TEST_P(Provider, AFirstAccessNeedsNoCallOfTheOwner)
{
    open_ends(serialized);
    auto owner = std::move(b);
    for (uint64_t value = 1; value <= 3; value++) { // each has a new key
        Shared<uint64_t> shared(*owner);
        uint64_t key = fi_mr_key(shared.mr), old = 0;
        require(fi_atomic(a->ep, &value, 1, nullptr, 0, shared.address(), key, FI_UINT64, FI_MAX,
                          nullptr));
        require(fi_fetch_atomic(a->ep, nullptr, 1, nullptr, &old, nullptr, 0, shared.address(), key,
                                FI_UINT64, FI_ATOMIC_READ, nullptr));
        EXPECT_EQ(next(a).err, 0);
        EXPECT_EQ(next(a).err, 0);
        EXPECT_EQ(old, value);
    }
}

TEST_P(Provider, AFirstWriteAndItsDataArriveWithNoFurtherCallOfTheWriter)
{
    open_ends(serialized);
    auto writer = std::move(a);
    Shared<uint64_t> shared(*b);
    const uint64_t seven = 7;
    require(fi_writedata(writer->ep, &seven, 8, nullptr, 77, 0, shared.address(),
                         fi_mr_key(shared.mr), nullptr));
    EXPECT_EQ(next(b).data, 77U);
    EXPECT_EQ(shared.word, seven);
}

TEST_P(Provider, AMultiReceiveBufferFillsWithNoCallOfItsOwner)
{
    std::vector<char> room(1000);
    open_ends(serialized);
    auto owner = std::move(b);
    iovec buffer = {room.data(), room.size()}, piece = {const_cast<char *>("abcdefg"), 8};
    fi_msg receive = {&buffer, nullptr, 1, FI_ADDR_UNSPEC, nullptr, 0};
    fi_msg send = {&piece, nullptr, 1, 0, nullptr, 0};
    require(fi_recvmsg(owner->ep, &receive, FI_MULTI_RECV));
    for (int i = 0; i < 3; i++) {
        require(fi_sendmsg(a->ep, &send, FI_MATCH_COMPLETE));
        EXPECT_EQ(next(a).err, 0);
    }
}

TEST_P(Provider, AServerAcceptsWithNoCall)
{
    std::string port = free_port();
    End server(find_provider([](fi_info &hints) { hints.caps = FI_TAGGED; }, "127.0.0.1",
                             port.c_str(), FI_SOURCE));
    EXPECT_EQ(deliver(a, a->insert(find_provider({}, "127.0.0.1", port.c_str())->dest_addr), 1), 0);
}

TEST_P(ProviderOnShm, OnlyADomainThatNeedsAThreadHasOne)
{
    auto expect_deputies = [&](int count) {
        EXPECT_NO_THROW(run_until([&] { return count_deputies() == count; })) << count;
    };
    EXPECT_EQ(find_provider()->domain_attr->data_progress, FI_PROGRESS_AUTO);
    EXPECT_EQ(find_provider(manual)->domain_attr->data_progress, FI_PROGRESS_MANUAL);
    open_ends();
    expect_deputies(2);
    open_ends(manual);
    expect_deputies(0);
    open_ends([](fi_info &hints) { hints.caps = FI_MSG | FI_TAGGED; });
    expect_deputies(0);
    setenv("WEFT_BACKGROUND", "off", 1);
    open_ends();
    unsetenv("WEFT_BACKGROUND");
    expect_deputies(0);
}
