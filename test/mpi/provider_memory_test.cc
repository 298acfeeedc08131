// The provider's remote memory: reads, writes, atomics and their keys.
#include "provider.h"

#include <numeric>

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
    EXPECT_EQ(fi_atomic(a->ep, &five, 1, nullptr, 0, address, key, FI_DOUBLE, FI_BOR, nullptr),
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
    open_ends(manual);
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
    fi_cntr_read(b->counter);         // for those that the background thread has kept
    EXPECT_NE(testing::internal::GetCapturedStderr().find("unread entries"), std::string::npos);
    size_t total = 0;
    ssize_t count;
    while ((count = fi_cq_read(b->cq, entries, 256)) > 0)
        total += count;
    EXPECT_EQ(count, -FI_EOVERRUN);
    EXPECT_GE(total, limit);
    EXPECT_LT(total, limit + 50000);
}

TEST_P(Provider, AtomicsKnowTheirType)
{
    auto check = [&](fi_datatype type, auto before, fi_op op, decltype(before) value,
                     decltype(before) after) {
        Shared<decltype(before)> shared(*b);
        decltype(before) old{};
        shared.word = before;
        require(fi_fetch_atomic(a->ep, &value, 1, nullptr, &old, nullptr, 0, shared.address(),
                                fi_mr_key(shared.mr), type, op, nullptr));
        ASSERT_EQ(next(a).err, 0);
        EXPECT_EQ(std::tie(old, shared.word), std::tie(before, after)) << type << " " << op;
    };
    check(FI_INT32, 3, FI_MIN, -5, -5);
    check(FI_UINT32, 3U, FI_MIN, -5U, 3);
    check(FI_INT64, -3L, FI_MAX, 5, 5);
    check(FI_UINT64, -3UL, FI_MAX, 5, -3UL);
    check(FI_INT32, 3, FI_PROD, -5, -15);
    check(FI_INT64, 6L, FI_LAND, 1, 1);
    check(FI_INT64, 0L, FI_LOR, 8, 1);
    check(FI_INT32, 6, FI_LXOR, 1, 0);
    check(FI_FLOAT, 1.5F, FI_SUM, 0.25F, 1.75F);
    check(FI_FLOAT, -1.0F, FI_MAX, -2.0F, -1.0F);
    check(FI_DOUBLE, -1.0, FI_MIN, -2.0, -2.0);
    check(FI_DOUBLE, 1.5, FI_PROD, -2.0, -3.0);
    check(FI_DOUBLE, 1.5, FI_ATOMIC_READ, 9.0, 1.5);
}

TEST_P(ProviderOnShm, ManyKeysAreAskedForAtOnce)
{
    constexpr size_t COUNT = 600, AT_ONCE = 50; // more than are kept, and fewer than may be asked
    std::deque<Shared<uint64_t>> regions;
    std::vector<uint64_t> values(COUNT);
    auto write = [&](size_t i) {
        require(fi_write(a->ep, &values[i], 8, nullptr, 0, regions[i].address(),
                         fi_mr_key(regions[i].mr), &values[i]));
    };
    open_ends();
    std::iota(values.begin(), values.end(), 1);
    for (size_t i = 0; i < COUNT; i++)
        regions.emplace_back(*b);
    ASSERT_EQ(deliver(a, 0, 1), 0);

    // The owner answers all that came before a message, and then makes no more progress.
    for (size_t i = 0; i < AT_ONCE; i++)
        write(i);
    require(fi_tinject(a->ep, "", 0, 0, 2));
    auto paused = std::move(a);
    ASSERT_EQ(receive(b, 0, 2).err, 0);
    a = std::move(paused);
    paused = std::move(b);
    EXPECT_NO_THROW(run_until([&] { return a->completions.size() == AT_ONCE; }));
    b = std::move(paused);

    a->completions.clear();
    for (size_t i = 0; i < COUNT; i++)
        write(i);
    for (uint64_t &value : values)
        ASSERT_EQ(next(a).op_context, &value);
    run_until([&] { return regions.back().word == COUNT; });
    for (size_t i = 0; i < COUNT; i++)
        ASSERT_EQ(regions[i].word, values[i]);
}
