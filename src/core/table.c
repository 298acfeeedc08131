/* The rows of the table of protocols, and the handlers and offsets that follow from them. */
#include "core/table.h"

#include <pthread.h>

#include "core/ep/chore.h"
#include "core/ep/end.h"
#include "core/ep/life.h"
#include "core/wireup/handshake.h"

extern weft_protocol_t weft_tag_protocol, weft_am_protocol, weft_eager_protocol,
    weft_rndv_send_protocol, weft_rndv_recv_protocol, weft_rma_protocol, weft_atomic_protocol,
    weft_stats_protocol, weft_offer_protocol, weft_am_message_protocol, weft_handshake_protocol,
    weft_meeting_protocol, weft_name_protocol, weft_listener_protocol, weft_side_protocol,
    weft_switch_protocol, weft_failover_protocol, weft_stripe_protocol, weft_repair_protocol,
    weft_rma_landing_protocol;

/* clang-format off */
static weft_protocol_t *const rows[] = {   /* its file, and its first id */
    &weft_tag_protocol,        /* proto/tag_row.c        168; it must come first: see proto/tag.h */
    &weft_ep_protocol,         /* ep/life.c              128 and 192 */
    &weft_peers_protocol,      /* wireup/peers.c         none */
    &weft_handshake_protocol,  /* wireup/handshake.c     136 */
    &weft_meeting_protocol,    /* wireup/meeting.c       none */
    &weft_name_protocol,       /* wireup/name.c          none */
    &weft_listener_protocol,   /* wireup/listener.c      none */
    &weft_side_protocol,       /* wireup/side.c          200 */
    &weft_switch_protocol,     /* wireup/switch.c        208 */
    &weft_failover_protocol,   /* wireup/failover.c      none */
    &weft_eager_protocol,      /* proto/eager.c          144 */
    &weft_rndv_send_protocol,  /* proto/rndv_send.c      152 */
    &weft_rndv_recv_protocol,  /* proto/rndv_recv.c      153 */
    &weft_offer_protocol,      /* proto/offer.c          156 */
    &weft_am_protocol,         /* proto/am_recv.c        160 */
    &weft_am_message_protocol, /* proto/am_message.c     none */
    &weft_rma_protocol,        /* proto/rma_target.c     176 */
    &weft_rma_landing_protocol, /* proto/rma_landing.c   178 */
    &weft_atomic_protocol,     /* proto/atomic_target.c  184 */
    &weft_stripe_protocol,     /* proto/stripe.c         none */
    &weft_repair_protocol,     /* proto/repair.c         none */
    &weft_stats_protocol,      /* query.c                none */
};
/* clang-format on */

static weft_protocol_table_t table = {rows, sizeof(rows) / sizeof(rows[0]), &weft_connector,
                                      sizeof(weft_worker_t), .ep_size = sizeof(weft_ep_t)};
static uint32_t clash; /* an id that two rows have, or 0 */

static void refuse(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    weft_ep_violation(ep, "a segment that is unknown or out of turn");
}

static void drop(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)ep, (void)data, (void)length;
}

static void on_side(void *id, weft_ep_t *ep, const void *data, size_t length)
{
    const weft_message_t *message = table.messages[(uintptr_t)id];

    weft_worker_note_help(ep->worker);
    (message && message->when & WEFT_ON_SIDES ? message->handle : refuse)(NULL, ep, data, length);
}

static void while_closing(void *id, weft_ep_t *ep, const void *data, size_t length)
{
    const weft_message_t *message = table.messages[(uintptr_t)id];
    uint32_t when = message ? message->when : 0;

    if (ep->worker->borrowed)
        weft_chore_sort_segment(id, ep, data, length);
    else if (message && when & WEFT_WHILE_CLOSING)
        message->handle(NULL, ep, data, length);
    else if ((uintptr_t)id >= WEFT_AM_IDS && !(when & WEFT_WHILE_OPEN))
        refuse(NULL, ep, data, length);
}

static size_t set_aside(size_t *total, size_t size)
{
    size_t offset = *total;

    *total += (size + sizeof(uint64_t) - 1) & ~(sizeof(uint64_t) - 1);
    return offset;
}

static void add_message(const weft_message_t *message)
{
    uint32_t id = message->id;

    if (table.messages[id])
        clash = id;
    table.messages[id] = message;
    if (message->when & WEFT_IN_HANDSHAKE)
        table.in_handshake[id].run = message->handle;
    if (message->when & WEFT_WHILE_OPEN)
        table.open[id].run = message->handle;
}

static void build(void)
{
    for (uint32_t id = 0; id < WEFT_TL_IDS; id++) {
        table.in_handshake[id].run = table.open[id].run = refuse;
        table.closing[id] = (weft_tl_handler_t){while_closing, (void *)(uintptr_t)id};
        table.side[id] = (weft_tl_handler_t){on_side, (void *)(uintptr_t)id};
        table.ended[id].run = drop;
    }
    for (size_t i = 0; i < table.count; i++) {
        rows[i]->worker_offset = set_aside(&table.worker_size, rows[i]->worker_size);
        rows[i]->ep_offset = set_aside(&table.ep_size, rows[i]->ep_size);
        for (const weft_message_t *at = rows[i]->messages; at && at->handle; at++)
            add_message(at);
    }
}

const weft_protocol_table_t *weft_protocols(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, build);
    if (clash)
        weft_set_error("two protocols have the id %u: give one of them another", clash);
    return clash ? NULL : &table;
}
