// Tagged messages: their protocols, probes, truncation and the bound on unexpected data.
#include <list>
#include <optional>

#include "core/proto/read_choice.h"
#include "core/proto/rkey.h"
#include "process.h"
#include "region.h"
#include "tags.h"

namespace
{

// On both sides of each change of protocol.
std::vector<size_t> sizes(size_t segment)
{
    return {0, 1, 8, 64, 65, 4096, 4097, segment - 32, segment + 1, 40000, 262144, 262145, 1500001};
}

constexpr size_t offered = 1 << 20; // no transport sends so much before it is matched

// Cuts a buffer into pieces of many lengths, some of them empty.
std::vector<iovec> pieces(Bytes &data, size_t step)
{
    std::vector<iovec> iov = {{nullptr, 0}};
    for (size_t at = 0, i = 0; at < data.size(); at += iov.back().iov_len, i++)
        iov.push_back({&data[at], std::min(i % 5 * step + i % 3, data.size() - at)});
    return iov;
}

} // namespace

TEST_P(AnyPath, TaggedMessagesOfEverySizeReachPostedReceives)
{
    weft_ep_t *from = establish();
    for (size_t size : sizes(segment())) {
        uint64_t tag = ~uint64_t{size}, user = size % 2 ? 0 : UINT64_MAX - size;
        Recv recv(b, {from, tag, exact}, size);
        Send send(ep, tag, pattern(size, size), 0, user);
        EXPECT_OK(wait(recv));
        EXPECT_OK(wait(send));
        EXPECT_TRUE(recv.data == send.data) << size;
        EXPECT_EQ(recv.calls, 1);
        EXPECT_EQ(std::tie(recv.info.from, recv.info.tag, recv.info.user, recv.info.length),
                  std::tie(from, tag, user, size));
    }
}

TEST_P(PointToPoint, OnlyShmSendsAReplyInShorterSegmentsThanAStream)
{
    weft_ep_t *from = establish();
    auto segments_of = [&](weft_ep_t *sender, Node *receiver, size_t size) {
        uint64_t before = query(sender).segments_sent;
        Recv recv(receiver, {nullptr, size, exact}, size);
        Send send(sender, size, pattern(size, size));
        EXPECT_OK(wait(recv));
        EXPECT_OK(wait(send));
        EXPECT_TRUE(recv.data == send.data) << size;
        return query(sender).segments_sent - before;
    };
    for (size_t size : {8191, 12289, 20000}) {
        segments_of(from, a, 8);
        uint64_t reply = segments_of(ep, b, size), next = segments_of(ep, b, size);
        if (GetParam().from.name == "shm") {
            EXPECT_GT(reply, next) << size;
        } else if (GetParam().from.name == "tcp") {
            EXPECT_EQ(reply, next) << size;
        }
    }
}

TEST_P(AnyPath, TaggedMessagesOfEverySizeWaitForLaterReceives)
{
    std::deque<Send> sends;
    for (size_t size : sizes(segment()))
        sends.emplace_back(ep, sends.size(), pattern(size, size));
    ASSERT_TRUE(arrives(b, sends.size() - 1));
    for (size_t i = sends.size(); i-- > 0;) {
        Recv recv(b, {nullptr, i, exact}, sends[i].data.size());
        EXPECT_OK(wait(recv));
        EXPECT_OK(wait(sends[i]));
        EXPECT_TRUE(recv.data == sends[i].data) << i;
    }
}

TEST_P(AnyPath, TaggedVectorsAreGatheredAndScattered)
{
    for (size_t size : sizes(segment())) {
        Bytes sent = pattern(size, 3), got(size);
        std::vector<iovec> from = pieces(sent, size / 90 + 1), to = pieces(got, size / 70 + 1);
        weft_tag_filter_t any = {nullptr, 0, 0};
        Op send, recv;
        recv.started(weft_tag_recvv(b->worker, &any, to.data(), to.size(), nullptr, &recv));
        send.started(weft_tag_sendv(ep, 1, 0, from.data(), from.size(), 0, &send));
        EXPECT_OK(wait(recv));
        EXPECT_OK(wait(send));
        EXPECT_TRUE(got == sent) << size;
    }
}

