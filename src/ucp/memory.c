/* Maps memory, and packs its keys. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "ucp/newer.h"
#include "ucp/rkey.h"

struct ucp_mem {
    weft_mem_t *weft; /* NULL if it is empty */
    void *address;
    size_t length;
    uint64_t id;
    ucs_memory_type_t type;
};

static uint32_t access_of(const ucp_mem_map_params_t *params)
{
    unsigned prot = params->field_mask & UCP_MEM_MAP_PARAM_FIELD_PROT ? params->prot : ~0U;

    return (prot & UCP_MEM_MAP_PROT_REMOTE_READ ? WEFT_ACCESS_READ : 0) |
           (prot & UCP_MEM_MAP_PROT_REMOTE_WRITE ? WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC : 0);
}

static int map(ucp_context_h context, const ucp_mem_map_params_t *given, ucp_mem_h mem)
{
    unsigned flags = given->field_mask & UCP_MEM_MAP_PARAM_FIELD_FLAGS ? given->flags : 0;
    weft_mem_params_t params = {sizeof(params), mem->address, mem->length,
                                .access = access_of(given)};
    int status;

    if (flags & UCP_MEM_MAP_FIXED && (!(flags & UCP_MEM_MAP_ALLOCATE) || !mem->address))
        return weft_fail(-EINVAL, "UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE and an address");
    if (!mem->length)
        return 0;
    if (flags & UCP_MEM_MAP_ALLOCATE) {
        params.address = flags & UCP_MEM_MAP_FIXED ? mem->address : NULL;
        params.flags = flags & UCP_MEM_MAP_FIXED ? WEFT_MEM_REPLACE : 0;
        params.memory_type = mem->type;
        return weft_mem_alloc(context->weft, &params, &mem->weft);
    }
    if (!mem->address)
        return weft_fail(-EINVAL, "ucp_mem_map needs an address, or UCP_MEM_MAP_ALLOCATE");
    status = weft_mem_register(context->weft, &params, &mem->weft);
    /* MPI makes windows of constant data too, and names no rights. */
    if (status == -EFAULT && !(given->field_mask & UCP_MEM_MAP_PARAM_FIELD_PROT)) {
        params.access = WEFT_ACCESS_READ;
        status = weft_mem_register(context->weft, &params, &mem->weft);
    }
    return status;
}

ucs_status_t ucp_mem_map(ucp_context_h context, const ucp_mem_map_params_t *params,
                         ucp_mem_h *result)
{
    static uint64_t ids;
    uint64_t fields = params->field_mask;
    ucs_memory_type_t type = fields & UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE &&
                                     params->memory_type < UCS_MEMORY_TYPE_UNKNOWN
                                 ? params->memory_type
                                 : UCS_MEMORY_TYPE_HOST;
    ucp_mem_h mem;
    int status;

    if (fields & UCX_MAP_EXPORTED)
        return ucx_unsupported("ucp_mem_map of an exported handle");
    if (!(weft_memory_types(context->weft) >> type & 1))
        return ucx_refuse(UCS_ERR_UNSUPPORTED,
                          "ucp_mem_map cannot have memory of type %d here (see weft-info --why)",
                          (int)type);
    if (!(fields & UCP_MEM_MAP_PARAM_FIELD_LENGTH))
        return ucx_refuse(UCS_ERR_INVALID_PARAM, "ucp_mem_map needs a length");
    mem = malloc(sizeof(*mem));
    if (!mem)
        return UCS_ERR_NO_MEMORY;
    *mem = (struct ucp_mem){NULL, fields & UCP_MEM_MAP_PARAM_FIELD_ADDRESS ? params->address : NULL,
                            params->length, __atomic_add_fetch(&ids, 1, __ATOMIC_RELAXED), type};
    status = map(context, params, mem);
    if (status) {
        free(mem);
        return ucx_failure(status);
    }
    mem->address = mem->weft ? weft_mem_address(mem->weft) : NULL;
    if (mem->weft)
        mem->type = (ucs_memory_type_t)weft_memory_type(context->weft, mem->address);
    __atomic_add_fetch(&context->maps, 1, __ATOMIC_RELAXED);
    *result = mem;
    return UCS_OK;
}

ucs_status_t ucp_mem_unmap(ucp_context_h context, ucp_mem_h mem)
{
    if (!mem)
        return UCS_OK;
    __atomic_sub_fetch(&context->maps, 1, __ATOMIC_RELAXED);
    weft_mem_release(mem->weft);
    free(mem);
    return UCS_OK;
}

ucs_status_t ucp_mem_query(ucp_mem_h mem, ucp_mem_attr_t *attr)
{
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_ADDRESS)
        attr->address = mem->address;
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_LENGTH)
        attr->length = mem->length;
    if (attr->field_mask & UCP_MEM_ATTR_FIELD_MEM_TYPE)
        attr->mem_type = mem->type;
    return UCS_OK;
}

/* The advice itself changes nothing, as a region is ready once it is mapped. */
ucs_status_t ucp_mem_advise(ucp_context_h context, ucp_mem_h mem, ucp_mem_advise_params_t *params)
{
    const uint64_t needed = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS | UCP_MEM_ADVISE_PARAM_FIELD_LENGTH |
                            UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;

    (void)context;
    if ((params->field_mask & needed) != needed || params->length > mem->length ||
        (uintptr_t)params->address - (uintptr_t)mem->address > mem->length - params->length)
        return ucx_refuse(UCS_ERR_INVALID_PARAM,
                          "ucp_mem_advise needs advice, and a range within the region");
    return UCS_OK;
}

void ucp_mem_print_info(const char *size, ucp_context_h context, FILE *stream)
{
    (void)context;
    fprintf(stream, "#\n# UCP memory on Weft\n#\n# %s: host memory that local peers map\n#\n",
            size);
}

/* ---- Packed keys ---- */

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h mem, void **packed, size_t *length)
{
    ucx_key_head_t head = {htole64((uintptr_t)mem->address), htole64(mem->length),
                           htole64(mem->id)};
    const void *key = "";
    size_t key_length = 0;
    int status = mem->weft ? weft_rkey_pack(mem->weft, &key, &key_length) : 0;

    (void)context;
    if (status)
        return ucx_failure(status);
    *length = sizeof(head) + key_length;
    *packed = malloc(*length);
    if (!*packed)
        return UCS_ERR_NO_MEMORY;
    memcpy(mempcpy(*packed, &head, sizeof(head)), key, key_length);
    return UCS_OK;
}

void ucp_rkey_buffer_release(void *packed)
{
    free(packed);
}

ucs_status_t ucx_memh_pack(ucp_mem_h mem, const ucx_pack_params_t *params, void **packed,
                           size_t *length)
{
    if (params->fields & UCX_PACK_FLAGS && params->flags & UCX_PACK_EXPORT)
        return ucx_unsupported("ucp_memh_pack with UCP_MEMH_PACK_FLAG_EXPORT");
    return ucp_rkey_pack(NULL, mem, packed, length);
}

void ucx_memh_buffer_release(void *packed, const void *params)
{
    (void)params;
    free(packed);
}
