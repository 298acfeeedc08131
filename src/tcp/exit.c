/* Hands the kernel what is still batched when a process exits without closing Weft. */
#include "tcp/tcp.h"

static pthread_once_t fork_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t ifaces_lock = PTHREAD_MUTEX_INITIALIZER;
static weft_list_t ifaces = {&ifaces, &ifaces};

/* The parent's messages are not the child's to send. */
static void after_fork_in_child(void)
{
    ifaces_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    weft_list_init(&ifaces);
}

static void prepare_for_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

void weft_tcp_exit_add(weft_tcp_iface_t *iface)
{
    pthread_once(&fork_once, prepare_for_forks);
    pthread_mutex_lock(&ifaces_lock);
    weft_list_append(&ifaces, &iface->exit_node);
    pthread_mutex_unlock(&ifaces_lock);
}

void weft_tcp_exit_remove(weft_tcp_iface_t *iface)
{
    pthread_mutex_lock(&ifaces_lock);
    weft_list_remove(&iface->exit_node);
    pthread_mutex_unlock(&ifaces_lock);
}

/* The lock is only tried, as exit() may come from a signal handler that interrupted its holder. */
static __attribute__((destructor)) void drain_at_exit(void)
{
    if (pthread_mutex_trylock(&ifaces_lock) != 0)
        return;
    weft_list_each (node, &ifaces) {
        weft_tcp_iface_t *iface = weft_container_of(node, weft_tcp_iface_t, exit_node);

        weft_async_lock(iface->env);
        weft_tcp_drain_due(iface);
        weft_async_unlock(iface->env);
    }
    pthread_mutex_unlock(&ifaces_lock);
}