TEST_P(AnyPath, ATruncatedReceiveIsFilledAndToldTheTrueLength)
{
    for (size_t size : {size_t{9}, size_t{12000}, offered})
        for (size_t room : {size_t{0}, size - 1})
            for (bool early : {false, true}) {
                Send send(ep, 5, pattern(size, room));
                ASSERT_TRUE(!early || arrives(b, 5));
                Recv recv(b, {nullptr, 5, exact}, room);
                EXPECT_EQ(wait(recv), -EMSGSIZE);
                EXPECT_HAS(recv.why, std::to_string(size) + " bytes");
                EXPECT_EQ(recv.info.length, size);
                EXPECT_TRUE(std::equal(recv.data.begin(), recv.data.end(), send.data.begin()));
                EXPECT_OK(wait(send));
            }
}

TEST_P(AnyPath, ASynchronousSendWaitsForItsReceiveButAFlushDoesNot)
{
    for (size_t size : {size_t{0}, size_t{12000}, offered}) {
        Send send(ep, 7, pattern(size, 1), WEFT_SYNC);
        EXPECT_OK(flush(ep));
        EXPECT_TRUE(arrives(b, 7));
        run_for(5ms);
        EXPECT_FALSE(send.finished);
        Recv recv(b, {nullptr, 7, exact}, size);
        EXPECT_OK(wait(send));
        EXPECT_OK(wait(recv));
        EXPECT_TRUE(recv.data == send.data);
    }
}

TEST_P(AnyPath, AClaimedMessageIsHiddenFromOthersUntilReceivedOrReleased)
{
    for (size_t size : {size_t{8}, offered}) {
        Send first(ep, 1, pattern(size, 1), 0, 11), second(ep, 2, pattern(size, 2), WEFT_SYNC);
        weft_tag_info_t info{};
        weft_msg_t *kept = nullptr, *dropped = nullptr;
        EXPECT_TRUE(arrives(b, 2));
        EXPECT_OK(probe(b, {nullptr, 0, 0}, &info));
        EXPECT_OK(probe(b, {nullptr, 0, 0}, &info, &kept));
        EXPECT_EQ(std::tie(info.tag, info.user, info.length), std::make_tuple(1U, 11U, size));
        EXPECT_OK(probe(b, {nullptr, 0, 0}, &info, &dropped));
        EXPECT_EQ(info.tag, 2U);
        EXPECT_EQ(probe(b, {nullptr, 0, 0}), -ENOMSG);
        weft_msg_release(dropped);
        EXPECT_OK(wait(second));
        Bytes got(size);
        iovec iov = {got.data(), size};
        Op recv;
        EXPECT_OK(wait(recv.started(weft_msg_recv(kept, &iov, 1, &recv))));
        EXPECT_OK(wait(first));
        EXPECT_TRUE(got == first.data);
    }
}

TEST_P(AnyPath, OnlyAnUnmatchedReceiveCanBeCancelled)
{
    Recv cancelled(b, {nullptr, 1, exact}, 8), kept(b, {nullptr, 1, exact}, 8);
    EXPECT_OK(weft_op_cancel(&cancelled));
    EXPECT_FALSE(cancelled.finished) << "callbacks run only in progress";
    EXPECT_EQ(weft_op_cancel(&cancelled), -EBUSY);
    Send send(ep, 1, pattern(8, 1), WEFT_SYNC);
    EXPECT_EQ(wait(cancelled), -ECANCELED);
    EXPECT_OK(wait(kept));
    EXPECT_OK(wait(send));
    EXPECT_EQ(weft_op_cancel(&kept), -EBUSY);
}

TEST_P(PointToPoint, AWithdrawnReceiveIsTheCallersAtOnce)
{
    weft_tag_filter_t filter = {nullptr, 1, exact};
    auto op = std::make_unique<weft_op_t>();
    op->done = [](weft_op_t *, int) { ADD_FAILURE() << "its callback has run"; };
    ASSERT_EQ(weft_tag_recv(b->worker, &filter, nullptr, 0, nullptr, op.get()), WEFT_PENDING);
    ASSERT_OK(weft_op_deadline(op.get(), 0));
    Recv kept(b, filter, 8);
    EXPECT_OK(weft_tag_withdraw(op.get()));
    EXPECT_EQ(weft_tag_withdraw(op.get()), -EBUSY);
    op.reset();
    Send send(ep, 1, pattern(8, 1), WEFT_SYNC);
    EXPECT_EQ(weft_tag_withdraw(&send), -EBUSY);
    EXPECT_OK(wait(kept));
    EXPECT_OK(wait(send));
    EXPECT_EQ(weft_tag_withdraw(&kept), -EBUSY);
}

