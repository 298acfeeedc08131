/*
 * What UCP gained between UCX 1.13 and 1.22, so that the oldest headers build the whole library.
 * Each has a name of its own, which cannot clash with newer headers, and the symbol that UCX gives.
 */
#ifndef WEFT_UCP_NEWER_H
#define WEFT_UCP_NEWER_H

#include <ucp/api/ucp.h>

enum {
    UCX_MAJOR = 1,
    UCX_MINOR = 22,
    /* Bits of field masks, and flags. */
    UCX_CONTEXT_COUNTER_SIZE = 1 << 4,
    UCX_EP_TRANSPORTS = 1 << 3,
    UCX_EP_USER_DATA = 1 << 4,
    UCX_MAP_EXPORTED = 1 << 5,
    UCX_PACK_FLAGS = 1 << 0,
    UCX_PACK_EXPORT = 1 << 0,
    UCX_DATATYPE_SIZE = 1 << 0,
    UCX_DATATYPE_BUFFER = 1 << 1,
    UCX_DATATYPE_COUNT = 1 << 2,
};

/* What follows `name` in a ucp_context_attr_t. */
typedef struct ucx_context_attr_tail {
    size_t counter_size;
} ucx_context_attr_tail_t;

/* What follows `remote_sockaddr` in a ucp_ep_attr_t. */
typedef struct ucx_ep_attr_tail {
    void *entries; /* each starts with the names of a transport and of its device */
    unsigned entry_count;
    size_t entry_size;
    void *user_data;
} ucx_ep_attr_tail_t;

typedef struct ucx_pack_params {
    uint64_t fields, flags;
} ucx_pack_params_t;

typedef struct ucx_datatype_attr {
    uint64_t fields;
    size_t size;
    const void *buffer;
    size_t count;
} ucx_datatype_attr_t;

ucs_status_t ucx_dt_query(ucp_datatype_t datatype,
                          ucx_datatype_attr_t *attr) __asm__("ucp_dt_query");
ucs_status_t ucx_memh_pack(ucp_mem_h mem, const ucx_pack_params_t *params, void **packed,
                           size_t *length) __asm__("ucp_memh_pack");
void ucx_memh_buffer_release(void *packed, const void *params) __asm__("ucp_memh_buffer_release");
ucs_status_t ucx_rkey_compare(ucp_worker_h worker, ucp_rkey_h a, ucp_rkey_h b,
                              const uint64_t *fields, int *result) __asm__("ucp_rkey_compare");

/* The calls that prepare communication from GPU kernels. None looks at its arguments. */
ucs_status_t ucx_device_local_list(void) __asm__("ucp_device_local_mem_list_create");
ucs_status_t ucx_device_remote_list(void) __asm__("ucp_device_remote_mem_list_create");
uint32_t ucx_device_list_length(void) __asm__("ucp_device_get_mem_list_length");
void ucx_device_list_release(void) __asm__("ucp_device_mem_list_release");
ucs_status_t ucx_device_counter_init(void) __asm__("ucp_device_counter_init");
uint64_t ucx_device_counter_read(void) __asm__("ucp_device_counter_read");

#endif
