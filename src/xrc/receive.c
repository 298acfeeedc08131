/*
 * Takes receives: on the worker, and on the event thread while the worker is busy.
 *
 * A send that finds no buffer holds up all that follows it on its send QP, for whichever worker. So
 * when half the buffers are used and the worker stays away, the event thread moves their segments
 * to the heap and posts them again. Only the worker grants, so the senders' windows bound that.
 */
#include <errno.h>
#include <stdlib.h>

#include "xrc/xrc.h"

enum {
    GRACE_TIME = 1000 * 1000, /* for the worker to come by, which spares the copies */
    RETRY_TIME = 20 * 1000 * 1000,
    MAX_GRANTS = 4, /* that are unread for one link; each is at least a quarter of a window */
};

typedef struct segment {
    weft_list_t node;
    uint32_t imm, length;
    uint64_t data[];
} segment_t;

/* ---- On the event thread ---- */

static int ask_for_event(weft_xrc_iface_t *iface)
{
    struct ibv_srq_attr attr = {.srq_limit = iface->verbs.rc.rx_count / 2};

    return ibv_modify_srq(iface->verbs.rc.srq, &attr, IBV_SRQ_LIMIT);
}

static void keep(weft_xrc_overflow_t *overflow, segment_t *segment, const struct ibv_wc *wc)
{
    segment_t *shorter = realloc(segment, sizeof(*segment) + wc->byte_len);

    segment = shorter ? shorter : segment;
    segment->imm = le32toh(wc->imm_data);
    segment->length = wc->byte_len;
    memcpy(segment->data, (void *)(uintptr_t)wc->wr_id, wc->byte_len);
    weft_list_append(&overflow->segments, &segment->node);
    overflow->count++;
}

/* Says whether it has emptied the queue. It takes no more than one filling of it. */
static bool make_room(weft_xrc_iface_t *iface)
{
    weft_verbs_iface_t *verbs = &iface->verbs;
    size_t most = iface->link_count * (verbs->rc.address.window + MAX_GRANTS);
    bool empty = false;

    for (uint32_t i = 0; i < verbs->rc.rx_count && iface->overflow.count < most && !empty; i++) {
        /* Before the poll, since a completion cannot be put back. */
        segment_t *segment = malloc(sizeof(*segment) + WEFT_RC_SEGMENT);
        struct ibv_wc wc;

        if (!segment)
            break;
        empty = ibv_poll_cq(verbs->rc.rx_cq, 1, &wc) != 1;
        if (!empty && weft_verbs_is_segment(&wc))
            keep(&iface->overflow, segment, &wc);
        else
            free(segment);
        if (!empty)
            weft_verbs_refill(verbs, wc.wr_id);
    }
    if (verbs->refills)
        weft_verbs_post_refills(verbs);
    return empty;
}

/* It looks again until the queue has been emptied after a request for the next event. */
static void look(weft_timer_t *timer)
{
    weft_xrc_iface_t *iface = weft_container_of(timer, weft_xrc_iface_t, overflow.timer);
    weft_xrc_overflow_t *overflow = &iface->overflow;
    uint64_t delay = GRACE_TIME;

    if (!iface->link_count) {
        ask_for_event(iface);
        return;
    }
    if (pthread_mutex_trylock(&overflow->lock) == 0) {
        if (overflow->pace != WEFT_XRC_BEHIND) {
            size_t before = overflow->count;

            ask_for_event(iface);
            delay = make_room(iface) ? 0 : overflow->count == before ? RETRY_TIME : GRACE_TIME;
        }
        overflow->pace = WEFT_XRC_ABSENT;
        pthread_mutex_unlock(&overflow->lock);
    }
    if (delay)
        weft_timer_start(weft_xrc_env(iface), timer, delay);
}

static void running_low(weft_ib_srq_watch_t *watch)
{
    weft_xrc_iface_t *iface = weft_container_of(watch, weft_xrc_iface_t, overflow.watch);
    weft_xrc_overflow_t *overflow = &iface->overflow;

    if (pthread_mutex_trylock(&overflow->lock) == 0) {
        overflow->pace = WEFT_XRC_ABSENT;
        pthread_mutex_unlock(&overflow->lock);
    }
    weft_timer_start(weft_xrc_env(iface), &overflow->timer, GRACE_TIME);
}

/* ---- On the worker ---- */

