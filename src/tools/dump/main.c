/* weft-dump: reads the command line, and then records UDP to a pcap file or replays one. */
#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config.h"
#include "tools/dump/dump.h"

static const char usage[] =
    "Usage: weft-dump -i ADDRESS [-c COUNT] -w FILE GROUP:PORT...\n"
    "       weft-dump -i ADDRESS [-c COUNT] --replay FILE GROUP:PORT\n"
    "Writes the UDP packets for some endpoints to a pcap file, or sends those of a file to one.\n"
    "An endpoint may also be a host's ADDRESS:PORT. WEFT_CAPTURE names the back end.\n"
    "\n"
    "  -i ADDRESS          the IPv4 address of the interface\n"
    "  -c COUNT            stop after this many packets\n"
    "  -w FILE             the file to write, or - for standard output\n"
    "  -B BYTES            the capture's buffer, such as 256M\n"
    "  -q                  do not show the rate each second\n"
    "  --max-payload BYTES the longest payload to keep (9000)\n"
    "  --replay FILE       send the payloads of a pcap or pcapng file, with its timing\n"
    "  --rate BITS|max     replay at this many bits of payload a second instead, such as 2.5G\n"
    "  --ttl HOPS          of replayed packets (1 to a group, 64 to a host)\n"
    "  --version, --help\n";

static const struct option long_options[] = {
    {"max-payload", required_argument, NULL, 'm'},
    {"replay", required_argument, NULL, 'r'},
    {"rate", required_argument, NULL, 'R'},
    {"ttl", required_argument, NULL, 't'},
    {"version", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},
    {NULL, 0, NULL, 0},
};

static _Noreturn void refuse(const char *problem)
{
    dump_fail("%s (see weft-dump --help)", problem);
    exit(DUMP_USAGE);
}

/* The option's value, from 1 to `max`. k, M and G are powers of `unit`. */
static uint64_t number(const char *option, double unit, double max)
{
    static const char suffixes[] = "kmg";
    char *end;
    double value = strtod(optarg, &end);
    const char *suffix = *end ? strchr(suffixes, tolower((unsigned char)*end)) : NULL;

    for (const char *at = suffixes; suffix && at <= suffix; at++)
        value *= unit;
    if (end[suffix != NULL] || !(value >= 1 && value <= max)) {
        dump_fail("%s %s: expected a number from 1 to %.0f, which may end in k, M or G", option,
                  optarg, max);
        exit(DUMP_USAGE);
    }
    return (uint64_t)value;
}

static void take_option(dump_options_t *options, int letter)
{
    switch (letter) {
    case 'i':
        options->interface = optarg;
        break;
    case 'c':
        options->count = number("-c", 1000, 1e15);
        break;
    case 'w':
        options->output = optarg;
        break;
    case 'B':
        options->buffer_size = number("-B", 1024, 1e12);
        break;
    case 'q':
        options->quiet = true;
        break;
    case 'm':
        options->max_payload = number("--max-payload", 1024, 65507);
        break;
    case 'r':
        options->replay = optarg;
        break;
    case 'R':
        options->has_rate = true;
        options->rate = strcmp(optarg, "max") == 0 ? 0 : number("--rate", 1000, 1e13);
        break;
    case 't':
        options->ttl = number("--ttl", 1000, 255);
        break;
    case 'v':
        exit(printf("Weft %s\n", weft_version()) < 0);
    case 'h':
        exit(fputs(usage, stdout) < 0);
    default:
        refuse("the command line is not understood");
    }
}

static void check(const dump_options_t *options)
{
    if (!options->interface)
        refuse("-i must give the interface's IPv4 address");
    if (!options->output == !options->replay)
        refuse("give either -w FILE or --replay FILE");
    if (!options->endpoints[0])
        refuse("name an endpoint, such as 239.1.2.3:7148");
    if (options->replay && options->endpoints[1])
        refuse("--replay sends to one endpoint");
    if (options->replay && (options->buffer_size || options->max_payload))
        refuse("-B and --max-payload go with -w");
    if (options->output && (options->has_rate || options->ttl))
        refuse("--rate and --ttl go with --replay");
    if (options->output && strcmp(options->output, "-") == 0 && isatty(STDOUT_FILENO))
        refuse("standard output is a terminal: give -w a file, or add a pipe");
}

static void stop(int number)
{
    (void)number;
    dump_stopping = true;
}

static void handle_signals(void)
{
    const struct sigaction action = {.sa_handler = stop};
    struct sigaction hangup;

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup */
        sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

int main(int argc, char **argv)
{
    dump_options_t options = {.count = UINT64_MAX};
    int letter;

    while ((letter = getopt_long(argc, argv, "i:c:w:B:qh", long_options, NULL)) != -1)
        take_option(&options, letter);
    options.endpoints = (const char *const *)argv + optind;
    check(&options);
    handle_signals();
    if (options.output)
        return dump_record(&options);
#ifdef HAVE_PCAP
    return dump_replay(&options);
#else
    return dump_fail("--replay is missing: install libpcap's headers, and build Weft again");
#endif
}
