/* Finds the handler of a uverbs ioctl, or of the older command that one wraps. */
#include "base/util.h"
#include "kernel/raw.h"

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <string.h>

/* An object number of our own, under which the wrapped commands are listed. */
enum { WRITE = 1 << 16 };

#define EXTENDED IB_USER_VERBS_CMD_FLAG_EXTENDED

/* As in the driver, a dead card still lets its objects be looked at and taken down. */
enum need { NEEDS_FILE, NEEDS_CONTEXT, NEEDS_LIVE_CARD };

static const struct method {
    uint32_t object, id;
    sm_handler *handler;
    const char *name;
    enum need need;
} methods[] = {
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, sm_get_context, "get_context", NEEDS_FILE},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, sm_query_port, "query_port", NEEDS_CONTEXT},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY, sm_query_gid_entry, "query_gid",
     NEEDS_CONTEXT},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE, sm_query_gid_table, "query_gid_table",
     NEEDS_CONTEXT},
    {UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, sm_alloc_async_events,
     "alloc_async_events", NEEDS_CONTEXT},
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC, sm_alloc_uar, "alloc_uar", NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY, sm_free_uar, "free_uar", NEEDS_CONTEXT},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, sm_reg_dmabuf_mr, "reg_dmabuf_mr",
     NEEDS_LIVE_CARD},
    {UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, sm_create_cq, "create_cq", NEEDS_LIVE_CARD},
    {UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY, sm_destroy_cq, "destroy_cq", NEEDS_CONTEXT},
    {UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE, sm_create_srq, "create_srq", NEEDS_LIVE_CARD},
    {UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_DESTROY, sm_destroy_srq, "destroy_srq", NEEDS_CONTEXT},
    {UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, sm_create_qp, "create_qp", NEEDS_LIVE_CARD},
    {UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY, sm_destroy_qp, "destroy_qp", NEEDS_CONTEXT},
    {UVERBS_OBJECT_WQ, UVERBS_METHOD_WQ_CREATE, sm_create_wq, "create_wq", NEEDS_LIVE_CARD},
    {UVERBS_OBJECT_WQ, UVERBS_METHOD_WQ_DESTROY, sm_destroy_wq, "destroy_wq", NEEDS_CONTEXT},
    {UVERBS_OBJECT_RWQ_IND_TBL, UVERBS_METHOD_RWQ_IND_TBL_DESTROY, sm_destroy_wq_table,
     "destroy_rwq_ind_table", NEEDS_CONTEXT},
    {UVERBS_OBJECT_FLOW, UVERBS_METHOD_FLOW_DESTROY, sm_destroy_flow, "destroy_flow",
     NEEDS_CONTEXT},
    {UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_CREATE, sm_create_counters, "create_counters",
     NEEDS_LIVE_CARD},
    {UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_READ, sm_read_counters, "read_counters",
     NEEDS_LIVE_CARD},
    {UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_DESTROY, sm_destroy_counters,
     "destroy_counters", NEEDS_CONTEXT},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT, sm_query_context, "query_context",
     NEEDS_CONTEXT},
    {UVERBS_OBJECT_PD, MLX5_IB_METHOD_PD_QUERY, sm_query_pd, "query_pd", NEEDS_CONTEXT},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_QUERY_MR, sm_query_mr, "query_mr", NEEDS_CONTEXT},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, sm_advise_mr, "advise_mr", NEEDS_LIVE_CARD},

    {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER, sm_devx_general, "devx_general",
     NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_EQN, sm_devx_query_eqn, "devx_query_eqn",
     NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT, sm_devx_subscribe, "devx_subscribe",
     NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE, sm_devx_create, "devx_create",
     NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY, sm_devx_modify, "devx_modify",
     NEEDS_CONTEXT},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY, sm_devx_query, "devx_query",
     NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_ASYNC_QUERY, sm_devx_query_async,
     "devx_query_async", NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, sm_devx_destroy, "devx_destroy",
     NEEDS_CONTEXT},
    {MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG, sm_devx_reg_umem, "devx_reg_umem",
     NEEDS_LIVE_CARD},
    {MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG, sm_devx_dereg_umem,
     "devx_dereg_umem", NEEDS_CONTEXT},
    {MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC,
     sm_devx_alloc_events, "devx_alloc_events", NEEDS_CONTEXT},
    {MLX5_IB_OBJECT_DEVX_ASYNC_CMD_FD, MLX5_IB_METHOD_DEVX_ASYNC_CMD_FD_ALLOC,
     sm_devx_alloc_answers, "devx_alloc_answers", NEEDS_CONTEXT},

    {WRITE, IB_USER_VERBS_CMD_QUERY_DEVICE, sm_query_device, "query_device", NEEDS_CONTEXT},
    {WRITE, EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE, sm_query_device_ex, "query_device_ex",
     NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_ALLOC_PD, sm_alloc_pd, "alloc_pd", NEEDS_LIVE_CARD},
    {WRITE, IB_USER_VERBS_CMD_DEALLOC_PD, sm_dealloc_pd, "dealloc_pd", NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_OPEN_XRCD, sm_open_xrcd, "open_xrcd", NEEDS_LIVE_CARD},
    {WRITE, IB_USER_VERBS_CMD_CLOSE_XRCD, sm_close_xrcd, "close_xrcd", NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_CREATE_AH, sm_create_ah, "create_ah", NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_DESTROY_AH, sm_destroy_ah, "destroy_ah", NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_REG_MR, sm_reg_mr, "reg_mr", NEEDS_LIVE_CARD},
    {WRITE, IB_USER_VERBS_CMD_DEREG_MR, sm_dereg_mr, "dereg_mr", NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, sm_create_comp_channel, "create_comp_channel",
     NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_MODIFY_SRQ, sm_modify_srq, "modify_srq", NEEDS_LIVE_CARD},
    {WRITE, IB_USER_VERBS_CMD_QUERY_SRQ, sm_query_srq, "query_srq", NEEDS_LIVE_CARD},
    {WRITE, IB_USER_VERBS_CMD_OPEN_QP, sm_open_qp, "open_qp", NEEDS_LIVE_CARD},
    {WRITE, IB_USER_VERBS_CMD_DESTROY_QP, sm_write_destroy_qp, "destroy_qp", NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_MODIFY_QP, sm_modify_qp, "modify_qp", NEEDS_CONTEXT},
    {WRITE, EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP, sm_modify_qp, "modify_qp_ex", NEEDS_CONTEXT},
    {WRITE, IB_USER_VERBS_CMD_QUERY_QP, sm_query_qp, "query_qp", NEEDS_LIVE_CARD},
    {WRITE, EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_WQ, sm_modify_wq, "modify_wq", NEEDS_CONTEXT},
    {WRITE, EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, sm_create_wq_table,
     "create_rwq_ind_table", NEEDS_LIVE_CARD},
    {WRITE, EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_FLOW, sm_create_flow, "create_flow",
     NEEDS_LIVE_CARD},
};

