/*
 * A client of the block cache (see cache.h). Its threads share one worker, on which the main
 * thread sleeps. Each visits the server so many times: it connects, stores the blocks that the
 * cache lacks, reads them all back, checks them, and closes.
 *
 *     ./cache_client 127.0.0.1 5000 THREADS VISITS
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "cache.h"

enum { KEYS = 8, KEY_RANGE = 128, WORDS = BLOCK / 8, MAX_THREADS = 64 };

static const uint64_t patience = 60000000000; /* nanoseconds for any one operation */

typedef struct client {
    pthread_t thread;
    weft_ep_t *ep;
    weft_op_t op;
    sem_t done, answered;
    weft_rkey_t *rkey;
    uint64_t keys[KEYS];
    weft_range_t places[KEYS];
    uint64_t blocks[KEYS][WORDS];
} client_t;

static weft_worker_t *worker;
static weft_ep_params_t server = {
    .size = sizeof(server), .private_data = password, .private_length = sizeof(password)};
static unsigned long visits;
static atomic_ulong running, last_key;

/* ---- Callbacks, which run on the main thread ---- */

static void on_done(weft_op_t *op, int status)
{
    check(status);
    sem_post(&((client_t *)op->arg)->done);
}

static void on_places(void *arg, weft_am_t *am)
{
    client_t *client = weft_ep_user_data(am->from);
    const uint64_t *addresses = am->header;

    (void)arg;
    for (size_t i = 0; i < KEYS && i < am->header_length / sizeof(*addresses); i++)
        client->places[i] = (weft_range_t){addresses[i], BLOCK};
    if (!client->rkey)
        check(weft_rkey_unpack(am->from, am->data, am->length, &client->rkey));
    sem_post(&client->answered);
}

static void on_error(void *arg, weft_ep_t *ep, int status, const char *why)
{
    (void)arg, (void)ep, (void)why;
    check(status);
}

/* ---- One thread ---- */

static void await(client_t *client, int status)
{
    if (check(status) != WEFT_PENDING)
        return;
    weft_op_deadline(&client->op, patience); /* it may have completed already, which is as well */
    sem_wait(&client->done);
}

static void look_up(client_t *client)
{
    weft_transfer_t transfer = {
        .size = sizeof(transfer), .header = client->keys, .header_length = sizeof(client->keys)};

    await(client, weft_am_send_ex(client->ep, LOOKUP, &transfer, &client->op));
    sem_wait(&client->answered);
}

static uint64_t word_of(uint64_t key, size_t index)
{
    return key * WORDS + index;
}

/* Returns how many it has stored. */
static int store_missing(client_t *client)
{
    int count = 0;

    for (size_t i = 0; i < KEYS; i++) {
        weft_transfer_t transfer = {.size = sizeof(transfer),
                                    .buffer.bytes = {client->blocks[i], BLOCK},
                                    .flags = WEFT_SYNC,
                                    .header = &client->keys[i],
                                    .header_length = sizeof(uint64_t)};

        if (client->places[i].address)
            continue;
        for (size_t word = 0; word < WORDS; word++)
            client->blocks[i][word] = word_of(client->keys[i], word);
        await(client, weft_am_send_ex(client->ep, STORE, &transfer, &client->op));
        count++;
    }
    return count;
}

static void read_back(client_t *client)
{
    weft_transfer_t transfer = {.size = sizeof(transfer),
                                .buffer.bytes = {client->blocks, sizeof(client->blocks)},
                                .ranges = client->places,
                                .range_count = KEYS};

    memset(client->blocks, 0, sizeof(client->blocks));
    await(client, weft_get_ex(client->ep, 0, client->rkey, &transfer, &client->op));
    for (size_t i = 0; i < (size_t)KEYS * WORDS; i++) {
        if (client->blocks[i / WORDS][i % WORDS] != word_of(client->keys[i / WORDS], i % WORDS)) {
            fprintf(stderr, "cache: a block is wrong\n");
            exit(1);
        }
    }
}

static void *visit(void *arg)
{
    client_t *client = arg;
    weft_ep_params_t params = server;

    params.user_data = client;
    for (unsigned long i = 0; i < visits; i++) {
        for (size_t k = 0; k < KEYS; k++)
            client->keys[k] = 1 + last_key++ * 37 % KEY_RANGE;
        check(weft_ep_create(worker, &params, &client->ep));
        do
            look_up(client);
        while (store_missing(client));
        read_back(client);
        weft_rkey_release(client->rkey);
        client->rkey = NULL;
        await(client, weft_ep_close(client->ep, 0, &client->op));
    }
    running--;
    weft_worker_signal(worker);
    return NULL;
}

int main(int argc, char **argv)
{
    static client_t clients[MAX_THREADS];
    weft_worker_params_t params = {
        .size = sizeof(params), .on_error = on_error, .flags = WEFT_WORKER_THREAD_SAFE};
    unsigned long threads = argc == 5 ? strtoul(argv[3], NULL, 10) : 0;
    weft_context_t *context;

    if (threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: cache_client HOST PORT THREADS VISITS, with 1 to 64 threads\n");
        return 2;
    }
    server.host = argv[1];
    server.port = strtoul(argv[2], NULL, 10);
    visits = strtoul(argv[4], NULL, 10);
    check(weft_open(NULL, &context));
    check(weft_worker_create(context, &params, &worker));
    check(weft_am_receiver_set(worker, PLACES, on_places, NULL));

    running = threads;
    for (client_t *client = clients; client < clients + threads; client++) {
        client->op = (weft_op_t){.done = on_done, .arg = client};
        sem_init(&client->done, 0, 0);
        sem_init(&client->answered, 0, 0);
        if (pthread_create(&client->thread, NULL, visit, client)) {
            fprintf(stderr, "cache: cannot start a thread\n");
            return 1;
        }
    }
    while (running)
        progress_or_sleep(worker);
    for (client_t *client = clients; client < clients + threads; client++)
        pthread_join(client->thread, NULL);
    weft_close(context);
    printf("%lu visits read %lu blocks\n", threads * visits, threads * visits * KEYS);
    return 0;
}
