// The provider's FI_HMEM. The pointers of softcuda fault if anything touches them.
#include "provider.h"

#include <dlfcn.h>

#include <numeric>

namespace
{

template <typename... Arguments> void cuda(const char *name, Arguments... arguments)
{
    static void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    require(reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) ? -FI_EIO
                                                                                       : 0);
}

void wants_gpus(fi_info &hints)
{
    hints.caps |= FI_HMEM;
}

} // namespace

TEST(ProviderHints, GpuMemoryIsOfferedWhereItsDriverIs)
{
    EXPECT_EQ(!find_provider(wants_gpus), !dlopen("libcuda.so.1", RTLD_LAZY));
    EXPECT_FALSE(find_provider()->caps & FI_HMEM);
}

TEST_P(Provider, GpuMemoryIsSentInjectedWrittenAndUpdated)
{
    constexpr size_t count = 5000, size = 8 * count;
    std::vector<uint64_t> words(count), found(count);
    uint64_t *out, *in;
    void *context;
    open_ends(wants_gpus); // before the driver has started
    std::iota(words.begin(), words.end(), 10);
    cuda("cuInit", 0);
    cuda("cuDevicePrimaryCtxRetain", &context, 0);
    cuda("cuCtxSetCurrent", context);
    cuda("cuMemAlloc_v2", &out, size);
    cuda("cuMemAlloc_v2", &in, size);
    cuda("cuMemcpy", out, words.data(), size);

    require(fi_trecv(b->ep, in, size, nullptr, 0, 1, 0, nullptr));
    require(fi_tsend(a->ep, out, size, nullptr, 0, 1, nullptr));
    EXPECT_EQ(next(a).err | next(b).err, 0);
    require(fi_trecv(b->ep, in, 8, nullptr, 0, 2, 0, nullptr));
    retry([&] { return fi_tinject(a->ep, out + 1, 8, 0, 2); });
    EXPECT_EQ(next(b).err, 0);

    const iovec whole = {in, size};
    fi_mr_attr attr{};
    fid_mr *mr;
    attr.mr_iov = &whole;
    attr.iov_count = 1;
    attr.access = FI_REMOTE_READ | FI_REMOTE_WRITE;
    attr.iface = FI_HMEM_ROCR;
    EXPECT_EQ(fi_mr_regattr(b->domain, &attr, 0, &mr), -FI_ENOSYS);
    attr.iface = FI_HMEM_CUDA;
    require(fi_mr_regattr(b->domain, &attr, 0, &mr));
    auto address = reinterpret_cast<uint64_t>(in);
    retry([&] { return fi_inject_write(a->ep, out, 8, 0, address + 8, fi_mr_key(mr)); });
    require(fi_fetch_atomic(a->ep, out + 3, 1, nullptr, out, nullptr, 0, address + 16,
                            fi_mr_key(mr), FI_UINT64, FI_SUM, nullptr));
    EXPECT_EQ(next(a).err, 0);
    EXPECT_EQ(deliver(a, 0, 3), 0);
    cuda("cuMemcpy", found.data(), in, size);
    words[0] = 11, words[1] = 10, words[2] = 12 + 13;
    EXPECT_EQ(found, words);
    cuda("cuMemcpy", found.data(), out, size_t{8});
    EXPECT_EQ(found[0], 12U);
    EXPECT_EQ(fi_close(&mr->fid), 0);
    cuda("cuMemFree_v2", out);
    cuda("cuMemFree_v2", in);
}
