/* The commands that create, open and destroy QPs. */
#include "base/util.h"
#include "kernel/raw.h"

enum {
    KNOWN_DRIVER_FLAGS =
        MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE | MLX5_QP_FLAG_UAR_PAGE_INDEX,
    KNOWN_FLAGS = IB_UVERBS_QP_CREATE_SQ_SIG_ALL | IB_UVERBS_QP_CREATE_BLOCK_MULTICAST_LOOPBACK,
};

enum { USES_DOMAIN, USES_SEND_CQ, USES_RECEIVE_CQ, USES_SRQ, USES_UAR };

/* Attributes of kernels newer than our headers. */
enum { QP_RINGS = UVERBS_ATTR_CREATE_QP_RESP_QP_NUM + 1, QP_RECORD = UVERBS_ATTR_UHW_OUT + 1 };

static void destroy_qp(struct sm_object *object)
{
    struct sm_shared_qp *shared = ((struct sm_qp_object *)object)->shared;

    if (--shared->handles)
        return;
    sm_qp_remove(&shared->qp);
    free(shared);
}

const struct sm_object_type sm_qp_type = {"QP", sizeof(struct sm_qp_object), destroy_qp};

static int find_parts(struct sm_call *call, struct sm_object *object, struct sm_qp *qp,
                      uint32_t page_number)
{
    struct sm_pd_object *pd = sm_object_in(call, UVERBS_ATTR_CREATE_QP_PD_HANDLE, &sm_pd_type);
    struct sm_cq_object *send =
        sm_object_in(call, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, &sm_cq_type);
    struct sm_cq_object *receive =
        sm_object_in(call, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, &sm_cq_type);
    struct sm_srq_object *srq = sm_object_in(call, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE, &sm_srq_type);
    struct sm_object *page;

    qp->uar = sm_uar_find(call, page_number, &page);
    if (!pd || !send || !page || (!receive && qp->type != IBV_QPT_XRC_SEND) ||
        (sm_attribute(call, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE) && (!srq || srq->srq.xrcd)))
        return EINVAL;
    object->uses[USES_DOMAIN] = &pd->object;
    object->uses[USES_SEND_CQ] = &send->object;
    object->uses[USES_RECEIVE_CQ] = (struct sm_object *)receive;
    object->uses[USES_SRQ] = (struct sm_object *)srq;
    object->uses[USES_UAR] = page;
    qp->pd = pd->number;
    qp->send_cq = &send->cq;
    qp->receive_cq = receive ? &receive->cq : NULL;
    qp->srq = srq ? &srq->srq : NULL;
    return 0;
}

static bool is_queue_size(uint32_t size)
{
    return !size || (sm_is_power_of_two(size) && size <= SM_MAX_QUEUE);
}

/* A raw-packet QP has a buffer for each queue. Both count as pinned, but one upcall is all. */
static int pin_apart(struct sm_call *call, struct sm_object *object, struct sm_qp *qp,
                     const struct mlx5_ib_create_qp *driver)
{
    uint64_t receive_bytes = (uint64_t)qp->rq.size * qp->rq.stride;
    uint64_t send_bytes = (uint64_t)qp->sq.size * MLX5_SEND_WQE_BB;
    int error;

    qp->sq.ring = driver->sq_buf_addr;
    if (!receive_bytes)
        return send_bytes ? sm_pin(call, qp->sq.ring, send_bytes, false, &object->pinned) : 0;
    error = sm_pin(call, qp->rq.ring, receive_bytes, false, &object->pinned);
    object->pinned += send_bytes;
    return error;
}

/* One buffer holds the receive queue and then the send queue; one record, their two counters. */
static int lay_out(struct sm_call *call, struct sm_object *object, struct sm_qp *qp,
                   const struct mlx5_ib_create_qp *driver)
{
    struct sm_rings rings = {.id = QP_RINGS,
                             .record_id = QP_RECORD,
                             .start = driver->buf_addr,
                             .record = driver->db_addr};
    uint64_t receive_bytes;
    int error;

    if (!is_queue_size(driver->sq_wqe_count) || !is_queue_size(driver->rq_wqe_count) ||
        driver->db_addr % SM_RECORD_SIZE ||
        driver->rq_wqe_shift > (uint32_t)__builtin_ctz(SM_MAX_RECEIVE_WQE) ||
        (driver->rq_wqe_count && 1U << driver->rq_wqe_shift < sizeof(struct mlx5_wqe_data_seg)))
        return EINVAL;
    receive_bytes = (uint64_t)driver->rq_wqe_count << driver->rq_wqe_shift;
    if (qp->type != IBV_QPT_RAW_PACKET)
        rings.length = receive_bytes + (uint64_t)driver->sq_wqe_count * MLX5_SEND_WQE_BB;
    error = sm_place_rings(call, object, &rings);
    if (error)
        return error;
    qp->rq = (struct sm_rq){.card = call->card,
                            .memory = rings.memory,
                            .record_memory = rings.record_memory,
                            .ring = rings.start,
                            .record = rings.record + MLX5_RCV_DBR * sizeof(__be32),
                            .pd = qp->pd,
                            .size = qp->srq || !qp->receive_cq ? 0 : driver->rq_wqe_count,
                            .stride = 1U << driver->rq_wqe_shift};
    qp->sq = (struct sm_sq){.memory = rings.memory,
                            .record_memory = rings.record_memory,
                            .ring = rings.start + receive_bytes,
                            .record = rings.record + MLX5_SND_DBR * sizeof(__be32),
                            .size = driver->sq_wqe_count};
    return qp->type == IBV_QPT_RAW_PACKET ? pin_apart(call, object, qp, driver) : 0;
}

