// Other processes: a peer that can be killed or stopped, and the card model's controls.
#pragma once

#include <sys/types.h>

#include "node.h"

// Runs weft-peer, which sends back every message of id 1, and floods whoever sends it id 2.
class Peer
{
public:
    explicit Peer(const Settings &settings);
    Peer(const Peer &) = delete;
    ~Peer();

    pid_t pid = 0;
    Bytes address;

    void kill();
    void stop() const;
    void resume() const;
};

// What this process holds.
struct Footprint {
    size_t descriptors, mappings, heap_bytes;
};

Footprint footprint();

// A count that the environment may raise, for the long runs that CI leaves out.
int count_from_environment(const char *name, int otherwise);

namespace model
{

// Says whether the card is softmlx5. A real one cannot be told to fail.
bool present();
void inject(const std::string &fault);
long stat(const std::string &key);

} // namespace model