TEST_P(PointToPoint, AReceiveTakesOverAMessageThatIsStillArriving)
{
    restart({"WEFT_SHM_RING=32k", "WEFT_RC_WINDOW=4", "WEFT_RNDV_MIN=1t"});
    establish();
    Send send(ep, 1, pattern(60000, 1));
    a->paused = true;
    // Where the link took it all at once, this is an ordinary unexpected message.
    EXPECT_TRUE(arrives(b, 1));
    Recv recv(b, {nullptr, 1, exact}, 60000);
    a->paused = false;
    EXPECT_OK(wait(recv));
    EXPECT_OK(wait(send));
    EXPECT_TRUE(recv.data == send.data);
}

TEST_P(AnyPath, UnexpectedDataIsBoundedAndLaterSendsStillGetThrough)
{
    constexpr size_t limit = 256 << 10, first_credit = 64 << 10, size = 4000, count = 300;
    restart({"WEFT_TAG_MEMORY=256k"});
    std::deque<Send> sends;
    for (size_t i = 0; i < count; i++) {
        sends.emplace_back(ep, i, pattern(size, i));
        EXPECT_TRUE(arrives(b, i));
    }
    size_t buffered = 0;
    for (const Send &send : sends)
        buffered += send.finished ? size : 0;
    EXPECT_LE(buffered, limit + first_credit);
    EXPECT_GE(buffered, limit / 2);
    EXPECT_EQ(weft_tag_inject(ep, 0, 0, sends[0].data.data(), size, 0), -EAGAIN);
    for (size_t i = count; i-- > 0;) {
        Recv recv(b, {nullptr, i, exact}, size);
        EXPECT_OK(wait(recv));
        EXPECT_OK(wait(sends[i]));
        EXPECT_TRUE(recv.data == sends[i].data);
    }
    EXPECT_TRUE(
        run_until([&] { return weft_tag_inject(ep, 0, 0, sends[0].data.data(), size, 0) == 0; }));
}

TEST_P(AnyPath, ALongTaggedMessageIsReadInPlaceWhereTheTransportCan)
{
    restart({"WEFT_RNDV_MIN=64k"});
    Region probe(*b, ep, 8);
    ASSERT_OK(put(ep, pattern(8, 1), probe.address, probe.rkey));
    uint64_t before = query(ep).zcopy_bytes;
    Recv recv(b, {nullptr, 1, exact}, offered);
    Send send(ep, 1, pattern(offered, 1));
    EXPECT_OK(wait(recv));
    EXPECT_OK(wait(send));
    EXPECT_TRUE(recv.data == send.data);
    EXPECT_EQ(query(ep).zcopy_bytes - before, probe.rkey->way == WEFT_WAY_DIRECT ? offered : 0);
}

TEST_P(PointToPoint, CountersShowWhatWaitedAndArePrintedOnRequest)
{
    restart({"WEFT_STATS=1", "WEFT_RNDV_MIN=64k"});
    Send first(ep, 1, pattern(8, 1));
    ASSERT_OK(wait(first));
    Send second(ep, 2, pattern(offered, 2));
    ASSERT_TRUE(arrives(b, 2));
    Recv recv(b, {nullptr, 2, exact}, offered);
    ASSERT_OK(wait(recv));
    ASSERT_OK(wait(second));
    weft_ep_info_t here = query(ep), there = query(recv.info.from);
    EXPECT_EQ(here.offers_sent, 1U);
    EXPECT_GE(here.queued, 1U);
    EXPECT_EQ(there.offers_received, 1U);
    EXPECT_EQ(there.unexpected, 2U);
    EXPECT_HAS(here.protocol, ep->lane.device->rndv_min ? "read in place from 65536 B" : "copied");
    testing::internal::CaptureStderr();
    destroy_a();
    destroy_b();
    std::string printed = testing::internal::GetCapturedStderr();
    EXPECT_HAS(printed, "over " + GetParam().from.name + ": ");
    EXPECT_HAS(printed, "1 rendezvous sent, 0 received");
    EXPECT_HAS(printed, "2 messages unexpected");
}

TEST(ReadChoice, FollowsTheFasterWayAndKeepsTryingTheOther)
{
    weft_read_choice_t choice{};
    for (bool streaming_is_faster : {true, false, true}) {
        int streamed = 0;
        for (int i = 0; i < 3 * WEFT_READ_PERIOD; i++) {
            bool streams = weft_read_streams(&choice, offered);
            weft_read_note(&choice, streams, offered, streams == streaming_is_faster ? 500 : 900);
            streamed += streams && i >= 2 * WEFT_READ_PERIOD;
        }
        EXPECT_EQ(streamed,
                  streaming_is_faster ? WEFT_READ_PERIOD - WEFT_READ_TRIAL : int{WEFT_READ_TRIAL});
    }
}

