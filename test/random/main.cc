// The supervisor of the random test: starts the players, and stops, kills and replaces them.
//
// Usage: weft-random TRANSPORTS...    Each player takes one argument as its WEFT_TLS.
// TEST_SEED fixes every process's choices, though not how their steps interleave. There is one
// round, or as many as begin within TEST_SECONDS.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "player.h"

constexpr uint64_t steps_per_turn = 600;
constexpr int64_t patience_ms = 60000;

static std::vector<const char *> transports;
static pid_t pids[seats];

static Life &life_in(int seat)
{
    return board->lives[board->seated[seat]];
}

static void start_player(int seat)
{
    uint32_t id = board->lives.add();
    uint64_t key = chance.next();
    board->lives[id].first_end = board->ends.last + 1;
    board->seated[seat] = id;
    pids[seat] = fork();
    if (pids[seat] < 0)
        fail("cannot fork");
    if (pids[seat])
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    me = id;
    chance = Chance(key);
    play(transports[id % transports.size()]);
}

// A player may end only when it was told to, and in the way that it was told.
static void reap()
{
    for (int seat = 0; seat < seats; seat++) {
        int status;
        if (!pids[seat] || waitpid(pids[seat], &status, WNOHANG) <= 0)
            continue;
        if (!life_in(seat).ended || (status && status != SIGKILL))
            fail("life %u ended with %s %d", board->seated[seat].load(),
                 WIFEXITED(status) ? "exit status" : "signal",
                 WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
        pids[seat] = 0;
    }
}

static void await(const char *what, const std::function<bool()> &done)
{
    for (int64_t start = now_ms(); reap(), !done(); usleep(1000)) {
        if (now_ms() - start < patience_ms)
            continue;
        board->phase = Phase::confess;
        sleep(1);
        fail("a hang, waiting for %s", what);
    }
}

static void await_all(const char *what, const std::function<bool(int seat)> &done)
{
    for (int seat = 0; seat < seats; seat++)
        await(what, [&] { return done(seat); });
}

// Returns halfway, so that the next harm meets players at work.
static void allow_steps()
{
    uint64_t start = board->allowed_steps;
    board->allowed_steps += steps_per_turn;
    await("steps", [&] { return board->steps >= start + steps_per_turn / 2; });
}

static void stop_for(int seat, int64_t ms)
{
    Life &life = life_in(seat);
    life.stopped_at = now_ms();
    kill(pids[seat], SIGSTOP);
    board->allowed_steps += steps_per_turn;
    await("the clock", [&] { return now_ms() - life.stopped_at >= ms; });
    kill(pids[seat], SIGCONT);
    if (now_ms() - life.stopped_at > peer_timeout_ms / 2)
        life.stalled_ends = board->ends.last.load();
    life.stopped_at = 0;
}

enum class Harm { short_stop, long_stop, kill, exit };

static void do_harm(Harm harm, int seat)
{
    if (harm == Harm::short_stop)
        return stop_for(seat, chance.below(40));
    if (harm == Harm::long_stop)
        return stop_for(seat, peer_timeout_ms * 5 / 4);
    if (harm == Harm::kill) {
        life_in(seat).ended = true;
        kill(pids[seat], SIGKILL);
    } else {
        life_in(seat).must_exit = true;
    }
    await("a player to end", [&] { return !pids[seat]; });
    start_player(seat);
}

static void play_round()
{
    std::vector<Harm> harms = {Harm::long_stop, Harm::kill, Harm::kill, Harm::exit, Harm::exit};
    harms.resize(12, Harm::short_stop);
    for (size_t i = 1; i < harms.size(); i++)
        std::swap(harms[i], harms[chance.below(i + 1)]);
    board->phase = Phase::play;
    for (Harm harm : harms) {
        await_all("a player to start", [](int seat) { return life_in(seat).address_length > 0; });
        allow_steps();
        do_harm(harm, chance.below(seats));
    }
    allow_steps();
    // Twice, since one player may settle before another has taken its last step.
    for (int pass = 0; pass < 2; pass++) {
        board->round++;
        board->phase = Phase::settle;
        await_all("the players to settle",
                  [](int seat) { return life_in(seat).settled == board->round; });
    }
}

static void report()
{
    static const char *const names[counts] = {"active messages", "tagged messages", "gets",
                                              "atomics",         "windows",         "endings"};
    printf("seed %lu: %lu steps by %u processes checked", board->seed, board->steps.load(),
           board->lives.last.load());
    for (int i = 0; i < counts; i++)
        printf("%s %lu %s", i ? "," : "", board->count[i].load(), names[i]);
    printf("\n");
    for (int i = 0; i < counts; i++)
        if (!board->count[i])
            fail("no %s were checked", names[i]);
}

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtoull(text, nullptr, 0) : otherwise;
}

int main(int argc, char **argv)
{
    uint64_t seed = from_environment("TEST_SEED", 1);
    int64_t deadline = now_ms() + 1000 * from_environment("TEST_SECONDS", 0);
    transports.assign(argv + 1, argv + argc);
    if (transports.empty())
        fail("usage: weft-random TRANSPORTS...");
    setvbuf(stdout, nullptr, _IOLBF, 0);
    printf("TEST_SEED=%lu\n", seed);
    chance = Chance(seed);
    seed_contents(seed);
    make_board(seed);
    for (int seat = 0; seat < seats; seat++)
        start_player(seat);
    do
        play_round();
    while (now_ms() < deadline);
    board->phase = Phase::leave;
    await_all("the players to leave", [](int seat) { return !pids[seat]; });
    report();
    return 0;
}
