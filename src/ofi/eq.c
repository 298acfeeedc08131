/* An event queue. The provider has nothing to report there, so it holds what is written to it. */
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "ofi/wait.h"

typedef struct event {
    weft_list_t node;
    uint32_t kind;
    size_t length;
    uint8_t data[];
} event_t;

typedef struct event_queue {
    struct fid_eq fid;
    ofi_fabric_t *fabric;
    enum fi_wait_obj wait;
    bool writable;
    int fd; /* readable while there are events */
    pthread_mutex_t lock;
    weft_list_t events;
} event_queue_t;

static ssize_t take(event_queue_t *eq, uint32_t *kind, void *data, size_t length, uint64_t flags)
{
    event_t *event;
    eventfd_t count;

    if (weft_list_empty(&eq->events))
        return -FI_EAGAIN;
    event = weft_container_of(eq->events.next, event_t, node);
    if (length < event->length)
        return -FI_ETOOSMALL;
    *kind = event->kind;
    length = event->length;
    if (length)
        memcpy(data, event->data, length);
    if (!(flags & FI_PEEK)) {
        weft_list_remove(&event->node);
        free(event);
        eventfd_read(eq->fd, &count);
    }
    return (ssize_t)length;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *data, size_t length,
                       uint64_t flags)
{
    event_queue_t *eq = (event_queue_t *)fid;
    ssize_t result;

    pthread_mutex_lock(&eq->lock);
    result = take(eq, kind, data, length, flags);
    pthread_mutex_unlock(&eq->lock);
    return result;
}

static ssize_t eq_read_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags)
{
    (void)eq, (void)entry, (void)flags;
    return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *data, size_t length,
                        uint64_t flags)
{
    event_queue_t *eq = (event_queue_t *)fid;
    event_t *event;

    if (flags || !eq->writable || length > INT32_MAX)
        return flags ? -FI_EBADFLAGS : -FI_EINVAL;
    event = malloc(sizeof(*event) + length);
    if (!event)
        return -FI_ENOMEM;
    event->kind = kind;
    event->length = length;
    if (length)
        memcpy(event->data, data, length);
    pthread_mutex_lock(&eq->lock);
    weft_list_append(&eq->events, &event->node);
    eventfd_write(eq->fd, 1);
    pthread_mutex_unlock(&eq->lock);
    return (ssize_t)length;
}

static ssize_t eq_wait(struct fid_eq *fid, uint32_t *kind, void *data, size_t length, int timeout,
                       uint64_t flags)
{
    const event_queue_t *eq = (event_queue_t *)fid;
    ssize_t result = eq_read(fid, kind, data, length, flags);

    if (result != -FI_EAGAIN)
        return result;
    if (eq->wait == FI_WAIT_NONE)
        return -FI_ENOSYS;
    poll(&(struct pollfd){eq->fd, POLLIN, 0}, 1, timeout);
    return eq_read(fid, kind, data, length, flags);
}

int ofi_eq_trywait(struct fid *fid)
{
    const event_queue_t *eq = (event_queue_t *)fid;

    if (eq->wait != FI_WAIT_FD)
        return -FI_EINVAL;
    return poll(&(struct pollfd){eq->fd, POLLIN, 0}, 1, 0) ? -FI_EAGAIN : 0;
}

static const char *eq_strerror(struct fid_eq *eq, int error, const void *data, char *text,
                               size_t length)
{
    (void)eq, (void)data;
    if (text && length)
        snprintf(text, length, "%s", fi_strerror(error));
    return fi_strerror(error);
}

static int control(struct fid *fid, int command, void *arg)
{
    const event_queue_t *eq = (event_queue_t *)fid;

    return ofi_wait_control(eq->wait, eq->fd, command, arg);
}

static int eq_close(struct fid *fid)
{
    event_queue_t *eq = (event_queue_t *)fid;

    weft_list_each (node, &eq->events)
        free(weft_container_of(node, event_t, node));
    close(eq->fd);
    pthread_mutex_destroy(&eq->lock);
    __atomic_fetch_sub(&eq->fabric->users, 1, __ATOMIC_RELEASE); /* see fabric_close() */
    free(eq);
    return 0;
}

int ofi_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
                void *context)
{
    static struct fi_ops base = {sizeof(base),    eq_close, ofi_no_bind, control,
                                 ofi_no_ops_open, NULL,     NULL};
    static struct fi_ops_eq ops = {sizeof(ops), eq_read, eq_read_error,
                                   eq_write,    eq_wait, eq_strerror};
    event_queue_t *eq;
    int fd;

    if (attr->wait_obj > FI_WAIT_UNSPEC && attr->wait_obj != FI_WAIT_FD &&
        attr->wait_obj != FI_WAIT_YIELD)
        return -FI_ENOSYS;
    fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
    if (fd < 0)
        return -errno;
    eq = malloc(sizeof(*eq));
    if (!eq) {
        close(fd);
        return -FI_ENOMEM;
    }
    *eq = (event_queue_t){.fid = {{FI_CLASS_EQ, context, &base}, &ops},
                          .fabric = (ofi_fabric_t *)fabric,
                          .wait = attr->wait_obj,
                          .writable = attr->flags & FI_WRITE,
                          .fd = fd};
    pthread_mutex_init(&eq->lock, NULL);
    weft_list_init(&eq->events);
    __atomic_fetch_add(&eq->fabric->users, 1, __ATOMIC_RELAXED);
    *result = &eq->fid;
    return 0;
}
