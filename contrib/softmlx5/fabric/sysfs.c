/* Writes the sysfs tree in which rdma-core and applications find a host's cards. */
#include "base/util.h"
#include "fabric/host.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct tree {
    char folder[128];
    int error; /* the first */
};

static FILE *create(struct tree *tree, const char *name)
{
    char path[256];
    FILE *file;

    snprintf(path, sizeof(path), "%s/%s", tree->folder, name);
    file = fopen(path, "we");
    if (!file && errno == ENOENT) {
        for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
            *slash = '\0';
            mkdir(path, 0700);
            *slash = '/';
        }
        file = fopen(path, "we");
    }
    if (!file && !tree->error)
        tree->error = errno;
    return file;
}

static void finish(struct tree *tree, FILE *file)
{
    fputc('\n', file);
    if (fclose(file) && !tree->error)
        tree->error = errno;
}

__attribute__((format(printf, 3, 4))) static void put(struct tree *tree, const char *name,
                                                      const char *format, ...)
{
    FILE *file = create(tree, name);
    va_list arguments;

    if (!file)
        return;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    finish(tree, file);
}

/* As groups of four hexadecimal digits. */
static void put_identifier(struct tree *tree, const char *name, const void *bytes, size_t size)
{
    FILE *file = create(tree, name);

    if (!file)
        return;
    for (size_t i = 0; i < size; i++)
        fprintf(file, "%s%02x", i && i % 2 == 0 ? ":" : "", ((const uint8_t *)bytes)[i]);
    finish(tree, file);
}

static bool is_local(const struct sm_card_profile *profile, uint32_t cpu)
{
    return cpu < 8 * sizeof(profile->cpus) && (profile->cpus[cpu / 32] >> cpu % 32 & 1);
}

static void put_cpu_list(struct tree *tree, const struct sm_card_profile *profile)
{
    FILE *file = create(tree, "device/local_cpulist");
    const char *separator = "";

    if (!file)
        return;
    for (uint32_t cpu = 0; cpu < 8 * sizeof(profile->cpus); cpu++) {
        uint32_t first = cpu;

        if (!is_local(profile, cpu))
            continue;
        while (is_local(profile, cpu + 1))
            cpu++;
        fprintf(file, "%s%u", separator, first);
        if (cpu > first)
            fprintf(file, "-%u", cpu);
        separator = ",";
    }
    finish(tree, file);
}

static void put_cpu_mask(struct tree *tree, const struct sm_card_profile *profile)
{
    FILE *file = create(tree, "device/local_cpus");
    size_t words = SM_COUNT(profile->cpus);

    if (!file)
        return;
    while (words > 1 && !profile->cpus[words - 1])
        words--;
    while (words--)
        fprintf(file, "%08x%s", profile->cpus[words], words ? "," : "");
    finish(tree, file);
}

