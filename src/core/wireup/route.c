/* Pairs the worker's interfaces with the entries of a peer's address, best first. */
#include "core/wireup/route.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "core/ep/lane.h"

typedef struct reasons {
    char text[WEFT_MAX_ERROR];
} reasons_t;

static void add_reason(reasons_t *reasons, const weft_tl_device_t *device, const char *why)
{
    weft_append(reasons->text, sizeof(reasons->text), "%s", reasons->text[0] ? "; " : "");
    weft_device_append_name(reasons->text, sizeof(reasons->text), device);
    weft_append(reasons->text, sizeof(reasons->text), ": %s", why);
}

static void add_text(reasons_t *reasons, const char *text)
{
    if (text)
        weft_append(reasons->text, sizeof(reasons->text), "%s%s", reasons->text[0] ? "; " : "",
                    text);
}

weft_address_t weft_route_address(const weft_route_t *route)
{
    weft_address_t address = {0};

    weft_address_parse(route->address, route->address_length, &address);
    return address;
}

static bool is(weft_bytes_t bytes, const char *text)
{
    return bytes.length == strlen(text) && memcmp(bytes.data, text, bytes.length) == 0;
}

int weft_route_first_reached(weft_tl_iface_t *iface, const weft_address_t *address, size_t entry)
{
    const char *wire = iface->device->component->wire;
    bool offered = false;

    for (; entry < address->count; entry++) {
        const weft_bytes_t *own = &address->entries[entry].address;

        if (!is(address->entries[entry].wire, wire))
            continue;
        if (iface->ops->reach(iface, own->data, own->length) == 0)
            return (int)entry;
        offered = true;
    }
    return offered ? -1 : weft_fail(-1, "the peer does not offer it");
}

/* Adds why each transport that ranks before `rank` does not lead to the peer. */
static void add_better(reasons_t *reasons, const weft_ep_t *ep, const weft_route_t *route,
                       int32_t rank)
{
    const weft_worker_t *worker = ep->worker;
    const weft_devices_t *devices = &worker->context->devices;
    weft_address_t address = weft_route_address(route);

    add_text(reasons, route->detours);
    add_text(reasons, worker->unopened);
    for (size_t i = 0; i < worker->iface_count; i++) {
        weft_tl_iface_t *iface = worker->ifaces[i].tl;

        if (iface->device->component->rank >= rank)
            continue;
        if (weft_route_first_reached(iface, &address, 0) < 0)
            add_reason(reasons, iface->device, weft_last_error());
        else if (route->declined && iface->budget)
            add_reason(reasons, iface->device, iface->budget);
    }
    for (size_t i = 0; i < devices->count; i++) {
        const weft_tl_device_t *device = devices->all[i];

        if (!weft_device_usable(device) && (rank == INT32_MAX || device->component->rank < rank))
            add_reason(reasons, device, device->why);
    }
}

static int no_route(const weft_ep_t *ep, const weft_route_t *route)
{
    weft_address_t address = weft_route_address(route);
    reasons_t reasons = {""};
    char offers[256] = "", releases[WEFT_TL_WHY] = "";

    for (size_t i = 0; i < address.count; i++)
        weft_append(offers, sizeof(offers), "%s%.*s", i ? ", " : "",
                    (int)address.entries[i].wire.length, address.entries[i].wire.data);
    if (!is(address.release, weft_version()))
        weft_append(releases, sizeof(releases), "It runs Weft %.*s, and this process Weft %s. ",
                    (int)address.release.length, address.release.data, weft_version());
    add_better(&reasons, ep, route, INT32_MAX);
    return weft_fail(-EHOSTUNREACH,
                     "no transport reaches %s, which offers %s (set WEFT_TLS so that both sides "
                     "share one). %s%s",
                     ep->peer, offers, releases, reasons.text);
}

int weft_route_find(weft_ep_t *ep, weft_route_t *route)
{
    weft_address_t address = weft_route_address(route);

    for (; route->iface < ep->worker->iface_count; route->iface++, route->entry = 0) {
        weft_tl_iface_t *iface = ep->worker->ifaces[route->iface].tl;
        bool fits = (!route->two_ended || iface->device->caps & WEFT_CAP_PROCESSES) &&
                    !(ep->worker->ifaces[route->iface].spare && route->timed_out);
        int entry = fits ? weft_route_first_reached(iface, &address, route->entry) : -1;

        if (entry >= 0) {
            route->entry = (uint8_t)entry;
            ep->lane.device = iface->device;
            return 0;
        }
    }
    return no_route(ep, route);
}

static bool later_way_scales(const weft_worker_t *worker, const weft_route_t *route)
{
    weft_address_t address = weft_route_address(route);

    for (size_t i = route->iface + 1U; i < worker->iface_count; i++) {
        weft_tl_iface_t *iface = worker->ifaces[i].tl;

        if (iface->device->scales && weft_route_first_reached(iface, &address, 0) >= 0)
            return true;
    }
    return false;
}

int weft_route_connect(weft_ep_t *ep, const weft_route_t *route)
{
    weft_tl_iface_t *iface = ep->worker->ifaces[route->iface].tl;
    weft_bytes_t own = weft_route_address(route).entries[route->entry].address;
    int status;

    if (route->loop) {
        iface = route->loop->tl;
        own = (weft_bytes_t){iface->address, iface->address_length};
    }
    iface->may_decline =
        iface->budget && !route->loop && !route->fixed && later_way_scales(ep->worker, route);
    status = weft_lane_connect(ep, iface, (struct iovec){(void *)own.data, own.length}, route->way);
    iface->may_decline = false;
    return status;
}

int weft_route_next(weft_ep_t *ep, weft_route_t *route, const char *why)
{
    reasons_t reasons = {""};

    route->iface++; /* the peer's other cards are for an open endpoint to find */
    route->entry = 0;
    if (!why && !route->fixed) {
        route->declined = true;
        return weft_route_find(ep, route);
    }
    add_text(&reasons, route->detours);
    add_reason(&reasons, ep->lane.device, why ? why : "it has declined");
    if (route->loop || route->fixed || weft_route_find(ep, route))
        return -EHOSTUNREACH;
    free(route->detours);
    route->detours = strdup(reasons.text);
    return 0;
}

void weft_route_explain(const weft_ep_t *ep, const weft_route_t *route, bool by_peer,
                        char text[WEFT_MAX_ERROR])
{
    reasons_t reasons = {""};

    if (!route->address) {
        snprintf(text, WEFT_MAX_ERROR, "no transport is chosen before the peer's address has come");
        return;
    }
    /* Finding the reasons sets the last error, which the caller may be about to print. */
    text[0] = '\0';
    weft_append(text, WEFT_MAX_ERROR, "%s", weft_last_error());
    add_better(&reasons, ep, route, ep->lane.device->component->rank);
    weft_set_error("%s", text);
    text[0] = '\0';
    weft_device_append_name(text, WEFT_MAX_ERROR, ep->lane.device);
    weft_append(text, WEFT_MAX_ERROR, "%s%s%s",
                by_peer ? " is the transport over which the peer connected"
                        : " is the best transport that reaches the peer",
                reasons.text[0] ? ". " : "", reasons.text);
}
