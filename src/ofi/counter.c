/* A completion counter. Like a queue, it makes progress when it is read. */
#include "ofi/ofi.h"

static uint64_t read_field(ofi_counter_t *counter, const uint64_t *field)
{
    uint64_t value;
    bool idle;

    ofi_lock(counter->domain);
    idle = ofi_progress(counter->domain);
    value = *field;
    ofi_unlock(counter->domain);
    if (idle)
        ofi_yield(counter->domain);
    return value;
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
    return read_field((ofi_counter_t *)fid, &((ofi_counter_t *)fid)->value);
}

static uint64_t read_errors(struct fid_cntr *fid)
{
    return read_field((ofi_counter_t *)fid, &((ofi_counter_t *)fid)->errors);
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

    if (!counter->may_wait)
        return -FI_ENOSYS;
    ofi_lock(counter->domain);
    errors = counter->errors;
    ofi_unlock(counter->domain);
    while (read_value(fid) < threshold) {
        if (read_errors(fid) != errors)
            return -FI_EAVAIL;
        if (!ofi_wait(start, timeout))
            return -FI_ETIMEDOUT;
    }
    return 0;
}

static int counter_close(struct fid *fid)
{
    ofi_counter_t *counter = (ofi_counter_t *)fid;

    if (ofi_domain_release(counter->domain, &counter->users))
        return -FI_EBUSY;
    free(counter);
    return 0;
}

int ofi_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **result,
                     void *context)
{
    static struct fi_ops base = {sizeof(base),    counter_close, ofi_no_bind, ofi_no_control,
                                 ofi_no_ops_open, NULL,          NULL};
    static struct fi_ops_cntr ops = {sizeof(ops), read_value,   read_errors, add_value,
                                     set_value,   counter_wait, add_errors,  set_errors};
    ofi_counter_t *counter;

    if (attr->events != FI_CNTR_EVENTS_COMP || attr->flags ||
        (attr->wait_obj > FI_WAIT_UNSPEC && attr->wait_obj != FI_WAIT_YIELD))
        return -FI_ENOSYS;
    counter = calloc(1, sizeof(*counter));
    if (!counter)
        return -FI_ENOMEM;
    counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &base}, &ops};
    counter->domain = (ofi_domain_t *)domain;
    counter->may_wait = attr->wait_obj != FI_WAIT_NONE;
    ofi_domain_hold(counter->domain);
    *result = &counter->fid;
    return 0;
}
