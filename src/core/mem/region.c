/* Registers, allocates, finds and releases regions. */
#include "core/mem/region.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/maps.h"
#include "base/segment.h"
#include "core/mem/cache.h"

enum {
    RIGHTS = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC,
    HUGE_PAGE = 2 << 20,
};

void weft_regions_init(weft_context_t *context)
{
    context->regions.lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    weft_list_init(&context->regions.all);
    weft_hash_init(&context->regions.by_id);
}

void weft_regions_destroy(weft_context_t *context)
{
    weft_list_each (node, &context->regions.all)
        weft_mem_release(weft_container_of(node, weft_mem_t, node));
    weft_hash_free(&context->regions.by_id);
    pthread_rwlock_destroy(&context->regions.lock);
}

/* ---- Finding ---- */

int weft_region_enter(weft_context_t *context, uint64_t id, uint64_t address, uint64_t length,
                      uint32_t right, weft_mem_t **result)
{
    weft_hash_node_t *node;
    int status = -ENOKEY;

    pthread_rwlock_rdlock(&context->regions.lock);
    node = weft_hash_find(&context->regions.by_id, id, NULL);
    if (node) {
        weft_mem_t *mem = *result = weft_container_of(node, weft_mem_t, by_id);

        if (!weft_within(mem->span.start, mem->span.end - mem->span.start, address, length))
            status = -ERANGE;
        else
            status = mem->access & right && !(mem->flags & WEFT_MEM_DMABUF) ? 0 : -EACCES;
    }
    if (status)
        weft_region_leave(context);
    return status;
}

void weft_region_leave(weft_context_t *context)
{
    pthread_rwlock_unlock(&context->regions.lock);
}

bool weft_region_would_fault(const weft_mem_t *mem, uint64_t address, uint64_t length, bool writing)
{
    for (size_t i = 0; length && i < mem->reg_count; i++)
        if (weft_reg_is_paged(mem->regs[i]))
            return !weft_maps_allow((weft_span_t){address, address + length}, writing);
    return false;
}

weft_reg_t *weft_region_reg_on(const weft_mem_t *mem, const weft_tl_memory_t *memory)
{
    for (size_t i = 0; i < mem->reg_count; i++)
        if (mem->regs[i]->memory == memory)
            return mem->regs[i];
    return NULL;
}

static weft_reg_t *reg_at(const weft_span_node_t *node, const weft_reg_use_t *use)
{
    return weft_region_reg_on(weft_container_of(node, weft_mem_t, by_address), use->memory);
}

static bool serves(const weft_span_node_t *node, const void *use)
{
    const weft_reg_t *reg = reg_at(node, use);

    return reg && weft_reg_serves(reg, use);
}

weft_reg_t *weft_region_lend_reg(weft_context_t *context, const weft_reg_use_t *use,
                                 weft_span_t span)
{
    const weft_span_node_t *found;
    weft_reg_t *reg;

    pthread_rwlock_rdlock(&context->regions.lock);
    found = weft_spans_covering(context->regions.by_address, span, serves, use);
    reg = found ? reg_at(found, use) : NULL;
    if (reg)
        __atomic_add_fetch(&reg->users, 1, __ATOMIC_RELAXED);
    weft_region_leave(context);
    return reg;
}

/* ---- Making ---- */

static int reg_on(weft_mem_t *mem, const weft_tl_device_t *device, weft_tl_range_t range)
{
    weft_reg_t **reg = &mem->regs[mem->reg_count];
    int status = weft_cache_make_way(mem->context, device->memory, &range, reg);

    /* A card refuses to write to memory that is read-only, which may still be a source. */
    if (status == -EFAULT && !(range.access & (WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC))) {
        range.access &= ~(uint32_t)WEFT_TL_LOCAL_WRITE;
        status = weft_cache_make_way(mem->context, device->memory, &range, reg);
    }
    if (status)
        return status == -EOPNOTSUPP ? 0 : status;
    mem->reg_count++;
    if (device->atomics && !mem->atomic_device && (*reg)->count == 1 &&
        mem->access & WEFT_ACCESS_ATOMIC && !(mem->flags & WEFT_MEM_CPU_ATOMICS)) {
        /* With compare-and-swap a card can do any 64-bit atomic. It could not do a 32-bit one
         * that way without also rewriting the word beside it. */
        mem->atomic_device = device;
        mem->card_widths = device->atomics == WEFT_TL_ATOMICS_ALL ? 4 | 8 : 8;
    }
    return 0;
}

