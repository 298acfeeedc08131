/*
 * The other process of the failure tests. Its arguments are settings, and its output is its
 * address. It runs until it is killed, or its parent ends.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <weft/weft.h>

enum { ID_SINK, ID_ECHO, ID_FLOOD, ID_FORK, ID_SHARE, ID_ADD, ID_OVERWRITE, ID_GPU };

typedef struct echo {
    weft_op_t op;
    uint8_t data[];
} echo_t;

/* The additions that it has been asked for. */
static struct {
    weft_ep_t *ep;
    weft_rkey_t *rkey;
    uint64_t address, count, width;
} order;

static weft_context_t *context;
static weft_worker_t *worker;
static weft_ep_t *flooded;
static weft_op_t flood_op;
static int flood_open;

static void sink(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)from, (void)data, (void)length;
}

static void echoed(weft_op_t *op, int status)
{
    (void)status;
    free(op);
}

static void echo(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    echo_t *copy = malloc(sizeof(*copy) + length);

    (void)arg;
    if (!copy)
        exit(1);
    copy->op.done = echoed;
    memcpy(copy->data, data, length);
    if (weft_am_send(from, ID_ECHO, copy->data, length, 0, &copy->op) != WEFT_PENDING)
        free(copy);
}

static void start_flood(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    flooded = from;
}

/* Leaves a child behind, which lives until the test closes the pipe that the message names. */
static void fork_child(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    /* Read first: on older kernels a child does not get the memory that a card has. */
    int fd = length == sizeof(int) ? *(const int *)data : -1;
    char byte;

    if (fork() == 0)
        _exit((int)read(fd, &byte, 1));
    echo(arg, from, data, length);
}

/* Answers with the address of a new region, and its key. */
static void share(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    static uint8_t memory[100000];
    weft_mem_params_t params = {sizeof(params), memory, sizeof(memory),
                                WEFT_ACCESS_READ | WEFT_ACCESS_WRITE, .flags = 0};
    uint64_t reply[1 + WEFT_MAX_KEY / 8] = {(uintptr_t)memory};
    weft_mem_t *mem;

    if (weft_mem_register(context, &params, &mem) || weft_rkey_pack(mem, &data, &length))
        exit(1);
    memcpy(reply + 1, data, length);
    echo(arg, from, reply, sizeof(*reply) + length);
}

/* The message is a length, a value for each byte, and whether to send it all as a tagged message.
 * It replaces its region on the GPU by such a one, and answers like `share`. */
static void renew_gpu(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    static weft_mem_t *mem;
    const uint64_t *words = data;
    weft_mem_params_t params = {sizeof(params), .length = words[0],
                                .access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE,
                                .memory_type = WEFT_MEMORY_CUDA};
    uint64_t reply[1 + WEFT_MAX_KEY / 8];
    void *bytes = malloc(params.length);
    weft_op_t *op = malloc(sizeof(*op));

    weft_mem_release(mem);
    if (!bytes || !op || weft_mem_alloc(context, &params, &mem) ||
        weft_memory_copy(context, weft_mem_address(mem),
                         memset(bytes, (int)words[1], params.length), params.length) ||
        weft_rkey_pack(mem, &data, &length))
        exit(1);
    free(bytes);
    op->done = echoed;
    if (!words[2] ||
        weft_tag_send(from, 0, 0, weft_mem_address(mem), params.length, 0, op) != WEFT_PENDING)
        free(op);
    reply[0] = (uintptr_t)weft_mem_address(mem);
    memcpy(reply + 1, data, length);
    echo(arg, from, reply, sizeof(*reply) + length);
}

/* The message is an address, a count, a width and a key. */
static void take_order(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    const uint64_t *words = data;

    (void)arg;
    order.address = words[0];
    order.count = words[1];
    order.width = words[2];
    order.ep = from;
    if (weft_rkey_unpack(from, words + 3, length - 3 * sizeof(*words), &order.rkey))
        exit(1);
}

