/* The calls that exist only so that programs load. docs/ucx.md lists them. */
#include "ucp/newer.h"
#include "ucp/status.h"

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr)
{
    (void)ep, (void)param, (void)attr;
    return ucx_unsupported(__func__);
}

void *ucp_request_alloc(ucp_worker_h worker)
{
    (void)worker;
    ucx_unsupported(__func__);
    return NULL;
}

ucs_status_t ucx_device_local_list(void)
{
    return ucx_unsupported("ucp_device_local_mem_list_create");
}

ucs_status_t ucx_device_remote_list(void)
{
    return ucx_unsupported("ucp_device_remote_mem_list_create");
}

uint32_t ucx_device_list_length(void)
{
    ucx_unsupported("ucp_device_get_mem_list_length");
    return 0;
}

void ucx_device_list_release(void)
{
    ucx_unsupported("ucp_device_mem_list_release");
}

ucs_status_t ucx_device_counter_init(void)
{
    return ucx_unsupported("ucp_device_counter_init");
}

uint64_t ucx_device_counter_read(void)
{
    ucx_unsupported("ucp_device_counter_read");
    return 0;
}
