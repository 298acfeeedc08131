// One playing process: takes random steps while the supervisor allows it, and then settles.
#include "player.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

weft_context_t *context;
weft_worker_t *worker;

uint32_t some_flags()
{
    return chance.one_in(5) ? WEFT_MORE : 0;
}

template <void (*action)(const LinkPtr &)> static void on_a_link()
{
    if (LinkPtr link = some_link())
        action(link);
}

static void step()
{
    static const struct {
        uint64_t weight;
        void (*take)();
    } steps[] = {
        {180, on_a_link<send_am>},
        {180, on_a_link<send_tagged>},
        {150, post_receive},
        {70, probe},
        {40, [] { use_claim(); }},
        {15, cancel_receive},
        {90, on_a_link<put>},
        {90, on_a_link<get>},
        {50, on_a_link<update_word>},
        {25, on_a_link<take_ticket>},
        {10, on_a_link<fence>},
        {20, on_a_link<give_up_window>},
        {20, on_a_link<flush_link>},
        {5, on_a_link<await_room>},
        {4, flush_worker},
        {40, connect_to_someone},
        {5, on_a_link<close_link>},
        {6, [] { replace_region(chance.below(regions_per_life)); }},
    };
    uint64_t total = 0;
    for (const auto &entry : steps)
        total += entry.weight;
    uint64_t pick = chance.below(total);
    for (const auto &entry : steps) {
        if (pick < entry.weight)
            return entry.take();
        pick -= entry.weight;
    }
}

static bool may_step()
{
    return board->phase == Phase::play && board->steps < board->allowed_steps &&
           !board->lives[me].ended;
}

static void step_in_callback()
{
    if (gettid() != getpid())
        fail("a callback has run on another thread");
    if (!may_step() || !chance.one_in(16))
        return;
    if (chance.one_in(32))
        on_a_link<close_link>();
    else if (chance.one_in(4))
        cancel_receive();
    else
        chance.one_in(2) ? on_a_link<send_am>() : on_a_link<send_tagged>();
}

// Most processes keep the defaults. The others reach with few steps what those reach with many.
static void open_weft(const char *transports)
{
    std::string tls = std::string("WEFT_TLS=") + transports;
    std::string timeout = "WEFT_PEER_TIMEOUT=" + std::to_string(peer_timeout_ms) + "ms";
    std::vector<const char *> settings = {tls.c_str(), timeout.c_str()};
    for (const char *setting : {"WEFT_RNDV_MIN=20k", "WEFT_ZCOPY_MIN=1k", "WEFT_TAG_MEMORY=256k",
                                "WEFT_SHM_RING=32k", "WEFT_REG_CACHE=off", "WEFT_RC_TX_DEPTH=16"})
        if (chance.one_in(5))
            settings.push_back(setting);
    printf("life %u is pid %d, with", me, getpid());
    for (const char *setting : settings)
        printf(" %s", setting);
    printf("\n");
    settings.push_back(nullptr);

    auto params = sized<weft_params_t>();
    auto worker_params = sized<weft_worker_params_t>();
    params.settings = settings.data();
    worker_params.on_error = on_error;
    must(weft_open(&params, &context), "weft_open");
    must(weft_worker_create(context, &worker_params, &worker), "weft_worker_create");
    must(weft_am_handler_set(worker, am_hello, on_hello, nullptr), "weft_am_handler_set");
    must(weft_am_handler_set(worker, am_data, on_data, nullptr), "weft_am_handler_set");
    must(weft_am_handler_set(worker, am_audit, on_audit, nullptr), "weft_am_handler_set");
}

static void publish_address()
{
    const void *address;
    size_t length;
    must(weft_worker_address(worker, &address, &length), "weft_worker_address");
    memcpy(board->lives[me].address, address, length);
    board->lives[me].address_length = length;
}

// Sleeps only briefly, since a change of the board wakes nobody.
static void progress(bool may_sleep)
{
    int work = weft_progress(worker);
    must(work, "weft_progress");
    if (work || !may_sleep || weft_worker_arm(worker))
        return;
    pollfd descriptor = {weft_worker_fd(worker), POLLIN, 0};
    poll(&descriptor, 1, 5);
}

// Every operation must end, and every working link must deliver all that was sent on it.
static void settle()
{
    uint32_t round = board->round;
    receive_what_waits();
    for (const auto &[ep, link] : links)
        if (!has_all_messages(*link))
            return;
    cancel_receive();
    if (!Operation::open_count())
        board->lives[me].settled = round;
}

[[noreturn]] static void confess()
{
    Operation::print_open();
    for (const auto &[ep, link] : links)
        if (!has_all_messages(*link))
            fprintf(stderr, "life %u lacks messages on end %u, from end %u of life %u\n", me,
                    link->id, link->end().partner.load(), link->end().peer.load());
    _exit(1);
}

// Only a card may lose what is done but not flushed, since its queues die with the process.
[[noreturn]] static void exit_abruptly()
{
    for (const auto &[ep, link] : links)
        if (link->end().partner && !link->end().on_card)
            link->end().am_owed = std::max(link->end().am_owed.load(), link->am_done);
    empty_quarantine();
    board->lives[me].ended = true;
    syscall(SYS_exit_group, 0); // in _exit(), ThreadSanitizer would report the unjoined threads
    abort();
}

[[noreturn]] static void leave()
{
    board->lives[me].ended = true;
    while (use_claim())
        continue;
    for (const auto &[ep, link] : links)
        link->window = nullptr;
    weft_worker_destroy(worker);
    if (Operation::open_count()) {
        Operation::print_open();
        fail("operations have outlived their worker");
    }
    for (int slot = 0; slot < regions_per_life; slot++)
        release_region(slot);
    weft_close(context);
    empty_quarantine();
    exit(0);
}

void play(const char *transports)
{
    Operation::in_callback = step_in_callback;
    open_weft(transports);
    for (int slot = 0; slot < regions_per_life; slot++)
        replace_region(slot);
    publish_address();
    for (;;) {
        Phase phase = board->phase;
        for (uint64_t burst = chance.below(8); burst && may_step(); burst--) {
            step();
            board->steps++;
        }
        if (may_step() && chance.one_in(60)) // it computes, and the background thread steps in
            usleep(chance.below(12000));
        if (phase == Phase::settle)
            settle();
        if (phase == Phase::confess)
            confess();
        if (phase == Phase::leave)
            leave();
        if (board->lives[me].must_exit)
            chance.one_in(3) ? leave() : exit_abruptly();
        // Without waits, a process would spend its whole time slice on steps that nobody answers.
        progress(!may_step() || Operation::open_count() > 64 || chance.one_in(16));
    }
}
