// Sends and receives on RC and UD, their errors, and their events.
#include "fixture.h"

namespace
{

using Messages = Pair;

TEST_F(Messages, ArriveWholeAtEachSize)
{
    join();
    for (uint32_t size : {1, 32, 33, 1024, 1025, 8193, 131073, 300000}) {
        a.fill(size, size);
        b.bytes[size] = 0xff;
        post_receive(qb, {b.sge(7), b.sge(kBufferSize - 7, 7)}, size);
        EXPECT_EQ(
            outcome(request(IBV_WR_SEND), {a.sge(size / 2), a.sge(size - size / 2, size / 2)}),
            IBV_WC_SUCCESS);
        ibv_wc wc = b.poll();
        EXPECT_EQ(wc.wr_id, size);
        EXPECT_EQ(wc.byte_len, size);
        EXPECT_EQ(memcmp(a.bytes, b.bytes, size), 0) << size;
        EXPECT_EQ(b.bytes[size], 0xff);
    }
}

TEST_F(Messages, CarryImmediateDataWithoutBytes)
{
    ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM);

    join();
    wr.imm_data = htobe32(0x01020304);
    post_receive(qb, {});
    EXPECT_EQ(outcome(wr, {}), IBV_WC_SUCCESS);
    ibv_wc wc = b.poll();
    EXPECT_TRUE(wc.wc_flags & IBV_WC_WITH_IMM);
    EXPECT_EQ(be32toh(wc.imm_data), 0x01020304U);
    EXPECT_EQ(wc.byte_len, 0U);
}

TEST_F(Messages, InlineDataWrapsRoundTheRing)
{
    ibv_send_wr wr = request(IBV_WR_SEND);

    join();
    wr.send_flags |= IBV_SEND_INLINE;
    for (uint32_t i = 0; i < 600; i++) {
        uint32_t size = 1 + i * 7 % 200;

        a.fill(size, i);
        post_receive(qb, {b.sge(size)});
        ASSERT_EQ(outcome(wr, {a.sge(size)}), IBV_WC_SUCCESS);
        ASSERT_EQ(b.poll().byte_len, size);
        ASSERT_EQ(memcmp(a.bytes, b.bytes, size), 0) << i;
    }
}

TEST_F(Messages, SmallOnesTravelInTheCompletion)
{
    for (uint16_t entry_size : {64, 128}) {
        ibv_cq_init_attr_ex attributes = {};
        mlx5dv_cq_init_attr driver = {MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, 0, 0, entry_size};

        attributes.cqe = 15;
        b.cq = b.own(ibv_cq_ex_to_cq(made(mlx5dv_create_cq(b.context, &attributes, &driver))),
                     ibv_destroy_cq);
        join();
        for (uint32_t size : {entry_size / 2, entry_size / 2 + 1}) {
            a.fill(size, size);
            b.word() = 0;
            post_receive(qb, {b.sge(100)});
            EXPECT_EQ(outcome(request(IBV_WR_SEND), {a.sge(size)}), IBV_WC_SUCCESS);
            EXPECT_EQ(b.word() == 0, size == entry_size / 2U);
            EXPECT_EQ(b.poll().byte_len, size);
            EXPECT_EQ(memcmp(a.bytes, b.bytes, size), 0);
        }
    }
}

TEST_F(Messages, AQpCanTalkToItselfThroughAThreadDomain)
{
    ibv_td_init_attr no_options = {};
    ibv_parent_domain_init_attr parent = {};

    parent.pd = a.pd;
    parent.td = a.own(ibv_alloc_td(a.context, &no_options), ibv_dealloc_td);
    a.pd = a.own(ibv_alloc_parent_domain(a.context, &parent), ibv_dealloc_pd);
    qa = a.qp();
    connect(qa, a.address(), qa->qp_num);
    a.word() = 42;
    post_receive(qa, {a.sge(100, 800)});
    send(100);
    EXPECT_EQ(a.poll().opcode, IBV_WC_RECV);
    EXPECT_EQ(a.poll().opcode, IBV_WC_SEND);
    EXPECT_EQ(a.word(100), 42U);
}

TEST_F(Messages, WaitForAReceive)
{
    int64_t waits = counter("rnr_waits");

    join();
    send(8);
    EXPECT_TRUE(a.idle());
    EXPECT_GT(counter("rnr_waits"), waits);
    post_receive(qb, {b.sge(8)});
    EXPECT_EQ(a.poll().status, IBV_WC_SUCCESS);
}

