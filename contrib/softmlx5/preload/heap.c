/*
 * The exporter of shared memory on a confidential machine, whose dma-bufs are memfds here.
 *
 * libmlx5 reaches /dev/dma_heap/system_cc_shared through four small functions of libibverbs. We
 * stand in for those, and not for the device, since conda-forge builds them as stubs that fail.
 */
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT void *ibv_dmabuf_heap_cc_shared_init(void);
EXPORT void ibv_dmabuf_heap_destroy(void *heap);
EXPORT void *ibv_dmabuf_heap_alloc(void *heap, size_t size, int *fd);
EXPORT void ibv_dmabuf_heap_free(void *address, size_t size, int fd);

void *ibv_dmabuf_heap_cc_shared_init(void)
{
    static char heap;

    return &heap;
}

void ibv_dmabuf_heap_destroy(void *heap)
{
    (void)heap;
}

void *ibv_dmabuf_heap_alloc(void *heap, size_t size, int *fd)
{
    size_t page = getpagesize();
    int file = memfd_create("softmlx5-shared", MFD_CLOEXEC);
    void *address = MAP_FAILED;

    (void)heap;
    if (file < 0)
        return NULL;
    if (ftruncate(file, (size + page - 1) / page * page) == 0)
        address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (address == MAP_FAILED) {
        close(file);
        return NULL;
    }
    *fd = file;
    return address;
}

void ibv_dmabuf_heap_free(void *address, size_t size, int fd)
{
    munmap(address, size);
    close(fd);
}
