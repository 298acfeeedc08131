/*
 * Writes a 4 KiB block from a foreign memory domain to another worker's region, reads it back and
 * compares. The domain's addresses mean nothing to the processor: only its callbacks know the
 * bytes. Build: cc domain.c $(pkg-config --cflags --libs weft libibverbs)
 */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

enum { BLOCK = 4096 };

/* A device with two blocks, at addresses 0 and BLOCK. */
static uint8_t storage[2 * BLOCK];
static struct ibv_mr *storage_mr;
static const char *way = "pull and push";

static int translate(void *arg, const weft_translation_t *range, weft_keyed_iov_t *pieces,
                     size_t capacity)
{
    (void)arg, (void)capacity;
    if (!storage_mr) /* a real device would keep one for each protection domain */
        storage_mr = ibv_reg_mr(range->verbs_pd, storage, sizeof(storage), IBV_ACCESS_LOCAL_WRITE);
    if (!storage_mr)
        return -errno;
    pieces[0] = (weft_keyed_iov_t){(uintptr_t)storage + range->address, range->length,
                                   storage_mr->lkey, storage_mr->rkey};
    way = "keys, with no copy";
    return 1;
}

static int pull(void *arg, void *context, uint64_t address, void *to, size_t length)
{
    (void)arg, (void)context;
    memcpy(to, storage + address, length);
    return 0;
}

static int push(void *arg, void *context, uint64_t address, const void *from, size_t length)
{
    (void)arg, (void)context;
    memcpy(storage + address, from, length);
    return 0;
}

static weft_worker_t *initiator, *target;
static int result;

static void done(weft_op_t *op, int status)
{
    (void)op;
    result = status;
}

/* Waits for a call to finish, and exits if it fails. */
static void finish(int status)
{
    for (result = status; result == WEFT_PENDING;) {
        weft_progress(initiator);
        weft_progress(target);
    }
    if (result < 0) {
        fprintf(stderr, "domain: %s\n", weft_last_error());
        exit(1);
    }
}

int main(void)
{
    weft_domain_params_t device = {sizeof(device), "storage", NULL, translate, pull, push};
    weft_mem_params_t region = {
        .size = sizeof(region), .length = BLOCK, .access = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE};
    weft_ep_params_t peer = {.size = sizeof(peer)};
    weft_domain_buffer_t block = {.length = BLOCK};
    weft_op_t op = {.done = done};
    weft_context_t *context;
    weft_ep_t *ep;
    weft_mem_t *mem;
    weft_rkey_t *rkey;
    const void *key;
    size_t key_length;
    int differs;

    finish(weft_open(NULL, &context));
    finish(weft_worker_create(context, NULL, &initiator));
    finish(weft_worker_create(context, NULL, &target));
    finish(weft_worker_address(target, &peer.address, &peer.address_length));
    finish(weft_ep_create(initiator, &peer, &ep));
    finish(weft_mem_alloc(context, &region, &mem));
    finish(weft_rkey_pack(mem, &key, &key_length));
    finish(weft_rkey_unpack(ep, key, key_length, &rkey));
    finish(weft_domain_register(context, &device, &block.domain));

    for (size_t i = 0; i < BLOCK; i++)
        storage[i] = (uint8_t)(i % 251 + 1);
    finish(weft_domain_put(ep, &block, (uintptr_t)weft_mem_address(mem), rkey, 0, &op));
    finish(weft_ep_fence(ep));
    block.address = BLOCK;
    finish(weft_domain_get(ep, &block, (uintptr_t)weft_mem_address(mem), rkey, 0, &op));
    differs = memcmp(storage, storage + BLOCK, BLOCK) != 0;
    printf("the block came back %s, through %s\n", differs ? "changed" : "whole", way);

    weft_rkey_release(rkey);
    if (storage_mr)
        ibv_dereg_mr(storage_mr);
    weft_close(context);
    return differs;
}
