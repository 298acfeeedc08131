/* Memory domains: where a local buffer lies that the processor may not be able to touch. */
#ifndef WEFT_CORE_DOMAIN_H
#define WEFT_CORE_DOMAIN_H

#include <weft/weft.h>

void weft_domains_init(weft_context_t *context);
void weft_domains_destroy(weft_context_t *context);

#endif
