/* UCX's variables, as defaults for Weft's settings. */
#ifndef WEFT_UCP_CONFIG_H
#define WEFT_UCP_CONFIG_H

#include "ucp/objects.h"

/* Opens Weft with a configuration; for NULL, with that of the environment. */
ucs_status_t ucx_config_open(const ucp_config_t *config, weft_context_t **context);

#endif
