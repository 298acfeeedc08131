/* A port's state, its choice of GID, and the path from it to a peer. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "ib/ib.h"

enum { MAX_GIDS = 256, HOP_LIMIT = 255, NO_RANK = 99 };

/* DSCP 26 with congestion marks allowed: what lossless RoCE fabrics protect by convention. */
enum { USUAL_TRAFFIC_CLASS = 106 };

const char *weft_ib_kind_name(uint8_t kind)
{
    static const char *const names[] = {"InfiniBand", "RoCE v1", "RoCE v2 over IPv4",
                                        "RoCE v2 over IPv6"};

    return kind < sizeof(names) / sizeof(names[0]) ? names[kind] : "an unknown link";
}

static int query(const weft_ib_port_t *port, struct ibv_port_attr *attr)
{
    errno = ibv_query_port(port->card->verbs, port->number, attr);
    if (errno)
        return weft_ib_fail(port->card, "query a port");
    if (attr->state != IBV_PORT_ACTIVE)
        return weft_fail(-ENETDOWN, "%s:%u is %s (check its cable, switch and subnet manager)",
                         port->card->name, port->number,
                         attr->state == IBV_PORT_DOWN ? "down" : "not active");
    return 0;
}

int weft_ib_port_check(const weft_ib_port_t *port)
{
    struct ibv_port_attr attr;

    return query(port, &attr);
}

static struct in6_addr as_ip(const union ibv_gid *gid)
{
    struct in6_addr ip;

    memcpy(&ip, gid->raw, sizeof(ip));
    return ip;
}

static weft_ib_kind_t kind_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr ip = as_ip(&entry->gid);

    if (entry->gid_type == IBV_GID_TYPE_ROCE_V2)
        return IN6_IS_ADDR_V4MAPPED(&ip) ? WEFT_IB_ROCE_V2_IPV4 : WEFT_IB_ROCE_V2_IPV6;
    return entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? WEFT_IB_ROCE_V1 : WEFT_IB_INFINIBAND;
}

/* Lower is better: the GIDs that cross more routers come first. */
static int rank_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr ip = as_ip(&entry->gid);

    switch (kind_of(entry)) {
    case WEFT_IB_ROCE_V2_IPV6:
        return IN6_IS_ADDR_LINKLOCAL(&ip) ? 2 : 1;
    case WEFT_IB_ROCE_V1:
        return 3;
    default:
        return 0;
    }
}

static int choose_gid(weft_ib_port_t *port, int table_length)
{
    uint64_t wanted = weft_setting_number(port->card->env, "WEFT_IB_GID_INDEX");
    union ibv_gid given = port->place.gid;
    int best = NO_RANK;

    for (uint32_t i = 0; i < (uint32_t)table_length && i < MAX_GIDS && best > 0; i++) {
        struct ibv_gid_entry entry;

        if ((wanted != WEFT_AUTO && i != wanted) ||
            ibv_query_gid_ex(port->card->verbs, port->number, i, &entry, 0) ||
            (port->gid_given && memcmp(&entry.gid, &given, sizeof(given)) != 0) ||
            rank_of(&entry) >= best)
            continue;
        best = rank_of(&entry);
        port->gid_index = (uint8_t)i;
        port->place.gid = entry.gid;
        port->place.kind = (uint8_t)kind_of(&entry);
    }
    if (best < NO_RANK)
        return 0;
    if (wanted != WEFT_AUTO)
        return weft_fail(-EADDRNOTAVAIL,
                         "%s:%u has no suitable GID at WEFT_IB_GID_INDEX=%u "
                         "(ibv_devinfo -v lists them)",
                         port->card->name, port->number, (unsigned)wanted);
    return weft_fail(-EADDRNOTAVAIL, "%s:%u has no suitable GID (give its interface an address)",
                     port->card->name, port->number);
}

