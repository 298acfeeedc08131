// What each injected fault does.
#include "fixture.h"

namespace
{

class Faults : public Pair
{
protected:
    ibv_wc_status ping() { return outcome(request(IBV_WR_RDMA_WRITE), {}); }
};

TEST_F(Faults, APortThatIsDownCarriesNothing)
{
    join();
    inject("port-down");
    EXPECT_EQ(a.event().event_type, IBV_EVENT_PORT_ERR);
    EXPECT_EQ(ping(), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Faults, ARetryBridgesAShortOutage)
{
    Link patient;

    patient.timeout = 18;
    join(patient);
    inject("port-down");
    post(qa, request(IBV_WR_RDMA_WRITE), {});
    EXPECT_TRUE(a.idle());
    inject("port-up");
    EXPECT_EQ(a.poll().status, IBV_WC_SUCCESS);
}

TEST_F(Faults, ADeadCardCompletesAndCreatesNothing)
{
    join();
    post_receive(qa, {});
    inject("device-fatal");
    EXPECT_EQ(a.event().event_type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(b.event().event_type, IBV_EVENT_DEVICE_FATAL);
    send(0);
    set_state(qa, IBV_QPS_ERR);
    EXPECT_TRUE(a.idle());
    EXPECT_EQ(ibv_alloc_pd(a.context), nullptr);
    EXPECT_EQ(errno, EIO);
}

TEST_F(Faults, ADeviceOptionKeepsAFaultToOneCard)
{
    Node other(kRoce);

    inject("gid-change --device mlx5_1 --inject port-down");
    EXPECT_EQ(a.event().event_type, IBV_EVENT_GID_CHANGE);
    EXPECT_FALSE(readable(a.context->async_fd));
    EXPECT_EQ(other.event().event_type, IBV_EVENT_GID_CHANGE);
    EXPECT_EQ(other.event().event_type, IBV_EVENT_PORT_ERR);
}

TEST_F(Faults, RetriesRunOutOnOneQp)
{
    join();
    inject("retry-exceeded=" + std::to_string(qb->qp_num));
    EXPECT_EQ(ping(), IBV_WC_SUCCESS);
    send(0);
    inject("retry-exceeded=" + std::to_string(qa->qp_num));
    EXPECT_EQ(a.poll().status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Faults, RetriesRunOutOnEveryQpUntilCleared)
{
    inject("retry-exceeded");
    for (int i = 0; i < 2; i++) {
        join();
        EXPECT_EQ(ping(), IBV_WC_RETRY_EXC_ERR);
    }
    inject("clear");
    join();
    EXPECT_EQ(ping(), IBV_WC_SUCCESS);
}

TEST_F(Faults, AReceiverIsNotReadySoManyTimes)
{
    int64_t waits = counter("rnr_waits");

    join();
    post_receive(qb, {});
    inject("rnr=5");
    EXPECT_EQ(outcome(request(IBV_WR_SEND), {}), IBV_WC_SUCCESS);
    EXPECT_EQ(counter("rnr_waits") - waits, 5);
}

TEST_F(Faults, TheLastWqeEventIsWithheld)
{
    join(a.qp(a.qp_attributes(IBV_QPT_RC, a.srq())), b.qp());
    inject("withhold-last-wqe");
    set_state(qa, IBV_QPS_ERR);
    inject("clear");
    EXPECT_FALSE(readable(a.context->async_fd));
}

TEST_F(Faults, LateCompletionsComeAfterTheirData)
{
    join();
    a.word() = 3;
    inject("late-completions=600000");
    post(qa, request(IBV_WR_RDMA_WRITE, &b), {a.sge(8)});
    EXPECT_TRUE(a.idle());
    EXPECT_EQ(b.word(), 3U);
    inject("clear");
    EXPECT_FALSE(a.idle());
    inject("late-completions=5");
    EXPECT_EQ(ping(), IBV_WC_SUCCESS);
}

TEST_F(Faults, TheLastWqeEventFollowsLateCompletions)
{
    ibv_srq *srq = b.srq();
    ibv_wc wc;

    join(a.qp(), b.qp(b.qp_attributes(IBV_QPT_RC, srq)));
    post_receive(srq, b.sge(8));
    inject("late-completions=50");
    send(8);
    set_state(qb, IBV_QPS_ERR);
    EXPECT_EQ(b.event().event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
    EXPECT_EQ(ibv_poll_cq(b.cq, 1, &wc), 1);
}

TEST_F(Faults, OnlyTheNthCreationFails)
{
    ibv_qp_init_attr_ex attributes = a.qp_attributes();
    int64_t failed = counter("failed_creates");

    inject("fail-create=4");
    a.srq();
    a.own(ibv_create_cq(a.context, 1, nullptr, a.channel, 0), ibv_destroy_cq);
    a.own(ibv_reg_mr(a.pd, a.bytes, 8, 0), ibv_dereg_mr);
    EXPECT_EQ(ibv_create_qp_ex(a.context, &attributes), nullptr);
    EXPECT_EQ(errno, ENOMEM);
    a.qp();
    EXPECT_EQ(counter("failed_creates") - failed, 1);
}

TEST_F(Faults, AFailedDatagramStopsBothSidesOfItsQp)
{
    ibv_qp *qp = a.ud_qp();
    ibv_ah_attr address = a.address();
    ibv_send_wr wr = request(IBV_WR_SEND);

    wr.wr.ud = {a.own(ibv_create_ah(a.pd, &address), ibv_destroy_ah), qp->qp_num, kQkey};
    inject("fail-datagrams=1");
    post(qp, wr, {});
    EXPECT_EQ(a.poll().status, IBV_WC_LOC_QP_OP_ERR);
    EXPECT_EQ(state_of(qp), IBV_QPS_ERR);
    post(a.ud_qp(), wr, {});
    EXPECT_EQ(a.poll().status, IBV_WC_SUCCESS);
}

TEST_F(Faults, WithoutArpOnlyRoceFindsNoPath)
{
    Node roce(kRoce);
    ibv_ah_attr address = roce.address(3);

    inject("no-arp");
    EXPECT_EQ(ibv_create_ah(roce.pd, &address), nullptr);
    EXPECT_EQ(errno, ETIMEDOUT);
    EXPECT_THROW(connect(roce.qp(), address, 1), std::system_error);
    join();
    EXPECT_EQ(ping(), IBV_WC_SUCCESS);
}

TEST_F(Faults, AFatalQpIsFlushed)
{
    join();
    post_receive(qa, {});
    inject("qp-fatal=" + std::to_string(qa->qp_num));
    ibv_async_event event = a.event();
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_FATAL);
    EXPECT_EQ(event.element.qp, qa);
    EXPECT_EQ(a.poll().status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(state_of(qb), IBV_QPS_RTS);
}

TEST_F(Faults, ABrokenCqTakesItsQpsWithIt)
{
    mlx5dv_cq cq = {};
    mlx5dv_obj objects = {};

    join();
    objects.cq = {a.cq, &cq};
    ASSERT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_CQ), 0);
    inject("cq-error=" + std::to_string(cq.cqn));
    EXPECT_EQ(a.event().element.cq, a.cq);
    EXPECT_EQ(a.event().element.qp, qa);
    EXPECT_EQ(state_of(qb), IBV_QPS_RTS);
    inject("cq-error");
    EXPECT_EQ(b.event().event_type, IBV_EVENT_CQ_ERR);
}

} // namespace
