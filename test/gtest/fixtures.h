// Fixtures that run on every (component, device) that the table reports.
#pragma once

#include <memory>

#include "node.h"

struct Transport {
    std::string name, device;
    uint64_t caps;
    size_t max_inline, max_segment;

    // Those that leave a context with this transport alone.
    Settings settings(const Settings &more = {}) const;
};

struct Path {
    Transport from, to;
    bool loopback; // one worker is both ends
};

const std::vector<Transport> &transports();

// Whether rc_mlx5 lets its card touch only unprotected memory, and so no buffer of a test's own.
bool confidential();

// Between two workers: each transport with itself, and with each other one that it talks to.
std::vector<Path> point_to_point_paths(uint64_t caps = 0);
std::vector<Path> all_paths();
std::string path_name(const testing::TestParamInfo<Path> &info);
void PrintTo(const Path &path, std::ostream *out);

// `ep` leads from `a` to `b`, and has not been used.
class PathTest : public testing::TestWithParam<Path>
{
protected:
    Node *a = nullptr, *b = nullptr;
    weft_ep_t *ep = nullptr;

    void SetUp() override { restart({}); }
    void restart(const Settings &more);
    void destroy_a();
    void destroy_b();

    // Sends one message, so that the link is open. Returns b's end of it.
    weft_ep_t *establish();

    // Opens the link, and returns once nothing of its opening is still on its way, in either
    // direction.
    void establish_and_settle();

    // Sends while `b` makes no progress, until `ep` has no room. Returns the number sent.
    uint64_t fill();

    static size_t segment() { return GetParam().from.max_segment; }

private:
    std::unique_ptr<Node> own_a_, own_b_;
};

// Runs on every path, loopback included.
class AnyPath : public PathTest
{
};

class PointToPoint : public PathTest
{
};

// Runs once for each transport: between two workers if it can, and else in loopback.
class EachTransport : public PathTest
{
};

// Runs where the device raises events, which is on RDMA cards.
class CardPath : public PathTest
{
};
