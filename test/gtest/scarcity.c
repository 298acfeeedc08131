/* It rewrites the import tables of Weft's files alone, so it works under the sanitizers too. */
#include "scarcity.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { MAX_BLOCKS = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long countdown;
static scarcity_result_t result;
static void *blocks[MAX_BLOCKS];

static bool fails(const char *function, int error)
{
    bool now;

    pthread_mutex_lock(&lock);
    now = --countdown == 0;
    if (now)
        result.failed = function;
    pthread_mutex_unlock(&lock);
    if (now)
        errno = error;
    return now;
}

static void *noted(void *block)
{
    pthread_mutex_lock(&lock);
    if (block && result.blocks < MAX_BLOCKS)
        blocks[result.blocks++] = block;
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(const void *block)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < result.blocks; i++)
        if (blocks[i] == block)
            blocks[i--] = blocks[--result.blocks];
    pthread_mutex_unlock(&lock);
}

#define BLOCK(name, parameters, ...)                                   \
    static void *my_##name parameters                                  \
    {                                                                  \
        return fails(#name, ENOMEM) ? NULL : noted(name(__VA_ARGS__)); \
    }
#define DESCRIPTOR(name, parameters, ...)                     \
    static int my_##name parameters                           \
    {                                                         \
        return fails(#name, EMFILE) ? -1 : name(__VA_ARGS__); \
    }

BLOCK(malloc, (size_t size), size)
BLOCK(calloc, (size_t count, size_t size), count, size)
BLOCK(aligned_alloc, (size_t alignment, size_t size), alignment, size)
BLOCK(strdup, (const char *text), text)
BLOCK(strndup, (const char *text, size_t most), text, most)
DESCRIPTOR(socket, (int family, int type, int protocol), family, type, protocol)
DESCRIPTOR(accept4, (int fd, struct sockaddr *from, socklen_t *size, int flags), fd, from, size,
           flags)
DESCRIPTOR(epoll_create1, (int flags), flags)
DESCRIPTOR(eventfd, (unsigned count, int flags), count, flags)
DESCRIPTOR(timerfd_create, (int clock, int flags), clock, flags)
DESCRIPTOR(memfd_create, (const char *name, unsigned flags), name, flags)

static void my_free(void *block)
{
    forget(block);
    free(block);
}

static void *my_reallocarray(void *block, size_t count, size_t size)
{
    if (fails("realloc", ENOMEM))
        return NULL;
    forget(block);
    return noted(reallocarray(block, count, size));
}

static void *my_realloc(void *block, size_t size)
{
    return my_reallocarray(block, 1, size);
}

static __attribute__((format(printf, 2, 3))) int my_asprintf(char **text, const char *format, ...)
{
    va_list arguments;
    int length;

    if (fails("asprintf", ENOMEM))
        return -1;
    va_start(arguments, format);
    length = vasprintf(text, format, arguments);
    va_end(arguments);
    noted(*text);
    return length;
}

static void *my_mmap(void *at, size_t size, int rights, int flags, int fd, off_t offset)
{
    void *address = fails("mmap", ENOMEM) ? MAP_FAILED : mmap(at, size, rights, flags, fd, offset);

    if (address != MAP_FAILED && !(flags & MAP_FIXED))
        __atomic_add_fetch(&result.mapped_bytes, (long)((size + 4095) & ~4095UL), __ATOMIC_RELAXED);
    return address;
}

static int my_munmap(void *at, size_t size)
{
    __atomic_sub_fetch(&result.mapped_bytes, (long)((size + 4095) & ~4095UL), __ATOMIC_RELAXED);
    return munmap(at, size);
}

static int my_open(const char *path, int flags, mode_t mode)
{
    return fails("open", EMFILE) ? -1 : open(path, flags, mode);
}

static int my_epoll_ctl(int set, int action, int fd, struct epoll_event *event)
{
    if (action == EPOLL_CTL_ADD && fails("epoll_ctl", ENOMEM))
        return -1;
    return epoll_ctl(set, action, fd, event);
}

static int my_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                             void *(*run)(void *), void *arg)
{
    return fails("pthread_create", EAGAIN) ? EAGAIN : pthread_create(thread, attributes, run, arg);
}

/* clang-format off */
#define DIVERSION(name) {#name, (void *)my_##name}
/* clang-format on */

static const struct {
    const char *name;
    void *function;
} diversions[] = {
    DIVERSION(malloc),       DIVERSION(calloc),         DIVERSION(aligned_alloc),
    DIVERSION(strdup),       DIVERSION(strndup),        DIVERSION(realloc),
    DIVERSION(reallocarray), DIVERSION(asprintf),       DIVERSION(free),
    DIVERSION(mmap),         DIVERSION(munmap),         DIVERSION(socket),
    DIVERSION(accept4),      DIVERSION(epoll_create1),  DIVERSION(epoll_ctl),
    DIVERSION(eventfd),      DIVERSION(timerfd_create), DIVERSION(memfd_create),
    DIVERSION(open),         DIVERSION(pthread_create),
};

static void redirect(void **slot, const char *name, bool divert)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);

    for (size_t i = 0; i < sizeof(diversions) / sizeof(*diversions); i++) {
        if (strcmp(name, diversions[i].name) != 0)
            continue;
        mprotect((void *)((uintptr_t)slot & -page), page, PROT_READ | PROT_WRITE);
        *slot = divert ? diversions[i].function : dlsym(RTLD_DEFAULT, name);
    }
}

static int patch(struct dl_phdr_info *file, size_t size, void *divert)
{
    const char *name = strrchr(file->dlpi_name, '/');
    uintptr_t tables[DT_JMPREL + 1] = {0};
    const Elf64_Rela *imports;

    (void)size;
    if (!name || (strncmp(name, "/libweft.so", 11) != 0 && strncmp(name, "/weft_tl_", 9) != 0))
        return 0;
    for (const Elf64_Phdr *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++)
        for (const Elf64_Dyn *entry = (void *)(file->dlpi_addr + part->p_vaddr);
             part->p_type == PT_DYNAMIC && entry->d_tag; entry++)
            if (entry->d_tag <= DT_JMPREL)
                tables[entry->d_tag] = entry->d_un.d_ptr;
    imports = (const Elf64_Rela *)tables[DT_JMPREL];
    for (size_t i = 0; imports && i < tables[DT_PLTRELSZ] / sizeof(*imports); i++) {
        const Elf64_Sym *symbol = (Elf64_Sym *)tables[DT_SYMTAB] + ELF64_R_SYM(imports[i].r_info);

        redirect((void **)(file->dlpi_addr + imports[i].r_offset),
                 (const char *)tables[DT_STRTAB] + symbol->st_name, divert);
    }
    return 0;
}

void scarcity_begin(long nth)
{
    countdown = nth;
    result = (scarcity_result_t){NULL, 0, 0};
    dl_iterate_phdr(patch, &countdown);
}

scarcity_result_t scarcity_end(void)
{
    dl_iterate_phdr(patch, NULL);
    return result;
}
