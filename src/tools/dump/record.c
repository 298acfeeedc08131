/* Captures packets into a file, and shows the rate and the drops meanwhile. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/dump/dump.h"

enum { BATCH = 256, NAP_MS = 100, SECOND = 1000000000 };

typedef struct recorder {
    const dump_options_t *options;
    weft_capture_t *capture;
    dump_file_t file;
    int file_error;
    uint64_t taken;
    uint64_t flushed_at, shown_at;
    weft_capture_info_t shown;
    bool line_is_open; /* on a terminal, each status overwrites the last */
} recorder_t;

static weft_capture_info_t query(const recorder_t *recorder)
{
    weft_capture_info_t info = {.size = sizeof(info)};

    weft_capture_query(recorder->capture, &info);
    return info;
}

static void print_losses(const weft_capture_info_t *info)
{
    if (info->dropped == WEFT_DROPS_UNKNOWN)
        fprintf(stderr, "drops unknown");
    else
        fprintf(stderr, "%" PRIu64 " dropped", info->dropped);
    fprintf(stderr, ", %" PRIu64 " malformed", info->malformed);
}

static void show_status(recorder_t *recorder, uint64_t now)
{
    weft_capture_info_t info = query(recorder);
    double seconds = (double)(now - recorder->shown_at) / SECOND;

    recorder->line_is_open = isatty(STDERR_FILENO);
    fprintf(stderr, "%s%" PRIu64 " packets, %.0f packets/s, %.3f Mb/s, ",
            recorder->line_is_open ? "\r\033[K" : "", info.packets,
            (double)(info.packets - recorder->shown.packets) / seconds,
            (double)(info.bytes - recorder->shown.bytes) * 8e-6 / seconds);
    print_losses(&info);
    fputs(recorder->line_is_open ? "" : "\n", stderr);
    recorder->shown = info;
    recorder->shown_at = now;
}

/* Returns the number of packets, or an error of the capture. */
static int take_batch(recorder_t *recorder)
{
    weft_packet_t packets[BATCH];
    uint64_t left = recorder->options->count - recorder->taken;
    int count = weft_capture_receive(recorder->capture, packets, left < BATCH ? left : BATCH);

    if (count <= 0)
        return count;
    for (int i = 0; i < count && !recorder->file_error; i++)
        recorder->file_error = dump_file_add(&recorder->file, &packets[i]);
    recorder->taken += (uint64_t)count;
    weft_capture_release(recorder->capture, packets, (size_t)count);
    return count;
}

static int nap(const recorder_t *recorder)
{
    struct pollfd descriptor = {.fd = weft_capture_fd(recorder->capture), .events = POLLIN};
    int status = weft_capture_arm(recorder->capture);

    if (!status)
        poll(&descriptor, 1, NAP_MS);
    return status == -EBUSY ? 0 : status;
}

static int run(recorder_t *recorder)
{
    uint64_t deadline = UINT64_MAX;
    int status = 0;

    recorder->shown_at = dump_now();
    while (status >= 0 && !recorder->file_error && recorder->taken < recorder->options->count) {
        uint64_t now = dump_now();

        /* What has arrived by the time of a signal is still written, unless it has no end. */
        if (dump_stopping && deadline == UINT64_MAX)
            deadline = now + SECOND / 2;
        status = take_batch(recorder);
        if (now > deadline || (!status && deadline != UINT64_MAX))
            break;
        if (!recorder->options->quiet && now - recorder->shown_at >= SECOND)
            show_status(recorder, now);
        if (!recorder->file_error &&
            now - recorder->flushed_at >= SECOND / 1000 * (uint64_t)NAP_MS) {
            recorder->file_error = dump_file_flush(&recorder->file);
            recorder->flushed_at = now;
        }
        if (!status && !dump_stopping)
            status = nap(recorder);
    }
    if (recorder->line_is_open)
        fputc('\n', stderr);
    return status < 0 ? dump_fail("%s", weft_last_error()) : 0;
}

static int record_to_file(recorder_t *recorder)
{
    const char *path = recorder->options->output;
    weft_capture_info_t info = query(recorder);
    int error = dump_file_open(&recorder->file, path), status;

    if (error) {
        dump_file_close(&recorder->file);
        return dump_fail("cannot write %s: %s", path, strerror(error));
    }
    fprintf(stderr, "weft-dump: listening on %s with the %s back end (%s)\n", info.device,
            info.backend, info.why);
    status = run(recorder);
    error = dump_file_close(&recorder->file);
    if (recorder->file_error || error)
        status = dump_fail("cannot write more to %s: %s; it ends with the last whole packet", path,
                           strerror(recorder->file_error ? recorder->file_error : error));
    info = query(recorder);
    fprintf(stderr, "weft-dump: %" PRIu64 " packets written, ", recorder->file.packets);
    print_losses(&info);
    fputc('\n', stderr);
    return status;
}

int dump_record(const dump_options_t *options)
{
    weft_capture_params_t params = {.size = sizeof(params),
                                    .interface = options->interface,
                                    .endpoints = options->endpoints,
                                    .buffer_size = options->buffer_size,
                                    .max_payload = (uint32_t)options->max_payload};
    recorder_t recorder = {.options = options};
    int status;

    /* The capture comes first, so that a mistyped address does not empty the file. */
    if (weft_capture_open(&params, &recorder.capture))
        return dump_fail("%s", weft_last_error());
    status = record_to_file(&recorder);
    weft_capture_close(recorder.capture);
    return status;
}
