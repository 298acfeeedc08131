/* The keys of a peer's regions: asked for one at a time, and kept while they are in use. */
#include "ofi/remote.h"

enum { KEPT = 64 }; /* for each peer, besides those of open requests */

static void drop(ofi_key_t **link)
{
    ofi_key_t *key = *link;

    *link = key->next;
    weft_rkey_release(key->rkey);
    free(key);
}

static ofi_key_t *find(ofi_peer_t *peer, uint64_t wanted)
{
    for (ofi_key_t **link = &peer->keys, *key; (key = *link); link = &key->next) {
        if (key->key == wanted) {
            *link = key->next;
            key->next = peer->keys;
            return peer->keys = key;
        }
    }
    return NULL;
}

static int keep(ofi_peer_t *peer, uint64_t number, const void *packed, size_t length)
{
    ofi_key_t *key = malloc(sizeof(*key)), **link = &peer->keys;
    int status = key ? weft_rkey_unpack(peer->ep, packed, length, &key->rkey) : -FI_ENOMEM;

    if (status) {
        free(key);
        return status;
    }
    for (size_t count = 1; *link; count++) {
        if (count >= KEPT && !(*link)->users)
            drop(link);
        else
            link = &(*link)->next;
    }
    *key = (ofi_key_t){peer->keys, number, key->rkey, 0};
    peer->keys = key;
    return 0;
}

/* Starts the first request that waits, or fails it. */
static void release_first(ofi_peer_t *peer, ofi_key_t *key, int status)
{
    ofi_request_t *request = peer->unkeyed.first;

    peer->unkeyed.first = request->next;
    request->rma.rkey = key;
    if (key)
        key->users++;
    request->op.done(&request->op, status);
}

static void release_known(ofi_peer_t *peer)
{
    ofi_request_t *request;

    while ((request = peer->unkeyed.first)) {
        uint64_t word = htole64(request->rma.key);
        ofi_key_t *key = find(peer, request->rma.key);
        int status = 0;

        if (!key && request->rma.length) {
            status = ofi_tell(request->ep, peer->ep, OFI_AM_KEY_ASK, &(struct iovec){&word, 8}, 1);
            if (!status)
                return;
        }
        release_first(peer, key, status);
    }
}

void ofi_key_await(ofi_request_t *request)
{
    ofi_enqueue(&request->peer->unkeyed, request);
    if (request->peer->unkeyed.first == request)
        release_known(request->peer);
}

static void prepared(weft_op_t *op, int status)
{
    ofi_request_t *request = (ofi_request_t *)op;

    if (status)
        request->peer->refused_key = request->rma.key;
    else
        request->rma.rkey->users--;
    ofi_request_put(request);
}

int ofi_key_prepare(ofi_ep_t *ep, ofi_peer_t *peer, uint64_t key)
{
    ofi_request_t *request;

    if (peer->unkeyed.first)
        return -FI_EAGAIN;
    if (key == peer->refused_key || find(peer, key))
        return 0;
    request = ofi_request_get(ep, FI_RMA, 0, NULL);
    if (!request)
        return -FI_ENOMEM;
    request->peer = peer;
    request->rma.key = key;
    request->rma.length = 1;
    request->op.done = prepared;
    ofi_key_await(request);
    return -FI_EAGAIN;
}

void ofi_on_key(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    ofi_peer_t *peer = weft_ep_user_data(from);
    int status = -FI_EKEYREJECTED;

    (void)arg;
    if (!peer || !peer->unkeyed.first || length < 8 ||
        ofi_word(data, 0) != peer->unkeyed.first->rma.key)
        return;
    if (length > 8)
        status = keep(peer, ofi_word(data, 0), (const char *)data + 8, length - 8);
    if (status)
        release_first(peer, NULL, status);
    release_known(peer);
}

void ofi_keys_fail(ofi_peer_t *peer, int status)
{
    while (peer->unkeyed.first)
        release_first(peer, NULL, status);
}

void ofi_keys_free(ofi_peer_t *peer)
{
    while (peer->keys)
        drop(&peer->keys);
}