TEST_P(AnyPath, ASeriesOfLongMessagesArrivesWholeWhicheverWayEachTakes)
{
    std::list<Send> sends;
    std::list<Recv> receives;
    for (uint64_t i = 0; i < uint64_t{3} * WEFT_READ_TRIAL; i++) {
        receives.emplace_back(b, weft_tag_filter_t{nullptr, 1, exact}, offered + i);
        sends.emplace_back(ep, 1, pattern(offered + i, i));
    }
    auto send = sends.begin();
    for (Recv &recv : receives) {
        EXPECT_OK(wait(recv));
        EXPECT_OK(wait(*send));
        EXPECT_TRUE(recv.data == send++->data);
    }
}

TEST_P(PointToPoint, ASenderLooksForCreditBeforeItOffersAShortMessage)
{
    establish();
    std::list<Send> sends;
    std::list<Recv> receives;
    while (receives.size() < 16)
        receives.emplace_back(b, weft_tag_filter_t{nullptr, 1, exact}, 4096);
    a->paused = true;
    while (sends.size() < 15) // all that the first credit pays for
        sends.emplace_back(ep, 1, pattern(4096, 1));
    const bool local = !(GetParam().from.caps & WEFT_CAP_HOSTS);
    ASSERT_TRUE(run_until([&] { return !local || std::next(receives.begin(), 14)->finished; }));
    run_for(50ms);
    sends.emplace_back(ep, 1, pattern(4096, 1));
    a->paused = false;
    for (Send &send : sends)
        EXPECT_OK(wait(send));
    for (Recv &recv : receives)
        EXPECT_OK(wait(recv));
    if (local) { // elsewhere the credit may still be on its way
        EXPECT_EQ(query(ep).offers_sent, 0U);
    }
}

TEST(SharedMemory, APollEndsWithTheLastReceiveSoThatNoMessageIsCopiedTwice)
{
    Node a({"WEFT_TLS=shm"}), b({"WEFT_TLS=shm"});
    weft_ep_t *ep = a.connect(b), *from = nullptr;
    ASSERT_OK(send_and_wait(ep, 0, {}));
    ASSERT_TRUE(run_until([&] { return !b.inbox.empty(); }));
    for (int i = 0; i < 100; i++)
        ASSERT_OK(weft_tag_inject(ep, 1, 0, "x", 1, 0));
    for (int i = 0; i < 100; i++) {
        Recv recv(&b, {nullptr, 1, exact}, 1);
        ASSERT_OK(wait(recv));
        from = recv.info.from;
    }
    EXPECT_EQ(query(from).unexpected, 0U);
}

TEST_P(AnyPath, BadTaggedCallsAreRefused)
{
    Bytes data(WEFT_MAX_INJECT + 1);
    weft_tag_filter_t any = {nullptr, 0, 0};
    weft_op_t silent{};
    Op op;
    EXPECT_EQ(weft_tag_inject(ep, 0, 0, data.data(), data.size(), 0), -EMSGSIZE);
    EXPECT_EQ(weft_tag_inject(ep, 0, 0, nullptr, 0, WEFT_SYNC), -EINVAL);
    EXPECT_EQ(weft_tag_send(ep, 0, 0, nullptr, 0, 1U << 9, &op), -EINVAL);
    EXPECT_EQ(weft_tag_recv(b->worker, &any, nullptr, 0, nullptr, &silent), -EINVAL);
    EXPECT_EQ(weft_msg_recv(nullptr, nullptr, 0, &op), -EINVAL);
    Node other(GetParam().to.settings());
    EXPECT_EQ(Recv(&other, {ep, 0, 0}, 0).status, -EINVAL);
    EXPECT_HAS(weft_last_error(), "another worker");
}

// ---- Endings ----

TEST_P(PointToPoint, ReceivesFromAnEndedSourceFailButItsMessagesStay)
{
    weft_ep_t *from = b->connect(*a);
    Send early(ep, 1, pattern(100, 1));
    EXPECT_OK(wait(early));
    Recv directed(b, {from, 2, exact}, 8), any(b, {nullptr, 2, exact}, 8);
    EXPECT_OK(close_and_wait(ep));
    EXPECT_EQ(wait(directed), -ESHUTDOWN);
    EXPECT_HAS(directed.why, "closed its endpoint");
    EXPECT_FALSE(any.finished);
    EXPECT_EQ(Recv(b, {from, 2, exact}, 8).status, -ESHUTDOWN);
    EXPECT_EQ(probe(b, {from, 2, exact}), -ESHUTDOWN);
    EXPECT_TRUE(Recv(b, {from, 1, exact}, 100).data == early.data);
    destroy_b();
    EXPECT_EQ(any.status, -ECANCELED);
}

