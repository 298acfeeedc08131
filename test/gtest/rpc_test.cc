// Active messages that have a header, and receivers that keep, fetch or refuse their data.
#include "fixtures.h"

namespace
{

constexpr uint32_t id = 20;

weft_transfer_t of_bytes(Bytes &bytes)
{
    auto transfer = sized<weft_transfer_t>();
    transfer.buffer.bytes = {bytes.data(), bytes.size()};
    return transfer;
}

Bytes bytes_at(const void *data, size_t length)
{
    return {static_cast<const uint8_t *>(data), static_cast<const uint8_t *>(data) + length};
}

struct Call : Op {
    Bytes header, data;

    Call(weft_ep_t *ep, size_t header_length, size_t length, uint32_t flags = 0)
        : header(pattern(header_length, length)), data(pattern(length, header_length))
    {
        weft_transfer_t transfer = of_bytes(data);
        transfer.flags = flags;
        transfer.header = header.empty() ? static_cast<const void *>("") : header.data();
        transfer.header_length = header_length;
        started(weft_am_send_ex(ep, id, &transfer, this));
    }
};

struct Fetch : Op {
    Bytes data;

    Fetch(weft_am_t *am, size_t room) : data(room)
    {
        weft_transfer_t transfer = of_bytes(data);
        started(weft_am_fetch(am, &transfer, this));
    }
};

// It keeps every message, unless `take` is set.
struct Receiver {
    std::deque<weft_am_t *> kept;
    std::function<void(weft_am_t *)> take;

    explicit Receiver(const Node *node)
    {
        auto run = [](void *arg, weft_am_t *am) {
            auto &self = *static_cast<Receiver *>(arg);
            EXPECT_EQ(
                (reinterpret_cast<uintptr_t>(am->header) | reinterpret_cast<uintptr_t>(am->data)) %
                    8,
                0U);
            if (self.take)
                self.take(am);
            else
                EXPECT_OK(weft_am_keep(am, &self.kept.emplace_back()));
        };
        EXPECT_OK(weft_am_receiver_set(node->worker, id, run, this));
    }

    weft_am_t *next()
    {
        if (!run_until([&] { return !kept.empty(); }))
            throw std::runtime_error("no message has come");
        weft_am_t *am = kept.front();
        kept.pop_front();
        return am;
    }
};

} // namespace

TEST_P(AnyPath, HeaderAndDataArriveApartAtEverySize)
{
    Receiver receiver(b);
    for (size_t header : {0, 5, +WEFT_MAX_HEADER}) {
        for (size_t length : {0, 9, 4096, 4097, 40000, 300001}) {
            for (uint32_t flags : {0, +WEFT_SYNC, +WEFT_EAGER}) {
                Call call(ep, header, length, flags);
                weft_am_t *am = receiver.next();
                ASSERT_NE(am->header, nullptr);
                ASSERT_EQ(bytes_at(am->header, am->header_length), call.header);
                ASSERT_EQ(am->length, length);
                if (flags || length <= 4096 || length > 65536) {
                    ASSERT_EQ(!am->data, flags ? flags == WEFT_SYNC : length > 4096) << length;
                }
                ASSERT_TRUE(!am->data || bytes_at(am->data, length) == call.data);
                Fetch fetch(am, length);
                ASSERT_OK(wait(fetch));
                ASSERT_OK(wait(call));
                ASSERT_TRUE(fetch.data == call.data) << header << ' ' << length << ' ' << flags;
            }
        }
    }
}

TEST_P(EachTransport, DataThatWaitsHoldsNothingUpAndIsFetchedInAnyOrder)
{
    Receiver receiver(b);
    Call first(ep, 1, 200000), second(ep, 2, 200000), third(ep, 3, 8);
    weft_am_t *ams[] = {receiver.next(), receiver.next(), receiver.next()};
    EXPECT_EQ(ams[2]->header_length, 3U);
    weft_am_release(ams[2]);
    Fetch later(ams[1], 200000);
    ASSERT_OK(wait(later));
    ASSERT_OK(wait(second));
    EXPECT_FALSE(first.finished);
    Fetch cut(ams[0], 1000);
    EXPECT_EQ(wait(cut), -EMSGSIZE);
    ASSERT_OK(wait(first));
    ASSERT_OK(wait(third));
    EXPECT_TRUE(later.data == second.data && cut.data == pattern(1000, 1));
}

