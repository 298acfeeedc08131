/* The queue pair that takes a peer's requests, which with XRC is not the one that sends. */
#pragma once

#include <weft/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The link has received. */
struct ibv_qp *receiving_qp(weft_tl_link_t *link);

#ifdef __cplusplus
}
#endif
