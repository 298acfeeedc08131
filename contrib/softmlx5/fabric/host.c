/* Creates and destroys hosts, and sends their reports to their launchers. */
#include "fabric/host.h"
#include "base/loop.h"
#include "base/util.h"
#include "fabric/fabric.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* Beyond this, reports are dropped, so that a reply always finds room in the socket. */
enum { UNREAD_REPORT_BYTES = 96 * 1024 };

static struct sm_list hosts = {&hosts, &hosts};

static void print(struct sm_console *console, enum sm_op op, const char *line)
{
    struct sm_host *host = sm_container(console, struct sm_host, console);
    struct sm_message message = {.op = op};
    int unread = 0;

    message.size = snprintf(message.data, sizeof(message.data), "%s", line);
    if (ioctl(host->launcher, SIOCOUTQ, &unread) || unread < UNREAD_REPORT_BYTES)
        sm_send(host->launcher, &message, NULL, false);
}

static bool is_valid(const struct sm_profile *profile)
{
    for (int i = 0; i < SM_MAX_CARDS; i++)
        if (profile->cards[i].address_count > SM_MAX_ADDRESSES ||
            profile->cards[i].mtu > IBV_MTU_4096)
            return false;
    return profile->card_count >= 1 && profile->card_count <= SM_MAX_CARDS;
}

struct sm_host *sm_host_create(const struct sm_profile *profile, int launcher)
{
    /* From the clock, so that an orphan of an earlier fabric does not find a stranger's cards. */
    static uint32_t last_id;
    struct sm_host *host;
    int error = ENOSPC;

    if (!is_valid(profile)) {
        errno = EINVAL;
        return NULL;
    }
    host = sm_alloc(sizeof(*host));
    host->id = last_id = last_id ? last_id + 1 : sm_now() / SM_US;
    snprintf(host->root, sizeof(host->root), "%08" PRIx32, host->id);
    host->launcher = launcher;
    host->portable = profile->portable;
    host->unlimited_memlock = profile->unlimited_memlock;
    host->console = (struct sm_console){profile->verbose, profile->counts_bus, print};
    sm_list_append(&hosts, &host->link);
    for (uint32_t i = 0; i < profile->card_count; i++, host->card_count++)
        if (!sm_card_init(&host->cards[i], i, &profile->cards[i], &host->console))
            goto destroy;
    if (sm_sysfs_create(host))
        return host;
    error = errno;
destroy:
    sm_host_destroy(host);
    errno = error;
    return NULL;
}

void sm_host_destroy(struct sm_host *host)
{
    for (uint32_t i = 0; i < host->card_count; i++)
        sm_card_cleanup(&host->cards[i]);
    sm_empty_folder(host->root);
    rmdir(host->root);
    sm_list_remove(&host->link);
    free(host);
}

struct sm_host *sm_host_find(uint32_t id)
{
    sm_list_each (node, &hosts) {
        struct sm_host *host = sm_container(node, struct sm_host, link);

        if (host->id == id)
            return host;
    }
    return NULL;
}
