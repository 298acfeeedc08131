/* What every kind of object needs: refusals, its place in its domain, and the launcher's word. */
#include <stdio.h>

#include "ofi/ofi.h"

int ofi_complain(int status, const char *why)
{
    fprintf(stderr, "weft: %s\n", why);
    return status;
}

int ofi_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
    (void)fid, (void)other, (void)flags;
    return -FI_ENOSYS;
}

int ofi_no_control(struct fid *fid, int command, void *arg)
{
    (void)fid, (void)command, (void)arg;
    return -FI_ENOSYS;
}

int ofi_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
    (void)fid, (void)name, (void)flags, (void)ops, (void)context;
    return -FI_ENOSYS;
}

void ofi_domain_hold(ofi_domain_t *domain)
{
    ofi_lock(domain);
    domain->users++;
    ofi_unlock(domain);
}

int ofi_domain_release(ofi_domain_t *domain, const size_t *users)
{
    int status;

    ofi_lock(domain);
    status = users && *users ? -FI_EBUSY : 0;
    domain->users -= !status;
    ofi_unlock(domain);
    return status;
}
