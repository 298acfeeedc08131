/*
 * Handles to receive queue pairs that another worker has made, straight from the kernel.
 *
 * libmlx5 crashes when it destroys a handle from ibv_open_qp(), and has no other way to free its
 * memory. These are the commands that it would send, whose layout is the kernel's stable ABI.
 */
#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include "xrc/xrc.h"

static struct ib_uverbs_attr attribute(uint16_t id, uint64_t data, size_t length)
{
    return (struct ib_uverbs_attr){
        .attr_id = id, .len = (uint16_t)length, .flags = UVERBS_ATTR_F_MANDATORY, .data = data};
}

static int invoke(const weft_xrc_iface_t *iface, uint32_t command, const void *in, size_t in_size,
                  void *out, size_t out_size)
{
    struct ib_uverbs_attr attributes[] = {
        attribute(UVERBS_ATTR_WRITE_CMD, command, sizeof(uint64_t)),
        attribute(UVERBS_ATTR_CORE_IN, (uintptr_t)in, in_size),
        attribute(UVERBS_ATTR_CORE_OUT, (uintptr_t)out, out_size),
    };
    uint16_t count = out ? 3 : 2;
    struct ib_uverbs_ioctl_hdr header = {
        .length = (uint16_t)(sizeof(header) + count * sizeof(attributes[0])),
        .object_id = UVERBS_OBJECT_DEVICE,
        .method_id = UVERBS_METHOD_INVOKE_WRITE,
        .num_attrs = count,
        .driver_id = iface->driver,
    };
    _Alignas(uint64_t) uint8_t call[sizeof(header) + sizeof(attributes)];

    if (in_size <= sizeof(attributes[1].data)) /* the kernel then looks for it in place */
        memcpy(&attributes[1].data, in, in_size);
    memcpy(call, &header, sizeof(header));
    memcpy(call + sizeof(header), attributes, sizeof(attributes));
    return ioctl(iface->verbs.rc.port.card->verbs->cmd_fd, RDMA_VERBS_IOCTL, call) ? errno : 0;
}

/* libibverbs hides its handle to the domain, and the driver's number, which a call must match. */
int weft_xrc_handles_open(weft_xrc_iface_t *iface)
{
    static const uint32_t drivers[] = {RDMA_DRIVER_MLX5, RDMA_DRIVER_MLX4, RDMA_DRIVER_HNS};
    struct ib_uverbs_open_xrcd command = {.fd = (uint32_t)iface->file, .oflags = O_CREAT};
    struct ib_uverbs_open_xrcd_resp answer = {0};
    int error = EINVAL;

    for (size_t i = 0; i < sizeof(drivers) / sizeof(drivers[0]) && error == EINVAL; i++) {
        iface->driver = drivers[i];
        error = invoke(iface, IB_USER_VERBS_CMD_OPEN_XRCD, &command, sizeof(command), &answer,
                       sizeof(answer));
    }
    iface->domain_handle = answer.xrcd_handle;
    if (error)
        iface->driver = RDMA_DRIVER_UNKNOWN;
    return error;
}

void weft_xrc_handles_close(weft_xrc_iface_t *iface)
{
    struct ib_uverbs_close_xrcd command = {iface->domain_handle};

    if (iface->driver != RDMA_DRIVER_UNKNOWN)
        invoke(iface, IB_USER_VERBS_CMD_CLOSE_XRCD, &command, sizeof(command), NULL, 0);
}

int weft_xrc_handle_open(weft_xrc_iface_t *iface, uint32_t number, struct ibv_qp *qp)
{
    struct ib_uverbs_open_qp command = {.user_handle = (uintptr_t)qp,
                                        .pd_handle = iface->domain_handle,
                                        .qpn = number,
                                        .qp_type = IBV_QPT_XRC_RECV};
    struct ib_uverbs_create_qp_resp answer = {0};
    int error = invoke(iface, IB_USER_VERBS_CMD_OPEN_QP, &command, sizeof(command), &answer,
                       sizeof(answer));

    /* The queue pair's events name `qp`, and libibverbs counts them in it. */
    *qp = (struct ibv_qp){.context = iface->verbs.rc.port.card->verbs,
                          .handle = answer.qp_handle,
                          .qp_num = number,
                          .qp_type = IBV_QPT_XRC_RECV,
                          .mutex = PTHREAD_MUTEX_INITIALIZER,
                          .cond = PTHREAD_COND_INITIALIZER};
    return error;
}

/* The kernel takes back unread events, and under the lock none is being handled. */
void weft_xrc_handle_close(weft_xrc_iface_t *iface, struct ibv_qp *qp)
{
    struct ib_uverbs_destroy_qp command = {.qp_handle = qp->handle};
    struct ib_uverbs_destroy_qp_resp answer;

    invoke(iface, IB_USER_VERBS_CMD_DESTROY_QP, &command, sizeof(command), &answer, sizeof(answer));
    weft_rc_qp_forget(&iface->verbs.rc, qp->qp_num);
}

int weft_xrc_handle_query(weft_xrc_iface_t *iface, const struct ibv_qp *qp,
                          struct ibv_qp_attr *attr)
{
    struct ib_uverbs_query_qp command = {
        .qp_handle = qp->handle, .attr_mask = IBV_QP_STATE | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN};
    struct ib_uverbs_query_qp_resp answer = {0};
    int error = invoke(iface, IB_USER_VERBS_CMD_QUERY_QP, &command, sizeof(command), &answer,
                       sizeof(answer));

    *attr = (struct ibv_qp_attr){.qp_state = (enum ibv_qp_state)answer.qp_state,
                                 .rq_psn = answer.rq_psn,
                                 .dest_qp_num = answer.dest_qp_num};
    return error;
}
