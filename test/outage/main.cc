// weft-outage SEED [NAMESPACE]: two processes keep up every kind of traffic, and check all of it,
// until standard input ends. The second joins a network namespace. outage.sh breaks their paths.
// With TEST_LONG_FRAMES set, the only traffic is active messages that fill the longest segments.
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "side.h"

static Bytes contents(2 * max_length);
static uint64_t salt;
const bool long_frames = getenv("TEST_LONG_FRAMES");

void fail(const std::string &what)
{
    fprintf(stderr, "weft-outage: %s\n", what.c_str());
    _exit(1);
}

void require(int status, const char *what)
{
    if (status < 0)
        fail(std::string(what) + " has failed with " + weft_strerror(status) + ": " +
             weft_last_error());
}

static uint64_t mix(uint64_t key)
{
    key = (key ^ salt) * 0x9e3779b97f4a7c15;
    key = (key ^ key >> 31) * 0xbf58476d1ce4e5b9;
    return key ^ key >> 29;
}

size_t length_for(uint64_t key)
{
    uint64_t kind = mix(key) % 100;
    if (long_frames)
        return max_length - kind;
    return mix(~key) % (kind < 60 ? 64 : kind < 88 ? 5000 : kind < 97 ? 200000 : max_length);
}

const uint8_t *bytes_for(uint64_t key)
{
    return contents.data() + mix(key) / 100 % max_length;
}

Bytes Side::swap(const void *data, size_t length) const
{
    Bytes got(WEFT_MAX_ADDRESS);
    ssize_t count =
        send(peer, data, length, MSG_NOSIGNAL) < 0 ? -1 : recv(peer, got.data(), got.size(), 0);
    if (count <= 0)
        fail("the other process has gone");
    got.resize(count);
    return got;
}

template <typename Value> static Value swapped(const Side &side, Value value)
{
    memcpy(&value, side.swap(&value, sizeof(value)).data(), sizeof(value));
    return value;
}

Remote Side::share(void *data, size_t length, uint32_t access, uint32_t flags) const
{
    const weft_mem_params_t params = {sizeof(params), data, length, access, flags};
    Remote remote = {swapped(*this, reinterpret_cast<uint64_t>(data))};
    const void *key;
    weft_mem_t *mem;
    require(weft_mem_register(context, &params, &mem), "a region");
    require(weft_rkey_pack(mem, &key, &length), "a key");
    Bytes theirs = swap(key, length);
    require(weft_rkey_unpack(ep, theirs.data(), theirs.size(), &remote.rkey), "a key");
    return remote;
}

static void connect(Side &side)
{
    weft_worker_params_t worker = {sizeof(worker)};
    weft_ep_params_t ep = {sizeof(ep)};
    worker.on_error = [](void *, weft_ep_t *, int, const char *why) { fail(why); };
    require(weft_open(nullptr, &side.context), "weft_open");
    require(weft_worker_create(side.context, &worker, &side.worker), "a worker");
    require(weft_worker_address(side.worker, &ep.address, &ep.address_length), "an address");
    Bytes address = side.swap(ep.address, ep.address_length);
    ep.address = address.data();
    ep.address_length = address.size();
    require(weft_ep_create(side.worker, &ep, &side.ep), "an endpoint");
}

static bool is_readable(int fd)
{
    pollfd ready = {fd, POLLIN, 0};
    return poll(&ready, 1, 0) > 0;
}

using Mix = std::vector<std::unique_ptr<Traffic>>;

// It pauses often, so that many may run at once, and now and then for long enough that the
// background thread takes over.
static bool turn(Side &side, Mix &traffic)
{
    bool idle = true;
    for (auto &kind : traffic)
        idle &= kind->step();
    for (int i = 0; i < 100 && weft_progress(side.worker) > 0; i++)
        continue;
    usleep(side.one_in(400) ? side.chance() % 300000 : side.chance() % 4000);
    return idle;
}

template <typename Done> static void turn_until(Side &side, Mix &traffic, Done done)
{
    auto end = Clock::now() + std::chrono::seconds(120);
    while (!turn(side, traffic) || !done())
        if (Clock::now() > end)
            fail("an operation or a message is stuck");
}

// Returns the peer's value, and serves the peer meanwhile.
static uint64_t meet(Side &side, Mix &traffic, uint64_t value)
{
    send(side.peer, &value, sizeof(value), MSG_NOSIGNAL);
    turn_until(side, traffic, [&] { return is_readable(side.peer); });
    if (recv(side.peer, &value, sizeof(value), 0) != sizeof(value))
        fail("the other process has gone");
    return value;
}

static void report(const Side &side, uint64_t messages)
{
    weft_ep_info_t info = {sizeof(info)};
    require(weft_ep_query(side.ep, &info), "a query");
    printf("{\"messages\":%lu,\"failovers\":%lu,\"doubts\":%lu,\"longest_pause_s\":%.2f,\"striping_"
           "lanes\":%ld}\n",
           messages, info.failovers, side.doubts,
           std::chrono::duration<double>(side.longest_pause).count(),
           std::count_if(info.lanes, info.lanes + info.lane_count,
                         [](const weft_lane_info_t &lane) { return lane.bytes; }));
    fflush(stdout);
}

static void play(Side &side)
{
    Mix traffic;
    uint64_t messages = 0;
    connect(side);
    traffic.push_back(active_messages(side));
    if (!long_frames) {
        traffic.push_back(tagged_messages(side));
        traffic.push_back(puts_and_gets(side));
        traffic.push_back(puts_and_gets(side));
        traffic.push_back(atomics(side, WEFT_MEM_CPU_ATOMICS));
        traffic.push_back(atomics(side, 0));
    }
    Op opened;
    opened.status = weft_ep_notify_writable(side.ep, &opened);
    while (opened.open())
        weft_progress(side.worker);
    if (side.number == 0)
        fputs("ready\n", stderr);
    while (!is_readable(STDIN_FILENO))
        turn(side, traffic);

    side.stopping = true;
    for (auto &kind : traffic) {
        uint64_t count = meet(side, traffic, kind->sent());
        turn_until(side, traffic, [&] { return kind->has_received(count); });
        messages += count;
    }
    meet(side, traffic, 0);
    report(side, messages);
    swapped(side, 0);
    weft_ep_close(side.ep, WEFT_CLOSE_FORCE, nullptr);
    weft_close(side.context);
}

int main(int argc, char **argv)
{
    Side side;
    int pair[2], status = 0;
    if (argc < 2 || socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair))
        fail("usage: weft-outage SEED [NAMESPACE]");
    salt = strtoull(argv[1], nullptr, 0);
    side.chance.seed(salt);
    std::generate(contents.begin(), contents.end(),
                  [&] { return static_cast<uint8_t>(side.chance()); });
    pid_t child = fork();
    if (child < 0 ||
        (!child && argc > 2 && setns(open(argv[2], O_RDONLY | O_CLOEXEC), CLONE_NEWNET)))
        fail("cannot start the second process");
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    side.number = !child;
    side.chance.seed(2 * salt + side.number);
    side.peer = pair[side.number];
    close(pair[1 - side.number]);
    play(side);
    return child && (waitpid(child, &status, 0) != child || status != 0);
}
