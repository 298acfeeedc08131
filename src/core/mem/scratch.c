/* Memory for whole messages. */
#include "core/mem/scratch.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

#include <weft/tl/log.h>

enum {
    GRAIN = 256 << 10,    /* untouched pages cost nothing, and few sizes mean more reuse */
    HUGE_PAGE = 2 << 20,  /* from this size, huge pages save most of the faults */
    MAX_SPARE = 64 << 20, /* a larger one is not worth keeping */
};

int weft_scratch_get(weft_scratch_t *spare, uint64_t length, weft_scratch_t *buffer)
{
    size_t size = ((size_t)length + GRAIN - 1) / GRAIN * GRAIN;
    void *data = MAP_FAILED;

    if (spare->data && spare->size >= length) {
        *buffer = *spare;
        *spare = (weft_scratch_t){NULL, 0};
        return 0;
    }
    if (length < SIZE_MAX / 2)
        data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return weft_fail(-ENOMEM, "no memory to receive a message of %" PRIu64 " bytes", length);
    if (size >= HUGE_PAGE)
        madvise(data, size, MADV_HUGEPAGE);
    *buffer = (weft_scratch_t){data, size};
    return 0;
}

void weft_scratch_free(weft_scratch_t *buffer)
{
    if (buffer->data)
        munmap(buffer->data, buffer->size);
    *buffer = (weft_scratch_t){NULL, 0};
}

void weft_scratch_put(weft_scratch_t *spare, weft_scratch_t *buffer)
{
    if (buffer->size > spare->size && buffer->size <= MAX_SPARE) {
        weft_scratch_t smaller = *spare;

        *spare = *buffer;
        *buffer = smaller;
    }
    weft_scratch_free(buffer);
}
