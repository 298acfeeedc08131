/* A worker receives a tagged message from another thread, and sleeps while it waits. */
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/weft.h>

static weft_context_t *context;
static _Thread_local bool finished;

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "tags: %s\n", weft_last_error());
        exit(1);
    }
}

static void done(weft_op_t *op, int status)
{
    (void)op;
    check(status);
    finished = true;
}

static void sleep_until_finished(weft_worker_t *worker)
{
    while (!finished)
        if (!weft_progress(worker) && weft_worker_arm(worker) == 0)
            poll(&(struct pollfd){weft_worker_fd(worker), POLLIN, 0}, 1, -1);
}

static void *send_greeting(void *peer)
{
    weft_op_t op = {.done = done};
    weft_worker_t *worker;
    weft_ep_t *ep;
    int status;

    check(weft_worker_create(context, NULL, &worker));
    check(weft_ep_create(worker, peer, &ep));
    status = weft_tag_send(ep, 42, 0, "hello", 6, 0, &op);
    if (status != WEFT_PENDING)
        done(&op, status);
    sleep_until_finished(worker);
    weft_worker_destroy(worker);
    return NULL;
}

static void receive_greeting(weft_worker_t *worker)
{
    char buffer[100];
    weft_tag_filter_t filter = {.from = NULL, .tag = 42, .mask = UINT64_MAX}; /* from anyone */
    weft_tag_info_t info;
    weft_op_t op = {.done = done};
    int status = weft_tag_recv(worker, &filter, buffer, sizeof(buffer), &info, &op);

    if (status != WEFT_PENDING)
        done(&op, status); /* the message was already here */
    sleep_until_finished(worker);
    printf("received \"%.*s\" with tag %d\n", (int)info.length, buffer, (int)info.tag);
}

int main(void)
{
    weft_ep_params_t address = {.size = sizeof(address)};
    weft_worker_t *worker;
    pthread_t sender;

    check(weft_open(NULL, &context));
    check(weft_worker_create(context, NULL, &worker));
    check(weft_worker_address(worker, &address.address, &address.address_length));
    if (pthread_create(&sender, NULL, send_greeting, &address))
        return 1;
    receive_greeting(worker);
    pthread_join(sender, NULL);
    weft_close(context);
    return 0;
}
