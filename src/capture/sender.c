/* The sending half of capture.h: cuts a batch into bursts, and lets each go when it is due. */
#include <limits.h>
#include <unistd.h>

#include "base/version.h"
#include "capture/front.h"

enum {
    BURSTS_A_SECOND = 10000,
    /* A sender that woke late makes up for at most this many nanoseconds. */
    CATCH_UP = 1000000,
    GROUP_TTL = 1,
    HOST_TTL = 64,
};

struct weft_capture_sender {
    weft_transmitter_t *transmitter;
    double byte_time; /* in nanoseconds; 0 for no limit */
    size_t burst;
    uint64_t due;    /* the next burst's time; 0 before the first, and after a pause */
    double fraction; /* of a nanosecond, which `due` has no room for */
    uint64_t packets, bytes;
    weft_transmitter_setup_t setup;
    weft_front_t front;
};

static int try_open(weft_front_t *front, const weft_backend_t *backend)
{
    weft_capture_sender_t *sender = weft_container_of(front, weft_capture_sender_t, front);
    int status = backend->open_transmitter(&sender->setup, &sender->transmitter);

    if (status && sender->transmitter) {
        sender->transmitter->close(sender->transmitter);
        sender->transmitter = NULL;
    }
    return status;
}

static int start(weft_capture_sender_t *sender, const weft_capture_sender_params_t *params)
{
    weft_transmitter_setup_t *setup = &sender->setup;
    socklen_t size = sizeof(setup->source);

    sender->byte_time = params->rate ? 8e9 / (double)params->rate : 0;
    sender->burst = params->burst ? params->burst : params->rate / 8 / BURSTS_A_SECOND;
    *setup = (weft_transmitter_setup_t){.site = &sender->front.site,
                                        .socket = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0),
                                        .source = {.sin_family = AF_INET,
                                                   .sin_port = htons(params->local_port),
                                                   .sin_addr = sender->front.site.address},
                                        .group_ttl = params->ttl ? params->ttl : GROUP_TTL,
                                        .host_ttl = params->ttl ? params->ttl : HOST_TTL};
    if (setup->socket < 0 || bind(setup->socket, (struct sockaddr *)&setup->source, size) ||
        getsockname(setup->socket, (struct sockaddr *)&setup->source, &size))
        return weft_endpoint_fail("send from", &setup->source);
    return weft_front_choose(&sender->front, try_open);
}

int weft_capture_sender_open(const weft_capture_sender_params_t *given,
                             weft_capture_sender_t **result)
{
    weft_capture_sender_params_t params;
    weft_capture_sender_t *sender;
    int status = weft_params_read(&params, sizeof(params), given, "weft_capture_sender_params_t");

    if (status)
        return status;
    if (!result)
        return weft_fail(-EINVAL, "weft_capture_sender_open needs a place for the sender");
    if (params.ttl > UINT8_MAX)
        return weft_fail(-EINVAL, "the TTL is %u, and can be at most 255", params.ttl);
    sender = calloc(1, sizeof(*sender));
    if (!sender)
        return weft_fail(-ENOMEM, "out of memory for a sender");
    status = weft_front_init(&sender->front, params.interface, params.endpoints, params.settings);
    if (status) {
        free(sender);
        return status;
    }
    status = start(sender, &params);
    if (status)
        weft_capture_sender_close(sender);
    else
        *result = sender;
    return status;
}

int weft_capture_sender_close(weft_capture_sender_t *sender)
{
    int status = 0;

    if (!sender || sender->front.env.async.forked)
        return 0;
    if (sender->transmitter)
        status = sender->transmitter->close(sender->transmitter);
    if (sender->setup.socket >= 0)
        close(sender->setup.socket);
    weft_front_destroy(&sender->front);
    free(sender);
    return status;
}

