// Device events, for the queue pair of a connected endpoint and for a bare one.
#include <poll.h>

#include <thread>

#include "card.h"
#include "core/ep/ep.h"
#include "devx_qp.h"

namespace
{

// A queue pair that the application made on Weft's device, connected to itself.
struct BareQp {
    ibv_cq *cq;
    ibv_srq *srq;
    ibv_qp *qp;

    explicit BareQp(const Node &node)
        : BareQp(static_cast<ibv_pd *>(usable_transport(node).verbs_pd),
                 std::stoi(strchr(usable_transport(node).device, ':') + 1), &node.context->env)
    {
    }

    BareQp(ibv_pd *pd, uint8_t port, weft_env_t *env = nullptr)
    {
        ibv_srq_init_attr srq_attr = {nullptr, {8, 1, 0}};
        cq = ibv_create_cq(pd->context, 16, nullptr, nullptr, 0);
        srq = ibv_create_srq(pd, &srq_attr);
        ibv_qp_init_attr init = {nullptr, cq, cq, srq, {4, 0, 1, 0, 0}, IBV_QPT_RC, 0};
        qp = ibv_create_qp(pd, &init);
        if (!qp)
            throw std::runtime_error("no queue pair");
        // The kernel orders its making before its events, which ThreadSanitizer cannot see.
        if (env) {
            weft_async_lock(env);
            weft_async_unlock(env);
        }
        ibv_port_attr state;
        ibv_query_port(pd->context, port, &state);
        ibv_qp_attr attr{};
        attr.port_num = attr.ah_attr.port_num = port;
        attr.path_mtu = IBV_MTU_1024;
        attr.dest_qp_num = qp->qp_num;
        attr.ah_attr.dlid = state.lid;
        attr.ah_attr.is_global = attr.ah_attr.grh.hop_limit = 1;
        ibv_query_gid(pd->context, port, 0, &attr.ah_attr.grh.dgid);
        move(attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
        move(attr, IBV_QPS_RTR,
             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        move(attr, IBV_QPS_RTS,
             IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                 IBV_QP_MAX_QP_RD_ATOMIC);
    }

    ~BareQp()
    {
        EXPECT_EQ(ibv_destroy_qp(qp), 0); // it would block on an event that was not acknowledged
        ibv_destroy_srq(srq);
        ibv_destroy_cq(cq);
    }

    void move(ibv_qp_attr attr, ibv_qp_state state, int mask) const
    {
        attr.qp_state = state;
        EXPECT_EQ(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), 0) << state;
    }
};

// Asks the device itself, so that no fault of Weft's can make a case skip.
bool is_soft_roce_without_last_wqe(const Node &node)
{
    auto *context = static_cast<ibv_context *>(usable_transport(node).verbs_context);
    ibv_device_attr device{};
    if (ibv_query_device(context, &device) || device.vendor_id != 0xffffff)
        return false;
    ibv_context *own = ibv_open_device(context->device);
    ibv_pd *pd = ibv_alloc_pd(own);
    pollfd events = {own->async_fd, POLLIN, 0};
    bool silent;
    {
        BareQp bare(pd, 1);
        bare.move({}, IBV_QPS_ERR, 0);
        silent = poll(&events, 1, 1000) == 0;
    }
    ibv_dealloc_pd(pd);
    ibv_close_device(own);
    return silent;
}

// Runs a case on each kind of queue pair.
class LastWqe : public PathTest
{
protected:
    ibv_qp *qp = nullptr; // the bare one, if that is in turn
    uint32_t number = 0;

    void SetUp() override
    {
        PathTest::SetUp();
        if (is_soft_roce_without_last_wqe(*a))
            GTEST_SKIP() << "this kernel's Soft-RoCE does not send LAST_WQE_REACHED";
    }

    void on_each_qp(const std::function<void()> &body)
    {
        for (bool bare : {false, true}) {
            if (bare && confidential())
                break; // libmlx5 keeps a shared receive queue in private memory
            SCOPED_TRACE(bare ? "a bare queue pair" : "a connected pair");
            restart({});
            establish();
            auto own = bare ? std::make_unique<BareQp>(*a) : nullptr;
            qp = bare ? own->qp : nullptr;
            number = bare ? qp->qp_num : query(ep).qp_num;
            body();
        }
    }

