// The features of rc_mlx5, on the cards of mlx5.sh, each of which lacks something else.
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <weft/mlx5.h>

#include "card.h"

// libmlx5 draws the UDP port of each RoCE address handle from one seed, with no lock.
extern "C" const char *__tsan_default_suppressions()
{
    return "race:rand_r\n";
}

namespace
{

enum Card { full, no_devx, older, limited, secretive, roce };

Settings on(Card card, const Settings &more = {})
{
    Settings all = {"WEFT_TLS=rc_mlx5", "WEFT_NET_DEVICES=mlx5_" + std::to_string(card)};
    all.insert(all.end(), more.begin(), more.end());
    return all;
}

bool has_call(const char *name)
{
    return dlsym(RTLD_DEFAULT, name);
}

#define SKIP_WITHOUT(call) \
    if (!has_call(call))   \
    GTEST_SKIP() << "this rdma-core lacks " call

weft_mlx5_t *card_of(const Node &node)
{
    weft_mlx5_t *card;
    if (weft_mlx5_open(node.context, nullptr, &card))
        throw std::runtime_error(weft_last_error());
    return card;
}

uint64_t features(const Node &node)
{
    auto info = sized<weft_mlx5_info_t>();
    EXPECT_OK(weft_mlx5_query(card_of(node), &info));
    return info.features & ~uint64_t{WEFT_MLX5_EXPORT};
}

// Why a context does not open.
std::string refusal(const Settings &settings, int status = -EOPNOTSUPP)
{
    weft_context_t *context = nullptr;
    EXPECT_EQ(open_context(settings, &context), status);
    std::string why = weft_last_error();
    weft_close(context);
    return why;
}

// A region of fresh pages that nothing has touched.
struct Mapping {
    size_t length;
    uint8_t *data = map(nullptr, 0);
    weft_mem_t *mem = nullptr;
    weft_rkey_t *rkey = nullptr;

    Mapping(Node &owner, weft_ep_t *ep, size_t size) : length(size)
    {
        auto params = sized<weft_mem_params_t>();
        params.address = data;
        params.length = length;
        params.access = all_access;
        const void *key;
        size_t key_length;
        if (weft_mem_register(owner.context, &params, &mem) ||
            weft_rkey_pack(mem, &key, &key_length) || weft_rkey_unpack(ep, key, key_length, &rkey))
            throw std::runtime_error(weft_last_error());
    }

    ~Mapping()
    {
        weft_rkey_release(rkey);
        weft_mem_release(mem);
        munmap(data, length);
    }

