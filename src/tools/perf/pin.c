/* Binds each side, with all its threads, to a core of its own, as an MPI launcher would. */
#include <errno.h>
#include <hwloc.h>
#include <stdio.h>
#include <string.h>

#include "tools/perf/perf.h"

/* The driver has the first allowed CPU; the responder the first on another core, if any. */
static int choose(hwloc_topology_t topology, hwloc_const_bitmap_t allowed, bool driver)
{
    int first = hwloc_bitmap_first(allowed), second = hwloc_bitmap_next(allowed, first);
    hwloc_obj_t unit = hwloc_get_pu_obj_by_os_index(topology, first);
    hwloc_obj_t core = unit ? hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, unit) : NULL;

    if (driver || second < 0)
        return first;
    for (int cpu = second; core && cpu >= 0; cpu = hwloc_bitmap_next(allowed, cpu))
        if (!hwloc_bitmap_isset(core->cpuset, cpu))
            return cpu;
    return second;
}

static int bind_to(hwloc_topology_t topology, hwloc_bitmap_t set, int cpu, bool driver)
{
    if (!set)
        return ENOMEM;
    if (cpu < 0) {
        if (hwloc_get_cpubind(topology, set, HWLOC_CPUBIND_THREAD) != 0)
            return errno;
        cpu = choose(topology, set, driver);
    }
    if (!hwloc_get_pu_obj_by_os_index(topology, cpu))
        return ENODEV;
    hwloc_bitmap_only(set, cpu);
    return hwloc_set_cpubind(topology, set, HWLOC_CPUBIND_THREAD) != 0 ? errno : 0;
}

/* It runs before weft_open(), so that the event thread inherits the binding. */
void perf_pin(perf_side_t *side)
{
    int cpu = side->options.cpus[!side->driver], error;
    hwloc_topology_t topology;
    hwloc_bitmap_t set;

    if (hwloc_topology_init(&topology) != 0)
        perf_fail(side, "cannot start hwloc: %s", strerror(errno));
    set = hwloc_bitmap_alloc();
    error = hwloc_topology_load(topology) != 0 ? errno : bind_to(topology, set, cpu, side->driver);
    hwloc_bitmap_free(set);
    hwloc_topology_destroy(topology);
    if (error && cpu >= 0)
        perf_fail(side, "cannot run on CPU %d: %s (lscpu lists the CPUs)", cpu, strerror(error));
    if (error)
        fprintf(stderr, "weft-perf: running unpinned: %s\n", strerror(error));
}