TEST_P(PointToPoint, AMessageOutlivesItsEndpointAndAnOfferFails)
{
    establish();
    Send eager(ep, 1, pattern(100, 1)), offer(ep, 2, pattern(offered, 2));
    EXPECT_TRUE(arrives(b, 2));
    destroy_a();
    EXPECT_EQ(offer.status, -ECANCELED);
    EXPECT_TRUE(run_until([&] { return !b->failures.empty(); }));
    Recv first(b, {nullptr, 0, 0}, 100), second(b, {nullptr, 0, 0}, offered);
    EXPECT_OK(first.status);
    EXPECT_EQ(first.info.from, nullptr);
    EXPECT_TRUE(first.data == eager.data);
    EXPECT_EQ(second.status, -ECONNRESET);
    EXPECT_EQ(second.info.tag, 2U);
}

TEST_P(PointToPoint, AnOrderlyCloseWaitsUntilItsSendsAreReceived)
{
    Send send(ep, 1, pattern(offered, 1));
    Op close;
    close.started(weft_ep_close(ep, 0, &close));
    EXPECT_TRUE(arrives(b, 1));
    run_for(10ms);
    EXPECT_FALSE(close.finished);
    Recv recv(b, {nullptr, 1, exact}, offered);
    EXPECT_OK(wait(recv));
    EXPECT_OK(wait(send));
    EXPECT_OK(wait(close));
    EXPECT_TRUE(recv.data == send.data);
}

TEST_P(PointToPoint, TwoSidesThatCloseOverUnreceivedSendsDoNotWaitForEachOther)
{
    weft_ep_t *back = establish();
    Send there(ep, 1, pattern(offered, 1)), here(back, 1, pattern(8, 2), WEFT_SYNC);
    Recv directed(a, {ep, 9, exact}, 8);
    EXPECT_TRUE(arrives(b, 1));
    Op close_a, close_b;
    close_a.started(weft_ep_close(ep, 0, &close_a));
    close_b.started(weft_ep_close(back, 0, &close_b));
    wait(close_a);
    wait(close_b);
    EXPECT_EQ(there.status, -ESHUTDOWN);
    EXPECT_EQ(here.status, -ESHUTDOWN);
    EXPECT_LT(directed.status, 0);
}

TEST_P(PointToPoint, EndingAtAnyStepCompletesEachTaggedOperationOnce)
{
    for (int steps = 0; steps < 12; steps++) {
        restart({"WEFT_SHM_RING=32k", "WEFT_CLOSE_TIMEOUT=20ms"});
        weft_ep_t *from = establish();
        std::deque<Send> sends;
        std::deque<Recv> recvs;
        for (size_t size : {offered, size_t{50000}, size_t{8}, offered + 1}) {
            recvs.emplace_back(b, weft_tag_filter_t{from, size, exact}, size);
            sends.emplace_back(ep, size, pattern(size, 1), WEFT_SYNC);
        }
        int left = steps / 2 * 2;
        run_until([&] { return left-- == 0; });
        steps % 2 ? destroy_a() : destroy_b();
        for (size_t i = 0; i < sends.size(); i++) {
            int sent = wait(sends[i]), received = wait(recvs[i]);
            EXPECT_EQ(sends[i].calls + recvs[i].calls, 2);
            EXPECT_TRUE(received < 0 || recvs[i].data == sends[i].data);
            EXPECT_LE(sent, 0);
        }
    }
}

TEST_P(PointToPoint, AReceiveOrAProbeThatNamesAnUnusedEndpointLearnsOfItsPeersDeath)
{
    for (bool probing : {false, true}) {
        restart({"WEFT_PEER_TIMEOUT=2s"});
        Peer peer(GetParam().to.settings());
        const weft_tag_filter_t filter = {a->connect(peer.address), 1, exact};
        std::optional<Recv> recv;
        if (!probing)
            recv.emplace(a, filter, 8);
        peer.kill();
        if (probing) {
            EXPECT_TRUE(run_until([&] { return probe(a, filter) != -ENOMSG; }));
        }
        EXPECT_LT(probing ? probe(a, filter) : wait(*recv), 0);
    }
}