    uint8_t *map(void *where, int flags) const
    {
        return static_cast<uint8_t *>(mmap(where, length, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
    }

    uint64_t at(size_t offset) const { return uintptr_t(data + offset); }
};

struct Object {
    weft_mlx5_object_t *handle = nullptr;

    weft_mlx5_object_info_t info() const
    {
        auto info = sized<weft_mlx5_object_info_t>();
        EXPECT_OK(weft_mlx5_object_query(handle, &info));
        return info;
    }

    Bytes exported() const
    {
        const void *bytes = nullptr;
        size_t length = 0;
        EXPECT_OK(weft_mlx5_export(handle, &bytes, &length));
        return {static_cast<const uint8_t *>(bytes), static_cast<const uint8_t *>(bytes) + length};
    }

    std::string hex() const
    {
        std::string text;
        for (uint8_t byte : exported())
            text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
        return text;
    }

    int import(weft_mlx5_t *card, const Bytes &bytes)
    {
        return weft_mlx5_import(card, bytes.data(), bytes.size(), &handle);
    }

    uint64_t packets() const
    {
        uint64_t count = 0, bytes = 0;
        EXPECT_OK(weft_mlx5_counter_read(handle, &count, &bytes));
        return count;
    }
};

class Mlx5 : public testing::TestWithParam<bool>
{
    Growth misuses_{"misuses"};

protected:
    std::unique_ptr<Node> a, b;
    weft_ep_t *ep = nullptr;
    std::vector<weft_mlx5_qp_report_t> reports;

    void pair(const Settings &from, const Settings &to)
    {
        a.reset();
        b.reset();
        a = std::make_unique<Node>(from);
        b = std::make_unique<Node>(to);
        ep = a->connect(*b);
        carry(ep, 8);
    }

    void pair(const Settings &both) { pair(both, both); }

    // The id of a message travels as the immediate data of its send.
    void carry(weft_ep_t *way, size_t length, uint32_t id = 5)
    {
        Bytes data = pattern(length, length);
        ASSERT_OK(send_and_wait(way, id, data));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        EXPECT_EQ(b->inbox[0].id, id);
        EXPECT_TRUE(b->inbox[0].data == data) << length;
        b->inbox.clear();
    }

    void carry_every_kind()
    {
        uint32_t id = 0;
        for (size_t length : {0, 1, 32, 33, 44, 45, 220, 221, 1024, 20000, 300000})
            carry(ep, length, id++ % Node::recorded_ids);
    }

    int ask(weft_ep_t *way, uint64_t request)
    {
        auto keep = [](void *arg, const weft_mlx5_qp_report_t *report) {
            static_cast<Mlx5 *>(arg)->reports.push_back(*report);
        };
        return weft_mlx5_qp_query_async(way, request, keep, this);
    }

    void TearDown() override
    {
        a.reset();
        b.reset();
        EXPECT_EQ(misuses_(), 0);
        for (const char *kind : {"contexts", "umems", "devx_objects", "pinned_bytes"})
            EXPECT_EQ(model::stat(kind), 0) << kind;
    }
};

} // namespace

INSTANTIATE_TEST_SUITE_P(, Mlx5, testing::ValuesIn(std::vector<bool>(!!getenv("TEST_MLX5_CARDS"))));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Mlx5);

// ---- Settings ----

TEST_P(Mlx5, AutoTakesWhatEachCardOffersAndSaysNothing)
{
    LogCapture log;
    const uint64_t devx = WEFT_MLX5_DEVX | WEFT_MLX5_ASYNC;
    const std::tuple<Card, uint64_t, const char *> cards[] = {
        {full, devx | WEFT_MLX5_ODP, "WEFT_MLX5_NO_DBR: off: the card has BlueFlame"},
        {no_devx, WEFT_MLX5_ODP, "WEFT_MLX5_DEVX: off: the kernel or the firmware offers no DevX"},
        {older, devx, "WEFT_MLX5_NO_DBR: off: the card lacks send_dbr_mode_no_dbr_ext"},
        {limited, devx | WEFT_MLX5_NO_DBR, "WEFT_MLX5_ODP: off: the card does not page for DevX"},
    };
    for (auto [card, expected, line] : cards) {
        pair(on(card));
        EXPECT_EQ(features(*a), expected) << card;
        EXPECT_HAS(usable_transport(*a).features, line);
    }
    EXPECT_EQ(log.text(), "");
}

TEST_P(Mlx5, OnWithoutSupportFailsTheContextAndNamesWhatIsMissing)
{
    const std::tuple<Card, const char *, const char *> cases[] = {
        {no_devx, "WEFT_MLX5_DEVX=on", "offers no DevX"},
        {no_devx, "WEFT_MLX5_ASYNC=on", "needs DevX"},
        {no_devx, "WEFT_MLX5_EXPORT=on", "needs DevX"},
        {no_devx, "WEFT_MLX5_CONFIDENTIAL=on", "needs DevX"},
        {older, "WEFT_MLX5_NO_DBR=on", "send_dbr_mode_no_dbr_ext"},
        {older, "WEFT_MLX5_ODP=on", "no on-demand paging"},
    };
    for (auto [card, setting, words] : cases) {
        // It fails though another transport could serve.
        std::string why = refusal(on(card, {setting, "WEFT_TLS=rc"}));
        EXPECT_HAS(why, setting);
        EXPECT_HAS(why, words);
    }
    EXPECT_HAS(refusal(on(limited, {"WEFT_MLX5_ODP=on", "WEFT_MLX5_DEVX=on"})), "mem_page_fault");
    EXPECT_EQ(features(Node(on(limited, {"WEFT_MLX5_ODP=on"}))), WEFT_MLX5_ODP);

    Node choosy({"WEFT_TLS=rc_mlx5", "WEFT_NET_DEVICES=mlx5_0,mlx5_1", "WEFT_MLX5_DEVX=on"});
    weft_mlx5_t *card;
    EXPECT_OK(weft_mlx5_open(choosy.context, "mlx5_0:1", &card));
    EXPECT_EQ(weft_mlx5_open(choosy.context, "mlx5_1", &card), -ENODEV);
    EXPECT_HAS(weft_last_error(), "offers no DevX");
}

TEST_P(Mlx5, AFeatureThatNeedsANewerCallNamesIt)
{
    for (auto [setting, call] : {std::pair{"WEFT_MLX5_CONFIDENTIAL=on", "ibv_alloc_buf"},
                                 std::pair{"WEFT_MLX5_EXPORT=on", "mlx5dv_devx_umem_export"}}) {
        if (has_call(call))
            pair(on(full, {setting}));
        else
            EXPECT_HAS(refusal(on(full, {setting})), call);
    }
    std::string why =
        refusal(on(secretive, {"WEFT_TLS=rc", "WEFT_MLX5_CONFIDENTIAL=off"}), -ENODEV);
    EXPECT_HAS(why, "reaches only shared memory, and WEFT_MLX5_CONFIDENTIAL=off");
    EXPECT_HAS(why, "rc_mlx5 serves it");
}

// ---- Queues ----

TEST_P(Mlx5, EachKindOfQueueSendsWithImmediateDataToEachOther)
{
    const Settings kinds[] = {{"WEFT_MLX5_DEVX=off"}, {}, {"WEFT_MLX5_NO_DBR=on"}};
    for (Card card : {full, roce}) {
        for (int i = 0; i < 3; i++) {
            pair(on(card, kinds[i]), on(card, kinds[(i + 1) % 3]));
            carry_every_kind();
            // Two completion queues, a receive queue and a queue pair for each side on DevX.
            EXPECT_EQ(model::stat("devx_objects"), i == 1 ? 8 : 4);
        }
    }
}

TEST_P(Mlx5, AQueueWithoutARecordIsRungAtItsOwnRegister)
{
    pair(on(full, {"WEFT_MLX5_NO_DBR=on", "WEFT_PEER_TIMEOUT=off"}));
    Growth own{"no_dbr_doorbells"}, flames{"blueflame_doorbells"}, plain{"plain_doorbells"};
    for (int i = 0; i < 10; i++)
        carry(ep, 8);
    EXPECT_EQ(own(), 10);
    EXPECT_EQ(flames() + plain(), 0);
}

TEST_P(Mlx5, QueuesPastTheCardsLimitGetARecordAndAllShareADoorbellPage)
{
    pair(on(limited), on(limited, {"WEFT_MLX5_NO_DBR=off"}));
    std::vector<weft_ep_t *> ways = {ep};
    for (int i = 0; i < 20; i++)
        carry(ways.emplace_back(a->connect(*b)), 8);
    EXPECT_EQ(model::stat("no_dbr_qps"), 4);
    const uint32_t count = 2000;
    for (uint32_t i = 0; i < count; i++) // most doorbells overwrite that of another queue
        ASSERT_OK(inject(ways[i % 6], 0, &i, sizeof(i)));
    EXPECT_TRUE(run_until([&] { return b->inbox.size() == count; }));

    Node strict(on(limited, {"WEFT_MLX5_NO_DBR=on"}));
    EXPECT_EQ(send_and_wait(strict.connect(*b), 0, pattern(8, 1)), -ENOSPC);
    EXPECT_HAS(weft_last_error(), "WEFT_MLX5_NO_DBR");
}

// ---- On-demand paging ----

TEST_P(Mlx5, ARegionPastTheLockedMemoryLimitIsPagedOnDemand)
{
    rlimit limit, small;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    small = {std::min<rlim_t>(limit.rlim_cur, 8 << 20), limit.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &small), 0);
    pair(on(full));
    EXPECT_TRUE(features(*b) & WEFT_MLX5_DEVX);
    Growth pinned{"pinned_bytes"}, writes{"rdma_writes"};
    Mapping large(*b, ep, 256 << 20);
    EXPECT_EQ(pinned(), 0);
    Mapping modest(*b, ep, 1 << 16);
    EXPECT_EQ(pinned(), 1 << 16);
    EXPECT_EQ(weft_mlx5_prefetch(modest.mem, modest.data, 100, 0), 0);
    setrlimit(RLIMIT_MEMLOCK, &limit);

