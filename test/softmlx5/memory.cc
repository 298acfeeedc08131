// Registration, RDMA write and read, atomics and XRC.
#include "fixture.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <memory>

namespace
{

using Memory = Pair;

constexpr ibv_wr_opcode kRemoteOpcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                            IBV_WR_ATOMIC_FETCH_AND_ADD};

TEST_F(Memory, IsWrittenAndReadBack)
{
    constexpr uint32_t size = 200001;
    ibv_send_wr read = request(IBV_WR_RDMA_READ, &b, 3);

    join();
    a.fill(size, 9);
    read.send_flags |= IBV_SEND_FENCE;
    post(qa, request(IBV_WR_RDMA_WRITE, &b, 3), {a.sge(size)});
    post(qa, read, {a.sge(5, size), a.sge(size - 5, size + 5)});
    EXPECT_EQ(a.poll().opcode, IBV_WC_RDMA_WRITE);
    EXPECT_EQ(a.poll().byte_len, size);
    EXPECT_EQ(memcmp(a.bytes, b.bytes + 3, size), 0);
    EXPECT_EQ(memcmp(a.bytes, a.bytes + size, size), 0);
    EXPECT_TRUE(b.idle());
}

TEST_F(Memory, AWriteWithImmediateDataTakesAReceive)
{
    ibv_send_wr wr = request(IBV_WR_RDMA_WRITE_WITH_IMM, &b);

    join();
    wr.imm_data = 77;
    a.word() = 5;
    post_receive(qb, {});
    post(qa, wr, {a.sge(8)});
    ibv_wc wc = b.poll();
    EXPECT_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(wc.imm_data, 77U);
    EXPECT_EQ(wc.byte_len, 8U);
    EXPECT_EQ(b.word(), 5U);
}

TEST_F(Memory, AWriteOfNothingNeedsNoKey)
{
    join();
    EXPECT_EQ(outcome(request(IBV_WR_RDMA_WRITE), {}), IBV_WC_SUCCESS);
}

TEST_F(Memory, CompareAndSwapReturnsTheOldValue)
{
    ibv_send_wr wr = request(IBV_WR_ATOMIC_CMP_AND_SWP, &b);

    join();
    wr.wr.atomic.compare_add = 0x0102;
    wr.wr.atomic.swap = 0x0304;
    for (uint64_t old : {0x0102, 0x0103}) {
        b.word() = old;
        EXPECT_EQ(outcome(wr, {a.sge(8)}), IBV_WC_SUCCESS);
        EXPECT_EQ(a.word(), old);
        EXPECT_EQ(b.word(), old == 0x0102 ? 0x0304 : old);
    }
}

TEST_F(Memory, AnAtomicsReplyInACompletionIsBigEndian)
{
    ibv_qp_init_attr_ex attributes = a.qp_attributes();

    attributes.sq_sig_all = 1;
    join(a.qp(attributes), b.qp());
    b.word() = 0x01ff;
    EXPECT_EQ(outcome(request(IBV_WR_ATOMIC_FETCH_AND_ADD, &b), {a.sge(8)}), IBV_WC_SUCCESS);
    EXPECT_EQ(be64toh(a.word()), 0x01ffU);
    EXPECT_EQ(b.word(), 0x0200U);
    EXPECT_EQ(outcome(request(IBV_WR_RDMA_READ, &b), {a.sge(8)}), IBV_WC_SUCCESS);
    EXPECT_EQ(a.word(), 0x0200U);
}

