/* The commands on protection domains, XRC domains and address handles. */
#include "base/util.h"
#include "kernel/verbs.h"

#include <fcntl.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Processes that open the same file on the same card share one. */
struct xrcd {
    struct sm_list link;
    struct sm_card *card;
    uint32_t number, handles;
    int fd; /* keeps the inode's number from being reused; -1 without a file */
    struct stat file;
};

struct xrcd_object {
    struct sm_object object;
    struct xrcd *xrcd;
};

static struct sm_table domains = {.first = 1, .last = SM_24_BITS};
static struct sm_list xrcds = {&xrcds, &xrcds};

static void destroy_pd(struct sm_object *object)
{
    sm_table_remove(&domains, ((struct sm_pd_object *)object)->number);
    object->file->card->counters[SM_PDS]--;
}

const struct sm_object_type sm_pd_type = {"PD", sizeof(struct sm_pd_object), destroy_pd};

int sm_alloc_pd(struct sm_call *call)
{
    uint32_t number = sm_may_create(call) ? 0 : sm_table_add(&domains, call->card);
    struct sm_pd_object *pd;

    if (!number)
        return ENOMEM;
    pd = sm_object_new(call->file, &sm_pd_type);
    pd->number = number;
    sm_object_add(&pd->object);
    call->card->counters[SM_PDS]++;
    sm_out_u32(call, UVERBS_ATTR_CORE_OUT, pd->object.handle);
    sm_out_u32(call, UVERBS_ATTR_UHW_OUT, number);
    return 0;
}

/* For a process that has joined its context. */
int sm_query_pd(struct sm_call *call)
{
    struct sm_pd_object *pd = sm_object_in(call, MLX5_IB_ATTR_QUERY_PD_HANDLE, &sm_pd_type);

    if (!pd)
        return ENOENT;
    sm_out_u32(call, MLX5_IB_ATTR_QUERY_PD_RESP_PDN, pd->number);
    return 0;
}

int sm_dealloc_pd(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_CORE_IN, &sm_pd_type), NULL);
}

static void destroy_xrcd(struct sm_object *object)
{
    struct xrcd *xrcd = ((struct xrcd_object *)object)->xrcd;

    if (--xrcd->handles)
        return;
    if (xrcd->fd >= 0)
        close(xrcd->fd);
    xrcd->card->counters[SM_XRCDS]--;
    sm_table_remove(&domains, xrcd->number);
    sm_list_remove(&xrcd->link);
    free(xrcd);
}

const struct sm_object_type sm_xrcd_type = {"XRC domain", sizeof(struct xrcd_object), destroy_xrcd};

uint32_t sm_xrcd_number(const struct sm_object *xrcd)
{
    return ((const struct xrcd_object *)xrcd)->xrcd->number;
}

static struct xrcd *find_xrcd(const struct sm_card *card, const struct stat *file)
{
    sm_list_each (node, &xrcds) {
        struct xrcd *xrcd = sm_container(node, struct xrcd, link);

        if (xrcd->card == card && xrcd->fd >= 0 && xrcd->file.st_ino == file->st_ino &&
            xrcd->file.st_dev == file->st_dev)
            return xrcd;
    }
    return NULL;
}

/* A path descriptor holds the inode, but not the locks that the application took on its own. */
static int hold_inode(int fd)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    return open(path, O_PATH | O_CLOEXEC);
}

static struct xrcd *new_xrcd(struct sm_card *card, int fd, const struct stat *file)
{
    struct xrcd *xrcd = sm_alloc(sizeof(*xrcd));

    *xrcd = (struct xrcd){.card = card, .fd = fd < 0 ? -1 : hold_inode(fd), .file = *file};
    if (fd < 0 || xrcd->fd >= 0)
        xrcd->number = sm_table_add(&domains, card);
    if (!xrcd->number) {
        if (xrcd->fd >= 0)
            close(xrcd->fd);
        free(xrcd);
        return NULL;
    }
    sm_list_append(&xrcds, &xrcd->link);
    card->counters[SM_XRCDS]++;
    return xrcd;
}