    b->paused = true;
    Bytes data = pattern(5000, 1);
    EXPECT_OK(put(ep, data, large.at(200 << 20), large.rkey));
    EXPECT_EQ(memcmp(large.data + (200 << 20), data.data(), data.size()), 0);
    EXPECT_EQ(writes(), 1);
}

TEST_P(Mlx5, PagedMemoryFollowsTheProcesssMappings)
{
    pair(on(full, {"WEFT_MLX5_ODP=on", "WEFT_MLX5_DEVX=on"}));
    Mapping source(*a, ep, 1 << 16), target(*b, ep, 1 << 16);
    for (uint64_t round = 1; round <= 6; round++) {
        for (Mapping *one : {&source, &target}) {
            if (round % 2)
                ASSERT_EQ(madvise(one->data, one->length, MADV_DONTNEED), 0);
            else
                ASSERT_EQ(one->map(one->data, MAP_FIXED), one->data);
        }
        Bytes data = pattern(source.length, round);
        memcpy(source.data, data.data(), data.size());
        Op send, write;
        ASSERT_OK(wait(send.started(weft_am_send(ep, 0, source.data, data.size(), 0, &send))));
        ASSERT_OK(wait(write.started(
            weft_put(ep, source.data, data.size(), target.at(0), target.rkey, 0, &write))));
        ASSERT_OK(flush(ep));
        ASSERT_TRUE(run_until([&] { return b->inbox.size() == round; }));
        EXPECT_TRUE(b->inbox.back().data == data);
        EXPECT_EQ(memcmp(target.data, data.data(), data.size()), 0);
    }
    EXPECT_EQ(query(ep).zcopy_bytes, 12 * source.length);

    ASSERT_EQ(mprotect(target.data, 4096, PROT_READ), 0);
    EXPECT_EQ(put(ep, pattern(8, 1), target.at(0), target.rkey), -ENOKEY);
    ASSERT_EQ(mprotect(target.data, 4096, PROT_NONE), 0);
    Bytes got(8);
    uint64_t old;
    EXPECT_EQ(get(ep, got, target.at(0), target.rkey), -ENOKEY);
    EXPECT_EQ(fetch(ep, {WEFT_ATOMIC_ADD, 8, 1, 0}, &old, target.at(0), target.rkey), -ENOKEY);
    EXPECT_OK(get(ep, got, target.at(4096), target.rkey));
}

