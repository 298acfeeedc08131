/* The commands on completion channels, completion queues and shared receive queues. */
#include "base/util.h"
#include "kernel/verbs.h"

/* Attributes of kernels newer than our headers. */
enum { CQ_RING = UVERBS_ATTR_CREATE_CQ_EVENT_FD + 5, CQ_RECORD = UVERBS_ATTR_UHW_OUT + 2 };

static uint64_t round_up_to_power_of_two(uint64_t value)
{
    return value <= 1 ? 1 : 2ULL << (63 - __builtin_clzll(value - 1));
}

int sm_create_comp_channel(struct sm_call *call)
{
    struct ib_uverbs_attr *out = sm_attribute(call, UVERBS_ATTR_CORE_OUT);
    struct sm_channel *channel;
    int reader, error = out ? sm_may_create(call) : ENOSPC;

    if (error)
        return error;
    channel = sm_channel_create(sizeof(struct ib_uverbs_comp_event_desc), &reader);
    if (!channel)
        return errno;
    /* It lives on until the application closes its end. */
    sm_channel_release(channel);
    sm_out_fd(call, reader, out->data, sizeof(struct ib_uverbs_create_comp_channel_resp));
    return 0;
}

static void destroy_cq(struct sm_object *object)
{
    struct sm_cq_object *cq = (struct sm_cq_object *)object;

    sm_unlisten(&cq->completions);
    sm_cq_remove(&cq->cq);
}

const struct sm_object_type sm_cq_type = {"CQ", sizeof(struct sm_cq_object), destroy_cq};

static int place_cq(struct sm_call *call, struct sm_cq_object *object)
{
    struct sm_cq *cq = &object->cq;
    struct sm_rings rings = {.id = CQ_RING,
                             .record_id = CQ_RECORD,
                             .start = cq->ring,
                             .record = cq->record,
                             .length = (uint64_t)cq->size * cq->entry_size,
                             .write = true};
    int error = sm_place_rings(call, &object->object, &rings);

    cq->memory = rings.memory;
    cq->ring = rings.start;
    cq->record_memory = rings.record_memory;
    cq->record = rings.record;
    return error;
}

static int describe_cq(struct sm_call *call, struct sm_cq_object *cq)
{
    uint64_t entries = sm_number_in(call, UVERBS_ATTR_CREATE_CQ_CQE);
    uint32_t flags = sm_number_in(call, UVERBS_ATTR_CREATE_CQ_FLAGS);
    struct mlx5_ib_create_cq driver;
    struct sm_object *page;
    struct sm_uar *uar;

    sm_in(call, UVERBS_ATTR_UHW_IN, &driver, sizeof(driver));
    uar = sm_uar_find(call, driver.uar_page_index, &page);
    if (!page || entries >= SM_MAX_CQ || (driver.cqe_size != 64 && driver.cqe_size != 128) ||
        driver.db_addr % SM_RECORD_SIZE)
        return EINVAL;
    if (driver.cqe_comp_en ||
        (flags & ~(IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN | IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION)) ||
        driver.flags != MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX)
        return EOPNOTSUPP;
    cq->object.uses[0] = page;
    cq->cq = (struct sm_cq){.card = call->card,
                            .uar = uar,
                            .ring = driver.buf_addr,
                            .record = driver.db_addr,
                            .size = round_up_to_power_of_two(entries + 1),
                            .entry_size = driver.cqe_size,
                            .ignore_overrun = flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN};
    return place_cq(call, cq);
}

static int find_channel(struct sm_call *call, struct sm_channel **channel)
{
    int fd = -1, error;

    if (!sm_attribute(call, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL))
        return 0;
    error = sm_borrow_fd(call, sm_number_in(call, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL), &fd);
    if (error)
        return error;
    *channel = sm_channel_find(fd, sizeof(struct ib_uverbs_comp_event_desc));
    return *channel ? 0 : EBADF;
}

int sm_create_cq(struct sm_call *call)
{
    uint64_t cookie = sm_number_in(call, UVERBS_ATTR_CREATE_CQ_USER_HANDLE);
    struct sm_cq_object *cq = sm_object_new(call->file, &sm_cq_type);
    struct sm_channel *channel = NULL;
    int error = find_channel(call, &channel);

    if (!error && sm_number_in(call, UVERBS_ATTR_CREATE_CQ_COMP_VECTOR) >= SM_COMPLETION_VECTORS)
        error = EINVAL;
    if (!error)
        error = describe_cq(call, cq);
    if (!error && (sm_may_create(call) || !sm_cq_add(&cq->cq)))
        error = ENOMEM;
    if (error) {
        free(cq);
        goto release_channel;
    }
    sm_object_add(&cq->object);
    sm_listen(&cq->object.listener, &cq->cq.listeners, call->file->events, cookie);
    sm_listen(&cq->completions, &cq->cq.completion_listeners, channel, cookie);
    sm_out_handle(call, UVERBS_ATTR_CREATE_CQ_HANDLE, &cq->object);
    sm_out_u32(call, UVERBS_ATTR_CREATE_CQ_RESP_CQE, cq->cq.size - 1);
    sm_out_u32(call, UVERBS_ATTR_UHW_OUT, cq->cq.number);
release_channel:
    sm_channel_release(channel);
    return error;
}

