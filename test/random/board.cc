// Makes the board, and reads from it whether a failure has a cause.
#include "board.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdarg>
#include <cstdio>

Board *board;
uint32_t me;

void make_board(uint64_t seed)
{
    void *memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        fail("no memory for the board");
    board = static_cast<Board *>(memory);
    board->seed = seed;
}

int64_t now_ms()
{
    using namespace std::chrono;
    return duration_cast<milliseconds>(steady_clock::now().time_since_epoch()).count();
}

// By the clock, since a busy machine can make a short stop long.
static bool stalled(const Life &life, uint32_t end)
{
    int64_t since = life.stopped_at;
    return (since && now_ms() - since > peer_timeout_ms / 2) || end <= life.stalled_ends;
}

static bool cut_off_here(uint32_t id)
{
    const End &end = board->ends[id];
    return (end.on_card && end.stale_key) || stalled(board->lives[end.life], id) ||
           stalled(board->lives[end.peer], id);
}

bool was_cut_off(uint32_t end)
{
    uint32_t partner = board->ends[end].partner;
    return cut_off_here(end) || (partner && cut_off_here(partner));
}

static bool harmed(uint32_t end)
{
    return board->ends[end].closed != Closed::no || cut_off_here(end);
}

bool may_fail(uint32_t id)
{
    const End &end = board->ends[id];
    const Life &own = board->lives[end.life], &peer = board->lives[end.peer];
    if (own.ended || peer.ended || harmed(id))
        return true;
    if (end.partner)
        return harmed(end.partner);
    // Neither side has heard the other, so any of the peer's unpaired ends may be the one. So may
    // a connection that one of them gave up for a timeout, before it found another.
    for (uint32_t i = std::max(own.first_end, peer.first_end); i <= board->ends.last; i++) {
        const End &other = board->ends[i];
        uint32_t partner = other.partner;
        if (other.life == end.peer && other.peer == end.life &&
            (!partner || partner == id ? harmed(i) : cut_off_here(i)))
            return true;
    }
    return false;
}

void fail(const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "FAILED in life %u (pid %d): %s\n", me, getpid(), text);
    _exit(1);
}

void must(int status, const char *call)
{
    if (status < 0)
        fail("%s: %s", call, weft_last_error());
}
