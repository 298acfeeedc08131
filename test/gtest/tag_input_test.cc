// Segments of tagged messages that no sound peer sends.
#include "tags.h"

extern "C" {
#include "core/proto/eager.h"
#include "core/proto/rndv.h"
#include "core/proto/tag.h"
}

namespace
{

struct Segment {
    uint32_t id;
    std::vector<uint64_t> words;
};

} // namespace

TEST_P(PointToPoint, MalformedTaggedSegmentsEndTheEndpointAndItsOperations)
{
    const Segment partial = {WEFT_ID_TAG_FIRST, {1, 0, 16, 0, 7}};
    const std::vector<std::vector<Segment>> cases = {
        {{WEFT_ID_TAG, {}}},
        {{WEFT_ID_TAG_USER, {1}}},
        {{WEFT_ID_TAG_FIRST, {1, 0, 0}}},
        {{WEFT_ID_TAG_FIRST, {1, 0, 0, 0, 7}}},
        {{WEFT_ID_TAG_FIRST, {1, 0, WEFT_TAG_FIRST_CREDIT, 0}}},
        {{WEFT_ID_TAG_FIRST, {1, 0, UINT64_MAX, 0}}},
        {partial, partial},
        {partial, {WEFT_ID_EAGER_DATA, {7, 7}}},
        {{WEFT_ID_EAGER_DATA, {7}}},
        {{WEFT_ID_TAG_RTS, {1}}},
        {{WEFT_ID_TAG_RTS, {1, 0, 0, 8, 1}}, {WEFT_ID_RNDV_DATA, {7, 7}}},
        {{WEFT_ID_RNDV_DATA, {7}}},
        {{WEFT_ID_FIN, {99, 0}}},
        {{WEFT_ID_CTS, {1}}},
        {{WEFT_ID_CTS, {1, 0, 0}}},
        {{WEFT_ID_CTS, {2, (1 << 20) + 1, 0}}},
        {{WEFT_ID_EAGER_ABORT, {}}},
        {{WEFT_ID_RNDV_ABORT, {}}},
        {{WEFT_ID_TAG_CREDIT, {INT64_MAX, 0}}},
        {{WEFT_ID_TAG_CREDIT, {1}}},
    };
    for (size_t i = 0; i < cases.size(); i++) {
        SCOPED_TRACE("case " + std::to_string(i));
        restart({});
        weft_ep_t *from = establish();
        Send eager(from, 1, Bytes(8), WEFT_SYNC),
            long_one(from, 2, Bytes(1 << 20)); // request ids 1, 2
        Recv recv(b, {from, 1, exact}, 64);
        EXPECT_TRUE(arrives(a, 2));
        a->paused = true;
        for (const Segment &segment : cases[i])
            EXPECT_OK(ep->lane.send(ep->lane.link, segment.id, segment.words.data(),
                                    8 * segment.words.size(), 0));
        EXPECT_EQ(wait(recv), -EPROTO);
        EXPECT_EQ(wait(eager), -EPROTO);
        EXPECT_EQ(wait(long_one), -EPROTO);
    }
}
