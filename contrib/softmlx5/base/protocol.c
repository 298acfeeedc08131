/* Carries messages and descriptors over the fabric's socket. */
#include "base/protocol.h"

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(SM_MAX_FDS * sizeof(int))];
};

int sm_connect(const char *folder)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer = {0};
    socklen_t size = sizeof(peer);
    int fd, error;

    if (snprintf(address.sun_path, sizeof(address.sun_path), "%s/" SM_SOCKET_NAME, folder) >=
        (int)sizeof(address.sun_path))
        return -ENAMETOOLONG;
    fd = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    do
        error = syscall(SYS_connect, fd, &address, sizeof(address)) ? errno : 0;
    while (error == EINTR);
    if (!error && (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid()))
        error = EACCES;
    if (!error)
        return fd;
    syscall(SYS_close, fd);
    return -error;
}

int sm_connect_to_host(uint32_t *host)
{
    const char *root = getenv(SM_HOST_VARIABLE);
    const char *slash = root ? strrchr(root, '/') : NULL;
    char folder[sizeof(struct sockaddr_un)];

    if (!slash)
        return -ENODEV;
    snprintf(folder, sizeof(folder), "%.*s", (int)(slash - root), root);
    *host = strtoul(slash + 1, NULL, 16);
    return sm_connect(folder);
}

/* Waits even on a socket that the application has made non-blocking. */
static long transfer(long call, int socket, struct msghdr *header, int flags, bool wait)
{
    struct pollfd ready = {.fd = socket, .events = call == SYS_sendmsg ? POLLOUT : POLLIN};

    for (;;) {
        long size = syscall(call, socket, header, flags | (wait ? 0 : MSG_DONTWAIT));

        if (size > 0)
            return size;
        if (size == 0 || errno == ECONNRESET)
            return -EPIPE;
        if (errno == EAGAIN && wait)
            syscall(SYS_ppoll, &ready, 1, NULL, NULL, 0);
        else if (errno != EINTR)
            return -errno;
    }
}

int sm_send(int socket, const struct sm_message *message, const struct sm_fds *fds, bool wait)
{
    struct iovec vector = {(void *)message, offsetof(struct sm_message, data) + message->size};
    struct msghdr header = {.msg_iov = &vector, .msg_iovlen = 1};
    union control control = {.space = {0}};
    long size;

    if (fds && fds->count) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fds->count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(fds->count * sizeof(int));
        memcpy(CMSG_DATA(&control.header), fds->fd, fds->count * sizeof(int));
    }
    size = transfer(SYS_sendmsg, socket, &header, MSG_NOSIGNAL, wait);
    return size < 0 ? size : 0;
}

int sm_receive(int socket, struct sm_message *message, struct sm_fds *fds, bool wait)
{
    struct iovec vector = {message, sizeof(*message)};
    struct msghdr header = {.msg_iov = &vector, .msg_iovlen = 1};
    union control control = {.space = {0}};
    long size;

    if (fds) {
        fds->count = 0;
        header.msg_control = &control;
        header.msg_controllen = sizeof(control);
    }
    size = transfer(SYS_recvmsg, socket, &header, MSG_CMSG_CLOEXEC, wait);
    if (size < 0)
        return size;
    if (fds && header.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
        fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fd, CMSG_DATA(&control.header), fds->count * sizeof(int));
    }
    size -= offsetof(struct sm_message, data);
    if (size >= 0 && (uint64_t)size == message->size)
        return 0;
    if (fds)
        sm_close_fds(fds);
    return -EPROTO;
}

void sm_close_fds(struct sm_fds *fds)
{
    while (fds->count)
        syscall(SYS_close, fds->fd[--fds->count]);
}
