/* DevX's two kinds of channel: for the events of its objects, and for answers to queries. */
#include "base/util.h"
#include "devx/devx.h"

#include <rdma/mlx5_user_ioctl_verbs.h>

enum channel_kind { COOKIES = 1, ENTRIES, ANSWERS };

enum { MAX_EVENT_TYPES = 16 };

/* What follows the cookie, unless the channel omits it: an entry of the card's event queue. */
struct entry {
    uint8_t reserved, type, unused[30];
    __be32 data[7]; /* the seventh names the queue, but for a CQ's error it is the first */
    uint8_t end[4];
};

struct subscription {
    struct sm_listener listener;
    enum ibv_event_type type;
    uint8_t event;
    bool with_entry;
    uint32_t number;
};

static const struct {
    enum prm_event event;
    enum ibv_event_type type;
    const struct sm_object_type *object;
} known[] = {
    {PRM_EVENT_COMPLETION, 0, &sm_devx_cq_type},
    {PRM_EVENT_CQ_ERROR, IBV_EVENT_CQ_ERR, &sm_devx_cq_type},
    {PRM_EVENT_ESTABLISHED, IBV_EVENT_COMM_EST, &sm_devx_qp_type},
    {PRM_EVENT_QP_FATAL, IBV_EVENT_QP_FATAL, &sm_devx_qp_type},
    {PRM_EVENT_BAD_REQUEST, IBV_EVENT_QP_REQ_ERR, &sm_devx_qp_type},
    {PRM_EVENT_BAD_ACCESS, IBV_EVENT_QP_ACCESS_ERR, &sm_devx_qp_type},
    {PRM_EVENT_LAST_WQE, IBV_EVENT_QP_LAST_WQE_REACHED, &sm_devx_qp_type},
    {PRM_EVENT_SRQ_ERROR, IBV_EVENT_SRQ_ERR, &sm_devx_srq_type},
    {PRM_EVENT_SRQ_LIMIT, IBV_EVENT_SRQ_LIMIT_REACHED, &sm_devx_srq_type},
};

static int make_channel(struct sm_call *call, uint16_t id, enum channel_kind kind)
{
    struct ib_uverbs_attr *handle = sm_attribute(call, id);
    struct sm_channel *channel;
    int reader;

    if (!handle)
        return EINVAL;
    channel = sm_channel_create_packets(kind, &reader);
    if (!channel)
        return errno;
    /* It lives on until the application closes its end. */
    sm_channel_release(channel);
    sm_out_fd_handle(call, reader, handle);
    return 0;
}

int sm_devx_alloc_events(struct sm_call *call)
{
    uint64_t flags = sm_number_in(call, MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS);

    if (flags & ~MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA)
        return EINVAL;
    return make_channel(call, MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE,
                        flags ? COOKIES : ENTRIES);
}

int sm_devx_alloc_answers(struct sm_call *call)
{
    return make_channel(call, MLX5_IB_ATTR_DEVX_ASYNC_CMD_FD_ALLOC_HANDLE, ANSWERS);
}

int sm_answer_channel(struct sm_call *call, uint16_t id, struct sm_channel **channel)
{
    int fd = -1, error = sm_borrow_fd(call, sm_number_in(call, id), &fd);

    if (error)
        return error;
    *channel = sm_channel_find(fd, ANSWERS);
    return *channel ? 0 : EBADF;
}

static void hear(struct sm_listener *listener, enum ibv_event_type type)
{
    const struct subscription *wanted = sm_container(listener, struct subscription, listener);
    struct {
        uint64_t cookie;
        struct entry entry;
    } packet = {listener->cookie, {.type = wanted->event}};

    if (type != wanted->type)
        return;
    packet.entry.data[wanted->event == PRM_EVENT_CQ_ERROR ? 0 : 6] = htobe32(wanted->number);
    sm_channel_post_packet(listener->channel, &packet,
                           wanted->with_entry ? sizeof(packet) : sizeof(packet.cookie));
}

static struct sm_list *listeners_of(struct sm_object *object, uint8_t event, uint32_t *number)
{
    struct sm_srq_object *srq = (struct sm_srq_object *)object;
    struct sm_cq_object *cq = (struct sm_cq_object *)object;
    struct sm_qp_object *qp = (struct sm_qp_object *)object;

    if (object->type == &sm_devx_qp_type) {
        *number = qp->shared->qp.number;
        return &qp->shared->qp.listeners;
    }
    if (object->type == &sm_devx_srq_type) {
        *number = srq->srq.number;
        return &srq->srq.listeners;
    }
    *number = cq->cq.number;
    return event == PRM_EVENT_COMPLETION ? &cq->cq.completion_listeners : &cq->cq.listeners;
}

/* The row of `known`, or -1. */
static int find_event(const struct sm_object *object, uint16_t event)
{
    for (size_t i = 0; i < SM_COUNT(known); i++)
        if (known[i].event == event && known[i].object == object->type)
            return i;
    return -1;
}

static int subscribe(struct sm_call *call, struct sm_channel *channel, bool with_entry)
{
    struct sm_object *object =
        sm_table_find(&call->file->owner->handles,
                      sm_number_in(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE));
    uint16_t events[MAX_EVENT_TYPES];
    size_t count =
        sm_in(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST, events, sizeof(events)) / 2;

    if (!object || !count || count > MAX_EVENT_TYPES)
        return EINVAL;
    for (size_t i = 0; i < count; i++) {
        if (find_event(object, events[i]) < 0)
            return sm_explain(call->card, EINVAL, "a %s has no event %#x in the model",
                              object->type->name, events[i]);
        if (call->card->faults.refused_event == events[i] + 1U)
            return sm_explain(call->card, EINVAL, "event %#x is not for applications", events[i]);
    }
    for (size_t i = 0; i < count; i++) {
        struct subscription *made = sm_alloc(sizeof(*made));

        made->type = known[find_event(object, events[i])].type;
        made->event = events[i];
        made->with_entry = with_entry;
        sm_listen(&made->listener, listeners_of(object, made->event, &made->number), channel,
                  sm_number_in(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE));
        made->listener.hear = hear;
    }
    return 0;
}

int sm_devx_subscribe(struct sm_call *call)
{
    struct sm_channel *cookies, *channel;
    int fd = -1, error;

    if (!sm_attribute(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE) ||
        sm_attribute(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM))
        return sm_explain(call->card, EOPNOTSUPP,
                          "events without an object, or for an eventfd, are not modelled");
    error =
        sm_borrow_fd(call, sm_number_in(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE), &fd);
    if (error)
        return error;
    cookies = sm_channel_find(fd, COOKIES);
    channel = cookies ? cookies : sm_channel_find(fd, ENTRIES);
    error = channel ? subscribe(call, channel, !cookies) : EBADF;
    sm_channel_release(channel);
    return error;
}

void sm_devx_unsubscribe(struct sm_list *listeners)
{
    sm_list_each (node, listeners) {
        struct subscription *ended = sm_container(node, struct subscription, listener.link);

        sm_unlisten(&ended->listener);
        free(ended);
    }
}
