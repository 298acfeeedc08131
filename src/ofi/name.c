/* Asks the endpoint that has a name for its Weft address. */
#include "ofi/name.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "ip/ip.h"

enum {
    HEAD_START = 250, /* in ms, that an address has before the next is called too */
    ATTEMPTS = 3,
};

socklen_t ofi_local_place(const ofi_name_t *name, ofi_place_t *place)
{
    place->local = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       (size_t)sprintf(place->local.sun_path + 1, "weft-fi-%02x%02x%02x%02x",
                                       name->id[0], name->id[1], name->id[2], name->id[3]));
}

/* The time taken does not tell how much of it was right. */
bool ofi_same_secret(const uint8_t *a, const uint8_t *b)
{
    uint8_t differs = 0;

    for (size_t i = 0; i < OFI_SECRET; i++)
        differs |= a[i] ^ b[i];
    return !differs;
}

static int await(int fd, short events)
{
    struct pollfd watched = {fd, events, 0};
    int count;

    while ((count = poll(&watched, 1, OFI_PATIENCE)) < 0 && errno == EINTR)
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
    if (length <= OFI_SECRET || !ofi_same_secret(reply, name->answer))
        return -ECONNRESET;
    if (length == sizeof(reply))
        return -EMSGSIZE;
    memcpy(address, reply + OFI_SECRET, length - OFI_SECRET);
    return (int)(length - OFI_SECRET);
}

static bool worth_repeating(int status)
{
    /* A listener with very many callers drops some, or has no room for them. */
    return status == -ECONNRESET || status == -EPIPE || status == -EAGAIN;
}

static int ask_locally(const ofi_name_t *name, uint8_t *address)
{
    int status = -ECONNRESET;
    ofi_place_t place;
    socklen_t length = ofi_local_place(name, &place);

    for (int i = 0; i < ATTEMPTS && worth_repeating(status); i++) {
        int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

        if (fd < 0)
            return -errno;
        poll(NULL, 0, 10 * i);
        status = connect(fd, &place.any, length) ? -errno : ofi_name_ask(fd, name, address);
        close(fd);
    }
    return status;
}

/* The calls to a name's addresses, which run side by side. */
typedef struct race {
    size_t count, started, open;
    struct pollfd fds[2 * OFI_NAME_IPS];
    struct {
        weft_ip_t ip;
        const weft_ip_t *source;
        int attempts;
    } paths[2 * OFI_NAME_IPS];
    uint16_t port;
    int status; /* a refusal, which says the most, or else the last failure */
    const weft_ip_t *blamed;
} race_t;

/* An address that this host has too leads back here, where the Unix socket was not found. */
static void add_paths(race_t *race, const weft_ip_t *ip, const weft_ip_locals_t *locals)
{
    const weft_ip_t *source = NULL;

    for (size_t i = 0; i < locals->count; i++) {
        if (IN6_ARE_ADDR_EQUAL(ip, &locals->all[i].ip))
            return;
        if (!source && weft_ip_local_serves(&locals->all[i], ip))
            source = &locals->all[i].ip;
    }
    race->paths[race->count++].ip = *ip;
    if (source) {
        race->paths[race->count].ip = *ip;
        race->paths[race->count++].source = source;
    }
}

static void note(race_t *race, size_t index, int status)
{
    if (race->blamed && race->status == -ECONNREFUSED)
        return;
    race->status = status;
    race->blamed = &race->paths[index].ip;
}

static void start_attempt(race_t *race, size_t index)
{
    int fd = weft_ip_connect(&race->paths[index].ip, race->port, race->paths[index].source);

    race->fds[index] = (struct pollfd){fd, POLLOUT, 0};
    race->paths[index].attempts++;
    if (fd < 0)
        note(race, index, -errno);
    else
        race->open++;
}

static int ask_client(race_t *race, size_t index, const ofi_name_t *name, uint8_t *address)
{
    int status = ofi_name_ask(race->fds[index].fd, name, address);

    close(race->fds[index].fd);
    race->fds[index].fd = -1;
    race->open--;
    if (worth_repeating(status) && race->paths[index].attempts < ATTEMPTS)
        start_attempt(race, index);
    else if (status < 0)
        note(race, index, status);
    return status;
}

static int run(race_t *race, const ofi_name_t *name, uint8_t *address)
{
    while (race->open || race->started < race->count) {
        int ready;

        if (race->started < race->count)
            start_attempt(race, race->started++);
        if (!race->open)
            continue;
        ready =
            poll(race->fds, race->started, race->started < race->count ? HEAD_START : OFI_PATIENCE);
        for (size_t i = 0; i < race->started; i++) {
            int length =
                ready > 0 && race->fds[i].revents ? ask_client(race, i, name, address) : -1;

            if (length >= 0)
                return length;
        }
        if (!ready && race->started == race->count) {
            note(race, 0, -ETIMEDOUT);
            break;
        }
    }
    return race->status;
}

int ofi_name_resolve(const ofi_name_t *name, uint8_t address[WEFT_MAX_ADDRESS], char why[OFI_WHY])
{
    race_t race = {.port = (uint16_t)(name->port[0] << 8 | name->port[1])};
    weft_ip_t ip = weft_ip_zero;
    const uint8_t *at = name->ips;
    char text[INET6_ADDRSTRLEN];
    weft_ip_locals_t locals;
    int status = race.status = ask_locally(name, address);

    if (status < 0 && name->ip_count && weft_ip_locals_list(&locals)) {
        for (size_t i = 0; i < name->ip_count; i++)
            if (weft_ip_unpack(&at, name->ips + sizeof(name->ips), &ip))
                add_paths(&race, &ip, &locals);
        status = run(&race, name, address);
        for (size_t i = 0; i < race.started; i++)
            if (race.fds[i].fd >= 0)
                close(race.fds[i].fd);
        weft_ip_locals_free(&locals);
    }
    if (status >= 0)
        return status;
    snprintf(why, OFI_WHY,
             "cannot ask a peer for its address %s%s: %s. It has closed its endpoint, or is on a "
             "host that this one does not reach (see WEFT_TLS and FI_WEFT_IFACE)",
             race.blamed ? "at " : "on this host",
             race.blamed ? weft_ip_text(race.blamed, text) : "", strerror(-status));
    return status == -ECONNREFUSED ? status : -EHOSTUNREACH;
}