static int deliver_kept(weft_xrc_iface_t *iface, const weft_list_t *segments)
{
    int count = 0;

    weft_list_each (node, segments) {
        segment_t *segment = weft_container_of(node, segment_t, node);

        weft_rc_received(&iface->verbs.rc, 0, segment->imm, segment->data, segment->length);
        free(segment);
        count++;
    }
    return count;
}

static int deliver_polled(weft_xrc_iface_t *iface, int count)
{
    weft_verbs_iface_t *verbs = &iface->verbs;

    for (const struct ibv_wc *wc = verbs->rx; wc < verbs->rx + count; wc++)
        if (weft_verbs_is_segment(wc))
            weft_rc_received(&verbs->rc, 0, le32toh(wc->imm_data), (void *)(uintptr_t)wc->wr_id,
                             wc->byte_len);
    pthread_mutex_lock(&iface->overflow.lock);
    for (int i = 0; i < count; i++)
        weft_verbs_refill(verbs, verbs->rx[i].wr_id);
    pthread_mutex_unlock(&iface->overflow.lock);
    return count;
}

/* What arming has found is older than what is kept, and that than what the card's queue holds. */
int weft_xrc_receive(weft_xrc_iface_t *iface)
{
    weft_xrc_overflow_t *overflow = &iface->overflow;
    weft_verbs_iface_t *verbs = &iface->verbs;
    weft_list_t kept;
    int polled = 0;

    weft_list_init(&kept);
    pthread_mutex_lock(&overflow->lock);
    if (verbs->rx_found || !overflow->count) {
        polled = weft_verbs_poll(verbs, verbs->rc.rx_cq, verbs->rx, &verbs->rx_found);
        if (overflow->pace != WEFT_XRC_CAUGHT_UP)
            overflow->pace = polled ? WEFT_XRC_BEHIND : WEFT_XRC_CAUGHT_UP;
    } else {
        for (int i = 0; i < WEFT_RC_POLL_BATCH && overflow->count; i++, overflow->count--)
            weft_list_append(&kept, weft_list_pop(&overflow->segments));
    }
    if (!polled && verbs->refills)
        weft_verbs_post_refills(verbs);
    pthread_mutex_unlock(&overflow->lock);
    return polled ? deliver_polled(iface, polled) : deliver_kept(iface, &kept);
}

/* What is kept later has had a completion, which wakes the worker. */
int weft_xrc_arm(weft_rc_iface_t *rc)
{
    weft_xrc_overflow_t *overflow = &weft_xrc_iface(rc)->overflow;
    int status;

    pthread_mutex_lock(&overflow->lock);
    status = overflow->count ? -EBUSY : weft_verbs_arm(rc);
    pthread_mutex_unlock(&overflow->lock);
    return status;
}

void weft_xrc_overflow_init(weft_xrc_iface_t *iface)
{
    weft_xrc_overflow_t *overflow = &iface->overflow;

    pthread_mutex_init(&overflow->lock, NULL);
    weft_list_init(&overflow->segments);
    weft_list_init(&overflow->watch.node);
    weft_timer_init(&overflow->timer, look);
}

int weft_xrc_start(weft_rc_iface_t *rc)
{
    weft_xrc_iface_t *iface = weft_xrc_iface(rc);
    weft_ib_srq_watch_t *watch = &iface->overflow.watch;
    int status = weft_verbs_start(rc);

    if (status)
        return status;
    weft_async_lock(weft_rc_env(rc));
    *watch = (weft_ib_srq_watch_t){.srq = rc->srq, .low = running_low};
    weft_list_append(&rc->port.card->srq_watches, &watch->node);
    weft_async_unlock(weft_rc_env(rc));
    errno = ask_for_event(iface);
    return errno ? weft_ib_fail(rc->port.card, "watch a shared receive queue") : 0;
}

void weft_xrc_overflow_end(weft_xrc_iface_t *iface)
{
    weft_xrc_overflow_t *overflow = &iface->overflow;

    weft_async_lock(weft_xrc_env(iface));
    weft_list_remove(&overflow->watch.node);
    weft_timer_stop(weft_xrc_env(iface), &overflow->timer);
    weft_async_unlock(weft_xrc_env(iface));
    weft_list_each (node, &overflow->segments)
        free(weft_container_of(node, segment_t, node));
    pthread_mutex_destroy(&overflow->lock);
}
