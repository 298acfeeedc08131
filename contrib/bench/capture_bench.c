/*
 * One measurement of contrib/bench/capture, on loopback.
 *
 * Usage: capture-bench drain|live recv|weft|coalesce singles|trains SIZE CPU CPU
 *            prints the packets that one thread receives in a second
 *        capture-bench count SIZE BATCH
 *            for callgrind: takes packets in counted_batch(), and prints how many.
 *            A SIZE of 0 makes each differ from the last, between 1 and 1,472 bytes.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include <weft/capture.h>

#include "bench.h"

enum { QUEUE = 4 << 20, BATCH = 256, MAX_SIZE = 9000, COUNTED_ROUNDS = 100 };

static const double measured_seconds = 0.3;

static struct {
    size_t size;
    bool trains;
    char endpoint[32];
    const char *sender_cpu;
    weft_capture_sender_t *sender;
    weft_capture_t *capture; /* or NULL, for the plain socket */
    int socket;
    atomic_bool over;
    volatile uint8_t sink;
} run;

static void check(bool condition)
{
    need(condition, weft_last_error());
}

static weft_capture_t *open_capture(uint32_t flags, size_t buffer_size)
{
    const char *endpoints[] = {run.endpoint, NULL};
    weft_capture_params_t params = {.size = sizeof(params),
                                    .interface = "127.0.0.1",
                                    .endpoints = endpoints,
                                    .buffer_size = buffer_size,
                                    .flags = flags};
    weft_capture_t *capture;

    check(weft_capture_open(&params, &capture) == 0);
    return capture;
}

/* The plain receiver, whose port also makes the endpoint for any other. */
static void open_socket_and_sender(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const char *endpoints[] = {run.endpoint, NULL};
    weft_capture_sender_params_t params = {
        .size = sizeof(params), .interface = "127.0.0.1", .endpoints = endpoints};
    socklen_t size = sizeof(address);
    int queue = QUEUE;

    run.socket = socket(AF_INET, SOCK_DGRAM, 0);
    if (setsockopt(run.socket, SOL_SOCKET, SO_RCVBUFFORCE, &queue, sizeof(queue)))
        setsockopt(run.socket, SOL_SOCKET, SO_RCVBUF, &queue, sizeof(queue));
    need(bind(run.socket, (struct sockaddr *)&address, size) == 0 &&
             getsockname(run.socket, (struct sockaddr *)&address, &size) == 0,
         "binding a socket");
    snprintf(run.endpoint, sizeof(run.endpoint), "127.0.0.1:%u", ntohs(address.sin_port));
    check(weft_capture_sender_open(&params, &run.sender) == 0);
}

/* In trains, the kernel carries equal datagrams together, as it does behind a card with GRO. */
static void send_packets(size_t count)
{
    static uint8_t payload[MAX_SIZE];
    struct iovec payloads[BATCH];
    size_t step = run.trains ? BATCH : 1;

    for (size_t i = 0; i < step; i++)
        payloads[i] = (struct iovec){payload, run.size ? run.size : 1 + i * 997 % 1472};
    for (; count; count -= step) {
        step = step < count ? step : count;
        check(weft_capture_sender_send(run.sender, 0, payloads, step) == (int)step);
    }
}

/* Either receiver reads the first byte of each payload. Returns how many there were. */
static int take(void)
{
    static uint8_t payload[MAX_SIZE];
    weft_packet_t packets[BATCH];
    int count = 0;

    if (!run.capture) {
        for (; count < BATCH && recv(run.socket, payload, sizeof(payload), MSG_DONTWAIT) > 0;
             count++)
            run.sink = payload[0];
        return count;
    }
    count = weft_capture_receive(run.capture, packets, BATCH);
    check(count >= 0);
    for (int i = 0; i < count; i++)
        run.sink = packets[i].payload[0];
    weft_capture_release(run.capture, packets, (size_t)count);
    return count;
}

/* The receiver's own limit: the queue is filled off the clock, and emptied on it. */
static double drain(void)
{
    double seconds = 0, packets = 0, end = seconds_now() + 3 * measured_seconds;

    while (seconds < measured_seconds && seconds_now() < end) {
        double start;

        send_packets(QUEUE / 2 / (run.size + 1024));
        start = seconds_now();
        for (int count; (count = take());)
            packets += count;
        seconds += seconds_now() - start;
    }
    return packets / seconds;
}

static void *flood(void *unused)
{
    run_on(run.sender_cpu);
    while (!run.over)
        send_packets(BATCH);
    return unused;
}

/* What gets through while another CPU sends all it can. */
static double live(void)
{
    double start, now, packets = 0;
    pthread_t thread;

    need(pthread_create(&thread, NULL, flood, NULL) == 0, "starting the sender");
    for (start = seconds_now(); seconds_now() < start + measured_seconds / 10;)
        take();
    for (start = seconds_now(); (now = seconds_now()) < start + measured_seconds;)
        packets += take();
    run.over = true;
    pthread_join(thread, NULL);
    return packets / (now - start);
}

static void measure_rate(char **words)
{
    run.trains = strcmp(words[2], "trains") == 0;
    run.sender_cpu = words[5];
    run_on(words[4]);
    if (strcmp(words[1], "recv") != 0) {
        close(run.socket);
        run.capture =
            open_capture(strcmp(words[1], "coalesce") == 0 ? WEFT_CAPTURE_COALESCE : 0, QUEUE);
    }
    printf("%.0f\n", strcmp(words[0], "live") == 0 ? live() : drain());
}

/* All that callgrind counts. It is not static, so that it keeps its name. */
int counted_batch(weft_capture_t *capture, size_t max);

__attribute__((noinline)) int counted_batch(weft_capture_t *capture, size_t max)
{
    weft_packet_t packets[BATCH];
    int count = weft_capture_receive(capture, packets, max);

    return weft_capture_release(capture, packets, (size_t)count) ? -1 : count;
}

/* On a card, a second capture shows when a batch has arrived, so that no counted poll is empty. */
static void count_instructions(size_t batch)
{
    weft_capture_info_t info = {.size = sizeof(info)};
    weft_capture_t *capture = open_capture(0, 16 << 20);

    need(batch >= 1 && batch <= 128, "a batch has 1 to 128 packets");
    check(weft_capture_query(capture, &info) == 0);
    if (strcmp(info.backend, "socket") != 0)
        run.capture = open_capture(0, 16 << 20);
    run.trains = true;
    for (int round = 0; round < COUNTED_ROUNDS; round++) {
        double deadline = seconds_now() + 30;

        send_packets(batch);
        for (size_t seen = 0; run.capture && seen < batch; seen += (size_t)take()) {
            need(seconds_now() < deadline, "waiting for packets");
            usleep(200);
        }
        usleep(2000);
        need(counted_batch(capture, batch) == (int)batch, "taking a whole batch");
    }
    printf("%zu\n", COUNTED_ROUNDS * batch);
    weft_capture_close(capture);
}

int main(int argc, char **argv)
{
    bool counting = argc == 4 && strcmp(argv[1], "count") == 0;

    need(counting || argc == 7, "usage: see the top of capture_bench.c");
    run.size = (size_t)number(argv[counting ? 2 : 4]);
    need((run.size || counting) && run.size <= MAX_SIZE, "a payload has 1 to 9000 bytes");
    open_socket_and_sender();
    if (counting) {
        close(run.socket);
        count_instructions((size_t)number(argv[3]));
    } else {
        measure_rate(argv + 1);
    }
    weft_capture_close(run.capture);
    return weft_capture_sender_close(run.sender) != 0;
}
