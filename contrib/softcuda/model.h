/*
 * What the files of the stand-in share. One lock guards all of it.
 *
 * A GPU's memory is a memfd. The program's pointer to it leads to pages that fault, and the
 * stand-in maps the real ones elsewhere. Work is carried out only once the program has waited for
 * it, or has asked after it three times.
 */
#ifndef SOFTCUDA_MODEL_H
#define SOFTCUDA_MODEL_H

#include <stdbool.h>
#include <stdint.h>

#include <weft/tl/list.h>

#include "softcuda.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it makes a declaration */
#define SC_DECLARE(name, parameters) int name parameters;
CU_CALLS(SC_DECLARE)
CU_TEST_CALLS(SC_DECLARE)
SOFTCUDA_CALLS(SC_DECLARE)

enum { SC_GPUS = 2, SC_PAGE = 4096 };

enum {
    SC_INVALID_VALUE = 1,
    SC_NOT_INITIALIZED = 3,
    SC_INVALID_DEVICE = 101,
    SC_INVALID_CONTEXT = 201,
    SC_MAP_FAILED = 205,
    SC_ALREADY_MAPPED = 208,
    SC_INVALID_PTX = 218,
    SC_NO_COMPILER = 221,
    SC_INVALID_HANDLE = 400,
    SC_NOT_FOUND = 500,
    SC_ILLEGAL_ADDRESS = 700,
    SC_CONTEXT_IS_DESTROYED = 709,
    SC_MISALIGNED_ADDRESS = 716,
    SC_NOT_SUPPORTED = 801,
    SC_UNKNOWN = 999,
};

/* It is never freed, so that the use of one that has gone is an error and no crash. */
typedef struct sc_context {
    weft_list_t node;
    unsigned long long id; /* 0 once it has been destroyed */
    int device, retains;
    int error; /* which every later call in it gets */
    weft_list_t streams;
} sc_context_t;

typedef enum sc_kind {
    SC_PLAIN,
    SC_MANAGED,
    SC_PINNED,
    SC_POOLED,
    SC_RESERVED, /* addresses, and no memory */
    SC_MAPPED,   /* memory at some of those */
    SC_IMPORTED,
} sc_kind_t;

typedef struct sc_memory {
    weft_list_t node; /* in the order of addresses */
    sc_kind_t kind;
    cu_address_t base;
    size_t size;
    uint8_t *bytes;
    int fd, device;
    unsigned long long id;
    sc_context_t *context; /* NULL if it is pooled or mapped */
    unsigned synchronous;
    struct { /* of an import */
        int pid, opens;
        cu_address_t base;
        unsigned long long id;
    } origin;
} sc_memory_t;

/* ---- calls.c ---- */

typedef enum sc_need { SC_NOTHING, SC_STARTED, SC_CONTEXT } sc_need_t;

/* Takes the lock and counts the call. It returns why the call must fail, or 0. */
int sc_begin(const char *call, sc_need_t need);
void sc_end(const int *result);

/* A declaration of `result`, which holds the lock until the end of its block. */
#define SC_CALL(need) int result __attribute__((cleanup(sc_end), unused)) = sc_begin(__func__, need)

bool sc_is_to_fail(const char *call);

/* The options of the launcher. */
bool sc_lacks(const char *variable);

/* ---- context.c ---- */

sc_context_t *sc_current(void);

/* ---- memory.c ---- */

extern weft_list_t sc_memories;

static inline sc_memory_t *sc_memory_at(weft_list_t *node)
{
    return weft_container_of(node, sc_memory_t, node);
}

/* What holds an address, or NULL for pageable memory. */
sc_memory_t *sc_find(cu_address_t address);

/* Says whether one copy may have this range. */
bool sc_is_whole(cu_address_t address, size_t length);

/* Adds memory of the current context. It takes `fd`, unless that is -1. */
int sc_add(sc_kind_t kind, size_t size, int fd, sc_memory_t **result);
void sc_remove(sc_memory_t *memory);

/* ---- stream.c ---- */

/* Carries out all its work, and returns its error. */
int sc_finish(sc_context_t *context);

/* ---- ptx.c ---- */

/* Runs a kernel that has one parameter of 8 bytes. */
int sc_run(const void *function, const sc_context_t *context, unsigned blocks, unsigned threads,
           uint64_t parameter);

#endif
