/* Event queues as pipes or sockets, with a backlog for what a full one will not take. */
#include "base/channel.h"
#include "base/dma.h"
#include "base/list.h"
#include "base/loop.h"
#include "base/util.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct sm_channel {
    struct sm_watch writer; /* holds a reference until the application closes its end */
    struct sm_list link;
    struct stat identity;
    uint32_t references;
    bool waiting_for_room;
    bool packets; /* in the backlog, each follows its length */
    size_t event_size;
    size_t used, size;
    uint8_t *backlog;
};

static struct sm_list channels = {&channels, &channels};

static void reserve(struct sm_channel *channel, size_t more)
{
    if (channel->used + more <= channel->size)
        return;
    channel->size = 2 * (channel->used + more);
    channel->backlog = sm_allocated(realloc(channel->backlog, channel->size));
}

/* Returns how much of the backlog it took. */
static ssize_t write_packet(const struct sm_channel *channel, const uint8_t *next)
{
    size_t size;

    memcpy(&size, next, sizeof(size));
    if (send(channel->writer.fd, next + sizeof(size), size, MSG_NOSIGNAL) < 0)
        return -1;
    return sizeof(size) + size;
}

/* Writes of up to PIPE_BUF bytes are whole or nothing, so a reader never sees half an event. */
static void push(struct sm_channel *channel)
{
    size_t done = 0;

    while (done < channel->used) {
        ssize_t size = channel->packets ? write_packet(channel, channel->backlog + done)
                                        : write(channel->writer.fd, channel->backlog + done,
                                                sm_min(channel->used - done, PIPE_BUF));

        if (size <= 0)
            break;
        done += size;
    }
    channel->used -= done;
    if (done)
        memmove(channel->backlog, channel->backlog + done, channel->used);
    if (channel->waiting_for_room != (channel->used > 0)) {
        channel->waiting_for_room = channel->used > 0;
        sm_watch_set(&channel->writer, channel->used ? EPOLLOUT : 0);
    }
}

static void writer_ready(struct sm_watch *watch, uint32_t events)
{
    struct sm_channel *channel = sm_container(watch, struct sm_channel, writer);

    if (!(events & (EPOLLERR | EPOLLHUP))) {
        push(channel);
        return;
    }
    sm_watch_close(watch);
    sm_list_remove(&channel->link);
    sm_channel_release(channel);
}

static struct sm_channel *create(size_t event_size, const int ends[2], int *reader)
{
    struct sm_channel *channel = sm_alloc(sizeof(*channel));

    channel->writer = (struct sm_watch){ends[1], writer_ready};
    channel->references = 2;
    channel->event_size = event_size;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    fstat(ends[0], &channel->identity);
    sm_list_append(&channels, &channel->link);
    sm_watch_set(&channel->writer, 0);
    *reader = ends[0];
    return channel;
}

struct sm_channel *sm_channel_create(size_t event_size, int *reader)
{
    int ends[2];

    return pipe2(ends, O_CLOEXEC) ? NULL : create(event_size, ends, reader);
}

struct sm_channel *sm_channel_create_packets(size_t kind, int *reader)
{
    struct sm_channel *channel;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return NULL;
    channel = create(kind, ends, reader);
    channel->packets = true;
    return channel;
}

struct sm_channel *sm_channel_find(int reader, size_t event_size)
{
    struct stat identity;

    if (fstat(reader, &identity))
        return NULL;
    sm_list_each (node, &channels) {
        struct sm_channel *channel = sm_container(node, struct sm_channel, link);

        if (channel->identity.st_ino == identity.st_ino &&
            channel->identity.st_dev == identity.st_dev && channel->event_size == event_size)
            return sm_channel_hold(channel);
    }
    return NULL;
}

struct sm_channel *sm_channel_hold(struct sm_channel *channel)
{
    channel->references++;
    return channel;
}

void sm_channel_release(struct sm_channel *channel)
{
    if (!channel || --channel->references)
        return;
    free(channel->backlog);
    free(channel);
}

static void append(struct sm_channel *channel, const void *bytes, size_t size)
{
    reserve(channel, size);
    memcpy(channel->backlog + channel->used, bytes, size);
    channel->used += size;
}

void sm_channel_post(struct sm_channel *channel, const void *event)
{
    sm_channel_post_packet(channel, event, channel->event_size);
}

void sm_channel_post_packet(struct sm_channel *channel, const void *event, size_t size)
{
    if (channel->writer.fd < 0)
        return;
    sm_dma_flush();
    if (channel->packets)
        append(channel, &size, sizeof(size));
    append(channel, event, size);
    if (!channel->waiting_for_room)
        push(channel);
}

/*
 * Empties the pipe into the front of the backlog, in one read that no other reader can split. The
 * reading end is opened just for this: to keep one would hide the application's close.
 */
static void take_back(struct sm_channel *channel)
{
    char path[32];
    int unread = 0, reader;
    ssize_t size;

    if (ioctl(channel->writer.fd, FIONREAD, &unread) || !unread)
        return;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", channel->writer.fd);
    reader = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (reader < 0)
        return;
    reserve(channel, unread);
    memmove(channel->backlog + unread, channel->backlog, channel->used);
    size = read(reader, channel->backlog, unread);
    if (size < 0)
        size = 0;
    memmove(channel->backlog + size, channel->backlog + unread, channel->used);
    channel->used += size;
    close(reader);
}

uint32_t sm_channel_withdraw(struct sm_channel *channel, uint64_t handle)
{
    size_t kept = 0, before;

    if (channel->writer.fd < 0)
        return 0;
    take_back(channel);
    before = channel->used;
    for (size_t at = 0; at < before; at += channel->event_size) {
        if (memcmp(channel->backlog + at, &handle, sizeof(handle)) == 0)
            continue;
        memmove(channel->backlog + kept, channel->backlog + at, channel->event_size);
        kept += channel->event_size;
    }
    channel->used = kept;
    push(channel);
    return (before - kept) / channel->event_size;
}
