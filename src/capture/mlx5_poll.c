/* Reads a multi-packet queue's completions from their ring, and posts entries that are free. */
#include "capture/mlx5_state.h"

#include "ib/barrier.h"

/* A completion's byte count holds a filler flag, the strides used, and the shifted length. */
enum { STRIDES_SHIFT = 16, STRIDES_MASK = 0x3fff };
enum { INDEX_MASK = 0xffffff, OPCODE_SHIFT = 4, RATE_SHIFT = 32 };
enum { CLOCK_LIFE = 1 << 27 }; /* in cycles: under a second */

static inline bool is_filler(uint32_t count)
{
    return count >> 31;
}

static inline uint32_t bytes_used(uint32_t count)
{
    return (count >> STRIDES_SHIFT & STRIDES_MASK) << WEFT_LOG_STRIDE;
}

static inline uint32_t frame_length(uint32_t count)
{
    return (uint16_t)(count - WEFT_FRAME_SHIFT);
}

static inline uint8_t op_own_of(const struct mlx5_cqe64 *cqe)
{
    return *(const volatile uint8_t *)&cqe->op_own;
}

/* The completion of that number, if the card has written it. Its owner bit flips with each lap. */
static inline const struct mlx5_cqe64 *peek(const weft_striding_t *self, uint64_t number)
{
    const struct mlx5dv_cq *ring = &self->cq_ring;
    const struct mlx5_cqe64 *cqe = (struct mlx5_cqe64 *)ring->buf + (number & (ring->cqe_cnt - 1));
    uint8_t op_own = op_own_of(cqe);

    if (op_own >> OPCODE_SHIFT == MLX5_CQE_INVALID ||
        (op_own & MLX5_CQE_OWNER_MASK) != !!(number & ring->cqe_cnt))
        return NULL;
    udma_from_device_barrier(); /* the owner bit, before the rest and the frame */
    return cqe;
}

static inline bool is_good(const struct mlx5_cqe64 *cqe)
{
    return cqe->op_own >> OPCODE_SHIFT == MLX5_CQE_RESP_SEND;
}

static inline void release_completions(const weft_striding_t *self)
{
    udma_release_barrier();
    *(volatile __be32 *)self->cq_ring.dbrec = htobe32(self->polled & INDEX_MASK);
}

/* ---- Time ---- */

static void set_clock(weft_striding_t *self, uint64_t cycles)
{
    struct mlx5dv_clock_info info;

    if (mlx5dv_get_clock_info(self->port.card->verbs, &info) == 0 && info.shift <= RATE_SHIFT)
        self->clock = (weft_clock_t){cycles, mlx5dv_ts_to_ns(&info, cycles),
                                     (uint64_t)info.mult << (RATE_SHIFT - info.shift)};
    else if (!self->clock.rate)
        self->clock.time = weft_time_of_day();
}

static inline uint64_t time_of(const weft_clock_t *clock, const struct mlx5_cqe64 *cqe)
{
    __int128 passed = (int64_t)(be64toh(cqe->timestamp) - clock->cycles);

    return clock->time + (uint64_t)(passed * (int64_t)clock->rate >> RATE_SHIFT);
}

/* ---- Entries ---- */

void weft_striding_post(weft_striding_t *self, uint32_t entry)
{
    uint32_t place = self->posted++ & (self->ring.wqe_cnt - 1);
    struct mlx5_mprq_wqe *wqe = (struct mlx5_mprq_wqe *)self->ring.buf + place;

    self->order[place] = entry;
    self->with_card[entry] = true;
    memset(&wqe->nseg, 0, sizeof(wqe->nseg));
    mlx5dv_set_data_seg(&wqe->dseg, self->entry_size, self->port.region.lkey,
                        (uintptr_t)self->port.buffer + (size_t)entry * self->entry_size);
    udma_release_barrier(); /* the entry, and the application's reads of its packets */
    *(volatile __be32 *)self->ring.dbrec = htobe32(self->posted & UINT16_MAX);
}

/* The last stride of an entry has gone, to a packet or to a filler. */
static void finish_entry(weft_striding_t *self, uint32_t entry)
{
    self->finished++;
    self->used = 0;
    self->with_card[entry] = false;
    if (self->holds[entry])
        return;
    release_completions(self); /* before the card may write those of its next use */
    weft_striding_post(self, entry);
}