TEST_P(Mlx5, PrefetchSparesTheCardItsPageFaults)
{
    pair(on(full, {"WEFT_MLX5_ODP=on", "WEFT_ZCOPY_MIN=off"}));
    const size_t half = 16 << 12;
    Mapping region(*b, ep, 2 * half);
    Growth faults{"page_faults"}, fetched{"prefetched_pages"};
    const uint32_t flags = WEFT_MLX5_PREFETCH_WRITE | WEFT_MLX5_PREFETCH_WAIT;
    EXPECT_EQ(weft_mlx5_prefetch(region.mem, region.data, half, flags), 1);
    EXPECT_EQ(fetched(), 16);
    ASSERT_OK(put(ep, pattern(half, 1), region.at(0), region.rkey));
    EXPECT_EQ(faults(), 0);
    ASSERT_OK(put(ep, pattern(half, 1), region.at(half), region.rkey));
    EXPECT_EQ(faults(), 16);

    EXPECT_EQ(weft_mlx5_prefetch(region.mem, region.data + 1, 2 * half, 0), -ERANGE);
    EXPECT_EQ(weft_mlx5_prefetch(region.mem, region.data, 1, 1 << 5), -EINVAL);
    ASSERT_EQ(mprotect(region.data, 4096, PROT_NONE), 0);
    EXPECT_EQ(weft_mlx5_prefetch(region.mem, region.data, half, flags), -EFAULT);
    EXPECT_HAS(weft_last_error(), "not all of them are mapped");
}

TEST_P(Mlx5, ADevxQueuePairReceivesIntoPagedMemory)
{
    pair(on(full, {"WEFT_MLX5_ODP=on", "WEFT_MLX5_DEVX=on"}));
    Mapping source(*b, ep, 1 << 18), target(*a, ep, 1 << 18);
    Bytes data = pattern(source.length, 3);
    memcpy(source.data, data.data(), data.size());
    Growth pinned{"pinned_bytes"}, faults{"page_faults"};
    b->paused = true;
    Op op;
    op.started(weft_get(ep, target.data, target.length, source.at(0), source.rkey, 0, &op));
    ASSERT_OK(wait(op));
    EXPECT_EQ(memcmp(target.data, data.data(), data.size()), 0);
    EXPECT_EQ(faults(), long((source.length + target.length) >> 12));
    EXPECT_EQ(pinned(), 0);
}

