/* Links come and go, and the interface keeps an initiator for each, up to its limit. */
#include <errno.h>

#include "dc_mlx5/dc.h"

int weft_dc_create(weft_rc_link_t *rc)
{
    weft_dc_iface_t *iface = weft_dc_iface(rc->tl.iface);
    weft_dc_link_t *link = weft_dc_link(rc);
    weft_dc_initiator_t *first;

    weft_list_init(&link->turn_node);
    if (iface->initiator_count <= iface->mlx5.rc.conn_id_count &&
        iface->initiator_count < iface->max_initiators) {
        int status = weft_dc_initiator_add(iface);

        if (status && !iface->initiator_count)
            return status; /* with any at all, links can take turns */
    }
    rc->depth = iface->depth;
    first = weft_dc_initiator_at(iface->initiators.next);
    if (!first->holder && !first->stopped)
        weft_dc_lend(first, link);
    weft_async_lock(weft_rc_env(&iface->mlx5.rc));
    rc->local = (weft_rc_end_t){.qp_num = iface->target->qp_num};
    weft_async_unlock(weft_rc_env(&iface->mlx5.rc));
    return 0;
}

/* The path is that of the peer's datagrams, for which the kernel has found any MAC address. */
int weft_dc_connect(weft_rc_link_t *rc)
{
    weft_dc_link_t *link = weft_dc_link(rc);
    struct mlx5dv_ah handle = {0};
    struct mlx5dv_obj object = {.ah = {rc->peer->ah, &handle}};

    errno = mlx5dv_init_obj(&object, MLX5DV_OBJ_AH);
    if (errno)
        return weft_ib_fail(rc->peer->iface->port.card, "read an address handle");
    link->way = handle.av;
    if (link->initiator)
        weft_dc_aim(link);
    return 0;
}

/* No receive buffer is a link's, so there is no event to wait for. */
void weft_dc_drain(weft_rc_link_t *rc)
{
    weft_dc_link_t *link = weft_dc_link(rc);

    weft_list_remove(&link->turn_node);
    if (rc->head != rc->tail)
        weft_dc_initiator_stop(link->initiator);
    rc->last_wqe = true;
}

void weft_dc_destroy(weft_rc_link_t *rc)
{
    weft_dc_iface_t *iface = weft_dc_iface(rc->tl.iface);
    weft_dc_initiator_t *held = weft_dc_link(rc)->initiator;

    if (held)
        weft_dc_take_back(held);
    /* The count still includes this link. Where there are as many, the first has no holder. */
    if (iface->initiator_count >= iface->mlx5.rc.conn_id_count)
        weft_dc_initiator_free(weft_dc_initiator_at(iface->initiators.next));
    else if (held && held->stopped)
        weft_dc_initiator_reset(held);
}
