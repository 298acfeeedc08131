// Tagged sends and receives that own their buffers.
#pragma once

#include "fixtures.h"

constexpr uint64_t exact = UINT64_MAX;

struct Send : Op {
    Bytes data;

    Send(weft_ep_t *ep, uint64_t tag, Bytes bytes, uint32_t flags = 0, uint64_t user = 0)
        : data(std::move(bytes))
    {
        started(weft_tag_send(ep, tag, user, data.data(), data.size(), flags, this));
    }
};

struct Recv : Op {
    Bytes data;
    weft_tag_info_t info{};

    Recv(const Node *node, const weft_tag_filter_t &filter, size_t room) : data(room, 0xee)
    {
        started(weft_tag_recv(node->worker, &filter, data.data(), room, &info, this));
    }
};

inline int probe(const Node *node, const weft_tag_filter_t &filter, weft_tag_info_t *info = nullptr,
                 weft_msg_t **claim = nullptr)
{
    return weft_tag_probe(node->worker, &filter, info, claim);
}

inline bool arrives(const Node *node, uint64_t tag)
{
    return run_until([&] { return probe(node, {nullptr, tag, exact}) == 0; });
}