// ---- Confidential memory. On that card, any touch of private memory is a misuse. ----

TEST_P(Mlx5, AConfidentialCardGetsPrivateBuffersThroughBounceBuffers)
{
    SKIP_WITHOUT("ibv_alloc_buf");
    pair(on(secretive));
    EXPECT_TRUE(features(*a) & WEFT_MLX5_CONFIDENTIAL);
    Growth registrations{"registrations"};
    carry_every_kind();
    Region region(*b, ep, 100000, Origin::registered);
    Bytes data = pattern(region.length, 1), back(region.length);
    ASSERT_OK(put(ep, data, region.address, region.rkey));
    ASSERT_OK(get(ep, back, region.address, region.rkey));
    EXPECT_TRUE(back == data && region.bytes() == data);
    EXPECT_EQ(registrations(), 0);
    EXPECT_EQ(query(ep).zcopy_bytes, 0U);
    EXPECT_EQ(model::stat("pinned_bytes"), 0) << "all that it has are dma-bufs";
}

// The first card takes only unprotected memory, so the two regions' atomics go through two cards.
TEST_P(Mlx5, AnOwnerDoesItsPeersAtomicsOnEachOfTwoCards)
{
    SKIP_WITHOUT("ibv_alloc_buf");
    Node owner({"WEFT_TLS=shm,rc_mlx5", "WEFT_NET_DEVICES=mlx5_4,mlx5_5"}), peer({"WEFT_TLS=shm"});
    weft_ep_t *way = peer.connect(owner);
    Region first(owner, way, 8, Origin::allocated, all_access, WEFT_MLX5_MEM_UNPROTECTED);
    Region second(owner, way, 8);
    for (uint64_t i = 0; i < 6; i++) {
        const Region &region = i % 2 ? first : second;
        uint64_t old, expected;
        memcpy(&expected, region.data, sizeof(expected));
        ASSERT_OK(fetch(way, {WEFT_ATOMIC_ADD, 8, 1, 0}, &old, region.address, region.rkey));
        EXPECT_EQ(old, expected);
    }
}

// On a card that reaches all memory, ibv_export_buf_dmabuf_fd() answers ENODATA.
TEST_P(Mlx5, UnprotectedMemoryServesWithAndWithoutADescriptor)
{
    SKIP_WITHOUT("ibv_alloc_buf");
    for (Card card : {secretive, full}) {
        pair(on(card, {"WEFT_MLX5_CONFIDENTIAL=on"}));
        carry_every_kind();
        Object umem;
        ASSERT_OK(weft_mlx5_umem_create(card_of(*a), 100, &umem.handle));
        EXPECT_EQ(umem.info().dmabuf_fd >= 0, card == secretive);

        Region source(*a, nullptr, 100000, Origin::allocated);
        Region target(*b, ep, source.length, Origin::allocated);
        memset(target.data, 0, target.length);
        b->paused = true;
        Op op;
        op.started(weft_put(ep, source.data, source.length, target.address, target.rkey, 0, &op));
        ASSERT_OK(wait(op));
        ASSERT_OK(flush(ep));
        EXPECT_TRUE(target.untouched());
        EXPECT_EQ(query(ep).zcopy_bytes, source.length);
    }
    EXPECT_THROW(Region(*a, nullptr, 8, Origin::registered, 0, WEFT_MLX5_MEM_UNPROTECTED),
                 std::runtime_error);
}

// ---- Queries ----

TEST_P(Mlx5, AQueryIsAnsweredInProgressWithItsIdTheStateAndTheSizes)
{
    pair(on(full, {"WEFT_RC_TX_DEPTH=32", "WEFT_RC_RX_BUFFERS=64"}));
    for (uint64_t request = 100; request < 600; request++) // more than a socket holds
        ASSERT_OK(ask(ep, request));
    EXPECT_TRUE(reports.empty());
    ASSERT_TRUE(run_until([&] { return reports.size() == 500; }));
    for (size_t i = 0; i < reports.size(); i++)
        ASSERT_EQ(reports[i].request, 100 + i);
    EXPECT_EQ(reports[0].status, 0);
    EXPECT_STREQ(reports[0].state, "RTS");
    EXPECT_EQ(reports[0].qp_num, query(ep).qp_num);
    EXPECT_EQ(reports[0].send_blocks, 128U);
    EXPECT_EQ(reports[0].receive_entries, 64U);
    EXPECT_EQ(reports[0].has_record, 1U);
}