/* Messages reach it wherever this fails. A peer on this host needs only to know that it lives. */
static void reg_gpu_on(weft_mem_t *mem, const weft_tl_device_t *device, weft_tl_range_t range)
{
    weft_reg_t **reg = &mem->regs[mem->reg_count];
    bool card = device->caps & WEFT_CAP_ZCOPY;
    int status;

    if (mem->reg_count == WEFT_MAX_GPU_MEMORIES || (!card && !mem->access))
        return;
    range.access = card ? range.access & ~(uint32_t)WEFT_ACCESS_ATOMIC : WEFT_TL_LIFE_ONLY;
    status = card ? weft_gpu_reg_make(mem->context, mem->gpu, device->memory, range, reg)
                  : weft_reg_make(mem->context, device->memory, &range, reg);
    if (status && card)
        weft_log(WEFT_LOG_INFO, "%s: a region of GPU memory is staged: %s", device->name,
                 weft_last_error());
    mem->reg_count += !status;
}

static int reg_everywhere(weft_mem_t *mem, const weft_mem_params_t *params)
{
    const weft_devices_t *devices = &mem->context->devices;
    weft_tl_range_t range = {(void *)mem->span.start, params->length,
                             params->access | WEFT_TL_LOCAL_WRITE | WEFT_TL_REGION, mem->fd, 0};
    int status = 0;

    if (params->flags & WEFT_MEM_DMABUF) {
        range.access |= WEFT_TL_DMABUF;
        range.fd = (int)params->dmabuf_fd;
        range.offset = params->dmabuf_offset;
    } else if (mem->lender) {
        range.access |= WEFT_TL_UNPROTECTED;
    } else if (mem->fd >= 0) {
        range.access |= WEFT_TL_SHAREABLE;
    }
    for (size_t i = 0; i < devices->count && !status && mem->reg_count < WEFT_MAX_MEMORIES; i++) {
        const weft_tl_device_t *device = devices->all[i];

        /* Other processes can neither map a lender's pages nor copy from them. */
        if (!weft_device_usable(device) || !device->memory ||
            (mem->lender && !(device->caps & WEFT_CAP_ZCOPY)) ||
            weft_region_reg_on(mem, device->memory))
            continue;
        if (mem->gpu)
            reg_gpu_on(mem, device, range);
        else
            status = reg_on(mem, device, range);
    }
    if (!status && params->flags & WEFT_MEM_DMABUF && !mem->reg_count)
        return weft_fail(-EOPNOTSUPP, "only an RDMA card can take a dma-buf, and none in use does "
                                      "(see weft-info --why)");
    return status;
}

/* Takes the pages from the first card that can reach no others. Without one, it does nothing. */
static int borrow(weft_mem_t *mem, size_t length)
{
    const weft_devices_t *devices = &mem->context->devices;
    weft_tl_range_t range = {.length = length};

    for (size_t i = 0; i < devices->count; i++) {
        weft_tl_memory_t *memory = devices->all[i]->memory;
        int status;

        if (!weft_device_usable(devices->all[i]) || !memory || !memory->alloc)
            continue;
        status = memory->alloc(memory, &range, &mem->loan);
        if (status)
            return status;
        mem->lender = memory;
        mem->fd = range.fd;
        mem->span = (weft_span_t){(uintptr_t)range.address, (uintptr_t)range.address + length};
        break;
    }
    return 0;
}

static int allocate(weft_mem_t *mem, size_t length)
{
    void *place = (void *)mem->span.start;
    /* At a given address it takes no more pages than were asked for. */
    bool may_be_huge = length >= HUGE_PAGE && !(place && (mem->span.start | length) % HUGE_PAGE);
    size_t grain = may_be_huge ? HUGE_PAGE : (size_t)sysconf(_SC_PAGESIZE);
    int fixed = mem->flags & WEFT_MEM_REPLACE ? MAP_FIXED : MAP_FIXED_NOREPLACE;
    int status = mem->flags & WEFT_TL_MEM_FROM_DEVICE ? borrow(mem, length) : 0;
    void *address = NULL;
    bool taken = false;

    if (status || mem->lender)
        return status;
    mem->span = (weft_span_t){0, 0};
    mem->allocated = (length + grain - 1) / grain * grain;
    /* Huge pages are reserved as they are mapped, so a lack of them shows here. */
    for (int huge = may_be_huge; huge >= 0 && !address; huge--) {
        if (mem->fd >= 0)
            close(mem->fd);
        mem->fd = weft_segment_create("weft-region", mem->allocated, huge ? MFD_HUGETLB : 0);
        address = mem->fd < 0
                      ? NULL
                      : weft_segment_map_at(mem->fd, mem->allocated, place, place ? fixed : 0);
        taken = !address && errno == EEXIST;
    }
    if (!address)
        return weft_fail(mem->fd < 0 ? mem->fd
                         : taken     ? -EEXIST
                                     : -ENOMEM,
                         "cannot allocate %zu bytes: %s", length, weft_last_error());
    madvise(address, mem->allocated, MADV_HUGEPAGE);
    weft_memory_place(&mem->context->env, sched_getcpu(), address, mem->allocated);
    mem->span = (weft_span_t){(uintptr_t)address, (uintptr_t)address + length};
    return 0;
}

