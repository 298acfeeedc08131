/* Chooses and opens a worker's interfaces, and keeps the list of those to poll. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "core/cache.h"
#include "core/worker.h"

enum { MAX_NETWORKS = 4 }; /* for one wire protocol, so that the address has room for the rest */

/* The size of the first release's operations. A later one must be checked against `size`. */
enum { FIRST_OPS = offsetof(weft_tl_ops_t, qp_state) + sizeof(void (*)(void)) };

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

    for (size_t i = 0; i < worker->slot_count; i++) {
        const weft_tl_device_t *open = worker->slots[i].iface->device;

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
    if (device->atomics && !ops->atomic)
        return "`atomic`, which a device with `atomics` needs";
    if (device->max_segment < WEFT_TL_MIN_SEGMENT)
        return "segments of WEFT_TL_MIN_SEGMENT bytes";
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

    if (worker->slot_count == WEFT_MAX_SLOTS)
        return weft_fail(-E2BIG, "a worker has at most %d interfaces: %s", WEFT_MAX_SLOTS, fewer);
    status = device->component->open(&worker->tl, device, iface);
    if (status == -ENOMEM && weft_cache_shrink(worker->context, SIZE_MAX))
        status = device->component->open(&worker->tl, device, iface);
    if (status)
        return status;
    ops = (*iface)->ops;
    if (!ops || ops->size < FIRST_OPS || !ops->destroy)
        return weft_fail(-ENOEXEC, "its operations lack their `size` or `destroy`: %s", mend);
    flaw = flaw_of(worker, device, *iface);
    if (!flaw)
        return 0;
    ops->destroy(*iface);
    return weft_fail(-ENOEXEC, "it lacks %s: %s", flaw, mend);
}

static int open_slot(weft_worker_t *worker, const weft_tl_device_t *device)
{
    weft_tl_iface_t *iface;
    int status = open_iface(worker, device, &iface);

    if (status)
        return status;
    if (!weft_address_add(&worker->address, iface)) {
        iface->ops->destroy(iface);
        return weft_fail(-E2BIG, "the worker's address is full: %s", fewer);
    }
    worker->slots[worker->slot_count++].iface = iface;
    return 0;
}

int weft_slots_open(weft_worker_t *worker)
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
        int status = covered(worker, order[i]) ? 0 : open_slot(worker, order[i]);

        if (status) {
            weft_append(failures, sizeof(failures), "%s", failure ? "; " : "");
            weft_device_append_name(failures, sizeof(failures), order[i]);
            weft_append(failures, sizeof(failures), " did not open (%s)", weft_last_error());
            failure = status;
        }
    }
    free(order);
    if (!failure)
        return 0;
    if (worker->slot_count == 0)
        return weft_fail(failure, "%s", failures);
    weft_log(WEFT_LOG_WARN, "a worker goes on with fewer transports: %s", failures);
    worker->unopened = strdup(failures);
    return 0;
}

int weft_slot_for(weft_worker_t *worker, const weft_tl_device_t *device, weft_slot_t **slot)
{
    weft_tl_iface_t *iface;
    int status;

    for (*slot = worker->slots; *slot < worker->slots + worker->slot_count; ++*slot)
        if ((*slot)->iface->device == device)
            return 0;
    status = open_iface(worker, device, &iface);
    if (status)
        return status;
    status = weft_worker_join(worker, iface->fd);
    if (status)
        iface->ops->destroy(iface);
    else
        worker->slots[worker->slot_count++].iface = iface;
    return status;
}

void weft_slots_close(weft_worker_t *worker)
{
    while (worker->slot_count) {
        weft_tl_iface_t *iface = worker->slots[--worker->slot_count].iface;

        iface->ops->destroy(iface);
    }
    free(worker->unopened);
}

void weft_slot_count_link(weft_worker_t *worker, weft_tl_iface_t *iface, int change)
{
    worker->poller_count = 0;
    for (size_t i = 0; i < worker->slot_count; i++) {
        weft_slot_t *slot = &worker->slots[i];

        if (slot->iface == iface)
            slot->links += (size_t)change;
        if (slot->links)
            worker->pollers[worker->poller_count++] =
                (weft_poller_t){slot->iface->ops->progress, slot->iface};
    }
}
