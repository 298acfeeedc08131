// A region of one node, with its key unpacked on an endpoint of another.
#pragma once

#include "fixtures.h"

constexpr uint32_t all_access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC;

enum class Origin { registered, allocated };
constexpr Origin origins[] = {Origin::registered, Origin::allocated};

// That of a region which a card reaches by itself.
inline Origin reachable()
{
    return confidential() ? Origin::allocated : Origin::registered;
}

// For WEFT_TLS: those that are used only when named, too.
std::string all_transport_names();

class Region
{
public:
    weft_mem_t *mem = nullptr;
    weft_rkey_t *rkey = nullptr;
    uint8_t *data = nullptr;
    size_t length;
    uint64_t address = 0;

    // It holds pattern(length, 0). `ep` may be null.
    Region(Node &owner, weft_ep_t *ep, size_t length, Origin origin = Origin::registered,
           uint32_t access = all_access, uint32_t flags = 0);
    Region(const Region &) = delete;
    ~Region();

    void release();
    Bytes key() const;
    Bytes bytes(size_t offset = 0, size_t count = SIZE_MAX) const;
    bool untouched() const { return bytes() == pattern(length, 0); }

private:
    Bytes own_;
};

int put(weft_ep_t *ep, const Bytes &data, uint64_t address, weft_rkey_t *rkey);
int get(weft_ep_t *ep, Bytes &data, uint64_t address, weft_rkey_t *rkey);
int fetch(weft_ep_t *ep, const weft_atomic_t &atomic, uint64_t *old, uint64_t address,
          weft_rkey_t *rkey);
