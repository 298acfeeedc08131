/* Ends an endpoint, and keeps the reason. */
#include "core/ep/end.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "core/ep/ledger.h"

void weft_ep_end(weft_ep_t *ep, int status, const char *why, bool linger)
{
    const char *transport = ep->lane.device->component->name;

    if (ep->state == WEFT_EP_ENDED)
        return;
    if (ep->state == WEFT_EP_INCOMING)
        ep->closing = true; /* there is nobody to tell */
    if (ep->state == WEFT_EP_OPEN) {
        ep->ledger.data_end = weft_ep_data_end(ep);
        ep->lane.sent = weft_lane_sent(&ep->lane);
        ep->lane.received = weft_lane_received(&ep->lane);
    }
    ep->ledger.lost = ep->queues.unsent || ep->unmet;
    ep->state = WEFT_EP_ENDED;
    ep->status = status;
    if (asprintf(&ep->why, "%s%s%s: %s", ep->peer ? ep->peer : "a peer", *transport ? " over " : "",
                 transport, why) < 0)
        ep->why = NULL;
    weft_lane_close(ep, linger);
    weft_ep_announce(ep, WEFT_EP_ENDING);
    weft_task_post(&ep->task);
}

void weft_ep_violation(weft_ep_t *ep, const char *what)
{
    char why[WEFT_TL_WHY];

    snprintf(why, sizeof(why), "the peer sent %s: check that both run a sound Weft", what);
    weft_ep_end(ep, -EPROTO, why, false);
}

void weft_ep_refuse(weft_ep_t *ep, const char *format, ...)
{
    char why[WEFT_TL_WHY];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(why, sizeof(why), format, arguments);
    va_end(arguments);
    /* If there is no room for it, the peer learns only that the link was dropped. */
    if (ep->lane.link)
        weft_ep_send_control(ep, WEFT_ID_FAULT, why, strlen(why));
    weft_ep_end(ep, -ENOMEM, why, true);
}

void weft_on_fault(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    char why[WEFT_TL_WHY];

    (void)arg;
    snprintf(why, sizeof(why), "the peer refuses: %.*s", (int)length, (const char *)data);
    weft_make_printable(why);
    weft_ep_end(ep, -ENOMEM, why, false);
}

int weft_ep_end_for_deadline(weft_ep_t *ep, weft_cancel_t how)
{
    if (how < WEFT_CANCEL_BY_FORCE)
        return -EBUSY;
    weft_ep_end(ep, -ETIMEDOUT,
                "an operation has passed its deadline, and only the end of its endpoint frees its "
                "buffer",
                ep->state == WEFT_EP_OPEN);
    return 0;
}

int weft_ep_error(const weft_ep_t *ep)
{
    return weft_fail(ep->status, "%s", ep->why ? ep->why : weft_strerror(ep->status));
}
