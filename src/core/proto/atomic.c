/*
 * Atomics, as their initiator sees them.
 *
 * A card's atomics are not atomic against a processor's, or another card's. So a key says, for each
 * width, whether the region's atomics belong to one card or to processors. A peer that can take
 * that way does. Any other sends the operation to the owner, who takes it.
 */
#include "core/proto/atomic.h"

#include <errno.h>
#include <inttypes.h>

#include "core/ep/request.h"
#include "core/proto/rkey.h"
#include "core/wireup/handshake.h"

typedef struct __attribute__((may_alias)) update {
    weft_request_t request;
    weft_atomic_t atomic;
    void *old; /* or NULL */
    uint64_t address;
    weft_rkey_t *rkey;
    bool old_on_gpu; /* so it goes as a message, and Weft stores the answer */
} update_t;

static_assert(sizeof(update_t) <= WEFT_OP_ROOM, "it fits in an op");

typedef union real {
    uint64_t wide;
    uint32_t narrow;
    double precise;
    float single;
} real_t;

static double real_of(uint64_t word, uint32_t width)
{
    return width == 4 ? (real_t){.narrow = (uint32_t)word}.single : (real_t){.wide = word}.precise;
}

/* A sum or a product of floats that is rounded to a double first still comes out right. */
static uint64_t word_of(double real, uint32_t width)
{
    return width == 4 ? (real_t){.single = (float)real}.narrow : (real_t){.precise = real}.wide;
}

static int64_t signed_of(uint64_t word, uint32_t width)
{
    return width == 4 ? (int32_t)word : (int64_t)word;
}

uint64_t weft_atomic_result(const weft_atomic_t *atomic, uint64_t old)
{
    const uint32_t width = atomic->width;
    const uint64_t mask = width == 4 ? UINT32_MAX : UINT64_MAX, value = atomic->value & mask;

    switch (atomic->op) {
    case WEFT_ATOMIC_ADD:
        return old + value;
    case WEFT_ATOMIC_AND:
        return old & value;
    case WEFT_ATOMIC_OR:
        return old | value;
    case WEFT_ATOMIC_XOR:
        return old ^ value;
    case WEFT_ATOMIC_CAS:
        return old == (atomic->compare & mask) ? value : old;
    case WEFT_ATOMIC_MUL:
        return old * value;
    case WEFT_ATOMIC_MIN:
        return signed_of(value, width) < signed_of(old, width) ? value : old;
    case WEFT_ATOMIC_MAX:
        return signed_of(value, width) > signed_of(old, width) ? value : old;
    case WEFT_ATOMIC_UMIN:
        return value < old ? value : old;
    case WEFT_ATOMIC_UMAX:
        return value > old ? value : old;
    case WEFT_ATOMIC_LAND:
        return old && value;
    case WEFT_ATOMIC_LOR:
        return old || value;
    case WEFT_ATOMIC_LXOR:
        return !old != !value;
    case WEFT_ATOMIC_FADD:
        return word_of(real_of(old, width) + real_of(value, width), width);
    case WEFT_ATOMIC_FMUL:
        return word_of(real_of(old, width) * real_of(value, width), width);
    case WEFT_ATOMIC_FMIN:
        return real_of(value, width) < real_of(old, width) ? value : old;
    case WEFT_ATOMIC_FMAX:
        return real_of(value, width) > real_of(old, width) ? value : old;
    default:
        return value;
    }
}

