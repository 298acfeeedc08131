/*
 * Prefetches a region, queries a queue pair and shares a flow counter, on a ConnectX card:
 * WEFT_TLS=rc_mlx5 WEFT_MLX5_ODP=on examples/mlx5
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <weft/mlx5.h>

static int check(int status)
{
    if (status < 0) {
        fprintf(stderr, "mlx5: %s\n", weft_last_error());
        exit(1);
    }
    return status;
}

static void prefetch(weft_context_t *context)
{
    static char data[1 << 20];
    weft_mem_params_t params = {.size = sizeof(params),
                                .address = data,
                                .length = sizeof(data),
                                .access = WEFT_ACCESS_WRITE};
    weft_mem_t *mem;
    int cards;

    check(weft_mem_register(context, &params, &mem));
    cards = check(weft_mlx5_prefetch(mem, data, sizeof(data),
                                     WEFT_MLX5_PREFETCH_WRITE | WEFT_MLX5_PREFETCH_WAIT));
    printf("cards that fetched the region: %d\n", cards);
    weft_mem_release(mem);
}

static void answered(void *arg, const weft_mlx5_qp_report_t *report)
{
    if (!report->status)
        printf("request %" PRIu64 ": %s, %" PRIu32 " blocks\n", report->request, report->state,
               report->send_blocks);
    *(bool *)arg = true;
}

static void ask(weft_worker_t *worker, weft_ep_t *ep)
{
    bool finished = false;

    check(weft_mlx5_qp_query_async(ep, 100, answered, &finished));
    while (!finished)
        weft_progress(worker);
}

static int pending;

static void count_down(weft_op_t *op, int status)
{
    (void)op;
    check(status);
    pending--;
}

/* An endpoint has a queue pair from its first use, so this sends a message before it asks. */
static void query(weft_context_t *context)
{
    weft_ep_params_t address = {.size = sizeof(address)};
    weft_op_t send = {.done = count_down}, receive = {.done = count_down};
    weft_tag_filter_t filter = {.from = NULL, .tag = 1, .mask = UINT64_MAX};
    weft_worker_t *worker, *peer;
    weft_tag_info_t info;
    weft_ep_t *ep;
    char byte;

    check(weft_worker_create(context, NULL, &worker));
    check(weft_worker_create(context, NULL, &peer));
    check(weft_worker_address(peer, &address.address, &address.address_length));
    check(weft_ep_create(worker, &address, &ep));
    pending += check(weft_tag_recv(peer, &filter, &byte, 1, &info, &receive)) == WEFT_PENDING;
    pending += check(weft_tag_send(ep, 1, 0, "x", 1, 0, &send)) == WEFT_PENDING;
    while (pending) {
        weft_progress(worker);
        weft_progress(peer);
    }
    ask(worker, ep);
    weft_worker_destroy(worker);
    weft_worker_destroy(peer);
}

/* What the other process does, once it has the descriptor and the bytes. */
static void borrow(int fd, const void *bytes, size_t length)
{
    weft_mlx5_object_t *counter;
    weft_context_t *context;
    uint64_t packets, octets;
    weft_mlx5_t *card;

    check(weft_open(NULL, &context));
    check(weft_mlx5_join(context, fd, &card));
    check(weft_mlx5_import(card, bytes, length, &counter));
    check(weft_mlx5_counter_read(counter, &packets, &octets));
    weft_mlx5_object_release(counter); /* the owner's counter lives on */
    printf("the imported counter has %" PRIu64 " packets\n", packets);
    weft_close(context);
}

static void lend(weft_mlx5_t *card)
{
    weft_mlx5_object_t *counter;
    const void *bytes;
    size_t length;
    int fd;

    check(weft_mlx5_counter_create(card, &counter));
    check(weft_mlx5_export(counter, &bytes, &length));
    fd = check(weft_mlx5_share(card));
    borrow(fd, bytes, length); /* to another process, fd goes by SCM_RIGHTS */
    close(fd);
    weft_mlx5_object_release(counter);
}

int main(void)
{
    weft_mlx5_info_t info = {.size = sizeof(info)};
    weft_context_t *context;
    weft_mlx5_t *card;

    check(weft_open(NULL, &context));
    check(weft_mlx5_open(context, NULL, &card));
    check(weft_mlx5_query(card, &info));
    prefetch(context);
    if (info.features & WEFT_MLX5_ASYNC)
        query(context);
    if (info.features & WEFT_MLX5_EXPORT)
        lend(card);
    else
        printf("%s exports nothing (see weft-info --why)\n", info.device);
    weft_close(context);
    return 0;
}
