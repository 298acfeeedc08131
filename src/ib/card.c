/* Opens a card for a context, and registers memory with it. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "ib/ib.h"

static const uint64_t needs_shared_memory = UINT64_C(1) << 41; /* IBV_DEVICE_CC_DMA_BOUNCE */

void weft_ib_read_sysfs(const weft_ib_card_t *card, const char *name, char *line, size_t size)
{
    char path[IBV_SYSFS_PATH_MAX + 32];
    FILE *file;

    snprintf(path, sizeof(path), "%s/%s", card->verbs->device->ibdev_path, name);
    file = fopen(path, "re");
    if (!file || !fgets(line, (int)size, file))
        line[0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    if (file)
        fclose(file);
}

static unsigned verbs_access(const weft_ib_card_t *card, uint32_t access)
{
    unsigned flags = 0;

    if (access & (WEFT_TL_LOCAL_WRITE | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC))
        flags |= IBV_ACCESS_LOCAL_WRITE;
    if (access & WEFT_ACCESS_READ)
        flags |= IBV_ACCESS_REMOTE_READ;
    if (access & WEFT_ACCESS_WRITE)
        flags |= IBV_ACCESS_REMOTE_WRITE;
    if (access & WEFT_ACCESS_ATOMIC && card->attr.atomic_cap != IBV_ATOMIC_NONE)
        flags |= IBV_ACCESS_REMOTE_ATOMIC;
    return flags;
}

static bool is_dmabuf(const weft_tl_range_t *range)
{
    return range->access & WEFT_TL_DMABUF ||
           (range->access & WEFT_TL_UNPROTECTED && range->fd >= 0);
}

static struct ibv_mr *try_register(weft_ib_card_t *card, const weft_tl_range_t *range,
                                   unsigned flags)
{
    uintptr_t address = (uintptr_t)range->address;

    flags |= (unsigned)card->needed_access;
    if (is_dmabuf(range))
        return ibv_reg_dmabuf_mr(card->pd, range->offset, range->length, address, range->fd,
                                 (int)flags);
    return ibv_reg_mr_iova2(card->pd, range->address, range->length, address, flags);
}

static struct ibv_mr *register_relaxed(weft_ib_card_t *card, const weft_tl_range_t *range,
                                       unsigned flags)
{
    /* An atomic must see the one before it, so such a region keeps the bus's strict order. */
    bool relaxed =
        __atomic_load_n(&card->relaxed, __ATOMIC_RELAXED) && !(flags & IBV_ACCESS_REMOTE_ATOMIC);
    struct ibv_mr *mr =
        try_register(card, range, relaxed ? flags | IBV_ACCESS_RELAXED_ORDERING : flags);

    if (!mr && relaxed && errno != ENOMEM && errno != EFAULT &&
        (mr = try_register(card, range, flags))) {
        __atomic_store_n(&card->relaxed, false, __ATOMIC_RELAXED);
        weft_log(WEFT_LOG_INFO, "%s: relaxed ordering is refused, and is left out", card->name);
    }
    return mr;
}

int weft_ib_prefetch(struct ibv_mr *mr, const void *address, size_t length, bool write, bool wait)
{
    const size_t most = 1 << 30;
    int error = 0;

    for (size_t done = 0; done < length && !error; done += most) {
        struct ibv_sge piece = {(uintptr_t)address + done,
                                (uint32_t)(length - done < most ? length - done : most), mr->lkey};

        error = ibv_advise_mr(
            mr->pd, write ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE : IBV_ADVISE_MR_ADVICE_PREFETCH,
            wait ? IBV_ADVISE_MR_FLAG_FLUSH : 0, &piece, 1);
    }
    return error;
}

static int register_range(weft_tl_memory_t *memory, const weft_tl_range_t *range,
                          weft_tl_region_t *region)
{
    weft_ib_card_t *card = weft_container_of(memory, weft_ib_card_t, memory);
    bool dmabuf = is_dmabuf(range), lasting = range->access & WEFT_TL_REGION;
    bool paged = !dmabuf && card->paging == WEFT_IB_PAGE_ALL;
    unsigned flags = verbs_access(card, range->access);
    uint8_t *cursor = region->key;
    struct ibv_mr *mr;
    char what[64];

    if (!dmabuf &&
        (card->confidential || (card->shared.pd && !(range->access & WEFT_TL_UNPROTECTED))))
        return weft_fail(-EOPNOTSUPP, "%s touches no private memory", card->name);
    mr = register_relaxed(card, range, paged ? flags | IBV_ACCESS_ON_DEMAND : flags);
    if (!mr && errno == ENOMEM && !dmabuf && lasting && card->paging == WEFT_IB_PAGE_PAST_LIMIT) {
        paged = true;
        mr = register_relaxed(card, range, flags | IBV_ACCESS_ON_DEMAND);
    }
    if (!mr) {
        snprintf(what, sizeof(what), "register %g MiB%s", (double)range->length / (1 << 20),
                 dmabuf ? " of a dma-buf" : "");
        return weft_ib_fail(card, what);
    }
    /* All of an operation's buffer is about to be used. If this fails, the card faults it in. */
    if (paged && !lasting)
        weft_ib_prefetch(mr, range->address, range->length, flags & IBV_ACCESS_LOCAL_WRITE, true);
    *region = (weft_tl_region_t){.handle = mr, .lkey = mr->lkey, .on_demand = paged};
    weft_pack(&cursor, mr->rkey, 4);
    return 0;
}

/* Events come late, so the ports themselves have the last word. */
static bool is_down(weft_tl_memory_t *memory)
{
    weft_ib_card_t *card = weft_container_of(memory, weft_ib_card_t, memory);
    struct ibv_port_attr attr;

    if (__atomic_load_n(&card->dead, __ATOMIC_RELAXED))
        return true;
    if (!__atomic_load_n(&card->down_ports, __ATOMIC_RELAXED))
        return false;
    for (uint32_t port = 1; port <= card->attr.phys_port_cnt; port++)
        if (ibv_query_port(card->verbs, (uint8_t)port, &attr) || attr.state == IBV_PORT_ACTIVE)
            return false;
    return true;
}

static void deregister(weft_tl_memory_t *memory, weft_tl_region_t *region)
{
    (void)memory;
    ibv_dereg_mr(region->handle);
}

static void close_card(void *object)
{
    weft_ib_card_t *card = object;

    weft_watch_remove(card->env, &card->events);
    if (card->shared.pd)
        ibv_dealloc_pd(card->shared.pd);
    if (card->pd)
        ibv_dealloc_pd(card->pd);
    if (card->verbs)
        ibv_close_device(card->verbs);
    free(card);
}

static bool registers(const weft_ib_card_t *card, const weft_ib_buffer_t *page, int access)
{
    struct ibv_mr *mr = weft_ib_buffer_register(card, page, page->address, page->size,
                                                IBV_ACCESS_LOCAL_WRITE | access);

    if (mr)
        ibv_dereg_mr(mr);
    return mr;
}

/* Some cards take only regions with relaxed ordering, and no call of verbs says so. */
static void find_needed_access(weft_ib_card_t *card)
{
    weft_ib_buffer_t page;

    if (weft_ib_buffer_make(card, 1, &page))
        return; /* the trouble shows when a worker opens */
    if (!registers(card, &page, 0) && errno != ENOMEM &&
        registers(card, &page, IBV_ACCESS_RELAXED_ORDERING)) {
        card->needed_access = IBV_ACCESS_RELAXED_ORDERING;
        weft_log(WEFT_LOG_INFO, "%s: the card insists on relaxed ordering", card->name);
    }
    weft_ib_buffer_free(card, &page);
}

/* Before Linux 5.12, a fork() moves pages from under the card unless libibverbs withholds them. */
static void guard_forks(const weft_ib_card_t *card)
{
    struct utsname system;

    /* libibverbs asks the kernel over netlink, which a container may deny. */
    if (ibv_is_fork_initialized() != IBV_FORK_DISABLED ||
        (uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0))
        return;
    if (ibv_fork_init())
        weft_log(WEFT_LOG_WARN,
                 "%s: fork() is unsafe, as this process registered memory before weft_open: call "
                 "ibv_fork_init() before that",
                 card->name);
}

static int open_card(weft_ib_card_t *card, struct ibv_device *device)
{
    struct ibv_device_attr_ex attr;

    guard_forks(card);
    card->verbs = ibv_open_device(device);
    if (!card->verbs)
        return weft_ib_fail(card, "open the device");
    errno = ibv_query_device_ex(card->verbs, NULL, &attr);
    if (errno)
        return weft_ib_fail(card, "query the device");
    card->attr = attr.orig_attr;
    card->confidential = attr.device_cap_flags_ex & needs_shared_memory;
    card->pd = ibv_alloc_pd(card->verbs);
    if (!card->pd)
        return weft_ib_fail(card, "make a protection domain");
    find_needed_access(card);
    card->relaxed = weft_setting_number(card->env, "WEFT_IB_RELAXED_ORDERING");
    card->memory =
        (weft_tl_memory_t){.max_length = card->attr.max_mr_size,
                           .reg = register_range,
                           .dereg = deregister,
                           .is_down = is_down,
                           .withholds_pages = ibv_is_fork_initialized() == IBV_FORK_ENABLED};
    if (weft_random(&card->memory.id, sizeof(card->memory.id)))
        return -EIO;
    return weft_ib_events_start(card);
}

int weft_ib_card_get(weft_env_t *env, struct ibv_device *device, weft_ib_card_t **result)
{
    char key[IBV_SYSFS_NAME_MAX + 8];
    weft_ib_card_t *card;
    int status;

    snprintf(key, sizeof(key), "ib:%s", ibv_get_device_name(device));
    *result = weft_shared_find(env, key);
    if (*result)
        return 0;
    card = calloc(1, sizeof(*card));
    if (!card)
        return weft_fail(-ENOMEM, "out of memory for a card");
    card->env = env;
    snprintf(card->name, sizeof(card->name), "%s", ibv_get_device_name(device));
    status = open_card(card, device);
    if (!status)
        status = weft_shared_add(env, key, card, close_card);
    if (status)
        close_card(card);
    else
        *result = card;
    return status;
}
