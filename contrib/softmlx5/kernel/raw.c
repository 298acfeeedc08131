/* The commands on work queues and indirection tables, and what sets raw-packet QPs apart. */
#include "kernel/raw.h"
#include "base/util.h"

#include <string.h>

enum {
    HASH_IPV4 = MLX5_RX_HASH_SRC_IPV4 | MLX5_RX_HASH_DST_IPV4,
    HASH_IPV6 = MLX5_RX_HASH_SRC_IPV6 | MLX5_RX_HASH_DST_IPV6,
    HASH_TCP = MLX5_RX_HASH_SRC_PORT_TCP | MLX5_RX_HASH_DST_PORT_TCP,
    HASH_UDP = MLX5_RX_HASH_SRC_PORT_UDP | MLX5_RX_HASH_DST_PORT_UDP,
    HASH_FIELDS = HASH_IPV4 | HASH_IPV6 | HASH_TCP | HASH_UDP,
    MAX_TABLE_SIZE = 1 << SM_MAX_LOG_TABLE_SIZE,
};

/* To the card it is a QP that only receives, so faults and flushes reach it. */
struct wq_object {
    struct sm_object object;
    struct sm_qp qp;
};

struct table_object {
    struct sm_object object;
    uint32_t size;
    struct sm_qp *queues[MAX_TABLE_SIZE];
};

int sm_need_net_raw(const struct sm_call *call)
{
    uint32_t done = call->request->upcall.kind;

    if (call->card->profile.raw_for_all || (done != SM_UPCALL_NONE && done != SM_UPCALL_NET_RAW))
        return 0;
    return sm_upcall(call, (struct sm_upcall){.kind = SM_UPCALL_NET_RAW});
}

void sm_describe_ethernet(const struct sm_card *card, struct ib_uverbs_ex_query_device_resp *core,
                          struct mlx5_ib_query_device_resp *driver)
{
    if (!card->profile.roce)
        return;
    core->max_wq_type_rq = SM_MAX_OBJECTS;
    core->rss_caps = (struct ib_uverbs_rss_caps){.supported_qpts = 1 << IBV_QPT_RAW_PACKET,
                                                 .max_rwq_indirection_tables = SM_MAX_OBJECTS,
                                                 .max_rwq_indirection_table_size = MAX_TABLE_SIZE};
    driver->rss_caps.rx_hash_function = MLX5_RX_HASH_FUNC_TOEPLITZ;
    driver->rss_caps.rx_hash_fields_mask = HASH_FIELDS;
    if (card->profile.no_striding)
        return;
    driver->striding_rq_caps = (struct mlx5_ib_striding_rq_caps){
        .min_single_stride_log_num_of_bytes = SM_MIN_LOG_STRIDE_SIZE,
        .max_single_stride_log_num_of_bytes = SM_MAX_LOG_STRIDE_SIZE,
        .min_single_wqe_log_num_of_strides = SM_MIN_LOG_STRIDES,
        .max_single_wqe_log_num_of_strides = SM_MAX_LOG_STRIDES,
        .supported_qpts = 1 << IBV_QPT_RAW_PACKET};
}

static int need_ethernet(const struct sm_call *call)
{
    if (call->card->profile.roce)
        return 0;
    return sm_explain(call->card, EOPNOTSUPP, "raw packets need an Ethernet port (--link roce)");
}

int sm_describe_raw_qp(struct sm_call *call, struct sm_qp *qp, uint32_t driver_flags)
{
    int error = need_ethernet(call);

    qp->raw.domain = call->file->owner;
    qp->raw.hears_own_unicast = driver_flags & MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC;
    qp->raw.hears_own_multicast = driver_flags & MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC;
    if (!error && sm_attribute(call, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE))
        error = EOPNOTSUPP;
    return error ? error : sm_need_net_raw(call);
}

static void destroy_wq(struct sm_object *object)
{
    sm_qp_remove(&((struct wq_object *)object)->qp);
}

static const struct sm_object_type wq_type = {"WQ", sizeof(struct wq_object), destroy_wq};

static int describe_strides(struct sm_qp *qp, const struct mlx5_ib_create_wq *driver)
{
    if (qp->card->profile.no_striding)
        return EOPNOTSUPP;
    if (driver->single_stride_log_num_of_bytes < SM_MIN_LOG_STRIDE_SIZE ||
        driver->single_stride_log_num_of_bytes > SM_MAX_LOG_STRIDE_SIZE ||
        driver->single_wqe_log_num_of_strides < SM_MIN_LOG_STRIDES ||
        driver->single_wqe_log_num_of_strides > SM_MAX_LOG_STRIDES ||
        qp->rq.stride < sizeof(struct mlx5_mprq_wqe))
        return EINVAL;
    qp->raw.striding = (struct sm_striding){.size = 1U << driver->single_stride_log_num_of_bytes,
                                            .count = 1U << driver->single_wqe_log_num_of_strides,
                                            .shift = driver->two_byte_shift_en ? 2 : 0};
    return 0;
}

