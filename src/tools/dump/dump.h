/* What the parts of weft-dump share. */
#ifndef WEFT_TOOLS_DUMP_H
#define WEFT_TOOLS_DUMP_H

#include <signal.h>
#include <stdbool.h>

#include <weft/capture.h>

enum { DUMP_FAILED = 1, DUMP_USAGE = 2 };

typedef struct dump_options {
    const char *interface, *output, *replay;
    const char *const *endpoints;
    uint64_t count; /* UINT64_MAX for no limit */
    uint64_t buffer_size, max_payload, ttl;
    uint64_t rate;
    bool has_rate, quiet;
} dump_options_t;

/* ---- common.c ---- */

/* Set by SIGINT, SIGTERM and SIGHUP, which also interrupt a sleep. */
extern volatile sig_atomic_t dump_stopping;

/* Prints one line on stderr, and returns DUMP_FAILED. */
int dump_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Monotonic nanoseconds. */
uint64_t dump_now(void);

/* ---- record.c, replay.c: they return the exit status ---- */

int dump_record(const dump_options_t *options);
int dump_replay(const dump_options_t *options);

/* ---- file.c: these return 0 or an errno ---- */

typedef struct dump_file {
    int fd;
    uint8_t *buffer;
    size_t used;
    uint64_t packets; /* that have been written */
} dump_file_t;

/* "-" is standard output. The file must be closed even if this fails. */
int dump_file_open(dump_file_t *file, const char *path);
int dump_file_add(dump_file_t *file, const weft_packet_t *packet);

/* After an error, the file ends with the last packet that had room. */
int dump_file_flush(dump_file_t *file);
int dump_file_close(dump_file_t *file);

#endif
