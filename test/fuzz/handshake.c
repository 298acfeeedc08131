/*
 * Fuzzes what comes before a connection is open, from sockets of its own. The first byte picks
 * tcp's handshake message and the HELLO behind it, or shm's handshake message in either direction
 * with its descriptors. The rest changes a sound message, as mutate() does.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/ep/ep.h"
#include "core/wireup/handshake.h"
#include "pair.h"
#include "shm/shm.h"
#include "tcp/tcp.h"

enum { MAX_INPUT = 4096, PATIENCE = 60000, SHM_PID_AT = 31 };

static bool is_empty(weft_worker_t *worker, const weft_list_t *list)
{
    bool empty;

    weft_async_lock(worker->tl.env);
    empty = weft_list_empty(list);
    weft_async_unlock(worker->tl.env);
    return empty;
}

/* Every link and endpoint that the input has made must go once its socket has closed. A failover
 * may first have to hear from the other worker that it has no such endpoint. */
static void await_end(pair_t *pair, weft_worker_t *worker, const weft_list_t *links)
{
    while (!is_empty(worker, links) || !weft_list_empty(&worker->eps))
        if (!(weft_progress(pair->near) + weft_progress(pair->far)))
            sched_yield();
}

/* The event thread answers, or hangs up. libFuzzer's alarm may interrupt the wait. */
static void await_answer(int fd)
{
    struct pollfd answer = {fd, POLLIN, 0};

    FUZZ_CHECK(TEMP_FAILURE_RETRY(poll(&answer, 1, PATIENCE)) == 1);
}

/* ---- tcp ---- */

static size_t sound_call(const pair_t *pair, const weft_tcp_iface_t *iface, uint8_t *call)
{
    const weft_packed_address_t *address = &pair->near->address;
    size_t length = 28 + address->length;
    uint8_t *cursor = call;

    weft_pack_bytes(&cursor, "wefttcp\2", 8);
    weft_pack(&cursor, 0, 8);
    weft_pack(&cursor, 0, 8);
    weft_pack_bytes(&cursor, iface->secrets.token, WEFT_TCP_SECRET);
    weft_pack(&cursor, length | (uint64_t)WEFT_ID_HELLO << 32 | UINT64_C(1) << 40, 8);
    weft_pack(&cursor, pair->far->tl.id, 8);
    weft_pack(&cursor, 0, 8);
    weft_pack(&cursor, 1, 4);
    weft_pack(&cursor, 0, 8);
    weft_pack_bytes(&cursor, address->bytes, address->length);
    call[WEFT_TCP_HANDSHAKE + weft_tcp_frame_size(length) - 1] = WEFT_TCP_WHOLE;
    return WEFT_TCP_HANDSHAKE + weft_tcp_frame_size(length);
}

static void call_over_tcp(const uint8_t *data, size_t size)
{
    static const struct linger reset = {1, 0}; /* so that no port is left waiting */
    static pair_t pair;
    uint8_t sound[2 * WEFT_MAX_ADDRESS] = {0}, *call;
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    weft_tcp_iface_t *iface;
    size_t length;

    pair_open(&pair, "WEFT_TLS=tcp");
    iface = weft_tcp_iface(pair.far->ifaces[0].tl);
    length = sound_call(&pair, iface, sound);
    call = mutate(sound, &length, data, size);
    to.sin_port = htons(weft_door_port(&iface->door));
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    FUZZ_CHECK(connect(fd, &to, sizeof(to)) == 0 || errno == EINTR);
    send(fd, call, length, MSG_NOSIGNAL);
    if (length >= WEFT_TCP_HANDSHAKE)
        await_answer(fd);
    is_empty(pair.far, &iface->links); /* the event thread holds the lock until the link is made */
    pair_settle(&pair);
    close(fd);
    await_end(&pair, pair.far, &iface->links);
    free(call);
}

/* ---- shm ---- */

