// Atomics through the public API.
#include <list>
#include <random>

#include "process.h"
#include "region.h"

namespace
{

uint64_t expected_word(const weft_atomic_t &atomic, uint64_t old)
{
    const uint64_t results[] = {old + atomic.value, old & atomic.value,
                                old | atomic.value, old ^ atomic.value,
                                atomic.value,       old == atomic.compare ? atomic.value : old};
    return results[atomic.op];
}

uint64_t word_at(const Bytes &bytes, size_t offset, uint32_t width)
{
    uint64_t wide;
    uint32_t narrow;
    memcpy(&wide, &bytes[offset / 8 * 8], 8);
    memcpy(&narrow, &bytes[offset], 4);
    return width == 4 ? narrow : wide;
}

void try_every_operation(weft_ep_t *ep, const Region &region)
{
    std::mt19937_64 random(7);
    Bytes model = region.bytes();
    for (int i = 0; i < 96; i++) {
        uint32_t width = i % 2 ? 4 : 8;
        size_t offset = 8 + random() % 2 * width;
        uint64_t mask = UINT64_MAX >> (64 - 8 * width), before = word_at(model, offset, width), old;
        weft_atomic_t atomic = {weft_atomic_op_t(i / 2 % 6), width, random() & mask,
                                before ^ (i / 12 % 2 ? 1U << 31 : 0)};
        if (i / 24 % 2) {
            ASSERT_OK(fetch(ep, atomic, &old, region.address + offset, region.rkey));
            ASSERT_EQ(old, before) << i;
        } else {
            Op op;
            op.started(weft_atomic(ep, &atomic, region.address + offset, region.rkey, 0, &op));
            ASSERT_OK(wait(op));
            ASSERT_OK(flush(ep));
        }
        uint64_t wide = expected_word(atomic, before);
        auto narrow = uint32_t(wide);
        memcpy(&model[offset], width == 4 ? static_cast<void *>(&narrow) : &wide, width);
        ASSERT_EQ(region.bytes(), model) << "operation " << atomic.op << ", width " << width;
    }
}

template <typename T> uint64_t bits_of(T value)
{
    std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t> word;
    memcpy(&word, &value, sizeof(word));
    return word;
}

template <typename Int, typename Real> void try_arithmetic(weft_ep_t *ep, const Region &region)
{
    const std::tuple<weft_atomic_op_t, uint64_t, uint64_t> steps[] = {
        {WEFT_ATOMIC_SWAP, 3, 3},
        {WEFT_ATOMIC_MUL, bits_of<Int>(-5), bits_of<Int>(-15)},
        {WEFT_ATOMIC_MIN, 4, bits_of<Int>(-15)},
        {WEFT_ATOMIC_UMIN, 4, 4},
        {WEFT_ATOMIC_MAX, bits_of<Int>(-1), 4},
        {WEFT_ATOMIC_UMAX, bits_of<Int>(-1), bits_of<Int>(-1)},
        {WEFT_ATOMIC_MAX, 2, 2},
        {WEFT_ATOMIC_LAND, 4, 1},
        {WEFT_ATOMIC_LXOR, 4, 0},
        {WEFT_ATOMIC_LOR, 4, 1},
        {WEFT_ATOMIC_SWAP, bits_of<Real>(1.5), bits_of<Real>(1.5)},
        {WEFT_ATOMIC_FADD, bits_of<Real>(0.25), bits_of<Real>(1.75)},
        {WEFT_ATOMIC_FMUL, bits_of<Real>(-2), bits_of<Real>(-3.5)},
        {WEFT_ATOMIC_FMIN, bits_of<Real>(-4), bits_of<Real>(-4)},
        {WEFT_ATOMIC_FMAX, bits_of<Real>(-5), bits_of<Real>(-4)},
        {WEFT_ATOMIC_FMAX, bits_of<Real>(-1), bits_of<Real>(-1)},
    };
    for (auto [op, value, result] : steps) {
        uint64_t before = word_at(region.bytes(), 0, sizeof(Int)), old;
        ASSERT_OK(fetch(ep, {op, sizeof(Int), value, 0}, &old, region.address, region.rkey));
        ASSERT_EQ(old, before) << op;
        ASSERT_EQ(word_at(region.bytes(), 0, sizeof(Int)), result) << op;
    }
}

} // namespace

TEST_P(AnyPath, AtomicsThatNoCardHasAreDoneToo)
{
    for (Origin origin : origins) {
        Region region(*b, ep, 8, origin);
        try_arithmetic<int32_t, float>(ep, region);
        try_arithmetic<int64_t, double>(ep, region);
    }
}

