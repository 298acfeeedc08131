/*
 * The server of a block cache (see cache.h). It runs until it gets SIGINT or SIGTERM.
 *
 *     ./cache_server 127.0.0.1 5000
 */
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#include "cache.h"

enum { SLOTS = 256 };

typedef struct slot {
    weft_op_t op; /* first, so that its callback finds the slot */
    uint64_t key;
    enum { EMPTY, FILLING, READY } state;
} slot_t;

typedef struct answer {
    weft_op_t op;
    uint64_t addresses[MAX_KEYS];
} answer_t;

static weft_worker_t *worker;
static weft_mem_t *region;
static slot_t slots[SLOTS];
static volatile sig_atomic_t stopping;

/* ---- Blocks ---- */

/* The slot that has the key, or else a free one for it; NULL if the cache is full. */
static slot_t *find(uint64_t key)
{
    for (uint64_t i = 0; i < SLOTS; i++) {
        slot_t *slot = &slots[(key + i) % SLOTS];

        if (slot->key == key || !slot->key)
            return slot;
    }
    return NULL;
}

static char *block_of(const slot_t *slot)
{
    return (char *)weft_mem_address(region) + (slot - slots) * BLOCK;
}

static void filled(weft_op_t *op, int status)
{
    ((slot_t *)op)->state = status == WEFT_PENDING ? FILLING : status ? EMPTY : READY;
}

/* A message that this neither fetches nor releases is refused, and its sender hears so. */
static void on_store(void *arg, weft_am_t *am)
{
    const uint64_t *key = am->header;
    slot_t *slot = am->header_length == sizeof(*key) && am->length == BLOCK ? find(*key) : NULL;
    weft_transfer_t transfer = {.size = sizeof(transfer)};

    (void)arg;
    if (!slot || !*key)
        return;
    if (slot->state != EMPTY) {
        weft_am_release(am);
        return;
    }
    *slot = (slot_t){{.done = filled}, .key = *key};
    transfer.buffer.bytes = (struct iovec){block_of(slot), BLOCK};
    filled(&slot->op, weft_am_fetch(am, &transfer, &slot->op));
}

static void answered(weft_op_t *op, int status)
{
    (void)status; /* a client that has gone is on_error()'s business */
    free(op);
}

static void on_lookup(void *arg, weft_am_t *am)
{
    const uint64_t *keys = am->header;
    size_t count = am->header_length / sizeof(*keys), length;
    answer_t *answer = count <= MAX_KEYS ? malloc(sizeof(*answer)) : NULL;
    weft_transfer_t transfer = {.size = sizeof(transfer), .header_length = count * sizeof(*keys)};
    const void *key;

    (void)arg;
    if (!answer) {
        weft_ep_close(am->from, WEFT_CLOSE_FORCE, NULL);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const slot_t *slot = find(keys[i]);

        answer->addresses[i] = slot && slot->state == READY ? (uintptr_t)block_of(slot) : 0;
    }
    check(weft_rkey_pack(region, &key, &length));
    transfer.header = answer->addresses;
    transfer.buffer.bytes = (struct iovec){(void *)key, length};
    answer->op.done = answered;
    if (weft_am_send_ex(am->from, PLACES, &transfer, &answer->op) != WEFT_PENDING)
        free(answer);
}

/* ---- Clients ---- */

static void on_caller(void *arg, weft_caller_t *caller)
{
    weft_ep_params_t params = {.size = sizeof(params), .caller = caller};
    weft_ep_t *ep;

    (void)arg;
    if (caller->private_length != sizeof(password) ||
        memcmp(caller->private_data, password, sizeof(password)) != 0)
        weft_caller_reject(caller, "this is a block cache");
    else if (weft_ep_create(worker, &params, &ep))
        fprintf(stderr, "cache: %s\n", weft_last_error());
}

/* It runs whether the client has closed its endpoint or has died. */
static void on_error(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)status, (void)why;
    weft_ep_close(ep, WEFT_CLOSE_FORCE, NULL);
}

static void stop(int signal_number)
{
    (void)signal_number;
    stopping = true;
    weft_worker_signal(worker); /* NOLINT(bugprone-signal-handler): it only writes to an eventfd */
}

int main(int argc, char **argv)
{
    weft_worker_params_t working = {.size = sizeof(working), .on_error = on_error};
    weft_mem_params_t memory = {
        .size = sizeof(memory), .length = (size_t)SLOTS * BLOCK, .access = WEFT_ACCESS_READ};
    weft_listener_params_t listening = {.size = sizeof(listening), .on_caller = on_caller};
    weft_listener_info_t info = {.size = sizeof(info)};
    weft_listener_t *listener;
    weft_context_t *context;

    if (argc != 3) {
        fprintf(stderr, "usage: cache_server HOST PORT\n");
        return 2;
    }
    check(weft_open(NULL, &context));
    check(weft_worker_create(context, &working, &worker));
    check(weft_mem_alloc(context, &memory, &region));
    check(weft_am_receiver_set(worker, STORE, on_store, NULL));
    check(weft_am_receiver_set(worker, LOOKUP, on_lookup, NULL));

    listening.host = argv[1];
    listening.port = strtoul(argv[2], NULL, 10);
    check(weft_listener_create(worker, &listening, &listener));
    check(weft_listener_query(listener, &info));
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    fprintf(stderr, "listening on %s\n", info.name);
    while (!stopping)
        progress_or_sleep(worker);

    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    weft_close(context);
    return 0;
}
