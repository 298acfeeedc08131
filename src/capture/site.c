/* Finds the interface that has an address, and reads a list of endpoints. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/if_vlan.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "capture/backend.h"

static in_addr_t ipv4_of(const struct sockaddr *address)
{
    return ((const struct sockaddr_in *)(const void *)address)->sin_addr.s_addr;
}

/* A loopback interface has all of its network. */
static bool has_address(const struct ifaddrs *entry, struct in_addr address)
{
    in_addr_t difference;

    if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET)
        return false;
    difference = ipv4_of(entry->ifa_addr) ^ address.s_addr;
    if ((entry->ifa_flags & IFF_LOOPBACK) && entry->ifa_netmask)
        difference &= ipv4_of(entry->ifa_netmask);
    return !difference;
}

/* Leaves `name` empty if no interface has the address. */
static int find_interface(struct in_addr address, char name[IF_NAMESIZE])
{
    struct ifaddrs *all;

    name[0] = '\0';
    if (getifaddrs(&all))
        return weft_fail_errno("list the network interfaces");
    for (const struct ifaddrs *entry = all; entry && !name[0]; entry = entry->ifa_next)
        if (has_address(entry, address)) /* an alias is NAME:LABEL */
            snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"),
                     entry->ifa_name);
    freeifaddrs(all);
    return 0;
}

static int ask_interface(weft_site_t *site, int fd)
{
    struct vlan_ioctl_args vlan = {.cmd = GET_VLAN_VID_CMD};
    struct ifreq request = {0};
    char path[64];

    memcpy(request.ifr_name, site->name, IF_NAMESIZE);
    if (ioctl(fd, SIOCGIFINDEX, &request))
        return weft_fail_errno("read the interface's index");
    site->index = request.ifr_ifindex;
    if (ioctl(fd, SIOCGIFMTU, &request))
        return weft_fail_errno("read the interface's MTU");
    site->mtu = (uint32_t)request.ifr_mtu;
    if (ioctl(fd, SIOCGIFHWADDR, &request))
        return weft_fail_errno("read the interface's MAC address");
    memcpy(site->mac, request.ifr_hwaddr.sa_data, WEFT_MAC_SIZE);

    /* Asking about any other interface would make the kernel load its VLAN module. */
    snprintf(path, sizeof(path), "/proc/net/vlan/%s", site->name);
    memcpy(vlan.device1, site->name, IF_NAMESIZE);
    if (access(path, F_OK) == 0 && ioctl(fd, SIOCGIFVLAN, &vlan) == 0)
        site->vlan = (uint16_t)vlan.u.VID;
    return 0;
}

static int read_interface(weft_site_t *site, const char *text)
{
    int status, fd;

    if (!text || inet_pton(AF_INET, text, &site->address) != 1)
        return weft_fail(-EINVAL,
                         "the interface \"%s\" is not an IPv4 address (ip -4 address lists them)",
                         text ? text : "");
    inet_ntop(AF_INET, &site->address, site->text, sizeof(site->text));
    status = find_interface(site->address, site->name);
    if (status)
        return status;
    if (!site->name[0])
        return weft_fail(-EADDRNOTAVAIL,
                         "%s is not an address of this host (ip -4 address lists them)",
                         site->text);
    fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return weft_fail_errno("make a socket");
    status = ask_interface(site, fd);
    close(fd);
    return status;
}

static int read_endpoint(const weft_site_t *site, const char *text, struct sockaddr_in *endpoint)
{
    const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : "";
    size_t length = colon ? (size_t)(colon - text) : 0;
    unsigned long port = strtoul(digits, NULL, 10);
    char address[INET_ADDRSTRLEN];

    *endpoint = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    snprintf(address, sizeof(address), "%.*s", (int)length, text);
    if (!port || port > UINT16_MAX || digits[strspn(digits, "0123456789")] ||
        length >= sizeof(address) ||
        (length && inet_pton(AF_INET, address, &endpoint->sin_addr) != 1))
        return weft_fail(-EINVAL,
                         "the endpoint \"%s\" is not an IPv4 address and a port from 1 to 65535, "
                         "such as 239.1.2.3:7148",
                         text);
    if (!endpoint->sin_addr.s_addr)
        endpoint->sin_addr = site->address;
    return 0;
}

int weft_site_read(weft_site_t *site, const char *interface, const char *const *endpoints)
{
    int status = read_interface(site, interface);

    if (status)
        return status;
    if (!endpoints || !endpoints[0])
        return weft_fail(-EINVAL, "there is no endpoint: name one, such as 239.1.2.3:7148");
    site->count = 1;
    while (endpoints[site->count])
        site->count++;
    site->endpoints = calloc(site->count, sizeof(*site->endpoints));
    if (!site->endpoints)
        return weft_fail(-ENOMEM, "out of memory for %zu endpoints", site->count);
    for (size_t i = 0; i < site->count && !status; i++)
        status = read_endpoint(site, endpoints[i], &site->endpoints[i]);
    return status;
}

int weft_site_check_receivable(const weft_site_t *site)
{
    for (size_t i = 0; i < site->count; i++) {
        const struct sockaddr_in *endpoint = &site->endpoints[i];
        char address[INET_ADDRSTRLEN], name[IF_NAMESIZE];
        int status;

        inet_ntop(AF_INET, &endpoint->sin_addr, address, sizeof(address));
        for (size_t k = 0; k < i; k++)
            if (memcmp(endpoint, &site->endpoints[k], sizeof(*endpoint)) == 0)
                return weft_fail(-EINVAL, "the endpoint %s:%u is named twice", address,
                                 ntohs(endpoint->sin_port));
        if (weft_is_group(endpoint->sin_addr))
            continue;
        status = find_interface(endpoint->sin_addr, name);
        if (status)
            return status;
        if (strcmp(name, site->name) != 0)
            return weft_fail(-EADDRNOTAVAIL,
                             "%s is neither a multicast group nor an address of %s: an endpoint "
                             "is where packets go, not where they come from",
                             address, site->name);
    }
    return 0;
}
