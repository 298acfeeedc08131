/* The paths between two workers, and what else an endpoint keeps in order to use more than one. */
#ifndef WEFT_CORE_PATHS_H
#define WEFT_CORE_PATHS_H

#include "core/ep/bond.h"

enum { WEFT_MAX_LANES = 8, WEFT_MAX_PATHS = 2 * WEFT_MAX_LANES /* cards, and interfaces */ };

/* What a side endpoint is for: see side.h. */
typedef enum weft_role { WEFT_BULK, WEFT_PROBE, WEFT_REPAIR, WEFT_ROLES } weft_role_t;

/* One of this worker's cards or network interfaces, paired with one of the peer's. */
typedef struct weft_path {
    weft_iface_t *iface;
    const char *way; /* of the interface, or NULL */
    struct weft_side *sides[WEFT_ROLES];
    int verdict;   /* why its last probe failed to open, or 0 */
    uint8_t entry; /* of the peer's address */
    bool proven;   /* it has worked */
    uint8_t flaps, misses;
    uint64_t flapped_at, rests_until;
    uint64_t bytes;
} weft_path_t;

/* The state of a switch to another link: see switch.h. */
typedef struct weft_switch {
    struct weft_side *target; /* NULL unless one is under way */
    bool gentle;              /* the present link has not failed */
    bool moved;               /* MOVE has gone */
    bool told, heard;         /* HALTED */
    uint32_t ticks, futile;
    uint64_t peer_received, last_received;
} weft_switch_t;

/* What the ticks have seen: see failover.c. */
typedef struct weft_vigil {
    uint64_t signs;
    uint32_t silent, patience; /* ticks without a sign of life, and how many call for probes */
    uint32_t answered;         /* ticks since a probe opened */
    uint32_t dark;             /* ticks without a link, or a connection that may become one */
    uint32_t rounds;           /* ticks in doubt */
    bool probed, over;
} weft_vigil_t;

typedef struct weft_lanes {
    weft_bond_t bond;
    bool leader;     /* it made the first connection, and decides on each switch */
    bool used;       /* it has striped or had a side other than a probe, and so is never folded */
    uint32_t serial; /* of its last side endpoint */
    weft_list_t sides;
    weft_switch_t change;
    weft_vigil_t vigil;

    size_t count;
    weft_path_t *paths;          /* cards first; NULL until they are needed */
    weft_path_t *current, *home; /* of the ordered lane, now and at first; either may be NULL */
    weft_course_t course;        /* of that lane's link, or of the last that it had */
} weft_lanes_t;

static inline weft_lanes_t *weft_lanes(const weft_ep_t *ep)
{
    return weft_container_of(ep->bond, weft_lanes_t, bond);
}

static inline bool weft_is_card(const weft_tl_device_t *device)
{
    return device->verbs_pd;
}

static inline const char *weft_path_name(const weft_path_t *path)
{
    return path->way ? path->way : path->iface->tl->device->name;
}

/* Lists the paths to an endpoint's peer, given the interface of its link, and returns how many. */
size_t weft_paths_list(weft_ep_t *ep, const weft_tl_iface_t *own,
                       weft_path_t paths[WEFT_MAX_PATHS]);

/* Gives the lanes their paths, unless they have them. Without memory there are none. */
void weft_paths_need(weft_lanes_t *lanes);

/* The path that a link takes, or NULL. */
weft_path_t *weft_path_of(weft_lanes_t *lanes, const weft_course_t *course);

/* Rests a path: for longer each time that it fails `in_use`, or cannot be connected. */
void weft_path_rest(weft_path_t *path, bool in_use);

static inline bool weft_path_is_resting(const weft_path_t *path)
{
    return path->rests_until && weft_now() < path->rests_until;
}

#endif
