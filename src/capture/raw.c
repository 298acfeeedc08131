/* Opens the card behind an address, with a buffer, a completion channel and raw-packet QPs. */
#include "capture/raw.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

static int find_card(weft_raw_port_t *port, const weft_site_t *site)
{
    struct ibv_device **devices, **device;
    weft_ib_binding_t binding;
    int status;

    errno = 0;
    binding = weft_ib_resolve(site->text);
    if (!binding.card[0] && (errno == ENOMEM || errno == EMFILE || errno == EACCES))
        return weft_fail_errno("ask librdmacm for the address's card");
    device = devices = binding.card[0] ? ibv_get_device_list(NULL) : NULL;
    while (device && *device && strcmp(ibv_get_device_name(*device), binding.card) != 0)
        device++;
    if (device && *device)
        status = weft_ib_card_get(site->env, *device, &port->card);
    else
        status =
            weft_fail(-ENODEV, "%s is on %s, which is not on an RDMA device (rdma link lists them)",
                      site->text, site->name);
    if (devices)
        ibv_free_device_list(devices);
    port->number = binding.port;
    return status;
}

int weft_raw_open(weft_raw_port_t *port, const weft_site_t *site, char device[WEFT_DEVICE_NAME])
{
    struct ibv_port_attr attr;
    int status = find_card(port, site);

    if (status)
        return status;
    snprintf(device, WEFT_DEVICE_NAME, "%s:%u", port->card->name, port->number);
    errno = ibv_query_port(port->card->verbs, port->number, &attr);
    if (errno)
        return weft_ib_fail(port->card, "query a port");
    if (attr.link_layer != IBV_LINK_LAYER_ETHERNET)
        return weft_fail(-EOPNOTSUPP, "%s is an InfiniBand port, and raw packets need Ethernet",
                         device);
    if (attr.state != IBV_PORT_ACTIVE)
        weft_log(WEFT_LOG_WARN, "%s is down: no packet passes until it is up", device);
    port->channel = ibv_create_comp_channel(port->card->verbs);
    if (!port->channel || fcntl(port->channel->fd, F_SETFL, O_NONBLOCK))
        return weft_ib_fail(port->card, "make a completion channel");
    return 0;
}

void weft_raw_close(weft_raw_port_t *port)
{
    if (port->channel)
        ibv_destroy_comp_channel(port->channel);
    if (port->region.handle)
        port->card->memory.dereg(&port->card->memory, &port->region);
    if (port->buffer)
        munmap(port->buffer, port->size);
}

size_t weft_raw_buffer_size(const weft_receiver_setup_t *setup)
{
    struct rlimit limit;

    if (setup->buffer_size)
        return setup->buffer_size;
    return getrlimit(RLIMIT_MEMLOCK, &limit) ? WEFT_DEFAULT_BUFFER
                                             : weft_least(WEFT_DEFAULT_BUFFER, limit.rlim_cur / 4);
}

void weft_raw_check_size(const weft_receiver_setup_t *setup, const weft_receiver_t *receiver)
{
    if (receiver->buffer_size < setup->buffer_size / 3 * 2)
        weft_log(WEFT_LOG_WARN,
                 "%s can queue only %zu bytes, not %zu (share the endpoints among more captures)",
                 receiver->device, receiver->buffer_size, setup->buffer_size);
}

int weft_raw_make_buffer(weft_raw_port_t *port, size_t size)
{
    weft_tl_range_t range = {
        .address = weft_map_buffer(size), .length = size, .access = WEFT_TL_LOCAL_WRITE};

    if (!range.address)
        return -ENOMEM;
    port->buffer = range.address;
    port->size = size;
    madvise(port->buffer, size, MADV_HUGEPAGE); /* only a wish */
    return port->card->memory.reg(&port->card->memory, &range, &port->region);
}

int weft_raw_watch_channel(const weft_raw_port_t *port, int epoll_fd)
{
    struct epoll_event event = {.events = EPOLLIN};

    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, port->channel->fd, &event))
        return weft_fail_errno("watch a completion channel");
    return 0;
}

void weft_raw_take_events(weft_raw_port_t *port)
{
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(port->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        port->events++;
    }
}

int weft_raw_set_error(const weft_raw_port_t *port, const char *what)
{
    char program[PATH_MAX] = "";

    if (errno != EPERM)
        return weft_ib_fail(port->card, what);
    return weft_fail(-EPERM, "%s: raw packets need CAP_NET_RAW (as root: setcap cap_net_raw+ep %s)",
                     port->card->name,
                     readlink("/proc/self/exe", program, sizeof(program) - 1) > 0 ? program
                                                                                  : "PROGRAM");
}

int weft_raw_make_qp(const weft_raw_port_t *port, struct ibv_cq *cq, struct ibv_qp_cap capacity,
                     struct ibv_qp **qp)
{
    static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = capacity, .qp_type = IBV_QPT_RAW_PACKET};

    *qp = ibv_create_qp(port->card->pd, &init);
    if (!*qp)
        return weft_raw_fail(port, "make a raw-packet queue pair");
    for (size_t i = 0; i < (capacity.max_send_wr ? 3U : 2U); i++) {
        struct ibv_qp_attr attr = {.qp_state = states[i], .port_num = port->number};

        errno = ibv_modify_qp(*qp, &attr, i ? IBV_QP_STATE : IBV_QP_STATE | IBV_QP_PORT);
        if (errno)
            return weft_ib_fail(port->card, "start a raw-packet queue pair");
    }
    return 0;
}
