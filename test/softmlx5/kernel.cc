// What the kernel does for a verbs user: state checks, processes, threads, and the RDMA CM.
#include "fixture.h"

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <thread>

namespace
{

using Kernel = Pair;

TEST_F(Kernel, RefusesAWrongTransition)
{
    ibv_qp *qp = a.qp();
    ibv_qp_attr attr = {};
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;

    attr.port_num = 1;
    attr.qp_state = IBV_QPS_RTR;
    EXPECT_EQ(ibv_modify_qp(qp, &attr, mask), EINVAL);
    attr.qp_state = IBV_QPS_INIT;
    EXPECT_EQ(ibv_modify_qp(qp, &attr, mask & ~IBV_QP_PORT), EINVAL);
    EXPECT_EQ(ibv_modify_qp(qp, &attr, mask | IBV_QP_QKEY), EINVAL);
    attr.port_num = 2;
    EXPECT_EQ(ibv_modify_qp(qp, &attr, mask), EINVAL);
    EXPECT_EQ(state_of(qp), IBV_QPS_RESET);
}

TEST_F(Kernel, KeepsWhatIsInUse)
{
    a.qp();
    EXPECT_EQ(ibv_dealloc_pd(a.pd), EBUSY);
    EXPECT_EQ(ibv_destroy_cq(a.cq), EBUSY);
}

TEST_F(Kernel, LetsAResetQpConnectAgain)
{
    join();
    for (int round = 0; round < 2; round++) {
        post_receive(qb, {b.sge(8)});
        EXPECT_EQ(outcome(request(IBV_WR_SEND), {a.sge(8)}), IBV_WC_SUCCESS);
        set_state(qa, IBV_QPS_RESET);
        set_state(qb, IBV_QPS_RESET);
        join(qa, qb);
    }
}

TEST_F(Kernel, DestroysWhatAKilledProcessLeaves)
{
    int64_t abandoned = counter("abandoned");

    qa = a.qp();
    {
        Child child([&](const Child::Stay &stay) {
            Node node;
            ibv_qp *qp = node.qp();

            connect(qp, node.address(), qa->qp_num);
            stay(qp->qp_num);
        });
        connect(qa, a.address(), child.answer);
        EXPECT_EQ(outcome(request(IBV_WR_RDMA_WRITE), {}), IBV_WC_SUCCESS);
        EXPECT_EQ(counter("qps"), 2);
    }
    EXPECT_EQ(counter("qps"), 1);
    EXPECT_EQ(counter("abandoned") - abandoned, 4); // its QP, CQ, MR and PD
    EXPECT_EQ(outcome(request(IBV_WR_RDMA_WRITE), {}), IBV_WC_RETRY_EXC_ERR);
}

// More QPs than libmlx5 has registers, so that doorbells hide each other.
TEST_F(Kernel, LosesNoDoorbellAmongThreads)
{
    constexpr int kThreads = 3, kQps = 12, kRounds = 200;
    std::vector<ibv_qp *> qps[kThreads];
    std::vector<std::thread> threads;

    for (auto &own : qps) {
        a.cq = a.own(ibv_create_cq(a.context, 63, nullptr, nullptr, 0), ibv_destroy_cq);
        for (int i = 0; i < kQps; i++) {
            join();
            own.push_back(qa);
        }
    }
    for (auto &own : qps)
        threads.emplace_back([&] {
            ibv_wc wc;

            for (int round = 0; round < kRounds; round++) {
                for (ibv_qp *qp : own)
                    post(qp, request(IBV_WR_ATOMIC_FETCH_AND_ADD, &b), {a.sge(8)});
                for (ibv_qp *qp : own)
                    await([&] { return ibv_poll_cq(qp->send_cq, 1, &wc) == 1; });
            }
        });
    for (std::thread &thread : threads)
        thread.join();
    EXPECT_EQ(b.word(), uint64_t{kThreads} * kQps * kRounds);
}

class Cm : public Model
{
    rdma_event_channel *channel_ = made(rdma_create_event_channel());

protected:
    rdma_cm_id *id = nullptr;

    // Returns 0 or an errno.
    int bind(const char *ip)
    {
        addrinfo hints = {}, *address;

        hints.ai_flags = AI_NUMERICHOST;
        if ((id && rdma_destroy_id(id)) || rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP) ||
            getaddrinfo(ip, nullptr, &hints, &address))
            throw std::runtime_error("cannot make an ID");
        int error = rdma_bind_addr(id, address->ai_addr) ? errno : 0;
        freeaddrinfo(address);
        return error;
    }

    ~Cm() override
    {
        if (id)
            rdma_destroy_id(id);
        rdma_destroy_event_channel(channel_);
    }
};

TEST_F(Cm, FindsTheCardPortAndGidOfAnAddress)
{
    const std::tuple<const char *, const char *, int> cases[] = {{"127.0.0.1", "mlx5_0", 0},
                                                                 {"::1", "mlx5_0", 0},
                                                                 {"10.1.2.3", "mlx5_1", 3},
                                                                 {"fd00::5", "mlx5_1", 5}};

    for (auto [ip, name, gid_index] : cases) {
        ibv_gid gid;

        ASSERT_EQ(bind(ip), 0) << ip;
        EXPECT_STREQ(ibv_get_device_name(id->verbs->device), name);
        ASSERT_EQ(ibv_query_gid(id->verbs, id->port_num, gid_index, &gid), 0);
        EXPECT_EQ(memcmp(&gid, &id->route.addr.addr.ibaddr.sgid, sizeof(gid)), 0) << ip;
    }
}

TEST_F(Cm, TellsWhyAnAddressHasNoCard)
{
    EXPECT_EQ(bind("127.9.9.9"), ENODEV);
    EXPECT_EQ(bind("203.0.113.1"), EADDRNOTAVAIL);
    ASSERT_EQ(bind("0.0.0.0"), 0);
    EXPECT_EQ(id->verbs, nullptr);
}

} // namespace
