// What the tests of RDMA cards share.
#pragma once

#include <infiniband/verbs.h>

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
