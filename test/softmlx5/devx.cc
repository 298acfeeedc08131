// What the model refuses and reports on DevX, which the programs of others never try.
#include <sys/mman.h>

#include "fixture.h"
#include "rc_mlx5/prm.h"

namespace
{

constexpr size_t kRecord = 1 << 16, kUmemSize = kRecord + 4096;

// A QP that firmware commands make, in a UMEM at the start of the node's buffer.
class Devx : public Model
{
protected:
    Node node;
    mlx5dv_devx_umem *umem =
        node.own(mlx5dv_devx_umem_reg(node.context, node.bytes, kUmemSize, IBV_ACCESS_LOCAL_WRITE),
                 mlx5dv_devx_umem_dereg);
    mlx5dv_devx_uar *uar = node.own<mlx5dv_devx_uar>(
        mlx5dv_devx_alloc_uar(node.context, MLX5DV_UAR_ALLOC_TYPE_BF), [](mlx5dv_devx_uar *page) {
            mlx5dv_devx_free_uar(page);
            return 0;
        });
    uint8_t answer[PRM_HEAD_BYTES] = {};
    mlx5dv_devx_obj *qp = nullptr;
    uint32_t number = 0;

    // Sets one field of the context differently. Returns the firmware's status.
    uint64_t create(uint32_t field = PRM_QPC_NO_RECORD, uint64_t value = 0)
    {
        uint8_t command[PRM_QUEUE_BYTES] = {}, *context = command + PRM_QPC_AT;
        mlx5dv_pd pd = {};
        mlx5dv_cq cq = {};
        mlx5dv_obj objects = {};
        objects.pd = {node.pd, &pd};
        objects.cq = {node.cq, &cq};
        EXPECT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_PD | MLX5DV_OBJ_CQ), 0);
        prm_set(command, PRM_OPCODE, PRM_CREATE_QP);
        prm_set(command, PRM_QP_UMEM, umem->umem_id);
        prm_set(context, PRM_QPC_PD, pd.pdn);
        prm_set(context, PRM_QPC_UAR, uar->page_id);
        prm_set(context, PRM_QPC_SEND_CQ, cq.cqn);
        prm_set(context, PRM_QPC_RECEIVE_CQ, cq.cqn);
        prm_set(context, PRM_QPC_RQ_TYPE, PRM_RQ_NONE);
        prm_set(context, PRM_QPC_LOG_SQ_SIZE, 6);
        prm_set(context, PRM_QPC_RECORD_UMEM, umem->umem_id);
        prm_set(context, PRM_QPC_RECORD_OFFSET, kRecord);
        prm_set(context, field, value);
        qp = mlx5dv_devx_obj_create(node.context, command, sizeof(command), answer, sizeof(answer));
        if (qp)
            node.own(qp, mlx5dv_devx_obj_destroy);
        number = prm_get(answer, PRM_NUMBER);
        return prm_get(answer, PRM_STATUS);
    }

    int move(uint32_t opcode)
    {
        uint8_t command[PRM_QUEUE_BYTES] = {};
        prm_set(command, PRM_OPCODE, opcode);
        prm_set(command, PRM_NUMBER, number);
        prm_set(command + PRM_PATH_AT, PRM_PATH_PORT, 1);
        prm_set(command + PRM_QPC_AT, PRM_QPC_MTU, IBV_MTU_1024);
        return mlx5dv_devx_obj_modify(qp, command, sizeof(command), answer, sizeof(answer));
    }

    void start(bool no_record)
    {
        ASSERT_EQ(create(PRM_QPC_NO_RECORD, no_record), 0U);
        for (uint32_t opcode : {PRM_RST2INIT_QP, PRM_INIT2RTR_QP, PRM_RTR2RTS_QP})
            ASSERT_EQ(move(opcode), 0);
    }

    // Posts a first entry that does nothing, and rings at this offset of the page.
    void ring(size_t offset) const
    {
        node.word(0) = htobe64(uint64_t{MLX5_OPCODE_NOP} << 32 | number << 8 | 1);
        __atomic_store_n(
            reinterpret_cast<uint64_t *>(static_cast<uint8_t *>(uar->base_addr) + offset),
            node.word(0), __ATOMIC_RELEASE);
    }
};

class Paging : public Pair
{
};

} // namespace

