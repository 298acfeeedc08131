/* Creates, describes, flushes and closes endpoints, and reports their failures. */
#ifndef WEFT_UCP_EP_H
#define WEFT_UCP_EP_H

#include <netdb.h>

#include "ucp/objects.h"

/* The `on_error` of Weft's worker. */
void ucx_ep_failed(void *arg, weft_ep_t *weft, int status, const char *why);

/* Frees a worker's endpoints. Weft's worker is gone. */
void ucx_eps_end(ucp_worker_h worker);

/* Gives a socket address in the form that Weft takes. */
int ucx_socket_name(const ucs_sock_addr_t *address, char host[NI_MAXHOST], uint32_t *port);

/* Copies one of Weft's socket addresses. */
void ucx_socket_copy(struct sockaddr_storage *to, const struct sockaddr *from);

#endif