static bool is_devx(uint32_t object)
{
    return object == MLX5_IB_OBJECT_DEVX || object == MLX5_IB_OBJECT_DEVX_OBJ ||
           object == MLX5_IB_OBJECT_DEVX_UMEM || object == MLX5_IB_OBJECT_DEVX_ASYNC_CMD_FD ||
           object == MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD;
}

static int run(struct sm_call *call, const struct method *method)
{
    int error;

    if (method->need >= NEEDS_CONTEXT && !call->file->has_context)
        return EINVAL;
    if (method->need == NEEDS_LIVE_CARD && call->card->faults.dead)
        error = EIO;
    else
        error = method->handler(call);
    /* Opening a device and listing its GIDs both go by trial and error. */
    if (error > 0 && error != ENODATA && method->need != NEEDS_FILE)
        sm_explain(call->card, 0, "%s: %s", method->name, strerror(error));
    return error;
}

int sm_uverbs_ioctl(struct sm_call *call)
{
    struct ib_uverbs_ioctl_hdr *header = (void *)call->reply->data;
    uint32_t object, id;

    call->header = memcpy(header, call->request->data, call->request->size);
    call->reply->size = call->request->size;
    if (call->request->size < sizeof(*header) ||
        call->request->size != sizeof(*header) + header->num_attrs * sizeof(header->attrs[0]))
        return EINVAL;
    if (header->driver_id != RDMA_DRIVER_MLX5)
        return EINVAL;
    object = header->object_id;
    id = header->method_id;
    if (object == UVERBS_OBJECT_DEVICE && id == UVERBS_METHOD_INVOKE_WRITE) {
        object = WRITE;
        id = sm_number_in(call, UVERBS_ATTR_WRITE_CMD);
        /* This is also how libibverbs learns that commands may be wrapped. */
        if (!sm_attribute(call, UVERBS_ATTR_CORE_IN))
            return ENOSPC;
    }
    /* libmlx5 tries DevX whenever it opens a device, so that goes unmentioned. */
    if (is_devx(object) && !call->file->owner->has_devx)
        return EPROTONOSUPPORT;
    for (size_t i = 0; i < SM_COUNT(methods); i++)
        if (methods[i].object == object && methods[i].id == id)
            return run(call, &methods[i]);
    if (object == WRITE)
        return sm_explain(call->card, EOPNOTSUPP, "uverbs command %#x is not modelled", id);
    return sm_explain(call->card, EPROTONOSUPPORT, "method %#x of object %#x is not modelled", id,
                      object);
}
