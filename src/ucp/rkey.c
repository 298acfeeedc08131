/* Unpacks, compares and destroys remote keys. */
#include "ucp/rkey.h"

#include <endian.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "ucp/newer.h"

/* A key comes without its length, but Weft reads no further than its end. */
ucs_status_t ucp_ep_rkey_unpack(ucp_ep_h ep, const void *packed, ucp_rkey_h *result)
{
    ucp_rkey_h rkey = malloc(sizeof(*rkey));
    ucx_key_head_t head;
    int status = 0;

    if (!rkey)
        return UCS_ERR_NO_MEMORY;
    memcpy(&head, packed, sizeof(head));
    *rkey = (struct ucp_rkey){
        NULL, ep, 1, .region = {le64toh(head.address), le64toh(head.length), le64toh(head.id)}};
    if (rkey->region.length)
        status = weft_rkey_unpack(ep->weft, (const char *)packed + sizeof(head), WEFT_MAX_KEY,
                                  &rkey->weft);
    if (status)
        free(rkey);
    else
        *result = rkey;
    return ucx_status(status);
}

void ucp_rkey_destroy(ucp_rkey_h rkey)
{
    /* It pairs with itself in other threads, so that the last user frees after the others' uses. */
    if (!rkey || __atomic_sub_fetch(&rkey->users, 1, __ATOMIC_ACQ_REL))
        return;
    weft_rkey_release(rkey->weft);
    free(rkey);
}

void ucx_rma_done(weft_op_t *op, int status)
{
    ucp_rkey_destroy(ucx_request_of_op(op)->rkey);
    ucx_done(op, status);
}

/* Whether the memory can be mapped is known only once the endpoint has connected. */
ucs_status_t ucp_rkey_ptr(ucp_rkey_h rkey, uint64_t address, void **pointer)
{
    int status = -EOPNOTSUPP;

    while (rkey->weft &&
           (status = weft_rkey_pointer(rkey->ep->weft, rkey->weft, address, pointer)) == -EAGAIN &&
           weft_progress(rkey->ep->worker->weft) >= 0)
        sched_yield();
    if (status == -EOPNOTSUPP || status == -EAGAIN)
        return UCS_ERR_UNREACHABLE;
    return status == -ERANGE ? UCS_ERR_INVALID_ADDR : ucx_status(status);
}

/* A key serves one endpoint, so keys of two are never equal. */
ucs_status_t ucx_rkey_compare(ucp_worker_h worker, ucp_rkey_h a, ucp_rkey_h b,
                              const uint64_t *fields, int *result)
{
    (void)worker;
    if (*fields || !result)
        return ucx_refuse(UCS_ERR_INVALID_PARAM,
                          "ucp_rkey_compare needs an empty field mask, and a place for its result");
    if (a->ep != b->ep)
        *result = (uintptr_t)a->ep < (uintptr_t)b->ep ? -1 : 1;
    else
        *result = memcmp(&a->region, &b->region, sizeof(a->region));
    return UCS_OK;
}
