/*
 * Two processes, on one host or two, trade tagged messages, a strided column and a put.
 * Each prints its address, and reads the other's. docs/tutorial.md explains every step.
 *
 *     mkfifo back && ./pair 0 <back | ./pair 1 >back
 */
#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

enum { TAG_GREETING, TAG_COLUMN, TAG_REGION, TAG_WRITTEN };
enum { ROWS = 1000, COLUMNS = 8 };

static weft_context_t *context;
static weft_worker_t *worker;
static weft_ep_t *peer;
static int pending; /* operations whose callbacks have not run yet */

static void fail(const char *why)
{
    fprintf(stderr, "pair: %s\n", why);
    exit(1);
}

static int check(int status)
{
    if (status < 0)
        fail(weft_last_error());
    return status;
}

/* ---- Waiting ---- */

static void started(int status)
{
    if (check(status) == WEFT_PENDING)
        pending++;
}

static void done(weft_op_t *op, int status)
{
    (void)op;
    check(status);
    pending--;
}

static void wait_for_all(void)
{
    while (pending)
        if (!weft_progress(worker) && weft_worker_arm(worker) == 0)
            poll(&(struct pollfd){weft_worker_fd(worker), POLLIN, 0}, 1, -1);
}

/* ---- Addresses ---- */

static void print_address(void)
{
    const void *address;
    size_t length;

    check(weft_worker_address(worker, &address, &length));
    for (size_t i = 0; i < length; i++)
        printf("%02x", ((const unsigned char *)address)[i]);
    printf("\n");
    fflush(stdout);
}

static void read_address(void)
{
    char line[2 * WEFT_MAX_ADDRESS + 2];
    unsigned char address[WEFT_MAX_ADDRESS];
    weft_ep_params_t params = {.size = sizeof(params), .address = address};

    if (!fgets(line, sizeof(line), stdin))
        fail("expected the other side's address on standard input");
    params.address_length = strcspn(line, "\n") / 2;
    for (size_t i = 0; i < params.address_length; i++)
        address[i] = strtoul((char[]){line[2 * i], line[2 * i + 1], 0}, NULL, 16);
    check(weft_ep_create(worker, &params, &peer));
}

/* ---- Tagged messages ---- */

static weft_tag_filter_t from_peer(uint64_t tag)
{
    return (weft_tag_filter_t){.from = peer, .tag = tag, .mask = UINT64_MAX};
}

static void greet(const char *text)
{
    weft_op_t receive = {.done = done}, send = {.done = done};
    weft_tag_filter_t filter = from_peer(TAG_GREETING);
    weft_ep_info_t about = {.size = sizeof(about)};
    weft_tag_info_t info;
    char heard[100];

    started(weft_tag_recv(worker, &filter, heard, sizeof(heard), &info, &receive));
    started(weft_tag_send(peer, TAG_GREETING, 0, text, strlen(text), 0, &send));
    wait_for_all();

    check(weft_ep_query(peer, &about));
    fprintf(stderr, "received \"%.*s\" over %s\n", (int)info.length, heard, about.transport);
}

/* ---- A strided buffer ---- */

/* `top` is a column's first element. A range may start and end inside an element. */
static int pack_column(void *top, size_t offset, void *to, size_t length)
{
    for (size_t end = offset + length, part; offset < end; offset += part) {
        size_t row = offset / sizeof(double), skip = offset % sizeof(double);

        part = sizeof(double) - skip < end - offset ? sizeof(double) - skip : end - offset;
        memcpy(to, (char *)top + row * sizeof(double[COLUMNS]) + skip, part);
        to = (char *)to + part;
    }
    return 0;
}

