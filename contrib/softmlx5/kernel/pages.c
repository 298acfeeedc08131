/* The commands that make and map a context's pages of UARs, and map the clock's page. */
#include "base/util.h"
#include "card/clock.h"
#include "kernel/verbs.h"

#include <rdma/mlx5_user_ioctl_cmds.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* Lower offsets of the file are commands, such as the one for the clock's page. */
    FIRST_UAR_PAGE = 1 << 16,
    CLOCK_PAGE = MLX5_IB_MMAP_CLOCK_INFO << 8 | MLX5_IB_CLOCK_INFO_V1,
};

/* With several UARs, it stands for a system page that is larger than the card's. */
struct page {
    struct sm_object object;
    int fd; /* until the application has it */
    uint8_t *memory;
    struct sm_uar uars[SM_MAX_UARS_PER_PAGE];
};

static size_t page_size(const struct sm_card *card)
{
    return (size_t)card->profile.uars_per_page * getpagesize();
}

static void destroy_page(struct sm_object *object)
{
    struct page *page = (struct page *)object;

    for (int i = 0; i < object->file->card->profile.uars_per_page; i++)
        sm_uar_remove(&page->uars[i]);
    if (page->fd >= 0)
        close(page->fd);
    munmap(page->memory, page_size(object->file->card));
}

const struct sm_object_type sm_uar_type = {"UAR", sizeof(struct page), destroy_page};

struct sm_uar *sm_uar_find(const struct sm_call *call, uint32_t number, struct sm_object **object)
{
    uint32_t count = call->card->profile.uars_per_page;
    struct page *page = sm_object_find(call->file, &sm_uar_type, number / count);

    *object = (struct sm_object *)page;
    return page ? &page->uars[number % count] : NULL;
}

static int make_memory(struct page *page, size_t size)
{
    page->fd = memfd_create("softmlx5-uar", MFD_CLOEXEC);
    if (page->fd < 0)
        return errno;
    page->memory = ftruncate(page->fd, size)
                       ? MAP_FAILED
                       : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, page->fd, 0);
    if (page->memory != MAP_FAILED)
        return 0;
    close(page->fd);
    return ENOMEM;
}

/* A page's handle gives the numbers of its UARs, and its offset in the file. */
int sm_alloc_uar(struct sm_call *call)
{
    struct page *page = sm_object_new(call->file, &sm_uar_type);
    uint32_t count = call->card->profile.uars_per_page;
    int error = make_memory(page, page_size(call->card));
    uint64_t offset;

    if (error) {
        free(page);
        return error;
    }
    for (size_t i = 0; i < count; i++) {
        page->uars[i] = (struct sm_uar){.card = call->card,
                                        .memory = &call->file->memory,
                                        .waker = &call->file->waker,
                                        .page = page->memory + i * getpagesize()};
        sm_uar_add(&page->uars[i]);
    }
    sm_object_add(&page->object);
    offset = ((uint64_t)FIRST_UAR_PAGE + page->object.handle) * getpagesize();
    sm_out_handle(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, &page->object);
    sm_out(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, &offset, sizeof(offset));
    sm_out_u32(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, page_size(call->card));
    sm_out_u32(call, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, page->object.handle * count);
    return 0;
}

int sm_free_uar(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE, &sm_uar_type),
                      NULL);
}

static struct page *page_at(const struct sm_call *call)
{
    return sm_object_find(call->file, &sm_uar_type,
                          call->request->value / getpagesize() - FIRST_UAR_PAGE);
}

static int map_clock(struct sm_call *call)
{
    int fd = sm_clock_page();

    if (fd < 0)
        return errno;
    sm_out_fd(call, fd, 0, 0);
    return 0;
}

/* Only once, because a second mapping would not be write-protected. */
int sm_uverbs_mmap(struct sm_call *call)
{
    struct page *page = page_at(call);

    if (call->request->value / getpagesize() == CLOCK_PAGE)
        return map_clock(call);
    if (!page || page->fd < 0)
        return EINVAL;
    sm_out_fd(call, page->fd, 0, 0);
    page->fd = -1;
    return 0;
}

int sm_uverbs_mapped(struct sm_call *call)
{
    struct page *page = page_at(call);

    if (!page)
        return EINVAL;
    for (size_t i = 0; i < call->card->profile.uars_per_page; i++)
        sm_uar_mapped(&page->uars[i], call->request->address + i * getpagesize());
    return 0;
}
