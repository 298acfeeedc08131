/* The tcp component, and a worker's interface: its progress and its sleep. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "tcp/tcp.h"

enum { EVENTS = 32 }; /* the most links that one progress reads */

/* An upcall may take any link off either list, but none is freed before its task runs. */
static int push_dirty(weft_tcp_iface_t *iface)
{
    weft_list_t turn, *node;
    int count = 0;

    if (weft_list_empty(&iface->dirty))
        return 0;
    weft_list_take(&turn, &iface->dirty);
    while ((node = weft_list_pop(&turn))) {
        weft_list_append(&iface->dirty, node);
        count += weft_tcp_push(weft_container_of(node, weft_tcp_link_t, dirty_node));
    }
    return count;
}

static int receive_ready(weft_tcp_iface_t *iface)
{
    struct epoll_event events[EVENTS];
    int ready, count = 0;

    if (weft_list_empty(&iface->open))
        return 0;
    /* Reading a lone link is as cheap as asking about it, and saves a call when it has data. */
    if (iface->open.next == iface->open.prev)
        return weft_tcp_receive(weft_container_of(iface->open.next, weft_tcp_link_t, open_node));
    ready = epoll_wait(iface->tl.fd, events, EVENTS, 0);
    for (int i = 0; i < ready; i++) {
        weft_tcp_link_t *link = events[i].data.ptr;

        if (link->state == WEFT_TCP_OPEN)
            count += weft_tcp_receive(link);
    }
    return count;
}

static int tcp_progress(weft_tl_iface_t *tl)
{
    weft_tcp_iface_t *iface = weft_tcp_iface(tl);
    int pushed, received;

    iface->epoch++;
    pushed = push_dirty(iface);
    received = receive_ready(iface);
    /* Replies that the handlers sent in a burst go now. */
    return pushed + received + (received ? push_dirty(iface) : 0);
}

/* The epoll set is level-triggered, so unread bytes need no check here. */
static int tcp_arm(weft_tl_iface_t *tl)
{
    int status = 0;

    weft_list_each (node, &weft_tcp_iface(tl)->dirty)
        if (weft_tcp_push_before_sleep(weft_container_of(node, weft_tcp_link_t, dirty_node)) < 0)
            status = -EBUSY;
    return status;
}

static int tcp_reach(weft_tl_iface_t *tl, const void *address, size_t length)
{
    weft_tcp_route_t route;

    return weft_tcp_route(weft_tcp_iface(tl), address, length, &route);
}

static int tcp_connect(weft_tl_iface_t *tl, const void *address, size_t length,
                       weft_tl_link_t **link)
{
    return weft_tcp_connect_by(tl, address, length, NULL, link);
}

static void tcp_destroy(weft_tl_iface_t *tl)
{
    weft_tcp_iface_t *iface = weft_tcp_iface(tl);

    weft_async_lock(iface->env);
    weft_door_close(&iface->door);
    weft_watch_remove(iface->env, &iface->flusher);
    weft_list_each (node, &iface->links) /* accepted, but not yet shown to the core */
        weft_tcp_link_free(weft_container_of(node, weft_tcp_link_t, node));
    weft_async_unlock(iface->env);
    if (iface->flusher_fd >= 0)
        close(iface->flusher_fd);
    if (tl->fd >= 0)
        close(tl->fd);
    while (iface->spare_count)
        free(iface->spares[--iface->spare_count]);
    weft_hash_free(&iface->by_number);
    pthread_mutex_destroy(&iface->due_lock);
    free(iface);
}

static const weft_tl_ops_t tcp_ops = {
    .size = sizeof(tcp_ops),
    .send = weft_tcp_send,
    .sendv = weft_tcp_sendv,
    .room = weft_tcp_room,
    .progress = tcp_progress,
    .arm = tcp_arm,
    .reach = tcp_reach,
    .connect = tcp_connect,
    .close = weft_tcp_close,
    .destroy = tcp_destroy,
    .rouse = weft_tcp_rouse,
    .ways = weft_tcp_ways,
    .connect_by = weft_tcp_connect_by,
};

static int start(weft_tcp_iface_t *iface)
{
    int status = weft_random(&iface->secrets, sizeof(iface->secrets));

    if (status < 0)
        return status;
    /* They take no memory until they are used, and spare the data path an allocation. */
    while (iface->spare_count < WEFT_TCP_SPARES) {
        iface->spares[iface->spare_count] = malloc(WEFT_TCP_BUFFER);
        if (!iface->spares[iface->spare_count++])
            return weft_fail(-ENOMEM, "out of memory for a tcp interface's buffers");
    }
    iface->tl.fd = epoll_create1(EPOLL_CLOEXEC);
    if (iface->tl.fd < 0)
        return weft_fail_errno("make an epoll set");
    iface->flusher_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (iface->flusher_fd < 0)
        return weft_fail_errno("make a timer");
    weft_async_lock(iface->env);
    status = weft_watch_add(iface->env, &iface->flusher, iface->flusher_fd, EPOLLIN,
                            weft_tcp_flusher_expired);
    if (status == 0)
        status = weft_tcp_listen(iface);
    weft_async_unlock(iface->env);
    return status;
}

static int tcp_open(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                    weft_tl_iface_t **result)
{
    weft_tcp_iface_t *iface = calloc(1, sizeof(*iface));
    int status;

    if (!iface)
        return weft_fail(-ENOMEM, "out of memory for a tcp interface");
    iface->tl = (weft_tl_iface_t){.ops = &tcp_ops, .worker = worker, .device = device, .fd = -1};
    iface->env = worker->env;
    iface->device = device->data;
    iface->tick = weft_setting_number(worker->env, "WEFT_PEER_TIMEOUT") / WEFT_TL_SILENT_TICKS;
    iface->close_timeout = weft_setting_number(worker->env, "WEFT_CLOSE_TIMEOUT");
    iface->flusher_fd = -1;
    weft_list_init(&iface->open);
    weft_list_init(&iface->dirty);
    weft_list_init(&iface->links);
    weft_list_init(&iface->due);
    weft_hash_init(&iface->by_number);
    weft_timer_init(&iface->sweep, weft_tcp_sweep);
    pthread_mutex_init(&iface->due_lock, NULL);
    status = start(iface);
    if (status < 0) {
        tcp_destroy(&iface->tl);
        return status;
    }
    weft_tcp_address_pack(iface);
    *result = &iface->tl;
    return 0;
}

const weft_tl_component_t weft_tcp_component = {
    .abi = WEFT_TL_ABI,
    .rank = 90,
    .name = "tcp",
    .wire = "tcp",
    .purpose = "for peers that no faster transport reaches",
    .probe = weft_tcp_probe,
    .release = weft_tcp_release,
    .open = tcp_open,
};
