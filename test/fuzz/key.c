/* Fuzzes packed keys, and what a get and an atomic make of them. */
#include <stdlib.h>

#include "core/proto/rkey.h"
#include "pair.h"

static void use(pair_t *pair, weft_rkey_t *rkey)
{
    const weft_atomic_t nothing = {WEFT_ATOMIC_OR, 8, 0, 0};
    uint64_t end = rkey->remote.address + rkey->remote.length;
    weft_op_t *op = pair_op(pair, 64);

    pair_started(op, weft_get(pair->ep, op->arg, 64, rkey->remote.address, rkey, 0, op));
    op = pair_op(pair, 64);
    pair_started(op, weft_get(pair->ep, op->arg, 64, end - 64, rkey, 0, op));
    op = pair_op(pair, 8);
    pair_started(op, weft_atomic_fetch(pair->ep, &nothing, op->arg, end - 8, rkey, 0, op));
    pair_settle(pair);
}

FUZZ_TARGET(key)
{
    static pair_t pair;
    static weft_mem_t *allocated;
    weft_mem_params_t params = {sizeof(params), NULL, PAIR_REGION,
                                WEFT_ACCESS_READ | WEFT_ACCESS_ATOMIC, .flags = 0};
    weft_rkey_t *rkey = NULL;
    const void *original;
    uint8_t *key;
    size_t length;

    pair_open(&pair, "WEFT_TLS=shm");
    FUZZ_CHECK(allocated || !weft_mem_alloc(pair.context, &params, &allocated));
    if (!pair.ep)
        pair_connect(&pair);
    weft_rkey_pack(size && data[0] & 2 ? allocated : pair.mem, &original, &length);
    key = mutate(original, &length, data, size);
    if (weft_rkey_unpack(pair.ep, key, length, &rkey) == 0)
        use(&pair, rkey);
    if (pair.open || !pair.back)
        pair_disconnect(&pair);
    weft_rkey_release(rkey);
    free(key);
}
