// Puts any frame on the model's wire, and takes frames off it, without Weft.
#pragma once

#include <infiniband/verbs.h>

#include <cstring>

#include "fixture.h"

// A UDP datagram, with the ways to spoil it.
struct Frame {
    std::string to;
    Bytes payload = pattern(40, 0);
    Bytes tags = {}, options = {};
    uint16_t fragment = 0;
    uint8_t protocol = IPPROTO_UDP;
    int ip_excess = 0, udp_excess = 0; // added to the lengths that it claims
    int padding = 0;                   // bytes added to its end, or cut from it
    bool wrong_mac = false;

    Bytes bytes() const
    {
        uint32_t address = ntohl(inet_addr(to.substr(0, to.find(':')).c_str()));
        Bytes out;
        auto put = [&](std::initializer_list<size_t> words) {
            for (size_t word : words)
                out.insert(out.end(), {uint8_t(word >> 8), uint8_t(word)});
        };

        put({0x0100, 0x5e00 | (address >> 16 & 0x7f), address + wrong_mac, 0x0200, 0, 1});
        out.insert(out.end(), tags.begin(), tags.end());
        put({0x0800, 0x4500 + options.size() * 64, 28 + options.size() + payload.size() + ip_excess,
             0, fragment, 0x100U | protocol, 0, 0x4209, 0x95bb, address >> 16, address});
        out.insert(out.end(), options.begin(), options.end());
        put({2794, std::stoul(to.substr(to.find(':') + 1)), 8 + payload.size() + udp_excess, 0});
        out.insert(out.end(), payload.begin(), payload.end());
        out.resize(out.size() + padding);
        return out;
    }
};

// A context on mlx5_0 with a raw-packet QP. What is made through `own` goes with it.
class Wire
{
    std::vector<std::shared_ptr<void>> owned_;
    Bytes buffer_ = Bytes(20000); // for sending, then for receiving

public:
    ibv_context *context = nullptr;
    ibv_pd *pd;
    ibv_mr *mr;
    ibv_qp *qp;

    template <typename Object> Object *own(Object *object, int (*destroy)(Object *))
    {
        need(object, std::string("making a verbs object: ") + strerror(errno));
        owned_.push_back(std::shared_ptr<Object>(object, destroy));
        return object;
    }

    // With `shared`, it imports that context.
    explicit Wire(const ibv_context *shared = nullptr)
    {
        ibv_device **devices = ibv_get_device_list(nullptr);
        for (ibv_device **device = devices; device && *device; device++)
            if (strcmp(ibv_get_device_name(*device), "mlx5_0") == 0)
                context =
                    own(shared ? ibv_import_device(dup(shared->cmd_fd)) : ibv_open_device(*device),
                        ibv_close_device);
        ibv_free_device_list(devices);
        pd = own(ibv_alloc_pd(context), ibv_dealloc_pd);
        mr = own(ibv_reg_mr(pd, buffer_.data(), buffer_.size(), IBV_ACCESS_LOCAL_WRITE),
                 ibv_dereg_mr);
        qp = make_qp();
    }

    ~Wire()
    {
        while (!owned_.empty())
            owned_.pop_back();
    }

    ibv_cq *make_cq()
    {
        return own(ibv_create_cq(context, 64, nullptr, nullptr, 0), ibv_destroy_cq);
    }

    // It has one receive posted.
    ibv_qp *make_qp()
    {
        ibv_qp_init_attr init = {nullptr,         make_cq(),          make_cq(), nullptr,
                                 {4, 4, 1, 1, 0}, IBV_QPT_RAW_PACKET, 1};
        ibv_qp *made = own(ibv_create_qp(pd, &init), ibv_destroy_qp);
        ibv_qp_attr attr = {};
        ibv_sge piece = room();
        ibv_recv_wr request = {0, nullptr, &piece, 1}, *refused;

        attr.port_num = 1;
        for (ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            attr.qp_state = state;
            need(!ibv_modify_qp(made, &attr,
                                IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)),
                 "modifying a QP");
        }
        need(!ibv_post_recv(made, &request, &refused), "posting a receive");
        return made;
    }

    ibv_wq *start(ibv_wq *wq)
    {
        ibv_wq_attr ready = {IBV_WQ_ATTR_STATE, IBV_WQS_RDY, IBV_WQS_RESET, 0, 0};
        need(!ibv_modify_wq(own(wq, ibv_destroy_wq), &ready), "starting a work queue");
        return wq;
    }

    ibv_qp *make_hash_qp(std::vector<ibv_wq *> queues, Bytes key, uint64_t fields)
    {
        ibv_rwq_ind_table_init_attr table = {uint32_t(__builtin_ctz(queues.size())), queues.data(),
                                             0};
        ibv_qp_init_attr_ex init = {};

        init.qp_type = IBV_QPT_RAW_PACKET;
        init.comp_mask =
            IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
        init.pd = pd;
        init.rwq_ind_tbl =
            own(ibv_create_rwq_ind_table(context, &table), ibv_destroy_rwq_ind_table);
        init.rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, uint8_t(key.size()), key.data(), fields};
        return own(ibv_create_qp_ex(context, &init), ibv_destroy_qp);
    }

    ibv_sge room() const { return {reinterpret_cast<uintptr_t>(received()), 10000, mr->lkey}; }
    const uint8_t *received() const { return buffer_.data() + 10000; }

    // Returns once every port has had it.
    void send(const Bytes &frame)
    {
        ibv_sge piece = {reinterpret_cast<uintptr_t>(buffer_.data()), uint32_t(frame.size()),
                         mr->lkey};
        ibv_send_wr request = {}, *refused;
        ibv_wc done;

        std::copy(frame.begin(), frame.end(), buffer_.begin());
        request.sg_list = &piece;
        request.num_sge = 1;
        request.opcode = IBV_WR_SEND;
        need(!ibv_post_send(qp, &request, &refused) && eventually([&] {
            return ibv_poll_cq(qp->send_cq, 1, &done) == 1;
        }) && !done.status,
             "sending a frame");
    }

    // Steers UDP to that port, or with 0 all UDP.
    void steer(ibv_qp *to, uint16_t port, uint16_t priority = 0, bool drop = false)
    {
        struct {
            ibv_flow_attr attr;
            ibv_flow_spec_tcp_udp udp;
            ibv_flow_spec_action_drop drop;
        } rule = {{0, IBV_FLOW_ATTR_NORMAL, sizeof(rule), priority, uint8_t(1 + drop), 1, 0},
                  {IBV_FLOW_SPEC_UDP,
                   sizeof(rule.udp),
                   {htons(port), 0},
                   {uint16_t(port ? 0xffff : 0), 0}},
                  {IBV_FLOW_SPEC_ACTION_DROP, sizeof(rule.drop)}};
        own(ibv_create_flow(to, &rule.attr), ibv_destroy_flow);
    }
};
