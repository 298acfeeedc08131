/*
 * Preloaded into weft-perf, it spoils the 50th message, so that --verify has something to find.
 * SPOIL is the offset of a byte to change, or "repeat" to send the message before it again.
 * With "unshared", a remote-memory test goes on to its second size without asking for a new region.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <weft/weft.h>

int weft_am_inject(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags)
{
    static uint8_t copy[WEFT_MAX_INJECT];
    static uint32_t sent;
    __typeof__(weft_am_inject) *real = dlsym(RTLD_NEXT, "weft_am_inject");
    const char *how = getenv("SPOIL");
    int status;

    if (!how || length == 0)
        return real(ep, id, data, length, flags);
    if (sent != 50 || strcmp(how, "repeat") != 0) {
        memcpy(copy, data, length);
        if (sent == 50)
            copy[strtoul(how, NULL, 10) % length] ^= 0x10;
    }
    status = real(ep, id, copy, length, flags);
    sent += status == 0;
    return status;
}

int weft_am_send(weft_ep_t *ep, uint32_t id, const void *data, size_t length, uint32_t flags,
                 weft_op_t *op)
{
    static const uint64_t share[3] = {0}, fill[3] = {1, 0, 1}; /* see src/tools/perf/rma.c */
    static uint32_t shares;
    __typeof__(weft_am_send) *real = dlsym(RTLD_NEXT, "weft_am_send");
    const char *how = getenv("SPOIL");

    if (how && strcmp(how, "unshared") == 0 && length == sizeof(share) &&
        memcmp(data, share, length) == 0 && shares++)
        data = fill;
    return real(ep, id, data, length, flags, op);
}
