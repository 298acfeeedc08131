// The owner's side of remote memory: makes regions, checks what peers wrote, and releases them.
#include <cstring>
#include <string_view>

#include "player.h"

static struct Own {
    uint32_t id;
    weft_mem_t *mem;
    std::unique_ptr<Block> block; // null if Weft allocated it
} owned[regions_per_life];

const uint8_t *first_contents(uint32_t region)
{
    return Chance(region).bytes();
}

uint64_t hash_of(const uint8_t *bytes, size_t length)
{
    return std::hash<std::string_view>()({reinterpret_cast<const char *>(bytes), length});
}

void release_region(int slot)
{
    Own &own = owned[slot];
    if (!own.mem)
        return;
    Region &region = board->regions[own.id];
    // A new user enlists and then reads `released`, so one of the two sees the other.
    region.released = Released::soon;
    for (uint32_t user : region.users)
        if (user)
            board->ends[user].stale_key = true;
    weft_mem_release(own.mem);
    region.released = Released::yes;
    if (own.block)
        quarantine(std::move(own.block), "region " + std::to_string(own.id), true);
    own = {};
}

// A key reaches this process's background thread by way of a peer, where ThreadSanitizer cannot
// follow. The lock of the regions shows it that what was written before comes first.
static void take_regions_lock()
{
    static uint64_t word;
    auto params = sized<weft_mem_params_t>();
    weft_mem_t *mem;
    params.address = &word;
    params.length = sizeof(word);
    params.access = WEFT_ACCESS_READ;
    must(weft_mem_register(context, &params, &mem), "weft_mem_register");
    weft_mem_release(mem);
}

void replace_region(int slot)
{
    Own &own = owned[slot];
    auto params = sized<weft_mem_params_t>();
    const void *key;
    release_region(slot);
    params.length = chance.one_in(3) ? max_length : 4096 + chance.below(1 << 20);
    params.access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC;
    params.flags = chance.one_in(3) ? WEFT_MEM_CPU_ATOMICS : 0;
    if (chance.one_in(2)) {
        must(weft_mem_alloc(context, &params, &own.mem), "weft_mem_alloc");
    } else {
        own.block = std::make_unique<Block>(params.length);
        params.address = own.block->data;
        must(weft_mem_register(context, &params, &own.mem), "weft_mem_register");
    }
    own.id = board->regions.add();
    Region &region = board->regions[own.id];
    void *memory = weft_mem_address(own.mem);
    memcpy(memory, first_contents(own.id), params.length);
    memset(memory, 0, ticket_bytes);
    take_regions_lock();
    must(weft_rkey_pack(own.mem, &key, &region.key_length), "weft_rkey_pack");
    memcpy(region.key, key, region.key_length);
    region.address = reinterpret_cast<uintptr_t>(memory);
    region.length = params.length;
    board->lives[me].regions[slot] = own.id;
}

bool is_in_doubt(weft_ep_t *ep, uint64_t sure_until)
{
    return sure_until != UINT64_MAX && (!ep || query(ep).failovers > sure_until);
}

void on_audit(void *, weft_ep_t *from, const void *data, size_t length)
{
    Audit audit;
    if (length != sizeof(audit))
        fail("an audit of %zu bytes", length);
    memcpy(&audit, data, length);
    for (const Own &own : owned) {
        if (own.id != audit.region || is_in_doubt(from, audit.sure_until))
            continue;
        const auto *memory = static_cast<const uint8_t *>(weft_mem_address(own.mem));
        if (hash_of(memory + audit.offset, audit.length) != audit.hash)
            fail("region %u lacks what end %u wrote to the %lu bytes at %lu before a fence", own.id,
                 link_of(from)->end().partner.load(), audit.length, audit.offset);
        board->count[audits]++;
    }
}
