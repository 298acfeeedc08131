// What the tests of registration and of its cache share.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#include "card.h"

constexpr size_t size = 64 << 10;

inline uint8_t *map_raw(void *where, int flags = 0)
{
    return reinterpret_cast<uint8_t *>(syscall(SYS_mmap, where, size, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
}

// The registrations that a private buffer takes at first. A confidential card gets a copy instead.
inline long one()
{
    return !confidential();
}

// Sends new contents from a buffer. The model also tells how many registrations that took.
inline void send_anew(Node &to, weft_ep_t *ep, uint8_t *buffer, long registrations = -1)
{
    static uint64_t seed;
    Bytes data = pattern(size, ++seed);
    memcpy(buffer, data.data(), size);
    bool counted = registrations >= 0 && model::present();
    long before = counted ? model::stat("registrations") : 0;
    Op op;
    EXPECT_OK(wait(op.started(weft_am_send(ep, 0, buffer, size, 0, &op))));
    EXPECT_TRUE(run_until([&] { return !to.inbox.empty(); }) && to.inbox[0].data == data) << seed;
    to.inbox.clear();
    if (counted) {
        EXPECT_EQ(model::stat("registrations") - before, registrations) << seed;
    }
}