TEST_F(Memory, IsGuardedByItsBounds)
{
    for (ibv_wr_opcode opcode : kRemoteOpcodes) {
        join();
        EXPECT_EQ(outcome(request(opcode, &b, kBufferSize - 8), {a.sge(8)}), IBV_WC_SUCCESS);
        EXPECT_EQ(outcome(request(opcode, &b, kBufferSize), {a.sge(8)}), IBV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(b.event().event_type, IBV_EVENT_QP_ACCESS_ERR);
        EXPECT_EQ(state_of(qb), IBV_QPS_ERR);
    }
}

TEST_F(Memory, IsGuardedByTheRightsOfItsRegionAndItsQp)
{
    Link closed;

    closed.access = 0;
    a.word() = 7;
    for (ibv_wr_opcode opcode : kRemoteOpcodes) {
        join(closed);
        EXPECT_EQ(outcome(request(opcode, &b), {a.sge(8)}), IBV_WC_REM_INV_REQ_ERR);
    }
    b.mr = b.own(ibv_reg_mr(b.pd, b.bytes, 8, IBV_ACCESS_LOCAL_WRITE), ibv_dereg_mr);
    for (ibv_wr_opcode opcode : kRemoteOpcodes) {
        join();
        EXPECT_EQ(outcome(request(opcode, &b), {a.sge(8)}), IBV_WC_REM_ACCESS_ERR);
    }
    EXPECT_EQ(a.word(), 7U);
    EXPECT_EQ(b.word(), 0U);
}

TEST_F(Memory, AReleasedKeyStopsWorking)
{
    ibv_mr *mr = made(ibv_reg_mr(b.pd, b.bytes, 8, kAllAccess));
    ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &b);

    join();
    wr.wr.rdma.rkey = mr->rkey;
    EXPECT_EQ(outcome(wr, {a.sge(8)}), IBV_WC_SUCCESS);
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
    b.own(ibv_reg_mr(b.pd, b.bytes, 8, kAllAccess), ibv_dereg_mr);
    EXPECT_EQ(outcome(wr, {a.sge(8)}), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Memory, ARefusedAtomicLeavesItsTargetAlone)
{
    join();
    EXPECT_EQ(outcome(request(IBV_WR_ATOMIC_FETCH_AND_ADD, &b, 4), {a.sge(8)}),
              IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b.word(0) | b.word(1), 0U);
}

TEST_F(Memory, ABadLocalKeyIsFoundOnlyWhenTheReplyComes)
{
    a.mr = a.own(ibv_reg_mr(a.pd, a.bytes, 8, 0), ibv_dereg_mr);
    b.word() = 5;
    for (ibv_wr_opcode opcode : {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_READ}) {
        join();
        EXPECT_EQ(outcome(request(opcode, &b), {a.sge(8)}), IBV_WC_LOC_PROT_ERR);
        join();
        EXPECT_EQ(outcome(request(opcode, &b, kBufferSize), {a.sge(8)}), IBV_WC_REM_ACCESS_ERR);
    }
    EXPECT_EQ(a.word(), 0U);
    EXPECT_EQ(b.word(), 6U) << "the atomic has taken effect";
}

TEST_F(Memory, ALimitedCardRefusesAtomicsAndRelaxedOrdering)
{
    Node limited(kLimited);
    ibv_device_attr device = {};

    ASSERT_EQ(ibv_query_device(limited.context, &device), 0);
    EXPECT_EQ(device.atomic_cap, IBV_ATOMIC_NONE);
    qa = a.qp();
    qb = limited.qp();
    connect(qa, limited.address(), qb->qp_num);
    connect(qb, a.address(), qa->qp_num);
    EXPECT_EQ(outcome(request(IBV_WR_ATOMIC_FETCH_AND_ADD, &limited), {a.sge(8)}),
              IBV_WC_REM_INV_REQ_ERR);
    a.own(ibv_reg_mr(a.pd, a.bytes, 8, IBV_ACCESS_RELAXED_ORDERING), ibv_dereg_mr);
    EXPECT_EQ(ibv_reg_mr(limited.pd, limited.bytes, 8, IBV_ACCESS_RELAXED_ORDERING), nullptr);
    EXPECT_EQ(errno, EINVAL);
}

TEST_F(Memory, RegistrationStopsAtTheLockedMemoryLimit)
{
    rlimit original, tight;

    getrlimit(RLIMIT_MEMLOCK, &original);
    tight = {static_cast<rlim_t>(counter("pinned_bytes") + getpagesize()), original.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &tight), 0);
    ibv_mr *last_page = ibv_reg_mr(a.pd, a.bytes, 1, 0);
    EXPECT_EQ(ibv_reg_mr(b.pd, b.bytes, 1, 0), nullptr);
    EXPECT_EQ(errno, ENOMEM);
    setrlimit(RLIMIT_MEMLOCK, &original);
    a.own(last_page, ibv_dereg_mr);
}

TEST_F(Memory, RegistrationNeedsPagesThatAllowTheAccess)
{
    void *page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    EXPECT_EQ(ibv_reg_mr(a.pd, page, 1, IBV_ACCESS_LOCAL_WRITE), nullptr);
    EXPECT_EQ(errno, EFAULT);
    EXPECT_EQ(ibv_dereg_mr(made(ibv_reg_mr(a.pd, page, 1, 0))), 0);
    munmap(page, 1);
    EXPECT_EQ(ibv_reg_mr(a.pd, page, 1, 0), nullptr);
    EXPECT_EQ(errno, EFAULT);
}

