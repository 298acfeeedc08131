/* Keeps a context's memory domains, and says which of them a device supports. */
#include "core/mem/domain.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/mem/region.h"

/* A buffer of the RDMA domain lies in a region, which is its context and gives it its keys. */
static int translate_region(void *arg, const weft_translation_t *translation,
                            weft_keyed_iov_t *pieces, size_t capacity)
{
    const weft_context_t *context = arg;
    const weft_mem_t *mem = translation->context;
    size_t length = translation->length;

    (void)capacity;
    if (!mem || !weft_within(mem->span.start, mem->span.end - mem->span.start, translation->address,
                             length))
        return -ERANGE;
    for (size_t i = 0; i < context->devices.count; i++) {
        const weft_tl_device_t *device = context->devices.all[i];
        const weft_reg_t *reg = weft_region_reg_on(mem, device->memory);

        if (reg && device->verbs_pd == translation->verbs_pd) {
            uint32_t lkey = weft_reg_lkey(reg, (void *)(uintptr_t)translation->address, &length);

            *pieces = (weft_keyed_iov_t){translation->address, length, lkey, 0};
            return 1;
        }
    }
    return -ENODEV;
}

void weft_domains_init(weft_context_t *context)
{
    weft_list_init(&context->domains);
    context->host_domain = (weft_domain_t){WEFT_DOMAIN_HOST, context, .name = "host"};
    context->rdma_domain =
        (weft_domain_t){WEFT_DOMAIN_RDMA, context, .name = "rdma",
                        .params = {.translate = translate_region, .arg = context}};
    weft_list_append(&context->domains, &context->host_domain.node);
    weft_list_append(&context->domains, &context->rdma_domain.node);
}

void weft_domains_destroy(weft_context_t *context)
{
    weft_list_each (node, &context->domains)
        weft_domain_unregister(weft_container_of(node, weft_domain_t, node));
}

int weft_domain_register(weft_context_t *context, const weft_domain_params_t *given,
                         weft_domain_t **result)
{
    weft_domain_params_t params;
    weft_domain_t *domain;
    int status = weft_params_read(&params, sizeof(params), given, "weft_domain_params_t");

    if (status)
        return status;
    if (!context || !result || !params.name || !params.pull != !params.push ||
        (!params.translate && !params.pull))
        return weft_fail(-EINVAL,
                         "a domain needs a name, and `translate` or both `pull` and `push`");
    domain = malloc(sizeof(*domain));
    if (!domain)
        return weft_fail(-ENOMEM, "out of memory for a domain");
    *domain = (weft_domain_t){WEFT_DOMAIN_FOREIGN, context, .params = params};
    snprintf(domain->name, sizeof(domain->name), "%s", params.name);
    weft_async_lock(&context->env);
    weft_list_append(&context->domains, &domain->node);
    weft_async_unlock(&context->env);
    *result = domain;
    return 0;
}

void weft_domain_unregister(weft_domain_t *domain)
{
    if (!domain || domain->type != WEFT_DOMAIN_FOREIGN)
        return;
    weft_async_lock(&domain->context->env);
    weft_list_remove(&domain->node);
    weft_async_unlock(&domain->context->env);
    free(domain);
}

int weft_domain_query(weft_context_t *context, size_t transport, weft_domain_t **domains,
                      size_t capacity)
{
    const weft_tl_device_t *device;
    size_t count = 0;

    if (transport >= context->devices.count)
        return weft_fail(-ENOENT, "the transport table has %zu entries", context->devices.count);
    device = context->devices.all[transport];
    if (!weft_device_usable(device))
        return 0;
    weft_async_lock(&context->env);
    weft_list_each (node, &context->domains) {
        weft_domain_t *domain = weft_container_of(node, weft_domain_t, node);

        if (domain->type != WEFT_DOMAIN_HOST && !domain->params.pull && !device->verbs_pd)
            continue;
        if (domains && count < capacity)
            domains[count] = domain;
        count++;
    }
    weft_async_unlock(&context->env);
    return (int)count;
}

weft_domain_type_t weft_domain_type(const weft_domain_t *domain)
{
    return domain->type;
}

const char *weft_domain_name(const weft_domain_t *domain)
{
    return domain->name;
}
