/* What the two sides tell each other: lines of text, and the news of a failure. */
#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/perf/perf.h"

enum { EXIT_SECONDS = 10 }; /* for a responder to close its context */

static const char failed_word[] = "failed ";

/* ---- Over the endpoint, for sides that have met through a listener ---- */

enum { ID_LINE = WEFT_AM_IDS - 1 };

/* The lines that have come, and have not been taken. */
static char heard[2 * PERF_LINE];
static size_t heard_length;

static void on_line(void *side, weft_ep_t *from, const void *data, size_t length)
{
    (void)from;
    if (length > sizeof(heard) - heard_length)
        perf_fail(side, "the other side is not weft-perf: it talks out of turn");
    memcpy(heard + heard_length, data, length);
    heard_length += length;
}

int perf_control_listen(perf_side_t *side)
{
    return weft_am_handler_set(side->worker, ID_LINE, on_line, side);
}

static ssize_t receive_remote(char *text, size_t room, int flags)
{
    size_t length = heard_length < room ? heard_length : room;

    memcpy(text, heard, length);
    if (!(flags & MSG_PEEK)) {
        heard_length -= length;
        memmove(heard, heard + length, heard_length);
    }
    return (ssize_t)length;
}

static void send_remote(perf_side_t *side, const char *line, size_t length)
{
    double deadline = timing_now() + 2;

    while (side->ep && weft_am_inject(side->ep, ID_LINE, line, length, 0) == -EAGAIN &&
           weft_progress(side->worker) >= 0 && timing_now() < deadline)
        continue;
}

static ssize_t receive(const perf_side_t *side, char *text, size_t room, int flags)
{
    return perf_is_remote(side) ? receive_remote(text, room, flags)
                                : recv(side->control, text, room, MSG_DONTWAIT | flags);
}

/* ---- Failure ---- */

static bool hung_up(const perf_side_t *side)
{
    struct pollfd peer = {.fd = side->control, .events = POLLRDHUP};

    return perf_is_remote(side) ? side->lost : poll(&peer, 1, 0) > 0;
}

/* The child's wait status. It is killed if it has not ended in time, and the result is then -1. */
static int reap(perf_side_t *side, double seconds)
{
    double deadline = timing_now() + seconds;
    pid_t child = side->child;
    int status = 0;

    side->child = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (timing_now() > deadline) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            return -1;
        }
        poll(NULL, 0, 1);
    }
    return status;
}

/* What the other side said as it failed, or NULL. `flags` are those of recv(). */
static const char *last_words(const perf_side_t *side, int flags)
{
    static char text[2 * PERF_LINE];
    ssize_t length = receive(side, text, sizeof(text) - 1, flags);
    char *words;

    text[length > 0 ? length : 0] = '\0';
    words = strstr(text, failed_word);
    if (!words)
        return NULL;
    words[strcspn(words, "\n")] = '\0';
    for (char *at = words; *at; at++)
        *at = iscntrl((unsigned char)*at) ? '?' : *at;
    return words + strlen(failed_word);
}

void perf_fail(perf_side_t *side, const char *format, ...)
{
    bool forked = !side->driver && !side->options.listen;
    const char *theirs = last_words(side, 0);
    char cause[PERF_LINE - 16];
    va_list args;
    int status;

    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    if (!forked && theirs)
        fprintf(stderr, "weft-perf: the other side failed: %s\n", theirs);
    else if (!forked)
        fprintf(stderr, "weft-perf: %s\n", cause);
    for (char *at = cause; (at = strchr(at, '\n'));)
        *at = ' ';
    perf_say(side, "%s%s", failed_word, cause);
    shutdown(side->control, SHUT_WR);
    /* A forked responder shares the driver's stderr, and speaks only if the driver ends without a
     * word. A dying driver's sockets close one by one, so that may take a moment to show. */
    if (forked && !theirs && poll(&(struct pollfd){side->control, POLLRDHUP, 0}, 1, 2000) > 0 &&
        !last_words(side, 0))
        fprintf(stderr, "weft-perf: %s\n", cause);
    if (side->child && (status = reap(side, 2)) != -1 && WIFSIGNALED(status))
        fprintf(stderr, "weft-perf: the responder was ended by signal %d (%s)\n", WTERMSIG(status),
                strsignal(WTERMSIG(status)));
    /* This may be a callback, in which the context cannot be closed. */
    fflush(stdout);
    _exit(1);
}