    // Returns once the event thread has logged the event and raised it. It makes no progress.
    void stop_qp()
    {
        char line[64];
        snprintf(line, sizeof(line), "QP 0x%x: LAST_WQE_REACHED", number);
        LogCapture log(WEFT_LOG_DEBUG);
        ibv_qp_attr attr{};
        attr.qp_state = IBV_QPS_ERR;
        ASSERT_EQ(qp ? ibv_modify_qp(qp, &attr, IBV_QP_STATE) : move_to_error(ep->lane.link), 0);
        ASSERT_TRUE(sleep_until([&] { return log.has(line); })) << log.text();
        weft_async_lock(&a->context->env); // which that thread holds until it has done both
        weft_async_unlock(&a->context->env);
    }

    Subscriber subscribe() { return {*a, WEFT_EVENT_LAST_WQE_REACHED, number}; }
};

// Those whose endpoints have a queue pair of their own on a shared receive queue.
std::vector<Path> rc_paths()
{
    std::vector<Path> paths;
    for (const Path &path : point_to_point_paths(WEFT_CAP_EVENTS))
        if (path.from.name == path.to.name && path.from.name.rfind("rc_", 0) == 0)
            paths.push_back(path);
    return paths;
}

} // namespace

INSTANTIATE_TEST_SUITE_P(, LastWqe, testing::ValuesIn(rc_paths()), path_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(LastWqe);

TEST_P(LastWqe, IsLoggedWithoutProgress)
{
    on_each_qp([&] { stop_qp(); });
}

TEST_P(LastWqe, RunsEachCallbackOnceInProgressWhetherItCameBeforeOrAfter)
{
    on_each_qp([&] {
        Subscriber early = subscribe(), second = subscribe();
        Subscriber other(*a, WEFT_EVENT_LAST_WQE_REACHED, number + 1000);
        stop_qp();
        Subscriber late = subscribe();
        std::this_thread::sleep_for(5ms);
        EXPECT_EQ(early.events.size() + second.events.size() + late.events.size(), 0U);
        EXPECT_TRUE(early.got(1) && second.got(1) && late.got(1));
        run_for(20ms);
        for (Subscriber *one : {&early, &second, &late}) {
            ASSERT_EQ(one->events.size(), 1U);
            EXPECT_EQ(one->events[0].type, WEFT_EVENT_LAST_WQE_REACHED);
            EXPECT_EQ(one->events[0].resource, number);
            EXPECT_EQ(GetParam().from.device.rfind(one->events[0].device, 0), 0U);
        }
        EXPECT_TRUE(other.events.empty());
    });
}

TEST_P(LastWqe, DoesNotReachAWaiterThatWasCancelledWhileQueued)
{
    on_each_qp([&] {
        Subscriber first = subscribe(), by_first = subscribe(), outside = subscribe(),
                   last = subscribe();
        first.then = [&] { by_first.cancel(); };
        stop_qp();
        outside.cancel();
        EXPECT_TRUE(last.got(1));
        EXPECT_EQ(first.events.size(), 1U);
        EXPECT_TRUE(by_first.events.empty() && outside.events.empty());
    });
}

TEST_P(LastWqe, ACallbackMayRemoveItselfAndCloseTheEndpoint)
{
    on_each_qp([&] {
        Subscriber one = subscribe();
        Op close;
        one.then = [&] {
            one.cancel();
            close.started(weft_ep_close(ep, WEFT_CLOSE_FORCE, &close));
        };
        stop_qp();
        EXPECT_OK(wait(close));
        EXPECT_EQ(one.events.size(), 1U);
    });
}

TEST_P(LastWqe, OnceForgottenIsNotReportedAgain)
{
    on_each_qp([&] {
        stop_qp();
        const weft_event_t event = {WEFT_EVENT_LAST_WQE_REACHED, GetParam().from.device.c_str(),
                                    number};
        ASSERT_OK(weft_event_forget(a->context, &event));
        Subscriber late = subscribe();
        run_for(10ms);
        EXPECT_TRUE(late.events.empty());
    });
}

TEST_P(CardPath, ClosingDoesNotWaitOutItsTimeout)
{
    restart({"WEFT_CLOSE_TIMEOUT=1h"});
    establish();
    EXPECT_OK(close_and_wait(ep));
}

TEST_P(CardPath, ASharedReceiveQueueThatRunsLowIsReported)
{
    if (confidential())
        GTEST_SKIP() << "ibv_create_srq cannot put a queue where a confidential card reaches it";
    BareQp bare(*a);
    Subscriber low(*a, WEFT_EVENT_SRQ_LIMIT, reinterpret_cast<uintptr_t>(bare.srq));
    ibv_recv_wr receive{}, *bad_receive;
    for (int i = 0; i < 2; i++)
        ASSERT_EQ(ibv_post_srq_recv(bare.srq, &receive, &bad_receive), 0);
    ibv_srq_attr limit = {0, 0, 2};
    ASSERT_EQ(ibv_modify_srq(bare.srq, &limit, IBV_SRQ_LIMIT), 0);
    ibv_send_wr send{}, *bad_send;
    send.opcode = IBV_WR_SEND;
    ASSERT_EQ(ibv_post_send(bare.qp, &send, &bad_send), 0);
    EXPECT_TRUE(low.got(1));
}

TEST_P(CardPath, ASubscriptionToAnUnknownDeviceListsTheKnown)
{
    auto params = sized<weft_event_params_t>();
    params.device = "mlx9_9";
    params.handler = [](void *, const weft_event_t *) {};
    weft_subscription_t *subscription;
    EXPECT_EQ(weft_event_subscribe(a->worker, &params, &subscription), -ENODEV);
    EXPECT_HAS(weft_last_error(), GetParam().from.device);
}

TEST_P(ModelPath, PortEventsRepeatInOrderAndReplaceEachOther)
{
    LogCapture log;
    Subscriber down(*a, WEFT_EVENT_PORT_DOWN, 1, WEFT_EVENT_REPEAT),
        once(*a, WEFT_EVENT_PORT_DOWN, 1);
    Subscriber up(*a, WEFT_EVENT_PORT_UP, WEFT_ANY_RESOURCE, WEFT_EVENT_REPEAT);
    Subscriber gid(*a, WEFT_EVENT_GID_CHANGE, 1);
    establish();
    for (const char *fault : {"port-down", "port-up", "port-down", "port-up", "gid-change"})
        model::inject(fault);
    EXPECT_TRUE(down.got(2) && up.got(2) && gid.got(1));
    EXPECT_EQ(once.events.size(), 1U);
    EXPECT_HAS(log.text(), "the port is down");
    Subscriber late_down(*a, WEFT_EVENT_PORT_DOWN, 1), late_up(*a, WEFT_EVENT_PORT_UP, 1);
    EXPECT_TRUE(late_up.got(1));
    EXPECT_TRUE(late_down.events.empty());
    establish(); // a port that came back in time has cost nothing
}

TEST_P(ModelPath, QueueErrorsReachTheirSubscribers)
{
    LogCapture log;
    auto bare = confidential() ? nullptr : std::make_unique<BareQp>(*a);
    weft_ep_t *spare = a->connect(*b);
    ASSERT_OK(send_and_wait(spare, 0, pattern(8, 1)));
    uint32_t number = bare ? bare->qp->qp_num : query(spare).qp_num;
    Subscriber qp_error(*a, WEFT_EVENT_QP_ERROR, number);
    Subscriber cq_error(*a, WEFT_EVENT_CQ_ERROR,
                        bare ? reinterpret_cast<uintptr_t>(bare->cq) : WEFT_ANY_RESOURCE);
    model::inject("qp-fatal=" + std::to_string(number));
    EXPECT_TRUE(qp_error.got(1));
    establish();
    model::inject("cq-error");
    EXPECT_TRUE(cq_error.got(1));
    ASSERT_TRUE(run_until([&] { return !a->failures.empty(); }));
    EXPECT_EQ(a->failures[0].status, -EIO) << a->failures[0].why;
}

TEST_P(ModelPath, AFatalEventFiresEveryWaiterAndFailsEveryOperation)
{
    LogCapture log;
    establish();
    Subscriber fatal(*a, WEFT_EVENT_DEVICE_FATAL, 0), other(*a, WEFT_EVENT_LAST_WQE_REACHED, 12345);
    fill();
    Bytes data = pattern(100000, 1);
    Op send;
    send.started(weft_am_send(ep, 0, data.data(), data.size(), 0, &send));
    model::inject("device-fatal");
    EXPECT_EQ(wait(send), -ENODEV) << send.why;
    EXPECT_HAS(send.why, "the card has failed");
    ASSERT_TRUE(fatal.got(1) && other.got(1));
    EXPECT_EQ(other.events[0].type, WEFT_EVENT_DEVICE_FATAL);
    Subscriber late(*a, WEFT_EVENT_PORT_UP, 1);
    EXPECT_TRUE(late.got(1));
    EXPECT_EQ(send_and_wait(a->connect(*b), 0, data), -ENODEV);
}