static int allocate_on_gpu(weft_mem_t *mem, weft_memory_type_t type, size_t length)
{
    void *address;
    int status = weft_gpu_alloc(mem->context, type, length, &mem->gpu, &address);

    if (status)
        return status;
    mem->allocated = length;
    mem->span = (weft_span_t){(uintptr_t)address, (uintptr_t)address + length};
    return 0;
}

static void free_region(weft_mem_t *mem)
{
    while (mem->reg_count)
        weft_reg_drop(mem->regs[--mem->reg_count]);
    if (mem->gpu && mem->access)
        weft_gpus_drain(mem->context); /* of the copies that were started for peers */
    if (mem->gpu && mem->allocated)
        mem->gpu->component->free(mem->gpu, false, (void *)mem->span.start);
    else if (mem->allocated && mem->span.start)
        munmap((void *)mem->span.start, mem->allocated);
    if (mem->lender)
        mem->lender->free(mem->lender, mem->loan);
    else if (mem->fd >= 0)
        close(mem->fd);
    free(mem);
}

static int check(const weft_mem_params_t *params, bool allocating)
{
    bool dmabuf = params->flags & WEFT_MEM_DMABUF;

    if (params->access & ~(uint32_t)RIGHTS ||
        params->flags & ~(uint32_t)(WEFT_MEM_DMABUF | WEFT_MEM_CPU_ATOMICS | WEFT_MEM_REPLACE |
                                    WEFT_TL_MEM_FROM_DEVICE))
        return weft_fail(-EINVAL,
                         "a region's access is of WEFT_ACCESS_*, and its flags of WEFT_MEM_*");
    if (params->length == 0 || params->length > SIZE_MAX / 2 ||
        params->length > ~(uintptr_t)params->address)
        return weft_fail(-EINVAL, "a region cannot be %zu bytes long", params->length);
    if (allocating && dmabuf)
        return weft_fail(-EINVAL, "weft_mem_alloc takes no dma-buf");
    if (allocating && ((uintptr_t)params->address % (size_t)sysconf(_SC_PAGESIZE) ||
                       (params->address && params->flags & WEFT_TL_MEM_FROM_DEVICE)))
        return weft_fail(-EINVAL, "weft_mem_alloc takes only the address of a page, and none for "
                                  "unprotected memory");
    if (params->flags & WEFT_MEM_REPLACE && !(allocating && params->address))
        return weft_fail(-EINVAL, "WEFT_MEM_REPLACE is for weft_mem_alloc with an address");
    if (!allocating && !params->address && !dmabuf)
        return weft_fail(-EINVAL, "weft_mem_register needs an address (weft_mem_alloc needs none)");
    if (!allocating && params->flags & WEFT_TL_MEM_FROM_DEVICE)
        return weft_fail(-EINVAL, "only weft_mem_alloc can give unprotected memory");
    if (params->memory_type &&
        (!allocating || params->address || params->flags & WEFT_TL_MEM_FROM_DEVICE ||
         params->memory_type >= 32))
        return weft_fail(-EINVAL, "a `memory_type` is one of WEFT_MEMORY_*, and is only for "
                                  "weft_mem_alloc with no address");
    if (dmabuf && params->flags & WEFT_MEM_CPU_ATOMICS)
        return weft_fail(-EINVAL, "a processor cannot do the atomics of a dma-buf");
    return 0;
}

static int locate(weft_mem_t *mem)
{
    weft_place_t first, last;
    int status = weft_place_find(mem->context, (void *)mem->span.start, &first);

    if (!status)
        status = weft_place_find(mem->context, (void *)(mem->span.end - 1), &last);
    if (status)
        return status;
    mem->gpu = first.gpu;
    if (first.gpu == last.gpu &&
        (!first.gpu || !first.allocation.plain || weft_place_holds(&first, mem->span.end - 1, 1)))
        return 0;
    return weft_fail(-EFAULT,
                     "cannot register the region at %p: it passes the edge of a GPU's "
                     "allocation",
                     (void *)mem->span.start);
}

