/* Turns the command line into a profile of cards and a list of requests. */
#include "base/util.h"
#include "config.h"
#include "launcher/launcher.h"

#include <arpa/inet.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: softmlx5 [OPTION]... COMMAND [ARGUMENT]...\n"
    "       softmlx5 [--device NAME] --inject FAULT | --stats\n"
    "Runs COMMAND and its children with a modelled ConnectX card, mlx5_0.\n"
    "The second form acts on the cards that it runs under.\n"
    "\n"
    "  --cards N              present N cards, up to 8\n"
    "  --allow-misuse         report misuse, but keep COMMAND's exit status\n"
    "  --verbose              explain refused commands, error completions and lost packets\n"
    "  --bus FILE             write there what crossed the bus for each process; - is stderr\n"
    "  --portable             do without userfaultfd and process_vm_readv\n"
    "  --unlimited-memlock    let registrations pass the locked-memory limit\n"
    "  --device NAME          apply the options that follow to this card, not to all\n"
    "\n"
    "  --link ib|roce         the port's link layer (ib)\n"
    "  --rate MBITS           the link's megabits a second in each direction (no limit)\n"
    "  --mtu BYTES            the port's MTU (4096 on ib, 1024 on roce)\n"
    "  --max-message BYTES    the longest message of a connection (1073741824)\n"
    "  --address IP           an address of the card, up to 4 (127.0.0.1 and ::1)\n"
    "  --local-cpus LIST      the CPUs near the card, as in 0-3,8 (all)\n"
    "  --numa-node N          the card's NUMA node (none)\n"
    "  --no-atomics           a card without atomic operations\n"
    "  --no-relaxed-ordering  refuse to register memory with relaxed ordering\n"
    "  --only-relaxed-ordering  refuse to register memory without it\n"
    "  --max-inline BYTES     refuse a QP that asks for more inline data, with a stray errno\n"
    "  --pkeys LIST           the port's table of up to 4 partition keys (0xffff)\n"
    "  --traffic-class N      the lossless class on roce, which sysfs then names (106)\n"
    "  --bond                 the port is a bond of two\n"
    "  --ece                  a card with congestion-control options for DevX QPs\n"
    "  --uars-per-page N      how many UARs one mapping holds, up to 16 (1)\n"
    "  --umem-page BYTES      the page size of a UMEM that allows it (4096)\n"
    "  --no-blueflame         a card whose firmware reports no BlueFlame\n"
    "  --no-striding          a card without multi-packet receive queues\n"
    "  --raw-for-all          raw packets need no CAP_NET_RAW\n"
    "  --no-dc                a card without dynamically connected QPs\n"
    "  --no-dc-odp            a card that does not page for those\n"
    "  --no-devx              a card without DevX\n"
    "  --max-no-dbr-qps N     how many QPs may do without a doorbell record (65536; 0 for none)\n"
    "  --no-odp               a card without on-demand paging\n"
    "  --no-devx-odp          a card that pages for the QPs of verbs alone\n"
    "  --confidential         a card that reaches only dma-bufs, and faults on private memory\n"
    "  --fault FAULT          start with this fault\n"
    "  --inject FAULT         cause this fault now\n"
    "  --stats                print the counters\n"
    "  --version              print the version\n"
    "\n"
    "FAULT: port-down, port-up, gid-change, device-fatal, retry-exceeded[=QPN], rnr=COUNT,\n"
    "  withhold-last-wqe, late-completions=MS, fail-create=N, drop-datagrams=COUNT,\n"
    "  fail-datagrams=COUNT, no-arp, qp-fatal=QPN, cq-error[=CQN], count-packets=COUNT,\n"
    "  refuse-command=OPCODE, refuse-event=TYPE, clear\n";

