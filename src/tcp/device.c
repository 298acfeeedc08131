/* Chooses the network interfaces that make up the transport's one device. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "tcp/tcp.h"

typedef struct choice {
    const char *loopback;         /* the name of that interface, if it was chosen */
    char passed[WEFT_TL_WHY / 2]; /* the names of those that were not */
} choice_t;

static void append_once(char *list, size_t size, const char *separator, const char *item)
{
    size_t length = strlen(list), item_length = strlen(item);

    for (const char *at = list; (at = strstr(at, item)); at++)
        if ((at == list || strchr(separator, at[-1])) && strchr(separator, at[item_length]))
            return;
    if (length + strlen(separator) + item_length < size)
        snprintf(list + length, size - length, "%s%s", length ? separator : "", item);
}

static bool wanted(weft_tl_probe_t *probe, const weft_ip_local_t *local)
{
    bool found = !probe->wanted_count;

    for (size_t i = 0; i < probe->wanted_count; i++)
        if (weft_ip_local_is(local, probe->wanted[i]))
            found = probe->matched[i] = true;
    return found;
}

static void choose(weft_tl_probe_t *probe, weft_tcp_device_t *device, choice_t *choice)
{
    uint8_t *at = device->packed, *end = at + sizeof(device->packed);
    weft_ip_t last = weft_ip_zero;

    /* An interface that has no address is still no misspelling. */
    for (const struct ifaddrs *entry = device->offer.locals.entries; entry; entry = entry->ifa_next)
        weft_tl_device_wanted(probe, entry->ifa_name);
    for (size_t i = 0; i < device->offer.locals.count; i++) {
        const weft_ip_local_t *local = &device->offer.locals.all[i];
        bool allowed = wanted(probe, local);

        if (!local->running)
            continue;
        if (!allowed) {
            append_once(choice->passed, sizeof(choice->passed), ", ", local->name);
        } else if (local->standing != WEFT_IP_LOOPBACK) {
            if (device->offer.count < WEFT_MAX_IPS && weft_ip_pack(&at, end, &last, &local->ip))
                device->offer.all[device->offer.count++] = local;
        } else if (!choice->loopback) {
            choice->loopback = local->name;
            device->loopback = local->ip;
        }
    }
    device->packed_length = (uint32_t)(at - device->packed);
}

/* Doubtful addresses are left out, unless they were named or are all there is. */
static void describe(const choice_t *choice, bool named, weft_tcp_device_t *data,
                     weft_tl_device_t *device)
{
    char text[INET6_ADDRSTRLEN];

    for (size_t i = 0; i < data->offer.count; i++) {
        const weft_ip_local_t *local = data->offer.all[i];

        if (!named && local->standing == WEFT_IP_DOUBTFUL &&
            data->offer.all[0]->standing != WEFT_IP_DOUBTFUL)
            break;
        append_once(device->name, sizeof(device->name), ",", local->name);
        append_once(device->detail, sizeof(device->detail), ", ", weft_ip_text(&local->ip, text));
    }
    if (data->offer.count == 0)
        append_once(device->name, sizeof(device->name), ",", choice->loopback);
    append_once(device->detail, sizeof(device->detail), ", ", weft_ip_text(&data->loopback, text));
    device->mbits = data->offer.count ? data->offer.all[0]->megabits : 0;
    device->caps = WEFT_CAP_PROCESSES | (data->offer.count ? WEFT_CAP_HOSTS : 0);
    device->max_inline = WEFT_TCP_INLINE;
    device->max_segment = WEFT_TCP_SEGMENT;
    device->batches = true;
    device->data = data;
}

static int add_device(weft_tl_probe_t *probe, const choice_t *choice, weft_tcp_device_t *data)
{
    weft_tl_device_t *device;

    if (data->offer.count == 0 && !choice->loopback && probe->wanted_count)
        return weft_fail(-ENODEV,
                         "WEFT_NET_DEVICES names no interface that is up and has an IP address "
                         "(these are: %s)",
                         choice->passed[0] ? choice->passed : "none");
    if (data->offer.count == 0 && !choice->loopback)
        return weft_fail(-ENODEV, "no network interface is up (try: ip link set lo up)");
    device = weft_tl_device_add(probe, "");
    if (!device)
        return weft_fail(-ENOMEM, "out of memory");
    describe(choice, probe->wanted_count, data, device);
    return 0;
}

static void free_device(weft_tcp_device_t *data)
{
    weft_ip_locals_free(&data->offer.locals);
    free(data);
}

int weft_tcp_probe(weft_tl_probe_t *probe)
{
    weft_tcp_device_t *data = calloc(1, sizeof(*data));
    choice_t choice = {0};
    int status;

    if (!data || !weft_ip_locals_list(&data->offer.locals)) {
        status = weft_fail_errno("list the network interfaces");
        free(data);
        return status;
    }
    data->loopback = (weft_ip_t){.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    choose(probe, data, &choice);
    status = add_device(probe, &choice, data);
    if (status < 0)
        free_device(data);
    return status;
}

void weft_tcp_release(weft_tl_device_t *device)
{
    if (device->data)
        free_device(device->data);
}