static int describe_wq(struct sm_call *call, struct wq_object *wq)
{
    struct sm_pd_object *pd = sm_object_in(call, UVERBS_ATTR_CREATE_WQ_PD_HANDLE, &sm_pd_type);
    struct sm_cq_object *cq = sm_object_in(call, UVERBS_ATTR_CREATE_WQ_CQ_HANDLE, &sm_cq_type);
    struct mlx5_ib_create_wq driver;
    int error;

    sm_in(call, UVERBS_ATTR_UHW_IN, &driver, sizeof(driver));
    if (need_ethernet(call) || sm_number_in(call, UVERBS_ATTR_CREATE_WQ_FLAGS) || driver.flags ||
        (driver.comp_mask & ~MLX5_IB_CREATE_WQ_STRIDING_RQ))
        return EOPNOTSUPP;
    if (!pd || !cq || sm_number_in(call, UVERBS_ATTR_CREATE_WQ_TYPE) != IB_UVERBS_WQT_RQ ||
        !sm_is_power_of_two(driver.rq_wqe_count) || driver.rq_wqe_count > SM_MAX_QUEUE ||
        driver.db_addr % SM_RECORD_SIZE ||
        driver.rq_wqe_shift > (uint32_t)__builtin_ctz(SM_MAX_RECEIVE_WQE) ||
        1U << driver.rq_wqe_shift < sizeof(struct mlx5_wqe_data_seg))
        return EINVAL;
    wq->object.uses[0] = &pd->object;
    wq->object.uses[1] = &cq->object;
    wq->qp = (struct sm_qp){.card = call->card,
                            .type = IBV_QPT_RAW_PACKET,
                            .pd = pd->number,
                            .user_index = driver.user_index,
                            .receive_cq = &cq->cq,
                            .rq = {.card = call->card,
                                   .memory = &call->file->memory,
                                   .ring = driver.buf_addr,
                                   .record = driver.db_addr + MLX5_RCV_DBR * sizeof(__be32),
                                   .pd = pd->number,
                                   .size = driver.rq_wqe_count,
                                   .stride = 1U << driver.rq_wqe_shift},
                            .raw.is_work_queue = true};
    error = driver.comp_mask ? describe_strides(&wq->qp, &driver) : 0;
    return error ? error
                 : sm_pin(call, driver.buf_addr, (uint64_t)wq->qp.rq.size * wq->qp.rq.stride, false,
                          &wq->object.pinned);
}

int sm_create_wq(struct sm_call *call)
{
    struct wq_object *wq = sm_object_new(call->file, &wq_type);
    struct mlx5_ib_create_wq_resp response = {.response_length = sizeof(response)};
    int error = describe_wq(call, wq);

    if (!error && (sm_may_create(call) || !sm_qp_add(&wq->qp)))
        error = ENOMEM;
    if (error) {
        free(wq);
        return error;
    }
    sm_object_add(&wq->object);
    sm_listen(&wq->object.listener, &wq->qp.listeners, call->file->events,
              sm_number_in(call, UVERBS_ATTR_CREATE_WQ_USER_HANDLE));
    sm_out_handle(call, UVERBS_ATTR_CREATE_WQ_HANDLE, &wq->object);
    sm_out_u32(call, UVERBS_ATTR_CREATE_WQ_RESP_MAX_WR,
               sm_number_in(call, UVERBS_ATTR_CREATE_WQ_MAX_WR));
    sm_out_u32(call, UVERBS_ATTR_CREATE_WQ_RESP_MAX_SGE,
               sm_number_in(call, UVERBS_ATTR_CREATE_WQ_MAX_SGE));
    sm_out_u32(call, UVERBS_ATTR_CREATE_WQ_RESP_WQ_NUM, wq->qp.number);
    sm_out(call, UVERBS_ATTR_UHW_OUT, &response, sizeof(response));
    return 0;
}

