/* The library's version, and contexts. */
#include <dlfcn.h>
#include <stdlib.h>

#include "ucp/config.h"
#include "ucp/newer.h"
#include "ucp/request.h"
#include "ucp/status.h"

void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release)
{
    *major = UCX_MAJOR;
    *minor = UCX_MINOR;
    *release = 0;
}

const char *ucp_get_version_string(void)
{
    return "1.22.0";
}

ucs_status_t ucp_lib_query(ucp_lib_attr_t *attr)
{
    if (attr->field_mask & UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL)
        attr->max_thread_level = UCS_THREAD_MODE_MULTI;
    return UCS_OK;
}

/* Says whether a function is one of MPICH's, however that was loaded. */
static bool is_in_mpich(ucp_request_init_callback_t function)
{
    Dl_info info;
    void *library;
    bool found;

    if (!function || !dladdr((void *)function, &info))
        return false;
    library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    found = library && dlsym(library, "MPIR_Err_create_code");
    if (library)
        dlclose(library);
    return found;
}

ucs_status_t ucp_init_version(unsigned major, unsigned minor, const ucp_params_t *params,
                              const ucp_config_t *config, ucp_context_h *result)
{
    uint64_t fields = params->field_mask;
    ucp_context_h context;
    ucs_status_t status;

    if (major != UCX_MAJOR)
        return ucx_refuse(UCS_ERR_UNSUPPORTED,
                          "the program was built for UCX %u.%u, and Weft has the interface of %s",
                          major, minor, ucp_get_version_string());
    if (!(fields & UCP_PARAM_FIELD_FEATURES) || !params->features)
        return ucx_refuse(UCS_ERR_INVALID_PARAM, "ucp_init needs at least one feature");
    context = calloc(1, sizeof(*context));
    if (!context)
        return UCS_ERR_NO_MEMORY;
    if (fields & UCP_PARAM_FIELD_REQUEST_SIZE)
        context->request_size = params->request_size;
    if (fields & UCP_PARAM_FIELD_REQUEST_INIT)
        context->request_init = params->request_init;
    if (fields & UCP_PARAM_FIELD_REQUEST_CLEANUP)
        context->request_cleanup = params->request_cleanup;
    if (fields & UCP_PARAM_FIELD_NAME && params->name)
        snprintf(context->name, sizeof(context->name), "%s", params->name);
    else
        snprintf(context->name, sizeof(context->name), "%p", (void *)context);
    context->for_mpich = is_in_mpich(context->request_init);
    status = ucx_config_open(config, &context->weft);
    if (status) {
        free(context);
        return status;
    }
    context->has_gpus = weft_memory_types(context->weft) != 1 << WEFT_MEMORY_HOST;
    *result = context;
    return UCS_OK;
}

void ucp_cleanup(ucp_context_h context)
{
    weft_close(context->weft);
    free(context);
}

_Static_assert((int)UCS_MEMORY_TYPE_HOST == WEFT_MEMORY_HOST &&
                   (int)UCS_MEMORY_TYPE_CUDA == WEFT_MEMORY_CUDA &&
                   (int)UCS_MEMORY_TYPE_CUDA_MANAGED == WEFT_MEMORY_CUDA_MANAGED,
               "the two have the same numbers for memory types");

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t *attr)
{
    ucx_context_attr_tail_t *tail = (void *)(&attr->name + 1);

    if (attr->field_mask & UCP_ATTR_FIELD_REQUEST_SIZE)
        attr->request_size = sizeof(ucx_request_t);
    if (attr->field_mask & UCP_ATTR_FIELD_THREAD_MODE)
        attr->thread_mode = UCS_THREAD_MODE_MULTI;
    if (attr->field_mask & UCP_ATTR_FIELD_MEMORY_TYPES)
        attr->memory_types = weft_memory_types(context->weft);
    if (attr->field_mask & UCP_ATTR_FIELD_NAME)
        snprintf(attr->name, sizeof(attr->name), "%s", context->name);
    if (attr->field_mask & UCX_CONTEXT_COUNTER_SIZE)
        tail->counter_size = 0;
    return UCS_OK;
}

/* Open MPI parses the lines of the resources. */
void ucp_context_print_info(ucp_context_h context, FILE *stream)
{
    weft_transport_info_t info = {.size = sizeof(info)};

    fprintf(stream, "#\n# UCP context on Weft %s\n#\n", weft_version());
    for (size_t i = 0; weft_transport_query(context->weft, i, &info) == 0; i++)
        if (info.usable)
            fprintf(stream, "# resource %zu : md %zu dev %zu flags -- %s/%s\n", i, i, i,
                    info.transport, *info.device ? info.device : "memory");
    fprintf(stream, "#\n");
}
