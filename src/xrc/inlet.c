/*
 * The receive queue pairs of peers' trunks. The event thread makes, opens and frees them, so that a
 * sender can recover while the target of its puts makes no progress.
 */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

static void let_go(weft_xrc_iface_t *iface, weft_xrc_inlet_t *inlet)
{
    if (inlet->qp == &inlet->opened)
        weft_xrc_handle_close(iface, inlet->qp);
    else if (inlet->qp)
        weft_rc_qp_free(&iface->verbs.rc, inlet->qp);
    weft_hash_remove(&iface->inlets, &inlet->by_sender);
    free(inlet);
}

static int make(weft_xrc_iface_t *iface, weft_xrc_inlet_t *inlet, const weft_rc_peer_t *peer,
                const weft_rc_end_t *end)
{
    weft_rc_iface_t *rc = &iface->verbs.rc;
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = iface->xrcd};
    int status;

    inlet->qp = ibv_create_qp_ex(rc->port.card->verbs, &attr);
    if (!inlet->qp)
        return weft_ib_fail(rc->port.card, "make a queue pair");
    status = weft_rc_qp_init(rc, inlet->qp);
    if (!status)
        status = weft_rc_qp_aim(rc, inlet->qp, &peer->address, end);
    return status ? status : weft_rc_qp_start(rc, inlet->qp, &peer->address, 0);
}

/* -ESTALE if all its holders have let go. Its number may then be another's. */
static int share(weft_xrc_iface_t *iface, weft_xrc_inlet_t *inlet, const weft_rc_end_t *end)
{
    struct ibv_qp_attr attr;

    errno = weft_xrc_handle_open(iface, end->tag, &inlet->opened);
    if (errno)
        return errno == EINVAL ? -ESTALE
                               : weft_ib_fail(iface->verbs.rc.port.card, "open a queue pair");
    inlet->qp = &inlet->opened;
    return weft_xrc_handle_query(iface, inlet->qp, &attr) || attr.dest_qp_num != end->qp_num
               ? -ESTALE
               : 0;
}

/* A peer has one trunk to this domain, so all its links here come through one inlet. */
static int find(weft_xrc_iface_t *iface, weft_rc_peer_t *peer, const weft_rc_end_t *end,
                weft_xrc_inlet_t **result)
{
    uint64_t key = peer->address.name + end->serial;
    weft_hash_node_t *node = NULL;
    weft_xrc_inlet_t *inlet;
    int status;

    while ((node = weft_hash_find(&iface->inlets, key, node))) {
        inlet = weft_container_of(node, weft_xrc_inlet_t, by_sender);
        if (inlet->sender == peer->address.name && (!end->tag || end->tag == inlet->qp->qp_num)) {
            *result = inlet;
            return 0;
        }
    }
    inlet = calloc(1, sizeof(*inlet));
    if (!inlet)
        return weft_fail(-ENOMEM, "out of memory for a connection");
    inlet->sender = peer->address.name;
    inlet->serial = end->serial;
    weft_hash_add(&iface->inlets, &inlet->by_sender, key);
    status = end->tag ? share(iface, inlet, end) : make(iface, inlet, peer, end);
    if (status)
        let_go(iface, inlet);
    else
        *result = inlet;
    return status;
}

void weft_xrc_inlet_release(weft_xrc_link_t *link)
{
    if (link->inlet && --link->inlet->links == 0)
        let_go(weft_xrc_iface(weft_rc_iface(link->rc.tl.iface)), link->inlet);
    link->inlet = NULL;
}

/* An inlet that has refused a request does not tell whether it counted that one. */
static uint32_t stopped_psn(weft_xrc_link_t *link, uint32_t serial)
{
    struct ibv_qp_attr attr;

    if (link->inlet && link->inlet->serial == serial) {
        link->stopped_serial = serial;
        link->stopped_psn = weft_xrc_handle_query(link->trunk->iface, link->inlet->qp, &attr) ||
                                    attr.qp_state == IBV_QPS_ERR
                                ? WEFT_XRC_NO_PSN
                                : attr.rq_psn;
    }
    return link->stopped_serial == serial ? link->stopped_psn : WEFT_XRC_NO_PSN;
}

void weft_xrc_join(weft_rc_link_t *rc, const weft_rc_end_t *end)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_inlet_t *inlet = link->inlet;
    weft_rc_end_t answer = *end;
    int status = 0;

    if (!link->trunk || (inlet && (int32_t)(end->serial - inlet->serial) < 0))
        return; /* too early, or overtaken */
    answer.psn = stopped_psn(link, end->stopped);
    if (!inlet || inlet->serial != end->serial || end->tag)
        status = find(link->trunk->iface, rc->peer, end, &inlet);
    if (!status && inlet) {
        answer.tag = inlet->qp->qp_num;
        if (inlet != link->inlet) {
            weft_xrc_inlet_release(link);
            inlet->links++;
            link->inlet = inlet;
        }
    } else if (status == -ESTALE) {
        answer.tag = WEFT_XRC_GONE;
    } else {
        weft_log(WEFT_LOG_WARN, "a connection is refused: %s", weft_last_error());
        answer.tag = WEFT_XRC_REFUSED;
    }
    weft_rc_tell(rc, WEFT_RC_JOINED, &answer);
}
