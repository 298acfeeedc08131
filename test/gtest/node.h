// A context with one worker, which records all that arrives; and operations that record their end.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include <weft/weft.h>

using Bytes = std::vector<uint8_t>;
using Settings = std::vector<std::string>;
using namespace std::chrono_literals;

// Fails the test unless the call returns 0, and shows weft_last_error().
testing::AssertionResult is_ok(const char *call, int status);
#define ASSERT_OK(call) ASSERT_PRED_FORMAT1(is_ok, call)
#define EXPECT_OK(call) EXPECT_PRED_FORMAT1(is_ok, call)

testing::AssertionResult has_text(const char *, const char *, const std::string &text,
                                  const std::string &part);
#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(has_text, text, part)

// Bytes that differ for each seed and each place.
Bytes pattern(size_t length, uint64_t seed);

template <typename Struct> Struct sized()
{
    Struct value{};
    value.size = sizeof(value);
    return value;
}

struct Op : weft_op_t {
    int calls = 0; // of its callback
    bool finished = false;
    int status = WEFT_PENDING;
    std::string why;
    std::function<void()> then;

    Op();
    Op(const Op &) = delete;
    // Takes the result of the call that was given this op.
    Op &started(int result);
};

struct Message {
    uint32_t id;
    weft_ep_t *from;
    Bytes data;
};

struct Failure {
    weft_ep_t *ep;
    int status;
    std::string why;
};

int open_context(const Settings &settings, weft_context_t **context);

class Node
{
public:
    static constexpr uint32_t recorded_ids = 8; // ids below this go to `inbox`

    weft_context_t *context = nullptr;
    weft_worker_t *worker = nullptr;
    std::deque<Message> inbox;
    std::vector<Failure> failures;
    std::function<void(const Message &)> on_message;
    std::function<void(const Failure &)> on_failure;
    bool paused = false; // run_until() leaves it alone

    // Throws if Weft does not open. With `shared`, it is one more worker of that context.
    explicit Node(const Settings &settings, weft_context_t *shared = nullptr, uint64_t flags = 0);
    Node(const Node &) = delete;
    ~Node();

    Bytes address() const;
    Bytes name() const;
    int try_connect(const Bytes &address, weft_ep_t **ep) const;
    weft_ep_t *connect(const Bytes &address) const;
    weft_ep_t *connect(const Node &peer) const { return connect(peer.address()); }

private:
    struct Binding {
        Node *node;
        uint32_t id;
    } bindings_[recorded_ids];
    bool owns_context_;
};

weft_ep_info_t query(weft_ep_t *ep);

// Makes progress on this thread's nodes until `done`. False if that takes absurdly long.
bool run_until(const std::function<bool()> &done);

// Gives something the chance to happen that must not. Whatever must happen needs run_until().
void run_for(std::chrono::milliseconds time);

// Runs until the op has finished, and returns its status.
int wait(Op &op);
int send_and_wait(weft_ep_t *ep, uint32_t id, const Bytes &data);
int flush(weft_ep_t *ep);
int close_and_wait(weft_ep_t *ep, uint32_t flags = 0);

// Retries while there is no room.
int inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags = 0);

// Takes the log lines up to a level, from any thread, while it lives.
class LogCapture
{
public:
    explicit LogCapture(weft_log_level_t level = WEFT_LOG_WARN);
    LogCapture(const LogCapture &) = delete;
    ~LogCapture();
    std::string text();
    bool has(const std::string &part) { return text().find(part) != std::string::npos; }

private:
    std::mutex lock_;
    std::string text_;
};

// Waits, without any call to Weft, until `done`.
bool sleep_until(const std::function<bool()> &done);
