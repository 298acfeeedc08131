/* Unpacks keys, and finds the way that each has on its endpoint. */
#include "core/proto/rkey.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/ep/request.h"

int weft_rkey_make(weft_ep_t *ep, const weft_key_t *key, size_t count, weft_rkey_t **result)
{
    weft_rkey_t *rkey = malloc(sizeof(*rkey) + count * sizeof(*key->entries) +
                               (key->handle ? WEFT_PACKED_HANDLE : 0));

    if (!rkey)
        return weft_fail(-ENOMEM, "out of memory for a key");
    *rkey = (weft_rkey_t){.ep_serial = ep->serial,
                          .remote = {key->address, key->length, .access = key->access,
                                     .region = key->dmabuf ? 0 : key->id},
                          .card_widths = key->card_widths,
                          .id = key->id,
                          .atomic_memory = key->atomic_memory,
                          .dmabuf = key->dmabuf,
                          .on_gpu = key->on_gpu,
                          .entry_count = count};
    memcpy(rkey->entries, key->entries, count * sizeof(*key->entries));
    if (key->handle)
        rkey->handle = memcpy(rkey->entries + count, key->handle, WEFT_PACKED_HANDLE);
    *result = rkey;
    return 0;
}

void weft_rkey_describe(const weft_rkey_t *rkey, weft_key_t *key)
{
    *key = (weft_key_t){
        rkey->id,          rkey->remote.address, rkey->remote.length, rkey->remote.access,
        rkey->card_widths, rkey->atomic_memory,  rkey->dmabuf,        .count = rkey->entry_count};
    memcpy(key->entries, rkey->entries, key->count * sizeof(*key->entries));
}

int weft_rkey_unpack(weft_ep_t *ep, const void *packed, size_t length, weft_rkey_t **result)
{
    weft_key_t key;
    int status;

    if (!ep || !result)
        return weft_fail(-EINVAL, "weft_rkey_unpack needs an endpoint and a place for the key");
    status = weft_key_parse(packed, length, &key);
    return status ? status : weft_rkey_make(ep, &key, key.count, result);
}

int weft_rkey_resolve(weft_rkey_t *rkey, weft_ep_t *ep)
{
    weft_lane_t *lane = &ep->lane;
    int status = -EOPNOTSUPP;

    if (rkey->way != WEFT_WAY_UNKNOWN && rkey->moves == lane->moves)
        return 0;
    if (ep->queues.moving)
        return -EAGAIN;
    if (rkey->detach)
        rkey->detach(&rkey->remote);
    rkey->detach = NULL;
    for (size_t i = 0; i < rkey->entry_count && status == -EOPNOTSUPP; i++) {
        if (rkey->entries[i].memory == weft_lane_peer_memory(lane) &&
            (!rkey->on_gpu || lane->device->caps & WEFT_CAP_ZCOPY)) {
            memcpy(rkey->remote.key, rkey->entries[i].key, WEFT_TL_KEY);
            status = weft_lane_attach(lane, &rkey->remote, &rkey->detach);
        }
    }
    if (status == -EOPNOTSUPP && rkey->dmabuf)
        return weft_fail(status, "the region is a dma-buf, which %s cannot reach: set WEFT_TLS=rc",
                         lane->device->component->name);
    if (status && status != -EOPNOTSUPP)
        return status;
    rkey->way = status ? WEFT_WAY_MESSAGES : WEFT_WAY_DIRECT;
    rkey->moves = lane->moves;
    return 0;
}

void weft_rkey_release(weft_rkey_t *rkey)
{
    if (rkey && rkey->detach)
        rkey->detach(&rkey->remote);
    free(rkey);
}

int weft_rkey_pointer(weft_ep_t *ep, weft_rkey_t *rkey, uint64_t address, void **pointer)
{
    WEFT_ENTER(ep->worker);
    int status;

    if (!pointer)
        return weft_fail(-EINVAL, "weft_rkey_pointer needs a place for the pointer");
    if (!weft_rkey_allows(rkey, ep, address, 0, WEFT_ACCESS_READ, 0))
        return weft_rkey_refuse(rkey, ep, address, 0, WEFT_ACCESS_READ, 0);
    status = weft_ep_ready(ep);
    if (ep->state == WEFT_EP_OPEN)
        status = weft_rkey_resolve(rkey, ep);
    if (status)
        return status;
    if (!rkey->remote.mapped)
        return weft_fail(-EOPNOTSUPP,
                         "the region of %s is not mapped here: that takes host memory from "
                         "weft_mem_alloc() and shm, "
                         "and the endpoint uses %s",
                         ep->peer, ep->lane.device->component->name);
    *pointer = weft_rkey_mapped(rkey, address);
    return *pointer ? 0 : weft_rkey_released();
}

int weft_rkey_refuse(const weft_rkey_t *rkey, const weft_ep_t *ep, uint64_t address, size_t length,
                     uint32_t right, uint32_t flags)
{
    if (!rkey || rkey->ep_serial != ep->serial)
        return weft_fail(-EINVAL, "the operation needs a key that was unpacked for its endpoint");
    if (flags > WEFT_MORE)
        return weft_fail(-EINVAL, "the operation's only flag is WEFT_MORE");
    if (!(rkey->remote.access & right))
        return weft_fail(-EACCES, "the peer's region was registered without WEFT_ACCESS_%s",
                         right == WEFT_ACCESS_READ    ? "READ"
                         : right == WEFT_ACCESS_WRITE ? "WRITE"
                                                      : "ATOMIC");
    return weft_fail(-ERANGE,
                     "%zu bytes at 0x%" PRIx64 " are outside the peer's region, which is %" PRIu64
                     " bytes at 0x%" PRIx64,
                     length, address, rkey->remote.length, rkey->remote.address);
}

int weft_rkey_released(void)
{
    return weft_fail(-ENOKEY, "the remote key's region has been released");
}
