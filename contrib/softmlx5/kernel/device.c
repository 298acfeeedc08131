/* The commands on the device itself: its context, attributes and port. */
#include "base/util.h"
#include "card/clock.h"
#include "kernel/raw.h"

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <string.h>

enum {
    LOOPBACK_IFINDEX = 1,
    WIDTH_4X = 2,
    SPEED_EDR = 32,
    PHYSICAL_DISABLED = 3,
    PHYSICAL_LINK_UP = 5,
};

static void describe_context(struct sm_call *call, uint16_t id)
{
    /* With no static registers, libmlx5 allocates each doorbell page as it needs it. */
    struct mlx5_ib_alloc_ucontext_resp response = {
        .qp_tab_size = SM_MAX_OBJECTS,
        .bf_reg_size = 2 * SM_BLUEFLAME_SIZE,
        .cache_line_size = 64,
        .max_sq_desc_sz = SM_MAX_SEND_WQE,
        .max_rq_desc_sz = SM_MAX_RECEIVE_WQE,
        .max_send_wqebb = SM_MAX_QUEUE,
        .max_recv_wr = SM_MAX_QUEUE,
        .max_srq_recv_wr = SM_MAX_QUEUE,
        .num_ports = 1,
        .cqe_version = 1,
        .response_length = sm_min(sizeof(response), sm_out_room(call, id)),
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
        .clock_info_versions = 1 << MLX5_IB_CLOCK_INFO_V1,
        .log_uar_size = 12,
        .num_uars_per_page = call->card->profile.uars_per_page,
    };

    sm_out(call, id, &response, sizeof(response));
}

/* For a process that has joined a context. */
int sm_query_context(struct sm_call *call)
{
    uint64_t support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;

    sm_out_u32(call, UVERBS_ATTR_QUERY_CONTEXT_NUM_COMP_VECTORS, SM_COMPLETION_VECTORS);
    sm_out(call, UVERBS_ATTR_QUERY_CONTEXT_CORE_SUPPORT, &support, sizeof(support));
    describe_context(call, MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX);
    return 0;
}

int sm_get_context(struct sm_call *call)
{
    uint64_t support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
    uint32_t offered = call->card->profile.no_devx ? 0 : MLX5_IB_ALLOC_UCTX_DEVX;
    struct mlx5_ib_alloc_ucontext_req_v2 request;

    sm_in(call, UVERBS_ATTR_UHW_IN, &request, sizeof(request));
    if (call->file->has_context)
        return EINVAL;
    if (call->card->faults.dead)
        return EIO;
    if (request.flags & ~offered || !request.max_cqe_version ||
        !(request.lib_caps & MLX5_LIB_CAP_DYN_UAR))
        return EOPNOTSUPP;
    call->file->has_context = true;
    call->file->has_devx = request.flags;
    call->card->counters[SM_CONTEXTS]++;
    sm_out_u32(call, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, SM_COMPLETION_VECTORS);
    sm_out(call, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, &support, sizeof(support));
    describe_context(call, UVERBS_ATTR_UHW_OUT);
    return 0;
}

int sm_alloc_async_events(struct sm_call *call)
{
    struct ib_uverbs_attr *handle = sm_attribute(call, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE);
    struct sm_file *file = call->file;
    int reader;

    if (!handle || file->events)
        return EINVAL;
    file->events = sm_channel_create(sizeof(struct ib_uverbs_async_event_desc), &reader);
    if (!file->events)
        return errno;
    sm_listen(&file->port_listener, &call->card->listeners, file->events, SM_PORT);
    sm_out_fd_handle(call, reader, handle);
    return 0;
}

static struct ib_uverbs_query_device_resp describe(const struct sm_card *card)
{
    return (struct ib_uverbs_query_device_resp){
        .fw_ver = 16ULL << 32 | 35 << 16 | 1000,
        .node_guid = card->guid,
        .sys_image_guid = card->guid,
        .max_mr_size = UINT64_MAX,
        .page_size_cap = -4096ULL,
        .vendor_id = 0x02c9,
        .vendor_part_id = 0x1017,
        .max_qp = SM_MAX_OBJECTS,
        .max_qp_wr = SM_MAX_QUEUE,
        .device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC |
                            (card->profile.roce ? IBV_DEVICE_MANAGED_FLOW_STEERING : 0),
        .max_sge = SM_MAX_SGE,
        .max_sge_rd = SM_MAX_SGE,
        .max_cq = SM_MAX_OBJECTS,
        .max_cqe = SM_MAX_CQ - 1,
        .max_mr = SM_MAX_OBJECTS,
        .max_pd = SM_MAX_OBJECTS,
        .max_qp_rd_atom = SM_MAX_READS,
        .max_res_rd_atom = SM_MAX_READS * SM_MAX_OBJECTS,
        .max_qp_init_rd_atom = SM_MAX_READS,
        .atomic_cap = card->profile.no_atomics ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
        .max_ah = INT32_MAX,
        .max_srq = SM_MAX_OBJECTS,
        .max_srq_wr = SM_MAX_QUEUE - 1,
        .max_srq_sge = SM_MAX_SGE + 1,
        .max_pkeys = SM_MAX_PKEYS,
        .local_ca_ack_delay = 16,
        .phys_port_cnt = 1,
    };
}

