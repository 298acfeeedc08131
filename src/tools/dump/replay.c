/* Reads a capture file with libpcap, and sends its UDP payloads to one endpoint. */
#include <errno.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <time.h>

#include "capture/frame.h"
#include "tools/dump/dump.h"

enum { BATCH = 256, BATCH_BYTES = 1 << 20, SECOND = 1000000000 };

typedef struct player {
    const dump_options_t *options;
    pcap_t *file;
    int link;
    weft_capture_sender_t *sender;
    uint64_t sent, skipped;
    uint64_t first_stamp, started; /* the first packet's time in the file, and here */

    /* libpcap reuses its buffer, so a batch is copied out. */
    size_t count, used;
    struct iovec payloads[BATCH];
    uint8_t bytes[BATCH_BYTES];
} player_t;

/* The bytes before the IP header, or -1 for a link that is not known. */
static int link_header_size(int link)
{
    switch (link) {
    case DLT_EN10MB:
        return WEFT_ETHERNET_SIZE;
    case DLT_LINUX_SLL:
        return 16;
#ifdef DLT_LINUX_SLL2
    case DLT_LINUX_SLL2:
        return 20;
#endif
    case DLT_NULL:
    case DLT_LOOP:
        return 4;
    case DLT_RAW:
    case DLT_IPV4:
        return 0;
    default:
        return -1;
    }
}

static bool parse(int link, const uint8_t *bytes, uint32_t length, weft_packet_t *packet)
{
    uint32_t skip = (uint32_t)link_header_size(link);

    if (link == DLT_EN10MB)
        return weft_frame_parse(bytes, length, WEFT_MAX_PAYLOAD, packet) == WEFT_FRAME_GOOD;
    return length >= skip &&
           weft_ip_parse(bytes + skip, length - skip, WEFT_MAX_PAYLOAD, packet) == WEFT_FRAME_GOOD;
}

static int send_batch(player_t *player)
{
    size_t done = 0, count = player->count;

    player->count = player->used = 0;
    while (done < count && !dump_stopping) {
        int sent =
            weft_capture_sender_send(player->sender, 0, player->payloads + done, count - done);

        if (sent == -EINTR)
            continue;
        if (sent < 0)
            return dump_fail("%s", weft_last_error());
        done += (size_t)sent;
        player->sent += (uint64_t)sent;
    }
    return 0;
}

/* Sends what has gathered and sleeps, unless the packet is due. One that steps back in time is. */
static int wait_for_turn(player_t *player, uint64_t stamp)
{
    uint64_t due;
    int status;

    if (!player->started) {
        player->started = dump_now();
        player->first_stamp = stamp;
    }
    due = player->started + (stamp > player->first_stamp ? stamp - player->first_stamp : 0);
    if (due <= dump_now())
        return 0;
    status = send_batch(player);
    if (!status && !dump_stopping)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                        &(struct timespec){(time_t)(due / SECOND), (long)(due % SECOND)}, NULL);
    return status;
}

static int add(player_t *player, const struct pcap_pkthdr *header, const weft_packet_t *packet)
{
    int status = 0;

    /* The file was opened with nanosecond precision, which the microseconds' field then has. */
    if (!player->options->has_rate)
        status = wait_for_turn(player,
                               (uint64_t)header->ts.tv_sec * SECOND + (uint64_t)header->ts.tv_usec);
    if (!status && (player->count == BATCH || player->used + packet->length > BATCH_BYTES))
        status = send_batch(player);
    if (status)
        return status;
    memcpy(player->bytes + player->used, packet->payload, packet->length);
    player->payloads[player->count++] =
        (struct iovec){player->bytes + player->used, packet->length};
    player->used += packet->length;
    return 0;
}

static int play(player_t *player)
{
    struct pcap_pkthdr *header;
    const uint8_t *bytes;
    int status = 0, found = 1;

    while (!status && !dump_stopping && player->sent + player->count < player->options->count &&
           (found = pcap_next_ex(player->file, &header, &bytes)) == 1) {
        weft_packet_t packet;

        if (parse(player->link, bytes, header->caplen, &packet))
            status = add(player, header, &packet);
        else
            player->skipped++;
    }
    if (!status)
        status = send_batch(player);
    if (found == PCAP_ERROR)
        status = dump_fail("%s: %s", player->options->replay, pcap_geterr(player->file));
    return status;
}

static int play_file(player_t *player)
{
    const dump_options_t *options = player->options;
    weft_capture_sender_params_t params = {.size = sizeof(params),
                                           .interface = options->interface,
                                           .endpoints = options->endpoints,
                                           .rate = options->rate,
                                           .ttl = (uint16_t)options->ttl};
    int status;

    player->link = pcap_datalink(player->file);
    if (link_header_size(player->link) < 0)
        return dump_fail(
            "%s has link type %d, and only Ethernet, cooked, loopback and raw IP are read",
            options->replay, player->link);
    if (weft_capture_sender_open(&params, &player->sender))
        return dump_fail("%s", weft_last_error());
    status = play(player);
    if (weft_capture_sender_close(player->sender) && !status)
        status = dump_fail("%s", weft_last_error());
    fprintf(stderr,
            "weft-dump: %" PRIu64 " packets sent, %" PRIu64 " skipped as not whole UDP over IPv4\n",
            player->sent, player->skipped);
    return status;
}

int dump_replay(const dump_options_t *options)
{
    static player_t player;
    char error[PCAP_ERRBUF_SIZE];
    int status;

    player.options = options;
    player.file =
        pcap_open_offline_with_tstamp_precision(options->replay, PCAP_TSTAMP_PRECISION_NANO, error);
    if (!player.file)
        return dump_fail("cannot replay %s: %s", options->replay, error);
    status = play_file(&player);
    pcap_close(player.file);
    return status;
}
