// Memory that is lent to Weft, and the quarantine that watches it once it has come back.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

// Starts as poison, from the heap or from a mapping of its own.
class Block
{
public:
    explicit Block(size_t length);
    Block(const Block &) = delete;
    ~Block();

    uint8_t *data;
    const size_t length;

private:
    bool mapped_;
};

// Poisons the block, and fails the test if that changes before the block is freed, much later.
// Those of failed operations and released regions, which a peer is likeliest to touch, stay
// longest.
void quarantine(std::unique_ptr<Block> block, const std::string &what, bool suspect);
void empty_quarantine();

void expect_bytes(const void *found, const uint8_t *wanted, size_t length, const std::string &what);

// `length` bytes in `count` pieces, at any alignment, with poison around each.
class Buffer
{
public:
    Buffer(size_t length, size_t count);

    const size_t length;
    std::vector<iovec> pieces;
    bool any_thread = false; // its callbacks may run on the background thread

    void *data() const { return pieces[0].iov_base; }
    void fill(const uint8_t *bytes);

    // It starts with these bytes, and all else is still poison.
    void expect(const uint8_t *bytes, size_t count, const std::string &what) const;

    void retire(const std::string &what, bool suspect);

private:
    std::unique_ptr<Block> block_;
};
