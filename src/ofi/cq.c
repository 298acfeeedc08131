/* A completion queue. Reading it is what makes progress. */
#include <stdio.h>

#include "ofi/progress.h"

enum { FIRST_SIZE = 256, MORE_POLLS = 32, BACKLOG = 1024 };

bool ofi_cq_grow(ofi_cq_t *cq)
{
    size_t mask = 2 * cq->mask + 1;
    ofi_completion_t *ring = calloc(mask + 1, sizeof(*ring));

    cq->overrun |= !ring;
    if (!ring)
        return false;
    for (size_t i = cq->head; i != cq->tail; i++)
        ring[i & mask] = cq->ring[i & cq->mask];
    free(cq->ring);
    cq->ring = ring;
    cq->mask = mask;
    return true;
}

/* libfabric's codes are errno values, apart from a few of its own. */
static int error_code(int status)
{
    return status == -EMSGSIZE ? FI_ETRUNC
           : status == -ERANGE ? FI_EACCES
           : status == -ENOKEY ? FI_EKEYREJECTED
                               : -status;
}

void ofi_cq_fail(ofi_cq_t *cq, struct fi_cq_tagged_entry entry, int status, size_t overflow)
{
    const char *why =
        status == -FI_EKEYREJECTED ? "the peer has no region with this key" : weft_last_error();
    ofi_completion_t *completion = ofi_cq_add(cq, entry);

    if (!completion)
        return;
    completion->error = error_code(status);
    completion->overflow = overflow;
    completion->why = NULL;
    if (status == -ENOMSG || status == -ECANCELED)
        return;
    completion->why = strndup(why, OFI_WHY - 1);
    /* MPI libraries do not ask for the cause, so the first of each kind is printed. */
    if (status != -EMSGSIZE && status != cq->printed)
        cq->printed = ofi_complain(status, why);
}

static inline ssize_t take(ofi_cq_t *cq, uint8_t *to, size_t count, fi_addr_t *sources)
{
    size_t taken = 0;

    for (; cq->head != cq->tail; cq->head++, taken++, to += cq->entry_size) {
        const ofi_completion_t *completion = &cq->ring[cq->head & cq->mask];

        if (__builtin_expect(completion->error, 0))
            return taken ? (ssize_t)taken : -FI_EAVAIL;
        if (taken == count)
            return (ssize_t)taken;
        if (sources)
            sources[taken] = completion->source;
        if (__builtin_expect(cq->entry_size == sizeof(completion->entry), 1))
            memcpy(to, &completion->entry, sizeof(completion->entry));
        else
            memcpy(to, &completion->entry, cq->entry_size);
    }
    return taken ? (ssize_t)taken : cq->overrun ? -FI_EOVERRUN : -FI_EAGAIN;
}

static inline __attribute__((always_inline)) ssize_t read_entries(ofi_cq_t *cq, void *entries,
                                                                  size_t count, fi_addr_t *sources)
{
    bool idle;
    ssize_t result;

    ofi_lock(cq->domain);
    /* Peers are held back while a reader catches up, or they could add more than it takes. */
    idle = (cq->tail - cq->head < BACKLOG || !count) && ofi_progress(cq->domain);
    /* A caller that gets nothing may give up its processor, so work that is at hand comes first. */
    for (int i = 0; i < MORE_POLLS && !idle && !cq->domain->idle && cq->head == cq->tail; i++)
        idle = ofi_progress(cq->domain);
    result = take(cq, entries, count, sources);
    ofi_unlock(cq->domain);
    if (__builtin_expect(idle, 0) && result == -FI_EAGAIN)
        ofi_yield(cq->domain);
    return result;
}

static ssize_t cq_read(struct fid_cq *cq, void *entries, size_t count)
{
    return read_entries((ofi_cq_t *)cq, entries, count, NULL);
}

static ssize_t read_from(struct fid_cq *cq, void *entries, size_t count, fi_addr_t *sources)
{
    return read_entries((ofi_cq_t *)cq, entries, count, sources);
}

