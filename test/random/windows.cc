// The user's side of remote memory. A link leases a window of a peer's region, which nobody else
// ever writes, and so knows what each byte of it must be.
#include <algorithm>
#include <cstring>

#include "player.h"
#include "start.h"

struct Window {
    struct Access {
        uint64_t number;
        size_t from, to;
        bool writes;
    };

    uint32_t region, user;
    size_t offset;
    uint64_t sure_until = UINT64_MAX; // as in Audit
    weft_rkey_t *rkey = nullptr;
    std::vector<uint8_t> shadow;
    std::vector<Access> accesses;

    ~Window() { weft_rkey_release(rkey); }
    uint64_t address(size_t at) const { return board->regions[region].address + offset + at; }
    bool gone() const { return board->regions[region].released == Released::yes; }
};
using WindowPtr = std::shared_ptr<Window>;

// The link's window, which may be new; null if there is none to be had.
static WindowPtr window_of(const LinkPtr &link)
{
    if (link->window || !link->end().partner)
        return link->window;
    uint32_t id = board->lives[link->end().peer].regions[chance.below(regions_per_life)];
    Region &region = board->regions[id];
    size_t length = (std::max(chance.length(), chance.length()) + 64) * 4 & ~size_t{7};
    if (!id || region.leased + ticket_bytes + 64 > region.length)
        return nullptr;
    size_t offset = ticket_bytes + region.leased.fetch_add(length);
    uint32_t user = region.user_count++;
    if (offset + 64 > region.length || user >= Region::max_users)
        return nullptr;
    region.users[user] = link->id;
    if (region.released != Released::no)
        link->end().stale_key = true;
    weft_rkey_t *rkey;
    int status = weft_rkey_unpack(link->ep, region.key, region.key_length, &rkey);
    if (status && (region.released != Released::no || may_fail(link->id)))
        return nullptr;
    must(status, "weft_rkey_unpack");
    auto window = link->window = std::make_shared<Window>();
    const uint8_t *contents = first_contents(id) + offset;
    window->region = id;
    window->user = user;
    window->offset = offset;
    window->rkey = rkey;
    window->shadow.assign(contents, contents + std::min(length, region.length - offset));
    return window;
}

void fence(const LinkPtr &link)
{
    int status = weft_ep_fence(link->ep);
    if (status && !may_fail(link->id))
        must(status, "weft_ep_fence");
    link->ordered = link->accesses;
}

// Fences only if the access would race with an earlier one, so that the others do overlap in time.
static void order(const LinkPtr &link, size_t from, size_t length, bool writes)
{
    auto &accesses = link->window->accesses;
    auto settled = [&](const Window::Access &access) { return access.number <= link->ordered; };
    auto races = [&](const Window::Access &access) {
        return (writes || access.writes) && access.from < from + length && from < access.to;
    };
    accesses.erase(std::remove_if(accesses.begin(), accesses.end(), settled), accesses.end());
    if (std::any_of(accesses.begin(), accesses.end(), races))
        fence(link);
    accesses.push_back({++link->accesses, from, from + length, writes});
}

// Picks a range, and returns its start.
static size_t some_range(const Window &window, size_t *length)
{
    size_t all = window.shadow.size();
    *length = chance.one_in(8) ? all : std::min(chance.length(), all);
    return chance.below(all - *length + 1);
}

// An operation that reads what the shadow now has at `at`. Its `then` keeps the key alive.
static Operation &reading(const LinkPtr &link, const char *what, size_t at, size_t length,
                          Count count)
{
    WindowPtr window = link->window;
    std::vector<uint8_t> wanted(window->shadow.data() + at, window->shadow.data() + at + length);
    auto then = [=, wanted = std::move(wanted), gone = window->gone()](Operation &read,
                                                                       int status) {
        if (status)
            return;
        if (gone && length)
            fail("%s succeeded after region %u was released", read.what.c_str(), window->region);
        if (is_in_doubt(link->ep, window->sure_until))
            return;
        read.buffer.expect(wanted.data(), length,
                           read.what + " of region " + std::to_string(window->region));
        board->count[count]++;
    };
    return operation_on(link, what, length, 1, then);
}

