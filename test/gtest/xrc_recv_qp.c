/* Finds the queue pair that takes a peer's requests, in structs that C++ cannot read. */
#include "xrc_recv_qp.h"

#include "xrc/xrc.h"

struct ibv_qp *receiving_qp(weft_tl_link_t *link)
{
    struct ibv_qp *qp = link->verbs_qp;

    if (qp->qp_type != IBV_QPT_XRC_SEND)
        return qp;
    weft_async_lock(link->iface->worker->env);
    qp = weft_xrc_link(weft_rc_link(link))->recv_qp->qp;
    weft_async_unlock(link->iface->worker->env);
    return qp;
}