/* ---- Receiving ---- */

/* A walk over completions that follow each other in one entry and one lap of the CQ. */
typedef struct run {
    const struct mlx5_cqe64 *cqe;
    const uint8_t *frame, *end;
    weft_packet_t *packet, *full;
    uint8_t op_own; /* of a good completion in this lap */
    uint32_t entry;
    uint64_t bytes;
} run_t;

static inline bool has_next(const run_t *run)
{
    if (run->packet == run->full || run->frame >= run->end || op_own_of(run->cqe) != run->op_own)
        return false;
    udma_from_device_barrier(); /* as in peek() */
    return true;
}

static inline void step(run_t *run, const weft_clock_t *clock, uint32_t used)
{
    run->packet->timestamp = time_of(clock, run->cqe++);
    run->packet->internal = run->entry;
    run->packet++;
    run->frame += used;
}

/*
 * Takes the frames that are like the last one, as those of an instrument are. Not inline, so that
 * it has all the registers.
 */
__attribute__((noinline)) static void take_alike(run_t *shared, const weft_clock_t *clock)
{
    run_t run = *shared;
    const weft_packet_t model = run.packet[-1];
    const weft_shape_t shape = weft_shape_of(model.frame);
    const __be32 count = run.cqe[-1].byte_cnt;
    const uint32_t used = bytes_used(be32toh(count));

    while (has_next(&run) && run.cqe->byte_cnt == count && weft_has_shape(run.frame, shape)) {
        const uint8_t *ip = run.frame + WEFT_ETHERNET_SIZE;

        run.packet->payload = run.frame + WEFT_HEADERS_SIZE;
        run.packet->frame = run.frame;
        run.packet->length = model.length;
        run.packet->frame_length = model.frame_length;
        weft_take_addresses(ip, ip + WEFT_IP_SIZE, run.packet);
        step(&run, clock, used);
    }
    run.bytes += (uint64_t)(run.packet - shared->packet) * model.length;
    *shared = run;
}

/* Takes plain frames, stops at anything else, and returns how many it took. */
static size_t take_plain(weft_striding_t *self, uint32_t entry, const struct mlx5_cqe64 *cqe,
                         weft_packet_t *packets, size_t max)
{
    const uint32_t lap = self->cq_ring.cqe_cnt;
    const uint8_t *start = self->port.buffer + (size_t)entry * self->entry_size + WEFT_FRAME_SHIFT;
    run_t run = {.cqe = cqe,
                 .frame = start + self->used,
                 .end = start + self->entry_size,
                 .packet = packets,
                 .full = packets + weft_least(max, lap - (self->polled & (lap - 1))),
                 .op_own = MLX5_CQE_RESP_SEND << OPCODE_SHIFT | !!(self->polled & lap),
                 .entry = entry};
    uint32_t last = 0;

    while (has_next(&run)) {
        uint32_t count = be32toh(run.cqe->byte_cnt);

        if (is_filler(count) ||
            !weft_frame_parse_plain(run.frame, frame_length(count), self->max_payload, run.packet))
            break;
        run.bytes += run.packet->length;
        step(&run, &self->clock, bytes_used(count));
        if (count == last) {
            run_t rest = run; /* so that `run` can stay in registers */

            take_alike(&rest, &self->clock);
            run = rest;
        }
        last = count;
    }
    self->base.bytes += run.bytes;
    self->used = (uint32_t)(run.frame - start);
    self->polled += (size_t)(run.cqe - cqe);
    return (size_t)(run.cqe - cqe);
}

/* Takes any one good completion. Returns 1 if it is a packet. */
static size_t take_any(weft_striding_t *self, uint32_t entry, const struct mlx5_cqe64 *cqe,
                       weft_packet_t *packet)
{
    const uint8_t *frame =
        self->port.buffer + (size_t)entry * self->entry_size + self->used + WEFT_FRAME_SHIFT;
    uint32_t count = be32toh(cqe->byte_cnt);

    self->polled++;
    if (is_filler(count)) {
        self->fillers++;
        self->used = self->entry_size;
        return 0;
    }
    self->used += bytes_used(count);
    if (weft_frame_parse(frame, frame_length(count), self->max_payload, packet)) {
        self->base.malformed++;
        return 0;
    }
    self->base.bytes += packet->length;
    packet->timestamp = time_of(&self->clock, cqe);
    packet->internal = entry;
    return 1;
}

