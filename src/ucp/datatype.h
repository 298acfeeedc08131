/* Turns UCP's datatypes into Weft's buffers. */
#ifndef WEFT_UCP_DATATYPE_H
#define WEFT_UCP_DATATYPE_H

#include "ucp/objects.h"

/* One use of a generic datatype. */
typedef struct ucx_packer ucx_packer_t;

static inline ucp_datatype_t ucx_datatype(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype
                                                            : ucp_dt_make_contig(1);
}

static inline bool ucx_is_contiguous(ucp_datatype_t datatype)
{
    return (datatype & UCP_DATATYPE_CLASS_MASK) == UCP_DATATYPE_CONTIG;
}

/* Of a contiguous datatype. */
static inline size_t ucx_length(ucp_datatype_t datatype, size_t count)
{
    return count * (datatype >> UCP_DATATYPE_SHIFT);
}

/* Describes the caller's data. For a generic datatype it sets `packer`, which must be finished. */
int ucx_buffer_start(weft_buffer_t *buffer, ucx_packer_t **packer, const void *data, size_t count,
                     const ucp_request_param_t *param, bool receiving);

size_t ucx_buffer_length(const weft_buffer_t *buffer);

/* Copies bytes into a buffer that has room for them. */
int ucx_buffer_write(ucp_context_h context, const weft_buffer_t *buffer, size_t offset,
                     const void *from, size_t length);

/* Ends the use, and returns the status of its operation. */
ucs_status_t ucx_packer_finish(ucx_packer_t *packer, ucs_status_t status);

/* Frees it without a call to the datatype, whose owner may be gone. */
void ucx_packer_abandon(ucx_packer_t *packer);

#endif
