/* Receives through a raw-packet QP and an extended CQ, one frame to a slot, on any card. */
#include "capture/raw.h"

enum {
    BATCH = 64,
    MIN_SLOTS = 16,
    /* A frame starts here in its slot, which aligns the IP header and a plain payload. */
    FRAME_OFFSET = 6,
};

typedef struct verbs_receiver {
    weft_receiver_t base;
    weft_raw_port_t port;
    weft_steering_t steering;
    struct ibv_cq_ex *cq;
    struct ibv_qp *qp;
    bool stamps; /* the card's clock is readable */
    uint32_t max_payload, slots, posted;
    size_t slot_size;
    bool *held;
    uint64_t completed;
    enum ibv_wc_status failure;

    /* A CQ cannot be looked into, so what arming and counting find in it waits here. */
    weft_packet_t *backlog;
    size_t backlog_start, backlog_count;

    /* A chain of receives, of which the first `chained` wait to be posted. */
    uint32_t chained;
    struct ibv_recv_wr requests[BATCH];
    struct ibv_sge pieces[BATCH];
} verbs_receiver_t;

static verbs_receiver_t *from(weft_receiver_t *receiver)
{
    return weft_container_of(receiver, verbs_receiver_t, base);
}

static uint8_t *frame_of(const verbs_receiver_t *self, uint32_t slot)
{
    return self->port.buffer + slot * self->slot_size + FRAME_OFFSET;
}

static void post_chain(verbs_receiver_t *self)
{
    struct ibv_recv_wr *last, *next, *refused;

    if (!self->chained)
        return;
    last = &self->requests[self->chained - 1];
    next = last->next;
    last->next = NULL;
    if (ibv_post_recv(self->qp, self->requests, &refused) && !self->failure)
        self->failure = IBV_WC_GENERAL_ERR;
    last->next = next;
    self->posted += self->chained;
    self->chained = 0;
}

static inline void chain(verbs_receiver_t *self, uint32_t slot)
{
    self->requests[self->chained].wr_id = slot;
    self->pieces[self->chained].addr = (uintptr_t)frame_of(self, slot);
    if (++self->chained == BATCH)
        post_chain(self);
}

/* Returns true if the current completion is a good packet. */
static inline bool take(verbs_receiver_t *self, weft_packet_t *packet, uint64_t now)
{
    struct ibv_cq_ex *cq = self->cq;
    uint32_t slot = (uint32_t)cq->wr_id;

    if (cq->status == IBV_WC_SUCCESS) {
        const uint8_t *frame = frame_of(self, slot);
        uint32_t length = ibv_wc_read_byte_len(cq);

        if (weft_frame_parse_plain(frame, length, self->max_payload, packet) ||
            weft_frame_parse(frame, length, self->max_payload, packet) == WEFT_FRAME_GOOD) {
            packet->timestamp = now ? now : ibv_wc_read_completion_wallclock_ns(cq);
            packet->internal = slot;
            self->held[slot] = true;
            return true;
        }
    } else if (cq->status != IBV_WC_LOC_LEN_ERR) {
        self->failure = cq->status;
        return false;
    }
    self->base.malformed++;
    chain(self, slot);
    return false;
}

/* Takes up to `max` completions, and returns how many of them are packets. */
static size_t poll_into(verbs_receiver_t *self, weft_packet_t *packets, size_t max)
{
    struct ibv_poll_cq_attr attr = {0};
    size_t count = 0, polled = 0;
    uint64_t now;
    int status;

    if (!max || self->failure)
        return 0;
    status = ibv_start_poll(self->cq, &attr);
    if (!status) {
        now = self->stamps ? 0 : weft_time_of_day();
        do
            count += take(self, &packets[count], now);
        while (++polled < max && !self->failure && !(status = ibv_next_poll(self->cq)));
        ibv_end_poll(self->cq);
        self->completed += polled;
        self->posted -= polled;
        post_chain(self);
    }
    /* EBUSY comes from a clock that is being set. */
    if (status && status != ENOENT && status != EBUSY)
        self->failure = IBV_WC_GENERAL_ERR;
    return count;
}

static void fill_backlog(verbs_receiver_t *self, size_t max)
{
    if (self->backlog_start)
        memmove(self->backlog, self->backlog + self->backlog_start,
                self->backlog_count * sizeof(*self->backlog));
    self->backlog_start = 0;
    self->backlog_count += poll_into(self, self->backlog + self->backlog_count,
                                     weft_least(max, self->slots - self->backlog_count));
}

static size_t take_backlog(verbs_receiver_t *self, weft_packet_t *packets, size_t max)
{
    size_t count = weft_least(max, self->backlog_count);

    if (!count)
        return 0;
    memcpy(packets, self->backlog + self->backlog_start, count * sizeof(*packets));
    self->backlog_count -= count;
    self->backlog_start += count;
    return count;
}

static int receive(weft_receiver_t *receiver, weft_packet_t *packets, size_t max)
{
    verbs_receiver_t *self = from(receiver);
    size_t count =
        self->backlog_count ? take_backlog(self, packets, max) : poll_into(self, packets, max);
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++)
        bytes += packets[i].length;
    receiver->bytes += bytes;
    if (!count && !self->backlog_count && self->failure)
        return weft_fail(-EIO, "%s: the receive queue has failed (%s): close, and open again",
                         receiver->device, ibv_wc_status_str(self->failure));
    return (int)count;
}

static int release(weft_receiver_t *receiver, const weft_packet_t *packets, size_t count)
{
    verbs_receiver_t *self = from(receiver);
    size_t done = 0;

    for (; done < count; done++) {
        uint32_t slot = packets[done].internal;

        if (slot >= self->slots || !self->held[slot])
            break;
        self->held[slot] = false;
        chain(self, slot);
    }
    post_chain(self);
    return done == count ? 0 : weft_not_held();
}

