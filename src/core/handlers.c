/* The tables that lead each arriving segment to its handler. */
#include <errno.h>

#include "core/ep.h"
#include "core/protocol.h"

static void ignore(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)ep, (void)data, (void)length;
}

static void refuse(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    weft_ep_violation(ep, "a segment that is unknown or out of turn");
}

static void unhandled(void *id, weft_ep_t *ep, const void *data, size_t length)
{
    (void)data;
    weft_log(WEFT_LOG_WARN,
             "%s sent %zu bytes to id %u, which has no handler, so they are dropped: call "
             "weft_am_handler_set() before weft_progress()",
             ep->peer, length, (unsigned)(uintptr_t)id);
}

/* clang-format off */
const weft_tl_handler_t weft_gate_handlers[WEFT_TL_IDS] = {
    [0 ... WEFT_AM_IDS - 1]           = {refuse, NULL},
    [WEFT_ID_HELLO]                   = {weft_on_hello, NULL},
    [WEFT_ID_ACCEPT]                  = {weft_on_accept, NULL},
    [WEFT_ID_YIELD]                   = {weft_on_yield, NULL},
    [WEFT_ID_CROSSED]                 = {weft_on_crossed, NULL},
    [WEFT_ID_BYE ... WEFT_ID_ATOMIC]  = {refuse, NULL},
    [WEFT_ID_FAULT]                   = {weft_on_fault, NULL},
    [WEFT_ID_TAG ... WEFT_TL_IDS - 1] = {refuse, NULL},
};

const weft_tl_handler_t weft_muted_handlers[WEFT_TL_IDS] = {
    [0 ... WEFT_AM_IDS - 1]           = {ignore, NULL},
    [WEFT_ID_HELLO]                   = {refuse, NULL},
    [WEFT_ID_ACCEPT]                  = {refuse, NULL},
    [WEFT_ID_YIELD]                   = {ignore, NULL}, /* it passed the ACCEPT on its way */
    [WEFT_ID_CROSSED]                 = {refuse, NULL},
    [WEFT_ID_BYE]                     = {weft_on_bye, NULL},
    [WEFT_ID_FIRST]                   = {weft_on_first, NULL},
    [WEFT_ID_NEXT]                    = {weft_on_next, NULL},
    [WEFT_ID_SYNC]                    = {weft_on_sync, NULL},
    [WEFT_ID_REPLY]                   = {weft_on_reply, NULL},
    [WEFT_ID_OFFER]                   = {weft_on_offer, NULL},
    [WEFT_ID_PUT]                     = {weft_on_put, NULL},
    [WEFT_ID_GET]                     = {weft_on_get, NULL},
    [WEFT_ID_ATOMIC]                  = {weft_on_atomic, NULL},
    [WEFT_ID_FAULT]                   = {weft_on_fault, NULL},
    [WEFT_ID_TAG]                     = {ignore, NULL},
    [WEFT_ID_TAG_USER]                = {ignore, NULL},
    [WEFT_ID_TAG_FIRST]               = {weft_on_tag_first, NULL},
    [WEFT_ID_TAG_NEXT]                = {weft_on_tag_next, NULL},
    [WEFT_ID_TAG_OFFER]               = {weft_on_tag_offer, NULL},
    [WEFT_ID_TAG_ASK]                 = {weft_on_tag_ask, NULL},
    [WEFT_ID_TAG_DATA]                = {weft_on_tag_data, NULL},
    [WEFT_ID_TAG_DONE]                = {weft_on_tag_done, NULL},
    [WEFT_ID_TAG_CREDIT]              = {weft_on_tag_credit, NULL},
    [WEFT_ID_REFUSAL]                 = {weft_on_refusal, NULL},
    [WEFT_ID_END ... WEFT_TL_IDS - 1] = {refuse, NULL},
};
/* clang-format on */

int weft_am_handler_set(weft_worker_t *worker, uint32_t id, weft_am_handler_t handler, void *arg)
{
    if (id >= WEFT_AM_IDS)
        return weft_fail(-EINVAL, "active-message id %u is not below %d", id, WEFT_AM_IDS);
    worker->handlers[id] = handler ? (weft_tl_handler_t){handler, arg}
                                   : (weft_tl_handler_t){unhandled, (void *)(uintptr_t)id};
    return 0;
}

bool weft_am_is_handled(const weft_worker_t *worker, uint32_t id)
{
    return worker->handlers[id].run != unhandled;
}

void weft_handlers_init(weft_worker_t *worker)
{
    memcpy(worker->handlers, weft_muted_handlers, sizeof(worker->handlers));
    worker->handlers[WEFT_ID_TAG].run = weft_on_tag;
    worker->handlers[WEFT_ID_TAG_USER].run = weft_on_tag_user;
    for (uint32_t id = 0; id < WEFT_AM_IDS; id++)
        weft_am_handler_set(worker, id, NULL, NULL);
}
