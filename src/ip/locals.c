/* Lists this host's IP addresses, in the order in which other hosts should try them. */
#include <arpa/inet.h>
#include <fnmatch.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "ip/ip.h"

enum { EACH = 4 }; /* so many addresses of each interface come before the surplus of any */

/* Interfaces that mostly lead only to a host's own guests, and often have one address on every
 * host. */
static const char *const guest_networks[] = {
    "docker*", "br-????????????", "virbr*",   "lxcbr*", "lxdbr*",        "incusbr*", "podman*",
    "cni*",    "flannel*",        "vboxnet*", "vmnet*", "nodelocaldns*", "kube-*",   NULL,
};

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

static weft_ip_standing_t standing_of(const struct ifaddrs *entry, const weft_ip_local_t *local)
{
    const uint8_t *bytes = local->ip.s6_addr;

    if (weft_ip_is_loopback(&local->ip))
        return WEFT_IP_LOOPBACK;
    for (const char *const *pattern = guest_networks; *pattern; pattern++)
        if (fnmatch(*pattern, local->name, 0) == 0)
            return WEFT_IP_DOUBTFUL;
    if (IN6_IS_ADDR_V4MAPPED(&local->ip) && bytes[12] == 169 && bytes[13] == 254)
        return WEFT_IP_DOUBTFUL;
    /* A dummy device is told by its lack of ARP, which a tunnel lacks too. */
    if (entry->ifa_flags & IFF_LOOPBACK ||
        (entry->ifa_flags & (IFF_NOARP | IFF_POINTOPOINT)) == IFF_NOARP)
        return WEFT_IP_SERVICE;
    return WEFT_IP_ORDINARY;
}

/* Faster interfaces come first, and on each IPv4 before IPv6. */
static int compare(const void *first, const void *second)
{
    const weft_ip_local_t *a = first, *b = second;

    if (a->standing != b->standing)
        return a->standing < b->standing ? -1 : 1;
    if (a->megabits != b->megabits)
        return a->megabits > b->megabits ? -1 : 1;
    if (IN6_IS_ADDR_V4MAPPED(&a->ip) != IN6_IS_ADDR_V4MAPPED(&b->ip))
        return IN6_IS_ADDR_V4MAPPED(&a->ip) ? -1 : 1;
    return a->index < b->index ? -1 : a->index > b->index;
}

/* The addresses of one interface and family follow each other; `*run` counts them. */
static void add(weft_ip_locals_t *locals, const struct ifaddrs *entry, size_t *run)
{
    weft_ip_local_t *local = &locals->all[locals->count];
    const weft_ip_local_t *before = locals->count ? local - 1 : NULL;

    local->name = entry->ifa_name;
    local->ip = weft_ip_of(entry->ifa_addr);
    if (IN6_IS_ADDR_LINKLOCAL(&local->ip))
        return;
    local->mask = weft_ip_of(entry->ifa_netmask);
    local->running = (entry->ifa_flags & (IFF_UP | IFF_RUNNING)) == (IFF_UP | IFF_RUNNING);
    local->standing = standing_of(entry, local);
    local->index = (uint32_t)locals->count++;
    if (!before || strcmp(before->name, local->name) != 0 ||
        IN6_IS_ADDR_V4MAPPED(&before->ip) != IN6_IS_ADDR_V4MAPPED(&local->ip))
        *run = 0;
    local->megabits = *run ? before->megabits : megabits(local->name);
    if (++*run > EACH && local->standing < WEFT_IP_SURPLUS)
        local->standing = WEFT_IP_SURPLUS;
}

bool weft_ip_locals_list(weft_ip_locals_t *locals)
{
    size_t most = 1, run = 0;

    if (getifaddrs(&locals->entries) != 0)
        return false;
    for (const struct ifaddrs *entry = locals->entries; entry; entry = entry->ifa_next)
        most++;
    locals->count = 0;
    locals->all = calloc(most, sizeof(*locals->all));
    if (!locals->all) {
        freeifaddrs(locals->entries);
        return false;
    }
    for (const struct ifaddrs *entry = locals->entries; entry; entry = entry->ifa_next)
        if (entry->ifa_addr && entry->ifa_netmask &&
            (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6))
            add(locals, entry, &run);
    qsort(locals->all, locals->count, sizeof(*locals->all), compare);
    return true;
}

void weft_ip_locals_free(weft_ip_locals_t *locals)
{
    free(locals->all);
    freeifaddrs(locals->entries);
}

bool weft_ip_local_is(const weft_ip_local_t *local, const char *word)
{
    bool v4 = IN6_IS_ADDR_V4MAPPED(&local->ip);
    weft_ip_t named = local->ip;

    return strcmp(word, local->name) == 0 ||
           (inet_pton(v4 ? AF_INET : AF_INET6, word, &named.s6_addr[v4 ? 12 : 0]) > 0 &&
            IN6_ARE_ADDR_EQUAL(&local->ip, &named));
}

/* The kernel prefers the outgoing interface's address, to which the peer may have no route. */
bool weft_ip_local_serves(const weft_ip_local_t *local, const weft_ip_t *to)
{
    return local->standing == WEFT_IP_SERVICE &&
           IN6_IS_ADDR_V4MAPPED(&local->ip) == IN6_IS_ADDR_V4MAPPED(to);
}
