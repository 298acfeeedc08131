/* Chooses a port's InfiniBand partition, and says whether it leads to a peer's. */
#include <endian.h>
#include <errno.h>

#include "ib/ib.h"

enum { FULL = 0x8000, NUMBER = FULL - 1, DEFAULT = NUMBER, NO_RANK = 2 * FULL };

/* Lower is better. Tables differ in their order, so only the key counts, and hosts agree. */
static uint32_t rank_of(uint16_t key)
{
    return (key & FULL ? 0 : FULL) + (key & NUMBER) % DEFAULT;
}

int weft_ib_partition_choose(weft_ib_port_t *port, uint16_t table_length)
{
    uint64_t index = weft_setting_number(port->card->env, "WEFT_IB_PKEY_INDEX");
    uint64_t wanted = weft_setting_number(port->card->env, "WEFT_IB_PKEY");
    uint32_t best = NO_RANK;

    port->pkey_index = 0;
    port->place.pkey = FULL | DEFAULT;
    if (port->place.kind != WEFT_IB_INFINIBAND)
        return 0; /* Ethernet has only that one */
    for (uint16_t i = 0; i < table_length && best > 0; i++) {
        __be16 entry;
        uint16_t key;

        if ((index != WEFT_AUTO && i != index) ||
            ibv_query_pkey(port->card->verbs, port->number, i, &entry))
            continue;
        key = be16toh(entry);
        if (!(key & NUMBER) || (wanted != WEFT_AUTO && (key ^ wanted) & NUMBER) ||
            rank_of(key) >= best)
            continue;
        best = rank_of(key);
        port->pkey_index = i;
        port->place.pkey = key;
    }
    if (best < NO_RANK)
        return 0;
    return weft_fail(-EADDRNOTAVAIL,
                     "%s:%u is in no partition%s (see ports/%u/pkeys in its sysfs folder)",
                     port->card->name, port->number,
                     index != WEFT_AUTO    ? " at WEFT_IB_PKEY_INDEX"
                     : wanted != WEFT_AUTO ? " that WEFT_IB_PKEY names"
                                           : "",
                     port->number);
}

int weft_ib_partition_check(uint16_t own, uint16_t peer)
{
    if ((own ^ peer) & NUMBER)
        return weft_fail(-EHOSTUNREACH,
                         "the peer is in partition 0x%04x, and this port in 0x%04x (name one that "
                         "both have in WEFT_IB_PKEY)",
                         peer, own);
    if (!((own | peer) & FULL))
        return weft_fail(-EHOSTUNREACH,
                         "both ports are limited members of partition 0x%04x (name another in "
                         "WEFT_IB_PKEY, or have the subnet manager make one a full member)",
                         own);
    return 0;
}
