/*
 * The receive queue pairs of peers' trunks. The event thread makes or opens them, so that a sender
 * can recover while the target of its puts makes no progress.
 *
 * libmlx5 44 crashes when it destroys a handle from ibv_open_qp(). Such handles therefore live in a
 * device context of their own, the keeper, which is replaced once most of them are unused.
 */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

/* libibverbs' memory for a keeper's handle cannot be freed. This shows leak checkers that it is
 * known. */
typedef struct remnant {
    struct remnant *next;
    void *qp, *xrcd;
} remnant_t;

static void never_free(remnant_t *remnant, struct ibv_qp *qp, struct ibv_xrcd *xrcd)
{
    static remnant_t *remnants;

    remnant->qp = qp;
    remnant->xrcd = xrcd; /* which cannot be closed while it has such a handle */
    remnant->next = __atomic_exchange_n(&remnants, remnant, __ATOMIC_RELAXED); /* nobody reads it */
}

/* ---- The keeper ---- */

static void close_keeper(weft_xrc_keeper_t *keeper)
{
    if (keeper->xrcd)
        ibv_close_xrcd(keeper->xrcd);
    if (keeper->verbs)
        ibv_close_device(keeper->verbs);
    *keeper = (weft_xrc_keeper_t){0};
}

/* NULL, with errno, if it fails. */
static struct ibv_qp *keep(weft_xrc_iface_t *iface, weft_xrc_keeper_t *keeper, uint32_t number)
{
    struct ibv_qp_open_attr attr = {
        .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
        .qp_num = number,
        .qp_type = IBV_QPT_XRC_RECV,
    };
    remnant_t *remnant = malloc(sizeof(*remnant));
    struct ibv_qp *qp;

    if (!remnant)
        return NULL;
    if (!keeper->verbs)
        keeper->verbs = ibv_open_device(iface->verbs.rc.port.card->verbs->device);
    if (keeper->verbs && !keeper->xrcd)
        keeper->xrcd = weft_xrc_domain_in(iface, keeper->verbs);
    attr.xrcd = keeper->xrcd;
    qp = keeper->xrcd ? ibv_open_qp(keeper->verbs, &attr) : NULL;
    if (qp) {
        never_free(remnant, qp, keeper->xrcd);
        keeper->used++;
    } else {
        free(remnant);
    }
    return qp;
}

/* Returns the keeper to close: the old one, or the new one if it could not take everything over. */
static weft_xrc_keeper_t replace_keeper(weft_xrc_iface_t *iface)
{
    weft_xrc_keeper_t old = iface->keeper, fresh = {0};

    weft_list_each (node, &iface->inlets) {
        weft_xrc_inlet_t *inlet = weft_container_of(node, weft_xrc_inlet_t, node);

        inlet->next_qp = inlet->kept ? keep(iface, &fresh, inlet->number) : inlet->qp;
        if (!inlet->next_qp)
            return fresh;
    }
    weft_list_each (node, &iface->inlets) {
        weft_xrc_inlet_t *inlet = weft_container_of(node, weft_xrc_inlet_t, node);

        inlet->qp = inlet->next_qp;
    }
    iface->keeper = fresh;
    return old;
}

/* ---- Holding ---- */

static void spend(weft_xrc_iface_t *iface, weft_xrc_inlet_t *inlet)
{
    weft_list_remove(&inlet->node);
    weft_list_append(&iface->spent_inlets, &inlet->node);
    weft_task_post(&iface->task);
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
    inlet->number = inlet->qp->qp_num;
    status = weft_rc_qp_init(rc, inlet->qp);
    if (!status)
        status = weft_rc_qp_aim(rc, inlet->qp, &peer->address, end);
    return status ? status : weft_rc_qp_start(rc, inlet->qp, &peer->address, 0);
}

/* -ESTALE if all its holders have let go. Its number may then be another's. */
static int share(weft_xrc_iface_t *iface, weft_xrc_inlet_t *inlet, const weft_rc_end_t *end)
{
    struct ibv_qp *qp = keep(iface, &iface->keeper, end->tag);
    struct ibv_qp_init_attr unused;
    struct ibv_qp_attr attr;

    if (!qp)
        return errno == EINVAL ? -ESTALE
                               : weft_ib_fail(iface->verbs.rc.port.card, "open a queue pair");
    inlet->qp = qp;
    inlet->kept = true;
    inlet->number = end->tag;
    return ibv_query_qp(qp, &attr, IBV_QP_DEST_QPN, &unused) || attr.dest_qp_num != end->qp_num
               ? -ESTALE
               : 0;
}