static uint8_t choose_traffic_class(const weft_ib_port_t *port)
{
    static const char prefix[] = "Global tclass=";
    uint64_t wanted = weft_setting_number(port->card->env, "WEFT_IB_TRAFFIC_CLASS");
    char name[32], line[64];

    if (wanted != WEFT_AUTO)
        return (uint8_t)wanted;
    if (port->place.kind != WEFT_IB_ROCE_V2_IPV4 && port->place.kind != WEFT_IB_ROCE_V2_IPV6)
        return 0;
    /* NVIDIA's own driver has this file, where an administrator sets the port's class. */
    snprintf(name, sizeof(name), "tc/%u/traffic_class", port->number);
    weft_ib_read_sysfs(port->card, name, line, sizeof(line));
    if (strncmp(line, prefix, sizeof(prefix) - 1) != 0)
        return USUAL_TRAFFIC_CLASS;
    return (uint8_t)strtoul(line + sizeof(prefix) - 1, NULL, 10);
}

static uint64_t megabits(const struct ibv_port_attr *attr)
{
    /* Both fields are one bit of a mask, and these are the meanings of the bits. */
    static const uint32_t lanes[] = {1, 4, 8, 12, 2};
    static const uint32_t per_lane[] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};

    if (!(attr->active_width & 0x1f) || !attr->active_speed)
        return 0;
    return (uint64_t)lanes[__builtin_ctz(attr->active_width)] *
           per_lane[__builtin_ctz(attr->active_speed)];
}

int weft_ib_port_refresh(weft_ib_port_t *port)
{
    struct ibv_port_attr attr;
    int status = query(port, &attr);

    if (status)
        return status;
    port->place.lid = attr.lid;
    port->place.mtu = (uint8_t)attr.active_mtu;
    port->mbits = megabits(&attr);
    port->max_message = attr.max_msg_sz;
    port->needs_grh =
        attr.link_layer == IBV_LINK_LAYER_ETHERNET || attr.flags & IBV_QPF_GRH_REQUIRED;
    status = choose_gid(port, attr.gid_tbl_len);
    if (status)
        return status;
    port->traffic_class = choose_traffic_class(port);
    return weft_ib_partition_choose(port, attr.pkey_tbl_len);
}

bool weft_ib_port_has_gid(const weft_ib_port_t *port)
{
    struct ibv_gid_entry entry;

    return ibv_query_gid_ex(port->card->verbs, port->number, port->gid_index, &entry, 0) == 0 &&
           memcmp(&entry.gid, &port->place.gid, sizeof(entry.gid)) == 0;
}

int weft_ib_reach(const weft_ib_port_t *port, const weft_ib_place_t *peer)
{
    if (peer->kind != port->place.kind)
        return weft_fail(-EHOSTUNREACH, "the peer is on %s, and this port on %s",
                         weft_ib_kind_name(peer->kind), weft_ib_kind_name(port->place.kind));
    if (peer->kind == WEFT_IB_INFINIBAND &&
        peer->gid.global.subnet_prefix != port->place.gid.global.subnet_prefix)
        return weft_fail(-EHOSTUNREACH, "the peer is on another InfiniBand subnet");
    return weft_ib_partition_check(port->place.pkey, peer->pkey);
}

struct ibv_ah_attr weft_ib_path(const weft_ib_port_t *port, const weft_ib_place_t *peer)
{
    const weft_env_t *env = port->card->env;

    return (struct ibv_ah_attr){
        .grh = {.dgid = peer->gid,
                .sgid_index = port->gid_index,
                .hop_limit = HOP_LIMIT,
                .traffic_class = port->traffic_class},
        .dlid = peer->lid,
        .sl = (uint8_t)weft_setting_number(env, "WEFT_IB_SL"),
        .is_global = port->needs_grh,
        .port_num = port->number,
    };
}

int weft_ib_fail_path(const weft_ib_port_t *port, const weft_ib_place_t *peer, const char *what)
{
    bool ipv4 = peer->kind == WEFT_IB_ROCE_V2_IPV4, silent = errno == ETIMEDOUT;
    char ip[INET6_ADDRSTRLEN] = "";

    if (peer->kind == WEFT_IB_INFINIBAND ||
        (!silent && errno != EHOSTUNREACH && errno != ENETUNREACH))
        return weft_ib_fail(port->card, what);
    inet_ntop(ipv4 ? AF_INET : AF_INET6, &peer->gid.raw[ipv4 ? 12 : 0], ip, sizeof(ip));
    return weft_fail(-EHOSTUNREACH,
                     "%s:%u does not reach %s: %s (try ping from this port's interface, or choose "
                     "another with WEFT_NET_DEVICES)",
                     port->card->name, port->number, ip,
                     silent ? "no neighbour answers for that address" : "there is no route");
}
