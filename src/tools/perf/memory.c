/* The memory of --memory, in which a side has its buffers. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/perf/perf.h"

enum { PAGE = 4096 };

const char *const perf_memories[] = {"host", "cuda", NULL};

/* A process has one side. */
static struct {
    uint8_t *bytes;
    uint64_t size;
    weft_mem_t *twin;
} blocks[PERF_BLOCK_COUNT];

static bool find_memory(const char *name, size_t length, weft_memory_type_t *type)
{
    for (*type = WEFT_MEMORY_HOST; perf_memories[*type]; ++*type)
        if (strlen(perf_memories[*type]) == length &&
            strncmp(perf_memories[*type], name, length) == 0)
            return true;
    return false;
}

bool perf_find_memories(const char *text, weft_memory_type_t memory[2])
{
    size_t length = strcspn(text, ",");
    const char *second = text[length] ? text + length + 1 : text;

    return find_memory(text, length, &memory[0]) && find_memory(second, strlen(second), &memory[1]);
}

uint8_t *perf_block_make(perf_side_t *side, perf_block_t block, uint64_t bytes, int value)
{
    weft_mem_params_t params = {sizeof(params), .length = bytes, .memory_type = perf_memory(side)};

    /* A new twin would have to be mapped or registered again, in the round that is timed. */
    if (blocks[block].twin && blocks[block].size == bytes)
        return blocks[block].bytes;
    weft_mem_release(blocks[block].twin);
    blocks[block].twin = NULL;
    free(blocks[block].bytes);
    blocks[block].bytes = aligned_alloc(PAGE, bytes);
    blocks[block].size = bytes;
    if (!blocks[block].bytes)
        perf_fail(side, "cannot allocate %" PRIu64 " bytes: choose a smaller size", bytes);
    if (params.memory_type)
        perf_check(side, weft_mem_alloc(side->context, &params, &blocks[block].twin));
    return memset(blocks[block].bytes, value, bytes);
}

/* The twins have gone with the context. */
void perf_blocks_free(void)
{
    for (size_t i = 0; i < PERF_BLOCK_COUNT; i++)
        free(blocks[i].bytes);
    memset(blocks, 0, sizeof(blocks));
}

uint8_t *perf_twin(uint8_t *place)
{
    for (size_t i = 0; i < PERF_BLOCK_COUNT; i++) {
        uintptr_t offset = (uintptr_t)place - (uintptr_t)blocks[i].bytes;

        if (blocks[i].twin && offset < blocks[i].size)
            return (uint8_t *)weft_mem_address(blocks[i].twin) + offset;
    }
    return place;
}
