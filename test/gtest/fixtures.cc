// Finds the paths to test, and sets up their ends.
#include "fixtures.h"

#include <algorithm>
#include <set>
#include <stdexcept>

Settings Transport::settings(const Settings &more) const
{
    Settings all = {"WEFT_TLS=" + name, "WEFT_NET_DEVICES=" + device};
    all.insert(all.end(), more.begin(), more.end());
    return all;
}

// Adds what is usable under these settings, and returns the names of the rest.
static std::set<std::string> add_usable(const Settings &settings, std::vector<Transport> &found)
{
    std::set<std::string> others;
    weft_context_t *context;
    if (open_context(settings, &context)) {
        if (settings.empty())
            throw std::runtime_error(weft_last_error());
        return others;
    }
    auto info = sized<weft_transport_info_t>();
    for (size_t i = 0; weft_transport_query(context, i, &info) == 0; i++)
        if (info.usable)
            found.push_back(
                {info.transport, info.device, info.caps, info.max_inline, info.max_segment});
        else
            others.insert(info.transport);
    weft_close(context);
    for (const Transport &transport : found)
        others.erase(transport.name);
    return others;
}

// A transport may serve only when it is named. A WEFT_TLS in the environment has the last word.
static std::vector<Transport> find_transports()
{
    std::vector<Transport> found;
    for (const std::string &name : add_usable({}, found))
        if (!getenv("WEFT_TLS"))
            add_usable({"WEFT_TLS=" + name}, found);
    return found;
}

const std::vector<Transport> &transports()
{
    static const std::vector<Transport> all = find_transports();
    return all;
}

static bool find_confidential()
{
    auto info = sized<weft_transport_info_t>();
    weft_context_t *context;
    bool found = false;
    if (open_context({}, &context))
        return false;
    for (size_t i = 0; weft_transport_query(context, i, &info) == 0; i++)
        found |= info.usable && strstr(info.features, "WEFT_MLX5_CONFIDENTIAL: on");
    weft_close(context);
    return found;
}

// Before any case runs, since one may have told the card to fail.
static const bool is_confidential = find_confidential();

bool confidential()
{
    return is_confidential;
}

static bool talks_to(const Transport &from, const Transport &to)
{
    if (&from == &to)
        return true;
    if (from.device.empty() || (from.device != to.device && !getenv("TEST_ACROSS_DEVICES")))
        return false;
    Node a(from.settings()), b(to.settings());
    weft_ep_t *ep;
    return a.try_connect(b.address(), &ep) == 0;
}

static std::vector<Path> find_pairs()
{
    std::vector<Path> paths;
    for (const Transport &from : transports())
        for (const Transport &to : transports())
            if (from.caps & WEFT_CAP_PROCESSES && talks_to(from, to))
                paths.push_back({from, to, false});
    return paths;
}

std::vector<Path> point_to_point_paths(uint64_t caps)
{
    // GoogleTest asks anew for each case, and every search opens workers.
    static const std::vector<Path> all = find_pairs();
    std::vector<Path> paths;
    for (const Path &path : all)
        if ((path.from.caps & caps) == caps)
            paths.push_back(path);
    return paths;
}

std::vector<Path> all_paths()
{
    std::vector<Path> paths = point_to_point_paths();
    for (const Transport &transport : transports())
        paths.push_back({transport, transport, true});
    return paths;
}

static std::vector<Path> own_paths()
{
    std::vector<Path> paths;
    for (const Transport &transport : transports())
        paths.push_back({transport, transport, !(transport.caps & WEFT_CAP_PROCESSES)});
    return paths;
}

std::string path_name(const testing::TestParamInfo<Path> &info)
{
    std::string name = testing::PrintToString(info.param);
    std::replace_if(
        name.begin(), name.end(), [](char c) { return !isalnum(c); }, '_');
    return name;
}

void PrintTo(const Path &path, std::ostream *out)
{
    *out << path.from.name << (path.loopback ? " loopback" : " to " + path.to.name)
         << (path.from.device.empty() ? "" : " on " + path.from.device)
         << (path.to.device == path.from.device ? "" : " and " + path.to.device);
}

void PathTest::restart(const Settings &more)
{
    own_a_.reset();
    own_b_.reset();
    own_a_ = std::make_unique<Node>(GetParam().from.settings(more));
    if (!GetParam().loopback)
        own_b_ = std::make_unique<Node>(GetParam().to.settings(more));
    a = own_a_.get();
    b = own_b_ ? own_b_.get() : a;
    ep = a->connect(*b);
}

void PathTest::destroy_a()
{
    own_a_.reset();
    a = nullptr;
}

void PathTest::destroy_b()
{
    own_b_.reset();
    b = nullptr;
}

weft_ep_t *PathTest::establish()
{
    if (inject(ep, 0, nullptr, 0) || !run_until([&] { return !b->inbox.empty(); }))
        throw std::runtime_error(std::string("no connection: ") + weft_last_error());
    weft_ep_t *from = b->inbox.front().from;
    b->inbox.clear();
    return from;
}

void PathTest::establish_and_settle()
{
    weft_ep_t *back = establish();
    if (inject(back, 0, nullptr, 0) || !run_until([&] { return !a->inbox.empty(); }) ||
        flush(back) || flush(ep))
        throw std::runtime_error(std::string("no way back: ") + weft_last_error());
    a->inbox.clear();
    run_for(20ms);
}

uint64_t PathTest::fill()
{
    uint64_t count = 0;
    b->paused = true;
    // The sender's own progress may find more room a few times, but not for ever.
    for (int refusals = 0; refusals < (a == b ? 1 : 10);) {
        Bytes data = pattern(WEFT_MAX_INJECT, count);
        int status = weft_am_inject(ep, 0, data.data(), data.size(), 0);
        if (status && status != -EAGAIN)
            throw std::runtime_error(weft_last_error());
        if (status && a != b && refusals < 9)
            run_for(5ms);
        refusals = status ? refusals + 1 : 0;
        if (!status && ++count > 50000)
            throw std::runtime_error("no back-pressure after 200 MB");
    }
    return count;
}

INSTANTIATE_TEST_SUITE_P(, AnyPath, testing::ValuesIn(all_paths()), path_name);
INSTANTIATE_TEST_SUITE_P(, PointToPoint, testing::ValuesIn(point_to_point_paths()), path_name);
INSTANTIATE_TEST_SUITE_P(, EachTransport, testing::ValuesIn(own_paths()), path_name);
INSTANTIATE_TEST_SUITE_P(, CardPath, testing::ValuesIn(point_to_point_paths(WEFT_CAP_EVENTS)),
                         path_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(CardPath);