static const struct option known[] = {
    {"cards", required_argument, NULL, 'c'},
    {"allow-misuse", no_argument, NULL, 'M'},
    {"verbose", no_argument, NULL, 'v'},
    {"bus", required_argument, NULL, 'w'},
    {"portable", no_argument, NULL, 'p'},
    {"unlimited-memlock", no_argument, NULL, 'u'},
    {"device", required_argument, NULL, 'd'},
    {"link", required_argument, NULL, 'l'},
    {"rate", required_argument, NULL, 'r'},
    {"mtu", required_argument, NULL, 'm'},
    {"max-message", required_argument, NULL, 'L'},
    {"address", required_argument, NULL, 'a'},
    {"local-cpus", required_argument, NULL, 'C'},
    {"numa-node", required_argument, NULL, 'n'},
    {"no-atomics", no_argument, NULL, 'A'},
    {"no-relaxed-ordering", no_argument, NULL, 'R'},
    {"only-relaxed-ordering", no_argument, NULL, 'Y'},
    {"max-inline", required_argument, NULL, 'I'},
    {"pkeys", required_argument, NULL, 'k'},
    {"traffic-class", required_argument, NULL, 't'},
    {"bond", no_argument, NULL, 'b'},
    {"ece", no_argument, NULL, 'e'},
    {"uars-per-page", required_argument, NULL, 'U'},
    {"umem-page", required_argument, NULL, 'g'},
    {"no-blueflame", no_argument, NULL, 'B'},
    {"no-striding", no_argument, NULL, 'T'},
    {"raw-for-all", no_argument, NULL, 'W'},
    {"no-dc", no_argument, NULL, 'D'},
    {"no-dc-odp", no_argument, NULL, 'E'},
    {"no-devx", no_argument, NULL, 'X'},
    {"max-no-dbr-qps", required_argument, NULL, 'Q'},
    {"no-odp", no_argument, NULL, 'O'},
    {"no-devx-odp", no_argument, NULL, 'P'},
    {"confidential", no_argument, NULL, 'S'},
    {"fault", required_argument, NULL, 'f'},
    {"inject", required_argument, NULL, 'i'},
    {"stats", no_argument, NULL, 's'},
    {"version", no_argument, NULL, 'V'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

struct parser {
    struct sm_options *options;
    int device, highest_device;
    bool needs_command, refuses_command;
};

static uint32_t number_option(const char *name, uint32_t least, uint32_t most)
{
    uint32_t number;

    if (!sm_parse_number(optarg, most, &number) || number < least)
        sm_quit(SM_EXIT_USAGE, "%s %s: expected a number from %u to %u", name, optarg, least, most);
    return number;
}

static uint32_t power_of_two_option(const char *name, uint32_t least, uint32_t most)
{
    uint32_t number = number_option(name, least, most);

    if (!sm_is_power_of_two(number))
        sm_quit(SM_EXIT_USAGE, "%s %s: expected a power of two", name, optarg);
    return number;
}

static uint8_t mtu_option(void)
{
    uint32_t bytes = number_option("--mtu", 256, 4096);

    if (!sm_is_power_of_two(bytes))
        sm_quit(SM_EXIT_USAGE, "--mtu %s: expected 256, 512, 1024, 2048 or 4096", optarg);
    return __builtin_ctz(bytes) - 7;
}

static void add_address(struct sm_card_profile *card, const char *text)
{
    uint8_t address[16] = {[10] = 0xff, [11] = 0xff};

    if (inet_pton(AF_INET, text, address + 12) != 1 && inet_pton(AF_INET6, text, address) != 1)
        sm_quit(SM_EXIT_USAGE, "--address %s: expected an IPv4 or IPv6 address", text);
    if (card->address_count == SM_MAX_ADDRESSES)
        sm_quit(SM_EXIT_USAGE, "--address %s: a card has at most %d", text, SM_MAX_ADDRESSES);
    memcpy(card->addresses[card->address_count++], address, sizeof(address));
}

static void add_cpus(struct sm_card_profile *card, uint32_t first, uint32_t last)
{
    for (uint32_t cpu = first; cpu <= last && cpu < 8 * sizeof(card->cpus); cpu++)
        card->cpus[cpu / 32] |= 1U << cpu % 32;
}

static void set_cpus(struct sm_card_profile *card)
{
    const uint32_t most = 8 * sizeof(card->cpus) - 1;
    char *list = sm_allocated(strdup(optarg)), *rest = list;

    memset(card->cpus, 0, sizeof(card->cpus));
    while (rest) {
        char *end = strsep(&rest, ","), *start = strsep(&end, "-");
        uint32_t first, last;

        if (!sm_parse_number(start, most, &first) ||
            !sm_parse_number(end ? end : start, most, &last) || last < first)
            sm_quit(SM_EXIT_USAGE, "--local-cpus %s: expected a list such as 0-3,8, up to %u",
                    optarg, most);
        add_cpus(card, first, last);
    }
    free(list);
}

static void set_pkeys(struct sm_card_profile *card)
{
    char *list = sm_allocated(strdup(optarg)), *rest = list;
    uint32_t key;

    memset(card->pkeys, 0, sizeof(card->pkeys));
    for (size_t i = 0; rest; i++) {
        if (i == SM_MAX_PKEYS || !sm_parse_number(strsep(&rest, ","), UINT16_MAX, &key))
            sm_quit(SM_EXIT_USAGE, "--pkeys %s: expected up to %d keys, as in 0x7fff,0x8001",
                    optarg, SM_MAX_PKEYS);
        card->pkeys[i] = key;
    }
    free(list);
}

/* The field that an option without an argument sets, or NULL. */
static bool *card_flag(struct sm_card_profile *card, int option)
{
    static const char letters[] = "ARTWXOPSYbeBDE";
    bool *const flags[] = {&card->no_atomics,
                           &card->no_relaxed_ordering,
                           &card->no_striding,
                           &card->raw_for_all,
                           &card->no_devx,
                           &card->no_odp,
                           &card->no_devx_odp,
                           &card->confidential,
                           &card->only_relaxed_ordering,
                           &card->bond,
                           &card->ece,
                           &card->no_blueflame,
                           &card->no_dc,
                           &card->no_dc_odp};
    const char *letter = strchr(letters, option);

    return letter && *letter ? flags[letter - letters] : NULL;
}

static void set_card_option(struct sm_card_profile *card, int option)
{
    bool *flag = card_flag(card, option);

    switch (option) {
    case 'l':
        card->roce = strcmp(optarg, "roce") == 0;
        if (!card->roce && strcmp(optarg, "ib") != 0)
            sm_quit(SM_EXIT_USAGE, "--link %s: expected ib or roce", optarg);
        break;
    case 'r':
        card->mbits = number_option("--rate", 1, 10000000);
        break;
    case 'm':
        card->mtu = mtu_option();
        break;
    case 'L':
        card->max_message = power_of_two_option("--max-message", 1 << 14, SM_MAX_MESSAGE);
        break;
    case 'I':
        card->max_inline = number_option("--max-inline", 0, UINT16_MAX);
        break;
    case 'k':
        set_pkeys(card);
        break;
    case 't':
        card->traffic_class = number_option("--traffic-class", 0, UINT8_MAX);
        break;
    case 'U':
        card->uars_per_page = power_of_two_option("--uars-per-page", 1, SM_MAX_UARS_PER_PAGE);
        break;
    case 'g':
        card->log_umem_page = sm_log2(power_of_two_option("--umem-page", 4096, 1 << 30));
        break;
    case 'C':
        set_cpus(card);
        break;
    case 'n':
        card->numa_node = number_option("--numa-node", 0, 1023);
        break;
    case 'Q':
        card->no_dbr_qps = number_option("--max-no-dbr-qps", 0, 1 << 18);
        break;
    default:
        if (!flag)
            sm_quit(SM_EXIT_USAGE, "see softmlx5 --help");
        *flag = true;
    }
}

static void set_host_option(struct parser *parser, int option)
{
    struct sm_profile *profile = &parser->options->profile;

    switch (option) {
    case 'c':
        profile->card_count = number_option("--cards", 1, SM_MAX_CARDS);
        break;
    case 'M':
        parser->options->allow_misuse = true;
        break;
    case 'v':
        profile->verbose = true;
        break;
    case 'w':
        parser->options->bus_file = optarg;
        profile->counts_bus = true;
        break;
    case 'p':
        profile->portable = true;
        break;
    case 'u':
        profile->unlimited_memlock = true;
        break;
    case 'a':
        add_address(&profile->cards[parser->device == SM_ALL_CARDS ? 0 : parser->device], optarg);
        break;
    default:
        for (int i = 0; i < SM_MAX_CARDS; i++)
            if (parser->device == SM_ALL_CARDS || parser->device == i)
                set_card_option(&profile->cards[i], option);
    }
}

static void select_device(struct parser *parser)
{
    uint32_t index;

    if (strncmp(optarg, "mlx5_", 5) != 0 || !sm_parse_number(optarg + 5, SM_MAX_CARDS - 1, &index))
        sm_quit(SM_EXIT_USAGE, "--device %s: expected mlx5_0 to mlx5_%d", optarg, SM_MAX_CARDS - 1);
    parser->device = index;
    parser->highest_device = sm_max(parser->highest_device, index);
}

static void add_request(struct parser *parser, enum sm_op op)
{
    struct sm_options *options = parser->options;

    if (options->request_count == SM_MAX_REQUESTS)
        sm_quit(SM_EXIT_USAGE, "too many faults: one command line takes %d", SM_MAX_REQUESTS);
    options->requests[options->request_count++] =
        (struct sm_request){op, parser->device, op == SM_OP_INJECT ? optarg : NULL};
}

static void take_option(struct parser *parser, int option)
{
    switch (option) {
    case 'h':
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    case 'V':
        puts("Weft " PACKAGE_VERSION);
        exit(EXIT_SUCCESS);
    case 'd':
        select_device(parser);
        break;
    case 'i':
    case 's':
        add_request(parser, option == 'i' ? SM_OP_INJECT : SM_OP_STATS);
        parser->refuses_command = true;
        break;
    case 'f':
        add_request(parser, SM_OP_INJECT);
        parser->needs_command = true;
        break;
    default:
        set_host_option(parser, option);
        parser->needs_command = true;
    }
}

static void add_default_addresses(struct sm_profile *profile)
{
    for (int i = 0; i < SM_MAX_CARDS; i++) {
        char loopback[32];

        if (profile->cards[i].address_count)
            continue;
        snprintf(loopback, sizeof(loopback), "127.0.0.%d", i + 1);
        add_address(&profile->cards[i], loopback);
        if (i == 0)
            add_address(&profile->cards[i], "::1");
    }
}

void sm_options_parse(struct sm_options *options, int argc, char **argv)
{
    struct parser parser = {.options = options, .device = SM_ALL_CARDS};
    struct sm_profile *profile = &options->profile;
    int option;

    profile->card_count = 1;
    for (int i = 0; i < SM_MAX_CARDS; i++) {
        profile->cards[i].numa_node = -1;
        profile->cards[i].traffic_class = -1;
        profile->cards[i].max_inline = UINT16_MAX;
        profile->cards[i].pkeys[0] = 0xffff;
        profile->cards[i].uars_per_page = 1;
        profile->cards[i].log_umem_page = 12;
        profile->cards[i].no_dbr_qps = 1 << 16;
        profile->cards[i].max_message = SM_MAX_MESSAGE;
        add_cpus(&profile->cards[i], 0, sysconf(_SC_NPROCESSORS_CONF) - 1);
    }
    while ((option = getopt_long(argc, argv, "+h", known, NULL)) != -1)
        take_option(&parser, option);
    add_default_addresses(profile);

    options->command = optind < argc ? argv + optind : NULL;
    if (parser.refuses_command && (options->command || parser.needs_command))
        sm_quit(SM_EXIT_USAGE, "--inject and --stats act on running cards, and go with --device "
                               "alone (to start a command with a fault, use --fault)");
    if (!parser.refuses_command && !options->command)
        sm_quit(SM_EXIT_USAGE, "no command to run (see softmlx5 --help)");
    if (options->command && parser.highest_device >= (int)profile->card_count)
        sm_quit(SM_EXIT_USAGE, "--device mlx5_%d: there is no such card (add --cards %d)",
                parser.highest_device, parser.highest_device + 1);
}
