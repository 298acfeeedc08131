/* Chooses the network interfaces that make up the transport's one device. */
#include <arpa/inet.h>
#include <errno.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tcp/tcp.h"

/* Interfaces that lead only to a host's own guests, and often have one address on every host. */
static const char *const guest_networks[] = {
    "docker*", "br-????????????", "virbr*",   "lxcbr*", "lxdbr*",        "incusbr*", "podman*",
    "cni*",    "flannel*",        "vboxnet*", "vmnet*", "nodelocaldns*", "kube-*",   NULL,
};

typedef struct candidate {
    const char *name;
    weft_tcp_ip_t ip, mask;
    uint64_t rank; /* higher is better */
} candidate_t;

/* The best addresses so far, best first. */
typedef struct choice {
    size_t count;
    candidate_t best[WEFT_TCP_IPS + 1];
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

static uint32_t megabits(const char *name)
{
    struct ethtool_cmd command = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (void *)&command};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    uint32_t speed = 0;

    if (fd < 0)
        return 0;
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    /* ethtool_cmd_speed() would shift into the sign bit of an int. */
    if (ioctl(fd, SIOCETHTOOL, &request) == 0)
        speed = (uint32_t)command.speed_hi << 16 | command.speed;
    close(fd);
    return speed == (uint32_t)SPEED_UNKNOWN ? 0 : speed;
}

static bool wanted_by_address(weft_tl_probe_t *probe, const weft_tcp_ip_t *ip)
{
    bool v4 = IN6_IS_ADDR_V4MAPPED(ip), found = false;

    for (size_t i = 0; i < probe->wanted_count; i++) {
        weft_tcp_ip_t named = *ip;

        if (inet_pton(v4 ? AF_INET : AF_INET6, probe->wanted[i], &named.s6_addr[v4 ? 12 : 0]) > 0 &&
            IN6_ARE_ADDR_EQUAL(ip, &named))
            found = probe->matched[i] = true;
    }
    return found;
}

static bool sensible(const char *name, const weft_tcp_ip_t *ip)
{
    for (const char *const *pattern = guest_networks; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return false;
    return !(IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 169 && ip->s6_addr[13] == 254);
}

/* Faster interfaces come first, and on each IPv4 before IPv6. */
static void add_candidate(choice_t *choice, const struct ifaddrs *entry, const weft_tcp_ip_t *ip)
{
    candidate_t added = {
        .name = entry->ifa_name,
        .ip = *ip,
        .mask = weft_tcp_ip_of(entry->ifa_netmask),
        .rank = 2 * (uint64_t)megabits(entry->ifa_name) + IN6_IS_ADDR_V4MAPPED(ip),
    };
    size_t at = choice->count;

    for (; at > 0 && choice->best[at - 1].rank < added.rank; at--)
        choice->best[at] = choice->best[at - 1];
    choice->best[at] = added;
    if (choice->count < WEFT_TCP_IPS)
        choice->count++;
}

static void consider(weft_tl_probe_t *probe, const struct ifaddrs *entry, weft_tcp_device_t *device,
                     choice_t *choice)
{
    bool allowed = weft_tl_device_wanted(probe, entry->ifa_name);
    int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : AF_UNSPEC;
    weft_tcp_ip_t ip;

    if (family != AF_INET && family != AF_INET6)
        return;
    ip = weft_tcp_ip_of(entry->ifa_addr);
    if (probe->wanted_count)
        allowed |= wanted_by_address(probe, &ip);
    else
        allowed = weft_tcp_ip_is_loopback(&ip) ||
                  (!(entry->ifa_flags & IFF_LOOPBACK) && sensible(entry->ifa_name, &ip));
    /* A link-local address means nothing to a peer without the name of its own interface. */
    if (IN6_IS_ADDR_LINKLOCAL(&ip))
        return;
    if (device->local_count < WEFT_TCP_LOCALS)
        device->locals[device->local_count++] = ip;
    if (!(entry->ifa_flags & IFF_UP) || !(entry->ifa_flags & IFF_RUNNING))
        return;
    if (!allowed) {
        append_once(choice->passed, sizeof(choice->passed), ", ", entry->ifa_name);
    } else if (!weft_tcp_ip_is_loopback(&ip)) {
        add_candidate(choice, entry, &ip);
    } else if (!choice->loopback) {
        choice->loopback = entry->ifa_name;
        device->loopback = ip;
    }
}

static void describe(const choice_t *choice, weft_tcp_device_t *data, weft_tl_device_t *device)
{
    char text[INET6_ADDRSTRLEN];

    for (size_t i = 0; i < choice->count; i++) {
        const candidate_t *candidate = &choice->best[i];

        data->ips[data->count] = candidate->ip;
        data->masks[data->count++] = candidate->mask;
        append_once(device->name, sizeof(device->name), ",", candidate->name);
        append_once(device->detail, sizeof(device->detail), ", ",
                    weft_tcp_ip_text(&candidate->ip, text));
    }
    if (choice->count == 0)
        append_once(device->name, sizeof(device->name), ",", choice->loopback);
    append_once(device->detail, sizeof(device->detail), ", ",
                weft_tcp_ip_text(&data->loopback, text));
    device->mbits = choice->count ? choice->best[0].rank / 2 : 0;
    device->caps = WEFT_CAP_PROCESSES | (choice->count ? WEFT_CAP_HOSTS : 0);
    device->max_inline = WEFT_TCP_INLINE;
    device->max_segment = WEFT_TCP_SEGMENT;
    device->data = data;
}

static int add_device(weft_tl_probe_t *probe, const choice_t *choice, weft_tcp_device_t *data)
{
    weft_tl_device_t *device;

    if (choice->count == 0 && !choice->loopback && probe->wanted_count)
        return weft_fail(-ENODEV,
                         "WEFT_NET_DEVICES names no interface that is up and has an IP address "
                         "(these are: %s)",
                         choice->passed[0] ? choice->passed : "none");
    if (choice->count == 0 && !choice->loopback)
        return weft_fail(-ENODEV, "no network interface is up (try: ip link set lo up)");
    device = weft_tl_device_add(probe, "");
    if (!device)
        return weft_fail(-ENOMEM, "out of memory");
    describe(choice, data, device);
    return 0;
}

int weft_tcp_probe(weft_tl_probe_t *probe)
{
    weft_tcp_device_t *data;
    struct ifaddrs *entries;
    choice_t choice = {0};
    int status;

    if (getifaddrs(&entries) != 0)
        return weft_fail_errno("list the network interfaces");
    data = calloc(1, sizeof(*data));
    if (!data) {
        freeifaddrs(entries);
        return weft_fail(-ENOMEM, "out of memory");
    }
    data->loopback = (weft_tcp_ip_t){.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        consider(probe, entry, data, &choice);
    status = add_device(probe, &choice, data);
    if (status < 0)
        free(data);
    freeifaddrs(entries);
    return status;
}
