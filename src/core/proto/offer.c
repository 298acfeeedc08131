/* Finds the message that a WITHDRAW names. */
#include "core/proto/offer.h"

#include "core/proto/rndv.h"

extern weft_protocol_t weft_offer_protocol;

static weft_hash_t *offers_of(weft_worker_t *worker)
{
    return weft_worker_state(worker, &weft_offer_protocol);
}

static uint64_t key_of(const weft_ep_t *from, uint64_t request_id)
{
    return request_id + (from->serial << 32);
}

void weft_offer_open(weft_offer_t *offer, weft_ep_t *from, uint64_t request_id,
                     void (*withdrawn)(void *message), void *message)
{
    *offer = (weft_offer_t){.from = from, .withdrawn = withdrawn, .message = message};
    weft_hash_add(offers_of(from->worker), &offer->node, key_of(from, request_id));
}

void weft_offer_close(weft_offer_t *offer)
{
    if (offer->from)
        weft_hash_remove(offers_of(offer->from->worker), &offer->node);
    offer->from = NULL;
}

/* A message that is not found has been taken, and gets its FIN for that. */
static void on_withdraw(void *arg, weft_ep_t *ep, const void *data, size_t length)
{
    weft_hash_node_t *node = NULL;
    uint64_t request_id;

    (void)arg;
    if (length < 8) {
        weft_ep_violation(ep, "a short WITHDRAW");
        return;
    }
    request_id = weft_load64(data, 0);
    while ((node = weft_hash_find(offers_of(ep->worker), key_of(ep, request_id), node))) {
        weft_offer_t *offer = weft_container_of(node, weft_offer_t, node);

        if (offer->from != ep)
            continue;
        weft_offer_close(offer);
        weft_rndv_answer(ep, request_id, WEFT_WITHDRAWN);
        offer->withdrawn(offer->message);
        return;
    }
}

static void make_worker(weft_worker_t *worker)
{
    weft_hash_init(offers_of(worker));
}

static void free_worker(weft_worker_t *worker)
{
    weft_hash_free(offers_of(worker));
}

static const weft_message_t messages[] = {
    {WEFT_ID_WITHDRAW, WEFT_ALWAYS, on_withdraw, NULL},
    {0},
};

weft_protocol_t weft_offer_protocol = {
    .messages = messages,
    .worker_size = sizeof(weft_hash_t),
    .on_worker = {[WEFT_WORKER_MADE] = make_worker, [WEFT_WORKER_FREED] = free_worker},
};
