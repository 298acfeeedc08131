/* Changes a link's queue pair behind Weft's back, whether verbs or DevX made it. */
#ifndef TEST_DEVX_QP_H
#define TEST_DEVX_QP_H

#include <weft/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Both return 0 or an errno. */
int move_to_error(weft_tl_link_t *link);
int forbid_atomics(weft_tl_link_t *link);

#ifdef __cplusplus
}
#endif

#endif
