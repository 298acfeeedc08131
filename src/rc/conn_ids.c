/* The connection ids by which an interface knows its links in what it receives. */
#include <errno.h>
#include <stdlib.h>

#include "rc/private.h"

static int grow_conn_ids(weft_rc_iface_t *iface)
{
    uint32_t mask = iface->conn_id_mask * 2 + 1;
    weft_rc_link_t **table =
        mask < WEFT_RC_CONN_IDS ? calloc(mask + 1, sizeof(weft_rc_link_t *)) : NULL;

    if (!table)
        return weft_fail(-ENOMEM, "no room for more than %u connections", iface->conn_id_count);
    for (uint32_t i = 0; i <= iface->conn_id_mask; i++)
        if (iface->by_conn_id[i])
            table[iface->by_conn_id[i]->local.conn_id & mask] = iface->by_conn_id[i];
    free(iface->by_conn_id);
    iface->by_conn_id = table;
    iface->conn_id_mask = mask;
    return 0;
}

/* The ids count up, so one comes again only after millions of links. */
static uint32_t free_conn_id(weft_rc_iface_t *iface)
{
    while (iface->by_conn_id[++iface->next_conn_id & iface->conn_id_mask])
        continue;
    return iface->next_conn_id % WEFT_RC_CONN_IDS;
}

/* Queues are locked memory, and matter more than cached registrations. */
static int create_qp(weft_rc_iface_t *iface, weft_rc_link_t *link)
{
    int status = iface->layer->qp_ops->create(link);

    if (status == -ENOMEM && iface->tl.worker->up->evict(&iface->tl))
        status = iface->layer->qp_ops->create(link);
    return status;
}

int weft_rc_link_create(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    int status = iface->conn_id_count * 2 >= iface->conn_id_mask ? grow_conn_ids(iface) : 0;

    link->depth = iface->tx_depth;
    if (!status)
        status = create_qp(iface, link);
    if (status)
        return status;
    weft_async_lock(weft_rc_env(iface));
    link->local.conn_id = free_conn_id(iface);
    weft_async_unlock(weft_rc_env(iface));
    iface->by_conn_id[link->local.conn_id & iface->conn_id_mask] = link;
    iface->conn_id_count++;
    link->created = true;
    return iface->layer->adopt ? iface->layer->adopt(link) : 0;
}

void weft_rc_link_destroy(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);

    iface->layer->qp_ops->destroy(link);
    iface->by_conn_id[link->local.conn_id & iface->conn_id_mask] = NULL;
    iface->conn_id_count--;
    link->created = false;
    link->tl.verbs_qp = NULL;
}