int sm_query_device(struct sm_call *call)
{
    struct ib_uverbs_query_device_resp response = describe(call->card);

    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}

static void describe_memory(const struct sm_card *card,
                            struct ib_uverbs_ex_query_device_resp *response)
{
    const uint32_t datagrams = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV;
    const uint32_t all = datagrams | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
                         IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;

    if (card->profile.confidential)
        response->device_cap_flags_ex |= 1ULL << 41; /* IB_UVERBS_DEVICE_CC_DMA_BOUNCE */
    if (!sm_card_pages(card))
        return;
    response->odp_caps.general_caps = IBV_ODP_SUPPORT;
    response->odp_caps.per_transport_caps.rc_odp_caps = response->xrc_odp_caps = all;
    response->odp_caps.per_transport_caps.ud_odp_caps = datagrams;
}

int sm_query_device_ex(struct sm_call *call)
{
    struct ib_uverbs_ex_query_device_resp response = {
        .base = describe(call->card),
        .response_length = sm_min(sizeof(response), sm_out_room(call, UVERBS_ATTR_CORE_OUT))};
    struct mlx5_ib_query_device_resp driver = {
        .response_length = sm_min(sizeof(driver), sm_out_room(call, UVERBS_ATTR_UHW_OUT))};

    driver.flags = call->card->profile.no_dc ? 0 : MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT;
    response.device_cap_flags_ex = response.base.device_cap_flags;
    response.timestamp_mask = INT64_MAX;
    response.hca_core_clock = SM_CLOCK_KHZ;
    describe_memory(call->card, &response);
    sm_describe_ethernet(call->card, &response, &driver);
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    sm_out(call, UVERBS_ATTR_UHW_OUT, &driver, sizeof(driver));
    return 0;
}

int sm_query_port(struct sm_call *call)
{
    const struct sm_card *card = call->card;
    bool roce = card->profile.roce, up = sm_card_is_up(card);
    struct ib_uverbs_query_port_resp response = {
        .port_cap_flags = roce ? IB_UVERBS_PCF_IP_BASED_GIDS : 0,
        .max_msg_sz = card->profile.max_message,
        .gid_tbl_len = SM_GID_TABLE_SIZE,
        .pkey_tbl_len = SM_MAX_PKEYS,
        .lid = roce ? 0 : card->lid,
        .sm_lid = !roce,
        .state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = card->mtu,
        .max_vl_num = roce ? 0 : 3,
        .active_width = WIDTH_4X,
        .active_speed = SPEED_EDR,
        .phys_state = up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
        .link_layer = roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = roce ? IB_UVERBS_QPF_GRH_REQUIRED : 0,
    };

    if (sm_number_in(call, UVERBS_ATTR_QUERY_PORT_PORT_NUM) != SM_PORT)
        return EINVAL;
    sm_out(call, UVERBS_ATTR_QUERY_PORT_RESP, &response, sizeof(response));
    return 0;
}

static struct ib_uverbs_gid_entry gid_entry(const struct sm_card *card, uint32_t index)
{
    struct ib_uverbs_gid_entry entry = {.gid_index = index,
                                        .port_num = SM_PORT,
                                        .gid_type = card->gids[index].type,
                                        .netdev_ifindex =
                                            card->profile.roce ? LOOPBACK_IFINDEX : 0};

    memcpy(entry.gid, &card->gids[index].gid, sizeof(entry.gid));
    return entry;
}

int sm_query_gid_entry(struct sm_call *call)
{
    uint64_t index = sm_number_in(call, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX);
    struct ib_uverbs_gid_entry entry;

    if (sm_number_in(call, UVERBS_ATTR_QUERY_GID_ENTRY_PORT) != SM_PORT ||
        sm_number_in(call, UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS) || index >= SM_GID_TABLE_SIZE)
        return EINVAL;
    if (index >= call->card->gid_count)
        return ENODATA;
    entry = gid_entry(call->card, index);
    sm_out(call, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, &entry, sizeof(entry));
    return 0;
}

int sm_query_gid_table(struct sm_call *call)
{
    struct ib_uverbs_gid_entry entries[SM_GID_TABLE_SIZE];
    uint64_t count = call->card->gid_count;

    if (sm_number_in(call, UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE) != sizeof(entries[0]) ||
        sm_number_in(call, UVERBS_ATTR_QUERY_GID_TABLE_FLAGS) ||
        sm_out_room(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES) < count * sizeof(entries[0]))
        return EINVAL;
    for (uint32_t i = 0; i < count; i++)
        entries[i] = gid_entry(call->card, i);
    sm_out(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES, entries, count * sizeof(entries[0]));
    sm_out(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, &count, sizeof(count));
    return 0;
}