static int wait_until_due(weft_capture_sender_t *sender)
{
    uint64_t now = weft_now();
    struct timespec due = {(time_t)(sender->due / 1000000000), (long)(sender->due % 1000000000)};

    if (!sender->due)
        sender->due = now;
    else if (sender->due + CATCH_UP < now)
        sender->due = now - CATCH_UP;
    else if (sender->due > now && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL))
        return weft_fail(-EINTR, "a signal has interrupted the sender");
    return 0;
}

/* A caller that had nothing to send is not late, and its next packets must not leave in a heap. */
static void forget_pause(weft_capture_sender_t *sender)
{
    if (sender->byte_time > 0 && sender->due + CATCH_UP < weft_now())
        sender->due = 0;
}

/* An empty datagram is paced as if it had one byte. */
static size_t cost(const struct iovec *payload)
{
    return payload->iov_len ? payload->iov_len : 1;
}

static size_t burst_length(const weft_capture_sender_t *sender, const struct iovec *payloads,
                           size_t count)
{
    size_t length = 1, bytes = cost(payloads);

    while (length < count && (bytes += cost(&payloads[length])) <= sender->burst)
        length++;
    return length;
}

static int send_burst(weft_capture_sender_t *sender, size_t endpoint, const struct iovec *payloads,
                      size_t count)
{
    int sent = weft_front_check(&sender->front);
    size_t bytes = 0;
    double time;

    if (!sent && sender->byte_time > 0) {
        sent = wait_until_due(sender);
        count = burst_length(sender, payloads, count);
    }
    if (!sent)
        sent = sender->transmitter->send(sender->transmitter, endpoint, payloads, count);
    for (int i = 0; i < sent; i++) {
        bytes += cost(&payloads[i]);
        sender->bytes += payloads[i].iov_len;
        sender->packets++;
    }
    time = sender->fraction + (double)bytes * sender->byte_time;
    sender->due += (uint64_t)time;
    sender->fraction = time - (double)(uint64_t)time;
    return sent;
}

static int check_batch(const weft_capture_sender_t *sender, size_t endpoint,
                       const struct iovec *payloads, size_t count)
{
    const weft_transmitter_t *transmitter = sender->transmitter;

    if (endpoint >= sender->front.site.count)
        return weft_fail(-EINVAL, "there is no endpoint %zu: the sender has %zu, counted from 0",
                         endpoint, sender->front.site.count);
    if ((count && !payloads) || count > INT_MAX)
        return weft_fail(-EINVAL, "weft_capture_sender_send needs payloads, and at most %d",
                         INT_MAX);
    for (size_t i = 0; i < count; i++) {
        if (payloads[i].iov_len && !payloads[i].iov_base)
            return weft_fail(-EINVAL, "payload %zu is NULL", i);
        if (payloads[i].iov_len > transmitter->max_payload)
            return weft_fail(-EMSGSIZE,
                             "payload %zu has %zu bytes, and a datagram from %s at most %zu%s", i,
                             payloads[i].iov_len, transmitter->device, transmitter->max_payload,
                             transmitter->max_payload < WEFT_MAX_PAYLOAD
                                 ? " (raise the MTU; WEFT_CAPTURE=socket sends fragments)"
                                 : "");
    }
    return 0;
}

int weft_capture_sender_send(weft_capture_sender_t *sender, size_t endpoint,
                             const struct iovec *payloads, size_t count)
{
    int status = check_batch(sender, endpoint, payloads, count);
    size_t done = 0;

    forget_pause(sender);
    while (status >= 0 && done < count) {
        status = send_burst(sender, endpoint, payloads + done, count - done);
        done += status > 0 ? (size_t)status : 0;
    }
    return done ? (int)done : status;
}

int weft_capture_sender_query(weft_capture_sender_t *sender, weft_capture_sender_info_t *given)
{
    weft_capture_sender_info_t info = {.backend = sender->front.backend,
                                       .device = sender->transmitter->device,
                                       .why = sender->front.why,
                                       .max_payload = sender->transmitter->max_payload,
                                       .packets = sender->packets,
                                       .bytes = sender->bytes};

    return weft_info_write(given, &info, sizeof(info), "weft_capture_sender_info_t");
}