/* A DCT has no ring. It receives into an SRQ, and scatters only into completions of 128 bytes. */
static int describe_dct(struct sm_call *call, struct sm_object *object, struct sm_qp *qp,
                        const struct mlx5_ib_create_qp *driver)
{
    struct sm_pd_object *pd = sm_object_in(call, UVERBS_ATTR_CREATE_QP_PD_HANDLE, &sm_pd_type);
    struct sm_cq_object *cq = sm_object_in(call, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, &sm_cq_type);
    struct sm_srq_object *srq = sm_object_in(call, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE, &sm_srq_type);

    if (!pd || !cq || !srq || srq->srq.xrcd)
        return sm_explain(call->card, EINVAL, "a DCT needs a PD, a receive CQ and an SRQ");
    object->uses[USES_DOMAIN] = &pd->object;
    object->uses[USES_RECEIVE_CQ] = &cq->object;
    object->uses[USES_SRQ] = &srq->object;
    qp->pd = pd->number;
    qp->receive_cq = &cq->cq;
    qp->srq = &srq->srq;
    qp->rq.memory = srq->srq.rq.memory;
    qp->dc_key = driver->access_key;
    qp->scatter_requests =
        driver->flags & MLX5_QP_FLAG_SCATTER_CQE && cq->cq.entry_size == sizeof(struct sm_cqe);
    return 0;
}

/* Settles which half of DC a QP of the driver's own type is, and takes the flag that says so. */
static int choose_dc_type(struct sm_shared_qp *shared, struct mlx5_ib_create_qp *driver)
{
    uint32_t kind = driver->flags & (MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_TYPE_DCT);
    struct sm_qp *qp = &shared->qp;

    if (qp->card->profile.no_dc)
        return sm_explain(qp->card, EOPNOTSUPP, "the card has no DC");
    driver->flags &= ~kind;
    if (kind == MLX5_QP_FLAG_TYPE_DCT)
        qp->type = SM_QPT_DCT;
    else if (kind != MLX5_QP_FLAG_TYPE_DCI || shared->capacity.max_recv_wr)
        return sm_explain(qp->card, EINVAL, "it is no DCT, and no DCI without a receive queue");
    return 0;
}