static void send_column(void)
{
    static double matrix[ROWS][COLUMNS];
    weft_transfer_t transfer = {.size = sizeof(transfer)};
    weft_op_t op = {.done = done};

    for (int row = 0; row < ROWS; row++)
        matrix[row][3] = row + 1;
    transfer.buffer.kind = WEFT_BUFFER_PACKED;
    transfer.buffer.packed = (weft_packed_buffer_t){
        .pack = pack_column, .arg = &matrix[0][3], .length = ROWS * sizeof(double)};
    started(weft_tag_send_ex(peer, TAG_COLUMN, &transfer, &op));
    wait_for_all();
}

static void receive_column(void)
{
    double column[ROWS], sum = 0;
    weft_tag_filter_t filter = from_peer(TAG_COLUMN);
    weft_transfer_t transfer = {.size = sizeof(transfer)};
    weft_op_t op = {.done = done};

    transfer.buffer.kind = WEFT_BUFFER_BYTES;
    transfer.buffer.bytes = (struct iovec){column, sizeof(column)};
    started(weft_tag_recv_ex(worker, &filter, &transfer, &op));
    wait_for_all();

    for (int row = 0; row < ROWS; row++)
        sum += column[row];
    fprintf(stderr, "the column adds up to %.0f\n", sum);
}

/* ---- A put ---- */

typedef struct region {
    uint64_t address;
    unsigned char key[WEFT_MAX_KEY];
} region_t;

static void lend_region(void)
{
    weft_mem_params_t params = {
        .size = sizeof(params), .length = 4096, .access = WEFT_ACCESS_WRITE};
    weft_op_t send = {.done = done}, receive = {.done = done};
    weft_tag_filter_t filter = from_peer(TAG_WRITTEN);
    region_t region = {0};
    const void *key;
    weft_mem_t *mem;
    size_t length;

    check(weft_mem_alloc(context, &params, &mem));
    check(weft_rkey_pack(mem, &key, &length));
    region.address = (uintptr_t)weft_mem_address(mem);
    memcpy(region.key, key, length);
    started(weft_tag_send(peer, TAG_REGION, 0, &region, sizeof(region.address) + length, 0, &send));
    started(weft_tag_recv(worker, &filter, NULL, 0, NULL, &receive));
    wait_for_all();

    fprintf(stderr, "the region holds \"%s\"\n", (const char *)weft_mem_address(mem));
    weft_mem_release(mem);
}

static void write_region(void)
{
    static const char text[] = "written by 0";
    weft_op_t op = {.done = done}, flush = {.done = done};
    weft_tag_filter_t filter = from_peer(TAG_REGION);
    weft_tag_info_t info;
    weft_rkey_t *rkey;
    region_t region;

    started(weft_tag_recv(worker, &filter, &region, sizeof(region), &info, &op));
    wait_for_all();

    check(weft_rkey_unpack(peer, region.key, info.length - sizeof(region.address), &rkey));
    started(weft_put(peer, text, sizeof(text), region.address, rkey, 0, &op));
    started(weft_ep_flush(peer, &flush));
    wait_for_all();
    weft_rkey_release(rkey);

    started(weft_tag_send(peer, TAG_WRITTEN, 0, NULL, 0, 0, &op));
    wait_for_all();
}

/* ---- Opening and closing ---- */

static void ended(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)ep;
    if (status != -ESHUTDOWN)
        fail(why);
}

int main(int argc, char **argv)
{
    weft_worker_params_t params = {.size = sizeof(params), .on_error = ended};
    weft_op_t op = {.done = done};

    if (argc != 2 || (strcmp(argv[1], "0") != 0 && strcmp(argv[1], "1") != 0))
        fail("run one process as `pair 0`, and the other as `pair 1`");

    check(weft_open(NULL, &context));
    check(weft_worker_create(context, &params, &worker));
    print_address();
    read_address();

    if (argv[1][0] == '0') {
        greet("hello from 0");
        send_column();
        write_region();
    } else {
        greet("hello from 1");
        receive_column();
        lend_region();
    }

    started(weft_ep_close(peer, 0, &op));
    wait_for_all();
    weft_close(context);
    return 0;
}
