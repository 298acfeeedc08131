/* Writes a pcap file that stays valid when the disk fills, which libpcap's writer does not. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/dump/dump.h"

enum { BUFFER_SIZE = 1 << 20, SNAP_LENGTH = 262144, LINK_ETHERNET = 1 };

static const uint32_t nanosecond_magic = 0xa1b23c4d;

typedef struct file_header {
    uint32_t magic;
    uint16_t major, minor;
    uint32_t unused[2], snap_length, link;
} file_header_t;

typedef struct record_header {
    uint32_t seconds, nanoseconds, kept_length, length;
} record_header_t;

static int write_all(int fd, const uint8_t *bytes, size_t size, size_t *done)
{
    for (*done = 0; *done < size;) {
        ssize_t more = write(fd, bytes + *done, size - *done);

        /* Only a pipe is interrupted, and its reader may be stuck. */
        if (more < 0)
            return errno;
        *done += (size_t)more;
    }
    return 0;
}

int dump_file_open(dump_file_t *file, const char *path)
{
    const file_header_t header = {nanosecond_magic, 2, 4, {0, 0}, SNAP_LENGTH, LINK_ETHERNET};
    size_t done;

    *file = (dump_file_t){.fd = -1, .buffer = malloc(BUFFER_SIZE)};
    if (!file->buffer)
        return ENOMEM;
    file->fd = strcmp(path, "-") == 0 ? STDOUT_FILENO
                                      : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return file->fd < 0 ? errno : write_all(file->fd, (const void *)&header, sizeof(header), &done);
}

int dump_file_flush(dump_file_t *file)
{
    size_t done, whole = 0;
    int error = write_all(file->fd, file->buffer, file->used, &done);
    record_header_t record;

    while (whole < done) {
        memcpy(&record, file->buffer + whole, sizeof(record));
        if (whole + sizeof(record) + record.kept_length > done)
            break;
        whole += sizeof(record) + record.kept_length;
        file->packets++;
    }
    file->used = 0;
    /* A pipe cannot take back part of a record, and says so with EINVAL. */
    if (whole < done && ftruncate(file->fd, lseek(file->fd, 0, SEEK_CUR) - (off_t)(done - whole)) &&
        errno != EINVAL)
        return errno;
    return error;
}

int dump_file_add(dump_file_t *file, const weft_packet_t *packet)
{
    const record_header_t record = {(uint32_t)(packet->timestamp / 1000000000),
                                    (uint32_t)(packet->timestamp % 1000000000),
                                    packet->frame_length, packet->frame_length};
    size_t size = sizeof(record) + packet->frame_length;
    int error = file->used + size > BUFFER_SIZE ? dump_file_flush(file) : 0;

    if (error)
        return error;
    memcpy(file->buffer + file->used, &record, sizeof(record));
    memcpy(file->buffer + file->used + sizeof(record), packet->frame, packet->frame_length);
    file->used += size;
    return 0;
}

int dump_file_close(dump_file_t *file)
{
    int error = file->used ? dump_file_flush(file) : 0;

    if (file->fd >= 0 && close(file->fd) && !error)
        error = errno;
    free(file->buffer);
    return error;
}
