// One of the two processes of weft-outage, and the kinds of traffic that it keeps up.
#pragma once

#include <chrono>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <weft/weft.h>

using Bytes = std::vector<uint8_t>;
using Clock = std::chrono::steady_clock;

constexpr size_t max_length = 3 << 19;
extern const bool long_frames;

[[noreturn]] void fail(const std::string &what);
void require(int status, const char *what);

// The same in both processes, for the same key.
size_t length_for(uint64_t key);
const uint8_t *bytes_for(uint64_t key);

struct Op : weft_op_t {
    int status = 0;

    Op() : weft_op_t{}
    {
        done = [](weft_op_t *op, int result) { static_cast<Op *>(op)->status = result; };
    }
    bool open() const { return status == WEFT_PENDING; }
};

struct Remote {
    uint64_t address = 0;
    weft_rkey_t *rkey = nullptr;
};

struct Side {
    uint64_t number = 0;
    std::mt19937_64 chance;
    weft_context_t *context = nullptr;
    weft_worker_t *worker = nullptr;
    weft_ep_t *ep = nullptr;
    int peer = -1;         // a socket that no fault touches
    bool stopping = false; // nothing new is started
    uint64_t doubts = 0;   // operations that have failed alone, as only an atomic may
    Clock::duration longest_pause{};

    // Gives the peer some bytes, and returns those that it has given.
    Bytes swap(const void *data, size_t length) const;
    Remote share(void *data, size_t length, uint32_t access, uint32_t flags) const;
    bool one_in(uint64_t count) { return chance() % count == 0; }
};

class Traffic
{
public:
    Traffic() = default;
    Traffic(const Traffic &) = delete;
    virtual ~Traffic() = default;

    // Starts whatever is due. Says whether all that it has started is over.
    virtual bool step() = 0;
    // What the peer must have got, and whether this side has got that much.
    virtual uint64_t sent() const { return 0; }
    virtual bool has_received(uint64_t) const { return true; }
};

std::unique_ptr<Traffic> active_messages(Side &side);
std::unique_ptr<Traffic> tagged_messages(Side &side);
std::unique_ptr<Traffic> puts_and_gets(Side &side);
std::unique_ptr<Traffic> atomics(Side &side, uint32_t flags);
