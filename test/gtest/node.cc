// Nodes, operations, and the loops that drive them.
#include "node.h"

#include <sched.h>

#include <algorithm>
#include <stdexcept>
#include <thread>

#include <weft/tl/log.h>

namespace
{

using Clock = std::chrono::steady_clock;
constexpr auto patience = 40s; // only a hang takes so long
thread_local std::vector<Node *> nodes;

void require(int status)
{
    if (status)
        throw std::runtime_error(weft_last_error());
}

// A yield is quickest, unless it goes to a process that keeps the core for a whole time slice.
// One that sleeps gets the core back at once.
void rest()
{
    thread_local int sleeps_left = 0;
    if (sleeps_left) {
        sleeps_left--;
        std::this_thread::sleep_for(1us);
        return;
    }
    auto before = Clock::now();
    sched_yield();
    if (Clock::now() - before > 500us)
        sleeps_left = 200;
}

// Says whether anything has happened.
bool progress_all()
{
    int count = 0;
    // A callback may make a node, so the vector can move.
    for (size_t i = 0; i < nodes.size(); i++) // NOLINT(modernize-loop-convert)
        count += nodes[i]->paused ? 0 : weft_progress(nodes[i]->worker);
    if (count == 0)
        rest();
    return count != 0;
}

} // namespace

testing::AssertionResult is_ok(const char *call, int status)
{
    if (status == 0)
        return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << call << ": " << weft_strerror(status) << ": " << weft_last_error();
}

testing::AssertionResult has_text(const char *, const char *, const std::string &text,
                                  const std::string &part)
{
    if (text.find(part) != std::string::npos)
        return testing::AssertionSuccess();
    return testing::AssertionFailure() << '"' << part << "\" is not in \"" << text << '"';
}

Bytes pattern(size_t length, uint64_t seed)
{
    Bytes bytes(length);
    uint8_t *data = bytes.data(); // the loop calls nothing, since tests are not optimized
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = (seed * 0x9e3779b97f4a7c15U + at + 1) * 0xbf58476d1ce4e5b9U;
        word ^= word >> 29;
        if (length - at >= 8)
            memcpy(data + at, &word, 8);
        else
            memcpy(data + at, &word, length - at);
    }
    return bytes;
}

Op::Op() : weft_op_t{}
{
    done = [](weft_op_t *self, int result) {
        Op &op = *static_cast<Op *>(self);
        EXPECT_FALSE(op.finished) << "a second callback";
        op.calls++;
        op.started(result);
        if (op.then)
            op.then();
    };
}

Op &Op::started(int result)
{
    status = result;
    finished = result != WEFT_PENDING;
    why = result < 0 ? weft_last_error() : "";
    return *this;
}

int open_context(const Settings &settings, weft_context_t **context)
{
    std::vector<const char *> strings;
    for (const std::string &setting : settings)
        strings.push_back(setting.c_str());
    strings.push_back(nullptr);
    // So that a node which is paused does nothing at all.
    const char *defaults[] = {"WEFT_BACKGROUND=off", nullptr};
    auto params = sized<weft_params_t>();
    params.defaults = defaults;
    params.settings = strings.data();
    return weft_open(&params, context);
}

Node::Node(const Settings &settings, weft_context_t *shared, uint64_t flags)
    : context(shared), bindings_(), owns_context_(!shared)
{
    if (!shared)
        require(open_context(settings, &context));
    auto params = sized<weft_worker_params_t>();
    params.flags = flags;
    params.error_arg = this;
    params.on_error = [](void *arg, weft_ep_t *ep, int status, const char *why) {
        Node &node = *static_cast<Node *>(arg);
        node.failures.push_back({ep, status, why});
        if (node.on_failure)
            node.on_failure(node.failures.back());
    };
    int status = weft_worker_create(context, &params, &worker);
    if (status && owns_context_)
        weft_close(context);
    require(status);

    auto record = [](void *arg, weft_ep_t *from, const void *data, size_t length) {
        const Binding &binding = *static_cast<Binding *>(arg);
        const auto *bytes = static_cast<const uint8_t *>(data);
        EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 8, 0U);
        binding.node->inbox.push_back({binding.id, from, Bytes(bytes, bytes + length)});
        if (binding.node->on_message)
            binding.node->on_message(binding.node->inbox.back());
    };
    for (uint32_t id = 0; id < recorded_ids; id++) {
        bindings_[id] = {this, id};
        require(weft_am_handler_set(worker, id, record, &bindings_[id]));
    }
    nodes.push_back(this);
}