TEST_P(EachTransport, AReceiverFetchesReleasesOrRefusesOnTheSpot)
{
    Receiver receiver(b);
    std::unique_ptr<Fetch> fetch;
    const std::pair<std::function<void(weft_am_t *)>, int> ways[] = {
        {weft_am_release, 0},
        {weft_am_refuse, -EREMOTEIO},
        {[](weft_am_t *) {}, -EREMOTEIO},
        {[&](weft_am_t *am) {
             fetch = std::make_unique<Fetch>(am, am->length);
             EXPECT_EQ(Fetch(am, 1).status, -EINVAL);
         },
         0},
    };
    for (const auto &[take, status] : ways) {
        receiver.take = take;
        Call call(ep, 4, 100000);
        EXPECT_EQ(wait(call), status);
    }
    ASSERT_OK(wait(*fetch));
    EXPECT_TRUE(fetch->data == pattern(100000, 4));
}

TEST_P(EachTransport, AReceiverTakesPlainMessagesButAHandlerNoHeader)
{
    Receiver receiver(b);
    for (size_t length : {0, 8, 300000}) {
        ASSERT_OK(send_and_wait(ep, id, pattern(length, 1)));
        weft_am_t *am = receiver.next();
        EXPECT_TRUE(!am->header && am->data &&
                    bytes_at(am->data, am->length) == pattern(length, 1));
        weft_am_release(am);
    }
    LogCapture log;
    ASSERT_OK(weft_am_handler_set(
        b->worker, id, [](void *, weft_ep_t *, const void *, size_t) { ADD_FAILURE(); }, nullptr));
    Call brief(ep, 1, 1), waiting(ep, 1, 1, WEFT_SYNC);
    EXPECT_EQ(wait(waiting), -EREMOTEIO);
    EXPECT_OK(wait(brief));
    EXPECT_HAS(log.text(), "call weft_am_receiver_set()");
}

TEST_P(PointToPoint, KeptMessagesOutliveTheirEndpoint)
{
    Receiver receiver(b);
    Call brief(ep, 1, 8), waiting(ep, 1, 100000), forgotten(ep, 1, 8);
    weft_am_t *whole = receiver.next(), *offered = receiver.next();
    receiver.next();
    ASSERT_OK(close_and_wait(whole->from));
    EXPECT_EQ(wait(waiting), -ESHUTDOWN);
    EXPECT_EQ(whole->from, nullptr);
    EXPECT_EQ(Fetch(whole, 8).data, brief.data);
    EXPECT_EQ(Fetch(offered, 8).status, -ECANCELED);
}

TEST_P(EachTransport, AKeptMessageCanBeWithdrawn)
{
    Receiver receiver(b);
    Call call(ep, 1, 100000);
    weft_am_t *am = receiver.next();
    EXPECT_EQ(weft_op_cancel(&call), WEFT_PENDING);
    EXPECT_EQ(wait(call), -ECANCELED);
    EXPECT_EQ(Fetch(am, 100000).status, -ECANCELED);
}

TEST_P(EachTransport, ABadHeaderOrFlagIsRefused)
{
    EXPECT_EQ(Call(ep, WEFT_MAX_HEADER + 1, 0).status, -EMSGSIZE);
    EXPECT_EQ(Call(ep, 1, 0, WEFT_SYNC | WEFT_EAGER).status, -EINVAL);
    Op op;
    EXPECT_EQ(weft_am_send(ep, id, nullptr, 0, WEFT_SYNC, &op), -EINVAL);
}
