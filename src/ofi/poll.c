/* A poll set: it makes progress, and says which of its queues and counters have news. */
#include "ofi/progress.h"

typedef struct member {
    weft_list_t node;
    struct fid *fid;
    size_t *users;
    uint64_t seen; /* of a counter */
} member_t;

typedef struct poll_set {
    struct fid_poll fid;
    ofi_domain_t *domain;
    weft_list_t members;
    size_t count;
} poll_set_t;

static bool take_news(member_t *member)
{
    const ofi_counter_t *counter = (ofi_counter_t *)member->fid;
    const ofi_cq_t *cq = (ofi_cq_t *)member->fid;
    uint64_t before = member->seen;

    if (member->fid->fclass == FI_CLASS_CQ)
        return cq->head != cq->tail || cq->overrun;
    member->seen = counter->value + counter->errors;
    return member->seen != before;
}

/* Members take turns, so that a short array starves none. */
static int poll_members(struct fid_poll *fid, void **contexts, int count)
{
    poll_set_t *set = (poll_set_t *)fid;
    int found = 0;
    bool idle;

    ofi_lock(set->domain);
    idle = ofi_progress(set->domain);
    for (size_t i = 0; i < set->count && found < count; i++) {
        member_t *member = weft_container_of(weft_list_pop(&set->members), member_t, node);

        weft_list_append(&set->members, &member->node);
        if (take_news(member))
            contexts[found++] = member->fid->context;
    }
    ofi_unlock(set->domain);
    if (idle && !found)
        ofi_yield(set->domain);
    return found;
}

static int add(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
    poll_set_t *set = (poll_set_t *)fid;
    ofi_counter_t *counter = other->fclass == FI_CLASS_CNTR ? (ofi_counter_t *)other : NULL;
    ofi_cq_t *cq = other->fclass == FI_CLASS_CQ ? (ofi_cq_t *)other : NULL;
    member_t *member;

    if (flags)
        return -FI_EBADFLAGS;
    if (cq ? cq->domain != set->domain : !counter || counter->domain != set->domain)
        return -FI_EINVAL;
    member = malloc(sizeof(*member));
    if (!member)
        return -FI_ENOMEM;
    *member = (member_t){.fid = other, .users = cq ? &cq->users : &counter->users};
    ofi_lock(set->domain);
    weft_list_append(&set->members, &member->node);
    set->count++;
    ++*member->users;
    ofi_unlock(set->domain);
    return 0;
}

static int remove_member(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
    poll_set_t *set = (poll_set_t *)fid;
    int status = -FI_EINVAL;

    if (flags)
        return -FI_EBADFLAGS;
    ofi_lock(set->domain);
    weft_list_each (node, &set->members) {
        member_t *member = weft_container_of(node, member_t, node);

        if (member->fid == other) {
            weft_list_remove(node);
            set->count--;
            --*member->users;
            free(member);
            status = 0;
        }
    }
    ofi_unlock(set->domain);
    return status;
}

static int poll_close(struct fid *fid)
{
    poll_set_t *set = (poll_set_t *)fid;

    if (ofi_domain_release(set->domain, &set->count))
        return -FI_EBUSY;
    free(set);
    return 0;
}

int ofi_poll_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **result)
{
    static struct fi_ops base = {sizeof(base),    poll_close, ofi_no_bind, ofi_no_control,
                                 ofi_no_ops_open, NULL,       NULL};
    static struct fi_ops_poll ops = {sizeof(ops), poll_members, add, remove_member};
    poll_set_t *set;

    if (attr && attr->flags)
        return -FI_EBADFLAGS;
    set = malloc(sizeof(*set));
    if (!set)
        return -FI_ENOMEM;
    *set = (poll_set_t){{{FI_CLASS_POLL, NULL, &base}, &ops}, .domain = (ofi_domain_t *)domain};
    weft_list_init(&set->members);
    ofi_domain_hold(set->domain);
    *result = &set->fid;
    return 0;
}
