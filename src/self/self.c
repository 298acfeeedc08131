/* The transport from a worker to itself: a link is one private ring, and its own other end. */
#include <errno.h>
#include <stdlib.h>

#include "base/ring.h"

enum { VERSION = 1, ADDRESS_LENGTH = 9, RING = 64 << 10, BUDGET = 64 };

typedef struct self_iface {
    weft_tl_iface_t tl;
    weft_list_t links;
} self_iface_t;

typedef struct self_link {
    weft_tl_link_t tl;
    weft_ring_writer_t writer;
    weft_ring_reader_t reader;
    uint64_t consumed;
    bool blocked, closed;
    weft_list_t node;
    weft_task_t ending;
    uint64_t ring[RING / 8];
} self_link_t;

static self_link_t *link_of(weft_tl_link_t *link)
{
    return weft_container_of(link, self_link_t, tl);
}

static self_iface_t *iface_of(weft_tl_iface_t *iface)
{
    return weft_container_of(iface, self_iface_t, tl);
}

static int reserve(self_link_t *link, size_t length)
{
    if (weft_ring_fits(&link->writer, length) || weft_ring_make_room(&link->writer, length))
        return 0;
    link->blocked = true;
    return -EAGAIN;
}

static int self_sendv(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                      size_t length, uint32_t flags)
{
    (void)flags;
    if (reserve(link_of(tl), length))
        return -EAGAIN;
    weft_ring_write(&link_of(tl)->writer, id, iov, count, length);
    tl->sent++;
    return 0;
}

static int self_send(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                     uint32_t flags)
{
    if (length > WEFT_SHORT_COPY || !weft_ring_fits(&link_of(tl)->writer, length))
        return self_sendv(tl, id, &(struct iovec){(void *)data, length}, 1, length, flags);
    weft_ring_write_short(&link_of(tl)->writer, id, data, length);
    tl->sent++;
    return 0;
}

static void *self_reserve(weft_tl_link_t *tl, size_t length)
{
    return reserve(link_of(tl), length) ? NULL : weft_ring_place(&link_of(tl)->writer);
}

static void self_commit(weft_tl_link_t *tl, uint32_t id, size_t length, uint32_t flags)
{
    weft_ring_writer_t *writer = &link_of(tl)->writer;

    (void)flags;
    weft_ring_commit(writer, id, weft_ring_gap(writer), length);
    tl->sent++;
}

static int self_room(weft_tl_link_t *tl)
{
    return reserve(link_of(tl), WEFT_TL_MIN_SEGMENT);
}

static int self_progress(weft_tl_iface_t *tl)
{
    int count = 0;

    weft_list_each (node, &iface_of(tl)->links) {
        self_link_t *link = weft_container_of(node, self_link_t, node);
        uint64_t header;

        for (int i = 0; i < BUDGET && !link->closed && (header = weft_ring_peek(&link->reader));
             i++, count++)
            weft_ring_deliver(&link->reader, header, &link->tl);
        if (weft_ring_publish(&link->reader) && link->blocked && !link->closed) {
            link->blocked = false;
            tl->worker->up->writable(&link->tl);
        }
    }
    return count;
}

static int self_arm(weft_tl_iface_t *tl)
{
    weft_list_each (node, &iface_of(tl)->links)
        if (weft_ring_peek(&weft_container_of(node, self_link_t, node)->reader))
            return -EBUSY;
    return 0;
}

static int self_reach(weft_tl_iface_t *tl, const void *address, size_t length)
{
    if (length != ADDRESS_LENGTH || memcmp(address, tl->address, length) != 0)
        return weft_fail(-EHOSTUNREACH, "the peer is another worker");
    return 0;
}

static void end_link(weft_task_t *task)
{
    self_link_t *link = weft_container_of(task, self_link_t, ending);

    weft_list_remove(&link->node);
    link->tl.iface->worker->up->closed(&link->tl);
    free(link);
}

static int self_connect(weft_tl_iface_t *tl, const void *address, size_t length,
                        weft_tl_link_t **result)
{
    self_link_t *link = calloc(1, sizeof(*link));

    (void)address, (void)length;
    if (!link)
        return weft_fail(-ENOMEM, "out of memory for a ring");
    link->tl = (weft_tl_link_t){.iface = tl, .max_segment = tl->device->max_segment};
    link->writer = weft_ring_writer((uint8_t *)link->ring, RING, &link->consumed);
    link->reader = weft_ring_reader((uint8_t *)link->ring, RING, &link->consumed);
    weft_task_init(&link->ending, tl->worker->queue, end_link);
    weft_list_append(&iface_of(tl)->links, &link->node);
    *result = &link->tl;
    return 0;
}

static void self_close(weft_tl_link_t *tl, bool linger)
{
    (void)linger;
    link_of(tl)->closed = true;
    weft_task_post(&link_of(tl)->ending);
}

static void self_destroy(weft_tl_iface_t *tl)
{
    free(iface_of(tl));
}

/* It has no `flush`: the core's round trip makes a flush deliver what was sent. */
static const weft_tl_ops_t ops = {
    .size = sizeof(ops),
    .send = self_send,
    .sendv = self_sendv,
    .reserve = self_reserve,
    .commit = self_commit,
    .room = self_room,
    .progress = self_progress,
    .arm = self_arm,
    .reach = self_reach,
    .connect = self_connect,
    .close = self_close,
    .destroy = self_destroy,
};

static int self_open(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                     weft_tl_iface_t **result)
{
    self_iface_t *iface = calloc(1, sizeof(*iface));
    uint8_t *cursor;

    if (!iface)
        return weft_fail(-ENOMEM, "out of memory for an interface");
    iface->tl = (weft_tl_iface_t){.ops = &ops, .worker = worker, .device = device, .fd = -1};
    iface->tl.address_length = ADDRESS_LENGTH;
    iface->tl.address[0] = VERSION;
    cursor = iface->tl.address + 1;
    weft_pack(&cursor, worker->id, 8);
    weft_list_init(&iface->links);
    *result = &iface->tl;
    return 0;
}

static int self_probe(weft_tl_probe_t *probe)
{
    weft_tl_device_t *device = weft_tl_device_add(probe, "");

    if (!device)
        return -ENOMEM;
    device->max_inline = device->max_segment = (uint32_t)weft_ring_max_length(RING);
    return 0;
}

const weft_tl_component_t weft_self_component = {
    .abi = WEFT_TL_ABI,
    .rank = 10,
    .name = "self",
    .wire = "self",
    .purpose = "chosen when a worker sends to itself",
    .probe = self_probe,
    .open = self_open,
};
