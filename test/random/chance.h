// All that follows from the seed: choices, lengths and contents.
#pragma once

#include <cstddef>
#include <cstdint>

constexpr size_t max_length = (4 << 20) + 64;

class Chance
{
public:
    explicit Chance(uint64_t key) : state_(key) {}
    uint64_t next();
    uint64_t below(uint64_t bound) { return next() % bound; }
    bool one_in(uint64_t count) { return below(count) == 0; }

    // Mostly short, and often near a power of two, where protocols change.
    size_t length();

    // `max_length` bytes without a period. Every process gets the same for the same key.
    const uint8_t *bytes();

private:
    uint64_t state_;
};

void seed_contents(uint64_t seed);

// This process's own choices.
extern Chance chance;