static bool has_work(verbs_receiver_t *self)
{
    uint64_t completed = self->completed;

    if (!self->backlog_count)
        fill_backlog(self, 1);
    return self->backlog_count || self->completed != completed || self->failure;
}

static int arm(weft_receiver_t *receiver)
{
    verbs_receiver_t *self = from(receiver);

    if (has_work(self))
        return -EBUSY;
    if (!self->posted)
        return weft_all_held();
    weft_raw_take_events(&self->port);
    errno = ibv_req_notify_cq(ibv_cq_ex_to_cq(self->cq), 0);
    if (errno)
        return weft_ib_fail(self->port.card, "arm a completion queue");
    return has_work(self) ? -EBUSY : 0;
}

static uint64_t count_completed(weft_receiver_t *receiver)
{
    verbs_receiver_t *self = from(receiver);

    fill_backlog(self, self->slots);
    return self->completed;
}

static int count_drops(weft_receiver_t *receiver)
{
    verbs_receiver_t *self = from(receiver);

    return weft_steering_count_drops(&self->steering, &self->port, receiver, count_completed);
}

/* ---- Opening ---- */

static int make_cq(verbs_receiver_t *self)
{
    struct ibv_context *verbs = self->port.card->verbs;
    struct ibv_device_attr_ex device;
    struct ibv_cq_init_attr_ex attr = {.cqe = self->slots,
                                       .channel = self->port.channel,
                                       .wc_flags = IBV_WC_EX_WITH_BYTE_LEN |
                                                   IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                       .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};

    if (ibv_query_device_ex(verbs, NULL, &device) == 0 && device.completion_timestamp_mask)
        self->cq = ibv_create_cq_ex(verbs, &attr);
    self->stamps = self->cq;
    attr.wc_flags = IBV_WC_EX_WITH_BYTE_LEN;
    if (!self->cq)
        self->cq = ibv_create_cq_ex(verbs, &attr);
    return self->cq ? 0 : weft_ib_fail(self->port.card, "make a completion queue");
}

static int post_all(verbs_receiver_t *self)
{
    self->held = calloc(self->slots, sizeof(*self->held));
    self->backlog = calloc(self->slots, sizeof(*self->backlog));
    if (!self->held || !self->backlog)
        return weft_fail(-ENOMEM, "out of memory for a capture of %u packets", self->slots);
    for (size_t i = 0; i < BATCH; i++) {
        self->pieces[i] = (struct ibv_sge){.length = self->slot_size - FRAME_OFFSET,
                                           .lkey = self->port.region.lkey};
        self->requests[i] = (struct ibv_recv_wr){
            .next = &self->requests[(i + 1) % BATCH], .sg_list = &self->pieces[i], .num_sge = 1};
    }
    for (uint32_t slot = 0; slot < self->slots; slot++)
        chain(self, slot);
    post_chain(self);
    return self->failure ? weft_fail(-EIO, "%s: cannot post receives", self->base.device) : 0;
}

static int make_queues(verbs_receiver_t *self, const weft_receiver_setup_t *setup)
{
    const struct ibv_device_attr *limits = &self->port.card->attr;
    struct ibv_qp_cap capacity = {.max_recv_sge = 1};
    int status;

    self->max_payload = setup->max_payload;
    self->slot_size = weft_whole_lines(FRAME_OFFSET + WEFT_MAX_HEADERS + setup->max_payload);
    self->slots = weft_clamp(weft_raw_buffer_size(setup) / self->slot_size, MIN_SLOTS,
                             weft_least(limits->max_qp_wr, limits->max_cqe));
    self->base.buffer_size = self->slots * self->slot_size;
    capacity.max_recv_wr = self->slots;
    status = make_cq(self);
    if (!status)
        status = weft_raw_make_qp(&self->port, ibv_cq_ex_to_cq(self->cq), capacity, &self->qp);
    if (!status)
        status = weft_raw_make_buffer(&self->port, self->base.buffer_size);
    if (status)
        return status;
    weft_raw_check_size(setup, &self->base);
    return post_all(self);
}

static void close_receiver(weft_receiver_t *receiver)
{
    verbs_receiver_t *self = from(receiver);

    weft_steering_close(&self->steering);
    if (self->qp)
        ibv_destroy_qp(self->qp);
    if (self->cq)
        ibv_destroy_cq(ibv_cq_ex_to_cq(self->cq));
    weft_raw_close(&self->port);
    free(self->backlog);
    free(self->held);
    free(self);
}

static int open_receiver(const weft_receiver_setup_t *setup, weft_receiver_t **result)
{
    verbs_receiver_t *self = calloc(1, sizeof(*self));
    int status;

    if (!self)
        return weft_fail(-ENOMEM, "out of memory for a capture");
    self->base = (weft_receiver_t){.receive = receive,
                                   .release = release,
                                   .arm = arm,
                                   .count_drops = count_drops,
                                   .close = close_receiver};
    *result = &self->base;
    status = weft_raw_open(&self->port, setup->site, self->base.device);
    if (!status)
        status = make_queues(self, setup);
    if (!status)
        status = weft_raw_watch_channel(&self->port, setup->epoll_fd);
    return status ? status
                  : weft_steering_open(&self->steering, &self->port, setup->site, self->qp);
}

__attribute__((visibility("default"))) const weft_backend_t weft_capture_backend = {
    WEFT_BACKEND_ABI, open_receiver, weft_raw_open_transmitter, weft_ib_settings};
