/*
 * A transport that is built outside Weft's tree. It carries a worker's messages to itself, through
 * a ring of copies, so a link is its own other end.
 *
 *   cc -shared -fPIC example.c -o weft_tl_example.so $(pkg-config --cflags --libs weft)
 *   WEFT_MODULE_PATH=$PWD WEFT_TLS=example weft-perf am_lat
 */
#include <errno.h>
#include <stdlib.h>

#include <weft/transport.h>

enum { VERSION = 1, ADDRESS_LENGTH = 9, MAX_SEGMENT = 8192, MAX_DEPTH = 64 };

typedef struct segment {
    uint32_t id, length;
    uint64_t data[MAX_SEGMENT / 8];
} segment_t;

typedef struct iface {
    weft_tl_iface_t tl;
    weft_list_t links;
} iface_t;

typedef struct link {
    weft_tl_link_t tl;
    weft_list_t node;
    weft_task_t ending;
    bool refused, closed;
    uint64_t depth;
    uint64_t freed; /* segments whose handlers have returned */
    segment_t segments[MAX_DEPTH];
} link_t;

static link_t *link_of(weft_tl_link_t *tl)
{
    return weft_container_of(tl, link_t, tl);
}

static iface_t *iface_of(weft_tl_iface_t *tl)
{
    return weft_container_of(tl, iface_t, tl);
}

/* ---- The data path ---- */

static int has_room(weft_tl_link_t *tl)
{
    if (tl->sent - link_of(tl)->freed < link_of(tl)->depth)
        return 0;
    link_of(tl)->refused = true; /* every -EAGAIN is owed a `writable` */
    return -EAGAIN;
}

static int send_pieces(weft_tl_link_t *tl, uint32_t id, const struct iovec *iov, size_t count,
                       size_t length, uint32_t flags)
{
    segment_t *segment = &link_of(tl)->segments[tl->sent % MAX_DEPTH];

    (void)flags;
    if (has_room(tl))
        return -EAGAIN;
    segment->id = id;
    segment->length = (uint32_t)length;
    weft_gather((uint8_t *)segment->data, iov, count);
    tl->sent++;
    return 0;
}

static int send_one(weft_tl_link_t *tl, uint32_t id, const void *data, size_t length,
                    uint32_t flags)
{
    return send_pieces(tl, id, &(struct iovec){(void *)data, length}, 1, length, flags);
}

/* A handler may send, and may close any link. No link is freed before its task runs. */
static int progress(weft_tl_iface_t *tl)
{
    int count = 0;

    weft_list_each (node, &iface_of(tl)->links) {
        link_t *link = weft_container_of(node, link_t, node);

        for (uint64_t end = link->tl.sent; link->freed < end && !link->closed; count++) {
            const segment_t *segment = &link->segments[link->freed % MAX_DEPTH];

            weft_tl_deliver(&link->tl, (uint8_t)segment->id, segment->data, segment->length);
            link->freed++;
        }
        if (link->refused && !link->closed) {
            link->refused = false;
            tl->worker->up->writable(&link->tl);
        }
    }
    return count;
}

/* Nothing arrives while the worker sleeps, so there is no descriptor to arm. */
static int arm(weft_tl_iface_t *tl)
{
    weft_list_each (node, &iface_of(tl)->links) {
        const link_t *link = weft_container_of(node, link_t, node);

        if (link->freed < link->tl.sent || link->refused)
            return -EBUSY;
    }
    return 0;
}

/* ---- Links ---- */

static int reach(weft_tl_iface_t *tl, const void *address, size_t length)
{
    if (length != ADDRESS_LENGTH || memcmp(address, tl->address, length) != 0)
        return weft_fail(-EHOSTUNREACH, "the peer is another worker");
    return 0;
}

static void end_link(weft_task_t *task)
{
    link_t *link = weft_container_of(task, link_t, ending);

    weft_list_remove(&link->node);
    link->tl.iface->worker->up->closed(&link->tl);
    free(link);
}

static int connect_link(weft_tl_iface_t *tl, const void *address, size_t length,
                        weft_tl_link_t **result)
{
    link_t *link = calloc(1, sizeof(*link));

    (void)address, (void)length;
    if (!link)
        return weft_fail(-ENOMEM, "out of memory for a link");
    link->tl = (weft_tl_link_t){.iface = tl, .max_segment = MAX_SEGMENT};
    link->depth = weft_setting_number(tl->worker->env, "WEFT_EXAMPLE_DEPTH");
    weft_task_init(&link->ending, tl->worker->queue, end_link);
    weft_list_append(&iface_of(tl)->links, &link->node);
    *result = &link->tl;
    return 0;
}

static void close_link(weft_tl_link_t *tl, bool linger)
{
    (void)linger;
    link_of(tl)->closed = true;
    weft_task_post(&link_of(tl)->ending);
}

/* ---- The component ---- */

static void destroy(weft_tl_iface_t *tl)
{
    free(iface_of(tl));
}

static const weft_tl_ops_t ops = {
    .size = sizeof(ops),
    .send = send_one,
    .sendv = send_pieces,
    .room = has_room,
    .progress = progress,
    .arm = arm,
    .reach = reach,
    .connect = connect_link,
    .close = close_link,
    .destroy = destroy,
};

static int open_iface(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                      weft_tl_iface_t **result)
{
    iface_t *iface = calloc(1, sizeof(*iface));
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

static int probe(weft_tl_probe_t *context)
{
    weft_tl_device_t *device = weft_tl_device_add(context, "");

    if (!device)
        return -ENOMEM;
    device->max_inline = device->max_segment = MAX_SEGMENT;
    return 0;
}

/* clang-format off */
static const weft_tl_setting_t settings[] = {
    {"WEFT_EXAMPLE_DEPTH", "64", {WEFT_VALUE_COUNT, "1", "64", NULL},
     "The segments that a link of the example transport may hold"},
    {0},
};
/* clang-format on */

const weft_tl_component_t weft_tl_component = {
    .abi = WEFT_TL_ABI,
    .rank = 15,
    .name = "example",
    .wire = "example",
    .purpose = "chosen when a worker sends to itself, and `self` is excluded",
    .probe = probe,
    .open = open_iface,
    .settings = {settings},
};
