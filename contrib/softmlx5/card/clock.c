/* Counts cycles, and keeps the page that relates them to the time of day. */
#include "card/clock.h"
#include "base/loop.h"

#include <fcntl.h>
#include <rdma/mlx5-abi.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SHIFT = 23, COUNTER_BITS = 41, CYCLES_A_SECOND = SM_CLOCK_KHZ * 1000 };

static struct mlx5_ib_clock_info *page;
static int page_fd = -1;

/* A cycle is 6.4 ns. */
static uint64_t cycles_now(void)
{
    return sm_now() / 32 * 5;
}

/* The fences pair with the reader's two loads of `sign`, in mlx5dv_get_clock_info. */
static void publish(void)
{
    volatile struct mlx5_ib_clock_info *info = page;
    struct timespec now;

    info->sign |= MLX5_IB_CLOCK_INFO_KERNEL_UPDATING;
    atomic_thread_fence(memory_order_release);
    clock_gettime(CLOCK_REALTIME, &now);
    info->cycles = cycles_now();
    info->nsec = (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
    atomic_thread_fence(memory_order_release);
    info->sign++;
}

/* The driver renews the page on a timer. Doing it on use lets an idle fabric sleep. */
uint64_t sm_clock_cycles(void)
{
    uint64_t cycles = cycles_now();

    if (page && cycles - page->cycles > CYCLES_A_SECOND)
        publish();
    return cycles;
}

static void create_page(void)
{
    int fd = memfd_create("softmlx5-clock", MFD_CLOEXEC);
    void *memory = MAP_FAILED;

    if (fd < 0)
        return;
    if (!ftruncate(fd, getpagesize()))
        memory = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        close(fd);
        return;
    }
    page_fd = fd;
    page = memory;
    page->shift = SHIFT;
    page->mult = (1000000ULL << SHIFT) / SM_CLOCK_KHZ;
    page->mask = (1ULL << COUNTER_BITS) - 1;
    page->overflow_period = 1000000000;
    publish();
}

int sm_clock_page(void)
{
    if (!page)
        create_page();
    sm_clock_cycles();
    return page ? fcntl(page_fd, F_DUPFD_CLOEXEC, 0) : -1;
}
