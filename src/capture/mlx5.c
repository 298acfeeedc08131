/* Sets up a multi-packet receive queue: a CQ, a work queue, a table of one, and a hash QP. */
#include "capture/mlx5_state.h"

#include "ib/barrier.h"

enum { MIN_ENTRIES = 2, ENOUGH_ENTRIES = 16, HASH_KEY_SIZE = 40 };

static int check_card(const weft_ib_card_t *card)
{
    struct mlx5dv_context device = {.comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ};
    const struct mlx5dv_striding_rq_caps *caps = &device.striding_rq_caps;

    if (!WEFT_MLX5_HAS_BARRIERS)
        return weft_fail(-EOPNOTSUPP, "Weft has no memory barriers for this processor");
    if (!mlx5dv_is_supported(card->verbs->device))
        return weft_fail(-EOPNOTSUPP, "%s is not an mlx5 card", card->name);
    if (mlx5dv_query_device(card->verbs, &device) ||
        !(device.comp_mask & MLX5DV_CONTEXT_MASK_STRIDING_RQ) ||
        !ibv_is_qpt_supported(caps->supported_qpts, IBV_QPT_RAW_PACKET) ||
        caps->min_single_stride_log_num_of_bytes > WEFT_LOG_STRIDE ||
        caps->max_single_stride_log_num_of_bytes < WEFT_LOG_STRIDE ||
        caps->min_single_wqe_log_num_of_strides > WEFT_MIN_LOG_STRIDES ||
        caps->max_single_wqe_log_num_of_strides < WEFT_MAX_LOG_STRIDES)
        return weft_fail(-EOPNOTSUPP, "%s has no multi-packet receive queues", card->name);
    return 0;
}

/* It has a place for each stride, and so cannot overrun. libmlx5 adds one to what is asked. */
static int make_cq(weft_striding_t *self)
{
    const weft_ib_card_t *card = self->port.card;
    struct ibv_cq_init_attr_ex attr = {.cqe = (self->base.buffer_size >> WEFT_LOG_STRIDE) - 1,
                                       .channel = self->port.channel,
                                       .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    struct mlx5dv_cq_init_attr direct = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                         .cqe_size = sizeof(struct mlx5_cqe64)};
    struct ibv_cq_ex *cq = mlx5dv_create_cq(card->verbs, &attr, &direct);

    if (!cq)
        return weft_ib_fail(card, "make a completion queue");
    self->cq = ibv_cq_ex_to_cq(cq);
    return 0;
}

static int make_wq(weft_striding_t *self)
{
    const weft_ib_card_t *card = self->port.card;
    struct ibv_wq_init_attr attr = {.wq_type = IBV_WQT_RQ,
                                    .max_wr = self->entries,
                                    .max_sge = 1,
                                    .pd = card->pd,
                                    .cq = self->cq};
    struct mlx5dv_wq_init_attr direct = {
        .comp_mask = MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
        .striding_rq_attrs = {WEFT_LOG_STRIDE, __builtin_ctz(self->entry_size) - WEFT_LOG_STRIDE,
                              .two_byte_shift_en = 1}};
    struct ibv_wq_attr ready = {.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY};
    struct mlx5dv_obj rings = {.cq = {self->cq, &self->cq_ring}, .rwq.out = &self->ring};

    rings.rwq.in = self->wq = mlx5dv_create_wq(card->verbs, &attr, &direct);
    if (!self->wq)
        return weft_raw_fail(&self->port, "make a multi-packet receive queue");
    errno = ibv_modify_wq(self->wq, &ready);
    if (!errno)
        errno = mlx5dv_init_obj(&rings, MLX5DV_OBJ_CQ | MLX5DV_OBJ_RWQ);
    if (errno)
        return weft_ib_fail(card, "start a multi-packet receive queue");
    if (self->ring.stride != sizeof(struct mlx5_mprq_wqe))
        return weft_fail(-EOPNOTSUPP,
                         "%s: receive entries have %u bytes (unset MLX5_RWQ_SIGNATURE)", card->name,
                         self->ring.stride);
    return 0;
}