// A second connection keeps alive whatever the two workers' connections share.
TEST_P(PointToPoint, NoMessageArrivesWithBytesFromAfterItsSendWasCancelled)
{
    for (size_t size : {size_t{20000}, size_t{200000}, 2 * offered}) {
        restart({"WEFT_CLOSE_TIMEOUT=50ms", "WEFT_RNDV_MIN=128k"});
        weft_ep_t *from = establish(), *second = a->connect(*b);
        ASSERT_OK(send_and_wait(second, 0, {}));
        ASSERT_TRUE(run_until([&] { return !b->inbox.empty(); }));
        const Bytes sent = pattern(size, 1);
        Recv recv(b, {from, 1, exact}, size);
        b->paused = true;
        Send tagged(ep, 1, sent);
        Bytes data = sent;
        Op active;
        active.started(weft_am_send(ep, 1, data.data(), size, 0, &active));
        run_for(5ms);
        close_and_wait(ep, WEFT_CLOSE_FORCE);
        ASSERT_TRUE(tagged.finished && active.finished);
        std::fill(tagged.data.begin(), tagged.data.end(), 0xb7);
        std::fill(data.begin(), data.end(), 0xb7);
        b->paused = false;
        EXPECT_TRUE(wait(recv) < 0 || recv.data == sent) << size;
        ASSERT_TRUE(run_until([&] { return !b->failures.empty(); }));
        EXPECT_TRUE(b->inbox.size() == 1 || b->inbox[1].data == sent) << size;
    }
}

TEST_P(PointToPoint, ASendOutlastsTheRegionsThatCoveredItsBuffer)
{
    weft_ep_t *from = establish();
    const Bytes sent = pattern(offered, 1);
    Bytes data = sent;
    auto params = sized<weft_mem_params_t>();
    params.address = data.data();
    params.length = data.size();
    params.access = WEFT_ACCESS_READ;
    weft_mem_t *regions[2];
    for (auto &region : regions)
        ASSERT_OK(weft_mem_register(a->context, &params, &region));
    Op send;
    send.started(weft_tag_send(ep, 1, 0, data.data(), data.size(), 0, &send));
    ASSERT_TRUE(arrives(b, 1));
    for (auto *region : regions)
        weft_mem_release(region);
    Recv recv(b, {from, 1, exact}, offered);
    EXPECT_OK(wait(recv));
    EXPECT_OK(wait(send));
    EXPECT_TRUE(recv.data == sent);
}

TEST_P(PointToPoint, AnInjectThatLacksCreditIsNotCalledWritableBeforeAnyProgress)
{
    restart({"WEFT_TAG_MEMORY=64k"});
    establish_and_settle();
    const Bytes data(WEFT_MAX_INJECT);
    for (int round = 0; round < 400; round++) {
        if (weft_tag_inject(ep, 1, 0, data.data(), data.size(), 0) == 0)
            continue;
        Op writable;
        if (writable.started(weft_ep_notify_writable(ep, &writable)).finished) {
            ASSERT_OK(weft_tag_inject(ep, 1, 0, data.data(), data.size(), 0));
        }
        ASSERT_OK(wait(writable));
    }
}

TEST_P(PointToPoint, ASynchronousMessageThatWasRefusedIsNotReceivedAsWell)
{
    weft_ep_t *from = establish();
    Send send(ep, 1, pattern(8, 1), WEFT_SYNC);
    ASSERT_TRUE(arrives(b, 1));
    ASSERT_OK(close_and_wait(from));
    EXPECT_EQ(wait(send), -ESHUTDOWN);
    Recv recv(b, {nullptr, 1, exact}, 8);
    EXPECT_EQ(wait(recv), -ECANCELED);
}

TEST_P(PointToPoint, AFlushAndACloseSucceedAfterThePeersCloseThoughARequestIsStillOpen)
{
    establish();
    Send first(ep, 1, pattern(8, 1), WEFT_SYNC), second(ep, 2, pattern(8, 2), WEFT_SYNC);
    ASSERT_TRUE(arrives(b, 2));
    Op flushing, closing;
    first.then = [&] {
        flushing.started(weft_ep_flush(ep, &flushing));
        closing.started(weft_ep_close(ep, 0, &closing));
    };
    destroy_b();
    EXPECT_OK(wait(flushing));
    EXPECT_OK(wait(closing));
}
