/* Hands out an endpoint's Weft address to those who know its name, and asks others for theirs. */
#include "ofi/name.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    STOP,
    LOCAL,
    REMOTE,
    FIXED_FDS,
    CALLERS = 64,     /* that have not yet asked; one more drops the oldest */
    PATIENCE = 30000, /* in ms, for each step of a question */
    ATTEMPTS = 3,
};

typedef union place {
    struct sockaddr any;
    struct sockaddr_un local;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} place_t;

static socklen_t local_place(const ofi_name_t *name, place_t *place)
{
    place->local = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       (size_t)sprintf(place->local.sun_path + 1, "weft-fi-%02x%02x%02x%02x",
                                       name->id[0], name->id[1], name->id[2], name->id[3]));
}

static socklen_t remote_place(const ofi_name_t *name, size_t index, place_t *place)
{
    struct in6_addr ip;
    in_port_t port;

    memcpy(&ip, name->ips[index], sizeof(ip));
    memcpy(&port, name->port, sizeof(port));
    if (!IN6_IS_ADDR_V4MAPPED(&ip)) {
        place->v6 = (struct sockaddr_in6){AF_INET6, port, 0, ip, 0};
        return sizeof(place->v6);
    }
    place->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
    memcpy(&place->v4.sin_addr, &ip.s6_addr[12], 4);
    return sizeof(place->v4);
}

/* The time taken does not tell how much of it was right. */
static bool same_secret(const uint8_t *a, const uint8_t *b)
{
    uint8_t differs = 0;

    for (size_t i = 0; i < OFI_SECRET; i++)
        differs |= a[i] ^ b[i];
    return !differs;
}

/* ---- Interfaces ---- */

static bool ip_of(const struct ifaddrs *entry, struct in6_addr *ip)
{
    const place_t *place = (const place_t *)(const void *)entry->ifa_addr;
    int family = place ? entry->ifa_addr->sa_family : AF_UNSPEC;

    *ip = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff}};
    if (family == AF_INET)
        memcpy(&ip->s6_addr[12], (const char *)place + offsetof(struct sockaddr_in, sin_addr), 4);
    else if (family == AF_INET6)
        memcpy(ip, (const char *)place + offsetof(struct sockaddr_in6, sin6_addr), sizeof(*ip));
    return (family == AF_INET || family == AF_INET6) && !IN6_IS_ADDR_LINKLOCAL(ip);
}

static bool listed(const char *list, const char *word)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

static bool named(const struct ifaddrs *entry, const struct in6_addr *ip, const char *list)
{
    char text[INET6_ADDRSTRLEN] = "";
    bool v4 = IN6_IS_ADDR_V4MAPPED(ip);

    inet_ntop(v4 ? AF_INET : AF_INET6, &ip->s6_addr[v4 ? 12 : 0], text, sizeof(text));
    return listed(list, entry->ifa_name) || listed(list, text);
}

/* Takes the interfaces in the list. If it names none, the first are best: bridges come later. */
static void choose_ips(ofi_name_t *name, const char *list)
{
    struct ifaddrs *all;
    struct in6_addr ip;
    bool any_named = false;

    if (getifaddrs(&all))
        return;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        any_named |= ip_of(entry, &ip) && named(entry, &ip, list);
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        if (name->ip_count < OFI_NAME_IPS && ip_of(entry, &ip) &&
            (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP &&
            (!any_named || named(entry, &ip, list)))
            memcpy(name->ips[name->ip_count++], &ip, sizeof(ip));
    freeifaddrs(all);
}

/* Another host's address that is also ours, as a bridge's often is, leads back here. */
static bool is_own(const uint8_t *wanted)
{
    struct ifaddrs *all;
    struct in6_addr ip;
    bool own = false;

    if (getifaddrs(&all))
        return false;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        own |= ip_of(entry, &ip) && memcmp(&ip, wanted, sizeof(ip)) == 0;
    freeifaddrs(all);
    return own;
}

/* ---- Answering ---- */

void ofi_directory_answer(const ofi_directory_t *directory, int fd)
{
    uint8_t question[OFI_SECRET];
    struct iovec iov[] = {{(void *)directory->name.answer, OFI_SECRET},
                          {(void *)directory->address, directory->length}};

    /* So few bytes arrive together, and a new socket takes the answer whole. */
    if (recv(fd, question, sizeof(question), 0) == sizeof(question) &&
        same_secret(question, directory->name.question))
        sendmsg(fd, &(struct msghdr){.msg_iov = iov, .msg_iovlen = 2}, MSG_NOSIGNAL);
    close(fd);
}

/* Adds a caller to the `count` that wait, oldest first, and returns their new number. */
static size_t admit(const ofi_directory_t *directory, int listener, struct pollfd *callers,
                    size_t count)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0)
        poll(NULL, 0, 10); /* without descriptors, the listener stays readable */
    if (count == CALLERS || (fd < 0 && count)) {
        ofi_directory_answer(directory, callers->fd);
        memmove(callers, callers + 1, --count * sizeof(*callers));
    }
    if (fd >= 0)
        callers[count++] = (struct pollfd){fd, POLLIN, 0};
    return count;
}

