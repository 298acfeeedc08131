/* An interface's spare buffers, which spare the data path an allocation. */
#include <stdlib.h>

#include "tcp/tcp.h"

uint8_t *weft_tcp_buffer_get(weft_tcp_iface_t *iface)
{
    return iface->spare_count ? iface->spares[--iface->spare_count] : malloc(WEFT_TCP_BUFFER);
}

void weft_tcp_buffer_put(weft_tcp_iface_t *iface, uint8_t **buffer)
{
    if (*buffer && iface->spare_count < WEFT_TCP_SPARES)
        iface->spares[iface->spare_count++] = *buffer;
    else
        free(*buffer);
    *buffer = NULL;
}