TEST_F(Memory, AMemfdServesAsADmabuf)
{
    constexpr uint64_t iova = 0x70000000;
    int fd = memfd_create("dmabuf", MFD_CLOEXEC), page = getpagesize();
    ibv_send_wr write = request(IBV_WR_RDMA_WRITE);
    uint64_t stored = 0;

    ASSERT_EQ(ftruncate(fd, 2L * page), 0);
    EXPECT_EQ(ibv_reg_dmabuf_mr(b.pd, page, page + 1, iova, fd, kAllAccess), nullptr);
    EXPECT_EQ(ibv_reg_dmabuf_mr(b.pd, 0, 1, iova, b.channel->fd, kAllAccess), nullptr);
    ibv_mr *mr = b.own(ibv_reg_dmabuf_mr(b.pd, page, page, iova, fd, kAllAccess), ibv_dereg_mr);
    join();
    a.word() = 99;
    write.wr.rdma = {iova + 16, mr->rkey};
    EXPECT_EQ(outcome(write, {a.sge(8)}), IBV_WC_SUCCESS);
    EXPECT_EQ(pread(fd, &stored, 8, page + 16), 8);
    EXPECT_EQ(stored, 99U);
    close(fd);
    post(qb, request(IBV_WR_RDMA_WRITE, &a, 8), {{iova + 16, 8, mr->lkey}});
    EXPECT_EQ(b.poll().status, IBV_WC_SUCCESS);
    EXPECT_EQ(a.word(1), 99U);
}

class Xrc : public Pair
{
protected:
    static ibv_xrcd *open_domain(Node &node, int fd, int flags)
    {
        ibv_xrcd_init_attr attributes = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd,
                                         flags};
        ibv_xrcd *domain = ibv_open_xrcd(node.context, &attributes);

        return domain ? node.own(domain, ibv_close_xrcd) : nullptr;
    }

    // Makes an SRQ with one receive, and a send that names it.
    static ibv_send_wr send_to_new_srq(Node &node, ibv_xrcd *domain)
    {
        ibv_srq_init_attr_ex attributes = {};
        ibv_send_wr wr = request(IBV_WR_SEND);

        attributes.attr = {7, 1, 0};
        attributes.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                               IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        attributes.srq_type = IBV_SRQT_XRC;
        attributes.pd = node.pd;
        attributes.xrcd = domain;
        attributes.cq = node.cq;
        ibv_srq *srq = node.own(ibv_create_srq_ex(node.context, &attributes), ibv_destroy_srq);
        post_receive(srq, node.sge(8));
        EXPECT_EQ(ibv_get_srq_num(srq, &wr.qp_type.xrc.remote_srqn), 0);
        return wr;
    }

    void join_domain(Node &node, ibv_xrcd *domain)
    {
        ibv_qp_init_attr_ex attributes = {};

        attributes.qp_type = IBV_QPT_XRC_RECV;
        attributes.comp_mask = IBV_QP_INIT_ATTR_XRCD;
        attributes.xrcd = domain;
        join(a.qp(a.qp_attributes(IBV_QPT_XRC_SEND)), node.qp(attributes));
    }
};

TEST_F(Xrc, ADomainAndItsReceiveQpAreSharedThroughAFile)
{
    int fd = memfd_create("xrcd", MFD_CLOEXEC);
    auto creator = std::make_unique<Node>();

    EXPECT_EQ(open_domain(b, fd, 0), nullptr);
    join_domain(*creator, made(open_domain(*creator, fd, O_CREAT)));
    EXPECT_EQ(open_domain(b, fd, O_CREAT | O_EXCL), nullptr);
    {
        // In a child, because libmlx5 crashes when it destroys a QP that it has only opened.
        Child opener([&](const Child::Stay &stay) {
            Node node;
            ibv_qp_open_attr shared = {
                IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, qb->qp_num,
                made(open_domain(node, fd, 0)), nullptr, IBV_QPT_XRC_RECV};

            stay(made(ibv_open_qp(node.context, &shared))->qp_num);
        });
        creator.reset();
        a.word() = 11;
        EXPECT_EQ(outcome(send_to_new_srq(b, made(open_domain(b, fd, 0))), {a.sge(8)}),
                  IBV_WC_SUCCESS);
        EXPECT_EQ(b.poll().byte_len, 8U);
        EXPECT_EQ(b.word(), 11U);
    }
    EXPECT_EQ(counter("qps"), 1) << "the QP goes with its last handle";
    close(fd);
}

TEST_F(Xrc, AnSrqOfAnotherDomainIsOutOfReach)
{
    join_domain(b, made(open_domain(b, -1, O_CREAT)));
    EXPECT_EQ(outcome(send_to_new_srq(b, made(open_domain(b, -1, O_CREAT))), {a.sge(8)}),
              IBV_WC_REM_INV_REQ_ERR);
    EXPECT_TRUE(b.idle());
}

} // namespace