int weft_striding_receive(weft_receiver_t *receiver, weft_packet_t *packets, size_t max)
{
    weft_striding_t *self = weft_striding(receiver);
    const uint64_t first = self->polled;
    const struct mlx5_cqe64 *cqe;
    size_t count = 0;

    /* The last test keeps a flood of malformed frames from holding the caller. */
    while (count < max && (cqe = peek(self, self->polled)) &&
           self->polled - first < self->cq_ring.cqe_cnt) {
        uint32_t entry = self->order[self->finished & (self->ring.wqe_cnt - 1)];
        size_t taken;

        if (!is_good(cqe) && count)
            break;
        if (!is_good(cqe))
            return weft_fail(
                -EIO, "%s: the receive queue has failed (syndrome 0x%x): close, and open again",
                receiver->device, ((const struct mlx5_err_cqe *)cqe)->syndrome);
        if (be64toh(cqe->timestamp) - self->clock.cycles > CLOCK_LIFE || !self->clock.rate)
            set_clock(self, be64toh(cqe->timestamp));
        taken = take_plain(self, entry, cqe, packets + count, max - count);
        if (!taken)
            taken = take_any(self, entry, cqe, packets + count);
        count += taken;
        self->holds[entry] += taken;
        if (self->used >= self->entry_size)
            finish_entry(self, entry);
    }
    if (self->polled != first)
        release_completions(self);
    return (int)count;
}

/* How many packets from the first on lie in one entry. */
static inline size_t run_length(const weft_packet_t *packets, size_t count)
{
    const uint32_t entry = packets[0].internal;
    const weft_packet_t *at = packets;

    for (size_t fours = count / 4; fours; fours--, at += 4)
        if (at[0].internal != entry || at[1].internal != entry || at[2].internal != entry ||
            at[3].internal != entry)
            break;
    while (at < packets + count && at->internal == entry)
        at++;
    return (size_t)(at - packets);
}

int weft_striding_release(weft_receiver_t *receiver, const weft_packet_t *packets, size_t count)
{
    weft_striding_t *self = weft_striding(receiver);

    while (count) {
        uint32_t entry = packets->internal;
        size_t run = run_length(packets, count);

        if (entry >= self->entries || self->holds[entry] < run)
            return weft_not_held();
        self->holds[entry] -= run;
        if (!self->holds[entry] && !self->with_card[entry])
            weft_striding_post(self, entry);
        packets += run;
        count -= run;
    }
    return 0;
}

/* libmlx5 does not know how far we have read, so the doorbell is rung from here. */
int weft_striding_arm(weft_receiver_t *receiver)
{
    weft_striding_t *self = weft_striding(receiver);
    uint32_t command;

    if (peek(self, self->polled))
        return -EBUSY;
    if (self->posted == self->finished)
        return weft_all_held();
    weft_raw_take_events(&self->port);
    command = (self->port.events & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (self->polled & INDEX_MASK);
    *(volatile __be32 *)&self->cq_ring.dbrec[1] = htobe32(command);
    mmio_wc_start();
    *(volatile __be64 *)(void *)((uint8_t *)self->cq_ring.cq_uar + MLX5_CQ_DOORBELL) =
        htobe64((uint64_t)command << 32 | self->cq_ring.cqn);
    mmio_flush_writes();
    return peek(self, self->polled) ? -EBUSY : 0;
}

static uint64_t count_completed(weft_receiver_t *receiver)
{
    const weft_striding_t *self = weft_striding(receiver);
    uint64_t frames = self->polled - self->fillers;
    const struct mlx5_cqe64 *cqe;

    for (uint64_t number = self->polled; (cqe = peek(self, number)) && is_good(cqe); number++)
        frames += !is_filler(be32toh(cqe->byte_cnt));
    return frames;
}

int weft_striding_count_drops(weft_receiver_t *receiver)
{
    weft_striding_t *self = weft_striding(receiver);

    return weft_steering_count_drops(&self->steering, &self->port, receiver, count_completed);
}
