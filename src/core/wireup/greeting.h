/*
 * What two processes say on a socket, so that one learns the other's address.
 *
 *   the caller     magic (8), tick (8), purpose (1), length (2), private data or a name's token
 *   the other      magic (8), tick (8), a name's proof or zeros (10)
 *                  any number of zeros, which show that it lives (see ip/line.h)
 *                  its ruling: kind (1), length (2), and a ticket (8) and an address, or a sentence
 *   the caller     zeros, until its endpoint has connected with that ticket
 */
#ifndef WEFT_CORE_GREETING_H
#define WEFT_CORE_GREETING_H

#include "core/ep/worker.h"

typedef enum weft_purpose { WEFT_CALLS_LISTENER, WEFT_ASKS_NAME } weft_purpose_t;
typedef enum weft_ruling_kind { WEFT_RULES_ACCEPT = 1, WEFT_RULES_REJECT } weft_ruling_kind_t;

enum {
    WEFT_NAME_SECRET = 10,
    WEFT_GREETING_HEAD = 19,
    WEFT_MAX_GREETING = WEFT_GREETING_HEAD + WEFT_MAX_PRIVATE_DATA,
    WEFT_ANSWER = 16 + WEFT_NAME_SECRET,
    WEFT_RULING_HEAD = 3,
    WEFT_MAX_RULING = WEFT_RULING_HEAD + 8 + WEFT_MAX_ADDRESS,
};

typedef struct weft_greeting {
    uint64_t tick;
    weft_purpose_t purpose;
    struct iovec data;
} weft_greeting_t;

/* Returns its length. */
size_t weft_greeting_pack(const weft_greeting_t *greeting, uint8_t bytes[WEFT_MAX_GREETING]);

/* A door's `measure`, and the parser of what that has passed. */
size_t weft_greeting_measure(const uint8_t *bytes, size_t have);
weft_greeting_t weft_greeting_parse(const uint8_t *bytes);

/* These three say whether the socket has taken it. `proof` may be NULL. */
bool weft_greeting_answer(int fd, const weft_env_t *env, const uint8_t *proof);
bool weft_greeting_accept(int fd, const weft_worker_t *worker, uint64_t ticket);
bool weft_greeting_reject(int fd, const char *why);

/* Says whether an answer is one, and has that proof. */
bool weft_greeting_is_answer(const uint8_t *answer, const uint8_t *proof, uint64_t *tick);

#endif
