/* Hands out an endpoint's Weft address to those who know its name. */
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "ip/ip.h"
#include "ofi/name.h"

enum {
    STOP,
    LOCAL,
    REMOTE,
    FIXED_FDS,
    CLIENTS = 64, /* that have not yet asked; one more drops the oldest */
};

/* ---- Interfaces ---- */

static bool listed(const weft_ip_local_t *local, const char *list)
{
    char word[INET6_ADDRSTRLEN];

    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        snprintf(word, sizeof(word), "%.*s", (int)length, list);
        if (weft_ip_local_is(local, word))
            return true;
    }
    return false;
}

/* Takes the interfaces in the list or, if it names none, the best, as far as the name has room. */
static void choose_ips(ofi_name_t *name, const char *list)
{
    weft_ip_t last = weft_ip_zero;
    uint8_t *at = name->ips;
    weft_ip_locals_t locals;
    bool any_listed = false;

    if (!weft_ip_locals_list(&locals))
        return;
    for (size_t i = 0; i < locals.count; i++)
        any_listed |= listed(&locals.all[i], list);
    for (size_t i = 0; i < locals.count && name->ip_count < OFI_NAME_IPS; i++) {
        const weft_ip_local_t *local = &locals.all[i];

        if (local->running && local->standing != WEFT_IP_LOOPBACK &&
            (!any_listed || listed(local, list)))
            name->ip_count += weft_ip_pack(&at, name->ips + sizeof(name->ips), &last, &local->ip);
    }
    weft_ip_locals_free(&locals);
}

/* ---- Answering ---- */

void ofi_directory_answer(const ofi_directory_t *directory, int fd)
{
    uint8_t question[OFI_SECRET];
    struct iovec iov[] = {{(void *)directory->name.answer, OFI_SECRET},
                          {(void *)directory->address, directory->length}};

    /* So few bytes arrive together, and a new socket takes the answer whole. */
    if (recv(fd, question, sizeof(question), 0) == sizeof(question) &&
        ofi_same_secret(question, directory->name.question))
        sendmsg(fd, &(struct msghdr){.msg_iov = iov, .msg_iovlen = 2}, MSG_NOSIGNAL);
    close(fd);
}

/* Adds a client to the `count` that wait, oldest first, and returns their new number. */
static size_t admit(const ofi_directory_t *directory, int listener, struct pollfd *clients,
                    size_t count)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0)
        poll(NULL, 0, 10); /* without descriptors, the listener stays readable */
    if (count == CLIENTS || (fd < 0 && count)) {
        ofi_directory_answer(directory, clients->fd);
        memmove(clients, clients + 1, --count * sizeof(*clients));
    }
    if (fd >= 0)
        clients[count++] = (struct pollfd){fd, POLLIN, 0};
    return count;
}

/* The callers have no gaps between them: poll() refuses more entries than ulimit -n allows. */
static void *serve(void *arg)
{
    const ofi_directory_t *directory = arg;
    struct pollfd fds[FIXED_FDS + CLIENTS], *clients = fds + FIXED_FDS;
    size_t count = 0;

    for (size_t i = 0; i < FIXED_FDS; i++)
        fds[i] = (struct pollfd){directory->fds[i], POLLIN, 0};
    while (!fds[STOP].revents) {
        size_t silent = 0;

        if (poll(fds, FIXED_FDS + count, -1) <= 0)
            continue;
        for (size_t i = 0; i < count; i++) {
            if (clients[i].revents)
                ofi_directory_answer(directory, clients[i].fd);
            else
                clients[silent++] = clients[i];
        }
        count = silent;
        for (size_t i = LOCAL; i <= REMOTE; i++)
            if (fds[i].revents)
                count = admit(directory, fds[i].fd, clients, count);
    }
    while (count)
        close(clients[--count].fd);
    return NULL;
}

static int listen_at(ofi_place_t *place, socklen_t length)
{
    int fd = socket(place->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;

    if (fd < 0)
        return -errno;
    if (place->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    /* The kernel keeps a client until it asks, so that a crowd of real ones drops none. */
    if (place->any.sa_family != AF_UNIX)
        setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){OFI_PATIENCE / 1000}, sizeof(int));
    if (!bind(fd, &place->any, length) && !listen(fd, SOMAXCONN) &&
        !getsockname(fd, &place->any, &length))
        return fd;
    error = errno;
    close(fd);
    return -error;
}

static int listen_locally(ofi_name_t *name)
{
    int fd = -EADDRINUSE;
    ofi_place_t place;

    while (fd == -EADDRINUSE) {
        if (getrandom(name, sizeof(*name), 0) != sizeof(*name))
            return -errno;
        fd = listen_at(&place, ofi_local_place(name, &place));
    }
    name->version = OFI_NAME_VERSION;
    name->ip_count = name->port[0] = name->port[1] = 0;
    memset(name->ips, 0, sizeof(name->ips));
    return fd;
}

static int listen_remotely(ofi_name_t *name)
{
    ofi_place_t place = {.v6 = {.sin6_family = AF_INET6}};
    int fd = listen_at(&place, sizeof(place.v6));

    if (fd < 0) {
        place.v4 = (struct sockaddr_in){.sin_family = AF_INET};
        fd = listen_at(&place, sizeof(place.v4));
    }
    memcpy(name->port, &place.v4.sin_port, sizeof(name->port)); /* both kinds have it there */
    return fd;
}

static void close_fds(ofi_directory_t *directory)
{
    for (size_t i = 0; i < FIXED_FDS; i++)
        if (directory->fds[i] >= 0)
            close(directory->fds[i]);
}

int ofi_directory_open(ofi_directory_t *directory, const char *interfaces)
{
    int *fds = directory->fds, status;
    sigset_t all, before;

    fds[REMOTE] = -1;
    fds[STOP] = eventfd(0, EFD_CLOEXEC);
    status = fds[LOCAL] = fds[STOP] < 0 ? -errno : listen_locally(&directory->name);
    if (status >= 0 && interfaces)
        choose_ips(&directory->name, interfaces);
    if (status >= 0 && directory->name.ip_count)
        status = fds[REMOTE] = listen_remotely(&directory->name);
    if (status >= 0) {
        /* The application's signals are not for this thread. */
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        status = -pthread_create(&directory->thread, NULL, serve, directory);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    }
    if (status)
        close_fds(directory);
    return status;
}

void ofi_directory_close(ofi_directory_t *directory)
{
    eventfd_write(directory->fds[STOP], 1);
    pthread_join(directory->thread, NULL);
    /* A child of fork() may share the listeners, and callers would then wait in vain. */
    shutdown(directory->fds[LOCAL], SHUT_RDWR);
    shutdown(directory->fds[REMOTE], SHUT_RDWR);
    close_fds(directory);
}
