// Makes, flushes and closes endpoints, and judges their failures.
#include <cstring>

#include "player.h"

constexpr size_t max_links = 7;
constexpr uint32_t max_open = 48;

std::map<weft_ep_t *, LinkPtr> links;

static bool is_stale_key(const Link &link, int status)
{
    return status == -ENOKEY && link.end().stale_key;
}

Operation &operation_on(const LinkPtr &link, const std::string &what, size_t length, size_t pieces,
                        const Then &then)
{
    Operation &made = Operation::make(what + " on end " + std::to_string(link->id) + " to life " +
                                          std::to_string(link->end().peer),
                                      length, pieces);
    link->open++;
    made.judge = [link, then](Operation &operation, int status) {
        link->open--;
        if (status && status != -EAGAIN && !is_stale_key(*link, status) && !may_fail(link->id))
            fail("%s failed with %d for no reason: %s", operation.what.c_str(), status,
                 weft_last_error());
        if (then)
            then(operation, status);
    };
    return made;
}

void send_note(const LinkPtr &link, AmId id, const void *data, size_t length)
{
    Operation &send = operation_on(link, "a note", length, 1, nullptr);
    send.buffer.fill(static_cast<const uint8_t *>(data));
    send.started(weft_am_send(link->ep, id, send.buffer.data(), length, 0, send.op));
}

weft_ep_info_t query(weft_ep_t *ep)
{
    auto info = sized<weft_ep_info_t>();
    must(weft_ep_query(ep, &info), "weft_ep_query");
    return info;
}

static uint32_t life_at(const weft_ep_info_t &info)
{
    for (uint32_t id = board->lives.last; id; id--)
        if (board->lives[id].address_length == info.peer_address_length &&
            !memcmp(board->lives[id].address, info.peer_address, info.peer_address_length))
            return id;
    fail("an endpoint to %s, whose address nobody has", info.peer);
}

LinkPtr link_of(weft_ep_t *ep)
{
    if (links.count(ep))
        return links[ep];
    auto link = links[ep] = std::make_shared<Link>();
    link->id = board->ends.add();
    link->ep = ep;
    link->end().peer = life_at(query(ep));
    link->end().life = me;
    send_note(link, am_hello, &link->id, sizeof(link->id));
    return link;
}

void on_hello(void *, weft_ep_t *from, const void *data, size_t length)
{
    LinkPtr link = link_of(from);
    uint32_t partner;
    if (length != sizeof(partner))
        fail("a hello of %zu bytes", length);
    memcpy(&partner, data, length);
    if (partner > board->ends.last || board->ends[partner].life != link->end().peer ||
        (link->end().partner && link->end().partner != partner))
        fail("end %u is greeted by end %u, which is not its partner", link->id, partner);
    const char *transport = query(from).transport;
    link->end().on_card = board->ends[partner].on_card =
        strstr(transport, "rc") || strstr(transport, "dc_");
    link->end().partner = partner;
    board->ends[partner].partner = link->id;
}

LinkPtr some_link()
{
    if (links.empty())
        return nullptr;
    LinkPtr link = std::next(links.begin(), chance.below(links.size()))->second;
    return link->open < max_open || chance.one_in(16) ? link : nullptr;
}

void connect_to_someone()
{
    uint32_t peer = board->seated[chance.below(seats)];
    const Life &life = board->lives[peer];
    auto params = sized<weft_ep_params_t>();
    weft_ep_t *ep;
    params.address = life.address;
    params.address_length = life.address_length;
    if (!params.address_length || links.size() >= max_links)
        return;
    for (const auto &[other, link] : links)
        if (link->end().peer == peer && !chance.one_in(8))
            return;
    int status = weft_ep_create(worker, &params, &ep);
    if (status && life.ended)
        return;
    must(status, "weft_ep_create");
    link_of(ep)->owned = true;
}

static weft_ep_t *forget(const LinkPtr &link, Closed how)
{
    weft_ep_t *ep = link->ep;
    link->end().closed = how;
    link->ep = nullptr;
    link->window = nullptr;
    links.erase(ep);
    return ep;
}

static void close_as(const LinkPtr &link, Closed how, uint32_t flags)
{
    weft_ep_t *ep = forget(link, how);
    if (chance.one_in(4))
        return must(weft_ep_close(ep, flags, nullptr), "weft_ep_close");
    Operation &close = operation_on(link, flags ? "a forced close" : "a close", 0, 1, nullptr);
    close.started(weft_ep_close(ep, flags, close.op));
}

void close_link(const LinkPtr &link)
{
    if (chance.one_in(2))
        close_as(link, Closed::orderly, 0);
    else
        close_as(link, Closed::otherwise, WEFT_CLOSE_FORCE);
}

static void expect_no_loss(const Link &link, int status, const char *why)
{
    if (!link.end().partner || was_cut_off(link.id))
        return;
    const End &partner = board->ends[link.end().partner];
    bool complete = status == -ESHUTDOWN && partner.closed == Closed::orderly &&
                    !board->lives[partner.life].ended;
    uint32_t owed = complete ? partner.am_sent : partner.am_owed;
    if (link.am_received < owed)
        fail("end %u got %u of %u active messages before: %s", link.id, link.am_received, owed,
             why);
}

void on_error(void *, weft_ep_t *ep, int status, const char *why)
{
    LinkPtr link = link_of(ep);
    if (!may_fail(link->id))
        fail("end %u to life %u failed with %d for no reason: %s", link->id,
             link->end().peer.load(), status, why);
    if (status == -EPROTO || status == -ENOMEM)
        fail("end %u failed with %d, which nothing here should cause: %s", link->id, status, why);
    expect_no_loss(*link, status, why);
    board->count[excused]++;
    if (link->owned)
        close_as(link, Closed::otherwise, chance.one_in(2) ? WEFT_CLOSE_FORCE : 0);
    else
        forget(link, Closed::otherwise);
}

void flush_link(const LinkPtr &link)
{
    auto then = [link, sent = link->end().am_sent.load(), accesses = link->accesses](Operation &,
                                                                                     int status) {
        if (status)
            return;
        link->ordered = std::max(link->ordered, accesses);
        link->end().am_owed = std::max(link->end().am_owed.load(), sent);
    };
    Operation &flush = operation_on(link, "a flush", 0, 1, then);
    flush.started(weft_ep_flush(link->ep, flush.op));
}

void flush_worker()
{
    Operation &flush = Operation::make("a worker's flush");
    // It also covers endpoints that are closing or not yet seen here, so any of them may explain
    // it.
    flush.judge = [](Operation &, int status) {
        if (!status)
            return;
        for (uint32_t id = board->lives[me].first_end; id <= board->ends.last; id++) {
            const End &end = board->ends[id];
            if ((end.life == me || end.peer == me) && (end.stale_key || may_fail(id)))
                return;
        }
        fail("a worker's flush failed for no reason: %s", weft_last_error());
    };
    flush.started(weft_worker_flush(worker, flush.op));
}

void await_room(const LinkPtr &link)
{
    Operation &wait = operation_on(link, "a wait for room", 0, 1, nullptr);
    wait.started(weft_ep_notify_writable(link->ep, wait.op));
}
