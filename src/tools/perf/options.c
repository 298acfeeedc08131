/* The command line of weft-perf, and its table of tests. */
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/perf/perf.h"

static const perf_test_t *const tests[] = {&perf_am_lat,  &perf_am_bw,  &perf_tag_lat, &perf_tag_bw,
                                           &perf_put_lat, &perf_put_bw, &perf_get_lat, &perf_get_bw,
                                           &perf_fadd,    &perf_cas,    NULL};

static const char flags_help[] =
    "  -s, --size SIZE        bytes in a message, as 8, 64k or 4M (default: 1 to 4M)\n"
    "  -n, --count COUNT      messages to time, as 500 or 2M (default: what fits in the time)\n"
    "  --layout LAYOUT        of the buffers: contiguous (default); or iov or strided, which are\n"
    "                         blocks of 256 bytes with gaps, in an iovec or behind callbacks;\n"
    "                         or blocks, a put or get as a vector of scattered 16 KiB blocks\n"
    "  --memory TYPE[,TYPE]   where the buffers are: host (default) or cuda; with two, the first\n"
    "                         is the driver's and the second the responder's\n"
    "  --verify               check every byte, against a pattern that differs per message\n"
    "  --json                 print one object a line\n"
    "  --sleep                sleep on the worker's descriptor instead of polling\n"
    "  --cpus A,B             the CPUs of the driver and the responder (default: two cores)\n"
    "  --listen [HOST:]PORT   be the responder for one run; port 0 picks a free one\n"
    "  --connect HOST:PORT    be the driver, which chooses the test and prints the results\n"
    "  --version              print the library's version\n"
    "  -h, --help             print this text\n"
    "\n"
    "WEFT_TLS chooses the transport, as in: WEFT_TLS=tcp weft-perf am_lat -s 8\n";

static void print_tests(FILE *to)
{
    for (const perf_test_t *const *test = tests; *test; test++)
        fprintf(to, "  %-22s %s\n", (*test)->name, (*test)->help);
}

static _Noreturn void help(void)
{
    puts("Usage: weft-perf TEST [OPTION]...\n"
         "Measures Weft between two processes, both on this host unless told otherwise.\n\nTests:");
    print_tests(stdout);
    printf("\nOptions:\n%s", flags_help);
    exit(0);
}

static _Noreturn __attribute__((format(printf, 1, 2))) void refuse(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    fputs("weft-perf: ", stderr);
    vfprintf(stderr, format, args);
    fputs(" (see weft-perf --help)\n", stderr);
    va_end(args);
    exit(2);
}

const perf_test_t *perf_find_test(const char *name)
{
    const perf_test_t *const *test = tests;

    while (*test && strcmp((*test)->name, name) != 0)
        test++;
    return *test;
}

bool perf_number(const char *text, uint64_t unit, uint64_t most, uint64_t *value)
{
    static const char suffixes[] = "kmg";
    const char *suffix;
    char *end;

    errno = 0;
    *value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || errno)
        return false;
    if (*end) {
        suffix = strchr(suffixes, tolower((unsigned char)*end));
        if (!unit || !suffix || end[1])
            return false;
        for (const char *power = suffixes; power <= suffix; power++)
            if (__builtin_mul_overflow(*value, unit, value))
                return false;
    }
    return *value <= most;
}

static bool parse_endpoint(const char *text, perf_options_t *options)
{
    const char *colon = strrchr(text, ':');
    size_t length = colon ? (size_t)(colon - text) : 0;
    uint64_t port;

    if (!perf_number(colon ? colon + 1 : text, 0, UINT16_MAX, &port))
        return false;
    if (length >= 2 && text[0] == '[' && text[length - 1] == ']') {
        text++;
        length -= 2;
    }
    options->port = (uint16_t)port;
    snprintf(options->host, sizeof(options->host), "%.*s", (int)length, text);
    return length < sizeof(options->host);
}

static bool parse_cpus(const char *text, perf_options_t *options)
{
    const char *comma = strchr(text, ',');
    char first[16];
    uint64_t cpus[2];

    if (!comma || (size_t)(comma - text) >= sizeof(first))
        return false;
    snprintf(first, sizeof(first), "%.*s", (int)(comma - text), text);
    if (!perf_number(first, 0, INT32_MAX, &cpus[0]) ||
        !perf_number(comma + 1, 0, INT32_MAX, &cpus[1]))
        return false;
    options->cpus[0] = (int32_t)cpus[0];
    options->cpus[1] = (int32_t)cpus[1];
    return true;
}

