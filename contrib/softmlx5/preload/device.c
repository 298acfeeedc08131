/* Keeps the process's open devices, each a connection to the fabric, and forwards their calls. */
#include "preload/device.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_DEVICES = 4096, SLOT_FREE = 0, SLOT_CLAIMED = -1 };
enum { UNLOCKED, LOCKED, CONTENDED };

struct sm_device {
    /* The descriptor plus one. Stored last by sm_device_open, loaded first by sm_device_find. */
    atomic_int key;
    /* Not a pthread mutex, in which ThreadSanitizer would see an order that a kernel hides. */
    atomic_int lock;
    int index;
    pid_t owner;
    ino_t inode; /* tells our socket from a later file with the same number */
};

static struct sm_device devices[MAX_DEVICES];
static atomic_int slots_used;

static void lock(struct sm_device *device)
{
    int expected = UNLOCKED;

    if (atomic_compare_exchange_strong(&device->lock, &expected, LOCKED))
        return;
    while (atomic_exchange(&device->lock, CONTENDED) != UNLOCKED)
        syscall(SYS_futex, &device->lock, FUTEX_WAIT_PRIVATE, CONTENDED, NULL);
}

static void unlock(struct sm_device *device)
{
    if (atomic_exchange(&device->lock, UNLOCKED) == CONTENDED)
        syscall(SYS_futex, &device->lock, FUTEX_WAKE_PRIVATE, 1);
}

static ino_t inode_of(int fd)
{
    struct statx status;

    if (syscall(SYS_statx, fd, "", AT_EMPTY_PATH, STATX_INO, &status))
        return 0;
    return status.stx_ino;
}

static int exchange(int fd, struct sm_message *request, struct sm_fds *sent,
                    struct sm_message *reply, struct sm_fds *received)
{
    for (;;) {
        if (sm_send(fd, request, sent, true) || sm_receive(fd, reply, received, true))
            return -EIO;
        if (reply->upcall.kind == SM_UPCALL_NONE)
            return -reply->error;
        request->upcall = reply->upcall;
        sm_upcall_run(&request->upcall, sent);
        memcpy(request->lent, sent->fd, sizeof(request->lent));
    }
}

static int call(struct sm_device *device, struct sm_message *request, struct sm_message *reply,
                struct sm_fds *received)
{
    struct sm_fds sent = {0};
    int error;

    /* The fabric would take a child's pointers for its parent's. */
    if (device->owner != getpid())
        return -EACCES;
    lock(device);
    error = exchange(device->key - 1, request, &sent, reply, received);
    unlock(device);
    return error;
}

static void notify(struct sm_device *device, enum sm_op op, uint64_t value, void *address)
{
    struct sm_message request = {.op = op, .value = value, .address = (uintptr_t)address}, reply;

    call(device, &request, &reply, NULL);
}

/* With this the fabric can sleep until a doorbell is written. Without it, it polls. */
static int open_userfaultfd(void)
{
    const char *preloaded = getenv("LD_PRELOAD");

    /* Valgrind prints a warning for this system call. */
    if (preloaded && strstr(preloaded, "vgpreload"))
        return -1;
    return syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
}

static int remember(int fd, int index)
{
    for (int i = 0; i < MAX_DEVICES; i++) {
        struct sm_device *device = &devices[i];
        int key = device->key, used = slots_used;

        /* A slot with our new descriptor's number is left from one closed behind our back. */
        if ((key != SLOT_FREE && key != fd + 1) ||
            !atomic_compare_exchange_strong(&device->key, &key, SLOT_CLAIMED))
            continue;
        device->lock = UNLOCKED;
        device->index = index;
        device->owner = getpid();
        device->inode = inode_of(fd);
        while (used <= i && !atomic_compare_exchange_weak(&slots_used, &used, i + 1))
            continue;
        device->key = fd + 1;
        return 0;
    }
    return -EMFILE;
}

/* Returns a new connection that has a file, and its card in `*index`. */
static int connect_file(int *index, ino_t shared)
{
    struct sm_message request = {.op = SM_OP_OPEN, .device = *index, .value = shared}, reply;
    struct sm_fds sent = {0};
    int fd = sm_connect_to_host(&request.host), error;

    if (fd < 0)
        return fd;
    request.address = inode_of(fd);
    sent.fd[0] = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
    if (sent.fd[0] < 0) {
        error = -errno;
        goto close_socket;
    }
    sent.fd[1] = *index == SM_DEVICE_CM ? -1 : open_userfaultfd();
    sent.count = sent.fd[1] < 0 ? 1 : 2;
    error = exchange(fd, &request, &sent, &reply, NULL);
    sm_close_fds(&sent);
    if (!error) {
        *index = reply.device;
        return fd;
    }
close_socket:
    syscall(SYS_close, fd);
    return error;
}