/* A peer has one trunk to this domain, so all its links here come through one inlet. */
static int find(weft_xrc_iface_t *iface, weft_rc_peer_t *peer, const weft_rc_end_t *end,
                weft_xrc_inlet_t **result)
{
    weft_xrc_inlet_t *inlet;
    int status;

    weft_list_each (node, &peer->links) {
        inlet = weft_container_of(node, weft_xrc_link_t, rc.peer_node)->inlet;
        if (inlet && inlet->serial == end->serial && (!end->tag || end->tag == inlet->number)) {
            *result = inlet;
            return 0;
        }
    }
    inlet = calloc(1, sizeof(*inlet));
    if (!inlet)
        return weft_fail(-ENOMEM, "out of memory for a connection");
    inlet->serial = end->serial;
    weft_list_append(&iface->inlets, &inlet->node);
    status = end->tag ? share(iface, inlet, end) : make(iface, inlet, peer, end);
    if (status)
        spend(iface, inlet);
    else
        *result = inlet;
    return status;
}

void weft_xrc_inlet_release(weft_xrc_link_t *link)
{
    if (link->inlet && --link->inlet->links == 0)
        spend(weft_xrc_iface(weft_rc_iface(link->rc.tl.iface)), link->inlet);
    link->inlet = NULL;
}

static uint32_t expected_psn(const weft_xrc_inlet_t *inlet)
{
    struct ibv_qp_init_attr unused;
    struct ibv_qp_attr attr;

    return inlet && !ibv_query_qp(inlet->qp, &attr, IBV_QP_RQ_PSN, &unused) ? attr.rq_psn
                                                                            : WEFT_XRC_NO_PSN;
}

void weft_xrc_join(weft_rc_link_t *rc, const weft_rc_end_t *end)
{
    weft_xrc_link_t *link = weft_xrc_link(rc);
    weft_xrc_inlet_t *inlet = link->inlet;
    weft_rc_end_t answer = *end;
    int status = 0;

    if (!link->trunk || (inlet && (int32_t)(end->serial - inlet->serial) < 0))
        return; /* too early, or overtaken */
    if (!inlet || inlet->serial != end->serial || end->tag)
        status = find(link->trunk->iface, rc->peer, end, &inlet);
    if (!status && inlet) {
        if (!link->inlet || link->inlet->serial != end->serial)
            link->previous_psn = expected_psn(link->inlet);
        answer.psn = link->previous_psn;
        inlet->links++;
        weft_xrc_inlet_release(link);
        link->inlet = inlet;
        answer.tag = inlet->number;
    } else if (status == -ESTALE) {
        answer.tag = WEFT_XRC_GONE;
    } else {
        weft_log(WEFT_LOG_WARN, "a connection is refused: %s", weft_last_error());
        answer.tag = WEFT_XRC_REFUSED;
    }
    weft_rc_tell(rc, WEFT_RC_JOINED, &answer);
}

void weft_xrc_inlets_sweep(weft_xrc_iface_t *iface)
{
    weft_xrc_keeper_t done = {0};
    weft_list_t spent;

    weft_list_init(&spent);
    weft_async_lock(weft_xrc_env(iface));
    weft_list_each (node, &iface->spent_inlets) {
        weft_xrc_inlet_t *inlet = weft_container_of(node, weft_xrc_inlet_t, node);

        iface->keeper.used -= inlet->kept;
        iface->keeper.unused += inlet->kept;
        weft_list_remove(node);
        weft_list_append(&spent, node);
    }
    if (iface->keeper.unused >= iface->keeper.used)
        done = replace_keeper(iface);
    weft_async_unlock(weft_xrc_env(iface));
    close_keeper(&done);
    weft_list_each (node, &spent) {
        weft_xrc_inlet_t *inlet = weft_container_of(node, weft_xrc_inlet_t, node);

        if (inlet->qp && !inlet->kept)
            weft_rc_qp_free(&iface->verbs.rc, inlet->qp);
        free(inlet);
    }
}
