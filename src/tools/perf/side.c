/* One side's use of Weft: its worker, its endpoint, its buffers, and how it waits. */
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/perf/perf.h"

enum {
    SPINS = 2048,       /* empty polls before a yield: many round trips on any transport */
    CROWDED_SPINS = 16, /* the same, while something that we may be waiting for shares the CPU */
    WINDOW_BYTES = 32 << 20, /* caps the buffers of --verify, which are one for each slot */
};

static void on_error(void *arg, weft_ep_t *ep, int status, const char *why)
{
    perf_side_t *side = arg;

    (void)ep, (void)status;
    side->lost = true;
    if (!side->parting)
        perf_fail(side, "lost the other side: %s", why);
}

static void on_done(weft_op_t *op, int status)
{
    perf_side_t *side = op->arg;

    if (status < 0 && !side->parting)
        perf_fail(side, "lost the other side: %s", weft_last_error());
    ((perf_slot_t *)op)->busy = false;
}

static bool reaches_other_processes(weft_context_t *context)
{
    weft_transport_info_t info = {.size = sizeof(info)};

    for (size_t i = 0; weft_transport_query(context, i, &info) == 0; i++)
        if (info.usable && (info.caps & (WEFT_CAP_PROCESSES | WEFT_CAP_HOSTS)))
            return true;
    return false;
}

void perf_open(perf_side_t *side)
{
    weft_worker_params_t params = {.size = sizeof(params), .on_error = on_error, .error_arg = side};

    perf_pin(side);
    perf_check(side, weft_open(NULL, &side->context));
    perf_check(side, weft_worker_create(side->context, &params, &side->worker));
    side->alone = side->child && !reaches_other_processes(side->context);
}

static size_t swap_addresses(perf_side_t *side, const uint8_t *own, size_t length, uint8_t *theirs)
{
    char hex[2 * WEFT_MAX_ADDRESS + 1] = "";
    const char *words[2];

    for (size_t i = 0; i < length; i++)
        snprintf(hex + 2 * i, 3, "%02x", own[i]);
    perf_say(side, "address %s", hex);
    perf_hear(side, words, 2);
    perf_expect(side, words[0], "address");
    length = strspn(words[1], "0123456789abcdef") / 2;
    if (length > WEFT_MAX_ADDRESS || words[1][2 * length])
        perf_fail(side, "the other side sent a malformed address");
    for (size_t i = 0; i < length; i++)
        theirs[i] = strtoul((char[]){words[1][2 * i], words[1][2 * i + 1], '\0'}, NULL, 16);
    return length;
}

void perf_meet(perf_side_t *side)
{
    weft_ep_params_t peer = {.size = sizeof(peer)};
    uint8_t theirs[WEFT_MAX_ADDRESS];

    perf_check(side, weft_worker_address(side->worker, &peer.address, &peer.address_length));
    if (!side->alone && !side->ep) {
        peer.address_length = swap_addresses(side, peer.address, peer.address_length, theirs);
        peer.address = theirs;
    }
    if (!side->ep)
        perf_check(side, weft_ep_create(side->worker, &peer, &side->ep));
    side->spins = side->options.sleep ? 0 : SPINS;
    side->last_move = timing_now();
}

void perf_disconnect(perf_side_t *side)
{
    weft_ep_t *ep = side->ep;

    side->parting = true;
    side->ep = NULL;
    if (ep)
        perf_check(side, weft_ep_close(ep, WEFT_CLOSE_FORCE, NULL));
}

void perf_close(perf_side_t *side)
{
    if (side->context)
        weft_close(side->context);
    side->worker = NULL;
    perf_blocks_free();
    perf_control_close(side);
}

/* Every message comes from one buffer, unless their contents differ. */
void perf_allocate(perf_side_t *side)
{
    uint64_t stride = perf_buffer_bytes(side), bytes = stride;

    side->window = PERF_WINDOW;
    if (side->options.verify) {
        while (side->window > 1 && side->window * stride > WINDOW_BYTES)
            side->window /= 2;
        bytes *= side->window;
    }
    side->memory = perf_block_make(side, PERF_SENDS, bytes, 0xa5);
    for (uint32_t i = 0; i < side->window; i++) {
        side->slots[i] = (perf_slot_t){
            .op = {.done = on_done, .arg = side},
            .buffer = side->memory + i * stride % bytes,
            .data = perf_twin(side->memory + i * stride % bytes),
        };
        perf_buffer_prepare(side, side->slots[i].buffer);
    }
}

static void sleep_on_worker(perf_side_t *side)
{
    struct pollfd fds[] = {
        {.fd = perf_check(side, weft_worker_fd(side->worker)), .events = POLLIN},
        {.fd = side->control, .events = POLLRDHUP},
    };
    int status = weft_worker_arm(side->worker);

    if (status == -EBUSY)
        return;
    perf_check(side, status);
    /* No short timeout here: it would hide a lost wake-up. */
    if (poll(fds, 2, PERF_PATIENCE * 1000) == 0)
        perf_fail(side, "the worker has not been woken for %d s", PERF_PATIENCE);
    if (fds[1].revents)
        perf_check_peer(side);
}

/*
 * A yield returns at once unless something else wants this CPU. What gives the CPU back soon is
 * taking turns with us, such as the peer or a card model, and is worth yielding to early. What
 * keeps it for a whole time slice is not.
 */
static void yield(perf_side_t *side)
{
    double before = timing_now(), away;

    sched_yield();
    away = timing_now() - before;
    side->spins = away > 3e-6 && away < 500e-6 ? CROWDED_SPINS : SPINS;
}

void perf_rest(perf_side_t *side)
{
    double now;

    side->idle = 0;
    if (side->options.sleep)
        sleep_on_worker(side);
    else
        yield(side);
    now = timing_now();
    if (now - side->checked < 0.05)
        return;
    /* A long gap means that this process was suspended, which is not the other side's fault. */
    if (side->moved || now - side->checked > PERF_PATIENCE)
        side->last_move = now;
    side->checked = now;
    side->moved = false;
    perf_check_peer(side);
    if (now - side->last_move > PERF_PATIENCE)
        perf_fail(side, "no message has moved for %d s", PERF_PATIENCE);
}

/* A poller simply tries again. A sleeper has to say what it wants to be woken for. */
void perf_wait_writable(perf_side_t *side)
{
    if (side->options.sleep) {
        perf_slot_t slot = {.op = {.done = on_done, .arg = side}};

        slot.busy = perf_check(side, weft_ep_notify_writable(side->ep, &slot.op)) == WEFT_PENDING;
        while (slot.busy)
            perf_poll(side);
    } else {
        perf_poll(side);
    }
}

void perf_wait_slots(perf_side_t *side)
{
    for (uint32_t i = 0; i < side->window; i++)
        while (side->slots[i].busy)
            perf_poll(side);
}
