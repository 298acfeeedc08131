/* Looks up a host as people write it. */
#ifndef WEFT_IP_RESOLVE_H
#define WEFT_IP_RESOLVE_H

#include "ip/offer.h"

enum { WEFT_MAX_RESOLVED = 8 };

/* Takes a name, or an address, perhaps in brackets. Returns how many paths it has found, or an
 * error. It may wait for a name server. */
int weft_ip_resolve(const char *host, weft_ip_path_t paths[WEFT_MAX_RESOLVED]);

enum { WEFT_IP_HOST_PORT = INET6_ADDRSTRLEN + 8 };

/* Writes "192.0.2.1:80" or "[2001:db8::1]:80". */
const char *weft_ip_host_port(const weft_ip_sockaddr_t *address, char text[WEFT_IP_HOST_PORT]);

/* Makes an IPv4 address that is mapped into IPv6 a plain one. */
void weft_ip_unmap(weft_ip_sockaddr_t *address);

#endif
