// The set of address ranges, against a search of all of them.
#include <gtest/gtest.h>

#include <random>

extern "C" {
#include "base/spans.h"
}

TEST(Spans, FindsWhatASearchOfAllWould)
{
    std::mt19937 random(7);
    std::vector<weft_span_node_t> nodes(200);
    std::vector<bool> added(nodes.size());
    weft_span_node_t *set = nullptr;
    auto any_span = [&] {
        uintptr_t start = random() % 3000;
        return weft_span_t{start, start + 1 + random() % (random() % 20 ? 10 : 300)};
    };
    weft_span_filter_t is_even = [](const weft_span_node_t *node, const void *) {
        return node->span.start % 2 == 0;
    };
    for (int step = 0; step < 5000; step++) {
        size_t i = random() % nodes.size();
        added[i] ? weft_spans_remove(&set, &nodes[i]) : weft_spans_add(&set, &nodes[i], any_span());
        added[i] = !added[i];

        const weft_span_t span = any_span();
        const weft_span_node_t *overlapping = weft_spans_overlapping(set, span);
        const weft_span_node_t *covering = weft_spans_covering(set, span, is_even, nullptr);
        bool overlapped = false, covered = false;
        for (size_t j = 0; j < nodes.size(); j++) {
            const weft_span_t &own = nodes[j].span;
            bool overlaps = added[j] && own.start < span.end && span.start < own.end;
            bool covers =
                added[j] && own.start <= span.start && span.end <= own.end && own.start % 2 == 0;
            ASSERT_TRUE(overlaps || overlapping != &nodes[j]);
            ASSERT_TRUE(covers || covering != &nodes[j]);
            overlapped |= overlaps;
            covered |= covers;
        }
        ASSERT_EQ(overlapped, overlapping != nullptr);
        ASSERT_EQ(covered, covering != nullptr);
    }
}
