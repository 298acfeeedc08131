/* Peeks, and the messages that they claim. */
#include "ofi/peer.h"

/* The request waits in the application's struct fi_context for the receive that ends it. */
static void claim(ofi_request_t *request, weft_msg_t *msg, const weft_tag_info_t *info,
                  fi_addr_t source)
{
    request->recv.msg = msg;
    request->recv.info = *info;
    request->recv.source = source;
    ((struct fi_context *)request->context)->internal[0] = request;
}

ofi_request_t *ofi_peek_claimed(void *context)
{
    struct fi_context *kept = context;
    ofi_request_t *request = kept ? kept->internal[0] : NULL;

    if (request)
        kept->internal[0] = NULL;
    return request;
}

static void report_failure(ofi_ep_t *ep, const weft_tag_filter_t *filter, void *context, int status)
{
    if (status != -ENOMSG && filter->from && ofi_peer_left(ep, filter->from))
        status = -ENOMSG;
    ofi_cq_fail(
        ep->rx.cq,
        ofi_recv_entry(context, FI_RECV | FI_TAGGED, &(weft_tag_info_t){.tag = filter->tag}),
        status, 0);
}

int ofi_peek(ofi_ep_t *ep, const weft_tag_filter_t *filter, bool silent, void *context,
             uint64_t flags)
{
    ofi_completion_t *completion;
    ofi_request_t *request;
    weft_msg_t *msg = NULL;
    weft_tag_info_t info;
    fi_addr_t source;
    int status;

    if (flags & FI_CLAIM && (!context || flags & FI_DISCARD))
        return -FI_EINVAL;
    if (flags & FI_CLAIM && !ep->spare && !ofi_request_make(ep))
        return -FI_ENOMEM;
    status = silent ? -ENOMSG
                    : weft_tag_probe(ep->worker, filter, &info,
                                     flags & (FI_CLAIM | FI_DISCARD) ? &msg : NULL);
    if (status) {
        report_failure(ep, filter, context, status);
        return 0;
    }
    request = flags & FI_CLAIM ? ofi_request_get(ep, FI_TAGGED, 0, context) : NULL;
    source = ep->sourced ? ofi_peer_address(ep, info.from) : FI_ADDR_NOTAVAIL;
    if (request)
        claim(request, msg, &info, source);
    else
        weft_msg_release(msg);
    completion = ofi_cq_add(ep->rx.cq, ofi_recv_entry(context, FI_RECV | FI_TAGGED, &info));
    if (completion)
        completion->source = source;
    return 0;
}
