/*
 * A line: a socket on which one side waits, while the other shows that it lives by sending zeros.
 *
 * It works on the event thread, and each call is made under the dispatcher's lock.
 */
#ifndef WEFT_IP_LINE_H
#define WEFT_IP_LINE_H

#include <weft/tl/async.h>

typedef struct weft_line weft_line_t;
struct weft_line {
    /* The owner sets these. Either may close the line, and free it. */
    void (*heard)(weft_line_t *line, const uint8_t *bytes, size_t length); /* may be NULL */
    void (*ended)(weft_line_t *line, int status, const char *why);         /* it has been closed */
    uint64_t peer_tick; /* how often the other side wants a sign of life; 0 for never */

    weft_env_t *env; /* NULL unless it is open */
    int fd;
    weft_watch_t watch;
    weft_timer_t timer;
    uint32_t silent_ticks;
    bool waits;
};

/* How often this side wants one. */
uint64_t weft_line_tick(const weft_env_t *env);

/* The socket stays the caller's if this fails. */
int weft_line_open(weft_line_t *line, weft_env_t *env, int fd, bool waits);

/* The two sides change places. */
void weft_line_turn(weft_line_t *line);

/* Sends a few bytes whole, or says no. */
bool weft_line_send(int fd, const void *bytes, size_t length);

/* Returns the socket, which is the caller's again; or -1 if the line is not open. */
int weft_line_release(weft_line_t *line);

/* Does nothing to one that is not open. */
void weft_line_close(weft_line_t *line);

#endif