/* By two bits: a sound segment, one that is too short, one that is not sealed, or none. */
static int descriptor(unsigned kind)
{
    static int fds[3];

    if (!fds[0]) {
        fds[0] = weft_segment_create("weft-sound", WEFT_SHM_HEAD + 2 * WEFT_SHM_MIN_RING, 0);
        fds[1] = weft_segment_create("weft-short", 1, 0);
        fds[2] = memfd_create("weft-unsealed", MFD_CLOEXEC);
    }
    return kind % 4 < 3 ? fds[kind % 4] : -1;
}

static void send_handshake(int fd, unsigned kinds, const uint8_t *data, size_t size)
{
    uint8_t sound[35] = {WEFT_SHM_VERSION, 0, 0, 0, WEFT_SHM_MIN_RING >> 8}, *cursor;
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(3 * sizeof(int))] = {0};
    struct iovec iov = {NULL, sizeof(sound)};
    struct msghdr message = {.msg_iov = &iov, .msg_iovlen = 1, .msg_control = room};
    struct cmsghdr *header = (struct cmsghdr *)(void *)room;
    size_t count = 0;
    int fds[3];

    iov.iov_base = cursor = mutate(sound, &iov.iov_len, data, size);
    /* The input never names another process. */
    if (iov.iov_len >= sizeof(sound)) {
        cursor += SHM_PID_AT;
        weft_pack(&cursor, (uint32_t)getpid(), 4);
    }
    while (count < 3 && (fds[count] = descriptor(kinds >> 2 * count)) >= 0)
        count++;
    *header = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), fds, count * sizeof(int));
    message.msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0;
    sendmsg(fd, &message, MSG_NOSIGNAL);
    sendmsg(fd, &message, MSG_NOSIGNAL); /* what follows a handshake message may be anything too */
    free(iov.iov_base);
}

static socklen_t socket_of(uint64_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                       (size_t)sprintf(address->sun_path + 1, "weft-%016" PRIx64 "-link", name));
}

static void call_over_shm(pair_t *pair, unsigned kinds, const uint8_t *data, size_t size)
{
    weft_shm_iface_t *iface = weft_shm_iface(pair->far->ifaces[0].tl);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un to;

    FUZZ_CHECK(connect(fd, &to, socket_of(iface->name, &to)) == 0);
    send_handshake(fd, kinds, data, size);
    await_answer(fd);
    is_empty(pair->far, &iface->links);
    pair_settle(pair);
    close(fd);
    await_end(pair, pair->far, &iface->links);
}

/* The near worker calls a socket whose name differs from the far one's in a bit. */
static void answer_over_shm(pair_t *pair, unsigned kinds, const uint8_t *data, size_t size)
{
    static int listener;
    weft_packed_address_t address = pair->far->address;
    weft_ep_params_t params = {sizeof(params), address.bytes, address.length, NULL};
    struct sockaddr_un own;
    weft_ep_t *ep;
    int fd;

    address.bytes[address.length - 9] ^= 1; /* in its name, which its rail follows */
    if (!listener) {
        uint64_t name = weft_shm_iface(pair->far->ifaces[0].tl)->name ^ 1;

        listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
        FUZZ_CHECK(bind(listener, &own, socket_of(name, &own)) == 0 && listen(listener, 1) == 0);
    }
    FUZZ_CHECK(weft_ep_create(pair->near, &params, &ep) == 0);
    FUZZ_CHECK(weft_am_inject(ep, 0, NULL, 0, 0) == -EAGAIN);
    fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    FUZZ_CHECK(recv(fd, &own, sizeof(own), 0) > 0); /* else the close would overtake the answer */
    send_handshake(fd, kinds, data, size);
    close(fd);
    while (!ep->reported)
        if (!weft_progress(pair->near))
            sched_yield();
    weft_ep_close(ep, WEFT_CLOSE_FORCE, NULL);
    await_end(pair, pair->near, &weft_shm_iface(pair->near->ifaces[0].tl)->links);
}

FUZZ_TARGET(handshake)
{
    static pair_t pair;

    if (size < 1 || size > MAX_INPUT)
        return;
    if (data[0] % 2 == 0) {
        call_over_tcp(data + 1, size - 1);
        return;
    }
    pair_open(&pair, "WEFT_TLS=shm");
    (data[0] & 2 ? answer_over_shm : call_over_shm)(&pair, data[0] >> 2, data + 1, size - 1);
}