/* The callers have no gaps between them: poll() refuses more entries than ulimit -n allows. */
static void *serve(void *arg)
{
    const ofi_directory_t *directory = arg;
    struct pollfd fds[FIXED_FDS + CALLERS], *callers = fds + FIXED_FDS;
    size_t count = 0;

    for (size_t i = 0; i < FIXED_FDS; i++)
        fds[i] = (struct pollfd){directory->fds[i], POLLIN, 0};
    while (!fds[STOP].revents) {
        size_t silent = 0;

        if (poll(fds, FIXED_FDS + count, -1) <= 0)
            continue;
        for (size_t i = 0; i < count; i++) {
            if (callers[i].revents)
                ofi_directory_answer(directory, callers[i].fd);
            else
                callers[silent++] = callers[i];
        }
        count = silent;
        for (size_t i = LOCAL; i <= REMOTE; i++)
            if (fds[i].revents)
                count = admit(directory, fds[i].fd, callers, count);
    }
    while (count)
        close(callers[--count].fd);
    return NULL;
}

static int listen_at(place_t *place, socklen_t length)
{
    int fd = socket(place->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;

    if (fd < 0)
        return -errno;
    if (place->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    /* The kernel keeps a caller until it asks, so that a crowd of real ones drops none. */
    if (place->any.sa_family != AF_UNIX)
        setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){PATIENCE / 1000}, sizeof(int));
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
    place_t place;

    while (fd == -EADDRINUSE) {
        if (getrandom(name, sizeof(*name), 0) != sizeof(*name))
            return -errno;
        fd = listen_at(&place, local_place(name, &place));
    }
    name->version = OFI_NAME_VERSION;
    name->ip_count = name->port[0] = name->port[1] = 0;
    memset(name->ips, 0, sizeof(name->ips));
    return fd;
}

static int listen_remotely(ofi_name_t *name)
{
    place_t place = {.v6 = {.sin6_family = AF_INET6}};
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
    close_fds(directory);
}

/* ---- Asking ---- */

static int await(int fd, short events)
{
    struct pollfd watched = {fd, events, 0};
    int count;

    while ((count = poll(&watched, 1, PATIENCE)) < 0 && errno == EINTR)
        continue;
    return count > 0 ? 0 : -ETIMEDOUT;
}

int ofi_name_ask(int fd, const ofi_name_t *name, uint8_t address[WEFT_MAX_ADDRESS])
{
    uint8_t reply[OFI_SECRET + WEFT_MAX_ADDRESS + 1]; /* one more shows that it is too long */
    size_t length = 0;

    if (await(fd, POLLOUT))
        return -ETIMEDOUT;
    if (send(fd, name->question, OFI_SECRET, MSG_NOSIGNAL) < 0)
        return -errno;
    for (ssize_t got = 1; got && length < sizeof(reply); length += (size_t)got) {
        if (await(fd, POLLIN))
            return -ETIMEDOUT;
        got = recv(fd, reply + length, sizeof(reply) - length, 0);
        if (got < 0)
            return -errno;
    }
    if (length <= OFI_SECRET || !same_secret(reply, name->answer))
        return -ECONNRESET;
    if (length == sizeof(reply))
        return -EMSGSIZE;
    memcpy(address, reply + OFI_SECRET, length - OFI_SECRET);
    return (int)(length - OFI_SECRET);
}

static int ask(const place_t *place, socklen_t length, const ofi_name_t *name, uint8_t *address)
{
    int status = -ECONNRESET;

    /* A listener with very many callers drops some, or has no room for them. */
    for (int i = 0;
         i < ATTEMPTS && (status == -ECONNRESET || status == -EPIPE || status == -EAGAIN); i++) {
        int fd = socket(place->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

        if (fd < 0)
            return -errno;
        poll(NULL, 0, 10 * i);
        status = connect(fd, &place->any, length) && errno != EINPROGRESS
                     ? -errno
                     : ofi_name_ask(fd, name, address);
        close(fd);
    }
    return status;
}

int ofi_name_resolve(const ofi_name_t *name, uint8_t address[WEFT_MAX_ADDRESS], char why[OFI_WHY])
{
    char text[INET6_ADDRSTRLEN] = "";
    place_t place;
    int status = ask(&place, local_place(name, &place), name, address);

    for (size_t i = 0; status < 0 && i < name->ip_count; i++) {
        if (is_own(name->ips[i]))
            continue;
        status = ask(&place, remote_place(name, i, &place), name, address);
        inet_ntop(AF_INET6, name->ips[i], text, sizeof(text));
    }
    if (status >= 0)
        return status;
    snprintf(why, OFI_WHY,
             "cannot ask a peer for its address %s%s: %s. It has closed its endpoint, or is on a "
             "host that this one does not reach (see WEFT_TLS and FI_WEFT_IFACE)",
             text[0] ? "at " : "on this host", text, strerror(-status));
    return status == -ECONNREFUSED ? status : -EHOSTUNREACH;
}