/* Gives the cause in the caller's buffer if there is one, else in the queue's. */
static void give_cause(ofi_cq_t *cq, struct fi_cq_err_entry *error)
{
    size_t length = cq->why ? strlen(cq->why) + 1 : 0;

    if (!error->err_data_size || !error->err_data) {
        error->err_data = cq->why;
        error->err_data_size = length;
    } else {
        snprintf(error->err_data, error->err_data_size, "%s", length ? cq->why : "");
        if (length < error->err_data_size)
            error->err_data_size = length;
    }
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *error, uint64_t flags)
{
    ofi_cq_t *cq = (ofi_cq_t *)fid;
    const ofi_completion_t *completion;
    ssize_t result = -FI_EAGAIN;

    (void)flags;
    ofi_lock(cq->domain);
    completion = &cq->ring[cq->head & cq->mask];
    if (cq->head != cq->tail && completion->error) {
        memcpy(error, &completion->entry, sizeof(completion->entry));
        error->olen = completion->overflow;
        error->err = error->prov_errno = completion->error;
        free(cq->why);
        cq->why = completion->why;
        give_cause(cq, error);
        cq->head++;
        result = 1;
    }
    ofi_unlock(cq->domain);
    return result;
}

static uint64_t count_added(const ofi_wait_t *wait)
{
    return weft_container_of(wait, ofi_cq_t, wait)->tail;
}

static uint64_t count_taken(ofi_cq_t *cq)
{
    uint64_t count;

    ofi_lock(cq->domain);
    count = cq->head;
    ofi_unlock(cq->domain);
    return count;
}

static ssize_t wait_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
                         const void *condition, int timeout)
{
    ofi_cq_t *cq = (ofi_cq_t *)fid;
    uint64_t start = ofi_now();
    ssize_t result;

    (void)condition;
    if (cq->wait.kind == FI_WAIT_NONE)
        return -FI_ENOSYS;
    do
        result = read_from(fid, entries, count, sources);
    while (result == -FI_EAGAIN && ofi_wait(&cq->wait, count_taken(cq), start, timeout));
    return result;
}

static ssize_t cq_wait(struct fid_cq *cq, void *entries, size_t count, const void *condition,
                       int timeout)
{
    return wait_from(cq, entries, count, NULL, condition, timeout);
}

int ofi_cq_trywait(ofi_cq_t *cq)
{
    int status;

    ofi_lock(cq->domain);
    status = ofi_wait_arm(&cq->wait, cq->head);
    ofi_unlock(cq->domain);
    return status;
}

static int cq_signal(struct fid_cq *cq)
{
    ofi_wait_signal(&((ofi_cq_t *)cq)->wait);
    return 0;
}

static int control(struct fid *cq, int command, void *arg)
{
    const ofi_wait_t *wait = &((ofi_cq_t *)cq)->wait;

    return ofi_wait_control(wait->kind, wait->fd, command, arg);
}

static const char *cq_strerror(struct fid_cq *cq, int error, const void *data, char *text,
                               size_t length)
{
    const char *why = data && *(const char *)data ? data : fi_strerror(error);

    (void)cq;
    if (!text || !length)
        return why;
    snprintf(text, length, "%s", why);
    return text;
}

static int cq_close(struct fid *fid)
{
    ofi_cq_t *cq = (ofi_cq_t *)fid;

    if (ofi_domain_release(cq->domain, &cq->users))
        return -FI_EBUSY;
    ofi_wait_close(&cq->wait);
    for (; cq->head != cq->tail; cq->head++)
        if (cq->ring[cq->head & cq->mask].error)
            free(cq->ring[cq->head & cq->mask].why);
    free(cq->why);
    free(cq->ring);
    free(cq);
    return 0;
}

int ofi_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **result,
                void *context)
{
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };
    static struct fi_ops base = {sizeof(base),    cq_close, ofi_no_bind, control,
                                 ofi_no_ops_open, NULL,     NULL};
    static struct fi_ops_cq ops = {sizeof(ops), cq_read,   read_from, read_error,
                                   cq_wait,     wait_from, cq_signal, cq_strerror};
    ofi_cq_t *cq;
    int status;

    if (attr->format > FI_CQ_FORMAT_TAGGED || attr->flags & ~FI_AFFINITY)
        return -FI_ENOSYS;
    cq = calloc(1, sizeof(*cq));
    if (!cq)
        return -FI_ENOMEM;
    cq->ring = calloc(FIRST_SIZE, sizeof(*cq->ring));
    status = cq->ring
                 ? ofi_wait_open(&cq->wait, (ofi_domain_t *)domain, attr->wait_obj, count_added)
                 : -FI_ENOMEM;
    if (status) {
        free(cq->ring);
        free(cq);
        return status;
    }
    if (attr->format == FI_CQ_FORMAT_UNSPEC)
        attr->format = FI_CQ_FORMAT_CONTEXT;
    cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &base}, &ops};
    cq->domain = (ofi_domain_t *)domain;
    cq->mask = FIRST_SIZE - 1;
    cq->entry_size = entry_sizes[attr->format];
    ofi_domain_hold(cq->domain);
    *result = &cq->fid;
    return 0;
}
