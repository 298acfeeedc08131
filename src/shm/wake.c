/* Reaches a peer through its sockets, to wake its worker or to ask for a sign of life. */
#include <inttypes.h>
#include <stdio.h>

#include "shm/shm.h"

socklen_t weft_shm_socket_name(struct sockaddr_un *address, uint64_t name, const char *role)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       (size_t)snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                                        "weft-%016" PRIx64 "-%s", name, role));
}

void weft_shm_send_byte(weft_shm_link_t *link, char byte)
{
    send(link->fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void weft_shm_wake(weft_shm_link_t *link)
{
    struct sockaddr_un address;
    socklen_t length = weft_shm_socket_name(&address, link->peer_name, "wake");

    if (sendto(link->tl.iface->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, &address, length) < 0)
        weft_shm_send_byte(link, WEFT_SHM_WAKE);
}
