// Memory that all processes share, outside Weft. It says what was sent and what was done to whom,
// so that each process can judge what it sees. A harm is written here before it is done.
#pragma once

#include <atomic>
#include <cstdint>

#include <weft/weft.h>

constexpr int seats = 4, regions_per_life = 3;
constexpr int64_t peer_timeout_ms = 2000;

template <typename Value> using Shared = std::atomic<Value>;

// One process. Another takes its seat when it ends.
struct Life {
    uint8_t address[WEFT_MAX_ADDRESS];
    Shared<size_t> address_length; // 0 until it can be called
    Shared<uint32_t> first_end, regions[regions_per_life];
    Shared<uint32_t> settled;      // the last round in which it had nothing left to wait for
    Shared<int64_t> stopped_at;    // 0 while it runs
    Shared<uint32_t> stalled_ends; // ends up to this one have seen it stopped for long
    Shared<bool> must_exit, ended;
};

enum class Closed { no, orderly, otherwise };

// One endpoint.
struct End {
    Shared<uint32_t> life, peer;
    Shared<uint32_t> partner; // the other end, once either has heard the other
    Shared<uint32_t> am_sent, tags_sent;
    Shared<uint32_t> am_owed; // those that must arrive even if this process ends
    Shared<Closed> closed;
    Shared<bool> on_card, stale_key;
};

enum class Released { no, soon, yes };

struct Region {
    static constexpr uint32_t max_users = 32, max_tickets = 1024;
    uint8_t key[WEFT_MAX_KEY];
    size_t key_length, length;
    uint64_t address;
    Shared<size_t> leased; // bytes given out as windows, after the ticket counter
    Shared<uint32_t> user_count, users[max_users];
    Shared<uint32_t> tickets_asked;
    Shared<bool> tickets[max_tickets];
    Shared<Released> released;
};

// Entries are numbered from 1, and never reused.
template <typename Entry, uint32_t capacity> struct Table {
    Shared<uint32_t> last;
    Entry entries[capacity];
    Entry &operator[](uint32_t id) { return entries[id]; }
    uint32_t add();
};

enum class Phase { play, settle, leave, confess };
enum Count { am_checked, tags_checked, gets_checked, atomics_checked, audits, excused, counts };

struct Board {
    uint64_t seed;
    Shared<Phase> phase;
    Shared<uint32_t> round, seated[seats];
    Shared<uint64_t> steps, allowed_steps, count[counts];
    Table<Life, 1 << 16> lives;
    Table<End, 1 << 22> ends;
    Table<Region, 1 << 19> regions;
};

extern Board *board;
extern uint32_t me; // this process's life; 0 in the supervisor

void make_board(uint64_t seed);
int64_t now_ms();

// Whether either process was stopped for long, or a card may have refused a key.
bool was_cut_off(uint32_t end);

// Whether anything was done that may end this connection.
bool may_fail(uint32_t end);

[[noreturn]] void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// For calls that nothing may make fail.
void must(int status, const char *call);

template <typename Entry, uint32_t capacity> uint32_t Table<Entry, capacity>::add()
{
    uint32_t id = ++last;
    if (id >= capacity)
        fail("the board is full: lower TEST_SECONDS");
    return id;
}
