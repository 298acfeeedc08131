// What the parts of one playing process share.
#pragma once

#include <map>

#include "board.h"
#include "chance.h"
#include "operation.h"

enum AmId : uint32_t { am_hello, am_data, am_audit };

struct Window;

// This process's side of an End. Operations keep it alive.
struct Link {
    uint32_t id;
    weft_ep_t *ep;      // null once it is closed or has failed
    bool owned = false; // or else Weft frees it after a failure
    uint32_t open = 0;  // its operations
    uint32_t am_received = 0;
    uint32_t am_done = 0; // sends that are done, and were not allowed to wait for another
    uint64_t accesses = 0, ordered = 0; // of remote memory: all, and those before a fence or flush
    std::shared_ptr<Window> window;

    End &end() const { return board->ends[id]; }
};
using LinkPtr = std::shared_ptr<Link>;

template <typename Struct> Struct sized()
{
    Struct value{};
    value.size = sizeof(value);
    return value;
}

// player.cc
extern weft_context_t *context;
extern weft_worker_t *worker;
[[noreturn]] void play(const char *transports);
uint32_t some_flags();

// links.cc
extern std::map<weft_ep_t *, LinkPtr> links;
weft_ep_info_t query(weft_ep_t *ep);
LinkPtr link_of(weft_ep_t *ep);
LinkPtr some_link(); // or null
void connect_to_someone();
void close_link(const LinkPtr &link);
void flush_link(const LinkPtr &link);
void flush_worker();
void await_room(const LinkPtr &link);
void on_hello(void *, weft_ep_t *from, const void *data, size_t length);
void on_error(void *, weft_ep_t *ep, int status, const char *why);

// An operation on a link. A failure without a cause fails the test; else `then` gets the status.
using Then = std::function<void(Operation &, int status)>;
Operation &operation_on(const LinkPtr &link, const std::string &what, size_t length, size_t pieces,
                        const Then &then);
void send_note(const LinkPtr &link, AmId id, const void *data, size_t length);

// messages.cc
void send_am(const LinkPtr &link);
void send_tagged(const LinkPtr &link);
void post_receive();
void probe();
void cancel_receive();
bool use_claim();
void receive_what_waits();
bool has_all_messages(const Link &link);
void on_data(void *, weft_ep_t *from, const void *data, size_t length);

// regions.cc
constexpr size_t ticket_bytes = 8; // a region starts with a counter that all its users add to
struct Audit {
    uint64_t region, offset, length, hash;
    uint64_t sure_until; // after more failovers than this, one of its atomics may have failed alone
};
// Of an endpoint that may be null by now.
bool is_in_doubt(weft_ep_t *ep, uint64_t sure_until);
const uint8_t *first_contents(uint32_t region);
uint64_t hash_of(const uint8_t *bytes, size_t length);
void replace_region(int slot);
void release_region(int slot);
void on_audit(void *, weft_ep_t *from, const void *data, size_t length);

// windows.cc
void put(const LinkPtr &link);
void get(const LinkPtr &link);
void update_word(const LinkPtr &link);
void take_ticket(const LinkPtr &link);
void fence(const LinkPtr &link);
void give_up_window(const LinkPtr &link);