Node::~Node()
{
    nodes.erase(std::remove(nodes.begin(), nodes.end(), this), nodes.end());
    weft_worker_destroy(worker);
    if (owns_context_)
        weft_close(context);
}

Bytes Node::address() const
{
    const void *data;
    size_t length;
    require(weft_worker_address(worker, &data, &length));
    return {static_cast<const uint8_t *>(data), static_cast<const uint8_t *>(data) + length};
}

Bytes Node::name() const
{
    const void *data;
    require(weft_worker_name(worker, &data));
    const auto *bytes = static_cast<const uint8_t *>(data);
    return {bytes, bytes + WEFT_NAME_LENGTH};
}

int Node::try_connect(const Bytes &address, weft_ep_t **ep) const
{
    auto params = sized<weft_ep_params_t>();
    params.address = address.data();
    params.address_length = address.size();
    return weft_ep_create(worker, &params, ep);
}

weft_ep_t *Node::connect(const Bytes &address) const
{
    weft_ep_t *ep = nullptr;
    require(try_connect(address, &ep));
    return ep;
}

weft_ep_info_t query(weft_ep_t *ep)
{
    auto info = sized<weft_ep_info_t>();
    require(weft_ep_query(ep, &info));
    return info;
}

bool run_until(const std::function<bool()> &done)
{
    for (auto start = Clock::now(), stirred = start; !done();) {
        auto now = Clock::now();
        if (now - start > patience)
            return false;
        if (progress_all())
            stirred = Clock::now();
        else if (now - stirred > 5ms) // it waits for a timer, and others can use the core
            std::this_thread::sleep_for(250us);
    }
    return true;
}

void run_for(std::chrono::milliseconds time)
{
    // The time may pass while this thread has no core, so the rounds are counted too.
    auto end = Clock::now() + time;
    int rounds = 0;
    run_until([&] { return ++rounds > 4 && Clock::now() > end; });
}

bool sleep_until(const std::function<bool()> &done)
{
    for (auto deadline = Clock::now() + patience; !done(); std::this_thread::sleep_for(1ms))
        if (Clock::now() > deadline)
            return false;
    return true;
}

int wait(Op &op)
{
    // Weft still holds the op, so the test cannot be allowed to go on and free it.
    if (!run_until([&] { return op.finished; })) {
        ADD_FAILURE() << "an operation hangs";
        std::abort();
    }
    if (op.status < 0) // another node's progress may have replaced it since
        weft_set_error("%s", op.why.c_str());
    return op.status;
}

int send_and_wait(weft_ep_t *ep, uint32_t id, const Bytes &data)
{
    Op op;
    return wait(op.started(weft_am_send(ep, id, data.data(), data.size(), 0, &op)));
}

int flush(weft_ep_t *ep)
{
    Op op;
    return wait(op.started(weft_ep_flush(ep, &op)));
}

int close_and_wait(weft_ep_t *ep, uint32_t flags)
{
    Op op;
    return wait(op.started(weft_ep_close(ep, flags, &op)));
}

int inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    int status = -EAGAIN;
    run_until([&] { return (status = weft_am_inject(ep, id, data, length, flags)) != -EAGAIN; });
    return status;
}

LogCapture::LogCapture(weft_log_level_t level)
{
    auto take = [](void *arg, weft_log_level_t, const char *line) {
        auto &capture = *static_cast<LogCapture *>(arg);
        std::lock_guard<std::mutex> guard(capture.lock_);
        capture.text_ += std::string(line) + "\n";
        return 1;
    };
    require(weft_log_push(level, take, this));
}

LogCapture::~LogCapture()
{
    weft_log_pop();
}

std::string LogCapture::text()
{
    std::lock_guard<std::mutex> guard(lock_);
    return text_;
}
