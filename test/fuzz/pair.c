/* The fixture of the fuzz targets. */
#include "pair.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "core/proto/tag.h"

static pair_t *current;
static volatile uint8_t sum;

static int discard(void *arg, weft_log_level_t level, const char *line)
{
    (void)arg, (void)level, (void)line;
    return 1;
}

static void on_message(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg;
    FUZZ_CHECK((uintptr_t)data % 8 == 0);
    if (length)
        sum = *(const uint8_t *)data + ((const uint8_t *)data)[length - 1];
    if (from != current->ep || current->near == current->far)
        current->back = from;
}

static void on_error(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg;
    FUZZ_CHECK(status < 0 && *why);
    if (ep == current->back)
        current->back = NULL;
}

void pair_open(pair_t *pair, const char *transports)
{
    static bool muted;
    const char *settings[] = {transports,
                              "WEFT_PEER_TIMEOUT=off",
                              "WEFT_RNDV_MIN=40k",
                              "WEFT_SHM_RING=32k",
                              "WEFT_TAG_MEMORY=64k",
                              strstr(transports, "tcp") ? "WEFT_NET_DEVICES=lo" : NULL,
                              "WEFT_BACKGROUND=off",
                              NULL};
    weft_worker_params_t params = {sizeof(params), on_error, NULL};
    weft_mem_params_t region = {sizeof(region), NULL, PAIR_REGION, .flags = 0};

    current = pair;
    if (pair->context)
        return;
    muted = muted || weft_log_push(WEFT_LOG_DEBUG, discard, NULL) == 0;
    FUZZ_CHECK(!weft_open(&(weft_params_t){sizeof(weft_params_t), settings}, &pair->context));
    FUZZ_CHECK(!weft_worker_create(pair->context, &params, &pair->near));
    pair->far = pair->near;
    FUZZ_CHECK(strstr(transports, "self") ||
               !weft_worker_create(pair->context, &params, &pair->far));
    weft_am_handler_set(pair->far, 0, on_message, NULL);
    region.address = calloc(1, PAIR_REGION);
    region.access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC;
    FUZZ_CHECK(!weft_mem_register(pair->context, &region, &pair->mem));
}

static bool step(pair_t *pair)
{
    return weft_progress(pair->far) + weft_progress(pair->near);
}

static void wait_a_step(pair_t *pair)
{
    if (!step(pair))
        sched_yield();
}

void pair_connect(pair_t *pair)
{
    weft_ep_params_t params = {.size = sizeof(params)};
    int status;

    weft_worker_address(pair->far, &params.address, &params.address_length);
    FUZZ_CHECK(!weft_ep_create(pair->near, &params, &pair->ep));
    while ((status = weft_am_inject(pair->ep, 0, NULL, 0, 0)) == -EAGAIN)
        wait_a_step(pair);
    FUZZ_CHECK(!status);
    while (!pair->back)
        wait_a_step(pair);
}

static void done(weft_op_t *op, int status)
{
    uint8_t **buffer = &current->buffers[op - current->ops];

    FUZZ_CHECK(*buffer && status <= 0);
    free(*buffer);
    *buffer = NULL;
    current->open--;
}

weft_op_t *pair_op(pair_t *pair, size_t length)
{
    for (size_t i = 0; i < PAIR_OPS; i++) {
        if (pair->buffers[i])
            continue;
        pair->buffers[i] = calloc(1, length ? length : 1);
        pair->ops[i] = (weft_op_t){.done = done, .arg = pair->buffers[i]};
        pair->open++;
        return &pair->ops[i];
    }
    return NULL;
}

void pair_started(weft_op_t *op, int status)
{
    if (status != WEFT_PENDING)
        done(op, status);
}

void pair_act(pair_t *pair, uint8_t action, size_t length)
{
    weft_tag_filter_t filter = {action & 8 ? pair->back : NULL, action >> 6, action & 16 ? 3 : 0};
    weft_op_t *op = pair->back ? pair_op(pair, length) : NULL;
    uint32_t sync = action & 32 ? WEFT_SYNC : 0;

    if (!op)
        return;
    if (action % 8 < 4)
        pair_started(op, weft_tag_recv(pair->far, &filter, op->arg, length, NULL, op));
    else if (action % 8 < 6)
        pair_started(op, weft_tag_send(pair->back, filter.tag, 0, op->arg, length, sync, op));
    else if (action % 8 == 6)
        pair_started(op, weft_am_send(pair->back, 0, op->arg, length, 0, op));
    else
        pair_started(op, weft_ep_flush(pair->back, op));
}

void pair_settle(pair_t *pair)
{
    for (int steps = 0; steps < 1000 && step(pair); steps++)
        ;
}

void pair_disconnect(pair_t *pair)
{
    weft_tag_filter_t any = {NULL, 0, 0};
    weft_msg_t *msg;

    if (pair->back && pair->back != pair->ep)
        weft_ep_close(pair->back, WEFT_CLOSE_FORCE, NULL);
    weft_ep_close(pair->ep, WEFT_CLOSE_FORCE, NULL);
    while (!weft_list_empty(&pair->near->eps) || !weft_list_empty(&pair->far->eps))
        wait_a_step(pair);
    pair->ep = pair->back = NULL;
    for (size_t i = 0; i < PAIR_OPS; i++)
        if (pair->buffers[i])
            weft_op_cancel(&pair->ops[i]);
    pair_settle(pair);
    FUZZ_CHECK(pair->open == 0);
    while (weft_tag_probe(pair->far, &any, NULL, &msg) == 0)
        weft_msg_release(msg);
    while (weft_tag_probe(pair->near, &any, NULL, &msg) == 0)
        weft_msg_release(msg);
    FUZZ_CHECK(weft_tag_worker(pair->far)->held == 0 && weft_tag_worker(pair->far)->lent == 0);
}

uint8_t *mutate(const void *original, size_t *length, const uint8_t *data, size_t size)
{
    size_t kept = size && data[0] % 2 ? *length : 0, given = size ? size - 1 : 0;
    uint8_t *bytes;

    *length = kept > given ? kept : given;
    bytes = calloc(1, *length ? *length : 1);
    FUZZ_CHECK(bytes);
    memcpy(bytes, original, kept);
    for (size_t i = 0; i < given; i++)
        bytes[i] ^= data[1 + i];
    return bytes;
}
