/* Lists the ports of the host's cards as devices, within WEFT_NET_DEVICES. */
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "ib/ib.h"

typedef struct search {
    weft_tl_probe_t *probe;
    int (*adopt)(weft_tl_device_t *device);
    weft_ib_binding_t *bindings; /* one for each entry of WEFT_NET_DEVICES */
} search_t;

static bool wanted(search_t *search, const char *name, weft_ib_port_t *port)
{
    weft_tl_probe_t *probe = search->probe;
    bool found = probe->wanted_count == 0;

    found |= weft_tl_device_wanted(probe, name);
    found |= weft_tl_device_wanted(probe, port->card->name);
    for (size_t i = 0; i < probe->wanted_count; i++) {
        const weft_ib_binding_t *binding = &search->bindings[i];

        if (binding->port != port->number || strcmp(binding->card, port->card->name) != 0)
            continue;
        if (!port->gid_given)
            port->place.gid = binding->gid;
        found = probe->matched[i] = port->gid_given = true;
    }
    return found;
}

static void describe(weft_tl_device_t *device, const weft_ib_port_t *port)
{
    weft_ib_card_t *card = port->card;
    char gid[INET6_ADDRSTRLEN] = "", extra[32] = "";

    inet_ntop(AF_INET6, port->place.gid.raw, gid, sizeof(gid));
    if (port->place.pkey != UINT16_MAX)
        snprintf(extra, sizeof(extra), ", partition 0x%04x", port->place.pkey);
    else if (port->traffic_class)
        snprintf(extra, sizeof(extra), ", traffic class %u", port->traffic_class);
    snprintf(device->detail, sizeof(device->detail), "%s, %u Gb/s, MTU %u, GID %u (%s)%s",
             weft_ib_kind_name(port->place.kind), (unsigned)(port->mbits / 1000),
             128U << port->place.mtu, port->gid_index, gid, extra);
    /* RoCE is routed, so nothing tells two such networks apart. */
    device->network = port->place.kind == WEFT_IB_INFINIBAND
                          ? be64toh(port->place.gid.global.subnet_prefix)
                          : port->place.kind;
    device->mbits = port->mbits;
    device->max_keyed = port->max_message;
    device->caps = WEFT_CAP_PROCESSES | WEFT_CAP_HOSTS | WEFT_CAP_ZCOPY | WEFT_CAP_EVENTS;
    device->memory = &card->memory;
    device->verbs_context = card->verbs;
    device->verbs_pd = card->pd;
}

static int add_port(search_t *search, weft_ib_card_t *card, uint8_t number)
{
    char name[IBV_SYSFS_NAME_MAX + 8];
    weft_tl_device_t *device;
    weft_ib_port_t *port;
    int status;

    snprintf(name, sizeof(name), "%s:%u", card->name, number);
    device = weft_tl_device_add(search->probe, name);
    if (!device)
        return -ENOMEM;
    device->data = port = calloc(1, sizeof(*port));
    if (!port) {
        status = weft_fail(-ENOMEM, "out of memory for a port");
    } else {
        *port = (weft_ib_port_t){.card = card, .number = number};
        status = wanted(search, name, port) ? weft_ib_port_refresh(port)
                                            : weft_fail(-ENODEV, "WEFT_NET_DEVICES leaves it out");
    }
    if (!status) {
        weft_ib_read_sysfs(card, "device/local_cpulist", device->cpus, sizeof(device->cpus));
        describe(device, port);
        status = search->adopt(device);
    }
    if (status)
        snprintf(device->why, sizeof(device->why), "%s", weft_last_error());
    return 0;
}

static int add_card(search_t *search, struct ibv_device *verbs)
{
    weft_ib_card_t *card = NULL;
    weft_tl_device_t *device;
    int status = verbs->transport_type == IBV_TRANSPORT_IB
                     ? weft_ib_card_get(search->probe->env, verbs, &card)
                     : weft_fail(-ENODEV, "it is neither InfiniBand nor RoCE");

    if (status) {
        weft_tl_device_wanted(search->probe, ibv_get_device_name(verbs));
        device = weft_tl_device_add(search->probe, ibv_get_device_name(verbs));
        if (device)
            snprintf(device->why, sizeof(device->why), "%s", weft_last_error());
        return device ? 0 : -ENOMEM;
    }
    for (unsigned number = 1; number <= card->attr.phys_port_cnt && !status; number++)
        status = add_port(search, card, (uint8_t)number);
    return status;
}

int weft_ib_probe(weft_tl_probe_t *probe, int (*adopt)(weft_tl_device_t *device))
{
    search_t search = {probe, adopt, calloc(probe->wanted_count + 1, sizeof(weft_ib_binding_t))};
    int count = 0, status = 0;
    struct ibv_device **cards = ibv_get_device_list(&count);

    if (!search.bindings)
        status = weft_fail(-ENOMEM, "out of memory for the device table");
    else if (!cards || count == 0)
        status = weft_fail(-ENODEV, "libibverbs finds no RDMA device (see ibv_devices; "
                                    "softmlx5 provides a modelled one)");
    for (size_t i = 0; i < probe->wanted_count && !status; i++)
        search.bindings[i] = weft_ib_resolve(probe->wanted[i]);
    for (int i = 0; i < count && !status; i++)
        status = add_card(&search, cards[i]);
    if (cards)
        ibv_free_device_list(cards);
    free(search.bindings);
    return status;
}

void weft_ib_release(weft_tl_device_t *device)
{
    free(device->data);
}
