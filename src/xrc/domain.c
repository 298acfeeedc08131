/* The XRC domain, which the kernel gives to all who show it the same inode on the same card. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "xrc/xrc.h"

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* The file stays empty, and is never removed: a later process would get another inode. */
static int open_file(weft_xrc_iface_t *iface, struct stat *file)
{
    const char *path = weft_setting_text(weft_xrc_env(iface), "WEFT_XRC_FILE");
    char usual[64];

    snprintf(usual, sizeof(usual), "/dev/shm/weft-xrc-%u", (unsigned)geteuid());
    path = path[0] ? path : usual;
    iface->file = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (iface->file < 0 || fstat(iface->file, file))
        return weft_fail(-errno, "cannot open %.150s for the XRC domain: %s (set WEFT_XRC_FILE)",
                         path, strerror(errno));
    /* Whoever can open it can reach the domain's queues. */
    if (!S_ISREG(file->st_mode) || file->st_uid != geteuid() || file->st_mode & 077)
        return weft_fail(-EACCES,
                         "%.150s cannot name an XRC domain: it must be a plain file that only this "
                         "user can open (chmod 600, or set WEFT_XRC_FILE)",
                         path);
    return 0;
}

static int open_domain(weft_xrc_iface_t *iface)
{
    weft_ib_card_t *card = iface->verbs.rc.port.card;
    struct ibv_xrcd_init_attr attr = {IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                      iface->file, O_CREAT};

    iface->xrcd = ibv_open_xrcd(card->verbs, &attr);
    if (iface->xrcd)
        errno = weft_xrc_handles_open(iface);
    return !iface->xrcd || errno ? weft_ib_fail(card, "open an XRC domain") : 0;
}

static int make_srq(weft_xrc_iface_t *iface)
{
    weft_rc_iface_t *rc = &iface->verbs.rc;
    struct ibv_srq_init_attr_ex attr = {
        .attr = {.max_wr = rc->rx_count - 1, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = rc->port.card->pd,
        .xrcd = iface->xrcd,
        .cq = rc->rx_cq,
    };

    rc->srq = ibv_create_srq_ex(rc->port.card->verbs, &attr);
    if (rc->srq)
        errno = ibv_get_srq_num(rc->srq, &rc->address.xrc_srq);
    return !rc->srq || errno ? weft_ib_fail(rc->port.card, "make a shared receive queue") : 0;
}

int weft_xrc_domain_open(weft_xrc_iface_t *iface)
{
    weft_rc_iface_t *rc = &iface->verbs.rc;
    weft_ib_card_t *card = rc->port.card;
    struct stat file = {0};
    int status = open_file(iface, &file);

    if (!status)
        status = open_domain(iface);
    if (status)
        return status;
    rc->address.xrc_domain =
        mix(mix(mix(mix(0, weft_host(weft_rc_env(rc))->kernel), card->attr.node_guid), file.st_dev),
            file.st_ino);
    return make_srq(iface);
}

void weft_xrc_domain_close(weft_xrc_iface_t *iface)
{
    weft_xrc_handles_close(iface);
    if (iface->xrcd)
        ibv_close_xrcd(iface->xrcd);
    if (iface->file >= 0)
        close(iface->file);
}
