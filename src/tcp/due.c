/* The list of links that the flusher is to look at, and the start of its timer. */
#include <sys/timerfd.h>

#include "tcp/tcp.h"

/* In nanoseconds: some fifty times the cost of waking the event thread. */
enum { FLUSH_DELAY = 250000 };

void weft_tcp_flusher_add(weft_tcp_link_t *link)
{
    const struct itimerspec once = {.it_value.tv_nsec = FLUSH_DELAY};
    weft_tcp_iface_t *iface = link->iface;

    pthread_mutex_lock(&iface->due_lock);
    if (weft_list_empty(&link->due_node)) {
        if (weft_list_empty(&iface->due))
            timerfd_settime(iface->flusher_fd, 0, &once, NULL);
        weft_list_append(&iface->due, &link->due_node);
    }
    pthread_mutex_unlock(&iface->due_lock);
}

void weft_tcp_flusher_remove(weft_tcp_link_t *link)
{
    pthread_mutex_lock(&link->iface->due_lock);
    weft_list_remove(&link->due_node);
    pthread_mutex_unlock(&link->iface->due_lock);
}
