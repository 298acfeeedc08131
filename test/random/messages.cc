// Sends and receives active and tagged messages, and checks their bytes and their order.
#include <algorithm>
#include <deque>
#include <set>

#include "player.h"
#include "start.h"

namespace
{

// A tag is the sender's end, the message's number and one of four kinds.
constexpr uint64_t kind_mask = 3, end_mask = ~uint64_t{0} << 32;
constexpr size_t max_receives = 24;

// All of a message follows from its end and its number, so the receiver knows what is due.
struct Message {
    uint64_t tag, user;
    size_t length;
    const uint8_t *bytes;

    Message(uint32_t end, uint32_t number, bool tagged)
    {
        uint64_t name = uint64_t{end} << 32 | uint64_t{number} << 2;
        Chance source(Chance(board->seed).next() ^ (name | tagged));
        tag = name | source.below(4);
        user = source.one_in(2) ? source.next() : 0;
        length = source.length();
        bytes = source.bytes();
    }
    explicit Message(uint64_t of) : Message(of >> 32, static_cast<uint32_t>(of) >> 2, true) {}
};

// What has been matched of one end's tagged messages.
struct Matches {
    std::set<uint64_t> tags;
    std::map<uint64_t, uint64_t> turns[4]; // for each kind: from a tag to its receive's turn
};

struct Claim {
    weft_msg_t *message;
    weft_tag_info_t info;
};

std::map<uint32_t, Matches> matches;
std::map<uint64_t, Operation *> receives; // by turn
std::set<uint64_t> cancelled;
std::deque<Claim> claims;
uint64_t turns;

} // namespace

void send_am(const LinkPtr &link)
{
    uint32_t number = link->end().am_sent, flags = some_flags();
    Message message(link->id, number, false);
    auto then = [=](Operation &send, int status) {
        send.buffer.expect(message.bytes, message.length, send.what);
        if (!status && !flags)
            link->am_done = std::max(link->am_done, number + 1);
    };
    Operation &send = operation_on(link, "an active message", message.length, some_pieces(), then);
    send.buffer.fill(message.bytes);
    int result = start_am(link->ep, am_data, flags, send);
    link->end().am_sent += result >= 0;
    send.started(result);
}

void on_data(void *, weft_ep_t *from, const void *data, size_t length)
{
    LinkPtr link = link_of(from);
    std::string what = "active message " + std::to_string(link->am_received) + " on end " +
                       std::to_string(link->id);
    Message message(link->end().partner, link->am_received++, false);
    if (length != message.length || reinterpret_cast<uintptr_t>(data) % 8)
        fail("%s has %zu bytes at %p, and should have %zu", what.c_str(), length, data,
             message.length);
    expect_bytes(data, message.bytes, length, what);
    board->count[am_checked]++;
}

void send_tagged(const LinkPtr &link)
{
    Message message(link->id, link->end().tags_sent, true);
    uint32_t flags = some_flags() | (chance.one_in(6) ? WEFT_SYNC : 0);
    auto then = [=](Operation &send, int) {
        send.buffer.expect(message.bytes, message.length, send.what);
    };
    Operation &send = operation_on(link, "tagged message " + std::to_string(link->end().tags_sent),
                                   message.length, some_pieces(), then);
    send.buffer.fill(message.bytes);
    int result = start_tag(link->ep, message.tag, message.user, flags, send);
    link->end().tags_sent += result >= 0;
    send.started(result);
}

static void check_head(const weft_tag_info_t &info, const weft_tag_filter_t &filter)
{
    Message message(info.tag);
    if (info.tag != message.tag || info.user != message.user || info.length != message.length)
        fail("nobody sent tag %#lx with user %#lx and %lu bytes", info.tag, info.user, info.length);
    if ((info.tag ^ filter.tag) & filter.mask ||
        (filter.from && info.from && info.from != filter.from))
        fail("tag %#lx passed a filter that does not take it", info.tag);
}

// A receive that takes a message takes all of its end and kind, unless it names the whole tag.
// So among those, the earlier message must have gone to the earlier receive.
static void check_match(const weft_tag_info_t &info, const weft_tag_filter_t &filter, uint64_t turn)
{
    Matches &seen = matches[info.tag >> 32];
    check_head(info, filter);
    if (!seen.tags.insert(info.tag).second)
        fail("tag %#lx was received twice", info.tag);
    if (filter.mask == UINT64_MAX)
        return;
    auto &order = seen.turns[info.tag & kind_mask];
    auto at = order.emplace(info.tag, turn).first;
    if ((at != order.begin() && std::prev(at)->second > turn) ||
        (std::next(at) != order.end() && std::next(at)->second < turn))
        fail("tag %#lx was matched out of order", info.tag);
}

