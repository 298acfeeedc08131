/* Memory for a card to touch: ordinary pages, or shared ones on a confidential machine. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ib/ib.h"

enum { ALLOW_SHARED = 1 << 2 }; /* IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC */

int weft_ib_find_call(const char *library, const char *name, void *call)
{
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *found = loaded ? dlsym(loaded, name) : NULL;

    if (loaded)
        dlclose(loaded);
    memcpy(call, &found, sizeof(found));
    return found ? 0 : weft_fail(-EOPNOTSUPP, "%s lacks %s, which rdma-core 65 has", library, name);
}

static int lend(weft_tl_memory_t *memory, weft_tl_range_t *range, void **handle)
{
    weft_ib_buffer_t *buffer = malloc(sizeof(*buffer));
    int status;

    if (!buffer)
        return weft_fail(-ENOMEM, "out of memory for a region");
    status = weft_ib_buffer_make(weft_container_of(memory, weft_ib_card_t, memory), range->length,
                                 buffer);
    if (status) {
        free(buffer);
        return status;
    }
    range->address = buffer->address;
    range->fd = buffer->fd;
    *handle = buffer;
    return 0;
}

static void take_back(weft_tl_memory_t *memory, void *handle)
{
    weft_ib_buffer_free(weft_container_of(memory, weft_ib_card_t, memory), handle);
    free(handle);
}

int weft_ib_share_only(weft_ib_card_t *card)
{
    static const char verbs[] = "libibverbs.so.1";
    struct ibv_parent_domain_init_attr parent = {.pd = card->pd, .comp_mask = ALLOW_SHARED};

    if (weft_ib_find_call(verbs, "ibv_alloc_buf", &card->shared.alloc) ||
        weft_ib_find_call(verbs, "ibv_free_buf", &card->shared.free) ||
        weft_ib_find_call(verbs, "ibv_export_buf_dmabuf_fd", &card->shared.descriptor))
        return -EOPNOTSUPP;
    card->shared.pd = ibv_alloc_parent_domain(card->verbs, &parent);
    if (card->shared.pd) {
        card->memory.alloc = lend;
        card->memory.free = take_back;
        return 0;
    }
    return weft_fail(-EOPNOTSUPP,
                     "there is no parent domain for shared memory: %s (it takes "
                     "/dev/dma_heap/system_cc_shared, and an rdma-core built with dma-heaps)",
                     strerror(errno));
}

static int make_shared(const weft_ib_card_t *card, weft_ib_buffer_t *buffer)
{
    buffer->address = card->shared.alloc(card->shared.pd, buffer->size, &buffer->shared);
    if (!buffer->address)
        return weft_ib_fail(card, "allocate shared memory");
    memset(buffer->address, 0, buffer->size);
    buffer->fd = card->shared.descriptor(buffer->shared);
    if (buffer->fd >= 0)
        return 0;
    if (errno != ENODATA)
        return weft_ib_fail(card, "get the dma-buf of a buffer");
    /* These are ordinary pages, which will do for a card that reaches all memory. */
    if (!card->confidential)
        return 0;
    return weft_fail(-ENODATA,
                     "%s reaches only shared memory, and ibv_alloc_buf gave a buffer that has no "
                     "dma-buf (upgrade rdma-core)",
                     card->name);
}

int weft_ib_buffer_make(const weft_ib_card_t *card, size_t size, weft_ib_buffer_t *buffer)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    void *address;
    int status;

    *buffer = (weft_ib_buffer_t){.size = (size + page - 1) / page * page, .fd = -1};
    if (card->shared.pd) {
        status = make_shared(card, buffer);
        if (status)
            weft_ib_buffer_free(card, buffer);
        return status;
    }
    /* Pages of its own: on older kernels, registered pages are kept from a child of fork(). */
    address = mmap(NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED)
        return weft_fail_errno("allocate memory for a card");
    buffer->address = address;
    return 0;
}

void weft_ib_buffer_free(const weft_ib_card_t *card, weft_ib_buffer_t *buffer)
{
    if (!buffer->address)
        return;
    if (buffer->fd >= 0)
        close(buffer->fd);
    if (buffer->shared)
        card->shared.free(buffer->shared);
    else
        munmap(buffer->address, buffer->size);
    buffer->address = NULL;
}

struct ibv_mr *weft_ib_buffer_register(const weft_ib_card_t *card, const weft_ib_buffer_t *buffer,
                                       void *address, size_t length, int access)
{
    if (buffer->fd < 0)
        return ibv_reg_mr_iova2(card->pd, address, length, (uintptr_t)address, (unsigned)access);
    return ibv_reg_dmabuf_mr(card->pd, (uint64_t)((uint8_t *)address - buffer->address), length,
                             (uintptr_t)address, buffer->fd, access);
}
