/*
 * What the parts of weft-perf share.
 *
 * The driver, which measures and prints, tells the responder what to do in lines of text, one
 * round at a time. They go over a socket to a child, and over the endpoint to a listener.
 * Every failure ends the process through perf_fail().
 */
#ifndef WEFT_PERF_H
#define WEFT_PERF_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include <weft/weft.h>

#include "tools/perf/timing.h"

enum {
    PERF_WINDOW = 32,                        /* the most operations that are open at once */
    PERF_LINE = 2 * WEFT_MAX_ADDRESS + 2048, /* the longest line between the sides */
    PERF_PATIENCE = 120,                     /* seconds for which nothing at all may happen */
};

#define PERF_MAX_SIZE (UINT64_C(1) << 40)
#define PERF_SWEEP UINT64_MAX

typedef struct perf_side perf_side_t;

typedef struct perf_test {
    const char *name;
    const char *help;
    bool ping_pong;                     /* a lap is two messages, and one of them is reported */
    void (*prepare)(perf_side_t *side); /* on both sides, before each round */
    void (*drive)(perf_side_t *side);   /* the timed part: one timing_lap() for each of `count` */
    void (*respond)(perf_side_t *side); /* not called if the driver is alone */
    bool atomic;                        /* its sizes are 4 and 8 */
} perf_test_t;

typedef enum perf_layout { PERF_CONTIGUOUS, PERF_IOV, PERF_STRIDED, PERF_BLOCKS } perf_layout_t;

typedef struct perf_options {
    const perf_test_t *test; /* NULL if a listener takes any */
    uint64_t size;           /* or PERF_SWEEP */
    uint64_t count;          /* 0: as many as fit in the time */
    perf_layout_t layout;
    weft_memory_type_t memory[2]; /* the driver's and the responder's */
    bool verify, json, sleep;
    bool listen, connect;
    char host[256]; /* empty: listen on every address */
    uint16_t port;
    int32_t cpus[2]; /* the driver's and the responder's; -1 to choose */
} perf_options_t;

typedef struct perf_slot {
    weft_op_t op; /* first, so that a callback finds the slot; `arg` is the side */
    uint8_t *buffer;
    uint8_t *data; /* what Weft is given: the buffer, or its twin on a GPU */
    bool busy;
} perf_slot_t;

struct perf_side {
    weft_worker_t *worker;
    weft_ep_t *ep;
    uint64_t size, count;    /* of this round */
    uint64_t sent, received; /* in this round */
    uint64_t acknowledged;
    uint64_t verified;    /* messages of this round whose every byte was checked */
    uint64_t earlier;     /* the counts of earlier rounds, so that no pattern comes twice */
    uint32_t idle, spins; /* empty polls since the last yield, and how many are allowed */
    uint32_t window;      /* the slots in use, a power of two */
    uint8_t first_byte;   /* of the last message, so that its data is really read */
    bool driver;
    bool general;     /* its active messages need the general call */
    bool alone;       /* the driver sends to itself */
    bool parting;     /* the test is over, so the peer may close its endpoint */
    bool lost;        /* the endpoint has failed */
    bool moved;       /* progress has found work since the last check on the peer */
    double checked;   /* when that check was */
    double last_move; /* when `moved` was last found set */

    perf_options_t options;
    weft_context_t *context;
    int control; /* the socket, or -1 */
    pid_t child; /* the responder, if this process started it; or 0 */
    uint8_t *memory;
    perf_slot_t slots[PERF_WINDOW];
    weft_transfer_t transfer; /* what perf_transfer() returns */
    timing_t timing;
};

/* am.c */
extern const perf_test_t perf_am_lat, perf_am_bw;

/* tag.c */
extern const perf_test_t perf_tag_lat, perf_tag_bw;

/* rma.c */
extern const perf_test_t perf_put_lat, perf_put_bw, perf_get_lat, perf_get_bw, perf_fadd, perf_cas;
void perf_release_key(void);
bool perf_is_put_or_get(const perf_test_t *test);

