// Workers' names, which stand for their addresses.
#include "tags.h"

TEST_P(AnyPath, ANameServesAsAnAddress)
{
    restart({"WEFT_BACKGROUND=on"});
    ASSERT_OK(close_and_wait(ep));
    ep = a->connect(b->name());
    b->paused = a != b;
    ASSERT_OK(send_and_wait(ep, 0, pattern(8, 1)));
    b->paused = false;
    ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
    weft_ep_info_t info = query(ep);
    const auto *address = static_cast<const uint8_t *>(info.peer_address);
    EXPECT_EQ(Bytes(address, address + info.peer_address_length), b->address());
    EXPECT_EQ(info.transport, GetParam().from.name);
}

TEST_P(PointToPoint, TwoWhoUseEachOthersNamesShareOneConnection)
{
    ASSERT_OK(close_and_wait(ep));
    for (bool at_once : {false, true}) {
        weft_ep_t *forth = a->connect(b->name()), *back = b->connect(a->name());
        Send first(forth, 1, {});
        ASSERT_TRUE(at_once || arrives(b, 1));
        Send second(back, 2, {});
        Recv at_b(b, {back, 1, exact}, 0), at_a(a, {forth, 2, exact}, 0);
        for (Op *op : std::initializer_list<Op *>{&first, &second, &at_a, &at_b})
            ASSERT_OK(wait(*op));
        ASSERT_OK(close_and_wait(forth));
        ASSERT_OK(close_and_wait(back));
    }
}

TEST(Name, HasTheNumberOfItsAddress)
{
    Node one({"WEFT_TLS=shm"}), other({"WEFT_TLS=shm"});
    auto id_of = [](const Bytes &bytes) {
        uint64_t id = 0;
        EXPECT_OK(weft_address_id(bytes.data(), bytes.size(), &id));
        return id;
    };
    EXPECT_EQ(id_of(one.name()), id_of(one.address()));
    EXPECT_NE(id_of(one.name()), id_of(other.name()));
    uint64_t id;
    EXPECT_EQ(weft_address_id(one.name().data(), WEFT_NAME_LENGTH - 1, &id), -EINVAL);
}

TEST(Name, OfAWorkerThatHasEndedFailsItsFirstUse)
{
    Node node({"WEFT_TLS=shm"});
    Bytes name = Node({"WEFT_TLS=shm"}).name();
    weft_ep_t *ep = node.connect(name);
    EXPECT_HAS(query(ep).why, "before the peer's address has come");
    Send send(ep, 1, {});
    EXPECT_EQ(wait(send), -ECONNRESET);
    EXPECT_HAS(send.why, "the peer has ended");
}

TEST(Name, WithAWrongSecretLeadsNowhere)
{
    enum { TOKEN = 12, PROOF = 22 };
    Node node({"WEFT_TLS=shm"}), peer({"WEFT_TLS=shm"});
    for (size_t place : {TOKEN, PROOF}) {
        Bytes name = peer.name();
        name[place] ^= 1;
        weft_ep_t *ep = node.connect(name);
        EXPECT_EQ(send_and_wait(ep, 0, {}), -ECONNRESET);
        EXPECT_EQ(query(ep).peer_address, nullptr);
    }
    EXPECT_TRUE(peer.inbox.empty());
}
