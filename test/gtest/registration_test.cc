// Registration with a card: the locked-memory limit, relaxed ordering and dma-bufs.
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "core/ep/ep.h"
#include "registration.h"

namespace
{

// While it lives, the locked-memory limit is at most 8 MiB, and binds this thread even under root.
// That changes its credentials, so devices must be opened and closed in that time.
class SmallLockLimit
{
    __user_cap_header_struct header_ = {_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct rights_[2] = {};
    rlimit limit_{};

public:
    SmallLockLimit()
    {
        getrlimit(RLIMIT_MEMLOCK, &limit_);
        rlimit small = {std::min<rlim_t>(limit_.rlim_cur, 8 << 20), limit_.rlim_max};
        EXPECT_EQ(setrlimit(RLIMIT_MEMLOCK, &small), 0);
        EXPECT_EQ(syscall(SYS_capget, &header_, rights_), 0);
        __user_cap_data_struct fewer[] = {rights_[0], rights_[1]};
        fewer[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
        EXPECT_EQ(syscall(SYS_capset, &header_, fewer), 0);
    }
    SmallLockLimit(const SmallLockLimit &) = delete;

    ~SmallLockLimit()
    {
        syscall(SYS_capset, &header_, rights_);
        setrlimit(RLIMIT_MEMLOCK, &limit_);
    }
};

} // namespace

// No card here has so small a limit, so the test lowers the one that Weft read from it.
TEST_P(CardPath, ARangeAboveTheCardsLargestIsRegisteredInPieces)
{
    establish();
    Region remote(*b, ep, size, reachable());
    ep->lane.device->memory->max_length = 20000;
    Bytes data = pattern(size, 1), back(size);
    send_anew(*b, ep, back.data(), 4 * one());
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
    send_anew(*b, ep, local.data + 100, 0);
    EXPECT_EQ(query(ep).zcopy_bytes, size);
}

TEST_P(CardPath, ARegionPastTheLockedMemoryLimitNamesItAndAMessageStillGoes)
{
    SmallLockLimit limit;
    restart({"WEFT_MLX5_ODP=off"});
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
    destroy_a();
    destroy_b();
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
