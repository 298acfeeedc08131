// Cancelling operations of every kind, and their deadlines.
#include "region.h"
#include "tags.h"

TEST_P(PointToPoint, AQueuedSendIsCancelledAndTheOthersKeepTheirOrder)
{
    establish();
    uint64_t count = fill();
    Send before(ep, 1, Bytes(WEFT_MAX_INJECT)), doomed(ep, 2, {}), after(ep, 3, {});
    ASSERT_OK(weft_op_cancel(&doomed));
    EXPECT_EQ(weft_op_cancel(&doomed), -EBUSY);
    EXPECT_FALSE(doomed.finished);
    EXPECT_EQ(wait(doomed), -ECANCELED);
    b->paused = false;
    for (uint64_t tag : {1, 3}) {
        Recv recv(b, {nullptr, 0, 0}, WEFT_MAX_INJECT);
        ASSERT_OK(wait(recv));
        EXPECT_EQ(recv.info.tag, tag);
    }
    ASSERT_OK(wait(after));
    EXPECT_EQ(b->inbox.size(), count);
}

TEST_P(AnyPath, ASendThatNobodyHasTakenIsWithdrawn)
{
    for (size_t length : {8, 400000}) {
        Send send(ep, 1, pattern(length, 1), WEFT_SYNC);
        ASSERT_TRUE(arrives(b, 1));
        ASSERT_OK(flush(ep));
        ASSERT_EQ(weft_op_cancel(&send), WEFT_PENDING);
        EXPECT_EQ(wait(send), -ECANCELED);
        EXPECT_EQ(probe(b, {nullptr, 0, 0}), -ENOMSG);
    }
    EXPECT_OK(close_and_wait(ep));
}

TEST_P(EachTransport, ASendThatHasBeenClaimedIsNotWithdrawn)
{
    Send send(ep, 1, pattern(400000, 1));
    weft_msg_t *msg;
    ASSERT_TRUE(run_until([&] { return probe(b, {nullptr, 1, exact}, nullptr, &msg) == 0; }));
    ASSERT_EQ(weft_op_cancel(&send), WEFT_PENDING);
    ASSERT_OK(flush(ep));
    Bytes data(400000);
    iovec piece = {data.data(), data.size()};
    Op recv;
    ASSERT_OK(wait(recv.started(weft_msg_recv(msg, &piece, 1, &recv))));
    EXPECT_OK(wait(send));
    EXPECT_TRUE(data == send.data);
}

TEST_P(EachTransport, ADeadlineEndsAReceiveButNotOneThatIsInTime)
{
    Recv late(b, {nullptr, 1, exact}, 8), timely(b, {nullptr, 2, exact}, 8);
    late.arg = this;
    ASSERT_OK(weft_op_deadline(&late, UINT64_MAX));
    ASSERT_OK(weft_op_deadline(&late, 1000000));
    ASSERT_OK(weft_op_deadline(&timely, 100000000000));
    Send send(ep, 2, pattern(8, 1));
    EXPECT_EQ(wait(late), -ETIMEDOUT);
    EXPECT_HAS(late.why, "deadline");
    EXPECT_EQ(late.arg, this);
    EXPECT_OK(wait(timely));
    EXPECT_OK(wait(send));
    EXPECT_EQ(weft_op_deadline(&timely, 0), -EALREADY);
}

TEST_P(PointToPoint, AfterItsDeadlineASendsBufferIsFreeAndNoWrongByteArrives)
{
    restart({"WEFT_RNDV_MIN=off"});
    establish();
    Send send(ep, 1, pattern(400000, 1));
    ASSERT_TRUE(arrives(b, 1));
    b->paused = true;
    ASSERT_OK(weft_op_deadline(&send, 0));
    EXPECT_EQ(wait(send), -ETIMEDOUT);
    send.data = Bytes();
    Recv recv(b, {nullptr, 1, exact}, 400000);
    b->paused = false;
    EXPECT_EQ(wait(recv), -EIO);
    EXPECT_OK(send_and_wait(ep, 0, {}));
    EXPECT_OK(close_and_wait(ep));
}

TEST(Deadline, EndsAGetAndAFlushThatAwaitAPeerAndSparesTheEndpoint)
{
    Node a({"WEFT_TLS=tcp"}), b({"WEFT_TLS=tcp"});
    weft_ep_t *ep = a.connect(b);
    Region region(b, ep, 200000);
    ASSERT_OK(send_and_wait(ep, 0, {}));
    b.paused = true;
    Bytes data(region.length);
    Op got, flushed, all;
    got.started(weft_get(ep, data.data(), data.size(), region.address, region.rkey, 0, &got));
    flushed.started(weft_ep_flush(ep, &flushed));
    all.started(weft_worker_flush(a.worker, &all));
    EXPECT_EQ(weft_op_cancel(&got), -EBUSY);
    for (Op *op : {&all, &flushed, &got}) {
        ASSERT_OK(weft_op_deadline(op, 1000));
        EXPECT_EQ(wait(*op), -ETIMEDOUT);
    }
    b.paused = false;
    ASSERT_OK(flush(ep));
    EXPECT_TRUE(data == Bytes(region.length));
    ASSERT_OK(get(ep, data, region.address, region.rkey));
    EXPECT_TRUE(data == region.bytes());
}

TEST(Deadline, EndsTheEndpointOfABufferThatThePeerMayRead)
{
    Node a({"WEFT_TLS=shm", "WEFT_RNDV_MIN=64k"}), b({"WEFT_TLS=shm", "WEFT_RNDV_MIN=64k"});
    Send send(a.connect(b), 1, pattern(400000, 1));
    ASSERT_TRUE(arrives(&b, 1));
    b.paused = true;
    ASSERT_OK(weft_op_deadline(&send, 0));
    EXPECT_EQ(wait(send), -ETIMEDOUT);
    std::fill(send.data.begin(), send.data.end(), 0);
    Recv recv(&b, {nullptr, 1, exact}, 400000);
    b.paused = false;
    EXPECT_LT(wait(recv), 0);
}

TEST(Deadline, EndsACloseAndACallThatAreNotAnswered)
{
    Node a({"WEFT_TLS=tcp"}), b({"WEFT_TLS=tcp"});
    weft_ep_t *ep = a.connect(b);
    b.paused = true;
    Send first(ep, 1, {}), second(ep, 2, {});
    ASSERT_OK(weft_op_deadline(&first, 1000));
    EXPECT_EQ(wait(first), -ETIMEDOUT);
    Op closed;
    closed.started(weft_ep_close(ep, 0, &closed));
    ASSERT_OK(weft_op_deadline(&closed, 1000));
    EXPECT_EQ(wait(closed), -ETIMEDOUT);
    EXPECT_EQ(second.status, -ECANCELED);
}
