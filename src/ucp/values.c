/* Rewrites the values of UCX's variables as those of Weft's settings. */
#include "ucp/values.h"

#include <dirent.h>
#include <limits.h>
#include <net/if.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <weft/tl/log.h>

enum { WORD = 128 };

/* Takes the next entry of a list with commas. */
static bool next_word(const char **list, char word[WORD])
{
    size_t length;

    *list += strspn(*list, ", ");
    length = strcspn(*list, ", ");
    snprintf(word, WORD, "%.*s", (int)length, *list);
    *list += length;
    return length;
}

static bool among(const char *word, const char *list)
{
    char other[WORD];

    while (next_word(&list, other))
        if (strcasecmp(word, other) == 0)
            return true;
    return false;
}

void ucx_value_same(const char *value, FILE *out)
{
    if (!among(value, "auto"))
        fputs(value, out);
}

/* ---- UCX_TLS ---- */

enum {
    SELF = 1,
    POSIX = 2,
    SYSV = 4,
    TCP = 8,
    VERBS = 16,
    MLX5 = 32,
    XRC = 64,
    COPIES = 128,
    DC = 256
};

static unsigned transport_bits(const char *word)
{
    static const struct {
        const char *names;
        unsigned bits;
    } known[] = {
        {"self", SELF},
        {"sm,shm,mm", POSIX | SYSV},
        {"posix", POSIX},
        {"sysv", SYSV},
        {"cma,knem,xpmem", COPIES},
        {"tcp", TCP},
        {"ib", VERBS | MLX5 | DC},
        {"rc", VERBS | MLX5},
        {"rc_v,rc_verbs", VERBS},
        {"rc_x,rc_mlx5", MLX5},
        {"dc,dc_x,dc_mlx5", DC},
        {"ud,ud_v,ud_x,ud_verbs,ud_mlx5", XRC},
    };

    for (size_t i = 0; i < sizeof(known) / sizeof(*known); i++)
        if (among(word, known[i].names))
            return known[i].bits;
    weft_log(WEFT_LOG_INFO, "UCX_TLS: Weft has nothing like '%s'", word);
    return 0;
}

void ucx_value_transports(const char *value, FILE *out)
{
    bool excludes = *value == '^', shm;
    const char *list = value + excludes, *before = excludes ? "^" : "";
    unsigned bits = 0;
    char word[WORD];

    if (among("all", list))
        return;
    while (next_word(&list, word))
        if (!strchr(word, ':')) /* "ud:aux" serves only to connect */
            bits |= transport_bits(word + (*word == '\\'));
    /* In UCX shared memory goes on working until both kinds are excluded. */
    shm = excludes ? bits & POSIX && bits & SYSV : bits & (POSIX | SYSV | COPIES);
    /* Beside RC or DC, datagrams are named because UCX connects through them. */
    if (excludes || bits & (VERBS | MLX5 | DC))
        bits &= ~(unsigned)XRC;

    const char *names[] = {bits & SELF ? "self" : NULL,    shm ? "shm" : NULL,
                           bits & MLX5 ? "rc_mlx5" : NULL, bits & VERBS ? "rc_verbs" : NULL,
                           bits & DC ? "dc_mlx5" : NULL,   bits & XRC ? "xrc" : NULL,
                           bits & TCP ? "tcp" : NULL};

    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
        if (names[i]) {
            fprintf(out, "%s%s", before, names[i]);
            before = ",";
        }
    }
    if (!excludes && !*before)
        fputs(value, out);
}

/* ---- UCX_NET_DEVICES ---- */

/* Prints the names of the host's interfaces and RDMA ports, each with a comma after it. */
static void list_devices(FILE *out)
{
    const char *root = getenv("SYSFS_PATH"); /* as libibverbs reads it */
    struct if_nameindex *interfaces = if_nameindex();
    char path[PATH_MAX];
    DIR *cards, *ports;

    for (size_t i = 0; interfaces && interfaces[i].if_name; i++)
        fprintf(out, "%s,", interfaces[i].if_name);
    if (interfaces)
        if_freenameindex(interfaces);
    root = root ? root : "/sys";
    snprintf(path, sizeof(path), "%s/class/infiniband", root);
    cards = opendir(path);
    for (struct dirent *card; cards && (card = readdir(cards));) {
        snprintf(path, sizeof(path), "%s/class/infiniband/%s/ports", root, card->d_name);
        ports = opendir(path);
        for (struct dirent *port; ports && (port = readdir(ports));)
            if (*port->d_name != '.')
                fprintf(out, "%s:%s,", card->d_name, port->d_name);
        if (ports)
            closedir(ports);
    }
    if (cards)
        closedir(cards);
}

/* Says whether a device is in a list, where a card stands for each of its ports. */
static bool names_device(const char *list, const char *device)
{
    char card[WORD];

    snprintf(card, sizeof(card), "%.*s", (int)strcspn(device, ":"), device);
    return among(device, list) || among(card, list);
}

/* Weft refuses a device that the host lacks. UCX passes over it, and mixed clusters rely on that.
 */
void ucx_value_devices(const char *value, FILE *out)
{
    bool excludes = *value == '^';
    const char *before = "";
    char *present = NULL, device[WORD];
    size_t size;
    FILE *stream;

    if (among("all", value))
        return;
    stream = open_memstream(&present, &size);
    if (stream) {
        list_devices(stream);
        fclose(stream);
    }
    for (const char *list = present; list && next_word(&list, device);) {
        if (names_device(value + excludes, device) != excludes) {
            fprintf(out, "%s%s", before, device);
            before = ",";
        }
    }
    if (!*before)
        fputs(value, out);
    free(present);
}

/* ---- The others ---- */

void ucx_value_level(const char *value, FILE *out)
{
    if (among(value, "fatal"))
        value = "error";
    else if (among(value, "diag"))
        value = "info";
    else if (among(value, "trace,req,data,async,func,poll"))
        value = "debug";
    fputs(value, out);
}

/* Weft has one threshold where UCX may have "intra:X,inter:Y", and takes that between hosts. */
void ucx_value_threshold(const char *value, FILE *out)
{
    const char *inter = strstr(value, "inter:");
    char word[WORD];

    if (inter)
        value = inter + strlen("inter:");
    while (next_word(&value, word) && strchr(word, ':'))
        continue;
    if (among(word, "inf"))
        fputs("off", out);
    else
        ucx_value_same(among(word, "0") ? "1" : word, out);
}

void ucx_value_limit(const char *value, FILE *out)
{
    if (!among(value, "inf"))
        ucx_value_same(among(value, "0") ? "off" : value, out);
}

void ucx_value_time(const char *value, FILE *out)
{
    int digits = (int)strspn(value, "0123456789.");

    if (among(value, "inf"))
        fputs("off", out);
    else if (digits && strcmp(value + digits, "m") == 0)
        fprintf(out, "%.*smin", digits, value);
    else if (digits && strcmp(value + digits, "ns") == 0)
        fprintf(out, "%lluus", strtoull(value, NULL, 10) / 1000 + 1);
    else
        ucx_value_same(value, out);
}

void ucx_value_switch(const char *value, FILE *out)
{
    if (among(value, "y,try"))
        value = "on";
    else if (among(value, "n"))
        value = "off";
    ucx_value_same(value, out);
}

void ucx_value_ports(const char *value, FILE *out)
{
    if (among(value, "0,0-0"))
        return;
    fputs(value, out);
    if (!strchr(value, '-'))
        fprintf(out, "-%s", value);
}