/* Rules can only lead to a QP, and only a hash QP leads to a work queue. It hashes nothing. */
static int make_qp(weft_striding_t *self)
{
    const weft_ib_card_t *card = self->port.card;
    struct ibv_rwq_ind_table_init_attr table = {.ind_tbl = &self->wq};
    uint8_t key[HASH_KEY_SIZE] = {0};
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = IBV_QPT_RAW_PACKET,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
        .pd = card->pd,
        .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, 0}};

    attr.rwq_ind_tbl = self->table = ibv_create_rwq_ind_table(card->verbs, &table);
    if (!self->table)
        return weft_ib_fail(card, "make an indirection table");
    self->qp = ibv_create_qp_ex(card->verbs, &attr);
    return self->qp ? 0 : weft_raw_fail(&self->port, "make a hash queue pair");
}

static int post_all(weft_striding_t *self)
{
    self->order = calloc(self->ring.wqe_cnt, sizeof(*self->order));
    self->holds = calloc(self->entries, sizeof(*self->holds));
    self->with_card = calloc(self->entries, sizeof(*self->with_card));
    if (!self->order || !self->holds || !self->with_card)
        return weft_fail(-ENOMEM, "out of memory for a capture");
    for (uint32_t entry = 0; entry < self->entries; entry++)
        weft_striding_post(self, entry);
    return 0;
}

/* Large entries cost less a packet, and small ones let a held packet tie up less. */
static void cut_buffer(weft_striding_t *self, size_t wanted)
{
    const struct ibv_device_attr *limits = &self->port.card->attr;
    size_t size = weft_least(wanted, ((size_t)limits->max_cqe + 1) << WEFT_LOG_STRIDE);

    self->entry_size = 1U << (WEFT_LOG_STRIDE + WEFT_MAX_LOG_STRIDES);
    while (size / self->entry_size < ENOUGH_ENTRIES &&
           self->entry_size > 1U << (WEFT_LOG_STRIDE + WEFT_MIN_LOG_STRIDES))
        self->entry_size /= 2;
    self->entries = weft_clamp(size / self->entry_size, MIN_ENTRIES, limits->max_qp_wr);
    self->base.buffer_size = (size_t)self->entries * self->entry_size;
}

static int make_queues(weft_striding_t *self, const weft_receiver_setup_t *setup)
{
    int status;

    self->max_payload = setup->max_payload;
    cut_buffer(self, weft_raw_buffer_size(setup));
    status = make_cq(self);
    if (!status)
        status = make_wq(self);
    if (!status)
        status = make_qp(self);
    if (!status)
        status = weft_raw_make_buffer(&self->port, self->base.buffer_size);
    if (status)
        return status;
    weft_raw_check_size(setup, &self->base);
    return post_all(self);
}

static void close_receiver(weft_receiver_t *receiver)
{
    weft_striding_t *self = weft_striding(receiver);

    weft_steering_close(&self->steering);
    if (self->qp)
        ibv_destroy_qp(self->qp);
    if (self->table)
        ibv_destroy_rwq_ind_table(self->table);
    if (self->wq)
        ibv_destroy_wq(self->wq);
    if (self->cq)
        ibv_destroy_cq(self->cq);
    weft_raw_close(&self->port);
    free(self->with_card);
    free(self->holds);
    free(self->order);
    free(self);
}

static int open_receiver(const weft_receiver_setup_t *setup, weft_receiver_t **result)
{
    weft_striding_t *self = calloc(1, sizeof(*self));
    int status;

    if (!self)
        return weft_fail(-ENOMEM, "out of memory for a capture");
    self->base = (weft_receiver_t){.receive = weft_striding_receive,
                                   .release = weft_striding_release,
                                   .arm = weft_striding_arm,
                                   .count_drops = weft_striding_count_drops,
                                   .close = close_receiver};
    *result = &self->base;
    status = weft_raw_open(&self->port, setup->site, self->base.device);
    if (!status)
        status = check_card(self->port.card);
    if (!status)
        status = make_queues(self, setup);
    if (!status)
        status = weft_raw_watch_channel(&self->port, setup->epoll_fd);
    return status ? status
                  : weft_steering_open(&self->steering, &self->port, setup->site, self->qp);
}

__attribute__((visibility("default"))) const weft_backend_t weft_capture_backend = {
    WEFT_BACKEND_ABI, open_receiver, weft_raw_open_transmitter, weft_ib_settings};
