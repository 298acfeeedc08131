/* Which devices and memory are near a CPU, from hwloc. */
#include <hwloc.h>
#include <unistd.h>

#include "base/env_state.h"

enum { UNKNOWN_DISTANCE = 100 }; /* after every device whose place is known */

void weft_topology_init(weft_topology_t *topology)
{
    *topology = (weft_topology_t){.lock = PTHREAD_MUTEX_INITIALIZER};
    topology->numa = access("/sys/devices/system/node/node1", F_OK) == 0;
}

void weft_topology_destroy(weft_topology_t *topology)
{
    if (topology->hwloc)
        hwloc_topology_destroy(topology->hwloc);
}

/* NULL if hwloc cannot describe the host. A loaded topology is safe to read from any thread. */
static hwloc_topology_t load(weft_topology_t *topology)
{
    pthread_mutex_lock(&topology->lock);
    if (!topology->tried && hwloc_topology_init(&topology->hwloc) == 0) {
        /* A device's CPUs may all be outside this job's cpuset. The caller's binding is its own. */
        hwloc_topology_set_flags(topology->hwloc, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                                      HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
        if (hwloc_topology_load(topology->hwloc)) {
            weft_log(WEFT_LOG_INFO, "hwloc cannot describe this host: all devices count as near");
            hwloc_topology_destroy(topology->hwloc);
            topology->hwloc = NULL;
        }
    }
    topology->tried = true;
    pthread_mutex_unlock(&topology->lock);
    return topology->hwloc;
}

static hwloc_obj_t find_cpu(weft_env_t *env, int32_t cpu)
{
    hwloc_topology_t hwloc = cpu < 0 ? NULL : load(&env->topology);

    return hwloc ? hwloc_get_pu_obj_by_os_index(hwloc, (unsigned)cpu) : NULL;
}

uint32_t weft_topology_distance(weft_env_t *env, int32_t cpu, const char *cpus)
{
    hwloc_obj_t at = cpus[0] ? find_cpu(env, cpu) : NULL;
    hwloc_bitmap_t near = at ? hwloc_bitmap_alloc() : NULL;
    uint32_t distance = 0;

    if (!near)
        return UNKNOWN_DISTANCE;
    if (hwloc_bitmap_list_sscanf(near, cpus))
        at = NULL;
    for (; at && !hwloc_bitmap_intersects(at->cpuset, near); at = at->parent)
        distance++;
    hwloc_bitmap_free(near);
    return at ? distance : UNKNOWN_DISTANCE;
}

void weft_memory_place(weft_env_t *env, int32_t cpu, void *address, size_t length)
{
    hwloc_obj_t at = env->topology.numa ? find_cpu(env, cpu) : NULL;

    /* Without HWLOC_MEMBIND_STRICT this is a preference, so a full node is no failure. */
    if (at)
        hwloc_set_area_membind(env->topology.hwloc, address, length, at->nodeset,
                               HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
}
