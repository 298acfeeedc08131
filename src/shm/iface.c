/* The shm component and its interface. An address: version (1), network (8), uid (4), name (8). */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "base/version.h"
#include "shm/keys.h"

enum { ADDRESS_LENGTH = 21, NAME_AT = 13, MAX_SEGMENT = (32 << 10) + 64, RNDV_MIN = 1 << 20 };

typedef struct shm_device {
    weft_shm_keys_t keys;
    void *barriers;
} shm_device_t;

static int shm_reach(weft_tl_iface_t *tl, const void *address, size_t length)
{
    const weft_host_t *host = weft_host(tl->worker->env);
    const uint8_t *cursor = address;
    int error = weft_version_check(cursor, length, WEFT_SHM_VERSION);

    if (error)
        return error;
    if (length < ADDRESS_LENGTH)
        return weft_fail(-EINVAL, "the peer's address is cut short");
    cursor++; /* past the version */
    if (weft_unpack(&cursor, 8) != host->network)
        return weft_fail(-EHOSTUNREACH, "the peer is on another host, or in another network "
                                        "namespace");
    if (weft_unpack(&cursor, 4) != host->uid)
        return weft_fail(-EACCES, "the peer runs as another user");
    return 0;
}

static int shm_connect(weft_tl_iface_t *tl, const void *address, size_t length,
                       weft_tl_link_t **link)
{
    const uint8_t *cursor = (const uint8_t *)address + NAME_AT;

    (void)length;
    return weft_shm_connect(weft_shm_iface(tl), weft_unpack(&cursor, 8), link);
}

/* A record or a put is in the peer's memory once it has left this processor. */
static int shm_flush(weft_tl_link_t *tl, weft_tl_completion_t *completion)
{
    weft_shm_link_t *link = weft_shm_link(tl);

    (void)completion;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    /* For a peer that has left, the link's failure follows, and the core knows what had arrived. */
    if (link->sharing || __atomic_load_n(&link->gone, __ATOMIC_RELAXED) ||
        __atomic_load_n(&link->out->closed, __ATOMIC_RELAXED))
        return -EAGAIN;
    return 0;
}

static int shm_fence(weft_tl_link_t *tl)
{
    return weft_shm_link(tl)->sharing ? -EAGAIN : 0;
}

