/*
 * The receive QPs for peers' send QPs. The event thread makes, opens and frees them, so that a
 * sender can recover while the target of its puts makes no progress.
 */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

static void let_go(weft_xrc_iface_t *iface, weft_xrc_recv_qp_t *recv_qp)
{
    if (recv_qp->qp == &recv_qp->opened)
        weft_xrc_handle_close(iface, recv_qp->qp);
    else if (recv_qp->qp)
        weft_rc_qp_free(&iface->verbs.rc, recv_qp->qp);
    weft_hash_remove(&iface->recv_qps, &recv_qp->by_sender);
    free(recv_qp);
}

static int make(weft_xrc_iface_t *iface, weft_xrc_recv_qp_t *recv_qp, const weft_rc_peer_t *peer,
                const weft_rc_end_t *end)
{
    weft_rc_iface_t *rc = &iface->verbs.rc;
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = iface->xrcd};
    int status;

    recv_qp->qp = ibv_create_qp_ex(rc->port.card->verbs, &attr);
    if (!recv_qp->qp)
        return weft_ib_fail(rc->port.card, "make a queue pair");
    status = weft_rc_qp_init(rc, recv_qp->qp);
    if (!status)
        status = weft_rc_qp_aim(rc, recv_qp->qp, &peer->address, end);
    return status ? status : weft_rc_qp_start(rc, recv_qp->qp, &peer->address, 0);
}

/* -ESTALE if all its holders have let go. Its number may then be another's. */
static int share(weft_xrc_iface_t *iface, weft_xrc_recv_qp_t *recv_qp, const weft_rc_end_t *end)
{
    struct ibv_qp_attr attr;

    errno = weft_xrc_handle_open(iface, end->recv_qp_num, &recv_qp->opened);
    if (errno)
        return errno == EINVAL ? -ESTALE
                               : weft_ib_fail(iface->verbs.rc.port.card, "open a queue pair");
    recv_qp->qp = &recv_qp->opened;
    return weft_xrc_handle_query(iface, recv_qp->qp, &attr) || attr.dest_qp_num != end->qp_num
               ? -ESTALE
               : 0;
}

/* A peer has one send QP to this domain, so all its links here come through one receive QP. */
static int find(weft_xrc_iface_t *iface, weft_rc_peer_t *peer, const weft_rc_end_t *end,
                weft_xrc_recv_qp_t **result)
{
    uint64_t key = peer->address.name + end->serial;
    weft_hash_node_t *node = NULL;
    weft_xrc_recv_qp_t *recv_qp;
    int status;

    while ((node = weft_hash_find(&iface->recv_qps, key, node))) {
        recv_qp = weft_container_of(node, weft_xrc_recv_qp_t, by_sender);
        if (recv_qp->sender == peer->address.name &&
            (!end->recv_qp_num || end->recv_qp_num == recv_qp->qp->qp_num)) {
            *result = recv_qp;
            return 0;
        }
    }
    recv_qp = calloc(1, sizeof(*recv_qp));
    if (!recv_qp)
        return weft_fail(-ENOMEM, "out of memory for a connection");
    recv_qp->sender = peer->address.name;
    recv_qp->serial = end->serial;
    weft_hash_add(&iface->recv_qps, &recv_qp->by_sender, key);
    status = end->recv_qp_num ? share(iface, recv_qp, end) : make(iface, recv_qp, peer, end);
    if (status)
        let_go(iface, recv_qp);
    else
        *result = recv_qp;
    return status;
}

void weft_xrc_recv_qp_release(weft_xrc_link_t *link)
{
    if (link->recv_qp && --link->recv_qp->links == 0)
        let_go(weft_xrc_iface(weft_rc_iface(link->rc.tl.iface)), link->recv_qp);
    link->recv_qp = NULL;
}

/* A receive QP that has refused a request does not tell whether it counted that one. */
static uint32_t stopped_psn(weft_xrc_link_t *link, uint32_t serial)
{
    struct ibv_qp_attr attr;

    if (link->recv_qp && link->recv_qp->serial == serial) {
        link->stopped_serial = serial;
        link->stopped_psn = weft_xrc_handle_query(link->send_qp->iface, link->recv_qp->qp, &attr) ||
                                    attr.qp_state == IBV_QPS_ERR
                                ? WEFT_XRC_NO_PSN
                                : attr.rq_psn;
    }
    return link->stopped_serial == serial ? link->stopped_psn : WEFT_XRC_NO_PSN;
}

void weft_xrc_join(weft_rc_link_t *rc, const weft_rc_end_t *end)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_recv_qp_t *recv_qp = link->recv_qp;
    weft_rc_end_t answer = *end;
    int status = 0;

    if (!link->send_qp || (recv_qp && (int32_t)(end->serial - recv_qp->serial) < 0))
        return; /* too early, or overtaken */
    answer.psn = stopped_psn(link, end->stopped);
    if (!recv_qp || recv_qp->serial != end->serial || end->recv_qp_num)
        status = find(link->send_qp->iface, rc->peer, end, &recv_qp);
    if (!status && recv_qp) {
        answer.recv_qp_num = recv_qp->qp->qp_num;
        if (recv_qp != link->recv_qp) {
            weft_xrc_recv_qp_release(link);
            recv_qp->links++;
            link->recv_qp = recv_qp;
        }
    } else if (status == -ESTALE) {
        answer.recv_qp_num = WEFT_XRC_GONE;
    } else {
        weft_log(WEFT_LOG_WARN, "a connection is refused: %s", weft_last_error());
        answer.recv_qp_num = WEFT_XRC_REFUSED;
    }
    weft_rc_tell(rc, WEFT_RC_JOINED, &answer);
}
