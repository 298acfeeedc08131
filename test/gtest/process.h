// Other processes: a peer that can be killed or stopped, and the card model's controls.
#pragma once

#include <sys/types.h>

#include "node.h"

// Runs weft-peer, which does what the id of each message asks.
class Peer
{
public:
    enum Id : uint32_t { sink, echo, flood, fork_child, share, add, overwrite, gpu };

    explicit Peer(const Settings &settings);
    Peer(const Peer &) = delete;
    ~Peer();

    pid_t pid = 0;
    Bytes address;

    void kill();
    void stop() const;
};

// Runs a program that lies beside this one, and returns what it prints. Throws if it fails.
std::string output_of(std::vector<std::string> words);

// The region that a peer registers on request.
struct PeerRegion {
    static constexpr size_t length = 100000;
    uint64_t address = 0;
    weft_rkey_t *rkey = nullptr;

    PeerRegion(Node &node, weft_ep_t *ep);
    PeerRegion(const PeerRegion &) = delete;
    ~PeerRegion() { weft_rkey_release(rkey); }
};

// What this process holds.
struct Footprint {
    size_t descriptors, mappings, heap_bytes;
    size_t mapped_bytes; // 0 under a sanitizer, which maps much of its own
};

Footprint footprint();

// A count that the environment may raise, for the long runs that CI leaves out.
int count_from_environment(const char *name, int otherwise);

namespace model
{

// Says whether the card is softmlx5. A real one cannot be told to fail.
bool present();
void inject(const std::string &fault);
void inject(const std::string &card, const std::string &fault);
long stat(const std::string &key);

} // namespace model
