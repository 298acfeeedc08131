/* Fuzzes packed addresses, and each transport's part of them. Nothing is ever connected to. */
#include <stdlib.h>

#include "pair.h"

FUZZ_TARGET(address)
{
    static pair_t pairs[2];
    pair_t *pair = &pairs[size && data[0] & 2];
    weft_ep_params_t params = {.size = sizeof(params)};
    weft_ep_info_t info = {.size = sizeof(info)};
    uint8_t *address;

    pair_open(pair, pair == pairs ? "WEFT_TLS=all" : "WEFT_TLS=^shm");
    weft_worker_address(pair->far, &params.address, &params.address_length);
    params.address = address = mutate(params.address, &params.address_length, data, size);
    if (weft_ep_create(pair->near, &params, &pair->ep) == 0) {
        FUZZ_CHECK(weft_ep_query(pair->ep, &info) == 0 && *info.transport);
        pair_disconnect(pair);
    }
    free(address);
}
