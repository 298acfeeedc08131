/* Does for the fabric what only code inside the calling process can do. */
#include "preload/device.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/mman.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* CAP_IPC_LOCK is ignored, so that a test run by root meets the limit that users will. */
static int pin(const struct sm_upcall *upcall, int advice)
{
    struct rlimit limit;

    if (!getrlimit(RLIMIT_MEMLOCK, &limit) && upcall->value > limit.rlim_cur)
        return limit.rlim_cur ? ENOMEM : EPERM;
    if (!syscall(SYS_madvise, upcall->address, upcall->length, advice))
        return 0;
    /* Before Linux 5.14 the advice is unknown, and msync can at least find a hole. */
    if (syscall(SYS_madvise, upcall->address, 0, advice) &&
        !syscall(SYS_msync, upcall->address, upcall->length, MS_ASYNC))
        return 0;
    return EFAULT;
}

/* Asked here because the fabric may live in another network namespace. */
static int check_local(const struct sm_upcall *upcall)
{
    struct sockaddr_in6 address = {0};
    int fd, error;

    if (upcall->length > sizeof(address))
        return EINVAL;
    memcpy(&address, (void *)(uintptr_t)upcall->address, upcall->length);
    address.sin6_port = 0; /* at the same offset in both families */
    fd = syscall(SYS_socket, address.sin6_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    error = syscall(SYS_bind, fd, &address, upcall->length) ? errno : 0;
    syscall(SYS_close, fd);
    return error;
}

static int check_net_raw(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{0}};

    if (syscall(SYS_capget, &header, sets))
        return errno;
    return sets[0].effective & 1U << CAP_NET_RAW ? 0 : EPERM;
}

static int lend(int fd, struct sm_fds *fds)
{
    if (fds->count == SM_MAX_FDS)
        return EMFILE;
    if (syscall(SYS_fcntl, fd, F_GETFD) < 0)
        return EBADF;
    fds->fd[fds->count++] = fd;
    return 0;
}

void sm_upcall_run(struct sm_upcall *upcall, struct sm_fds *fds)
{
    switch (upcall->kind) {
    case SM_UPCALL_SEND_FD:
        upcall->error = lend((int)upcall->value, fds);
        break;
    case SM_UPCALL_PIN_READ:
        upcall->error = pin(upcall, MADV_POPULATE_READ);
        break;
    case SM_UPCALL_PIN_WRITE:
        upcall->error = pin(upcall, MADV_POPULATE_WRITE);
        break;
    case SM_UPCALL_IS_LOCAL:
        upcall->error = check_local(upcall);
        break;
    case SM_UPCALL_NET_RAW:
        upcall->error = check_net_raw();
        break;
    default:
        upcall->error = ENOSYS;
    }
}
