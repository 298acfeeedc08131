// Regions for tests, and operations on them that wait for their end.
#include "region.h"

#include <stdexcept>

#include <weft/mlx5.h>

Region::Region(Node &owner, weft_ep_t *ep, size_t size, Origin origin, uint32_t access,
               uint32_t flags)
    : length(size)
{
    auto params = sized<weft_mem_params_t>();
    params.length = length;
    params.access = access;
    params.flags = flags | (origin == Origin::allocated ? WEFT_MLX5_MEM_UNPROTECTED : 0);
    if (origin == Origin::registered) {
        // Registering takes a lock, which shows ThreadSanitizer that this precedes a peer's use.
        own_ = pattern(length, 0);
        params.address = own_.data();
    }
    if ((params.address ? weft_mem_register : weft_mem_alloc)(owner.context, &params, &mem))
        throw std::runtime_error(weft_last_error());
    data = static_cast<uint8_t *>(weft_mem_address(mem));
    address = reinterpret_cast<uintptr_t>(data);
    if (origin != Origin::registered)
        memcpy(data, pattern(length, 0).data(), length);
    if (ep && weft_rkey_unpack(ep, key().data(), key().size(), &rkey))
        throw std::runtime_error(weft_last_error());
}

Region::~Region()
{
    weft_rkey_release(rkey);
    release();
}

void Region::release()
{
    weft_mem_release(mem);
    mem = nullptr;
}

Bytes Region::key() const
{
    const void *packed;
    size_t size;
    if (weft_rkey_pack(mem, &packed, &size))
        throw std::runtime_error(weft_last_error());
    return {static_cast<const uint8_t *>(packed), static_cast<const uint8_t *>(packed) + size};
}

Bytes Region::bytes(size_t offset, size_t count) const
{
    return {data + offset, data + offset + std::min(count, length - offset)};
}

int put(weft_ep_t *ep, const Bytes &data, uint64_t address, weft_rkey_t *rkey)
{
    Op op;
    int status = wait(op.started(weft_put(ep, data.data(), data.size(), address, rkey, 0, &op)));
    return status ? status : flush(ep);
}

int get(weft_ep_t *ep, Bytes &data, uint64_t address, weft_rkey_t *rkey)
{
    Op op;
    return wait(op.started(weft_get(ep, data.data(), data.size(), address, rkey, 0, &op)));
}

int fetch(weft_ep_t *ep, const weft_atomic_t &atomic, uint64_t *old, uint64_t address,
          weft_rkey_t *rkey)
{
    Op op;
    uint32_t narrow = 0;
    void *place = atomic.width == 4 ? static_cast<void *>(&narrow) : old;
    int status = wait(op.started(weft_atomic_fetch(ep, &atomic, place, address, rkey, 0, &op)));
    if (atomic.width == 4)
        *old = narrow;
    return status;
}

std::string all_transport_names()
{
    std::string names;
    for (const Transport &transport : transports())
        names += transport.name + ",";
    return names;
}
