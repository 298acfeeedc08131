// Puts and gets of many ranges, pointers to peers' regions, and regions at a chosen address.
#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "region.h"

namespace
{

// Ranges that do not overlap, in any order, and a buffer that is cut in other places.
struct Vector {
    std::vector<weft_range_t> ranges;
    std::vector<iovec> pieces;
    Bytes data;

    Vector(size_t count, size_t longest, uint64_t seed)
    {
        std::mt19937_64 random(seed);
        size_t total = 0;
        for (size_t i = 0; i < count; i++)
            total +=
                ranges.emplace_back(weft_range_t{i * longest, random() % (longest + 1)}).length;
        std::shuffle(ranges.begin(), ranges.end(), random);
        data = pattern(total, seed);
        for (size_t at = 0; at < total; at += pieces.back().iov_len)
            pieces.push_back({&data[at], std::min<size_t>(random() % (2 * longest), total - at)});
    }

    int move(bool put, weft_ep_t *ep, const Region &region)
    {
        auto transfer = sized<weft_transfer_t>();
        transfer.buffer.kind = WEFT_BUFFER_IOV;
        transfer.buffer.iov = {pieces.data(), pieces.size()};
        transfer.ranges = ranges.data();
        transfer.range_count = ranges.size();
        Op op;
        return wait(op.started(
            (put ? weft_put_ex : weft_get_ex)(ep, region.address, region.rkey, &transfer, &op)));
    }
};

} // namespace

TEST_P(AnyPath, AVectorMovesJustItsRanges)
{
    for (Origin origin : origins) {
        for (auto [count, longest] : {std::pair<size_t, size_t>{1, 100}, {700, 40}, {12, 50000}}) {
            Region region(*b, ep, count * longest, origin);
            Vector vector(count, longest, count);
            Bytes written = vector.data, expected = region.bytes();
            auto from = written.begin();
            for (const weft_range_t &range : vector.ranges) {
                std::copy_n(from, range.length, &expected[range.address]);
                std::advance(from, range.length);
            }
            ASSERT_OK(vector.move(true, ep, region));
            ASSERT_OK(flush(ep));
            ASSERT_TRUE(region.bytes() == expected) << count;
            std::fill(vector.data.begin(), vector.data.end(), 0);
            ASSERT_OK(vector.move(false, ep, region));
            ASSERT_TRUE(vector.data == written) << count;
        }
    }
}

TEST_P(EachTransport, AVectorWithOneBadRangeMovesNothing)
{
    Region region(*b, ep, 1000);
    Vector vector(10, 100, 1);
    vector.ranges.back().length++;
    EXPECT_EQ(vector.move(true, ep, region), -EINVAL);
    vector.ranges.back() = {1001, vector.ranges.back().length - 1};
    EXPECT_EQ(vector.move(true, ep, region), -ERANGE);
    ASSERT_OK(flush(ep));
    EXPECT_TRUE(region.untouched());
}

TEST_P(EachTransport, OnlyAMappedRegionHasAPointer)
{
    for (Origin origin : origins) {
        Region region(*b, ep, 8192, origin);
        void *pointer;
        int status;
        ASSERT_TRUE(run_until([&] {
            return (status = weft_rkey_pointer(ep, region.rkey, region.address + 5000, &pointer)) !=
                   -EAGAIN;
        }));
        if (GetParam().from.caps & WEFT_CAP_HOSTS || GetParam().from.name == "shm") {
            EXPECT_EQ(status, GetParam().from.name == "shm" && origin == Origin::allocated
                                  ? 0
                                  : -EOPNOTSUPP);
        }
        if (status)
            continue;
        ++*static_cast<uint8_t *>(pointer);
        EXPECT_EQ(region.data[5000], static_cast<uint8_t>(pattern(8192, 0)[5000] + 1));
        EXPECT_EQ(weft_rkey_pointer(ep, region.rkey, region.address + 8193, &pointer), -ERANGE);
    }
}

TEST(FixedAllocation, TakesFreePagesAndReplacesOthersOnlyOnRequest)
{
    Node node({"WEFT_TLS=shm"});
    auto params = sized<weft_mem_params_t>();
    weft_mem_t *mem;
    params.length = 1 << 20;
    params.access = all_access;
    params.address = mmap(nullptr, params.length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_EQ(weft_mem_alloc(node.context, &params, &mem), -EEXIST);
    for (uint32_t flags : {+WEFT_MEM_REPLACE, 0}) {
        params.flags = flags;
        ASSERT_OK(weft_mem_alloc(node.context, &params, &mem));
        EXPECT_EQ(weft_mem_address(mem), params.address);
        EXPECT_EQ(static_cast<uint8_t *>(params.address)[params.length - 1]++, 0);
        weft_mem_release(mem);
    }
    params.address = static_cast<uint8_t *>(params.address) + 1;
    EXPECT_EQ(weft_mem_alloc(node.context, &params, &mem), -EINVAL);
}