void put(const LinkPtr &link)
{
    WindowPtr window = window_of(link);
    if (!window)
        return;
    size_t length, at = some_range(*window, &length);
    const uint8_t *bytes = chance.bytes();
    auto then = [window, bytes, length](Operation &write, int) {
        write.buffer.expect(bytes, length, write.what);
    };
    order(link, at, length, true);
    Operation &write = operation_on(link, "a put", length, 1, then);
    write.buffer.fill(bytes);
    int result = start_put(link->ep, window->address(at), window->rkey, some_flags(), write);
    if (result >= 0)
        memcpy(window->shadow.data() + at, bytes, length);
    write.started(result);
}

void get(const LinkPtr &link)
{
    WindowPtr window = window_of(link);
    if (!window)
        return;
    size_t length, at = some_range(*window, &length);
    order(link, at, length, false);
    Operation &read = reading(link, "a get", at, length, gets_checked);
    read.started(start_get(link->ep, window->address(at), window->rkey, some_flags(), read));
}

static uint64_t result_of(const weft_atomic_t &atomic, uint64_t old)
{
    switch (atomic.op) {
    case WEFT_ATOMIC_ADD:
        return old + atomic.value;
    case WEFT_ATOMIC_AND:
        return old & atomic.value;
    case WEFT_ATOMIC_OR:
        return old | atomic.value;
    case WEFT_ATOMIC_XOR:
        return old ^ atomic.value;
    case WEFT_ATOMIC_SWAP:
        return atomic.value;
    default:
        return old == atomic.compare ? atomic.value : old;
    }
}

void update_word(const LinkPtr &link)
{
    WindowPtr window = window_of(link);
    if (!window)
        return;
    uint32_t width = chance.one_in(2) ? 4 : 8;
    size_t at = chance.below(chance.one_in(2) ? 4 : window->shadow.size() / width) * width;
    uint64_t word = 0, address = window->address(at);
    memcpy(&word, &window->shadow[at], width);
    weft_atomic_t atomic = {static_cast<weft_atomic_op_t>(chance.below(WEFT_ATOMIC_CAS + 1)), width,
                            chance.next() >> (64 - 8 * width), word ^ chance.below(2)};
    bool fetches = chance.one_in(2);
    if (link->end().on_card && window->sure_until == UINT64_MAX)
        window->sure_until = query(link->ep).failovers;
    order(link, at, width, true);
    Operation &update = fetches ? reading(link, "a fetching atomic", at, width, atomics_checked)
                                : operation_on(link, "an atomic", 0, 1, [window](auto &, int) {});
    int result =
        fetches ? weft_atomic_fetch(link->ep, &atomic, update.buffer.data(), address, window->rkey,
                                    some_flags(), update.op)
                : weft_atomic(link->ep, &atomic, address, window->rkey, some_flags(), update.op);
    word = result_of(atomic, word);
    if (result >= 0)
        memcpy(&window->shadow[at], &word, width);
    update.started(result);
}

// All users of a region add to one word, over whichever transports, and no two may see one value.
void take_ticket(const LinkPtr &link)
{
    WindowPtr window = window_of(link);
    if (!window)
        return;
    Region &region = board->regions[window->region];
    if (region.tickets_asked++ >= Region::max_tickets)
        return;
    auto then = [window, &region](Operation &add, int status) {
        uint64_t ticket;
        if (status)
            return;
        memcpy(&ticket, add.buffer.data(), sizeof(ticket));
        if (ticket >= std::min(region.tickets_asked.load(), Region::max_tickets) ||
            region.tickets[ticket].exchange(true))
            fail("%s gave %#lx, which is not a new ticket", add.what.c_str(), ticket);
        board->count[atomics_checked]++;
    };
    const weft_atomic_t one = {WEFT_ATOMIC_ADD, ticket_bytes, 1, 0};
    Operation &add = operation_on(link, "a shared add", ticket_bytes, 1, then);
    add.started(weft_atomic_fetch(link->ep, &one, add.buffer.data(), region.address, window->rkey,
                                  some_flags(), add.op));
}

// The owner checks the whole window. After a flush, its release no longer excuses a failure.
void give_up_window(const LinkPtr &link)
{
    WindowPtr window = std::move(link->window);
    if (!window)
        return;
    const auto &shadow = window->shadow;
    Audit audit = {window->region, window->offset, shadow.size(),
                   hash_of(shadow.data(), shadow.size()), window->sure_until};
    fence(link);
    send_note(link, am_audit, &audit, sizeof(audit));
    Operation &flush = operation_on(link, "a window's flush", 0, 1, [window](auto &, int status) {
        if (!status)
            board->regions[window->region].users[window->user] = 0;
    });
    flush.started(weft_ep_flush(link->ep, flush.op));
}