TEST_F(Devx, AQpMustFitItsUmemAndNameWhatExists)
{
    EXPECT_EQ(create(PRM_QPC_LOG_SQ_SIZE, 11), PRM_BAD_PARAMETER);
    EXPECT_NE(prm_get(answer, PRM_SYNDROME), 0U);
    EXPECT_EQ(create(PRM_QPC_RECORD_OFFSET, kUmemSize), PRM_BAD_PARAMETER);
    EXPECT_EQ(create(PRM_QPC_RECORD_OFFSET, kRecord + 4), PRM_BAD_PARAMETER);
    for (uint32_t field : {PRM_QPC_PD, PRM_QPC_UAR, PRM_QPC_SEND_CQ, PRM_QPC_RECEIVE_CQ})
        EXPECT_EQ(create(field, 0xabcdef), PRM_BAD_RESOURCE);
    EXPECT_EQ(create(), 0U);
    EXPECT_EQ(mlx5dv_devx_umem_dereg(umem), EBUSY);
}

TEST_F(Devx, AQpMovesOnlyInOrderAndUnderItsOwnNumber)
{
    ASSERT_EQ(create(), 0U);
    EXPECT_EQ(move(PRM_INIT2RTR_QP), EREMOTEIO);
    EXPECT_EQ(prm_get(answer, PRM_STATUS), PRM_BAD_QP_STATE);
    number++;
    EXPECT_EQ(move(PRM_RST2INIT_QP), EINVAL);
}

TEST_F(Devx, ARawPacketQpIsNoQpOfTheFirmwares)
{
    Node ethernet(kRoce);
    auto query = [&](ibv_qp_type type) {
        ibv_qp *made_by_verbs = ethernet.qp(ethernet.qp_attributes(type));
        uint8_t command[PRM_HEAD_BYTES] = {}, context[PRM_QUEUE_BYTES];

        prm_set(command, PRM_OPCODE, PRM_QUERY_QP);
        prm_set(command, PRM_NUMBER, made_by_verbs->qp_num);
        return mlx5dv_devx_qp_query(made_by_verbs, command, sizeof(command), context,
                                    sizeof(context));
    };

    EXPECT_EQ(query(IBV_QPT_UD), 0);
    EXPECT_EQ(query(IBV_QPT_RAW_PACKET), EINVAL);
}

TEST_F(Devx, AnEventComesWithItsCookieAndItsEntry)
{
    start(false);
    mlx5dv_devx_event_channel *channel = made(
        mlx5dv_devx_create_event_channel(node.context, mlx5dv_devx_create_event_channel_flags{}));
    uint16_t wanted = PRM_EVENT_QP_FATAL;
    ASSERT_EQ(mlx5dv_devx_subscribe_devx_event(channel, qp, sizeof(wanted), &wanted, 77), 0);
    inject("qp-fatal=" + std::to_string(number));
    uint64_t event[32];
    ASSERT_EQ(mlx5dv_devx_get_event(channel, reinterpret_cast<mlx5dv_devx_async_event_hdr *>(event),
                                    sizeof(event)),
              8 + 64);
    EXPECT_EQ(event[0], 77U);
    EXPECT_EQ(reinterpret_cast<uint8_t *>(event)[9], wanted);
    EXPECT_EQ(be64toh(event[8]) >> 32, number);
    mlx5dv_devx_destroy_event_channel(channel);
}

TEST_F(Devx, EachKindOfQueueHasItsOwnRegister)
{
    int64_t nops = counter("nops");
    expected_misuses = 2;
    start(false);
    ring(PRM_NO_RECORD_REGISTER);
    start(true);
    ring(0x800);
    EXPECT_EQ(counter("nops"), nops);
    ring(PRM_NO_RECORD_REGISTER);
    EXPECT_EQ(counter("nops"), nops + 1);
}

TEST_F(Paging, AHoleInAnOnDemandRegionIsAnErrorAndNoMisuse)
{
    join();
    void *hole = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_mr *mr = a.own(ibv_reg_mr(a.pd, hole, 4096, IBV_ACCESS_ON_DEMAND), ibv_dereg_mr);
    ASSERT_EQ(munmap(hole, 4096), 0);
    EXPECT_EQ(outcome(request(IBV_WR_RDMA_WRITE, &b), {{uintptr_t(hole), 8, mr->lkey}}),
              IBV_WC_LOC_PROT_ERR);
}
