// The verbs user and the fixtures of the model's tests.
#include "fixture.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <memory>

namespace
{

// With TEST_DEVICE, cases run on that in place of each card, to check the model against it.
const char *other_device()
{
    return getenv("TEST_DEVICE");
}

void require(int error)
{
    if (error)
        throw std::system_error(error, std::generic_category());
}

std::string softmlx5(const std::string &arguments)
{
    FILE *pipe = made(popen(("softmlx5 " + arguments).c_str(), "re"));
    char text[4096];
    std::string output(text, fread(text, 1, sizeof(text), pipe));

    if (pclose(pipe))
        throw std::runtime_error("softmlx5 " + arguments + " failed");
    return "\n" + output;
}

ibv_context *open_card(Card card)
{
    std::string name = other_device() ? other_device() : "mlx5_" + std::to_string(card);
    int count = 0;
    std::unique_ptr<ibv_device *, void (*)(ibv_device **)> list(made(ibv_get_device_list(&count)),
                                                                ibv_free_device_list);

    for (int i = 0; i < count; i++)
        if (ibv_get_device_name(list.get()[i]) == name)
            return ibv_open_device(list.get()[i]);
    throw std::runtime_error("no such card: run this through card.sh");
}

int64_t value_of(const std::string &name, const std::string &stats)
{
    size_t at = stats.find("\n" + name + "=");

    if (at == std::string::npos)
        throw std::runtime_error("no counter " + name);
    return std::stoll(stats.substr(at + name.size() + 2));
}

} // namespace

void inject(const std::string &fault)
{
    softmlx5("--inject " + fault);
}

int64_t counter(const std::string &name)
{
    return value_of(name, softmlx5("--stats"));
}

void settle()
{
    if (other_device())
        usleep(100000);
    else
        softmlx5("--stats");
}

void await(const std::function<bool()> &condition)
{
    auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);

    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error("waited in vain");
        usleep(20);
    }
}

bool readable(int fd)
{
    pollfd ready = {fd, POLLIN, 0};

    return poll(&ready, 1, 0) == 1;
}