int sm_open_xrcd(struct sm_call *call)
{
    struct ib_uverbs_open_xrcd command;
    struct xrcd_object *handle;
    struct xrcd *xrcd = NULL;
    struct stat file = {0};
    int fd = -1;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    if ((int)command.fd != -1) {
        int error = sm_borrow_fd(call, command.fd, &fd);

        if (error)
            return error;
        fstat(fd, &file);
        xrcd = find_xrcd(call->card, &file);
        if (!xrcd && !(command.oflags & O_CREAT))
            return EAGAIN;
        if (xrcd && (command.oflags & O_EXCL))
            return EINVAL;
    }
    if (sm_may_create(call))
        return ENOMEM;
    if (!xrcd)
        xrcd = new_xrcd(call->card, fd, &file);
    if (!xrcd)
        return ENOMEM;
    xrcd->handles++;
    handle = sm_object_new(call->file, &sm_xrcd_type);
    handle->xrcd = xrcd;
    sm_object_add(&handle->object);
    sm_out_u32(call, UVERBS_ATTR_CORE_OUT, handle->object.handle);
    return 0;
}

int sm_close_xrcd(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_CORE_IN, &sm_xrcd_type), NULL);
}

int sm_check_path(struct sm_card *card, uint8_t port, const struct sm_path *path)
{
    const struct sm_gid *source;

    if (port != SM_PORT)
        return sm_explain(card, EINVAL, "there is no port %u", port);
    if (!path->global)
        return card->profile.roce ? sm_explain(card, EINVAL, "RoCE needs a global route") : 0;
    if (path->source_gid_index >= card->gid_count)
        return sm_explain(card, path->source_gid_index < SM_GID_TABLE_SIZE ? ENODATA : EINVAL,
                          "there is no GID at index %u", path->source_gid_index);
    source = &card->gids[path->source_gid_index];
    if (card->profile.roce && sm_gid_is_ipv4(source->gid.raw) != sm_gid_is_ipv4(path->gid))
        return sm_explain(card, EINVAL, "only one of the two GIDs is an IPv4 address");
    if (card->profile.roce && card->faults.no_arp)
        return sm_explain(card, ETIMEDOUT, "no neighbour answers for the destination");
    return 0;
}

static void destroy_ah(struct sm_object *object)
{
    object->file->card->counters[SM_AHS]--;
}

static const struct sm_object_type ah_type = {"address handle", sizeof(struct sm_object),
                                              destroy_ah};

/* libmlx5 asks only on RoCE, to learn the peer's MAC address. The fabric routes without it. */
int sm_create_ah(struct sm_call *call)
{
    struct mlx5_ib_create_ah_resp response = {sizeof(response), {0x02, 0x5d, 0x35}, {0}};
    struct ib_uverbs_create_ah command;
    struct sm_object *pd, *ah;
    struct sm_path path = {0};
    int error;

    sm_in(call, UVERBS_ATTR_CORE_IN, &command, sizeof(command));
    pd = sm_object_find(call->file, &sm_pd_type, command.pd_handle);
    path.global = command.attr.is_global;
    path.source_gid_index = command.attr.grh.sgid_index;
    memcpy(path.gid, command.attr.grh.dgid, sizeof(path.gid));
    error = pd ? sm_check_path(call->card, command.attr.port_num, &path) : EINVAL;
    if (!error)
        error = sm_may_create(call);
    if (error)
        return error;
    ah = sm_object_new(call->file, &ah_type);
    ah->uses[0] = pd;
    sm_object_add(ah);
    call->card->counters[SM_AHS]++;
    memcpy(response.dmac + 3, path.gid + 13, 3);
    sm_out_u32(call, UVERBS_ATTR_CORE_OUT, ah->handle);
    sm_out(call, UVERBS_ATTR_UHW_OUT, &response, sizeof(response));
    return 0;
}

int sm_destroy_ah(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_CORE_IN, &ah_type), NULL);
}
