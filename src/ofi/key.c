/* Asks a peer for the keys of its regions, many at a time, and holds the requests that need them.
 */
#include "ofi/remote.h"

/* Starts or fails the requests at the front whose keys are settled. */
static void release(ofi_peer_t *peer)
{
    ofi_request_t *request;

    while ((request = peer->unkeyed.first)) {
        int status = request->rma.key ? request->rma.key->status : 0;

        if (status == WEFT_PENDING)
            return;
        peer->unkeyed.first = request->next;
        request->op.done(&request->op, status);
    }
}

void ofi_keys_ask(ofi_ep_t *ep, ofi_peer_t *peer)
{
    while (peer->keys.unasked && peer->asked < OFI_QUESTIONS) {
        ofi_key_t *key = ofi_key_of(peer->keys.unasked);
        uint64_t word = htole64(key->by_number.key);
        int status = ofi_tell(ep, peer, OFI_AM_KEY_ASK, &word, sizeof(word));

        peer->keys.unasked = key->node.next == &peer->keys.open ? NULL : key->node.next;
        if (status)
            ofi_key_settle(&peer->keys, key, status);
        else
            peer->asked++;
    }
}

void ofi_key_await(ofi_request_t *request)
{
    ofi_enqueue(&request->peer->unkeyed, request);
    release(request->peer);
}

/* Answers come in the order of the questions. */
void ofi_on_key(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    ofi_peer_t *peer = weft_ep_user_data(from);
    int status = -FI_EKEYREJECTED;
    ofi_key_t *key;

    if (!peer || !peer->asked || length < 8)
        return;
    key = ofi_key_of(peer->keys.open.next);
    if (key->by_number.key != ofi_word(data, 0))
        return;
    if (length > 8)
        status = weft_rkey_unpack(from, (const char *)data + 8, length - 8, &key->rkey);
    peer->asked--;
    ofi_key_settle(&peer->keys, key, status);
    ofi_keys_ask(arg, peer);
    release(peer);
}

void ofi_keys_fail(ofi_peer_t *peer, int status)
{
    peer->keys.unasked = NULL;
    peer->asked = 0;
    while (!weft_list_empty(&peer->keys.open))
        ofi_key_settle(&peer->keys, ofi_key_of(peer->keys.open.next), status);
    release(peer);
}
