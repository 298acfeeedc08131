/*
 * Fuzzes the bytes of an open TCP connection. The input is a list of writes: a length (1), a number
 * of zeros to add in units of 509 (1), and the bytes.
 */
#include "core/ep/ep.h"
#include "pair.h"
#include "tcp/tcp.h"

enum { UNIT = 509 };

FUZZ_TARGET(stream)
{
    static const struct linger reset = {1, 0}; /* so that no port is left waiting */
    static uint8_t zeros[UINT8_MAX * UNIT];
    static pair_t pair;
    const uint8_t *end = data + size;
    int fd;

    pair_open(&pair, "WEFT_TLS=tcp");
    pair_connect(&pair);
    pair_act(&pair, 0, 50001);
    fd = weft_tcp_link(pair.ep->lane.link)->tx.fd;
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
    while (end - data >= 2 && pair.back) {
        size_t length = data[0] < end - data - 2 ? data[0] : (size_t)(end - data - 2);
        struct iovec iov[] = {{(void *)(data + 2), length}, {zeros, (size_t)data[1] * UNIT}};

        sendmsg(fd, &(struct msghdr){.msg_iov = iov, .msg_iovlen = 2}, MSG_NOSIGNAL);
        data += 2 + length;
        for (int i = 0; i < 8 && weft_progress(pair.far); i++)
            ;
    }
    pair_disconnect(&pair);
}