static void take_value(int flag, const char *value, perf_options_t *options)
{
    if (flag == 's' && !perf_number(value, 1024, PERF_MAX_SIZE, &options->size))
        refuse("'%s' is not a size: give bytes, as 8, 64k or 4M, up to 1024G", value);
    if (flag == 'n' && (!perf_number(value, 1000, INT64_MAX, &options->count) || !options->count))
        refuse("'%s' is not a count: give 1 or more, as 500 or 2M", value);
    if (flag == 'Y' && !perf_find_layout(value, &options->layout))
        refuse("'%s' is not a layout: give contiguous, iov, strided or blocks", value);
    if (flag == 'M' && !perf_find_memories(value, options->memory))
        refuse("'%s' is not a memory type: give host or cuda, or two of them as cuda,host", value);
    if (flag == 'P' && !parse_cpus(value, options))
        refuse("'%s' is not two CPUs: give them as 0,1", value);
    if (flag == 'L' && !parse_endpoint(value, options))
        refuse("cannot listen on '%s': give PORT or HOST:PORT, with a port up to 65535", value);
    if (flag == 'C' && (!parse_endpoint(value, options) || !options->host[0] || !options->port))
        refuse("cannot connect to '%s': give HOST:PORT, with a port from 1 to 65535", value);
}

static void take_test(const char *name, perf_options_t *options)
{
    options->test = name ? perf_find_test(name) : NULL;
    if (options->test || (!name && options->listen))
        return;
    if (name)
        fprintf(stderr, "weft-perf: there is no test '%s'; the tests are:\n", name);
    else
        fputs("weft-perf: name a test (see weft-perf --help):\n", stderr);
    print_tests(stderr);
    exit(2);
}

void perf_parse(int argc, char **argv, perf_options_t *options)
{
    static const struct option flags[] = {
        {"size", required_argument, NULL, 's'},
        {"count", required_argument, NULL, 'n'},
        {"layout", required_argument, NULL, 'Y'},
        {"cpus", required_argument, NULL, 'P'},
        {"listen", required_argument, NULL, 'L'},
        {"connect", required_argument, NULL, 'C'},
        {"verify", no_argument, NULL, 'V'},
        {"json", no_argument, NULL, 'J'},
        {"sleep", no_argument, NULL, 'S'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {"memory", required_argument, NULL, 'M'},
        {NULL, 0, NULL, 0},
    };
    const char *name = NULL;
    int flag, word = optind;

    *options = (perf_options_t){.size = PERF_SWEEP, .cpus = {-1, -1}};
    for (; (flag = getopt_long(argc, argv, "-:s:n:h", flags, NULL)) != -1; word = optind) {
        if (flag == 'h')
            help();
        if (flag == 'v')
            exit(printf("Weft %s\n", weft_version()) < 0);
        if (flag == '?')
            refuse("unknown option '%s'", argv[word]);
        if (flag == ':')
            refuse("%s needs a value", argv[word]);
        if (flag == 1 && name)
            refuse("'%s' follows the test %s: name one test", optarg, name);
        if (flag == 1)
            name = optarg;
        take_value(flag, optarg, options);
        options->verify |= flag == 'V';
        options->json |= flag == 'J';
        options->sleep |= flag == 'S';
        options->listen |= flag == 'L';
        options->connect |= flag == 'C';
    }
    if (optind < argc)
        refuse("unexpected argument '%s'", argv[optind]);
    if (options->listen && options->connect)
        refuse("give --listen to one process and --connect to another");
    take_test(name, options);
    if (options->test && options->test->atomic && options->layout)
        refuse("an atomic has no buffer: leave out --layout");
    if (options->test && options->layout == PERF_BLOCKS && !perf_is_put_or_get(options->test))
        refuse("--layout blocks is for the put and get tests");
    if (options->layout == PERF_STRIDED && (options->memory[0] || options->memory[1]))
        refuse("the callbacks of --layout strided reach only host memory: use --layout iov");
}
