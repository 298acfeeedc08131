// Atomics at the transport interface, where it is the card that refuses them.
#include "card.h"
#include "core/proto/rkey.h"
#include "devx_qp.h"

namespace
{

struct Completion : weft_tl_completion_t {
    bool finished = false;
};

// Posts one fetch-and-add past every check of the core, and returns the failure of the link.
Failure refusal(Node &node, weft_ep_t *ep, weft_tl_rma_t rma)
{
    const weft_atomic_t add = {WEFT_ATOMIC_ADD, 8, 1, 0};
    Completion completion{};
    completion.done = [](weft_tl_completion_t *self) {
        static_cast<Completion *>(self)->finished = true;
    };
    EXPECT_EQ(ep->lane.link->iface->ops->atomic(ep->lane.link, &rma, &add, &completion),
              WEFT_PENDING);
    if (!run_until([&] { return completion.finished && !node.failures.empty(); }))
        throw std::runtime_error("the card took a bad atomic");
    EXPECT_LT(completion.status, 0);
    return node.failures[0];
}

enum class Fault { qp_access, region_access, alignment, local_key, remote_key };

} // namespace

TEST_P(CardPath, TheCardReportsEachBadAtomicWithItsOwnError)
{
    if (!(GetParam().from.caps & WEFT_CAP_ATOMIC64))
        GTEST_SKIP() << "the card has no atomics";
    const std::tuple<Fault, int, const char *> cases[] = {
        {Fault::qp_access, -EOPNOTSUPP, "queue pair does not allow atomics"},
        {Fault::region_access, -EACCES, "region does not allow"},
        {Fault::alignment, -EINVAL, "misaligned"},
        {Fault::local_key, -EFAULT, "a local key is bad"},
        {Fault::remote_key, -ENOKEY, "refuses a remote key"},
    };
    for (auto [fault, status, words] : cases) {
        if (fault == Fault::qp_access && GetParam().to.name == "dc_mlx5")
            continue;                  // a target keeps the rights that it was made with
        restart({"WEFT_MAX_LANES=1"}); // so that the endpoint ends with the card's words
        weft_ep_t *back = establish();
        Region region(*b, ep, 32, reachable(),
                      fault == Fault::region_access ? uint32_t{WEFT_ACCESS_READ} : all_access);
        Bytes word(8);
        ASSERT_OK(get(ep, word, region.address, region.rkey)); // which attaches the key
        uint64_t old = 42;
        weft_tl_remote_t remote = region.rkey->remote;
        weft_tl_rma_t rma = {&old, 8, region.address, &remote, 0x5a5a00, 0};
        if (fault == Fault::qp_access) {
            ASSERT_EQ(forbid_atomics(back->lane.link), 0);
        }
        rma.address += fault == Fault::alignment ? 4 : 0;
        rma.flags = fault == Fault::local_key ? WEFT_TL_KEYED : 0;
        remote.rkey ^= fault == Fault::remote_key ? 0x5a5a00 : 0;
        Failure failure = refusal(*a, ep, rma);
        EXPECT_EQ(failure.status, status) << failure.why;
        EXPECT_HAS(failure.why, words);
        // A local key is needed only for the reply.
        EXPECT_TRUE(region.untouched() || fault == Fault::local_key) << words;
        EXPECT_EQ(old, 42U);
    }
}

TEST_P(CardPath, AtomicsThatTheCardHasAreDoneByItWithoutTheOwner)
{
    if (!(GetParam().from.caps & WEFT_CAP_ATOMIC64))
        GTEST_SKIP() << "the card has no atomics";
    establish();
    Region region(*b, ep, 8, reachable());
    bool all = GetParam().from.caps & GetParam().to.caps & WEFT_CAP_ATOMIC_ALL;
    long before = model::present() ? model::stat("atomics") : 0, count = 0;
    b->paused = true;
    for (uint32_t width : {4, 8}) {
        for (int op = WEFT_ATOMIC_ADD; op <= WEFT_ATOMIC_CAS; op++) {
            uint64_t old;
            if (!all && (width == 4 || (op != WEFT_ATOMIC_ADD && op != WEFT_ATOMIC_CAS)))
                continue;
            ASSERT_OK(
                fetch(ep, {weft_atomic_op_t(op), width, 1, 0}, &old, region.address, region.rkey));
            count++;
        }
    }
    if (model::present()) {
        EXPECT_EQ(model::stat("atomics") - before, count);
    }
}
