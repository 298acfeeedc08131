// All that follows from the seed: choices, lengths and contents.
#include "chance.h"

Chance chance(0);

// Contents are slices of one table, so that making and checking them is memcpy and memcmp.
static uint64_t table[2 * max_length / 8];

// SplitMix64, for which neighbouring keys give unrelated sequences.
uint64_t Chance::next()
{
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

size_t Chance::length()
{
    size_t power = size_t{1} << (one_in(16) ? 16 + below(7) : below(17));
    switch (below(4)) {
    case 0:
        return power - 1 + below(3);
    case 1: // a header moves a threshold down
        return power > 64 ? power - below(64) : power;
    default:
        return below(power + 1);
    }
}

const uint8_t *Chance::bytes()
{
    return reinterpret_cast<const uint8_t *>(table) + below(max_length);
}

void seed_contents(uint64_t seed)
{
    Chance source(seed);
    for (uint64_t &word : table)
        word = source.next();
}
