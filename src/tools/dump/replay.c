/* Reads a capture file, and sends its UDP payloads to one endpoint. */
#include <errno.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tools/dump/decode.h"
#include "tools/dump/dump.h"

enum { BATCH = 256, BATCH_BYTES = 1 << 20, SECOND = 1000000000 };

typedef struct player {
    const dump_options_t *options;
    pcap_t *pcap; /* NULL for a pcapng file */
    dump_pcapng_t pcapng;
    const char *error; /* of reading either */
    dump_decoder_t decoder;
    weft_capture_sender_t *sender;
    uint64_t sent;
    uint64_t first_stamp, started; /* the first packet's time in the file, and here */

    /* The readers reuse their buffer, so a batch is copied out. */
    size_t count, used;
    struct iovec payloads[BATCH];
    uint8_t bytes[BATCH_BYTES];
} player_t;

static const char *const reasons[DUMP_FATES] = {
    [DUMP_UNKNOWN_LINK] = "of an unknown link type",
    [DUMP_NOT_IP] = "not IP",
    [DUMP_NOT_UDP] = "not UDP",
    [DUMP_CUT_SHORT] = "cut short (capture with a larger snapshot length)",
    [DUMP_MALFORMED] = "malformed",
    [DUMP_INCOMPLETE] = "fragments of incomplete datagrams",
    [DUMP_TOO_LONG] = "too long for UDP over IPv4",
};

static bool next_packet(player_t *player, dump_packet_t *packet)
{
    struct pcap_pkthdr *header;
    const uint8_t *bytes;
    int found;

    if (!player->pcap) {
        found = dump_pcapng_next(&player->pcapng, packet);
        player->error = player->pcapng.error;
        return found;
    }
    found = pcap_next_ex(player->pcap, &header, &bytes);
    if (found == PCAP_ERROR)
        player->error = pcap_geterr(player->pcap);
    if (found != 1)
        return false;
    /* The file was opened with nanosecond precision, which the microseconds' field then has. */
    *packet = (dump_packet_t){(uint32_t)pcap_datalink(player->pcap),
                              (uint64_t)header->ts.tv_sec * SECOND + (uint64_t)header->ts.tv_usec,
                              {bytes, header->caplen}};
    return true;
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

static int add(player_t *player, uint64_t stamp, const dump_bytes_t *payload)
{
    int status = player->options->has_rate ? 0 : wait_for_turn(player, stamp);

    if (!status && (player->count == BATCH || player->used + payload->length > BATCH_BYTES))
        status = send_batch(player);
    if (status)
        return status;
    memcpy(player->bytes + player->used, payload->data, payload->length);
    player->payloads[player->count++] =
        (struct iovec){player->bytes + player->used, payload->length};
    player->used += payload->length;
    return 0;
}

static int play(player_t *player)
{
    dump_packet_t packet;
    dump_bytes_t payload;
    int status = 0;

    while (!status && !dump_stopping && player->sent + player->count < player->options->count &&
           next_packet(player, &packet))
        if (dump_decode(&player->decoder, &packet, &payload))
            status = add(player, packet.stamp, &payload);
    if (!status)
        status = send_batch(player);
    if (player->error && !dump_stopping)
        status = dump_fail("%s: %s", player->options->replay, player->error);
    return status;
}

/* Returns how many packets were skipped. */
static uint64_t report(const player_t *player)
{
    const uint64_t *skipped = player->decoder.skipped;
    const char *separator = ":";
    uint64_t total = 0;

    for (int fate = 0; fate < DUMP_FATES; fate++)
        total += skipped[fate];
    fprintf(stderr, "weft-dump: %" PRIu64 " packets sent, %" PRIu64 " skipped", player->sent,
            total);
    for (int fate = 0; fate < DUMP_FATES; fate++) {
        if (skipped[fate]) {
            fprintf(stderr, "%s %" PRIu64 " %s", separator, skipped[fate], reasons[fate]);
            separator = ",";
        }
    }
    fputc('\n', stderr);
    return total;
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

    if (weft_capture_sender_open(&params, &player->sender))
        return dump_fail("%s", weft_last_error());
    dump_decoder_init(&player->decoder);
    status = play(player);
    dump_decoder_end(&player->decoder);
    if (weft_capture_sender_close(player->sender) && !status)
        status = dump_fail("%s", weft_last_error());
    if (report(player) && !player->sent && !status && !dump_stopping)
        status = dump_fail("no packet of %s could be replayed: it has no whole UDP datagram",
                           options->replay);
    return status;
}

int dump_replay(const dump_options_t *options)
{
    static player_t player;
    FILE *file = strcmp(options->replay, "-") == 0 ? stdin : fopen(options->replay, "rbe");
    char error[PCAP_ERRBUF_SIZE];
    int status;

    if (!file)
        return dump_fail("cannot replay %s: %s", options->replay, strerror(errno));
    player.options = options;
    if (ungetc(getc(file), file) == DUMP_PCAPNG_FIRST_BYTE)
        player.pcapng.file = file;
    else
        player.pcap =
            pcap_fopen_offline_with_tstamp_precision(file, PCAP_TSTAMP_PRECISION_NANO, error);
    status = player.pcap || player.pcapng.file
                 ? play_file(&player)
                 : dump_fail("cannot replay %s: %s", options->replay, error);
    dump_pcapng_free(&player.pcapng);
    if (player.pcap)
        pcap_close(player.pcap); /* which closes the file */
    else
        fclose(file);
    return status;
}
