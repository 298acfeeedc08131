/* Each kind of memory, and what the driver says of a pointer. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

#define ARENA ((size_t)16 << 30)

weft_list_t sc_memories = {&sc_memories, &sc_memories};

static size_t in_pages(size_t size)
{
    return (size + SC_PAGE - 1) / SC_PAGE * SC_PAGE;
}

static bool is_touchable(sc_kind_t kind)
{
    return kind == SC_MANAGED || kind == SC_PINNED;
}

sc_memory_t *sc_find(cu_address_t address)
{
    weft_list_each (node, &sc_memories) {
        sc_memory_t *memory = sc_memory_at(node);

        if (memory->bytes && address - memory->base < memory->size)
            return memory;
    }
    return NULL;
}

bool sc_is_whole(cu_address_t address, size_t length)
{
    const sc_memory_t *memory = sc_find(address);

    while (memory && length > memory->base + memory->size - address) {
        const sc_memory_t *next = sc_find(memory->base + memory->size);

        if (memory->kind != SC_MAPPED || !next || next->kind != SC_MAPPED)
            return false;
        memory = next;
    }
    return true;
}

/* The lowest that is free, so that an address which has been freed comes again at once. */
static cu_address_t find_room(size_t size)
{
    static cu_address_t arena;
    cu_address_t next;

    if (!arena)
        arena = (uintptr_t)mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    next = arena;
    weft_list_each (node, &sc_memories) {
        const sc_memory_t *memory = sc_memory_at(node);

        if (is_touchable(memory->kind) || memory->kind == SC_MAPPED)
            continue;
        if (memory->base - next >= size)
            break;
        next = memory->base + in_pages(memory->size);
    }
    return arena != (uintptr_t)MAP_FAILED && size <= arena + ARENA - next ? next : 0;
}

static int new_file(size_t size)
{
    int fd = memfd_create("softcuda", MFD_CLOEXEC);

    if (fd >= 0 && ftruncate(fd, (off_t)in_pages(size))) {
        close(fd);
        return -1;
    }
    return fd;
}

static int add_at(sc_kind_t kind, cu_address_t base, size_t size, int fd, sc_memory_t **result)
{
    static unsigned long long ids;
    sc_memory_t *memory = size && size <= ARENA ? malloc(sizeof(*memory)) : NULL;
    weft_list_t *place = sc_memories.next;
    void *bytes = NULL;

    if (memory && fd < 0 && kind != SC_RESERVED)
        fd = new_file(size);
    if (memory && kind != SC_RESERVED)
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (!base)
        base = is_touchable(kind) ? (uintptr_t)bytes : find_room(in_pages(size));
    if (!memory || bytes == MAP_FAILED || !base) {
        if (bytes && bytes != MAP_FAILED)
            munmap(bytes, size);
        if (fd >= 0)
            close(fd);
        free(memory);
        return size ? CU_OUT_OF_MEMORY : SC_INVALID_VALUE;
    }
    *memory = (sc_memory_t){.kind = kind, .base = base, .size = size, .bytes = bytes, .fd = fd};
    memory->id = ++ids;
    memory->device = sc_current()->device;
    memory->context =
        kind == SC_POOLED || kind == SC_RESERVED || kind == SC_MAPPED ? NULL : sc_current();
    while (place != &sc_memories && sc_memory_at(place)->base < base)
        place = place->next;
    weft_list_append(place, &memory->node);
    *result = memory;
    return 0;
}

int sc_add(sc_kind_t kind, size_t size, int fd, sc_memory_t **result)
{
    return add_at(kind, 0, size, fd, result);
}

void sc_remove(sc_memory_t *memory)
{
    weft_list_remove(&memory->node);
    if (memory->bytes) {
        munmap(memory->bytes, memory->size);
        close(memory->fd);
    }
    free(memory);
}

/* ---- Allocating and freeing ---- */

static int allocate(int result, sc_kind_t kind, size_t size, cu_address_t *address)
{
    sc_memory_t *memory;

    if (!result && !(result = sc_add(kind, size, -1, &memory)))
        *address = memory->base;
    return result;
}

/* `kinds` has a bit for each that it may be. */
static int release(int result, cu_address_t address, unsigned kinds)
{
    weft_list_each (node, &sc_memories) {
        sc_memory_t *memory = sc_memory_at(node);

        if (result || memory->base != address || !(kinds >> memory->kind & 1))
            continue;
        if (memory->context)
            sc_finish(memory->context);
        sc_remove(memory);
        return 0;
    }
    return result ? result : SC_INVALID_VALUE;
}

int cuMemAlloc_v2(cu_address_t *address, size_t size)
{
    SC_CALL(SC_CONTEXT);

    return allocate(result, SC_PLAIN, size, address);
}

int cuMemAllocManaged(cu_address_t *address, size_t size, unsigned flags)
{
    SC_CALL(SC_CONTEXT);

    return flags ? allocate(result, SC_MANAGED, size, address) : SC_INVALID_VALUE;
}

int cuMemAllocAsync(cu_address_t *address, size_t size, void *stream)
{
    SC_CALL(SC_CONTEXT);

    (void)stream;
    return allocate(result, SC_POOLED, size, address);
}