/* A peer's request is served by this process's own loads and stores, which must not fault. */
static int check_mapping(weft_mem_t *mem)
{
    bool writing = mem->access & (WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC);
    int status = mem->flags & WEFT_MEM_DMABUF ? 0 : locate(mem);

    if (status || mem->gpu)
        return status;
    if (!mem->access || mem->flags & WEFT_MEM_DMABUF || weft_maps_allow(mem->span, writing))
        return 0;
    return weft_fail(-EFAULT, "cannot register the region at %p: not all of it is mapped for %s",
                     (void *)mem->span.start,
                     writing ? "writing, which its rights allow" : "reading");
}

static void pack_key(weft_mem_t *mem)
{
    weft_key_t key = {mem->id,
                      mem->span.start,
                      mem->span.end - mem->span.start,
                      mem->access,
                      mem->card_widths,
                      mem->atomic_device ? mem->atomic_device->memory->id : 0,
                      mem->flags & WEFT_MEM_DMABUF,
                      .on_gpu = mem->gpu};
    uint8_t handle[WEFT_PACKED_HANDLE];
    weft_place_t place;

    if (mem->gpu && mem->access & WEFT_ACCESS_READ &&
        !weft_place_find(mem->context, (void *)mem->span.start, &place) && place.gpu &&
        weft_gpu_export(mem->context, &place, handle))
        key.handle = handle;

    /* A region that is registered in pieces has no one key there, and messages reach it. */
    for (size_t i = 0; i < mem->reg_count; i++) {
        if (mem->regs[i]->count > 1)
            continue;
        key.entries[key.count].memory = mem->regs[i]->memory->id;
        memcpy(key.entries[key.count++].key, mem->regs[i]->pieces[0].key, WEFT_TL_KEY);
    }
    mem->key_length = weft_key_pack(&key, mem->key);
}

static void publish(weft_mem_t *mem)
{
    weft_regions_t *regions = &mem->context->regions;

    pack_key(mem);
    pthread_rwlock_wrlock(&regions->lock);
    weft_list_append(&regions->all, &mem->node);
    weft_hash_add(&regions->by_id, &mem->by_id, mem->id);
    if (!(mem->flags & WEFT_MEM_DMABUF))
        weft_spans_add(&regions->by_address, &mem->by_address, mem->span);
    pthread_rwlock_unlock(&regions->lock);
}

static int make(weft_context_t *context, const weft_mem_params_t *given, bool allocating,
                weft_mem_t **result)
{
    weft_mem_params_t params;
    weft_mem_t *mem;
    int status = weft_params_read(&params, sizeof(params), given, "weft_mem_params_t");

    if (status || check(&params, allocating))
        return status ? status : -EINVAL;
    if (!context || !result)
        return weft_fail(-EINVAL, "making a region needs a context and a place for the region");
    mem = malloc(sizeof(*mem));
    if (!mem)
        return weft_fail(-ENOMEM, "out of memory for a region");
    *mem =
        (weft_mem_t){.span = {(uintptr_t)params.address, (uintptr_t)params.address + params.length},
                     .context = context,
                     .access = params.access,
                     .flags = params.flags,
                     .fd = -1};
    status = weft_random(&mem->id, sizeof(mem->id));
    if (!status && params.memory_type)
        status = allocate_on_gpu(mem, (weft_memory_type_t)params.memory_type, params.length);
    else if (!status)
        status = allocating ? allocate(mem, params.length) : check_mapping(mem);
    if (!status)
        status = reg_everywhere(mem, &params);
    if (status) {
        free_region(mem);
        return status;
    }
    publish(mem);
    *result = mem;
    return 0;
}

int weft_mem_register(weft_context_t *context, const weft_mem_params_t *params, weft_mem_t **mem)
{
    return make(context, params, false, mem);
}

int weft_mem_alloc(weft_context_t *context, const weft_mem_params_t *params, weft_mem_t **mem)
{
    return make(context, params, true, mem);
}

void *weft_mem_address(const weft_mem_t *mem)
{
    return (void *)mem->span.start;
}

int weft_rkey_pack(weft_mem_t *mem, const void **key, size_t *length)
{
    if (!mem || !key || !length)
        return weft_fail(-EINVAL, "weft_rkey_pack needs a region, and places for the key");
    *key = mem->key;
    *length = mem->key_length;
    return 0;
}

void weft_mem_release(weft_mem_t *mem)
{
    weft_regions_t *regions;

    if (!mem || mem->context->env.async.forked)
        return;
    regions = &mem->context->regions;
    pthread_rwlock_wrlock(&regions->lock);
    weft_list_remove(&mem->node);
    weft_hash_remove(&regions->by_id, &mem->by_id);
    if (!(mem->flags & WEFT_MEM_DMABUF))
        weft_spans_remove(&regions->by_address, &mem->by_address);
    pthread_rwlock_unlock(&regions->lock);
    free_region(mem);
}
