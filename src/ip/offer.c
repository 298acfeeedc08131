/* Ranks a peer's addresses by how near they are to those that this process offers. */
#include "ip/offer.h"

#include <string.h>

const char *weft_ip_offer_interface(const weft_ip_offer_t *offer, const weft_ip_t *ip)
{
    for (uint32_t i = 0; i < offer->count; i++)
        if (IN6_ARE_ADDR_EQUAL(ip, &offer->all[i]->ip))
            return offer->all[i]->name;
    return NULL;
}

bool weft_ip_offer_has(const weft_ip_offer_t *offer, const weft_ip_t *ip)
{
    return weft_ip_offer_interface(offer, ip) || weft_ip_is_loopback(ip);
}

weft_ip_t weft_ip_offer_wildcard(const weft_ip_offer_t *offer, const weft_ip_t *loopback)
{
    bool v6 = !IN6_IS_ADDR_V4MAPPED(loopback);

    if (offer->count == 0)
        return *loopback;
    for (uint32_t i = 0; i < offer->count; i++)
        v6 = v6 || !IN6_IS_ADDR_V4MAPPED(&offer->all[i]->ip);
    return v6 ? in6addr_any : weft_ip_zero;
}

/* An address that this host has too leads back here, where the peer may be after all. */
typedef enum nearness { SAME_SUBNET, ROUTED, OWN } nearness_t;

static bool on_subnet(const weft_ip_local_t *local, const weft_ip_t *ip)
{
    uint8_t differs = IN6_IS_ADDR_V4MAPPED(ip) != IN6_IS_ADDR_V4MAPPED(&local->ip);

    for (size_t i = 0; i < sizeof(*ip); i++)
        differs |= (ip->s6_addr[i] ^ local->ip.s6_addr[i]) & local->mask.s6_addr[i];
    return !differs;
}

/* Hosts number their guests' networks alike without being joined by them. */
static nearness_t nearness(const weft_ip_offer_t *offer, const weft_ip_t *ip)
{
    for (size_t i = 0; i < offer->locals.count; i++)
        if (IN6_ARE_ADDR_EQUAL(ip, &offer->locals.all[i].ip))
            return OWN;
    for (uint32_t i = 0; i < offer->count; i++)
        if (offer->all[i]->standing != WEFT_IP_DOUBTFUL && on_subnet(offer->all[i], ip))
            return SAME_SUBNET;
    return ROUTED;
}

static uint32_t add_paths(const weft_ip_offer_t *offer, const weft_ip_t *ip, nearness_t near,
                          weft_ip_path_t *paths)
{
    paths[0] = (weft_ip_path_t){.ip = *ip};
    for (uint32_t i = 0; i < offer->count && near == ROUTED; i++) {
        if (weft_ip_local_serves(offer->all[i], ip)) {
            paths[1] = (weft_ip_path_t){.ip = *ip, .source = &offer->all[i]->ip};
            return 2;
        }
    }
    return 1;
}

uint32_t weft_ip_offer_paths(const weft_ip_offer_t *offer, const weft_ip_t *ips, size_t count,
                             bool own_too, weft_ip_path_t *paths)
{
    nearness_t near[WEFT_MAX_IPS];
    uint32_t found = 0;

    for (size_t i = 0; i < count; i++)
        near[i] = nearness(offer, &ips[i]);
    for (nearness_t wanted = SAME_SUBNET; wanted <= (own_too ? OWN : ROUTED); wanted++)
        for (size_t i = 0; i < count; i++)
            if (near[i] == wanted)
                found += add_paths(offer, &ips[i], wanted, paths + found);
    return found;
}

static bool is_paired(const weft_ip_path_t *paths, uint32_t count, const char *interface,
                      const weft_ip_t *ip)
{
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(paths[i].interface, interface) == 0 || IN6_ARE_ADDR_EQUAL(&paths[i].ip, ip))
            return true;
    return false;
}

static bool may_pair(const weft_ip_offer_t *offer, const weft_ip_local_t *local,
                     const weft_ip_t *ip, nearness_t wanted)
{
    if (local->standing != WEFT_IP_ORDINARY || nearness(offer, ip) != wanted)
        return false;
    return wanted == SAME_SUBNET ? on_subnet(local, ip)
                                 : IN6_IS_ADDR_V4MAPPED(ip) == IN6_IS_ADDR_V4MAPPED(&local->ip);
}

/* Hosts that share a subnet seldom route between their others, so routes come in only without one.
 */
uint32_t weft_ip_offer_pairs(const weft_ip_offer_t *offer, const weft_ip_t *ips, size_t count,
                             weft_ip_path_t *paths, size_t most)
{
    uint32_t found = 0;

    for (nearness_t wanted = SAME_SUBNET; wanted <= ROUTED && !found; wanted++) {
        for (uint32_t i = 0; i < offer->count; i++) {
            const weft_ip_local_t *local = offer->all[i];

            for (size_t k = 0; k < count && found < most; k++)
                if (!is_paired(paths, found, local->name, &ips[k]) &&
                    may_pair(offer, local, &ips[k], wanted))
                    paths[found++] = (weft_ip_path_t){ips[k], &local->ip, .interface = local->name};
        }
    }
    return found;
}