TEST_F(Messages, StopWaitingAfterTheirRnrRetries)
{
    int64_t waits = counter("rnr_waits");
    Link link;

    link.rnr_retry = 2;
    join(link);
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {}), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_EQ(counter("rnr_waits") - waits, 3);
}

TEST_F(Messages, ToAQpInErrorExhaustTheirRetries)
{
    int64_t retries = counter("retries");

    join();
    set_state(qb, IBV_QPS_ERR);
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {}), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(counter("retries") - retries, 7);
    EXPECT_EQ(state_of(qa), IBV_QPS_ERR);
}

TEST_F(Messages, WithTheWrongPsnNeverArrive)
{
    Link link;

    link.send_psn = 5;
    join(link);
    post_receive(qb, {});
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {}), IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(b.idle());
}

TEST_F(Messages, ToTheWrongLidNeverArrive)
{
    ibv_ah_attr elsewhere = Node(kLimited).address();

    qa = a.qp();
    qb = b.qp();
    connect(qa, elsewhere, qb->qp_num);
    connect(qb, a.address(), qa->qp_num);
    post_receive(qb, {});
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {}), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Messages, TooLongForTheReceiveFailBothSides)
{
    join();
    post_receive(qb, {b.sge(99)});
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {a.sge(100)}), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.poll().status, IBV_WC_LOC_LEN_ERR);
    EXPECT_EQ(state_of(qb), IBV_QPS_ERR);
}

TEST_F(Messages, NeedKeysOfTheirOwnDomain)
{
    join();
    post_receive(qb, {a.sge(100)});
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {a.sge(100)}), IBV_WC_REM_OP_ERR);
    EXPECT_EQ(b.poll().status, IBV_WC_LOC_PROT_ERR);
    join();
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {b.sge(100)}), IBV_WC_LOC_PROT_ERR);
    join();
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {a.sge(2, kBufferSize - 1)}), IBV_WC_LOC_PROT_ERR);
}

