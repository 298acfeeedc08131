// CUDA memory of each kind, through the driver's own calls. The driver may be softcuda's.
#pragma once

#include <dlfcn.h>

#include "../../contrib/softcuda/softcuda.h"
#include "fixtures.h"

// NOLINTBEGIN(bugprone-macro-parentheses): it makes a declaration
#define GPU_MEMBER(name, parameters) \
    int(*name) parameters = reinterpret_cast<int(*) parameters>(dlsym(library, #name));
// NOLINTEND(bugprone-macro-parentheses)

struct Driver {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    CU_CALLS(GPU_MEMBER)
    CU_TEST_CALLS(GPU_MEMBER)
    SOFTCUDA_CALLS(GPU_MEMBER) // null on a real one
};

// Its first use starts the driver, and makes the first GPU's primary context the thread's.
const Driver &cu();

enum class Kind { host, plain, pinned, managed, pooled, mapped };
void PrintTo(Kind kind, std::ostream *out);

class Memory
{
public:
    uint8_t *data = nullptr;
    size_t length;

    // It holds pattern(length, seed).
    Memory(Kind kind, size_t length, uint64_t seed = 0);
    Memory(const Memory &) = delete;
    ~Memory();

    cu_address_t address() const { return reinterpret_cast<uintptr_t>(data); }
    void write(const Bytes &bytes) const;
    Bytes read() const;
    testing::AssertionResult holds(const Bytes &bytes) const;
    testing::AssertionResult holds(uint64_t seed) const { return holds(pattern(length, seed)); }

private:
    Kind kind_;
    size_t mapped_ = 0;
};

// A region of some memory, with its key unpacked.
struct Window {
    weft_mem_t *mem = nullptr;
    weft_rkey_t *rkey = nullptr;

    Window(const Node *owner, weft_ep_t *ep, void *data, size_t length);
    Window(const Window &) = delete;
    ~Window();
};

// How many more calls of that name there have been. Only the stand-in counts them.
class Calls
{
public:
    explicit Calls(const char *name) : name_(name), before_(now()) {}
    int more() const { return now() - before_; }

private:
    const char *name_;
    int before_;
    int now() const { return cu().softcuda_count ? cu().softcuda_count(name_) : 0; }
};

#define NEEDS_STAND_IN()      \
    if (!cu().softcuda_count) \
    GTEST_SKIP() << "only softcuda counts calls and fails on request"

// These run only with TEST_GPU set: once for each transport, and for each that reaches a process.
class Gpu : public PathTest
{
};

class GpuPeer : public PathTest
{
};
