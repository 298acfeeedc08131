/* Memory domains: the kinds of buffer that a put or get can have on the local side. */
#ifndef WEFT_CORE_DOMAIN_H
#define WEFT_CORE_DOMAIN_H

#include <weft/tl/list.h>
#include <weft/weft.h>

struct weft_domain {
    weft_domain_type_t type;
    weft_context_t *context;
    weft_list_t node; /* guarded by the dispatcher's lock */
    weft_domain_params_t params;
    char name[64];
};

void weft_domains_init(weft_context_t *context);
void weft_domains_destroy(weft_context_t *context);

#endif