TEST_P(Mlx5, AQueryOutlivesItsEndpointButNotItsWorker)
{
    pair(on(full));
    EXPECT_EQ(ask(a->connect(*b), 1), -ENOTCONN);
    weft_ep_t *other = a->connect(*b);
    carry(other, 8);
    ASSERT_OK(ask(ep, 2));
    ASSERT_OK(close_and_wait(ep, WEFT_CLOSE_FORCE));
    ASSERT_TRUE(run_until([&] { return reports.size() == 1; }));
    ASSERT_OK(ask(other, 3));
    a.reset();
    EXPECT_LE(reports.size(), 2U); // a worker makes progress while it ends
    size_t seen = reports.size();
    run_for(10ms);
    EXPECT_EQ(reports.size(), seen);

    for (const char *setting : {"WEFT_MLX5_ASYNC=off", "WEFT_MLX5_DEVX=off"}) {
        pair(on(full, {setting}));
        EXPECT_EQ(ask(ep, 4), -EOPNOTSUPP);
        EXPECT_HAS(weft_last_error(), setting);
        EXPECT_STREQ(query(ep).qp_state, "");
    }
}

TEST_P(Mlx5, AnEndpointsDiagnosticsFollowItsQueuePairWithoutProgress)
{
    pair(on(full));
    auto is = [&](const char *state) {
        return sleep_until([&] { return strcmp(query(ep).qp_state, state) == 0; });
    };
    EXPECT_TRUE(is("RTS"));
    model::inject("qp-fatal=" + std::to_string(query(ep).qp_num));
    EXPECT_TRUE(is("ERR"));
}

// ---- Export and import ----

TEST_P(Mlx5, ObjectsNeedOnlyDevxAndARefusedExportChangesNothing)
{
    Node owner(on(full, {"WEFT_MLX5_EXPORT=off"})), plain(on(no_devx));
    Object umem, counter, copy;
    ASSERT_OK(weft_mlx5_umem_create(card_of(owner), 5000, &umem.handle));
    ASSERT_OK(weft_mlx5_counter_create(card_of(owner), &counter.handle));
    EXPECT_EQ(umem.info().kind, WEFT_MLX5_KIND_UMEM);
    EXPECT_EQ(memcmp(umem.info().address, Bytes(5000).data(), 5000), 0);
    model::inject("count-packets=2");
    EXPECT_EQ(counter.packets(), 2U);

    const void *bytes = nullptr;
    size_t length = 7;
    EXPECT_EQ(weft_mlx5_export(umem.handle, &bytes, &length), -EOPNOTSUPP);
    EXPECT_HAS(weft_last_error(), "WEFT_MLX5_EXPORT=off");
    EXPECT_TRUE(!bytes && length == 7);
    EXPECT_EQ(copy.import(card_of(owner), Bytes(64)), -EOPNOTSUPP);
    EXPECT_EQ(weft_mlx5_umem_create(card_of(owner), 0, &copy.handle), -EINVAL);
    EXPECT_EQ(weft_mlx5_counter_create(card_of(plain), &copy.handle), -EOPNOTSUPP);
    EXPECT_HAS(weft_last_error(), "offers no DevX");
    EXPECT_EQ(copy.handle, nullptr);
}

TEST_P(Mlx5, AJoinedContextTakesTheCommandsOfVerbs)
{
    Node owner(on(full)), other(on(full));
    auto info = sized<weft_mlx5_info_t>();
    weft_mlx5_t *joined;
    int fd = weft_mlx5_share(card_of(owner));
    ASSERT_OK(weft_mlx5_join(other.context, fd, &joined));
    close(fd);
    ASSERT_OK(weft_mlx5_query(joined, &info));
    ibv_pd *pd = ibv_alloc_pd(static_cast<ibv_context *>(info.verbs_context));
    ASSERT_NE(pd, nullptr) << strerror(errno);
    EXPECT_EQ(ibv_dealloc_pd(pd), 0);
}

