// What the model's tests share: a verbs user in a few lines, and the softmlx5 command.
#ifndef SM_TEST_FIXTURE_H
#define SM_TEST_FIXTURE_H

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>

#include <functional>
#include <string>
#include <vector>

// The cards that card.sh asks for.
enum Card { kInfiniBand, kRoce, kLimited };

constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                           IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kQkey = 0x1234;
constexpr size_t kBufferSize = 1 << 19;

void inject(const std::string &fault);
// Also waits until the doorbells rung so far have been served.
int64_t counter(const std::string &name);
// Only waits for them.
void settle();
// Throws if the condition does not come true.
void await(const std::function<bool()> &condition);
bool readable(int fd);

template <typename T> T *made(T *object)
{
    if (!object)
        throw std::system_error(errno, std::generic_category());
    return object;
}

struct Link {
    int access = kAllAccess;
    uint8_t rnr_retry = 7, timeout = 8;
    uint32_t send_psn = 0xfffffe, receive_psn = 0xfffffe;
};

// A context with a PD, a CQ and a registered buffer. It destroys what is made through it.
class Node
{
    std::vector<std::function<void()>> cleanups_;

public:
    ibv_context *context;
    ibv_pd *pd;
    ibv_comp_channel *channel;
    ibv_cq *cq;
    uint8_t *bytes;
    ibv_mr *mr;

    explicit Node(Card card = kInfiniBand);
    ~Node();
    Node(const Node &) = delete;
    Node &operator=(const Node &) = delete;

    template <typename T> T *own(T *object, int (*destroy)(T *))
    {
        made(object);
        cleanups_.push_back([=] { EXPECT_EQ(destroy(object), 0); });
        return object;
    }

    ibv_qp_init_attr_ex qp_attributes(ibv_qp_type type = IBV_QPT_RC, ibv_srq *srq = nullptr) const;
    ibv_qp *qp(ibv_qp_init_attr_ex attributes);
    ibv_qp *qp() { return qp(qp_attributes()); }
    ibv_qp *ud_qp();
    ibv_srq *srq();
    ibv_ah_attr address(uint8_t gid_index = 0) const;

    ibv_sge sge(uint32_t length, size_t offset = 0) const;
    uint64_t &word(size_t index = 0) const { return reinterpret_cast<uint64_t *>(bytes)[index]; }
    void fill(size_t length, uint8_t seed) const;
    ibv_wc poll() const;
    bool idle() const;
    ibv_async_event event() const;
};

void connect(ibv_qp *qp, const ibv_ah_attr &address, uint32_t peer, const Link &link = {});
void set_state(ibv_qp *qp, ibv_qp_state state);
ibv_qp_state state_of(ibv_qp *qp);
ibv_send_wr request(ibv_wr_opcode opcode, const Node *target = nullptr, size_t offset = 0);
void post(ibv_qp *qp, ibv_send_wr wr, std::vector<ibv_sge> sges);
void post_receive(ibv_qp *qp, std::vector<ibv_sge> sges, uint64_t id = 0);
void post_receive(ibv_srq *srq, ibv_sge sge, uint64_t id = 0);

// A process that runs `body`, and stays until it is killed. `body` calls `stay` with its answer.
class Child
{
    pid_t pid_;
    int socket_;

public:
    using Stay = std::function<void(uint32_t)>;
    uint32_t answer = 0;

    explicit Child(const std::function<void(const Stay &)> &body);
    ~Child();
    Child(const Child &) = delete;
    Child &operator=(const Child &) = delete;
};

// Checks that a test leaves no object and no fault, and misuses the card only as it means to.
class Model : public testing::Test
{
    int64_t misuses_;

protected:
    int expected_misuses = 0;
    Model();
    ~Model() override;
};

// Two nodes, and an RC connection from `a` to `b`.
class Pair : public Model
{
protected:
    Node a, b;
    ibv_qp *qa = nullptr, *qb = nullptr;

    void join(ibv_qp *from, ibv_qp *to, const Link &link = {});
    void join(const Link &link = {}) { join(a.qp(), b.qp(), link); }
    void send(uint32_t length) { post(qa, request(IBV_WR_SEND), {a.sge(length)}); }
    // Posts on `qa`, and returns how that ends.
    ibv_wc_status outcome(const ibv_send_wr &wr, std::vector<ibv_sge> sges);
};

#endif
