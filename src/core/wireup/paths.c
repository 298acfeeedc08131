/* Pairs a worker's cards and interfaces with those of a peer, and rests the paths that fail. */
#include "core/wireup/paths.h"

#include <stdlib.h>

#include "core/wireup/peers.h"

/* A rest starts at half a second, and doubles up to so many times. */
enum { FLAP_DOUBLINGS = 7, MISS_DOUBLINGS = 4, UNPROVEN_DOUBLINGS = 10 };

static const uint64_t first_rest = 500000000, flap_memory = 300000000000;

/* Networks are often laid so that only cards with the same number reach each other. */
static int choose_entry(const weft_iface_t *iface, const weft_address_t *address, uint32_t *taken)
{
    int best = -1, best_score = -1;

    for (int entry = 0; (entry = weft_route_first_reached(iface->tl, address, (size_t)entry)) >= 0;
         entry++) {
        int score = *taken >> entry & 1 ? 0 : 1 + (address->entries[entry].rail == iface->rail);

        if (score > best_score) {
            best = entry;
            best_score = score;
        }
    }
    if (best >= 0)
        *taken |= 1U << best;
    return best;
}

/* Several transports may work one card. */
static bool is_listed(const weft_path_t *paths, size_t count, const weft_tl_iface_t *own,
                      const weft_tl_iface_t *iface)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(paths[i].iface->tl->device->name, iface->device->name) == 0)
            return true;
    return iface != own && strcmp(own->device->name, iface->device->name) == 0;
}

static size_t add_ways(weft_iface_t *iface, const weft_address_t *address, int entry,
                       weft_path_t *paths, size_t most)
{
    const weft_bytes_t *own = &address->entries[entry].address;
    const weft_tl_ops_t *ops = iface->tl->ops;
    const char *names[WEFT_MAX_LANES] = {NULL};
    size_t count = ops->ways && ops->connect_by
                       ? ops->ways(iface->tl, own->data, own->length, names, most)
                       : 0;

    count += !count;
    for (size_t i = 0; i < count; i++)
        paths[i] = (weft_path_t){.iface = iface, .way = names[i], .entry = (uint8_t)entry};
    return count;
}

size_t weft_paths_list(weft_ep_t *ep, const weft_tl_iface_t *own, weft_path_t paths[WEFT_MAX_PATHS])
{
    weft_address_t address = weft_route_address(&weft_wireup(ep)->route);
    weft_worker_t *worker = ep->worker;
    uint32_t taken = 0;
    size_t count = 0;

    for (int cards = 1; cards >= 0; cards--) {
        size_t end = count + worker->max_lanes;

        for (size_t i = 0; i < worker->iface_count && count < end; i++) {
            weft_iface_t *iface = &worker->ifaces[i];
            const weft_tl_device_t *device = iface->tl->device;
            int entry;

            if (weft_is_card(device) != cards ||
                !(device->caps & WEFT_CAP_HOSTS || iface->tl->ops->ways) ||
                is_listed(paths, count, own, iface->tl))
                continue;
            entry = choose_entry(iface, &address, &taken);
            if (entry >= 0)
                count += add_ways(iface, &address, entry, paths + count, end - count);
        }
    }
    return count;
}

void weft_paths_need(weft_lanes_t *lanes)
{
    weft_path_t paths[WEFT_MAX_PATHS];
    char error[WEFT_MAX_ERROR];
    size_t count;

    if (lanes->paths)
        return;
    memcpy(error, weft_last_error(), sizeof(error)); /* the caller may be about to print it */
    count = weft_paths_list(lanes->bond.ep, lanes->course.iface, paths);
    weft_set_error("%s", error);
    lanes->paths = malloc((count + !count) * sizeof(*paths));
    if (!lanes->paths)
        return;
    memcpy(lanes->paths, paths, count * sizeof(*paths));
    lanes->count = count;
    lanes->current = lanes->home = weft_path_of(lanes, &lanes->course);
    if (lanes->current)
        lanes->current->proven = true;
}

weft_path_t *weft_path_of(weft_lanes_t *lanes, const weft_course_t *course)
{
    for (size_t i = 0; i < lanes->count; i++) {
        weft_path_t *path = &lanes->paths[i];

        if (path->iface->tl == course->iface &&
            (!path->way || (course->way && strcmp(path->way, course->way) == 0)))
            return path;
    }
    return NULL;
}

void weft_path_rest(weft_path_t *path, bool in_use)
{
    uint8_t *doublings = in_use ? &path->flaps : &path->misses;
    uint8_t most = in_use ? FLAP_DOUBLINGS : path->proven ? MISS_DOUBLINGS : UNPROVEN_DOUBLINGS;
    uint64_t now = weft_now();

    if (now < path->rests_until)
        return; /* its other connections find the same fault */
    if (in_use && now - path->flapped_at > flap_memory)
        path->flaps = 0;
    if (in_use)
        path->flapped_at = now;
    path->rests_until = now + (first_rest << *doublings);
    *doublings += *doublings < most;
}
