/* Asks /proc/self/maps for single mappings. Before Linux 6.11 it has to read all up to them. */
#include "base/maps.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* The argument of PROCMAP_QUERY, which older headers lack. */
typedef struct query {
    uint64_t size, how, address;
    uint64_t start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
} query_t;

enum {
    THAT_OR_THE_NEXT = 0x10,
    PROTECTION = PROT_READ | PROT_WRITE | PROT_EXEC, /* its flags have the same values */
    SHARED = 0x8,
};

static weft_mapping_t describe(weft_span_t span, uint64_t flags, uint64_t inode, const char *name)
{
    static const char huge[] =
        "/anon_hugepage"; /* the file of MAP_HUGETLB, which nobody can open */

    return (weft_mapping_t){span, (int)(flags & PROTECTION), flags & SHARED,
                            !(flags & SHARED) &&
                                (!inode || !strncmp(name, huge, sizeof(huge) - 1))};
}

/* These two find the first mapping that ends after `address`: 0, -ENOENT or another errno. */
static int ask(FILE *maps, uintptr_t address, weft_mapping_t *mapping)
{
    char name[PATH_MAX];
    query_t query = {sizeof(query), THAT_OR_THE_NEXT, address, .name_size = sizeof(name),
                     .name = (uintptr_t)name};

    name[0] = '\0';
    if (ioctl(fileno(maps), _IOWR('f', 17, query_t), &query))
        return errno ? -errno : -EIO;
    *mapping = describe((weft_span_t){query.start, query.end}, query.flags, query.inode, name);
    return 0;
}

static int read_on(FILE *maps, uintptr_t address, weft_mapping_t *mapping)
{
    int status = -ENOENT;
    char *line = NULL;
    size_t size = 0;

    while (status && getline(&line, &size, maps) > 0) {
        char *at;
        uintptr_t start = strtoull(line, &at, 16), end = strtoull(at + 1, &at, 16);
        uint64_t flags = 0, inode;

        if (end <= address)
            continue;
        for (unsigned i = 0; i < 4; i++)
            flags |= (uint64_t)(at[1 + i] == "rwxs"[i]) << i;
        for (unsigned i = 0; i < 3; i++) /* past those, the offset and the device */
            at += 1 + strcspn(at + 1, " ");
        inode = strtoull(at, &at, 10);
        *mapping = describe((weft_span_t){start, end}, flags, inode, at + strspn(at, " "));
        status = 0;
    }
    free(line);
    return status;
}

bool weft_maps_walk(weft_span_t span, bool (*visit)(const weft_mapping_t *mapping, void *arg),
                    void *arg)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    weft_mapping_t mapping = {.protection = 0};

    if (!maps)
        return false;
    for (; span.start < span.end; span.start = mapping.span.end) {
        int status = ask(maps, span.start, &mapping);

        if (status && status != -ENOENT)
            status = read_on(maps, span.start, &mapping);
        if (status || mapping.span.start >= span.end || !visit(&mapping, arg))
            break;
    }
    fclose(maps);
    return true;
}

typedef struct check {
    uintptr_t reached;
    int protection;
} check_t;

static bool allows(const weft_mapping_t *mapping, void *arg)
{
    check_t *check = arg;

    if (mapping->span.start > check->reached || check->protection & ~mapping->protection)
        return false;
    check->reached = mapping->span.end;
    return true;
}

bool weft_maps_allow(weft_span_t span, bool writing)
{
    check_t check = {span.start, writing ? PROT_READ | PROT_WRITE : PROT_READ};

    return !weft_maps_walk(span, allows, &check) || check.reached >= span.end;
}
