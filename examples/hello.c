/* One worker greets another. Build: cc hello.c $(pkg-config --cflags --libs weft) */
#include <stdio.h>
#include <stdlib.h>
#include <weft/weft.h>

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "hello: %s\n", weft_last_error());
        exit(1);
    }
}

static void greeted(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    weft_ep_info_t info = {.size = sizeof(info)};

    check(weft_ep_query(from, &info));
    printf("received \"%.*s\" over %s\n", (int)length, (const char *)data, info.transport);
    *(int *)arg = 1;
}

static void sent(weft_op_t *op, int status)
{
    (void)op;
    check(status);
}

int main(void)
{
    weft_context_t *context;
    weft_worker_t *sender, *receiver;
    weft_ep_params_t peer = {.size = sizeof(peer)};
    weft_ep_t *ep;
    weft_op_t op = {.done = sent};
    int arrived = 0;

    check(weft_open(NULL, &context));
    check(weft_worker_create(context, NULL, &sender));
    check(weft_worker_create(context, NULL, &receiver));
    check(weft_am_handler_set(receiver, 0, greeted, &arrived));

    /* An address is plain bytes: a job hands them to other processes through its launcher. */
    check(weft_worker_address(receiver, &peer.address, &peer.address_length));
    check(weft_ep_create(sender, &peer, &ep));
    check(weft_am_send(ep, 0, "hello", 5, 0, &op));
    while (!arrived) {
        weft_progress(sender);
        weft_progress(receiver);
    }

    check(weft_ep_close(ep, WEFT_CLOSE_FORCE, NULL));
    weft_close(context);
    return 0;
}