TEST_P(AnyPath, EveryAtomicGivesTheOldValueAndChangesOnlyItsWord)
{
    for (Origin origin : origins)
        for (uint32_t flags : {0U, uint32_t{WEFT_MEM_CPU_ATOMICS}})
            try_every_operation(ep, Region(*b, ep, 32, origin, all_access, flags));
}

// The owner has every transport, so a card may own the region's atomics, and this path not have it.
TEST_P(PointToPoint, AtomicsAreRightWhenTheOwnerHasOtherTransports)
{
    Node owner({"WEFT_TLS=" + all_transport_names()});
    weft_ep_t *way = a->connect(owner);
    for (Origin origin : origins)
        try_every_operation(way, Region(owner, way, 32, origin));
}

TEST_P(AnyPath, BadAtomicsEachHaveTheirOwnErrorAndChangeNothing)
{
    Region region(*b, ep, 32), plain(*b, ep, 32, Origin::registered, WEFT_ACCESS_WRITE);
    weft_atomic_t add = {WEFT_ATOMIC_ADD, 8, 1, 0};
    uint64_t old = 42;
    EXPECT_EQ(fetch(ep, add, &old, plain.address, plain.rkey), -EACCES);
    EXPECT_HAS(weft_last_error(), "WEFT_ACCESS_ATOMIC");
    EXPECT_EQ(fetch(ep, add, &old, region.address + 4, region.rkey), -EINVAL);
    EXPECT_HAS(weft_last_error(), "not aligned to 8 bytes");
    EXPECT_EQ(fetch(ep, add, &old, region.address + 32, region.rkey), -ERANGE);
    EXPECT_EQ(fetch(ep, {WEFT_ATOMIC_ADD, 2, 1, 0}, &old, region.address, region.rkey), -EINVAL);
    EXPECT_HAS(weft_last_error(), "width of 4 or 8");
    region.release();
    EXPECT_EQ(fetch(ep, add, &old, region.address, region.rkey), -ENOKEY);
    EXPECT_TRUE(region.untouched() && plain.untouched());
    EXPECT_EQ(old, 42U);
}

TEST_P(PointToPoint, OnePeersReleasedKeyDoesNotFailAnothersAtomics)
{
    Node owner({"WEFT_TLS=" + all_transport_names()});
    weft_ep_t *good = a->connect(owner), *bad = a->connect(owner);
    Region kept(owner, good, 8), lost(owner, bad, 8);
    const weft_atomic_t add = {WEFT_ATOMIC_ADD, 8, 1, 0};
    uint64_t start = word_at(kept.bytes(), 0, 8);
    std::list<Op> ops;
    for (int i = 0; i < 400; i++) {
        Op &op = ops.emplace_back();
        const Region &region = i % 2 ? kept : lost;
        op.started(weft_atomic(i % 2 ? good : bad, &add, region.address, region.rkey, 0, &op));
    }
    ASSERT_TRUE(run_until([&] { return !lost.untouched(); }));
    lost.release();
    for (Op &op : ops)
        wait(op);
    EXPECT_OK(flush(good));
    EXPECT_EQ(word_at(kept.bytes(), 0, 8), start + 200);
}

TEST(Atomics, FourProcessesOnMixedTransportsLoseNoAddition)
{
    const uint64_t each = count_from_environment("TEST_ADDS", 100000);
    std::vector<Transport> ways;
    for (const Transport &transport : transports())
        if (transport.caps & WEFT_CAP_PROCESSES)
            ways.push_back(transport);
    for (uint32_t width : {8, 4}) {
        Node owner({"WEFT_TLS=" + all_transport_names()});
        Region region(owner, nullptr, 8, Origin::allocated);
        memset(region.data, 0, 8);
        const uint64_t count = width == 8 ? each : each / 20;
        const uint64_t head[] = {region.address, count, width};
        Bytes order(sizeof(head)), key = region.key();
        memcpy(order.data(), head, sizeof(head));
        order.insert(order.end(), key.begin(), key.end());
        std::list<Peer> peers;
        for (size_t i = 0; i < 4; i++) // the first and last are shm and tcp, if there are more
            peers.emplace_back(ways[i == 3 ? ways.size() - 1 : i % ways.size()].settings());
        for (Peer &peer : peers)
            ASSERT_OK(send_and_wait(owner.connect(peer.address), Peer::add, order));
        while (owner.inbox.size() < 4) { // for however long it takes, while the word moves
            const Bytes before = region.bytes();
            ASSERT_TRUE(
                run_until([&] { return owner.inbox.size() == 4 || region.bytes() != before; }));
        }
        for (const Message &result : owner.inbox)
            EXPECT_EQ(std::string(result.data.begin(), result.data.end()), "");
        EXPECT_EQ(word_at(region.bytes(), 0, width), 4 * count);
    }
}
