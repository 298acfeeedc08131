// Matching, against a model that simply searches lists; and with very many entries.
#include <list>
#include <random>

#include "tags.h"

namespace
{

bool takes(const weft_tag_filter_t &filter, const weft_tag_info_t &message)
{
    return !((filter.tag ^ message.tag) & filter.mask) &&
           (!filter.from || filter.from == message.from);
}

// So that many workers fit in one process's locked memory.
const Settings small = {"WEFT_RC_RX_BUFFERS=32", "WEFT_RC_TX_BUFFERS=16"};

// Three senders and one receiver. A message's `user` is its number, from 1 on.
class Trial
{
public:
    Trial(const Path &path, uint32_t seed) : receiver_(path.to.settings(small)), random_(seed)
    {
        for (int i = 0; i < 3; i++) {
            Node &sender = senders_.emplace_back(path.from.settings(small));
            eps_.push_back(sender.connect(receiver_));
            sources_.push_back(receiver_.connect(sender));
        }
    }

    // Phases that favour sends or receives make both queues long.
    void step(bool flood)
    {
        uint32_t choice = pick(10);
        if (choice < (flood ? 6U : 2U))
            send();
        else if (choice < 8)
            post();
        else if (choice < 9)
            peek();
        else
            cancel();
    }

    void check()
    {
        for (size_t i = 0; i < recvs_.size(); i++) {
            if (expected_[i] == waits) {
                EXPECT_FALSE(recvs_[i].finished) << "receive " << i;
            } else if (expected_[i] == cancelled) {
                EXPECT_EQ(wait(recvs_[i]), -ECANCELED);
            } else {
                ASSERT_OK(wait(recvs_[i]));
                ASSERT_EQ(recvs_[i].info.user, expected_[i]) << "receive " << i;
                const Bytes &sent = sends_[expected_[i] - 1].data;
                EXPECT_TRUE(std::equal(sent.begin(), sent.end(), recvs_[i].data.begin()));
            }
        }
    }

private:
    static constexpr uint64_t waits = 0, cancelled = UINT64_MAX;
    static constexpr size_t longest = 9000;

    // The operations outlast the nodes, which complete them as they end.
    std::deque<Send> sends_;
    std::deque<Recv> recvs_;
    Node receiver_;
    std::deque<Node> senders_;
    std::vector<weft_ep_t *> eps_, sources_;
    std::mt19937 random_;
    std::list<weft_tag_info_t> unexpected_;
    std::list<std::pair<weft_tag_filter_t, size_t>> posted_;
    std::vector<uint64_t> expected_; // for each receive

    uint32_t pick(size_t count) { return random_() % count; }
    uint64_t tag() { return uint64_t{pick(4)} << 62 | pick(16); }

    // There are more shapes than indexes.
    weft_tag_filter_t filter()
    {
        static const uint64_t masks[] = {exact, exact, exact, exact, ~1ULL, ~2ULL, 15, ~8ULL, 7};
        return {pick(2) ? sources_[pick(3)] : nullptr, tag(), pick(50) ? masks[pick(9)] : 0};
    }

    std::list<weft_tag_info_t>::iterator oldest(const weft_tag_filter_t &wanted)
    {
        return std::find_if(unexpected_.begin(), unexpected_.end(),
                            [&](auto &message) { return takes(wanted, message); });
    }

    // The active message that follows tells when it has arrived.
    void send()
    {
        uint32_t from = pick(3);
        weft_tag_info_t message = {sources_[from], tag(), sends_.size() + 1, pick(9) ? 8 : longest};
        sends_.emplace_back(eps_[from], message.tag, pattern(message.length, message.user),
                            pick(8) ? 0 : WEFT_SYNC, message.user);
        ASSERT_OK(inject(eps_[from], 0, nullptr, 0));
        ASSERT_TRUE(run_until([&] { return receiver_.inbox.size() == sends_.size(); }));
        auto match = std::find_if(posted_.begin(), posted_.end(),
                                  [&](auto &recv) { return takes(recv.first, message); });
        if (match == posted_.end()) {
            unexpected_.push_back(message);
        } else {
            expected_[match->second] = message.user;
            posted_.erase(match);
        }
    }

    void post()
    {
        weft_tag_filter_t wanted = filter();
        auto match = oldest(wanted);
        expected_.push_back(match == unexpected_.end() ? waits : match->user);
        if (match == unexpected_.end())
            posted_.emplace_back(wanted, recvs_.size());
        else
            unexpected_.erase(match);
        recvs_.emplace_back(&receiver_, wanted, longest);
    }

    void peek()
    {
        weft_tag_filter_t wanted = filter();
        auto match = oldest(wanted);
        weft_tag_info_t info{};
        weft_msg_t *claim = nullptr;
        ASSERT_EQ(probe(&receiver_, wanted, &info, pick(2) ? &claim : nullptr),
                  match == unexpected_.end() ? -ENOMSG : 0);
        EXPECT_EQ(info.user, match == unexpected_.end() ? 0 : match->user);
        if (claim)
            unexpected_.erase(match);
        weft_msg_release(claim);
    }

    void cancel()
    {
        if (posted_.empty())
            return;
        auto victim = std::next(posted_.begin(), pick(posted_.size()));
        EXPECT_OK(weft_op_cancel(&recvs_[victim->second]));
        expected_[victim->second] = cancelled;
        posted_.erase(victim);
    }
};

// A linear search would take 5 billion steps, and so far outlast the tests' patience.
constexpr uint64_t many = 100000;

uint64_t spread(uint64_t i)
{
    return i << 44; // hash tables find high bits hardest
}

void inject_tags(weft_ep_t *ep, bool backwards)
{
    for (uint64_t i = 0; i < many; i++) {
        uint64_t number = backwards ? many - 1 - i : i;
        ASSERT_TRUE(
            run_until([&] { return !weft_tag_inject(ep, spread(number), number, nullptr, 0, 0); }));
    }
}

} // namespace

TEST_P(PointToPoint, MatchingAgreesWithASimpleModel)
{
    for (uint32_t seed = 1; seed <= 2; seed++) {
        SCOPED_TRACE("seed " + std::to_string(seed));
        Trial trial(GetParam(), seed);
        for (uint32_t i = 0; i < 1200 && !HasFailure(); i++)
            trial.step(i / 300 % 2 == seed % 2);
        trial.check();
    }
}

TEST(Matching, FindsEachOfAHundredThousandUnexpectedMessages)
{
    Node node({"WEFT_TLS=self"});
    weft_ep_t *ep = node.connect(node);
    inject_tags(ep, false);
    ASSERT_TRUE(arrives(&node, spread(many - 1)));
    for (uint64_t i = many; i-- > 0;) {
        Recv recv(&node, {i % 2 ? ep : nullptr, spread(i), i % 3 ? exact : ~1ULL}, 0);
        ASSERT_OK(recv.status);
        ASSERT_EQ(recv.info.user, i);
    }
}

TEST(Matching, FindsEachOfAHundredThousandPostedReceives)
{
    std::deque<Recv> recvs;
    Node node({"WEFT_TLS=self"});
    weft_ep_t *ep = node.connect(node);
    for (uint64_t i = 0; i < many; i++)
        recvs.emplace_back(
            &node, weft_tag_filter_t{i % 2 ? ep : nullptr, spread(i), i % 3 ? exact : ~1ULL}, 0);
    inject_tags(ep, true);
    for (uint64_t i = 0; i < many; i++) {
        ASSERT_OK(wait(recvs[i]));
        ASSERT_EQ(recvs[i].info.user, i);
    }
}
