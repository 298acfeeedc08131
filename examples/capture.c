/* Sends three datagrams to a group, and captures them. Usage: capture ADDRESS GROUP:PORT */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/capture.h>

static int check(int status)
{
    if (status < 0) {
        fprintf(stderr, "capture: %s\n", weft_last_error());
        exit(1);
    }
    return status;
}

static void send_words(const char *address, const char *const *endpoints)
{
    char one[] = "one", two[] = "two", three[] = "three";
    struct iovec payloads[] = {{one, 3}, {two, 3}, {three, 5}};
    weft_capture_sender_params_t params = {
        .size = sizeof(params), .interface = address, .endpoints = endpoints, .rate = 10000000000};
    weft_capture_sender_t *sender;

    check(weft_capture_sender_open(&params, &sender));
    for (size_t done = 0; done < 3;) /* each iovec is a datagram to endpoints[0] */
        done += (size_t)check(weft_capture_sender_send(sender, 0, payloads + done, 3 - done));
    check(weft_capture_sender_close(sender));
}

static void print_packets(weft_capture_t *capture, int wanted)
{
    struct pollfd descriptor = {.fd = weft_capture_fd(capture), .events = POLLIN};
    weft_packet_t packets[64];

    while (wanted > 0) {
        int count = check(weft_capture_receive(capture, packets, 64));

        for (int i = 0; i < count; i++)
            printf("%.*s\n", (int)packets[i].length, (const char *)packets[i].payload);
        check(weft_capture_release(capture, packets, (size_t)count));
        if (!count && weft_capture_arm(capture) == 0)
            poll(&descriptor, 1, -1);
        wanted -= count;
    }
}

static void run(const char *address, const char *group)
{
    const char *endpoints[] = {group, NULL}; /* such as "239.1.2.3:7148" */
    weft_capture_params_t params = {
        .size = sizeof(params), .interface = address, .endpoints = endpoints};
    weft_capture_t *capture;

    check(weft_capture_open(&params, &capture));
    send_words(address, endpoints);
    print_packets(capture, 3);
    weft_capture_close(capture);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("Usage: capture ADDRESS GROUP:PORT\n", stderr);
        return 2;
    }
    run(argv[1], argv[2]);
    return 0;
}
