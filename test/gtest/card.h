// What the tests of RDMA cards share.
#pragma once

#include <infiniband/verbs.h>

#include <utility>

#include "process.h"
#include "region.h"

// For a case that tells the card to fail, or reads its counters.
class ModelPath : public PathTest
{
protected:
    void SetUp() override
    {
        if (!model::present())
            GTEST_SKIP() << "a real card cannot be told to fail, or asked for these counters";
        PathTest::SetUp();
    }

    void TearDown() override
    {
        if (model::present())
            model::inject("clear");
    }
};

// How much one of the model's counters has grown.
struct Growth {
    std::string key;
    long start = model::stat(key);
    long operator()() const { return model::stat(key) - start; }
};

// The entry of a node's one usable transport.
inline weft_transport_info_t usable_transport(const Node &node, size_t *index = nullptr)
{
    auto info = sized<weft_transport_info_t>();
    size_t i = 0;
    while (weft_transport_query(node.context, i, &info) == 0 && !info.usable)
        i++;
    if (index)
        *index = i;
    return info;
}

struct Subscriber {
    weft_subscription_t *subscription = nullptr;
    std::vector<weft_event_t> events;
    std::function<void()> then;

    Subscriber(Node &node, weft_event_type_t type, uint64_t resource, uint32_t flags = 0)
    {
        auto params = sized<weft_event_params_t>();
        params.type = type;
        params.flags = flags;
        params.device = usable_transport(node).device;
        params.resource = resource;
        params.arg = this;
        params.handler = [](void *arg, const weft_event_t *event) {
            auto &self = *static_cast<Subscriber *>(arg);
            self.events.push_back(*event);
            if (self.then)
                self.then();
        };
        EXPECT_OK(weft_event_subscribe(node.worker, &params, &subscription));
    }

    ~Subscriber() { cancel(); }
    void cancel() { weft_event_cancel(std::exchange(subscription, nullptr)); }
    bool got(size_t count)
    {
        return run_until([&] { return events.size() >= count; });
    }
};
