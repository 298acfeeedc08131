/* The tags by which an interface knows its links in what it receives. */
#include <errno.h>
#include <stdlib.h>

#include "rc/private.h"

static int grow_tags(weft_rc_iface_t *iface)
{
    uint32_t mask = iface->tag_mask * 2 + 1;
    weft_rc_link_t **table =
        mask < WEFT_RC_TAGS ? calloc(mask + 1, sizeof(weft_rc_link_t *)) : NULL;

    if (!table)
        return weft_fail(-ENOMEM, "no room for more than %u connections", iface->tag_count);
    for (uint32_t i = 0; i <= iface->tag_mask; i++)
        if (iface->by_tag[i])
            table[iface->by_tag[i]->near.tag & mask] = iface->by_tag[i];
    free(iface->by_tag);
    iface->by_tag = table;
    iface->tag_mask = mask;
    return 0;
}

/* Tags count up, so one comes again only after millions of links. */
static uint32_t free_tag(weft_rc_iface_t *iface)
{
    while (iface->by_tag[++iface->next_tag & iface->tag_mask])
        continue;
    return iface->next_tag % WEFT_RC_TAGS;
}

/* Queues are locked memory, and matter more than cached registrations. */
static int place_on_carrier(weft_rc_iface_t *iface, weft_rc_link_t *link)
{
    int status = iface->layer->carrier->create(link);

    if (status == -ENOMEM && iface->tl.worker->up->evict(&iface->tl))
        status = iface->layer->carrier->create(link);
    return status;
}

int weft_rc_link_create(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);
    int status = iface->tag_count * 2 >= iface->tag_mask ? grow_tags(iface) : 0;

    link->depth = iface->tx_depth;
    if (!status)
        status = place_on_carrier(iface, link);
    if (status)
        return status;
    weft_async_lock(weft_rc_env(iface));
    link->near.tag = free_tag(iface);
    weft_async_unlock(weft_rc_env(iface));
    iface->by_tag[link->near.tag & iface->tag_mask] = link;
    iface->tag_count++;
    link->created = true;
    return iface->layer->adopt ? iface->layer->adopt(link) : 0;
}

void weft_rc_link_destroy(weft_rc_link_t *link)
{
    weft_rc_iface_t *iface = weft_rc_iface(link->tl.iface);

    iface->layer->carrier->destroy(link);
    iface->by_tag[link->near.tag & iface->tag_mask] = NULL;
    iface->tag_count--;
    link->created = false;
    link->tl.verbs_qp = NULL;
}
