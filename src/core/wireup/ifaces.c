/* Chooses and opens a worker's interfaces. */
#include "core/wireup/ifaces.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/text.h"
#include "core/mem/cache.h"
#include "core/wireup/address.h"

enum { MAX_NETWORKS = 4 }; /* for one wire protocol, so that the address has room for the rest */

static const char fewer[] = "name fewer devices in WEFT_NET_DEVICES";
static const char mend[] = "mend the component (see weft/transport.h)";

/* Says whether `a` is to be tried before `b`, which comes first in the table. */
static bool better(weft_worker_t *worker, const weft_tl_device_t *a, const weft_tl_device_t *b)
{
    uint32_t a_distance, b_distance;

    if (a->component != b->component)
        return false;
    if (strcmp(a->cpus, b->cpus) == 0)
        return a->mbits > b->mbits;
    a_distance = weft_topology_distance(worker->tl.env, worker->tl.cpu, a->cpus);
    b_distance = weft_topology_distance(worker->tl.env, worker->tl.cpu, b->cpus);
    return a_distance != b_distance ? a_distance < b_distance : a->mbits > b->mbits;
}

static size_t order_devices(weft_worker_t *worker, const weft_tl_device_t **order)
{
    const weft_devices_t *devices = &worker->context->devices;
    size_t count = 0;

    for (size_t i = 0; i < devices->count; i++) {
        size_t place = count;

        if (!weft_device_usable(devices->all[i]))
            continue;
        for (; place > 0 && better(worker, devices->all[i], order[place - 1]); place--)
            order[place] = order[place - 1];
        order[place] = devices->all[i];
        count++;
    }
    return count;
}

static bool covered(const weft_worker_t *worker, const weft_tl_device_t *device)
{
    size_t networks = 0;

    for (size_t i = 0; i < worker->iface_count; i++) {
        const weft_tl_device_t *open = worker->ifaces[i].tl->device;

        if (strcmp(open->component->wire, device->component->wire) == 0 &&
            (open->network == device->network || ++networks == MAX_NETWORKS))
            return true;
    }
    return false;
}

/* What is missing from an interface, which may come from a module of anyone's; or NULL. */
static const char *flaw_of(const weft_worker_t *worker, const weft_tl_device_t *device,
                           const weft_tl_iface_t *iface)
{
    const weft_tl_ops_t *ops = iface->ops;

    if (!ops->send || !ops->sendv || !ops->room || !ops->progress || !ops->arm || !ops->reach ||
        !ops->connect || !ops->close)
        return "one of the operations that every transport needs";
    if (device->caps & WEFT_CAP_ZCOPY && (!ops->send_zcopy || !device->memory))
        return "`send_zcopy` or `memory`, which WEFT_CAP_ZCOPY needs";
    if (device->caps & WEFT_CAP_RMA && (!ops->attach || !ops->put || !ops->get || !device->memory))
        return "`attach`, `put`, `get` or `memory`, which WEFT_CAP_RMA needs";
    if (!ops->reserve != !ops->commit)
        return "one of `reserve` and `commit`";
    if (device->atomics && !ops->atomic)
        return "`atomic`, which a device with `atomics` needs";
    if (device->max_segment < WEFT_TL_MIN_SEGMENT || device->max_segment > WEFT_TL_MAX_SEGMENT)
        return "a `max_segment` from WEFT_TL_MIN_SEGMENT to WEFT_TL_MAX_SEGMENT";
    if (iface->worker != &worker->tl || iface->device != device)
        return "its `worker` or its `device`";
    if (iface->address_length > WEFT_TL_MAX_ADDRESS)
        return "an address within WEFT_TL_MAX_ADDRESS";
    return NULL;
}

static int open_iface(weft_worker_t *worker, const weft_tl_device_t *device,
                      weft_tl_iface_t **iface)
{
    const weft_tl_ops_t *ops;
    const char *flaw;
    int status;

    if (worker->iface_count == WEFT_MAX_IFACES)
        return weft_fail(-E2BIG, "a worker has at most %d interfaces: %s", WEFT_MAX_IFACES, fewer);
    status = device->component->open(&worker->tl, device, iface);
    if (status == -ENOMEM && weft_cache_shrink(worker->context, SIZE_MAX))
        status = device->component->open(&worker->tl, device, iface);
    if (status)
        return status;
    ops = (*iface)->ops;
    if (!ops || ops->size != sizeof(*ops) || !ops->destroy)
        return weft_fail(-ENOEXEC, "its operations lack their `size` or `destroy`: %s", mend);
    flaw = flaw_of(worker, device, *iface);
    if (!flaw)
        return 0;
    ops->destroy(*iface);
    return weft_fail(-ENOEXEC, "it lacks %s: %s", flaw, mend);
}

