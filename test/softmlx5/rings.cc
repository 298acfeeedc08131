// Queue entries and doorbells written by hand: what libmlx5 never posts, and misuse.
#include "fixture.h"

#include <sys/mman.h>

#include <atomic>

namespace
{

// An entry after its control segment, as 32-bit words in host order.
using Words = std::vector<uint32_t>;

Words operator+(Words left, const Words &right)
{
    left.insert(left.end(), right.begin(), right.end());
    return left;
}

Words wide(uint64_t value)
{
    return {static_cast<uint32_t>(value >> 32), static_cast<uint32_t>(value)};
}

class Rings : public Pair
{
protected:
    mlx5dv_qp sq = {};
    mlx5dv_cq cq = {};
    uint16_t head = 0;
    uint32_t polled = 0, half = 0;

    Rings()
    {
        mlx5dv_obj objects = {};

        join();
        objects.qp = {qa, &sq};
        objects.cq = {a.cq, &cq};
        EXPECT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ), 0);
    }

    // Writes an entry that does not reach the ring's end, and returns it.
    uint64_t *write(uint8_t opcode, const Words &body = {}, uint8_t modifier = 0)
    {
        auto *entry = static_cast<uint64_t *>(sq.sq.buf) + head % sq.sq.wqe_cnt * 8;
        uint8_t segments = 1 + body.size() / 4;

        mlx5dv_set_ctrl_seg(reinterpret_cast<mlx5_wqe_ctrl_seg *>(entry), head, opcode, modifier,
                            qa->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, segments, 0, 0);
        for (size_t i = 0; i < body.size(); i++) {
            __be32 word = htobe32(body[i]);

            memcpy(reinterpret_cast<char *>(entry + 2) + 4 * i, &word, 4);
        }
        head += (segments + 3) / 4;
        return entry;
    }

    void ring(const uint64_t *entry, int words = 1) { ring_with_record(entry, words, head); }

    void ring_with_record(const uint64_t *entry, int words, uint16_t record)
    {
        auto *buffer = reinterpret_cast<std::atomic<uint64_t> *>(sq.bf.reg) + half / 8;

        __atomic_store_n(&sq.dbrec[MLX5_SND_DBR], htobe32(record), __ATOMIC_SEQ_CST);
        for (int i = 0; i < words; i++)
            buffer[i] = entry[i];
        half ^= sq.bf.size;
    }

    // Returns the next completion's syndrome, or 0.
    int syndrome()
    {
        auto *cqe = static_cast<mlx5_err_cqe *>(cq.buf) + polled++;
        auto opcode = [&] { return __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) >> 4; };

        await([&] { return opcode() != MLX5_CQE_INVALID; });
        return opcode() == MLX5_CQE_REQ ? 0 : cqe->syndrome;
    }

    Words target(size_t offset = 0) const
    {
        return wide(b.sge(0, offset).addr) + Words{b.mr->rkey, 0};
    }
    Words data(uint32_t length) const { return Words{length, a.mr->lkey} + wide(a.sge(0).addr); }

    int atomic(uint8_t opcode, uint32_t size, const Words &arguments, size_t offset = 0)
    {
        ring(write(opcode, target(offset) + arguments + data(size), size == 4 ? 8 : 9));
        return syndrome();
    }
};

TEST_F(Rings, ANopCompletesWithoutAPeer)
{
    set_state(qb, IBV_QPS_RESET);
    ring(write(MLX5_OPCODE_NOP));
    EXPECT_EQ(syndrome(), 0);
}

TEST_F(Rings, BlueFlameAndPlainDoorbellsAreToldApart)
{
    int64_t blueflame = counter("blueflame_doorbells"), plain = counter("plain_doorbells");

    for (int i = 0; i < 5; i++) {
        ring(write(MLX5_OPCODE_RDMA_WRITE, target() + data(8 + i)), i < 3 ? 8 : 1);
        EXPECT_EQ(syndrome(), 0);
    }
    EXPECT_EQ(counter("blueflame_doorbells") - blueflame, 3);
    EXPECT_EQ(counter("plain_doorbells") - plain, 2);
}