static void check_body(const Operation &receive, uint64_t tag, int status)
{
    Message message(tag);
    size_t room = receive.buffer.length;
    std::string what = receive.what + " from end " + std::to_string(tag >> 32);
    if (status == (message.length > room ? -EMSGSIZE : 0)) {
        receive.buffer.expect(message.bytes, std::min(room, message.length), what);
        board->count[tags_checked]++;
    } else if (!status || status == -EMSGSIZE || !may_fail(tag >> 32)) {
        fail("%s, of %zu bytes, ended with %d: %s", what.c_str(), message.length, status,
             weft_last_error());
    }
}

static void post(const weft_tag_filter_t &filter, size_t length)
{
    Operation &receive = Operation::make("a receive", length, some_pieces());
    uint32_t named = filter.from ? link_of(filter.from)->id : 0;
    uint64_t turn = ++turns;
    receives[turn] = &receive;
    receive.judge = [=](Operation &ended, int status) {
        bool withdrawn = cancelled.erase(turn);
        receives.erase(turn);
        if (ended.info.tag && !withdrawn) {
            check_match(ended.info, filter, turn);
            return check_body(ended, ended.info.tag, status);
        }
        ended.buffer.expect(chance.bytes(), 0, ended.what);
        if (withdrawn || board->lives[me].ended ? !status : !(status && named && may_fail(named)))
            fail("%s ended with %d, and no message: %s", ended.what.c_str(), status,
                 weft_last_error());
    };
    receive.started(start_receive(worker, filter, receive));
}

static weft_tag_filter_t some_filter()
{
    LinkPtr link = some_link();
    uint32_t sender = link ? link->end().partner.load() : 0;
    weft_tag_filter_t filter = {link && chance.one_in(2) ? link->ep : nullptr, chance.below(4),
                                chance.one_in(2) ? kind_mask : 0};
    if (sender && chance.one_in(3)) {
        filter.tag = Message(sender, board->ends[sender].tags_sent, true).tag;
        filter.mask |= chance.one_in(2) ? end_mask : UINT64_MAX;
    }
    return filter;
}

static size_t room_for(size_t length)
{
    return chance.one_in(8) ? chance.below(length + 1) : length + chance.below(2) * 100;
}

void post_receive()
{
    weft_tag_filter_t filter = some_filter();
    if (receives.size() >= max_receives)
        cancel_receive();
    else if (filter.mask == UINT64_MAX)
        post(filter, room_for(Message(filter.tag).length));
    else
        post(filter, chance.one_in(2) ? chance.length() : chance.one_in(16) ? max_length : 70000);
}

void cancel_receive()
{
    if (receives.empty())
        return;
    auto [turn, receive] = *std::next(receives.begin(), chance.below(receives.size()));
    int status = weft_op_cancel(receive->op);
    if (!status)
        cancelled.insert(turn);
    else if (status != -EBUSY)
        fail("weft_op_cancel gave %d", status);
}

static bool probe_with(weft_tag_filter_t filter)
{
    weft_tag_info_t info;
    weft_msg_t *message;
    bool claim = chance.one_in(2);
    int status = weft_tag_probe(worker, &filter, &info, claim ? &message : nullptr);
    if (status == -ENOMSG || (status && filter.from && may_fail(link_of(filter.from)->id)))
        return false;
    must(status, "weft_tag_probe");
    if (claim) {
        check_match(info, filter, ++turns);
        claims.push_back({message, info});
        return true;
    }
    check_head(info, filter);
    if (chance.one_in(2))
        filter = {nullptr, info.tag, UINT64_MAX};
    post(filter, room_for(info.length));
    return true;
}

void probe()
{
    probe_with(some_filter());
}

bool use_claim()
{
    if (claims.empty())
        return false;
    Claim claim = claims.front();
    claims.pop_front();
    if (chance.one_in(4)) {
        weft_msg_release(claim.message);
        return true;
    }
    Operation &receive =
        Operation::make("a claimed receive", room_for(claim.info.length), some_pieces());
    receive.judge = [=](Operation &ended, int status) {
        check_body(ended, claim.info.tag, status);
    };
    receive.started(start_claimed(claim.message, receive));
    return true;
}

void receive_what_waits()
{
    while (use_claim() || probe_with({nullptr, 0, 0}))
        continue;
}

bool has_all_messages(const Link &link)
{
    uint32_t sender = link.end().partner;
    return sender && link.am_received == board->ends[sender].am_sent &&
           matches[sender].tags.size() == board->ends[sender].tags_sent;
}
