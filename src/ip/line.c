/* Keeps a line alive, and notices its end. */
#include "ip/line.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <weft/transport.h>

enum {
    FASTEST = 100000000
}; /* nanoseconds; a stranger gets no more than this side would ask for */

uint64_t weft_line_tick(const weft_env_t *env)
{
    return weft_setting_number(env, "WEFT_PEER_TIMEOUT") / WEFT_TL_SILENT_TICKS;
}

bool weft_line_send(int fd, const void *bytes, size_t length)
{
    return send(fd, bytes, length, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)length;
}

int weft_line_release(weft_line_t *line)
{
    if (!line->env)
        return -1;
    weft_timer_stop(line->env, &line->timer);
    weft_watch_remove(line->env, &line->watch);
    line->env = NULL;
    return line->fd;
}

void weft_line_close(weft_line_t *line)
{
    if (line->env)
        close(weft_line_release(line));
}

static void end(weft_line_t *line, int status, const char *why)
{
    weft_line_close(line);
    line->ended(line, status, why);
}

static void start_timer(weft_line_t *line)
{
    uint64_t own = weft_line_tick(line->env), least = own && own < FASTEST ? own : FASTEST;
    uint64_t tick = line->waits ? own : line->peer_tick;

    if (tick && tick < INT64_MAX)
        weft_timer_start(line->env, &line->timer, tick > least ? tick : least);
    else
        weft_timer_stop(line->env, &line->timer);
}

static void tick(weft_timer_t *timer)
{
    weft_line_t *line = weft_container_of(timer, weft_line_t, timer);

    if (line->waits && ++line->silent_ticks > WEFT_TL_SILENT_TICKS) {
        end(line, -ETIMEDOUT, "it has been silent for longer than WEFT_PEER_TIMEOUT");
        return;
    }
    if (!line->waits)
        weft_line_send(line->fd, "", 1);
    start_timer(line);
}

static void readable(weft_watch_t *watch, uint32_t events)
{
    weft_line_t *line = weft_container_of(watch, weft_line_t, watch);
    uint8_t bytes[2048];
    ssize_t got = recv(line->fd, bytes, sizeof(bytes), MSG_DONTWAIT);

    (void)events;
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    line->silent_ticks = 0;
    if (got <= 0)
        end(line, -ECONNRESET, "it hung up");
    else if (line->heard)
        line->heard(line, bytes, (size_t)got);
}

int weft_line_open(weft_line_t *line, weft_env_t *env, int fd, bool waits)
{
    int status = weft_watch_add(env, &line->watch, fd, EPOLLIN, readable);

    if (status)
        return status;
    line->env = env;
    line->fd = fd;
    line->waits = waits;
    line->silent_ticks = 0;
    weft_timer_init(&line->timer, tick);
    start_timer(line);
    return 0;
}

void weft_line_turn(weft_line_t *line)
{
    line->waits = !line->waits;
    start_timer(line);
}