static __attribute__((noinline)) uint64_t apply_by_swaps(void *word, const weft_atomic_t *atomic)
{
    uint64_t *wide = word, old = 0;
    uint32_t *narrow = word, old32 = 0;

    if (atomic->width == 8) {
        old = __atomic_load_n(wide, __ATOMIC_RELAXED);
        while (!__atomic_compare_exchange_n(wide, &old, weft_atomic_result(atomic, old), true,
                                            __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
            continue;
        return old;
    }
    old32 = __atomic_load_n(narrow, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(narrow, &old32, (uint32_t)weft_atomic_result(atomic, old32),
                                        true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
        continue;
    return old32;
}

/* The commonest are one instruction each. */
static inline uint64_t apply(void *word, const weft_atomic_t *atomic)
{
    uint64_t *wide = word, old = atomic->compare;

    if (atomic->op == WEFT_ATOMIC_ADD)
        return atomic->width == 8 ? __atomic_fetch_add(wide, atomic->value, __ATOMIC_SEQ_CST)
                                  : __atomic_fetch_add((uint32_t *)word, (uint32_t)atomic->value,
                                                       __ATOMIC_SEQ_CST);
    if (atomic->width == 8 && atomic->op == WEFT_ATOMIC_SWAP)
        return __atomic_exchange_n(wide, atomic->value, __ATOMIC_SEQ_CST);
    if (atomic->width != 8 || atomic->op != WEFT_ATOMIC_CAS)
        return apply_by_swaps(word, atomic);
    __atomic_compare_exchange_n(wide, &old, atomic->value, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);
    return old;
}

uint64_t weft_atomic_apply(void *word, const weft_atomic_t *atomic)
{
    return apply(word, atomic);
}

static inline void store_old(void *old, uint64_t value, uint32_t width)
{
    uint32_t narrow = (uint32_t)value;

    if (old && width == 8)
        memcpy(old, &value, sizeof(value));
    else if (old)
        memcpy(old, &narrow, sizeof(narrow));
}

static int send_atomic(update_t *update, bool on_card)
{
    const weft_request_t *request = &update->request;
    const weft_atomic_t *atomic = &update->atomic;
    weft_ep_t *ep = request->ep;
    /* The owner's card takes a while, and only a reply tells a fence when it is done. */
    bool reply = update->old || on_card;
    uint8_t head[WEFT_ATOMIC_HEAD], *at = head;

    if (weft_wireup(ep)->route.loop) /* it would wait for itself */
        return weft_fail(-EIO, "%s cannot reach its own region", ep->lane.device->name);
    if (update->rkey->dmabuf)
        return weft_fail(-EOPNOTSUPP, "%s cannot do this atomic on a dma-buf",
                         ep->lane.device->component->name);
    weft_pack(&at, update->rkey->id, 8);
    weft_pack(&at, update->address, 8);
    weft_pack(&at, atomic->value, 8);
    weft_pack(&at, atomic->compare, 8);
    weft_pack(&at, atomic->op, 1);
    weft_pack(&at, atomic->width, 1);
    weft_pack(&at, reply, 1);
    if ((reply && ep->queues.waiting_count == WEFT_MAX_WAITING) ||
        weft_lane_send(&ep->lane, WEFT_ID_ATOMIC, head, sizeof(head), request->flags))
        return -EAGAIN;
    ep->ledger.unapplied |= !reply;
    return reply ? WEFT_PENDING : 0;
}

static int step(weft_request_t *request)
{
    update_t *update = (update_t *)request;
    weft_lane_t *lane = &request->ep->lane;
    const weft_atomic_t *atomic = &update->atomic;
    weft_rkey_t *rkey = update->rkey;
    weft_ep_t *ep = request->ep;
    weft_tl_rma_t rma = {update->old, atomic->width, update->address, &rkey->remote,
                         0,           request->flags};
    bool on_card = rkey->card_widths & atomic->width;
    int status = weft_rkey_resolve(rkey, ep);

    if (status)
        return status;
    if (update->old_on_gpu)
        return send_atomic(update, on_card);
    if (!on_card && rkey->remote.mapped) {
        uint8_t *word = weft_rkey_mapped(rkey, rma.address);

        if (!word)
            return weft_rkey_released();
        store_old(rma.local, weft_atomic_apply(word, atomic), atomic->width);
        return 0;
    }
    if (!on_card || rkey->way != WEFT_WAY_DIRECT ||
        weft_lane_peer_memory(lane) != rkey->atomic_memory ||
        !(lane->device->atomics & weft_tl_atomic_bit(atomic->op, atomic->width)))
        return send_atomic(update, on_card);
    status = weft_lane_atomic(lane, &rma, atomic, &request->completion);
    if (status < 0)
        return status;
    weft_ep_note_rma(ep);
    return 0;
}

static int take_old(weft_request_t *request, const void *data, size_t length)
{
    const update_t *update = (update_t *)request;
    uint64_t word;

    if (length != sizeof(uint64_t))
        return -EPROTO;
    if (request->cancelled)
        return 0;
    store_old(update->old_on_gpu ? &word : update->old, weft_load64(data, 0), update->atomic.width);
    if (update->old_on_gpu)
        weft_request_fail(request, weft_memory_copy(request->ep->worker->context, update->old,
                                                    &word, update->atomic.width));
    return 0;
}

bool weft_atomic_valid(const weft_atomic_t *atomic)
{
    return atomic && atomic->op <= WEFT_ATOMIC_FMAX && (atomic->width == 4 || atomic->width == 8);
}

int weft_atomic_start(weft_ep_t *ep, const weft_atomic_t *atomic, void *old, uint64_t address,
                      weft_rkey_t *rkey, uint32_t flags, weft_op_t *op)
{
    static const weft_request_kind_t kind = {.step = step, .reply = take_old, .carries_data = true};
    update_t *update;
    bool old_on_gpu = old && weft_is_on_gpu(ep->worker, old);
    uint8_t *word;

    if (!weft_atomic_valid(atomic))
        return weft_fail(-EINVAL, "an atomic has a WEFT_ATOMIC_* operation, and a width of 4 or 8");
    if (!weft_rkey_allows(rkey, ep, address, atomic->width, WEFT_ACCESS_ATOMIC, flags))
        return weft_rkey_refuse(rkey, ep, address, atomic->width, WEFT_ACCESS_ATOMIC, flags);
    word = ep->inject_limit && !old_on_gpu && !(rkey->card_widths & atomic->width)
               ? weft_rkey_mapped(rkey, address)
               : NULL;
    if (address & (atomic->width - 1))
        return weft_fail(-EINVAL,
                         "the address 0x%" PRIx64 " of an atomic is not aligned to %u bytes",
                         address, atomic->width);
    ep->counters.atomics++;
    if (word) {
        store_old(old, weft_atomic_apply(word, atomic), atomic->width);
        return 0;
    }
    if (weft_request_check(op, 0, 0))
        return -EINVAL;
    update = (update_t *)weft_request_init(op, ep, &kind, flags);
    update->atomic = *atomic;
    update->old = old;
    update->old_on_gpu = old_on_gpu;
    update->address = address;
    update->rkey = rkey;
    return weft_request_submit(&update->request);
}

static __attribute__((noinline)) int start_slowly(weft_ep_t *ep, const weft_atomic_t *atomic,
                                                  void *old, uint64_t address, weft_rkey_t *rkey,
                                                  uint32_t flags, weft_op_t *op)
{
    WEFT_ENTER(ep->worker);

    return weft_atomic_start(ep, atomic, old, address, rkey, flags, op);
}

/* Says whether it has done a wide one through a mapping. If not, WEFT_ENTER() must follow. */
static inline __attribute__((always_inline)) bool done_now(weft_ep_t *ep,
                                                           const weft_atomic_t *atomic, void *old,
                                                           uint64_t address,
                                                           const weft_rkey_t *rkey, uint32_t flags)
{
    uint8_t *word =
        atomic && atomic->width == 8 && atomic->op <= WEFT_ATOMIC_FMAX && address % 8 == 0
            ? weft_rkey_mapped_now(ep, 8, address, rkey, WEFT_ACCESS_ATOMIC, flags)
            : NULL;

    if (!word || rkey->card_widths & 8)
        return false;
    ep->counters.atomics++;
    weft_gate_exit(&ep->worker->gate, 0);
    store_old(old, apply(word, atomic), 8);
    return true;
}

int weft_atomic(weft_ep_t *ep, const weft_atomic_t *atomic, uint64_t address, weft_rkey_t *rkey,
                uint32_t flags, weft_op_t *op)
{
    return done_now(ep, atomic, NULL, address, rkey, flags)
               ? 0
               : start_slowly(ep, atomic, NULL, address, rkey, flags, op);
}

int weft_atomic_fetch(weft_ep_t *ep, const weft_atomic_t *atomic, void *old, uint64_t address,
                      weft_rkey_t *rkey, uint32_t flags, weft_op_t *op)
{
    if (!old)
        return weft_fail(-EINVAL, "weft_atomic_fetch needs a place for the old value");
    return done_now(ep, atomic, old, address, rkey, flags)
               ? 0
               : start_slowly(ep, atomic, old, address, rkey, flags, op);
}