// libibverbs closes the descriptor that it is given after some failures, and not after others.
TEST_P(Mlx5, AFailedJoinLeavesTheDescriptorsAsTheyWere)
{
    Node node(on(full));
    for (const char *path : {"/dev/null", "/dev/infiniband/uverbs0"}) {
        int fd = open(path, O_RDWR | O_CLOEXEC), next = dup(STDOUT_FILENO);
        ASSERT_GE(fd, 0) << path;
        close(next);
        weft_mlx5_t *card;
        EXPECT_LT(weft_mlx5_join(node.context, fd, &card), 0) << path;
        EXPECT_HAS(weft_last_error(), "weft_mlx5_share");
        EXPECT_EQ(fcntl(next, F_GETFD), -1) << path;
        EXPECT_EQ(close(fd), 0) << path;
    }
}

TEST_P(Mlx5, AnotherProcessSeesTheSameUmemAndCounterAndLeavesThemAlive)
{
    SKIP_WITHOUT("mlx5dv_devx_umem_export");
    Node owner(on(full));
    weft_mlx5_t *card = card_of(owner);
    Object umem, counter;
    ASSERT_OK(weft_mlx5_umem_create(card, 5000, &umem.handle));
    ASSERT_OK(weft_mlx5_counter_create(card, &counter.handle));
    model::inject("count-packets=7");
    Growth umems{"umems"}, objects{"devx_objects"};
    int fd = weft_mlx5_share(card);
    ASSERT_EQ(fcntl(fd, F_SETFD, 0), 0);
    EXPECT_EQ(output_of({"mlx5-importer", std::to_string(fd), umem.hex(), counter.hex()}),
              "UMEM " + std::to_string(umem.info().id) + " of 5000 bytes\ncounter " +
                  std::to_string(counter.info().id) + ": 7 packets, 448 bytes\n");
    close(fd);
    EXPECT_EQ(umems() + objects(), 0);
    EXPECT_EQ(counter.packets(), 7U);
    weft_mlx5_object_release(umem.handle);
    weft_mlx5_object_release(counter.handle);
    EXPECT_EQ(umems() + objects(), -2);
}

TEST_P(Mlx5, AnImportWorksOnlyInItsOwnersContextAndWhileItsObjectLives)
{
    SKIP_WITHOUT("mlx5dv_devx_obj_export");
    Node owner(on(full)), other(on(full)), elsewhere(on(older));
    weft_mlx5_t *card = card_of(owner), *joined;
    Object umem, counter, copy;
    ASSERT_OK(weft_mlx5_umem_create(card, 4096, &umem.handle));
    ASSERT_OK(weft_mlx5_counter_create(card, &counter.handle));
    ASSERT_OK(copy.import(card, umem.exported()));
    EXPECT_EQ(copy.info().id, umem.info().id);
    EXPECT_TRUE(copy.info().imported && !umem.info().imported);

    Bytes bytes = counter.exported();
    EXPECT_EQ(copy.import(card_of(other), bytes), -ENOENT);
    EXPECT_EQ(copy.import(card_of(elsewhere), bytes), -ENXIO);
    for (size_t length = 1; length < bytes.size(); length++)
        ASSERT_EQ(copy.import(card, Bytes(bytes.begin(), bytes.begin() + length)), -EINVAL);
    EXPECT_EQ(weft_mlx5_join(other.context, STDOUT_FILENO, &joined), -EINVAL);
    EXPECT_HAS(weft_last_error(), "weft_mlx5_share");

    int fd = weft_mlx5_share(card);
    EXPECT_EQ(weft_mlx5_join(elsewhere.context, fd, &joined), -ENODEV);
    ASSERT_OK(weft_mlx5_join(other.context, fd, &joined));
    close(fd);
    ASSERT_OK(copy.import(joined, bytes));
    model::inject("count-packets=3");
    EXPECT_EQ(copy.packets(), 3U);
    weft_mlx5_close(card);
    uint64_t packets, octets;
    EXPECT_EQ(weft_mlx5_counter_read(copy.handle, &packets, &octets), -ENOENT);
    EXPECT_HAS(weft_last_error(), "its owner has released it");
}
