/* A completion counter. Like a queue, it makes progress when it is read. */
#include "ofi/progress.h"

typedef struct reading {
    uint64_t value, errors;
} reading_t;

static uint64_t count_added(const ofi_wait_t *wait)
{
    const ofi_counter_t *counter = weft_container_of(wait, ofi_counter_t, wait);

    return counter->value + counter->errors;
}

static reading_t look(ofi_counter_t *counter)
{
    reading_t reading;
    bool idle;

    ofi_lock(counter->domain);
    idle = ofi_progress(counter->domain);
    reading = (reading_t){counter->value, counter->errors};
    counter->seen = count_added(&counter->wait);
    ofi_unlock(counter->domain);
    if (idle)
        ofi_yield(counter->domain);
    return reading;
}

static int write_field(ofi_counter_t *counter, uint64_t *field, bool add, uint64_t value)
{
    ofi_lock(counter->domain);
    *field = add ? *field + value : value;
    ofi_unlock(counter->domain);
    return 0;
}

static uint64_t read_value(struct fid_cntr *fid)
{
    return look((ofi_counter_t *)fid).value;
}

static uint64_t read_errors(struct fid_cntr *fid)
{
    return look((ofi_counter_t *)fid).errors;
}

static int add_value(struct fid_cntr *fid, uint64_t value)
{
    return write_field((ofi_counter_t *)fid, &((ofi_counter_t *)fid)->value, true, value);
}

static int set_value(struct fid_cntr *fid, uint64_t value)
{
    return write_field((ofi_counter_t *)fid, &((ofi_counter_t *)fid)->value, false, value);
}

static int add_errors(struct fid_cntr *fid, uint64_t value)
{
    return write_field((ofi_counter_t *)fid, &((ofi_counter_t *)fid)->errors, true, value);
}

static int set_errors(struct fid_cntr *fid, uint64_t value)
{
    return write_field((ofi_counter_t *)fid, &((ofi_counter_t *)fid)->errors, false, value);
}

static int counter_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
    ofi_counter_t *counter = (ofi_counter_t *)fid;
    uint64_t start = ofi_now(), errors;

    if (counter->wait.kind == FI_WAIT_NONE)
        return -FI_ENOSYS;
    ofi_lock(counter->domain);
    errors = counter->errors;
    ofi_unlock(counter->domain);
    for (reading_t now = look(counter); now.value < threshold; now = look(counter)) {
        if (now.errors != errors)
            return -FI_EAVAIL;
        if (!ofi_wait(&counter->wait, now.value + now.errors, start, timeout))
            return -FI_ETIMEDOUT;
    }
    return 0;
}

int ofi_counter_trywait(ofi_counter_t *counter)
{
    int status;

    ofi_lock(counter->domain);
    status = ofi_wait_arm(&counter->wait, counter->seen);
    counter->seen = count_added(&counter->wait);
    ofi_unlock(counter->domain);
    return status;
}

static int control(struct fid *counter, int command, void *arg)
{
    const ofi_wait_t *wait = &((ofi_counter_t *)counter)->wait;

    return ofi_wait_control(wait->kind, wait->fd, command, arg);
}

static int counter_close(struct fid *fid)
{
    ofi_counter_t *counter = (ofi_counter_t *)fid;

    if (ofi_domain_release(counter->domain, &counter->users))
        return -FI_EBUSY;
    ofi_wait_close(&counter->wait);
    free(counter);
    return 0;
}

int ofi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
                     void *context)
{
    static struct fi_ops base = {sizeof(base),    counter_close, ofi_no_bind, control,
                                 ofi_no_ops_open, NULL,          NULL};
    static struct fi_ops_cntr ops = {sizeof(ops), read_value,   read_errors, add_value,
                                     set_value,   counter_wait, add_errors,  set_errors};
    ofi_counter_t *counter;
    int status;

    if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags)
        return -FI_ENOSYS;
    counter = calloc(1, sizeof(*counter));
    if (!counter)
        return -FI_ENOMEM;
    status = ofi_wait_open(&counter->wait, (ofi_domain_t *)domain, attr->wait_obj, count_added);
    if (status) {
        free(counter);
        return status;
    }
    counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &base}, &ops};
    counter->domain = (ofi_domain_t *)domain;
    ofi_domain_hold(counter->domain);
    *result = &counter->fid;
    return 0;
}
