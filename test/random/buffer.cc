// Memory that is lent to Weft, and the quarantine that watches it once it has come back.
#include "buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "board.h"
#include "chance.h"

constexpr uint8_t poison = 0xdb;
constexpr size_t max_gap = 24, ward_bytes = 24 << 20, ward_blocks = 4096;

Block::Block(size_t bytes) : length(bytes), mapped_(bytes > 8192 && chance.one_in(2))
{
    void *memory =
        mapped_ ? mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                : malloc(length);
    if (!memory || memory == MAP_FAILED)
        fail("no memory for %zu bytes", length);
    data = static_cast<uint8_t *>(memset(memory, poison, length));
}

Block::~Block()
{
    if (mapped_)
        munmap(data, length);
    else
        free(data);
}

static void expect_poison(const uint8_t *from, const uint8_t *to, const std::string &what)
{
    if (from == to || (*from == poison && !memcmp(from, from + 1, to - from - 1)))
        return;
    const uint8_t *bad = std::find_if(from, to, [](uint8_t byte) { return byte != poison; });
    fail("%s: memory that was not Weft's was written, at %td of %td", what.c_str(), bad - from,
         to - from);
}

void expect_bytes(const void *found, const uint8_t *wanted, size_t length, const std::string &what)
{
    const auto *bytes = static_cast<const uint8_t *>(found);
    if (!length || !memcmp(bytes, wanted, length))
        return;
    size_t first = std::mismatch(bytes, bytes + length, wanted).first - bytes, wrong = 0;
    size_t poisoned = 0;
    for (size_t i = first; i < length; i++) {
        wrong += bytes[i] != wanted[i];
        poisoned += bytes[i] != wanted[i] && bytes[i] == poison;
    }
    fail("%s: %zu of %zu bytes are wrong, from %zu on; %zu of those are poison", what.c_str(),
         wrong, length, first, poisoned);
}

namespace
{

struct Ward {
    std::deque<std::pair<std::unique_ptr<Block>, std::string>> blocks;
    size_t bytes = 0;

    void discharge()
    {
        const auto &[block, what] = blocks.front();
        expect_poison(block->data, block->data + block->length, "after the end of " + what);
        bytes -= block->length;
        blocks.pop_front();
    }
} wards[2];

} // namespace

void quarantine(std::unique_ptr<Block> block, const std::string &what, bool suspect)
{
    Ward &ward = wards[suspect];
    memset(block->data, poison, block->length);
    ward.bytes += block->length;
    ward.blocks.emplace_back(std::move(block), what);
    while (ward.bytes > ward_bytes || ward.blocks.size() > ward_blocks)
        ward.discharge();
}

void empty_quarantine()
{
    for (Ward &ward : wards)
        while (!ward.blocks.empty())
            ward.discharge();
}

Buffer::Buffer(size_t bytes, size_t count)
    : length(bytes), block_(std::make_unique<Block>(bytes + (count + 1) * max_gap))
{
    uint8_t *at = block_->data;
    for (size_t left = length; count--;) {
        size_t part = count ? chance.below(left + 1) : left;
        at += chance.one_in(2) ? 16 : 1 + chance.below(max_gap);
        pieces.push_back({at, part});
        at += part;
        left -= part;
    }
}

void Buffer::fill(const uint8_t *bytes)
{
    for (const iovec &piece : pieces) {
        memcpy(piece.iov_base, bytes, piece.iov_len);
        bytes += piece.iov_len;
    }
}

void Buffer::expect(const uint8_t *bytes, size_t count, const std::string &what) const
{
    const uint8_t *checked = block_->data;
    for (const iovec &piece : pieces) {
        const auto *start = static_cast<const uint8_t *>(piece.iov_base);
        size_t part = std::min(count, piece.iov_len);
        expect_poison(checked, start, what);
        expect_bytes(start, bytes, part, what);
        checked = start + part;
        bytes += part;
        count -= part;
    }
    expect_poison(checked, block_->data + block_->length, what);
}

void Buffer::retire(const std::string &what, bool suspect)
{
    std::fill(pieces.begin(), pieces.end(), iovec{nullptr, SIZE_MAX});
    quarantine(std::move(block_), what, suspect);
}
