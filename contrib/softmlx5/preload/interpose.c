/* Stands in for the libc calls through which rdma-core reaches /dev/infiniband. */

/* Either would rename or inline the functions that this file defines. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include "preload/device.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

/* The function that we hide. Looked up on first use: other constructors may run before ours. */
#define NEXT(name) ((__typeof__(&(name)))next_function(#name, &next_##name))

enum { NOT_OURS = -1 };

static void *_Atomic next_open, *_Atomic next_open64, *_Atomic next_stat, *_Atomic next_fstat;
static void *_Atomic next_ioctl, *_Atomic next_write, *_Atomic next_mmap, *_Atomic next_close;
static void *_Atomic next_socket, *_Atomic next_access;

static void *next_function(const char *name, void *_Atomic *cache)
{
    /* Relaxed, with no partner: every thread would store the same value. */
    void *function = atomic_load_explicit(cache, memory_order_relaxed);

    if (!function) {
        function = dlsym(RTLD_NEXT, name);
        atomic_store_explicit(cache, function, memory_order_relaxed);
    }
    return function;
}

/* dlsym is not safe in a signal handler, where these may be called first. */
__attribute__((constructor)) static void look_up_early(void)
{
    (void)NEXT(open);
    (void)NEXT(open64);
    (void)NEXT(write);
    (void)NEXT(close);
}

static int result(int value)
{
    if (value >= 0)
        return value;
    errno = -value;
    return -1;
}

static int device_at(const char *path)
{
    static const char folder[] = "/dev/infiniband/", card[] = "uverbs";
    /* libc promises the compiler a path, but callers do pass NULL and expect EFAULT. */
    const char *volatile checked = path;

    if (!checked || strncmp(path, folder, strlen(folder)) != 0 || !getenv(SM_HOST_VARIABLE))
        return NOT_OURS;
    path += strlen(folder);
    if (strcmp(path, "rdma_cm") == 0)
        return SM_DEVICE_CM;
    if (strncmp(path, card, strlen(card)) != 0)
        return NOT_OURS;
    path += strlen(card);
    return path[0] >= '0' && path[0] < '0' + SM_MAX_CARDS && !path[1] ? path[0] - '0' : NOT_OURS;
}

static int describe(int index, struct stat *status)
{
    *status = (struct stat){.st_mode = S_IFCHR | 0666, .st_nlink = 1};
    status->st_rdev = makedev(SM_UVERBS_MAJOR, SM_UVERBS_MINOR + index);
    return 0;
}

/* Corrects what the real fstat has said of a descriptor, if that is one of a device. */
static int review(int fd, int failed, struct stat *status)
{
    struct sm_device *device;
    int index, saved = errno;

    if (failed || !S_ISSOCK(status->st_mode))
        return failed;
    device = sm_device_find(fd);
    if (device)
        return describe(sm_device_index(device), status);
    index = sm_device_identify(fd);
    errno = saved;
    return index < 0 ? 0 : describe(index, status);
}

static int open_with(int (*next)(const char *, int, ...), const char *path, int flags,
                     va_list arguments)
{
    int index = device_at(path);

    if (index != NOT_OURS)
        return result(sm_device_open(index));
    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE)
        return next(path, flags, va_arg(arguments, mode_t));
    return next(path, flags, 0);
}

EXPORT int open(const char *path, int flags, ...)
{
    va_list arguments;
    int fd;

    va_start(arguments, flags);
    fd = open_with(NEXT(open), path, flags, arguments);
    va_end(arguments);
    return fd;
}

EXPORT int open64(const char *path, int flags, ...)
{
    va_list arguments;
    int fd;

    va_start(arguments, flags);
    fd = open_with(NEXT(open64), path, flags, arguments);
    va_end(arguments);
    return fd;
}

EXPORT int stat(const char *path, struct stat *status)
{
    int index = device_at(path);

    return index == NOT_OURS ? NEXT(stat)(path, status) : describe(index, status);
}

EXPORT int fstat(int fd, struct stat *status)
{
    return review(fd, NEXT(fstat)(fd, status), status);
}

EXPORT int access(const char *path, int mode)
{
    return device_at(path) == NOT_OURS ? NEXT(access)(path, mode) : 0;
}

/* Programs built for glibc before 2.33 call these, and so do some sanitizer runtimes. */
int __xstat(int version, const char *path, struct stat *status);
int __fxstat(int version, int fd, struct stat *status);

EXPORT int __xstat(int version, const char *path, struct stat *status)
{
    int index = device_at(path);

    (void)version;
    return index == NOT_OURS ? fstatat(AT_FDCWD, path, status, 0) : describe(index, status);
}

EXPORT int __fxstat(int version, int fd, struct stat *status)
{
    (void)version;
    return review(fd, NEXT(fstat)(fd, status), status);
}

/*
 * ibv_import_device starts with an empty wrapped command, to learn whether commands may be wrapped,
 * and then asks for the context behind the descriptor.
 */
static struct sm_device *device_for(int fd, const struct ib_uverbs_ioctl_hdr *header)
{
    if (header && header->object_id == UVERBS_OBJECT_DEVICE &&
        (header->method_id == UVERBS_METHOD_QUERY_CONTEXT ||
         (header->method_id == UVERBS_METHOD_INVOKE_WRITE && header->num_attrs == 1)))
        sm_device_join(fd);
    return sm_device_find(fd);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    struct sm_device *device;
    va_list arguments;
    void *argument;

    va_start(arguments, request);
    argument = va_arg(arguments, void *);
    va_end(arguments);
    device = request == RDMA_VERBS_IOCTL ? device_for(fd, argument) : NULL;
    return device ? result(sm_device_ioctl(device, argument)) : NEXT(ioctl)(fd, request, argument);
}

EXPORT ssize_t write(int fd, const void *bytes, size_t size)
{
    struct sm_device *device = sm_device_find(fd);

    if (!device)
        return NEXT(write)(fd, bytes, size);
    return result(sm_device_write(device, bytes, size)) ? -1 : (ssize_t)size;
}

EXPORT void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
    struct sm_device *device = flags & MAP_ANONYMOUS ? NULL : sm_device_find(fd);
    void *address;
    int page;

    if (!device)
        return NEXT(mmap)(hint, length, protection, flags, fd, offset);
    page = result(sm_device_page(device, offset));
    if (page < 0)
        return MAP_FAILED;
    address = NEXT(mmap)(hint, length, protection, flags, page, 0);
    syscall(SYS_close, page);
    if (address != MAP_FAILED) {
        /* As with the driver's mapping, a child cannot ring its parent's doorbells. */
        madvise(address, length, MADV_DONTFORK);
        sm_device_mapped(device, offset, address);
    }
    return address;
}

EXPORT int close(int fd)
{
    struct sm_device *device = sm_device_find(fd);

    if (device)
        sm_device_release(device);
    return NEXT(close)(fd);
}

/* Without RDMA netlink, rdma-core lists devices from sysfs, and so sees the model's alone. */
EXPORT int socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA && getenv(SM_HOST_VARIABLE))
        return result(-EPROTONOSUPPORT);
    return NEXT(socket)(domain, type, protocol);
}