static int describe(struct sm_call *call, struct sm_object *object, struct sm_shared_qp *shared)
{
    uint32_t flags = sm_number_in(call, UVERBS_ATTR_CREATE_QP_FLAGS);
    struct sm_qp *qp = &shared->qp;
    struct mlx5_ib_create_qp driver;
    int error;

    sm_in(call, UVERBS_ATTR_UHW_IN, &driver, sizeof(driver));
    sm_in(call, UVERBS_ATTR_CREATE_QP_CAP, &shared->capacity, sizeof(shared->capacity));
    shared->signal_all = flags & IB_UVERBS_QP_CREATE_SQ_SIG_ALL;
    /* Broadcom's library refuses by itself, and leaves errno as it was. An ioctl must set one.
     * libmlx5 gives the room that is left in an entry, which may be less than none. */
    if ((int32_t)shared->capacity.max_inline_data > call->card->profile.max_inline)
        return sm_explain(call->card, EAGAIN, "the card takes less inline data");
    qp->card = call->card;
    qp->type = sm_number_in(call, UVERBS_ATTR_CREATE_QP_TYPE);
    if (sm_attribute(call, UVERBS_ATTR_CREATE_QP_IND_TABLE_HANDLE))
        return flags ? EOPNOTSUPP : sm_describe_hash_qp(call, object, qp);
    if (qp->type == IBV_QPT_RAW_PACKET) {
        error = sm_describe_raw_qp(call, qp, driver.flags);
        if (error)
            return error;
        driver.flags &= ~SM_SELF_LOOPBACK;
    }
    error = qp->type == IBV_QPT_DRIVER ? choose_dc_type(shared, &driver) : 0;
    if (error)
        return error;
    qp->user_index = driver.uidx;
    if ((flags & ~KNOWN_FLAGS) || (driver.flags & ~KNOWN_DRIVER_FLAGS) ||
        sm_attribute(call, UVERBS_ATTR_CREATE_QP_SOURCE_QPN))
        return EOPNOTSUPP;
    if (qp->type == IBV_QPT_XRC_RECV) {
        object->uses[USES_DOMAIN] =
            sm_object_in(call, UVERBS_ATTR_CREATE_QP_XRCD_HANDLE, &sm_xrcd_type);
        if (!object->uses[USES_DOMAIN])
            return EINVAL;
        qp->xrcd = sm_xrcd_number(object->uses[USES_DOMAIN]);
        return 0;
    }
    if (qp->type == SM_QPT_DCT)
        return describe_dct(call, object, qp, &driver);
    if (qp->type != IBV_QPT_RC && qp->type != SM_QPT_DCI && qp->type != IBV_QPT_UD &&
        qp->type != IBV_QPT_XRC_SEND && qp->type != IBV_QPT_RAW_PACKET)
        return EOPNOTSUPP;

    /* A reply can go only into a completion that exists, hence the second condition. */
    qp->scatter_requests = (qp->type == IBV_QPT_RC || qp->type == SM_QPT_DCI) &&
                           (driver.flags & MLX5_QP_FLAG_SCATTER_CQE);
    qp->scatter_replies = qp->scatter_requests &&
                          (shared->signal_all || (driver.flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE));
    error = find_parts(call, object, qp, driver.bfreg_index);
    return error ? error : lay_out(call, object, qp, &driver);
}

static void add_handle(struct sm_qp_object *handle, struct sm_shared_qp *shared, uint64_t cookie)
{
    shared->handles++;
    handle->shared = shared;
    sm_object_add(&handle->object);
    sm_listen(&handle->object.listener, &shared->qp.listeners, handle->object.file->events, cookie);
}

int sm_create_qp(struct sm_call *call)
{
    struct sm_qp_object *handle = sm_object_new(call->file, &sm_qp_type);
    struct sm_shared_qp *shared = sm_alloc(sizeof(*shared));
    struct mlx5_ib_create_qp_resp response = {0};
    int error = describe(call, &handle->object, shared);

    if (!error && (sm_may_create(call) || !sm_qp_add(&shared->qp)))
        error = ENOMEM;
    if (error) {
        free(shared);
        free(handle);
        return error;
    }
    add_handle(handle, shared, sm_number_in(call, UVERBS_ATTR_CREATE_QP_USER_HANDLE));
    sm_out_handle(call, UVERBS_ATTR_CREATE_QP_HANDLE, &handle->object);
    sm_out(call, UVERBS_ATTR_CREATE_QP_RESP_CAP, &shared->capacity, sizeof(shared->capacity));
    /* A DCT learns its number when it is ready to receive. */
    sm_out_u32(call, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM,
               shared->qp.type == SM_QPT_DCT ? 0 : shared->qp.number);
    sm_out(call, UVERBS_ATTR_UHW_OUT, &response, sizeof(response));
    return 0;
}

int sm_open_qp(struct sm_call *call)
{
    struct ib_uverbs_create_qp_resp response = {0};
    struct ib_uverbs_open_qp command;
    struct sm_qp_object *handle;
    struct sm_object *xrcd;
    struct sm_qp *qp;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    xrcd = sm_object_find(call->file, &sm_xrcd_type, command.pd_handle);
    qp = sm_qp_find(command.qpn);
    if (!xrcd || !qp || command.qp_type != IBV_QPT_XRC_RECV || qp->xrcd != sm_xrcd_number(xrcd))
        return EINVAL;
    if (sm_may_create(call))
        return ENOMEM;
    handle = sm_object_new(call->file, &sm_qp_type);
    handle->object.uses[USES_DOMAIN] = xrcd;
    add_handle(handle, sm_container(qp, struct sm_shared_qp, qp), command.user_handle);
    response.qp_handle = handle->object.handle;
    response.qpn = qp->number;
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}

/* The older form of the next. */
int sm_write_destroy_qp(struct sm_call *call)
{
    struct ib_uverbs_destroy_qp command;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    return sm_destroy_queue(call, sm_object_find(call->file, &sm_qp_type, command.qp_handle),
                            UVERBS_ATTR_CORE_OUT);
}

int sm_destroy_qp(struct sm_call *call)
{
    return sm_destroy_queue(call, sm_object_in(call, UVERBS_ATTR_DESTROY_QP_HANDLE, &sm_qp_type),
                            UVERBS_ATTR_DESTROY_QP_RESP);
}
