// Each allocation, descriptor and thread fails in turn, from weft_open() to weft_close().
#include "scarcity.h"

#include <list>
#include <optional>
#include <stdexcept>

#include "process.h"
#include "region.h"
#include "tags.h"

namespace
{

void must(int status)
{
    if (status < 0)
        throw std::runtime_error(weft_last_error());
}

// One use of most of the API. The members are destroyed in an order that is safe at any step.
class Job
{
    std::list<Send> sends_;
    std::list<Recv> receives_;
    std::optional<Node> a_, b_;
    Node *from_ = nullptr, *to_ = nullptr;
    weft_ep_t *ep_ = nullptr;

    void await(const std::function<bool()> &done)
    {
        auto failed = [&] { return !from_->failures.empty() || !to_->failures.empty(); };
        ASSERT_TRUE(run_until([&] { return done() || failed(); })) << "it hangs";
        if (!done())
            throw std::runtime_error((from_->failures.empty() ? to_ : from_)->failures[0].why);
    }

    void send_active(size_t size)
    {
        must(send_and_wait(ep_, 0, pattern(size, size)));
        await([&] { return !to_->inbox.empty(); });
        EXPECT_TRUE(to_->inbox[0].data == pattern(size, size));
        to_->inbox.clear();
    }

    void send_unexpected(size_t size, uint32_t flags)
    {
        Send &send = sends_.emplace_back(ep_, 1, pattern(size, 1), flags);
        await([&] { return send.status < 0 || probe(to_, {nullptr, 1, exact}) == 0; });
        if (send.status < 0)
            must(wait(send));
        Recv &recv = receives_.emplace_back(to_, weft_tag_filter_t{nullptr, 1, exact}, size);
        must(wait(recv));
        must(wait(send));
        EXPECT_TRUE(recv.data == send.data);
    }

    void use_region(Origin origin)
    {
        Region region(*to_, nullptr, 20000, origin);
        Bytes data(region.length);
        uint64_t old;
        must(weft_rkey_unpack(ep_, region.key().data(), region.key().size(), &region.rkey));
        must(put(ep_, pattern(region.length, 2), region.address, region.rkey));
        must(weft_ep_fence(ep_));
        must(fetch(ep_, {WEFT_ATOMIC_OR, 8, 0, 0}, &old, region.address, region.rkey));
        must(get(ep_, data, region.address, region.rkey));
        EXPECT_TRUE(data == pattern(region.length, 2));
    }

public:
    void run(const Path &path)
    {
        Settings settings = {"WEFT_PEER_TIMEOUT=3s", "WEFT_RNDV_MIN=50k", "WEFT_RC_RX_BUFFERS=16",
                             "WEFT_RC_TX_BUFFERS=8"};
        from_ = &a_.emplace(path.from.settings(settings));
        to_ = path.loopback ? from_ : &b_.emplace(path.to.settings(settings));
        must(weft_worker_fd(to_->worker));
        ep_ = from_->connect(*to_);
        for (size_t size : {8, 40000, 60000})
            send_active(size);
        send_unexpected(8, WEFT_SYNC);
        send_unexpected(20000, 0);
        send_unexpected(70000, 0);
        for (Origin origin : origins)
            use_region(origin);
        query(ep_);
        Op op;
        must(wait(op.started(weft_worker_flush(from_->worker, &op))));
        must(close_and_wait(ep_));
    }
};

} // namespace

TEST_P(EachTransport, AShortageAtAnyStepIsAnErrorOrADetourAndLeaksNothing)
{
    LogCapture log;
    destroy_a();
    destroy_b();
    Job().run(GetParam());
    size_t descriptors = footprint().descriptors;
    long errors = 0, nth = 0;
    for (scarcity_result_t result = {"", 0, 0}; result.failed && !HasFailure();) {
        std::string error;
        scarcity_begin(++nth);
        try {
            Job().run(GetParam());
        } catch (const std::runtime_error &thrown) {
            error = thrown.what();
            errors++;
            EXPECT_GT(error.size(), 15U) << error;
        }
        result = scarcity_end();
        SCOPED_TRACE("call " + std::to_string(nth) + ", " +
                     (result.failed ? result.failed : "none") + ": " + error);
        EXPECT_TRUE(result.failed || error.empty());
        EXPECT_EQ(result.blocks, 0U);
        EXPECT_EQ(result.mapped_bytes, 0);
        EXPECT_EQ(footprint().descriptors, descriptors);
    }
    EXPECT_GT(errors, nth / 2);
}