/* options.c */
void perf_parse(int argc, char **argv, perf_options_t *options);
const perf_test_t *perf_find_test(const char *name);
/* A number up to `most`, with a suffix k, M or G for that power of `unit` unless `unit` is 0. */
bool perf_number(const char *text, uint64_t unit, uint64_t most, uint64_t *value);

/* pin.c */
void perf_pin(perf_side_t *side);

/* remote.c: for --listen and --connect. */
void perf_remote_listen(perf_side_t *side);
void perf_remote_connect(perf_side_t *side);

static inline bool perf_is_remote(const perf_side_t *side)
{
    return side->options.listen || side->options.connect;
}

/* control.c */
void perf_control_fork(perf_side_t *side);
/* Takes the lines that come over the endpoint. */
int perf_control_listen(perf_side_t *side);
void perf_say(perf_side_t *side, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Waits for a line and splits it; words past its end are "". They last until the next call. */
void perf_hear(perf_side_t *side, const char **words, size_t count);
void perf_expect(perf_side_t *side, const char *word, const char *wanted);
/* Fails, with the cause, if the other side has hung up. */
void perf_check_peer(perf_side_t *side);
/* Closes the socket, and waits for a responder that this process started. */
void perf_control_close(perf_side_t *side);
_Noreturn void perf_fail(perf_side_t *side, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
_Noreturn void perf_call_failed(perf_side_t *side);

/* side.c */
void perf_open(perf_side_t *side);
void perf_meet(perf_side_t *side);
void perf_disconnect(perf_side_t *side);
void perf_close(perf_side_t *side);
void perf_allocate(perf_side_t *side);
void perf_rest(perf_side_t *side);
void perf_wait_writable(perf_side_t *side);
void perf_wait_slots(perf_side_t *side);

/* rounds.c */
void perf_drive(perf_side_t *side);
void perf_respond(perf_side_t *side);

/* report.c */
void perf_report(perf_side_t *side, bool first, bool verified);
/* Shows on a terminal which size is being measured. */
void perf_show_progress(const perf_side_t *side, uint64_t size, size_t step, size_t steps);

/* pattern.c: `message` numbers the messages of one direction within the round. */
void perf_pattern_fill(const perf_side_t *side, uint8_t *data, uint64_t message);
void perf_pattern_check(perf_side_t *side, const uint8_t *data, uint64_t message);

/*
 * memory.c. On a GPU, each block of buffers has a twin there. Weft is given that, and --verify
 * works on the block in host memory.
 */
typedef enum perf_block { PERF_SENDS, PERF_RECEIVES, PERF_BLOCK_COUNT } perf_block_t;
extern const char *const perf_memories[];
bool perf_find_memories(const char *text, weft_memory_type_t memory[2]);
/* Replaces a block by one of so many bytes, which all have that value. */
uint8_t *perf_block_make(perf_side_t *side, perf_block_t block, uint64_t bytes, int value);
void perf_blocks_free(void);
/* The twin of a place in a block; or that place, if it has none. */
uint8_t *perf_twin(uint8_t *place);

static inline weft_memory_type_t perf_memory(const perf_side_t *side)
{
    return side->options.memory[!side->driver];
}

/* layout.c: each buffer has perf_buffer_bytes(), and holds a message as --layout says. */
extern const char *const perf_layouts[];
bool perf_find_layout(const char *name, perf_layout_t *layout);
uint64_t perf_buffer_bytes(const perf_side_t *side);
void perf_buffer_prepare(const perf_side_t *side, uint8_t *buffer);
void perf_buffer_fill(perf_side_t *side, uint8_t *buffer, uint64_t message);
void perf_buffer_check(perf_side_t *side, uint8_t *buffer, uint64_t message);
/* For the general calls, which every layout but the contiguous one needs. */
const weft_transfer_t *perf_transfer(perf_side_t *side, uint8_t *buffer, weft_tag_info_t *info);

static inline int perf_check(perf_side_t *side, int status)
{
    if (status < 0)
        perf_call_failed(side);
    return status;
}

/* One step of every wait. */
static inline void perf_poll(perf_side_t *side)
{
    if (weft_progress(side->worker)) {
        side->idle = 0;
        side->moved = true;
    } else if (++side->idle > side->spins) {
        perf_rest(side);
    }
}

#endif
