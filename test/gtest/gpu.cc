// Allocates, fills and reads each kind of CUDA memory.
#include "gpu.h"

#include <stdexcept>

namespace
{

constexpr size_t granule = 2 << 20; // of virtual memory

void require(int result)
{
    if (result)
        throw std::runtime_error("CUDA error " + std::to_string(result));
}

Driver start_driver()
{
    Driver driver;
    void *context;
    if (!driver.library)
        throw std::runtime_error("TEST_GPU needs NVIDIA's driver, or softcuda");
    require(driver.cuInit(0));
    require(driver.cuDevicePrimaryCtxRetain(&context, 0));
    require(driver.cuCtxSetCurrent(context));
    return driver;
}

// Each granule has pages of its own, as in a segment that has grown.
cu_address_t map_granules(size_t size)
{
    const cu_properties_t properties = {1, 0, {1, 0}, nullptr, 0, 0, {}};
    const cu_access_t access = {{1, 0}, 3};
    cu_address_t address;
    require(cu().cuMemAddressReserve(&address, size, 0, 0, 0));
    for (size_t at = 0; at < size; at += granule) {
        cu_pages_t pages;
        require(cu().cuMemCreate(&pages, granule, &properties, 0));
        require(cu().cuMemMap(address + at, granule, 0, pages, 0));
        require(cu().cuMemRelease(pages));
    }
    require(cu().cuMemSetAccess(address, size, &access, 1));
    return address;
}

std::vector<Path> gpu_paths(bool with_self)
{
    std::vector<Path> paths;
    if (getenv("TEST_GPU"))
        for (const Transport &transport : transports())
            if (with_self || transport.caps & WEFT_CAP_PROCESSES)
                paths.push_back({transport, transport, !(transport.caps & WEFT_CAP_PROCESSES)});
    return paths;
}

} // namespace

const Driver &cu()
{
    static const Driver driver = start_driver();
    return driver;
}

void PrintTo(Kind kind, std::ostream *out)
{
    static const char *const names[] = {"host", "plain", "pinned", "managed", "pooled", "mapped"};
    *out << names[static_cast<int>(kind)];
}

Memory::Memory(Kind kind, size_t length, uint64_t seed) : length(length), kind_(kind)
{
    cu_address_t start = 0;
    void *bytes = nullptr;
    if (kind == Kind::host)
        bytes = malloc(length);
    else if (kind == Kind::pinned)
        require(cu().cuMemHostAlloc(&bytes, length, 0));
    else if (kind == Kind::plain)
        require(cu().cuMemAlloc_v2(&start, length));
    else if (kind == Kind::managed)
        require(cu().cuMemAllocManaged(&start, length, CU_MANAGED_FOR_ALL));
    else if (kind == Kind::pooled)
        require(cu().cuMemAllocAsync(&start, length, nullptr));
    else
        start = map_granules(mapped_ = (length + granule - 1) / granule * granule);
    data = start ? reinterpret_cast<uint8_t *>(start) : static_cast<uint8_t *>(bytes);
    write(pattern(length, seed));
}

Memory::~Memory()
{
    if (kind_ == Kind::host) {
        free(data);
    } else if (kind_ == Kind::pinned) {
        cu().cuMemFreeHost(data);
    } else if (kind_ == Kind::mapped) {
        for (size_t at = 0; at < mapped_; at += granule)
            cu().cuMemUnmap(address() + at, granule);
        cu().cuMemAddressFree(address(), mapped_);
    } else {
        cu().cuMemFree_v2(address());
    }
}

// The stand-in's copy has landed when it returns. Waiting would also finish Weft's own.
void Memory::write(const Bytes &bytes) const
{
    require(cu().cuMemcpy(address(), reinterpret_cast<uintptr_t>(bytes.data()), bytes.size()));
    if (!cu().softcuda_count)
        require(cu().cuCtxSynchronize());
}

Bytes Memory::read() const
{
    Bytes bytes(length);
    require(cu().cuMemcpy(reinterpret_cast<uintptr_t>(bytes.data()), address(), length));
    return bytes;
}

testing::AssertionResult Memory::holds(const Bytes &bytes) const
{
    Bytes found = read();
    if (found.size() == bytes.size() && memcmp(found.data(), bytes.data(), length) == 0)
        return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "byte "
           << std::mismatch(found.begin(), found.end(), bytes.begin(), bytes.end()).first -
                  found.begin()
           << " of " << length << " is wrong";
}

Window::Window(const Node *owner, weft_ep_t *ep, void *data, size_t length)
{
    auto params = sized<weft_mem_params_t>();
    const void *key;
    size_t size;
    params.address = data;
    params.length = length;
    params.access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC;
    if (weft_mem_register(owner->context, &params, &mem) || weft_rkey_pack(mem, &key, &size) ||
        weft_rkey_unpack(ep, key, size, &rkey))
        throw std::runtime_error(weft_last_error());
}

Window::~Window()
{
    weft_rkey_release(rkey);
    weft_mem_release(mem);
}

INSTANTIATE_TEST_SUITE_P(, Gpu, testing::ValuesIn(gpu_paths(true)), path_name);
INSTANTIATE_TEST_SUITE_P(, GpuPeer, testing::ValuesIn(gpu_paths(false)), path_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Gpu);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GpuPeer);
