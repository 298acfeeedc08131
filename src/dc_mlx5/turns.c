/*
 * Decides which links hold the initiators.
 *
 * A link keeps its initiator until another needs it, so a worker with few busy peers posts as it
 * would on RC. When there is none to take, links wait in line, and holders go to the back of that
 * line after a turn.
 */
#include <endian.h>

#include "dc_mlx5/dc.h"

enum { TURN = 64 }; /* blocks, over which the card's cost of turning to another target is spread */

void weft_dc_aim(weft_dc_link_t *link)
{
    const weft_rc_link_t *rc = &link->mlx5.rc;
    bool whole = link->initiator->iface->path_size != WEFT_DC_SHORT_PATH;
    struct mlx5_wqe_av *path = &link->initiator->path;

    *path = *link->way;
    path->key.dc_key = htobe64(rc->peer->address.name);
    path->dqp_dct = htobe32(rc->remote.qp_num | (whole ? MLX5_EXTENDED_UD_AV : 0));
}

void weft_dc_lend(weft_dc_initiator_t *initiator, weft_dc_link_t *link)
{
    weft_rc_link_t *rc = &link->mlx5.rc;

    initiator->holder = link;
    initiator->turn_start = initiator->head;
    weft_list_remove(&initiator->node);
    weft_list_append(&initiator->iface->initiators, &initiator->node);
    link->initiator = initiator;
    link->mlx5.sq = initiator->sq;
    if (link->way)
        weft_dc_aim(link);
    rc->head = rc->limit = rc->tail = rc->signalled = initiator->head;
    rc->tl.qp_num = initiator->qp->qp_num;
    rc->tl.verbs_qp = initiator->qp;
    weft_hash_add(&initiator->iface->mlx5.rc.by_qp, &rc->by_qp, rc->tl.qp_num);
}

void weft_dc_take_back(weft_dc_initiator_t *initiator)
{
    weft_rc_link_t *rc = &initiator->holder->mlx5.rc;

    weft_hash_remove(&initiator->iface->mlx5.rc.by_qp, &rc->by_qp);
    rc->limit = initiator->head = rc->head;
    rc->tl.qp_num = 0;
    rc->tl.verbs_qp = NULL;
    initiator->holder->initiator = NULL;
    initiator->holder = NULL;
    weft_list_remove(&initiator->node);
    weft_list_append(initiator->iface->initiators.next, &initiator->node);
}

static bool is_idle(const weft_dc_initiator_t *initiator)
{
    const weft_rc_link_t *rc;

    if (initiator->stopped || !initiator->holder)
        return !initiator->stopped;
    rc = &initiator->holder->mlx5.rc;
    if (rc->head == initiator->turn_start && !weft_list_empty(&rc->wake_node))
        return false; /* it has yet to hear of its turn */
    return rc->head == rc->tail && weft_list_empty(&rc->records);
}

static bool take_idle(weft_dc_iface_t *iface, weft_dc_link_t *link)
{
    weft_list_each (node, &iface->initiators) {
        weft_dc_initiator_t *initiator = weft_dc_initiator_at(node);

        if (!is_idle(initiator))
            continue;
        if (initiator->holder)
            weft_dc_take_back(initiator);
        weft_dc_lend(initiator, link);
        return true;
    }
    return false;
}

static bool may_post(weft_dc_iface_t *iface, weft_dc_link_t *link)
{
    bool nobody_waits = weft_list_empty(&iface->waiting);

    if (!link->initiator)
        return nobody_waits && take_idle(iface, link);
    return nobody_waits || link->mlx5.rc.head - link->initiator->turn_start < TURN;
}

bool weft_dc_has_room(weft_rc_link_t *rc)
{
    weft_dc_iface_t *iface = weft_dc_iface(rc->tl.iface);
    weft_dc_link_t *link = weft_dc_link(rc);

    if (!weft_list_empty(&link->turn_node))
        return false;
    if (!may_post(iface, link)) {
        rc->limit = rc->head;
        weft_list_append(&iface->waiting, &link->turn_node);
        return false;
    }
    /* A turn is often one entry, and its completion frees the initiator with no more ado. */
    rc->hurried = rc->head == link->initiator->turn_start &&
                  iface->mlx5.rc.conn_id_count > iface->initiator_count;
    return true;
}

int weft_dc_give_turns(weft_dc_iface_t *iface)
{
    int count = 0;

    for (; !weft_list_empty(&iface->waiting); count++) {
        weft_dc_link_t *link = weft_container_of(iface->waiting.next, weft_dc_link_t, turn_node);

        if (link->initiator)
            link->initiator->turn_start = link->mlx5.rc.head; /* those before it took others */
        else if (!take_idle(iface, link))
            break;
        weft_list_remove(&link->turn_node);
        weft_rc_wake_later(&link->mlx5.rc);
    }
    if (weft_list_empty(&iface->waiting))
        return count;
    /* A holder whose last entries asked for no completion would never be seen to be idle. */
    weft_list_each (node, &iface->initiators)
        if (weft_dc_initiator_at(node)->holder)
            weft_rc_signal(&weft_dc_initiator_at(node)->holder->mlx5.rc);
    return count;
}