static void put_gids(struct tree *tree, const struct sm_card *card)
{
    char name[64];

    for (uint32_t i = 0; i < card->gid_count; i++) {
        snprintf(name, sizeof(name), "ports/1/gids/%u", i);
        put_identifier(tree, name, &card->gids[i].gid, sizeof(union ibv_gid));
        snprintf(name, sizeof(name), "ports/1/gid_attrs/types/%u", i);
        put(tree, name, card->gids[i].type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
        snprintf(name, sizeof(name), "ports/1/gid_attrs/ndevs/%u", i);
        if (card->profile.roce)
            put(tree, name, "lo");
    }
}

static void put_pkeys(struct tree *tree, const struct sm_card_profile *profile)
{
    char name[32];

    for (int i = 0; i < SM_MAX_PKEYS; i++) {
        snprintf(name, sizeof(name), "ports/1/pkeys/%d", i);
        put(tree, name, "0x%04x", profile->pkeys[i]);
    }
}

static void enter_card(struct tree *tree, const struct sm_host *host, const struct sm_card *card)
{
    snprintf(tree->folder, sizeof(tree->folder), "%s/class/infiniband/%.15s", host->root,
             card->name);
}

static void put_link(struct tree *tree, const char *name, const char *target)
{
    char path[256];
    FILE *file = create(tree, name); /* for its folders */

    snprintf(path, sizeof(path), "%s/%s", tree->folder, name);
    if (file && (fclose(file) || unlink(path) || symlink(target, path)) && !tree->error)
        tree->error = errno;
}

/* A card's folder lies in that of its PCI function, from which UCX learns what card it is. */
static void put_function(struct tree *tree, const struct sm_host *host, uint32_t index)
{
    char function[32], name[96], target[96];

    snprintf(function, sizeof(function), "0000:%02x:00.0", 0xf0 + index);
    snprintf(tree->folder, sizeof(tree->folder), "%s", host->root);
    snprintf(name, sizeof(name), "devices/%s/infiniband/mlx5_%u/device", function, index);
    snprintf(target, sizeof(target), "../../../%s", function);
    put_link(tree, name, target);
    snprintf(name, sizeof(name), "class/infiniband/mlx5_%u", index);
    snprintf(target, sizeof(target), "../../devices/%s/infiniband/mlx5_%u", function, index);
    put_link(tree, name, target);
}

static void put_card(struct tree *tree, const struct sm_card *card)
{
    put(tree, "node_type", "1: CA");
    put(tree, "board_id", "softmlx5");
    put(tree, "fw_ver", "16.35.1000");
    put_identifier(tree, "node_guid", &card->guid, sizeof(card->guid));
    put(tree, "device/modalias", "pci:v000015B3d00001017sv000015B3sd00000001bc02sc07i00");
    put(tree, "device/vendor", "0x15b3");
    put(tree, "device/device", "0x1017");
    put(tree, "device/numa_node", "%d", card->profile.numa_node);
    put_cpu_list(tree, &card->profile);
    put_cpu_mask(tree, &card->profile);
    put(tree, "ports/1/link_layer", card->profile.roce ? "Ethernet" : "InfiniBand");
    put(tree, "ports/1/lid", "%#x", card->profile.roce ? 0 : card->lid);
    put(tree, "ports/1/rate", "100 Gb/sec (4X EDR)");
    put_pkeys(tree, &card->profile);
    if (card->profile.traffic_class >= 0)
        put(tree, "tc/1/traffic_class", "Global tclass=%d", card->profile.traffic_class);
    put_gids(tree, card);
}

/* In one step, for a reader must not find the file empty. */
static void replace(struct tree *tree, const char *name, const char *text)
{
    char from[256], to[256];

    put(tree, ".new", "%s", text);
    snprintf(from, sizeof(from), "%s/.new", tree->folder);
    snprintf(to, sizeof(to), "%s/%s", tree->folder, name);
    if (!tree->error && rename(from, to))
        tree->error = errno;
}

bool sm_sysfs_update(const struct sm_host *host)
{
    struct tree tree = {0};

    for (const struct sm_card *card = host->cards; card < host->cards + host->card_count; card++) {
        enter_card(&tree, host, card);
        replace(&tree, "ports/1/state", sm_card_is_up(card) ? "4: ACTIVE" : "1: DOWN");
    }
    errno = tree.error;
    return !tree.error;
}

bool sm_sysfs_create(const struct sm_host *host)
{
    struct tree tree = {0};

    snprintf(tree.folder, sizeof(tree.folder), "%s/class", host->root);
    put(&tree, "infiniband_verbs/abi_version", "6");
    put(&tree, "misc/rdma_cm/abi_version", "4");
    for (uint32_t i = 0; i < host->card_count; i++) {
        snprintf(tree.folder, sizeof(tree.folder), "%s/class/infiniband_verbs/uverbs%u", host->root,
                 i);
        put(&tree, "ibdev", "%s", host->cards[i].name);
        put(&tree, "abi_version", "1");
        put(&tree, "dev", "%d:%u", SM_UVERBS_MAJOR, SM_UVERBS_MINOR + i);
        put_function(&tree, host, i);
        enter_card(&tree, host, &host->cards[i]);
        put_card(&tree, &host->cards[i]);
    }
    errno = tree.error;
    return !tree.error && sm_sysfs_update(host);
}