int cuMemFree_v2(cu_address_t address)
{
    SC_CALL(SC_CONTEXT);

    return release(result, address, 1 << SC_PLAIN | 1 << SC_MANAGED | 1 << SC_POOLED);
}

int cuMemHostAlloc(void **address, size_t size, unsigned flags)
{
    SC_CALL(SC_CONTEXT);
    cu_address_t base = 0;

    (void)flags;
    result = allocate(result, SC_PINNED, size, &base);
    *address = (void *)(uintptr_t)base;
    return result;
}

int cuMemFreeHost(void *address)
{
    SC_CALL(SC_CONTEXT);

    return release(result, (uintptr_t)address, 1 << SC_PINNED);
}

/* ---- Virtual memory. A handle of pages is a descriptor. ---- */

int cuMemAddressReserve(cu_address_t *address, size_t size, size_t alignment, cu_address_t wish,
                        unsigned long long flags)
{
    SC_CALL(SC_CONTEXT);

    (void)alignment, (void)wish, (void)flags;
    return allocate(result, SC_RESERVED, size, address);
}

int cuMemAddressFree(cu_address_t address, size_t size)
{
    SC_CALL(SC_STARTED);

    (void)size;
    return release(result, address, 1 << SC_RESERVED);
}

int cuMemCreate(cu_pages_t *pages, size_t size, const cu_properties_t *properties,
                unsigned long long flags)
{
    SC_CALL(SC_STARTED);
    int fd = result ? -1 : new_file(size);

    (void)properties, (void)flags;
    *pages = (cu_pages_t)fd;
    return result ? result : fd < 0 ? CU_OUT_OF_MEMORY : 0;
}

int cuMemRelease(cu_pages_t pages)
{
    return close((int)pages) ? SC_INVALID_VALUE : 0;
}

int cuMemMap(cu_address_t address, size_t size, size_t offset, cu_pages_t pages,
             unsigned long long flags)
{
    SC_CALL(SC_CONTEXT);
    sc_memory_t *memory;

    if (result || offset || flags || sc_find(address))
        return result ? result : SC_INVALID_VALUE;
    return add_at(SC_MAPPED, address, size, dup((int)pages), &memory);
}

int cuMemSetAccess(cu_address_t address, size_t size, const cu_access_t *access, size_t count)
{
    SC_CALL(SC_STARTED);

    (void)access, (void)count;
    return result || (sc_find(address) && sc_is_whole(address, size)) ? result : SC_INVALID_VALUE;
}

int cuMemUnmap(cu_address_t address, size_t size)
{
    SC_CALL(SC_STARTED);

    (void)size;
    return release(result, address, 1 << SC_MAPPED);
}

/* ---- Pointers ---- */

static bool describe(const sc_memory_t *memory, int attribute, void *value)
{
    switch (attribute) {
    case CU_POINTER_CONTEXT:
        *(void **)value = memory->context;
        return true;
    case CU_POINTER_MEMORY_TYPE:
        *(unsigned *)value = !memory->id ? 0 : memory->kind == SC_PINNED ? 1 : CU_MEMORY_ON_DEVICE;
        return true;
    case CU_POINTER_SYNC_MEMOPS:
        *(unsigned *)value = memory->synchronous;
        return true;
    case CU_POINTER_BUFFER_ID:
        *(unsigned long long *)value = memory->id;
        return true;
    case CU_POINTER_IS_MANAGED:
        *(unsigned *)value = memory->kind == SC_MANAGED;
        return true;
    case CU_POINTER_ORDINAL:
        *(int *)value = memory->device;
        return true;
    case CU_POINTER_RANGE_START:
        *(cu_address_t *)value = memory->base;
        return true;
    case CU_POINTER_RANGE_SIZE:
        *(size_t *)value = memory->size;
        return true;
    default:
        return false;
    }
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, cu_address_t address)
{
    static const sc_memory_t pageable = {.device = -2};
    SC_CALL(SC_STARTED);
    const sc_memory_t *memory = sc_find(address);

    for (unsigned i = 0; i < count && !result; i++)
        if (!describe(memory ? memory : &pageable, attributes[i], values[i]))
            result = SC_INVALID_VALUE;
    return result;
}

int cuPointerSetAttribute(const void *value, int attribute, cu_address_t address)
{
    SC_CALL(SC_STARTED);
    sc_memory_t *memory = sc_find(address);

    if (result || !memory || attribute != CU_POINTER_SYNC_MEMOPS)
        return result ? result : SC_INVALID_VALUE;
    if (!memory->context)
        return SC_NOT_SUPPORTED;
    memory->synchronous = *(const unsigned *)value;
    return 0;
}

int cuMemGetAddressRange_v2(cu_address_t *base, size_t *size, cu_address_t address)
{
    SC_CALL(SC_CONTEXT);
    const sc_memory_t *memory = sc_find(address);

    if (result || !memory)
        return result ? result : SC_NOT_FOUND;
    *base = memory->base;
    *size = memory->size;
    return 0;
}
