/* Opens and closes a context, and answers questions about it. */
#include <errno.h>
#include <stdlib.h>

#include "builtin/builtin.h"
#include "capture/settings.h"
#include "core/ep/worker.h"
#include "core/mem/cache.h"
#include "core/mem/domain.h"
#include "core/mem/region.h"

int weft_open(const weft_params_t *given, weft_context_t **result)
{
    weft_context_t *context;
    weft_params_t params;
    int status = weft_params_read(&params, sizeof(params), given, "weft_params_t");

    if (status)
        return status;
    if (!result)
        return weft_fail(-EINVAL, "weft_open needs a place for the context");
    context = calloc(1, sizeof(*context));
    if (!context)
        return weft_fail(-ENOMEM, "out of memory for a context");
    weft_list_init(&context->workers);
    status = weft_env_init(&context->env, weft_builtin, weft_capture_settings, &params);
    if (status) {
        free(context);
        return status;
    }
    weft_gpus_init(context);
    weft_gpu_cache_init(context);
    weft_domains_init(context);
    weft_regions_init(context);
    status = weft_devices_open(&context->devices, &context->env);
    weft_cache_init(context);
    if (!status)
        status = weft_async_start(&context->env);
    if (status) {
        weft_settings_locate_error(&context->env.settings);
        weft_close(context);
        return status;
    }
    *result = context;
    return 0;
}

void weft_close(weft_context_t *context)
{
    if (!context || context->env.async.forked)
        return;
    weft_list_each (node, &context->workers)
        weft_worker_destroy(weft_container_of(node, weft_worker_t, node));
    if (!weft_list_empty(&context->workers))
        return; /* it was called in a callback, which has been logged */
    weft_domains_destroy(context);
    weft_regions_destroy(context);
    weft_gpu_cache_destroy(context);
    weft_gpus_destroy(context);
    weft_cache_destroy(context);
    weft_devices_close(&context->devices, &context->env);
    weft_env_destroy(&context->env);
    free(context);
}

int weft_transport_query(weft_context_t *context, size_t index, weft_transport_info_t *given)
{
    const weft_tl_device_t *device;
    weft_transport_info_t info;

    if (index >= context->devices.count)
        return weft_fail(-ENOENT, "the transport table has %zu entries", context->devices.count);
    device = context->devices.all[index];
    info = (weft_transport_info_t){
        .transport = device->component->name,
        .device = device->name,
        .why = weft_device_usable(device) ? device->component->purpose : device->why,
        .detail = device->detail,
        .usable = weft_device_usable(device),
        .caps = device->caps,
        .max_inline = device->max_inline,
        .max_segment = device->max_segment,
        .verbs_context = device->verbs_context,
        .verbs_pd = device->verbs_pd,
        .features = device->features ? device->features : "",
    };
    return weft_info_write(given, &info, sizeof(info), "weft_transport_info_t");
}

uint32_t weft_memory_types(weft_context_t *context)
{
    uint32_t types = 1 << WEFT_MEMORY_HOST;

    for (const weft_builtin_t *builtin = weft_builtin; builtin->name; builtin++)
        if (builtin->gpu && builtin->gpu->load(context ? &context->env : NULL) == 0)
            types |= builtin->gpu->types;
    return types;
}

int weft_setting_query(weft_context_t *context, size_t index, weft_setting_info_t *given)
{
    const weft_setting_t *setting = weft_env_setting(&context->env, index);
    weft_setting_info_t info;

    if (!setting)
        return -ENOENT;
    info = (weft_setting_info_t){
        .name = setting->name,
        .value = setting->text,
        .source = setting->source,
        .help = setting->help,
    };
    return weft_info_write(given, &info, sizeof(info), "weft_setting_info_t");
}
