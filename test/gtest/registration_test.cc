// Registration with a card: the cache, the locked-memory limit, relaxed ordering and dma-bufs.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "card.h"
#include "core/ep.h"

namespace
{

constexpr size_t size = 64 << 10;

uint8_t *map_raw(void *where, int flags = 0)
{
    return reinterpret_cast<uint8_t *>(syscall(SYS_mmap, where, size, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
}

// The registrations that a private buffer takes at first. A confidential card gets a copy instead.
long one()
{
    return !confidential();
}

// Sends new contents from a buffer, and returns the registrations that this took.
long send_anew(Node &to, weft_ep_t *ep, uint8_t *buffer)
{
    static uint64_t seed;
    Bytes data = pattern(size, ++seed);
    memcpy(buffer, data.data(), size);
    long before = model::stat("registrations");
    Op op;
    EXPECT_OK(wait(op.started(weft_am_send(ep, 0, buffer, size, 0, &op))));
    EXPECT_TRUE(run_until([&] { return !to.inbox.empty(); }) && to.inbox[0].data == data);
    to.inbox.clear();
    return model::stat("registrations") - before;
}

} // namespace

// The model pins no pages, so it is the count that shows a stale registration.
TEST_P(ModelPath, ABufferThatIsUnmappedAndMappedAgainSendsItsNewContents)
{
    establish();
    uint8_t *buffer = map_raw(nullptr);
    LogCapture log(WEFT_LOG_INFO);
    EXPECT_EQ(send_anew(*b, ep, buffer), one());
    if (log.has("registrations are not cached"))
        GTEST_SKIP() << log.text();
    EXPECT_EQ(send_anew(*b, ep, buffer), 0);

    ASSERT_EQ(syscall(SYS_munmap, buffer, size), 0);
    ASSERT_EQ(map_raw(buffer, MAP_FIXED_NOREPLACE), buffer);
    EXPECT_EQ(send_anew(*b, ep, buffer), one());
    EXPECT_EQ(send_anew(*b, ep, buffer), 0);

    ASSERT_EQ(map_raw(buffer, MAP_FIXED), buffer);
    EXPECT_EQ(send_anew(*b, ep, buffer), one());
    ASSERT_EQ(syscall(SYS_madvise, buffer + size / 2, 4096, MADV_DONTNEED), 0);
    EXPECT_EQ(send_anew(*b, ep, buffer), one());
    ASSERT_OK(weft_mem_invalidate(a->context, buffer + 1, 1));
    EXPECT_EQ(send_anew(*b, ep, buffer), one());
    syscall(SYS_munmap, buffer, size);
}

TEST_P(ModelPath, TheCacheKeepsToItsCap)
{
    restart({"WEFT_REG_CACHE=200k"});
    establish();
    long before = model::stat("mrs");
    std::vector<Bytes> buffers(10, Bytes(size));
    for (Bytes &buffer : buffers)
        send_anew(*b, ep, buffer.data());
    EXPECT_LE(model::stat("mrs") - before, 3);

    restart({"WEFT_REG_CACHE=off"});
    establish();
    for (int i = 0; i < 2; i++)
        EXPECT_EQ(send_anew(*b, ep, buffers[0].data()), one());
}

// No card here has so small a limit, so the test lowers the one that Weft read from it.
TEST_P(ModelPath, ARangeAboveTheCardsLargestIsRegisteredInPieces)
{
    establish();
    Region remote(*b, ep, size, reachable());
    ep->device->memory->max_length = 20000;
    Bytes data = pattern(size, 1), back(size);
    EXPECT_EQ(send_anew(*b, ep, back.data()), 4 * one());
    ASSERT_OK(put(ep, data, remote.address, remote.rkey));
    EXPECT_EQ(query(ep).zcopy_bytes, 2 * size * one());
    ASSERT_OK(get(ep, back, remote.address, remote.rkey));
    EXPECT_TRUE(back == data);

    weft_ep_t *other_way = b->connect(*a);
    Region split(*a, other_way, size);
    ASSERT_OK(put(other_way, data, split.address, split.rkey));
    EXPECT_TRUE(split.bytes() == data);
}

TEST_P(ModelPath, ABufferInARegionNeedsNoRegistration)
{
    establish();
    Region local(*a, nullptr, 2 * size, Origin::allocated, 0);
    EXPECT_EQ(send_anew(*b, ep, local.data + 100), 0);
    EXPECT_EQ(query(ep).zcopy_bytes, size);
}

TEST_P(ModelPath, ARegionPastTheLockedMemoryLimitNamesItAndAMessageStillGoes)
{
    restart({"WEFT_MLX5_ODP=off"});
    rlimit limit, small;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    small = {std::min<rlim_t>(limit.rlim_cur, 8 << 20), limit.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &small), 0);
    Bytes data = pattern(12 << 20, 1);
    auto params = sized<weft_mem_params_t>();
    params.address = data.data();
    params.length = data.size();
    weft_mem_t *mem;
    EXPECT_EQ(weft_mem_register(a->context, &params, &mem), -ENOMEM * one());
    if (one()) {
        EXPECT_HAS(weft_last_error(), "cannot register 12 MiB: the locked-memory limit is");
    }
    EXPECT_OK(send_and_wait(ep, 0, data));
    EXPECT_TRUE(run_until([&] { return !b->inbox.empty(); }) && b->inbox[0].data == data);
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

TEST_P(ModelPath, CachedRegistrationsGiveWayToQueues)
{
    const Settings settings = {"WEFT_MLX5_ODP=off", "WEFT_RNDV_MIN=off", "WEFT_REG_CACHE=2m"};
    rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    // Leaves no locked memory but that of a buffer which `a` has sent, and still has in its cache.
    auto crowded = [&](const std::function<void()> &step) {
        Bytes data = pattern(1536 << 10, 1);
        Op op;
        ASSERT_OK(wait(op.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &op))));
        rlimit tight = {rlim_t(model::stat("pinned_bytes")), limit.rlim_max};
        ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, one() ? &tight : &limit), 0);
        step();
        setrlimit(RLIMIT_MEMLOCK, &limit);
    };
    restart(settings);
    crowded([&] {
        for (int i = 0; i < 4; i++)
            EXPECT_OK(send_and_wait(a->connect(*b), 0, pattern(8, 1)));
    });
    crowded([&] {
        weft_worker_t *second = nullptr;
        EXPECT_OK(weft_worker_create(a->context, nullptr, &second));
        weft_worker_destroy(second);
    });
}