TEST_F(Messages, AreFlushedInTheErrorStateSignalledOrNot)
{
    ibv_send_wr quiet = request(IBV_WR_SEND);

    join();
    quiet.send_flags = 0;
    post(qa, quiet, {});
    post_receive(qa, {});
    set_state(qa, IBV_QPS_ERR);
    post(qa, quiet, {});
    post_receive(qa, {});
    for (int i = 0; i < 4; i++)
        EXPECT_EQ(a.poll().status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_TRUE(a.idle());
}

TEST_F(Messages, AnSrqWarnsOnceAtItsLimit)
{
    ibv_srq *srq = b.srq();
    ibv_srq_attr limit = {0, 0, 3};

    join(a.qp(), b.qp(b.qp_attributes(IBV_QPT_RC, srq)));
    for (int i = 0; i < 4; i++)
        post_receive(srq, b.sge(8), i);
    ASSERT_EQ(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT), 0);
    for (uint64_t i = 0; i < 4; i++) {
        send(8);
        EXPECT_EQ(b.poll().wr_id, i);
        EXPECT_EQ(counter("srq_posted"), static_cast<int64_t>(3 - i));
        ASSERT_EQ(readable(b.context->async_fd), i == 1);
        if (i == 1) {
            EXPECT_EQ(b.event().event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
        }
    }
}

TEST_F(Messages, AQpOnAnSrqReportsItsLastWqe)
{
    join(a.qp(), b.qp(b.qp_attributes(IBV_QPT_RC, b.srq())));
    set_state(qb, IBV_QPS_ERR);
    ibv_async_event event = b.event();
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
    EXPECT_EQ(event.element.qp, qb);
    set_state(qa, IBV_QPS_ERR);
    EXPECT_FALSE(readable(a.context->async_fd));
}

TEST_F(Messages, DestroyingAQpTakesBackItsUnreadEvent)
{
    ibv_qp_init_attr_ex attributes = a.qp_attributes(IBV_QPT_RC, a.srq());
    ibv_qp *qp = made(ibv_create_qp_ex(a.context, &attributes));

    connect(qp, a.address(), qp->qp_num);
    set_state(qp, IBV_QPS_ERR);
    EXPECT_TRUE(readable(a.context->async_fd));
    EXPECT_EQ(ibv_destroy_qp(qp), 0);
    EXPECT_FALSE(readable(a.context->async_fd));
}

// Returns whether the node's CQ has fired, and takes the event.
bool fired(const Node &node)
{
    ibv_cq *cq;
    void *context;

    settle();
    if (!readable(node.channel->fd) || ibv_get_cq_event(node.channel, &cq, &context))
        return false;
    ibv_ack_cq_events(cq, 1);
    return true;
}

TEST_F(Messages, ACqFiresOnceForEachArming)
{
    ibv_send_wr solicited = request(IBV_WR_SEND);

    join();
    solicited.send_flags |= IBV_SEND_SOLICITED;
    for (int i = 0; i < 4; i++)
        post_receive(qb, {});
    ibv_req_notify_cq(b.cq, 0);
    EXPECT_FALSE(fired(b));
    send(0);
    EXPECT_TRUE(fired(b));
    send(0);
    EXPECT_FALSE(fired(b));
    ibv_req_notify_cq(b.cq, 0);
    EXPECT_TRUE(fired(b)) << "completions were waiting";
    ibv_req_notify_cq(b.cq, 1);
    send(0);
    EXPECT_FALSE(fired(b));
    post(qa, solicited, {});
    EXPECT_TRUE(fired(b));
}

TEST_F(Messages, CqsThatAreArmedTogetherAllFire)
{
    std::vector<ibv_qp *> qps;

    for (int i = 0; i < 8; i++) {
        a.cq = a.own(ibv_create_cq(a.context, 7, nullptr, a.channel, 0), ibv_destroy_cq);
        join();
        qps.push_back(qa);
    }
    for (ibv_qp *qp : qps)
        ibv_req_notify_cq(qp->send_cq, 0);
    for (ibv_qp *qp : qps) {
        post(qp, request(IBV_WR_RDMA_WRITE), {});
        EXPECT_TRUE(fired(a));
    }
}

using Datagrams = Model;

ibv_send_wr datagram(Node &from, ibv_ah_attr address, const ibv_qp *to, uint32_t qkey = kQkey)
{
    ibv_send_wr wr = request(IBV_WR_SEND);

    wr.wr.ud = {from.own(ibv_create_ah(from.pd, &address), ibv_destroy_ah), to->qp_num, qkey};
    return wr;
}

TEST_F(Datagrams, CanBeAnsweredFromTheirHeaders)
{
    const std::pair<Card, uint8_t> routes[] = {
        {kInfiniBand, 0}, {kRoce, 0}, {kRoce, 1}, {kRoce, 3}, {kRoce, 5}};

    for (auto [card, gid_index] : routes) {
        Node a(card), b(card);
        ibv_qp *qa = a.ud_qp(), *qb = b.ud_qp();
        ibv_ah_attr back = {};

        SCOPED_TRACE(gid_index);
        a.fill(100, 1);
        post_receive(qb, {b.sge(140)});
        post(qa, datagram(a, b.address(gid_index), qb), {a.sge(100)});
        ibv_wc wc = b.poll();
        EXPECT_EQ(wc.byte_len, 140U);
        EXPECT_EQ(wc.src_qp, qa->qp_num);
        EXPECT_EQ(memcmp(b.bytes + 40, a.bytes, 100), 0);
        ASSERT_EQ(
            ibv_init_ah_from_wc(b.context, 1, &wc, reinterpret_cast<ibv_grh *>(b.bytes), &back), 0);
        EXPECT_EQ(back.grh.sgid_index, gid_index);
        EXPECT_EQ(a.poll().opcode, IBV_WC_SEND);
        post_receive(qa, {a.sge(40)});
        post(qb, datagram(b, back, qa), {});
        EXPECT_EQ(a.poll().opcode, IBV_WC_RECV);
    }
}

TEST_F(Datagrams, AreDroppedWithoutAWord)
{
    Node a, b;
    ibv_qp *qa = a.ud_qp(), *qb = b.ud_qp();
    int64_t dropped = counter("dropped_datagrams");

    post(qa, datagram(a, b.address(), qb), {});
    EXPECT_EQ(a.poll().status, IBV_WC_SUCCESS) << "no receive";
    post_receive(qb, {b.sge(40)});
    post(qa, datagram(a, b.address(), qb, kQkey + 1), {});
    inject("drop-datagrams=1");
    post(qa, datagram(a, b.address(), qb), {});
    EXPECT_TRUE(b.idle());
    EXPECT_EQ(counter("dropped_datagrams") - dropped, 3);
    post(qa, datagram(a, b.address(), qb), {});
    EXPECT_EQ(b.poll().status, IBV_WC_SUCCESS);
}

TEST_F(Datagrams, MustFitTheMtu)
{
    Node a(kRoce);
    ibv_qp *qp = a.ud_qp();

    post(qp, datagram(a, a.address(), qp), {a.sge(1025)});
    EXPECT_EQ(a.poll().status, IBV_WC_LOC_LEN_ERR);
    EXPECT_EQ(state_of(qp), IBV_QPS_SQE);
    EXPECT_EQ(counter("ahs"), 1);
}

} // namespace