/* Weft knows more about a dead peer than this socket does, so it gets a second to say it. */
static _Noreturn void peer_left(perf_side_t *side)
{
    double deadline = timing_now() + 1;

    while (side->ep && !last_words(side, MSG_PEEK) && timing_now() < deadline)
        if (!weft_progress(side->worker))
            poll(NULL, 0, 1);
    perf_fail(side, "lost the other side: its control connection closed");
}

void perf_check_peer(perf_side_t *side)
{
    if (hung_up(side))
        peer_left(side);
}

/* A send can meet a dead endpoint before the error callback has run. */
void perf_call_failed(perf_side_t *side)
{
    weft_ep_info_t ep = {.size = sizeof(ep)};
    bool lost = side->ep && weft_ep_query(side->ep, &ep) == 0 && ep.status < 0;

    perf_fail(side, "%s%s", lost ? "lost the other side: " : "", weft_last_error());
}

/* ---- Lines ---- */

/* A failure to send shows up in the wait that follows. */
void perf_say(perf_side_t *side, const char *format, ...)
{
    char line[PERF_LINE];
    va_list args;
    size_t length;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    length = strlen(line);
    line[length] = '\n';
    if (perf_is_remote(side))
        send_remote(side, line, length + 1);
    else
        send(side->control, line, length + 1, MSG_NOSIGNAL);
}

/* Takes a whole line off the socket, if it has one. A failure is left for last_words(). */
static bool take_line(perf_side_t *side, char *line)
{
    ssize_t length = receive(side, line, PERF_LINE, MSG_PEEK);
    char *end = length > 0 ? memchr(line, '\n', length) : NULL;

    if (!end && length == PERF_LINE)
        perf_fail(side, "the other side is not weft-perf: it sent an overlong line");
    if (!end)
        return false;
    if (strncmp(line, failed_word, strlen(failed_word)) == 0)
        perf_fail(side, "the other side failed");
    receive(side, line, end - line + 1, 0);
    *end = '\0';
    return true;
}

void perf_hear(perf_side_t *side, const char **words, size_t count)
{
    static char line[PERF_LINE];
    struct pollfd peer = {.fd = side->control, .events = POLLIN};
    double deadline = timing_now() + PERF_PATIENCE;
    char *rest = line;

    /* The hang-up is looked for first, so that a line sent just before it still counts. */
    for (bool gone = false; !take_line(side, line); gone = hung_up(side)) {
        if (gone)
            peer_left(side);
        if (timing_now() > deadline)
            perf_fail(side, "the other side has not answered for %d s", PERF_PATIENCE);
        if (!side->worker || !weft_progress(side->worker))
            poll(&peer, 1, 1);
    }
    for (size_t i = 0; i < count; i++)
        words[i] = rest ? strsep(&rest, " ") : "";
}

void perf_expect(perf_side_t *side, const char *word, const char *wanted)
{
    if (strcmp(word, wanted) != 0)
        perf_fail(side, "the other side is not weft-perf %s: it did not say '%s'", weft_version(),
                  wanted);
}

/* ---- Making and closing the socket ---- */

void perf_control_fork(perf_side_t *side)
{
    int pair[2];
    pid_t child;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        perf_fail(side, "cannot make the control socket: %s", strerror(errno));
    child = fork();
    if (child < 0)
        perf_fail(side, "cannot start the responder: %s", strerror(errno));
    side->child = child;
    side->driver = child != 0;
    side->control = pair[side->driver];
    close(pair[!side->driver]);
}

void perf_control_close(perf_side_t *side)
{
    int status;

    if (side->control >= 0)
        close(side->control);
    side->control = -1;
    status = side->child ? reap(side, EXIT_SECONDS) : 0;
    if (status == -1)
        perf_fail(side, "the responder did not exit within %d s", EXIT_SECONDS);
    if (WIFSIGNALED(status))
        perf_fail(side, "the responder was ended by signal %d", WTERMSIG(status));
    if (status != 0)
        perf_fail(side, "the responder exited with status %d", WEXITSTATUS(status));
}
