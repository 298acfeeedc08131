/* Holds each reliable request back for the time that its data would take on the two links. */
#include "base/util.h"
#include "card/work.h"

/* On a real link, so short a request slips in between the packets of a long one. */
enum { FREE_BYTES = 256 };

/* Takes the next free stretch of one direction of a card's link, and returns its end. */
static uint64_t book(struct sm_card *card, enum sm_direction direction, const struct sm_work *work)
{
    uint64_t *free_at = &card->link_free_at[direction];

    if (!card->profile.mbits)
        return 0;
    /* Not from now, so that the fabric's own delays cost the link nothing. */
    *free_at = sm_max(*free_at, work->qp->busy_since) +
               work->local.length * 8 * SM_US / card->profile.mbits;
    return *free_at;
}

uint64_t sm_wire_delay(const struct sm_work *work)
{
    struct sm_qp *qp = work->qp, *peer = sm_qp_find(work->target);
    bool reads = work->operation == SM_DO_READ;
    uint64_t now;

    if (!qp->arrives_at && peer && work->local.length > FREE_BYTES)
        qp->arrives_at = sm_max(book(qp->card, reads ? SM_INWARD : SM_OUTWARD, work),
                                book(peer->card, reads ? SM_OUTWARD : SM_INWARD, work));
    if (!qp->arrives_at)
        return 0;
    now = sm_now();
    return qp->arrives_at > now ? qp->arrives_at - now : 0;
}