static void shm_destroy(weft_tl_iface_t *tl)
{
    weft_shm_iface_t *iface = weft_shm_iface(tl);
    weft_env_t *env = tl->worker->env;
    const int fds[] = {iface->listen_fd, iface->wakeup_fd, tl->fd};

    weft_async_lock(env);
    weft_timer_stop(env, &iface->tick);
    weft_timer_stop(env, &iface->relisten);
    weft_timer_stop(env, &iface->handshake_retry);
    weft_watch_remove(env, &iface->listener);
    weft_list_each (node, &iface->links)
        weft_shm_link_free(weft_container_of(node, weft_shm_link_t, node));
    for (size_t i = 0; i < sizeof(fds) / sizeof(fds[0]); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    weft_async_unlock(env);
    if (iface->wakeup)
        munmap(iface->wakeup, sizeof(*iface->wakeup));
    weft_hash_free(&iface->by_bit);
    free(iface);
}

static const weft_tl_ops_t ops = {
    .size = sizeof(ops),
    .send = weft_shm_send,
    .sendv = weft_shm_sendv,
    .reserve = weft_shm_reserve,
    .commit = weft_shm_commit,
    .room = weft_shm_room,
    .flush = shm_flush,
    .progress = weft_shm_progress,
    .arm = weft_shm_arm,
    .reach = shm_reach,
    .connect = shm_connect,
    .close = weft_shm_close,
    .destroy = shm_destroy,
    .attach = weft_shm_attach,
    .detach = weft_shm_detach,
    .put = weft_shm_put,
    .get = weft_shm_get,
    .fence = shm_fence,
};

static int set_up(weft_shm_iface_t *iface)
{
    const weft_host_t *host = weft_host(iface->tl.worker->env);
    uint8_t *cursor = iface->tl.address;
    int status = weft_random(&iface->name, sizeof(iface->name));

    if (status)
        return status;
    weft_pack(&cursor, WEFT_SHM_VERSION, 1);
    weft_pack(&cursor, host->network, 8);
    weft_pack(&cursor, host->uid, 4);
    weft_pack(&cursor, iface->name, 8);
    iface->wakeup_fd = weft_segment_create("weft-wakeup", sizeof(*iface->wakeup), 0);
    if (iface->wakeup_fd < 0)
        return iface->wakeup_fd;
    iface->wakeup = weft_segment_map(iface->wakeup_fd, sizeof(*iface->wakeup));
    return iface->wakeup ? weft_shm_listen(iface) : -ENOMEM;
}

static int shm_open_iface(weft_tl_worker_t *worker, const weft_tl_device_t *device,
                          weft_tl_iface_t **result)
{
    weft_shm_iface_t *iface = calloc(1, sizeof(*iface));
    int status;

    if (!iface)
        return weft_fail(-ENOMEM, "out of memory for an interface");
    iface->tl = (weft_tl_iface_t){.ops = &ops, .worker = worker, .device = device, .fd = -1};
    iface->tl.address_length = ADDRESS_LENGTH;
    iface->wakeup_fd = iface->listen_fd = -1;
    weft_list_init(&iface->links);
    weft_list_init(&iface->handshakes);
    weft_timer_init(&iface->tick, NULL);
    weft_timer_init(&iface->relisten, NULL);
    weft_timer_init(&iface->handshake_retry, weft_shm_handshake_retry);
    weft_hash_init(&iface->by_bit);
    status = set_up(iface);
    if (status)
        shm_destroy(&iface->tl);
    else
        *result = &iface->tl;
    return status;
}

/* The kernel gives its first namespaces fixed numbers. */
static bool is_contained(const char *namespace, uint64_t first)
{
    struct stat file;

    return stat(namespace, &file) == 0 && file.st_ino != first;
}

static void describe(weft_tl_device_t *device, const shm_device_t *own)
{
    const char *no_copies = weft_shm_why_no_copies();

    device->caps = WEFT_CAP_PROCESSES | WEFT_CAP_RMA;
    device->max_inline = device->max_segment = MAX_SEGMENT;
    device->rndv_min = no_copies ? 0 : RNDV_MIN;
    snprintf(device->detail, sizeof(device->detail), "rings in memfds, %s; %s%s",
             own->barriers || weft_shm_barriers_work()
                 ? "no fence for each message"
                 : "a fence for each message, as membarrier() is denied",
             no_copies ? "the rings also carry puts and gets, as " : "cross-process copies",
             no_copies ? no_copies : "");
    if (is_contained("/proc/self/ns/pid", 0xeffffffc))
        weft_append(device->detail, sizeof(device->detail),
                    "; only the rings reach peers outside this PID namespace");
    if (is_contained("/proc/self/ns/user", 0xeffffffd))
        weft_append(device->detail, sizeof(device->detail),
                    "; peers outside this user namespace must have the same user id in theirs");
}

static int shm_probe(weft_tl_probe_t *probe)
{
    int status, fd = weft_segment_create("weft-probe", 1, 0);
    weft_tl_device_t *device = NULL;
    shm_device_t *own;

    if (fd < 0)
        return fd;
    close(fd);
    own = calloc(1, sizeof(*own));
    status = own ? weft_shm_keys_init(&own->keys) : weft_fail(-ENOMEM, "out of memory");
    if (!status)
        device = weft_tl_device_add(probe, "");
    if (!device) {
        free(own);
        return status ? status : -ENOMEM;
    }
    own->barriers = weft_shm_barriers_enable();
    device->data = own;
    device->memory = &own->keys.memory;
    describe(device, own);
    return 0;
}

static void shm_release(weft_tl_device_t *device)
{
    shm_device_t *own = device->data;

    if (own->barriers)
        weft_shm_barriers_join(own->barriers);
    weft_shm_keys_destroy(&own->keys);
    free(own);
}

/* clang-format off */
static const weft_tl_setting_t settings[] = {
    {"WEFT_SHM_RING", "auto", {WEFT_VALUE_POWER_OF_TWO, "32k", "16m", "auto"},
     "The shared-memory ring for each peer and direction; auto shrinks it as peers grow"},
    {0},
};
/* clang-format on */

const weft_tl_component_t weft_shm_component = {
    .abi = WEFT_TL_ABI,
    .rank = 20,
    .name = "shm",
    .wire = "shm",
    .purpose = "chosen for a peer of the same user on this host",
    .probe = shm_probe,
    .release = shm_release,
    .open = shm_open_iface,
    .settings = {settings},
};