int sm_device_open(int index)
{
    int fd = connect_file(&index, 0), error = fd < 0 ? 0 : remember(fd, index);

    if (error)
        syscall(SYS_close, fd);
    return error ? error : fd;
}

int sm_device_identify(int fd)
{
    struct sm_message request = {.op = SM_OP_IDENTIFY, .value = inode_of(fd)}, reply;
    struct sm_fds sent = {0};
    int type = 0, fabric, error;

    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) ||
        type != SOCK_SEQPACKET)
        return -ENODEV;
    fabric = sm_connect_to_host(&request.host);
    if (fabric < 0)
        return fabric;
    error = exchange(fabric, &request, &sent, &reply, NULL);
    syscall(SYS_close, fabric);
    return error ? error : reply.device;
}

/* Replies cannot share a socket, so the descriptor becomes a connection of this process's own. */
void sm_device_join(int fd)
{
    const struct sm_device *known = sm_device_find(fd);
    int index = SM_DEVICE_SHARED, own;

    if (known && known->owner == getpid())
        return;
    own = connect_file(&index, inode_of(fd));
    if (own < 0)
        return;
    if (syscall(SYS_dup3, own, fd, O_CLOEXEC) == fd)
        remember(fd, index);
    syscall(SYS_close, own);
}

struct sm_device *sm_device_find(int fd)
{
    for (int i = 0, used = fd < 0 ? 0 : slots_used; i < used; i++)
        if (devices[i].key - 1 == fd && devices[i].inode == inode_of(fd))
            return &devices[i];
    return NULL;
}

int sm_device_index(const struct sm_device *device)
{
    return device->index;
}

void sm_device_release(struct sm_device *device)
{
    /* A child leaves the slot alone, since after vfork it is still its parent's. */
    if (device->owner != getpid())
        return;
    notify(device, SM_OP_CLOSE, 0, NULL);
    device->key = SLOT_FREE;
}

int sm_device_ioctl(struct sm_device *device, void *header)
{
    struct sm_message request = {.op = SM_OP_IOCTL, .address = (uintptr_t)header}, reply;
    struct sm_fds received = {0};
    int error;

    request.size = ((struct ib_uverbs_ioctl_hdr *)header)->length;
    if (request.size > sizeof(request.data))
        return -EINVAL;
    memcpy(request.data, header, request.size);
    error = call(device, &request, &reply, &received);
    if (error)
        return error;
    memcpy(header, reply.data, reply.size);
    if (!reply.address)
        return 0;
    if (!received.count)
        return -EMFILE;
    if (reply.value == sizeof(int64_t))
        *(int64_t *)(uintptr_t)reply.address = received.fd[0];
    else
        *(int32_t *)(uintptr_t)reply.address = received.fd[0];
    return 0;
}

int sm_device_write(struct sm_device *device, const void *command, size_t size)
{
    struct sm_message request = {.op = SM_OP_WRITE, .address = (uintptr_t)command, .size = size};
    struct sm_message reply;

    if (size > sizeof(request.data))
        return -EINVAL;
    memcpy(request.data, command, size);
    return call(device, &request, &reply, NULL);
}

int sm_device_page(struct sm_device *device, off_t offset)
{
    struct sm_message request = {.op = SM_OP_MMAP, .value = offset}, reply;
    struct sm_fds received = {0};
    int error = call(device, &request, &reply, &received);

    if (error)
        return error;
    return received.count ? received.fd[0] : -EMFILE;
}

void sm_device_mapped(struct sm_device *device, off_t offset, void *address)
{
    notify(device, SM_OP_MAPPED, offset, address);
}

/* A card fetches a last send long before its process has exited. The fabric needs to be told. */
__attribute__((destructor)) static void serve_last_doorbells(void)
{
    for (int i = 0; i < slots_used; i++)
        if (sm_device_find(devices[i].key - 1) == &devices[i] && devices[i].lock == UNLOCKED)
            notify(&devices[i], SM_OP_SYNC, 0, NULL);
}
