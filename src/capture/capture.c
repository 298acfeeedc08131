/* The receiving half of capture.h: checks the arguments, and passes each call to the back end. */
#include <limits.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/version.h"
#include "capture/front.h"

enum { DEFAULT_MAX_PAYLOAD = 9000 };

struct weft_capture {
    weft_receiver_t *receiver;
    uint64_t packets;
    weft_receiver_setup_t setup;
    weft_front_t front;
};

static int try_open(weft_front_t *front, const weft_backend_t *backend)
{
    weft_capture_t *capture = weft_container_of(front, weft_capture_t, front);
    int status = backend->open_receiver(&capture->setup, &capture->receiver);

    if (status && capture->receiver) {
        capture->receiver->close(capture->receiver);
        capture->receiver = NULL;
    }
    return status;
}

static int start(weft_capture_t *capture, const weft_capture_params_t *params)
{
    weft_front_t *front = &capture->front;
    struct epoll_event event = {.events = EPOLLIN};
    int status;

    capture->setup = (weft_receiver_setup_t){
        .site = &front->site,
        .buffer_size = params->buffer_size,
        .max_payload = params->max_payload ? params->max_payload : DEFAULT_MAX_PAYLOAD,
        .flags = params->flags,
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
    if (capture->setup.epoll_fd < 0 ||
        epoll_ctl(capture->setup.epoll_fd, EPOLL_CTL_ADD, front->queue.fd, &event))
        return weft_fail_errno("make a capture's descriptor");
    status = weft_site_check_receivable(&front->site);
    return status ? status : weft_front_choose(front, try_open);
}

int weft_capture_open(const weft_capture_params_t *given, weft_capture_t **result)
{
    weft_capture_params_t params;
    weft_capture_t *capture;
    int status = weft_params_read(&params, sizeof(params), given, "weft_capture_params_t");

    if (status)
        return status;
    if (!result)
        return weft_fail(-EINVAL, "weft_capture_open needs a place for the capture");
    if (params.flags & ~(uint32_t)WEFT_CAPTURE_COALESCE)
        return weft_fail(-EINVAL, "a capture has no flags 0x%x", params.flags);
    if (params.max_payload > WEFT_MAX_PAYLOAD)
        return weft_fail(-EINVAL, "max_payload is %u, and UDP carries at most %d bytes",
                         params.max_payload, WEFT_MAX_PAYLOAD);
    capture = calloc(1, sizeof(*capture));
    if (!capture)
        return weft_fail(-ENOMEM, "out of memory for a capture");
    status = weft_front_init(&capture->front, params.interface, params.endpoints, params.settings);
    if (status) {
        free(capture);
        return status;
    }
    status = start(capture, &params);
    if (status)
        weft_capture_close(capture);
    else
        *result = capture;
    return status;
}

void weft_capture_close(weft_capture_t *capture)
{
    if (!capture || capture->front.env.async.forked)
        return;
    if (capture->receiver)
        capture->receiver->close(capture->receiver);
    if (capture->setup.epoll_fd >= 0)
        close(capture->setup.epoll_fd);
    weft_front_destroy(&capture->front);
    free(capture);
}

int weft_capture_receive(weft_capture_t *capture, weft_packet_t *packets, size_t max)
{
    int count;

    if (!packets && max)
        return weft_fail(-EINVAL, "weft_capture_receive needs a place for the packets");
    if (capture->front.failure)
        return weft_front_report(&capture->front);
    count = capture->receiver->receive(capture->receiver, packets, weft_least(max, INT_MAX));
    /* What arrived before the card failed is handed out first. */
    if (count <= 0)
        return count ? weft_front_fail(&capture->front, count) : weft_front_check(&capture->front);
    capture->packets += (uint64_t)count;
    return count;
}

int weft_capture_release(weft_capture_t *capture, const weft_packet_t *packets, size_t count)
{
    if (!count)
        return 0;
    if (!packets || count > INT_MAX)
        return weft_fail(-EINVAL, "weft_capture_release needs packets, and their number: is it an "
                                  "error that weft_capture_receive returned?");
    return capture->receiver->release(capture->receiver, packets, count);
}

int weft_capture_fd(weft_capture_t *capture)
{
    return capture->setup.epoll_fd;
}

int weft_capture_arm(weft_capture_t *capture)
{
    int status = capture->front.failure ? weft_front_report(&capture->front)
                                        : weft_queue_arm(&capture->front.queue);

    return status ? status : capture->receiver->arm(capture->receiver);
}

int weft_capture_query(weft_capture_t *capture, weft_capture_info_t *given)
{
    weft_receiver_t *receiver = capture->receiver;
    weft_capture_info_t info;

    /* A card that has failed cannot say, and then the last count stands. */
    if (receiver->count_drops(receiver))
        weft_log(WEFT_LOG_INFO, "%s", weft_last_error());
    info = (weft_capture_info_t){.backend = capture->front.backend,
                                 .device = receiver->device,
                                 .why = capture->front.why,
                                 .buffer_size = receiver->buffer_size,
                                 .packets = capture->packets,
                                 .bytes = receiver->bytes,
                                 .dropped = receiver->dropped,
                                 .malformed = receiver->malformed};
    return weft_info_write(given, &info, sizeof(info), "weft_capture_info_t");
}
