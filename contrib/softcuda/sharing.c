/* Handles for other processes, and dma-bufs for softmlx5. Both keep the pages that they name. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model.h"

typedef struct handle {
    int pid, fd;
    uint64_t inode, size;
    cu_address_t base;
    unsigned long long id;
} handle_t;

static int reopen(int pid, int fd)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
    return open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

int cuIpcGetMemHandle(cu_ipc_handle_t *handle, cu_address_t base)
{
    SC_CALL(SC_CONTEXT);
    const sc_memory_t *memory = sc_find(base);
    struct stat file;

    if (result || !memory || memory->kind != SC_PLAIN || fstat(memory->fd, &file))
        return result ? result : SC_INVALID_VALUE;
    *handle = (cu_ipc_handle_t){{0}};
    memcpy(handle,
           &(handle_t){getpid(), memory->fd, file.st_ino, memory->size, memory->base, memory->id},
           sizeof(handle_t));
    handle->bytes[offsetof(handle_t, inode)] ^= (char)sc_is_to_fail("handle");
    return 0;
}

/* One that this context has from the same place in the same process. */
static sc_memory_t *find_import(const handle_t *handle)
{
    weft_list_each (node, &sc_memories) {
        sc_memory_t *memory = sc_memory_at(node);

        if (memory->kind == SC_IMPORTED && memory->context == sc_current() &&
            memory->origin.pid == handle->pid &&
            memory->origin.base < handle->base + handle->size &&
            handle->base < memory->origin.base + memory->size)
            return memory;
    }
    return NULL;
}

static int import(const handle_t *handle, sc_memory_t **memory)
{
    int result, fd = reopen(handle->pid, handle->fd);
    struct stat file;

    if (fd < 0)
        return SC_INVALID_HANDLE;
    if (fstat(fd, &file) || file.st_ino != handle->inode || (uint64_t)file.st_size < handle->size) {
        close(fd);
        return SC_INVALID_HANDLE;
    }
    result = sc_add(SC_IMPORTED, handle->size, fd, memory);
    if (result)
        return result;
    (*memory)->origin.pid = handle->pid;
    (*memory)->origin.base = handle->base;
    (*memory)->origin.id = handle->id;
    return 0;
}

int cuIpcOpenMemHandle_v2(cu_address_t *base, cu_ipc_handle_t given, unsigned flags)
{
    SC_CALL(SC_CONTEXT);
    sc_memory_t *memory;
    handle_t handle;

    memcpy(&handle, &given, sizeof(handle));
    if (result || flags != CU_IPC_ENABLE_PEERS)
        return result ? result : SC_INVALID_VALUE;
    if (handle.pid == getpid())
        return SC_INVALID_CONTEXT;
    if (sc_lacks("SOFTCUDA_NO_IPC"))
        return SC_MAP_FAILED;
    memory = find_import(&handle);
    if (memory && memory->origin.id != handle.id)
        return SC_ALREADY_MAPPED;
    if (!memory && (result = import(&handle, &memory)))
        return result;
    memory->origin.opens++;
    *base = memory->base;
    return 0;
}

int cuIpcCloseMemHandle(cu_address_t base)
{
    SC_CALL(SC_CONTEXT);
    sc_memory_t *memory = sc_find(base);

    if (result || !memory || memory->kind != SC_IMPORTED || memory->base != base)
        return result ? result : SC_INVALID_VALUE;
    if (!--memory->origin.opens)
        sc_remove(memory);
    return 0;
}

/* It is a memfd that starts at its file position, so it cannot span two handles of pages. */
int cuMemGetHandleForAddressRange(void *handle, cu_address_t address, size_t size, int type,
                                  unsigned long long flags)
{
    SC_CALL(SC_CONTEXT);
    const sc_memory_t *memory = sc_find(address);
    int fd;

    if (result || !memory || (address | size) % SC_PAGE || type != CU_RANGE_AS_DMABUF || flags)
        return result ? result : SC_INVALID_VALUE;
    if (sc_lacks("SOFTCUDA_NO_DMABUF") || (memory->kind != SC_PLAIN && memory->kind != SC_MAPPED) ||
        address + size >= memory->base + memory->size + SC_PAGE)
        return SC_NOT_SUPPORTED;
    fd = reopen(getpid(), memory->fd);
    if (fd < 0)
        return CU_OUT_OF_MEMORY;
    lseek(fd, (off_t)(address - memory->base), SEEK_SET);
    *(int *)handle = fd;
    return 0;
}