int sm_modify_wq(struct sm_call *call)
{
    static const enum ibv_qp_state states[] = {
        [IBV_WQS_RESET] = IBV_QPS_RESET, [IBV_WQS_RDY] = IBV_QPS_RTR, [IBV_WQS_ERR] = IBV_QPS_ERR};
    struct ib_uverbs_ex_modify_wq command;
    struct wq_object *wq;
    enum ibv_qp_state to;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    wq = sm_object_find(call->file, &wq_type, command.wq_handle);
    if (command.attr_mask & IBV_WQ_ATTR_FLAGS)
        return EOPNOTSUPP;
    if (!wq || !(command.attr_mask & IBV_WQ_ATTR_STATE) || command.wq_state >= SM_COUNT(states))
        return EINVAL;
    to = states[command.wq_state];
    if (to == IBV_QPS_RTR && call->card->faults.dead)
        return EIO;
    if ((to == IBV_QPS_RTR && wq->qp.state == IBV_QPS_ERR) ||
        (to == IBV_QPS_ERR && wq->qp.state == IBV_QPS_RESET))
        return sm_explain(call->card, EINVAL, "work queue %#x cannot go to state %u from its own",
                          wq->qp.number, command.wq_state);
    sm_qp_set_state(&wq->qp, to);
    return 0;
}

int sm_destroy_wq(struct sm_call *call)
{
    return sm_destroy_queue(call, sm_object_in(call, UVERBS_ATTR_DESTROY_WQ_HANDLE, &wq_type),
                            UVERBS_ATTR_DESTROY_WQ_RESP);
}

static void destroy_table(struct sm_object *object)
{
    struct table_object *table = (struct table_object *)object;

    for (uint32_t i = 0; i < table->size; i++)
        sm_container(table->queues[i], struct wq_object, qp)->object.users--;
}

static const struct sm_object_type table_type = {"indirection table", sizeof(struct table_object),
                                                 destroy_table};

int sm_create_wq_table(struct sm_call *call)
{
    struct ib_uverbs_ex_create_rwq_ind_table_resp response = {.response_length = sizeof(response)};
    struct {
        uint32_t comp_mask, log_size, handles[MAX_TABLE_SIZE];
    } command;
    struct table_object *table;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    if (command.comp_mask || command.log_size > SM_MAX_LOG_TABLE_SIZE)
        return EINVAL;
    for (uint32_t i = 0; i < 1U << command.log_size; i++)
        if (!sm_object_find(call->file, &wq_type, command.handles[i]))
            return EINVAL;
    if (sm_may_create(call))
        return ENOMEM;
    table = sm_object_new(call->file, &table_type);
    table->size = 1U << command.log_size;
    for (uint32_t i = 0; i < table->size; i++) {
        struct wq_object *wq = sm_object_find(call->file, &wq_type, command.handles[i]);

        wq->object.users++;
        table->queues[i] = &wq->qp;
    }
    sm_object_add(&table->object);
    response.ind_tbl_handle = response.ind_tbl_num = table->object.handle;
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}

int sm_destroy_wq_table(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_DESTROY_RWQ_IND_TBL_HANDLE, &table_type),
                      NULL);
}

int sm_describe_hash_qp(struct sm_call *call, struct sm_object *object, struct sm_qp *qp)
{
    struct sm_pd_object *pd = sm_object_in(call, UVERBS_ATTR_CREATE_QP_PD_HANDLE, &sm_pd_type);
    struct table_object *table =
        sm_object_in(call, UVERBS_ATTR_CREATE_QP_IND_TABLE_HANDLE, &table_type);
    struct mlx5_ib_create_qp_rss driver;
    uint64_t fields;

    sm_in(call, UVERBS_ATTR_UHW_IN, &driver, sizeof(driver));
    fields = driver.rx_hash_fields_mask;
    if (qp->type != IBV_QPT_RAW_PACKET || driver.comp_mask || (driver.flags & ~SM_SELF_LOOPBACK) ||
        sm_attribute(call, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE) || (fields & ~HASH_FIELDS) ||
        driver.rx_hash_function != MLX5_RX_HASH_FUNC_TOEPLITZ)
        return EOPNOTSUPP;
    if (!pd || !table || driver.rx_key_len != SM_HASH_KEY_SIZE ||
        ((fields & HASH_IPV4) && (fields & HASH_IPV6)) ||
        ((fields & HASH_TCP) && (fields & HASH_UDP)))
        return EINVAL;
    object->uses[0] = &pd->object;
    object->uses[1] = &table->object;
    qp->raw.hash =
        (struct sm_hash){.queues = table->queues, .queue_count = table->size, .fields = fields};
    memcpy(qp->raw.hash.key, driver.rx_hash_key, SM_HASH_KEY_SIZE);
    return sm_describe_raw_qp(call, qp, driver.flags);
}