static uint8_t rail_of(const weft_worker_t *worker, const weft_tl_device_t *device)
{
    uint8_t rail = 0;

    for (weft_tl_device_t *const *at = worker->context->devices.all; *at != device; at++)
        rail += (*at)->component == device->component;
    return rail;
}

static int open_and_publish(weft_worker_t *worker, const weft_tl_device_t *device)
{
    weft_iface_t iface = {.rail = rail_of(worker, device), .spare = worker->tl.spare};
    int status = open_iface(worker, device, &iface.tl);

    if (status)
        return status;
    if (!weft_address_add(&worker->address, iface.tl, iface.rail)) {
        iface.tl->ops->destroy(iface.tl);
        return weft_fail(-E2BIG, "the worker's address is full: %s", fewer);
    }
    worker->ifaces[worker->iface_count++] = iface;
    return 0;
}

/* A card is worth a further lane unless another transport has it, or there are enough. */
static bool is_spare(const weft_worker_t *worker, const weft_tl_device_t *device)
{
    size_t cards = 0;

    for (size_t i = 0; i < worker->iface_count; i++) {
        const weft_tl_device_t *open = worker->ifaces[i].tl->device;

        if (strcmp(open->name, device->name) == 0)
            return false;
        cards += strcmp(open->component->wire, device->component->wire) == 0;
    }
    return device->caps & WEFT_CAP_HOSTS && cards && cards < worker->max_lanes;
}

/* They come last, so that they take only the memory, and the room in the address, that is left. */
static void open_spares(weft_worker_t *worker, const weft_tl_device_t *const *order, size_t count)
{
    worker->tl.spare = true;
    for (size_t i = 0; i < count; i++)
        if (is_spare(worker, order[i]) && open_and_publish(worker, order[i]))
            weft_log(WEFT_LOG_INFO, "%s is no lane: %s", order[i]->name, weft_last_error());
    worker->tl.spare = false;
}

int weft_ifaces_open(weft_worker_t *worker)
{
    const weft_tl_device_t **order = calloc(worker->context->devices.count, sizeof(void *));
    char failures[WEFT_MAX_ERROR] = "";
    int failure = 0;
    size_t count;

    if (!order)
        return weft_fail(-ENOMEM, "out of memory for a worker");
    weft_address_start(&worker->address, worker->tl.id, weft_host(worker->tl.env));
    count = order_devices(worker, order);
    for (size_t i = 0; i < count; i++) {
        int status = covered(worker, order[i]) ? 0 : open_and_publish(worker, order[i]);

        if (status) {
            weft_append(failures, sizeof(failures), "%s", failure ? "; " : "");
            weft_device_append_name(failures, sizeof(failures), order[i]);
            weft_append(failures, sizeof(failures), " did not open (%s)", weft_last_error());
            failure = status;
        }
    }
    open_spares(worker, order, count);
    free(order);
    if (!failure)
        return 0;
    if (worker->iface_count == 0)
        return weft_fail(failure, "%s", failures);
    weft_log(WEFT_LOG_WARN, "a worker goes on with fewer transports: %s", failures);
    worker->unopened = strdup(failures);
    return 0;
}

int weft_worker_join(const weft_worker_t *worker, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};

    if (worker->fd < 0 || fd < 0 || epoll_ctl(worker->fd, EPOLL_CTL_ADD, fd, &event) == 0)
        return 0;
    return weft_fail_errno("add to a worker's descriptor");
}

int weft_iface_on(weft_worker_t *worker, const weft_tl_device_t *device, weft_iface_t **iface)
{
    weft_tl_iface_t *opened;
    int status;

    for (*iface = worker->ifaces; *iface < worker->ifaces + worker->iface_count; ++*iface)
        if ((*iface)->tl->device == device)
            return 0;
    status = open_iface(worker, device, &opened);
    if (status)
        return status;
    status = weft_worker_join(worker, opened->fd);
    if (status)
        opened->ops->destroy(opened);
    else
        worker->ifaces[worker->iface_count++].tl = opened;
    return status;
}

void weft_ifaces_close(weft_worker_t *worker)
{
    while (worker->iface_count) {
        weft_tl_iface_t *iface = worker->ifaces[--worker->iface_count].tl;

        iface->ops->destroy(iface);
    }
    free(worker->unopened);
}