int sm_destroy_cq(struct sm_call *call)
{
    struct sm_cq_object *cq = sm_object_in(call, UVERBS_ATTR_DESTROY_CQ_HANDLE, &sm_cq_type);
    struct ib_uverbs_destroy_cq_resp response = {0};
    int error;

    if (cq && !cq->object.users)
        response.comp_events_reported = sm_unlisten(&cq->completions);
    error = sm_destroy(call, (struct sm_object *)cq, &response.async_events_reported);
    sm_out(call, UVERBS_ATTR_DESTROY_CQ_RESP, &response, sizeof(response));
    return error;
}

static void destroy_srq(struct sm_object *object)
{
    sm_srq_remove(&((struct sm_srq_object *)object)->srq);
}

const struct sm_object_type sm_srq_type = {"SRQ", sizeof(struct sm_srq_object), destroy_srq};

static int describe_xrc(struct sm_call *call, struct sm_srq_object *srq)
{
    struct sm_object *xrcd = sm_object_in(call, UVERBS_ATTR_CREATE_SRQ_XRCD_HANDLE, &sm_xrcd_type);
    struct sm_cq_object *cq = sm_object_in(call, UVERBS_ATTR_CREATE_SRQ_CQ_HANDLE, &sm_cq_type);

    if (!xrcd || !cq)
        return EINVAL;
    srq->object.uses[1] = xrcd;
    srq->object.uses[2] = &cq->object;
    srq->srq.xrcd = sm_xrcd_number(xrcd);
    srq->srq.cq = &cq->cq;
    return 0;
}

static int describe_srq(struct sm_call *call, struct sm_srq_object *srq)
{
    struct sm_pd_object *pd = sm_object_in(call, UVERBS_ATTR_CREATE_SRQ_PD_HANDLE, &sm_pd_type);
    uint64_t entries = sm_number_in(call, UVERBS_ATTR_CREATE_SRQ_MAX_WR);
    uint64_t segments = sm_number_in(call, UVERBS_ATTR_CREATE_SRQ_MAX_SGE);
    uint64_t type = sm_number_in(call, UVERBS_ATTR_CREATE_SRQ_TYPE);
    struct sm_rq *rq = &srq->srq.rq;
    struct mlx5_ib_create_srq driver;

    sm_in(call, UVERBS_ATTR_UHW_IN, &driver, sizeof(driver));
    if (driver.flags || type > IB_UVERBS_SRQT_XRC)
        return EOPNOTSUPP;
    if (!pd || entries >= SM_MAX_QUEUE || segments > SM_MAX_SGE + 1 ||
        (type == IB_UVERBS_SRQT_XRC && describe_xrc(call, srq)))
        return EINVAL;
    srq->object.uses[0] = &pd->object;
    srq->srq.user_index = driver.uidx;
    *rq = (struct sm_rq){.card = call->card,
                         .memory = &call->file->memory,
                         .ring = driver.buf_addr,
                         .record = driver.db_addr,
                         .pd = pd->number,
                         .size = round_up_to_power_of_two(entries + 1),
                         .stride = round_up_to_power_of_two(sm_max(segments + 1, 2)) *
                                   sizeof(struct mlx5_wqe_data_seg),
                         .linked = true};
    return sm_pin(call, rq->ring, (uint64_t)rq->size * rq->stride, false, &srq->object.pinned);
}

static uint32_t srq_segments(const struct sm_srq *srq)
{
    return srq->rq.stride / sizeof(struct mlx5_wqe_data_seg) - 1;
}

int sm_create_srq(struct sm_call *call)
{
    struct sm_srq_object *srq = sm_object_new(call->file, &sm_srq_type);
    int error = describe_srq(call, srq);

    if (!error && (sm_may_create(call) || !sm_srq_add(&srq->srq)))
        error = ENOMEM;
    if (error) {
        free(srq);
        return error;
    }
    sm_object_add(&srq->object);
    sm_listen(&srq->object.listener, &srq->srq.listeners, call->file->events,
              sm_number_in(call, UVERBS_ATTR_CREATE_SRQ_USER_HANDLE));
    sm_out_handle(call, UVERBS_ATTR_CREATE_SRQ_HANDLE, &srq->object);
    sm_out_u32(call, UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, srq->srq.rq.size - 1);
    sm_out_u32(call, UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, srq_segments(&srq->srq));
    sm_out_u32(call, UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM, srq->srq.number);
    sm_out_u32(call, UVERBS_ATTR_UHW_OUT, srq->srq.number);
    return 0;
}

int sm_modify_srq(struct sm_call *call)
{
    struct ib_uverbs_modify_srq command;
    struct sm_srq_object *srq;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    srq = sm_object_find(call->file, &sm_srq_type, command.srq_handle);
    if (!srq || (command.attr_mask & IBV_SRQ_MAX_WR))
        return EINVAL;
    if (!(command.attr_mask & IBV_SRQ_LIMIT))
        return 0;
    if (command.srq_limit >= srq->srq.rq.size)
        return EINVAL;
    srq->srq.limit = command.srq_limit;
    return 0;
}

int sm_query_srq(struct sm_call *call)
{
    struct ib_uverbs_query_srq_resp response = {0};
    struct ib_uverbs_query_srq command;
    struct sm_srq_object *srq;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    srq = sm_object_find(call->file, &sm_srq_type, command.srq_handle);
    if (!srq)
        return EINVAL;
    response.max_wr = srq->srq.rq.size - 1;
    response.max_sge = srq_segments(&srq->srq);
    response.srq_limit = srq->srq.limit;
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}

int sm_destroy_srq(struct sm_call *call)
{
    return sm_destroy_queue(call, sm_object_in(call, UVERBS_ATTR_DESTROY_SRQ_HANDLE, &sm_srq_type),
                            UVERBS_ATTR_DESTROY_SRQ_RESP);
}
