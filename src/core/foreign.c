/* Puts and gets whose local buffer is in a domain. Weft never touches such an address itself. */
#include <stdlib.h>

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
        for (uint64_t start = request->rma.address, done = 0; done < pieces[i].length;
             done = request->rma.address - start) {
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

static int push(weft_request_t *request, uint64_t to, const void *data, size_t length)
{
    const weft_domain_params_t *params = &request->rma.domain->params;
    int status = params->push(params->arg, request->rma.context, to, data, length);

    return status ? blame(request, "push", status) : 0;
}

/* One piece of a get, on its way from the transport to the domain. */
typedef struct stage {
    weft_tl_completion_t completion;
    weft_request_t *request;
    uint64_t to;
    size_t length;
    uint8_t data[];
} stage_t;

static void staged(weft_tl_completion_t *completion)
{
    stage_t *stage = weft_container_of(completion, stage_t, completion);
    weft_request_t *request = stage->request;
    int status = completion->status;

    if (!status && !request->completion.status)
        weft_request_fail(request, push(request, stage->to, stage->data, stage->length));
    free(stage);
    weft_tl_complete(&request->completion, status);
}

static int get_and_push(weft_request_t *request)
{
    weft_tl_link_t *link = request->ep->link;
    size_t most = link->max_copy < STAGE ? link->max_copy : STAGE;
    size_t length = request->cursor.left < most ? request->cursor.left : most;
    stage_t *stage = malloc(sizeof(*stage) + length);
    weft_tl_rma_t rma = {NULL, length, request->rma.address, request->rma.remote, 0, 0};
    int status;

    if (!stage)
        return weft_fail(-ENOMEM, "out of memory for a get");
    *stage = (stage_t){{staged, 1, 0}, request, (uintptr_t)weft_rma_local(request), length};
    rma.local = stage->data;
    status = link->iface->ops->get(link, &rma, &stage->completion);
    if (status < 0) {
        free(stage);
        return status;
    }
    request->completion.parts++;
    weft_tl_complete(&stage->completion, 0);
    weft_rma_count(request->ep);
    weft_rma_advance(request, length);
    return 0;
}

static int step_get(weft_request_t *request)
{
    weft_rkey_t *rkey = request->rma.rkey;
    int status = step_by_keys(request, false);
    const uint8_t *mapped;

    if (status || !request->cursor.left)
        return status;
    if (!request->rma.domain->params.push)
        return no_way(request);
    mapped = weft_rma_mapped(rkey, request->rma.address);
    if (mapped)
        return push(request, (uintptr_t)weft_rma_local(request), mapped, request->cursor.left);
    if (rkey->remote.mapped)
        return weft_rma_released();
    status = rkey->way == WEFT_WAY_DIRECT ? 0 : -EOPNOTSUPP;
    while (!status && request->cursor.left && !request->completion.status)
        status = get_and_push(request);
    return status == -EOPNOTSUPP ? weft_rma_ask(request) : status;
}

/* After a failed push the rest of the reply is still taken, and dropped. */
static int take_data(weft_request_t *request, const void *data, size_t length)
{
    if (length > request->cursor.left)
        return -EPROTO;
    if (!request->completion.status)
        weft_request_fail(request, push(request, (uintptr_t)weft_rma_local(request), data, length));
    weft_rma_advance(request, length);
    return request->cursor.left ? WEFT_PENDING : 0;
}

static int start(weft_ep_t *ep, const weft_domain_buffer_t *buffer, uint64_t address,
                 weft_rkey_t *rkey, uint32_t flags, weft_op_t *op, uint32_t right)
{
    static const weft_request_kind_t put = {.step = step_put, .carries_data = true};
    static const weft_request_kind_t get = {
        .step = step_get, .reply = take_data, .carries_data = true, .refusable = true};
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