TEST_F(Rings, MaskedAtomicsOf32BitsReplyBigEndian)
{
    uint32_t halves[2] = {0x11111111, 0x00ff00ff}, reply = 0;

    memcpy(b.bytes, halves, 8);
    EXPECT_EQ(atomic(MLX5_OPCODE_ATOMIC_MASKED_FA, 4, {0xff010001, 0, 0, 0}, 4), 0);
    memcpy(&reply, a.bytes, 4);
    EXPECT_EQ(be32toh(reply), 0x00ff00ffU);
    EXPECT_EQ(atomic(MLX5_OPCODE_ATOMIC_MASKED_CS, 4, {0xabcdef12, 0x11, 0xffff0000, 0xff}), 0);
    EXPECT_EQ(atomic(MLX5_OPCODE_ATOMIC_MASKED_CS, 4, {0, 0x12, 0xffffffff, 0xff}), 0);
    memcpy(halves, b.bytes, 8);
    EXPECT_EQ(halves[0], 0xabcd1111U);
    EXPECT_EQ(halves[1], 0x00000100U);
    EXPECT_EQ(atomic(MLX5_OPCODE_ATOMIC_MASKED_FA, 4, {1, 0, 0, 0}, 2),
              MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
}

TEST_F(Rings, MaskedAtomicsOf64BitsMakeXorAndOr)
{
    b.word() = 0xff000000000000f0;
    EXPECT_EQ(atomic(MLX5_OPCODE_ATOMIC_MASKED_FA, 8, wide(0x0f0000000000003c) + wide(UINT64_MAX)),
              0);
    EXPECT_EQ(a.word(), 0xff000000000000f0U);
    EXPECT_EQ(b.word(), 0xf0000000000000ccU);
    EXPECT_EQ(
        atomic(MLX5_OPCODE_ATOMIC_MASKED_CS, 8, wide(UINT64_MAX) + wide(0) + wide(3) + wide(0)), 0);
    EXPECT_EQ(b.word(), 0xf0000000000000cfU);
}

TEST_F(Rings, AByteCountOfZeroMeansTwoGibibytes)
{
    ring(write(MLX5_OPCODE_SEND, data(0)));
    EXPECT_EQ(syndrome(), MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
}

TEST_F(Rings, InlineDataMustFitItsEntry)
{
    ring(write(MLX5_OPCODE_SEND, {MLX5_INLINE_SEG | 13U, 0, 0, 0}));
    EXPECT_EQ(syndrome(), MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST_F(Rings, AnEntryMustHaveTheSegmentsOfItsOpcode)
{
    ring(write(MLX5_OPCODE_RDMA_READ));
    EXPECT_EQ(syndrome(), MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST_F(Rings, AnUnknownOpcodeFailsAndTheRestIsFlushed)
{
    write(0x7f);
    ring(write(MLX5_OPCODE_NOP));
    EXPECT_EQ(syndrome(), MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    EXPECT_EQ(syndrome(), MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
}

class Misuse : public Rings
{
protected:
    Misuse() { expected_misuses = 1; }
};

TEST_F(Misuse, ABlueFlameCopyThatDiffersFromTheRing)
{
    uint64_t copy[8];

    memcpy(copy, write(MLX5_OPCODE_RDMA_WRITE, target() + data(8)), sizeof(copy));
    copy[5] ^= 1;
    ring(copy, 8);
    EXPECT_EQ(syndrome(), 0);
}

TEST_F(Misuse, ADoorbellBeforeItsRecord)
{
    ring_with_record(write(MLX5_OPCODE_NOP), 1, 0);
    EXPECT_TRUE(a.idle());
}

TEST_F(Misuse, ADoorbellThatIsNotTheStartOfItsEntry)
{
    uint64_t doorbell = *write(MLX5_OPCODE_NOP) ^ htobe64(1);

    ring(&doorbell);
    EXPECT_EQ(syndrome(), 0);
}

TEST_F(Misuse, ADoorbellOnAnotherQpsPage)
{
    uint64_t doorbell = htobe64(qb->qp_num << 8 | 1);

    ring(&doorbell);
}

TEST_F(Misuse, ADoorbellBeforeTheQpIsReady)
{
    set_state(qa, IBV_QPS_RESET);
    ring(write(MLX5_OPCODE_NOP));
    EXPECT_TRUE(a.idle());
}

TEST_F(Misuse, ASendQueueThatOverruns)
{
    ring_with_record(write(MLX5_OPCODE_NOP), 1, sq.sq.wqe_cnt + 1);
    EXPECT_EQ(a.event().event_type, IBV_EVENT_QP_FATAL);
}

TEST_F(Misuse, AReceiveRecordBeyondItsQueue)
{
    sq.dbrec[MLX5_RCV_DBR] = htobe32(sq.rq.wqe_cnt + 1);
    post(qb, request(IBV_WR_SEND), {});
    EXPECT_TRUE(b.idle());
}

TEST_F(Misuse, AnSrqLinkOutOfItsRing)
{
    ibv_srq *srq = b.srq();
    mlx5dv_srq ring = {};
    mlx5dv_obj objects = {};

    objects.srq = {srq, &ring};
    ASSERT_EQ(mlx5dv_init_obj(&objects, MLX5DV_OBJ_SRQ), 0);
    join(a.qp(), b.qp(b.qp_attributes(IBV_QPT_RC, srq)));
    post_receive(srq, b.sge(8));
    static_cast<mlx5_wqe_srq_next_seg *>(ring.buf)->next_wqe_index = UINT16_MAX;
    send(8);
}

TEST_F(Misuse, ACqThatOverruns)
{
    a.cq = a.own(ibv_create_cq(a.context, 3, nullptr, nullptr, 0), ibv_destroy_cq);
    join();
    for (int i = 0; i < 4; i++)
        post(qa, request(IBV_WR_RDMA_WRITE), {});
    EXPECT_EQ(state_of(qa), IBV_QPS_RTS);
    post(qa, request(IBV_WR_RDMA_WRITE), {});
    EXPECT_EQ(a.event().event_type, IBV_EVENT_CQ_ERR);
    EXPECT_EQ(a.event().event_type, IBV_EVENT_QP_FATAL);
}

TEST_F(Misuse, ArmingWithoutTheRecord)
{
    reinterpret_cast<std::atomic<uint64_t> *>(cq.cq_uar)[MLX5_CQ_DOORBELL / 8] = htobe64(cq.cqn);
}

TEST_F(Misuse, SendingFromMemoryThatWasUnmapped)
{
    void *page = mmap(nullptr, 8, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ibv_mr *mr = a.own(ibv_reg_mr(a.pd, page, 8, 0), ibv_dereg_mr);
    uint64_t *entry = write(MLX5_OPCODE_RDMA_WRITE, target() + Words{8, mr->lkey} +
                                                        wide(reinterpret_cast<uintptr_t>(page)));

    munmap(page, 8);
    ring(entry);
    EXPECT_EQ(syndrome(), MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
}

} // namespace