/* The message is an address and a key. Puts zeros there until that fails, and then answers. */
static void overwrite(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    static uint8_t zeros[1 << 20];
    static weft_op_t op = {.done = echoed}; /* it is for transports on which a put never pends */
    const uint64_t *address = data;
    weft_rkey_t *rkey;

    if (weft_rkey_unpack(from, address + 1, length - sizeof(*address), &rkey))
        exit(1);
    while (weft_put(from, zeros, sizeof(zeros), *address, rkey, 0, &op) == 0)
        continue;
    weft_rkey_release(rkey);
    echo(arg, from, data, 0);
}

static void rest(void)
{
    struct pollfd watched = {weft_worker_fd(worker), POLLIN, 0};

    if (weft_worker_arm(worker) == 0)
        poll(&watched, 1, -1);
}

static void finished(weft_op_t *op, int status)
{
    *(int *)op->arg = status;
}

/* Answers with nothing, or with the error. */
static void add(void)
{
    const weft_atomic_t one = {WEFT_ATOMIC_ADD, (uint32_t)order.width, 1, 0};
    int status = 0;
    weft_op_t op = {.done = finished, .arg = &status};

    for (uint64_t i = 0; i <= order.count && !status; i++) {
        /* An addition that waits for its reply would leave the word with little contention. */
        weft_op_t *own = i < order.count && i % 64 ? malloc(sizeof(*own)) : NULL;

        if (own) {
            own->done = echoed;
            if (weft_atomic(order.ep, &one, order.address, order.rkey, 0, own) != WEFT_PENDING)
                free(own);
            continue;
        }
        status = i < order.count ? weft_atomic(order.ep, &one, order.address, order.rkey, 0, &op)
                                 : weft_ep_flush(order.ep, &op);
        while (status == WEFT_PENDING)
            if (!weft_progress(worker))
                rest();
    }
    echo(NULL, order.ep, weft_last_error(), status ? strlen(weft_last_error()) : 0);
    order.ep = NULL;
}

static void flood_sent(weft_op_t *op, int status)
{
    (void)op, (void)status;
    flood_open = 0;
}

/* Every byte of a message is the low byte of its length. */
static void flood(void)
{
    static uint8_t data[1 << 19];
    static uint64_t state = 1;
    size_t length;

    state = state * 6364136223846793005U + 1442695040888963407U;
    length = (size_t)(state >> 40) % ((size_t)2 << (state >> 32 & 0xff) % 19);
    memset(data, (uint8_t)length, length);
    flood_op.done = flood_sent;
    flood_open = weft_am_send(flooded, ID_SINK, data, length, 0, &flood_op) == WEFT_PENDING;
}

static void lost(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)status, (void)why;
    if (ep == flooded)
        flooded = NULL;
}

int main(int argc, char **argv)
{
    weft_params_t params = {sizeof(params), (const char *const *)argv + (argc > 0)};
    weft_worker_params_t worker_params = {sizeof(worker_params), lost, NULL};
    const void *address;
    size_t length;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (weft_open(&params, &context) || weft_worker_create(context, &worker_params, &worker) ||
        weft_worker_address(worker, &address, &length)) {
        fprintf(stderr, "weft-peer: %s\n", weft_last_error());
        return 1;
    }
    weft_am_handler_set(worker, ID_SINK, sink, NULL);
    weft_am_handler_set(worker, ID_ECHO, echo, NULL);
    weft_am_handler_set(worker, ID_FLOOD, start_flood, NULL);
    weft_am_handler_set(worker, ID_FORK, fork_child, NULL);
    weft_am_handler_set(worker, ID_SHARE, share, NULL);
    weft_am_handler_set(worker, ID_ADD, take_order, NULL);
    weft_am_handler_set(worker, ID_OVERWRITE, overwrite, NULL);
    weft_am_handler_set(worker, ID_GPU, renew_gpu, NULL);
    if (fwrite(address, 1, length, stdout) != length || !freopen("/dev/null", "w", stdout))
        return 1;
    for (;;) {
        if (flooded && !flood_open)
            flood();
        if (order.ep)
            add();
        if (!weft_progress(worker) && (!flooded || flood_open))
            rest();
    }
}
