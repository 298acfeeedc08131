/* Puts and gets whose local buffer is in a domain. Weft never touches such an address itself. */
#include <inttypes.h>

#include "core/rma.h"

enum { MAX_PIECES = 16, STAGE = 64 << 10 };

static int blame(const weft_request_t *request, const char *callback, int status)
{
    /* These mean something else as the result of an operation. */
    status = status >= 0 || status == -EAGAIN ? -EIO : status;
    return weft_fail(status, "the domain '%s' could not %s %zu bytes at %p: %s",
                     request->rma.domain->name, callback, request->cursor.left,
                     (void *)weft_rma_local(request), weft_strerror(status));
}

static int post_pieces(weft_request_t *request, bool put, const weft_keyed_iov_t *pieces,
                       size_t count)
{
    size_t left = request->cursor.left;

    for (size_t i = 0; i < count; left -= pieces[i++].length)
        if (pieces[i].length == 0 || pieces[i].length > left)
            return blame(request, "soundly translate", -EINVAL);
    for (size_t i = 0; i < count; i++) {
        for (uint64_t done = 0; done < pieces[i].length; done += WEFT_TL_MAX_KEYED) {
            int status =
                weft_rma_post_keyed(request, put, (void *)(uintptr_t)(pieces[i].address + done),
                                    pieces[i].length - done, pieces[i].lkey);

            if (status)
                return status;
        }
    }
    return 0;
}

/* Posts what the domain translates. Anything that it leaves is for pull and push. */
static int step_by_keys(weft_request_t *request, bool put)
{
    const weft_domain_params_t *params = &request->rma.domain->params;
    weft_ep_t *ep = request->ep;
    int status = weft_rkey_resolve(request->rma.rkey);

    if (request->rma.rkey->way != WEFT_WAY_DIRECT || !ep->device->verbs_pd || !params->translate)
        return status;
    while (request->cursor.left && !status) {
        weft_translation_t translation = {
            sizeof(translation),  request->rma.context, (uintptr_t)weft_rma_local(request),
            request->cursor.left, ep->device->verbs_pd, ep->link->verbs_qp};
        weft_keyed_iov_t pieces[MAX_PIECES];
        int count = params->translate(params->arg, &translation, pieces, MAX_PIECES);

        if (count == -EOPNOTSUPP && params->pull)
            break;
        status = count <= 0 || count > MAX_PIECES
                     ? blame(request, "translate", count)
                     : post_pieces(request, put, pieces, (size_t)count);
    }
    return status;
}

static int no_way(const weft_request_t *request)
{
    return weft_fail(-EOPNOTSUPP,
                     "the domain '%s' has no pull and push, and %s cannot use its keys",
                     request->rma.domain->name, request->ep->device->component->name);
}

static int pull_and_put(weft_request_t *request, uint8_t *stage)
{
    const weft_domain_params_t *params = &request->rma.domain->params;
    weft_ep_t *ep = request->ep;
    size_t length = ep->link->max_segment - WEFT_PUT_HEAD;
    int status;

    length = length < STAGE ? length : STAGE;
    length = length < request->cursor.left ? length : request->cursor.left;
    status = params->pull(params->arg, request->rma.context, (uintptr_t)weft_rma_local(request),
                          stage, length);
    if (status)
        return blame(request, "pull", status);
    status = weft_rma_put_some(ep, stage, &length, request->rma.address, request->rma.rkey, 0);
    if (!status)
        weft_rma_advance(request, length);
    return status;
}

static int step_put(weft_request_t *request)
{
    weft_buffer_t *spare = &request->ep->worker->spare, stage = {NULL, 0};
    int status = step_by_keys(request, true);

    if (status || !request->cursor.left)
        return status;
    status =
        request->rma.domain->params.pull ? weft_buffer_get(spare, STAGE, &stage) : no_way(request);
    while (!status && request->cursor.left)
        status = pull_and_put(request, stage.data);
    weft_buffer_put(spare, &stage);
    return status;
}

static int push(weft_request_t *request, const void *data, size_t length)
{
    const weft_domain_params_t *params = &request->rma.domain->params;
    int status = params->push(params->arg, request->rma.context, (uintptr_t)weft_rma_local(request),
                              data, length);

    return status ? blame(request, "push", status) : 0;
}

static int step_get(weft_request_t *request)
{
    int status = step_by_keys(request, false);
    const uint8_t *mapped;

    if (status || !request->cursor.left)
        return status;
    if (!request->rma.domain->params.push)
        return no_way(request);
    mapped = weft_rma_mapped(request->rma.rkey, request->rma.address);
    return mapped ? push(request, mapped, request->cursor.left) : weft_rma_ask(request);
}

/* After a failed push the rest of the reply is still taken, and dropped. */
static int take_data(weft_request_t *request, const void *data, size_t length)
{
    if (length > request->cursor.left)
        return -EPROTO;
    if (!request->completion.status)
        weft_request_fail(request, push(request, data, length));
    weft_rma_advance(request, length);
    return request->cursor.left ? WEFT_PENDING : 0;
}

static int start(weft_ep_t *ep, const weft_domain_buffer_t *buffer, uint64_t address,
                 weft_rkey_t *rkey, uint32_t flags, weft_op_t *op, uint32_t right)
{
    static const weft_request_kind_t put = {.step = step_put, .carries_data = true};
    static const weft_request_kind_t get = {
        .step = step_get, .reply = take_data, .carries_data = true};
    weft_request_t *request;
    void *data;
    int status;

    if (!buffer || !buffer->domain || buffer->domain->context != ep->worker->context)
        return weft_fail(-EINVAL, "the operation needs a buffer in a domain of its own context");
    data = (void *)(uintptr_t)buffer->address;
    if (buffer->domain->type == WEFT_DOMAIN_HOST)
        return right == WEFT_ACCESS_WRITE
                   ? weft_put(ep, data, buffer->length, address, rkey, flags, op)
                   : weft_get(ep, data, buffer->length, address, rkey, flags, op);
    if (!weft_rma_allowed(ep, rkey, address, buffer->length, right, flags))
        return weft_rma_refuse(ep, rkey, address, buffer->length, right, flags);
    status = weft_request_check(op, 0, 0);
    if (status || !buffer->length)
        return status;
    request = weft_rma_request(op, ep, right == WEFT_ACCESS_WRITE ? &put : &get, data,
                               buffer->length, address, rkey, flags);
    request->rma.domain = buffer->domain;
    request->rma.context = buffer->context;
    return weft_request_submit(request);
}

int weft_domain_put(weft_ep_t *ep, const weft_domain_buffer_t *from, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags, weft_op_t *op)
{
    return start(ep, from, address, rkey, flags, op, WEFT_ACCESS_WRITE);
}

int weft_domain_get(weft_ep_t *ep, const weft_domain_buffer_t *to, uint64_t address,
                    weft_rkey_t *rkey, uint32_t flags, weft_op_t *op)
{
    return start(ep, to, address, rkey, flags, op, WEFT_ACCESS_READ);
}