TEST_P(ModelPath, RegionsAskForRelaxedOrderingAndAFenceThenReads)
{
    long before = model::stat("relaxed_registrations");
    Region region(*b, ep, 64, reachable(), WEFT_ACCESS_WRITE);
    EXPECT_EQ(model::stat("relaxed_registrations") - before, 1);
    establish();
    long fences = model::stat("fences"), reads = model::stat("rdma_reads");
    ASSERT_OK(weft_put_inject(ep, "a", 1, region.address, region.rkey, 0));
    ASSERT_OK(weft_ep_fence(ep));
    establish();
    EXPECT_EQ(model::stat("fences") - fences, 1);
    EXPECT_EQ(model::stat("rdma_reads") - reads, 1);
}

// The model takes a memfd for a dma-buf. Its address here is only a name, and is not mapped.
TEST_P(ModelPath, ADmaBufIsReachedByTheCardAlone)
{
    int fd = memfd_create("device", 0);
    ASSERT_EQ(ftruncate(fd, 2 * size), 0);
    auto params = sized<weft_mem_params_t>();
    params.address = reinterpret_cast<void *>(0x1000);
    params.length = size;
    params.access = all_access;
    params.flags = WEFT_MEM_DMABUF;
    params.dmabuf_fd = fd;
    params.dmabuf_offset = size;
    weft_mem_t *mem;
    ASSERT_OK(weft_mem_register(b->context, &params, &mem));
    const void *key;
    size_t key_length;
    weft_rkey_t *rkey;
    ASSERT_OK(weft_rkey_pack(mem, &key, &key_length));
    ASSERT_OK(weft_rkey_unpack(ep, key, key_length, &rkey));
    Bytes data = pattern(size, 1), stored(size);
    EXPECT_OK(put(ep, data, 0x1000, rkey));
    EXPECT_EQ(pread(fd, stored.data(), size, size), ssize_t{size});
    EXPECT_TRUE(stored == data);
    weft_rkey_release(rkey);

    size_t index;
    weft_domain_t *domains[2];
    usable_transport(*b, &index);
    ASSERT_EQ(weft_domain_query(b->context, index, domains, 2), 2);
    ASSERT_EQ(weft_domain_type(domains[1]), WEFT_DOMAIN_RDMA);
    weft_ep_t *back = b->connect(*a);
    Region copy(*a, back, size, reachable());
    const weft_domain_buffer_t source = {domains[1], mem, 0x1000, size};
    Op op;
    EXPECT_OK(wait(op.started(weft_domain_put(back, &source, copy.address, copy.rkey, 0, &op))));
    EXPECT_OK(flush(back));
    EXPECT_TRUE(copy.bytes() == data);

    Node cardless({"WEFT_TLS=shm"});
    EXPECT_EQ(weft_mem_register(cardless.context, &params, &mem), -EOPNOTSUPP);
    close(fd);
}