Node::Node(Card card)
{
    context = own(open_card(card), ibv_close_device);
    pd = own(ibv_alloc_pd(context), ibv_dealloc_pd);
    channel = own(ibv_create_comp_channel(context), ibv_destroy_comp_channel);
    cq = own(ibv_create_cq(context, 255, nullptr, channel, 0), ibv_destroy_cq);
    bytes = own<uint8_t>(static_cast<uint8_t *>(mmap(nullptr, kBufferSize, PROT_READ | PROT_WRITE,
                                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                         [](uint8_t *start) { return munmap(start, kBufferSize); });
    mr = own(ibv_reg_mr(pd, bytes, kBufferSize, kAllAccess), ibv_dereg_mr);
}

Node::~Node()
{
    for (; !cleanups_.empty(); cleanups_.pop_back())
        cleanups_.back()();
}

ibv_qp_init_attr_ex Node::qp_attributes(ibv_qp_type type, ibv_srq *srq) const
{
    ibv_qp_init_attr_ex attributes = {};

    attributes.qp_type = type;
    attributes.send_cq = attributes.recv_cq = cq;
    attributes.srq = srq;
    attributes.cap = {64, srq ? 0U : 64U, 4, srq ? 0U : 4U, 200};
    attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
    attributes.pd = pd;
    return attributes;
}

ibv_qp *Node::qp(ibv_qp_init_attr_ex attributes)
{
    return own(ibv_create_qp_ex(context, &attributes), ibv_destroy_qp);
}

ibv_qp *Node::ud_qp()
{
    ibv_qp *ud = qp(qp_attributes(IBV_QPT_UD));
    ibv_qp_attr attr = {};

    attr.qp_state = IBV_QPS_INIT;
    attr.port_num = 1;
    attr.qkey = kQkey;
    require(ibv_modify_qp(ud, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    set_state(ud, IBV_QPS_RTR);
    attr.qp_state = IBV_QPS_RTS;
    require(ibv_modify_qp(ud, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
    return ud;
}

ibv_srq *Node::srq()
{
    ibv_srq_init_attr attributes = {nullptr, {63, 1, 0}};

    return own(ibv_create_srq(pd, &attributes), ibv_destroy_srq);
}

ibv_ah_attr Node::address(uint8_t gid_index) const
{
    ibv_ah_attr address = {};
    ibv_port_attr port = {};

    require(ibv_query_port(context, 1, &port));
    require(ibv_query_gid(context, 1, gid_index, &address.grh.dgid));
    address.grh.sgid_index = gid_index;
    address.grh.hop_limit = 64;
    address.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    address.dlid = port.lid;
    address.port_num = 1;
    return address;
}

ibv_sge Node::sge(uint32_t length, size_t offset) const
{
    return {reinterpret_cast<uintptr_t>(bytes) + offset, length, mr->lkey};
}

void Node::fill(size_t length, uint8_t seed) const
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = seed + i % 251;
}

ibv_wc Node::poll() const
{
    ibv_wc wc = {};
    int count = 0;

    await([&] { return (count = ibv_poll_cq(cq, 1, &wc)) != 0; });
    require(count < 0 ? EIO : 0);
    return wc;
}

bool Node::idle() const
{
    ibv_wc wc;

    settle();
    return ibv_poll_cq(cq, 1, &wc) == 0;
}

ibv_async_event Node::event() const
{
    ibv_async_event event = {};

    await([&] { return readable(context->async_fd); });
    require(ibv_get_async_event(context, &event) ? errno : 0);
    ibv_ack_async_event(&event);
    return event;
}

void connect(ibv_qp *qp, const ibv_ah_attr &address, uint32_t peer, const Link &link)
{
    ibv_qp_attr attr = {};

    attr.port_num = 1;
    attr.qp_access_flags = link.access;
    attr.ah_attr = address;
    attr.path_mtu = IBV_MTU_1024;
    attr.dest_qp_num = peer;
    attr.rq_psn = link.receive_psn;
    attr.sq_psn = link.send_psn;
    attr.max_dest_rd_atomic = attr.max_rd_atomic = attr.min_rnr_timer = 1;
    attr.timeout = link.timeout;
    attr.retry_cnt = other_device() ? 6 : 7; // Soft-RoCE takes 7 to mean for ever
    attr.rnr_retry = link.rnr_retry;
    attr.qp_state = IBV_QPS_INIT;
    require(ibv_modify_qp(qp, &attr,
                          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    require(ibv_modify_qp(qp, &attr,
                          IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                              IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    require(ibv_modify_qp(qp, &attr,
                          IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                              IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

void set_state(ibv_qp *qp, ibv_qp_state state)
{
    ibv_qp_attr attr = {};

    attr.qp_state = state;
    require(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

ibv_qp_state state_of(ibv_qp *qp)
{
    ibv_qp_attr attr = {};
    ibv_qp_init_attr init = {};

    require(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
    return attr.qp_state;
}

ibv_send_wr request(ibv_wr_opcode opcode, const Node *target, size_t offset)
{
    ibv_send_wr wr = {};

    wr.opcode = opcode;
    wr.send_flags = IBV_SEND_SIGNALED;
    if (!target)
        return wr;
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        wr.wr.atomic = {target->sge(0, offset).addr, 1, 0, target->mr->rkey};
    else
        wr.wr.rdma = {target->sge(0, offset).addr, target->mr->rkey};
    return wr;
}

void post(ibv_qp *qp, ibv_send_wr wr, std::vector<ibv_sge> sges)
{
    ibv_send_wr *bad;

    wr.sg_list = sges.data();
    wr.num_sge = sges.size();
    require(ibv_post_send(qp, &wr, &bad));
}

void post_receive(ibv_qp *qp, std::vector<ibv_sge> sges, uint64_t id)
{
    ibv_recv_wr wr = {id, nullptr, sges.data(), static_cast<int>(sges.size())}, *bad;

    require(ibv_post_recv(qp, &wr, &bad));
}

void post_receive(ibv_srq *srq, ibv_sge sge, uint64_t id)
{
    ibv_recv_wr wr = {id, nullptr, &sge, 1}, *bad;

    require(ibv_post_srq_recv(srq, &wr, &bad));
}

Child::Child(const std::function<void(const Stay &)> &body)
{
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ? errno : 0);
    pid_ = fork();
    require(pid_ < 0 ? errno : 0);
    socket_ = ends[pid_ == 0];
    close(ends[pid_ != 0]);
    if (pid_) {
        require(read(socket_, &answer, sizeof(answer)) == sizeof(answer) ? 0 : ECHILD);
        return;
    }
    try {
        body([&](uint32_t value) {
            _exit(write(socket_, &value, sizeof(value)) < 0 || read(socket_, &value, 1));
        });
    } catch (const std::exception &error) {
        fprintf(stderr, "child: %s\n", error.what());
    }
    _exit(1);
}

Child::~Child()
{
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    close(socket_);
}

Model::Model() : misuses_(other_device() ? 0 : counter("misuses"))
{
}

Model::~Model()
{
    if (other_device())
        return;
    try {
        std::string stats = softmlx5("--inject clear --stats");

        EXPECT_EQ(value_of("misuses", stats) - misuses_, expected_misuses);
        for (const char *name : {"mrs", "cqs", "qps", "srqs", "ahs", "xrcds", "umems",
                                 "devx_objects", "no_dbr_qps", "pinned_bytes"})
            EXPECT_EQ(value_of(name, stats), 0) << name;
    } catch (const std::exception &error) {
        ADD_FAILURE() << error.what();
    }
}

void Pair::join(ibv_qp *from, ibv_qp *to, const Link &link)
{
    qa = from;
    qb = to;
    connect(qa, b.address(), qb->qp_num, link);
    connect(qb, a.address(), qa->qp_num, link);
}

ibv_wc_status Pair::outcome(const ibv_send_wr &wr, std::vector<ibv_sge> sges)
{
    post(qa, wr, std::move(sges));
    return a.poll().status;
}
