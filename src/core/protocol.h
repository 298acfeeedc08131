/* The segments that the core sends besides whole active messages, and who handles each. */
#ifndef WEFT_CORE_PROTOCOL_H
#define WEFT_CORE_PROTOCOL_H

#include <weft/transport.h>

/* Each with its fields, which are little-endian, and their sizes. */
enum {
    WEFT_ID_HELLO = WEFT_AM_IDS, /* callee's worker id (8), attempt (4), caller's address */
    WEFT_ID_ACCEPT,              /* the link is open */
    WEFT_ID_YIELD,               /* the caller holds a link from the callee, and would use that */
    WEFT_ID_CROSSED,             /* so it shall: this link is closed */
    WEFT_ID_BYE,                 /* segments received (8), a refusal (1); a link's last segment */
    WEFT_ID_FIRST,               /* id (8), message length (8), data */
    WEFT_ID_NEXT,                /* more data of that message */
    WEFT_ID_SYNC,                /* asks for a reply: the refusal (1) of a PUT or ATOMIC, or 0 */
    WEFT_ID_REPLY,               /* data, for the oldest request that has not had all of its own */
    WEFT_ID_OFFER,  /* the head of FIRST, an offer; the reply is 0 if it was read, or 1 for NEXTs */
    WEFT_ID_PUT,    /* region (8), address (8), data */
    WEFT_ID_GET,    /* region (8), address (8), length (8) */
    WEFT_ID_ATOMIC, /* region, address, value, compare (8 each), op, width, wants reply (1 each) */
    WEFT_ID_FAULT,  /* a sentence: which limit the link ends for */
    WEFT_ID_TAG,    /* tag (8), data: a whole message whose `user` is 0 */
    WEFT_ID_TAG_USER,   /* tag (8), user (8), data */
    WEFT_ID_TAG_FIRST,  /* tag (8), user (8), length (8), ticket (8) or 0, data */
    WEFT_ID_TAG_NEXT,   /* more data of that message */
    WEFT_ID_TAG_OFFER,  /* the head of TAG_FIRST, then how to read the data in place */
    WEFT_ID_TAG_ASK,    /* ticket (8), how much of that offer to send (8) */
    WEFT_ID_TAG_DATA,   /* data, for the oldest TAG_ASK that has not had all of its own */
    WEFT_ID_TAG_DONE,   /* ticket (8), 0 or WEFT_TAG_REFUSED (8) */
    WEFT_ID_TAG_CREDIT, /* more bytes that may be sent eagerly (8), more offers (8) */
    WEFT_ID_REFUSAL,    /* a refusal (1), in place of a REPLY or of the rest of one */
    WEFT_ID_END,
};

enum { WEFT_FIRST_HEAD = 16 };

/* A link uses one of three tables: this before it is open, the worker's, and this once closing. */
extern const weft_tl_handler_t weft_gate_handlers[WEFT_TL_IDS];
extern const weft_tl_handler_t weft_muted_handlers[WEFT_TL_IDS];

void weft_handlers_init(weft_worker_t *worker);
bool weft_am_is_handled(const weft_worker_t *worker, uint32_t id);
void *weft_landing(weft_tl_link_t *link, uint32_t id, size_t length);

void weft_on_hello(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_accept(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_yield(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_crossed(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_bye(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_first(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_next(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_sync(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_reply(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_refusal(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_offer(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_put(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_get(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_atomic(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_fault(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_user(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_first(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_next(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_offer(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_ask(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_data(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_done(void *arg, weft_ep_t *ep, const void *data, size_t length);
void weft_on_tag_credit(void *arg, weft_ep_t *ep, const void *data, size_t length);

#endif
