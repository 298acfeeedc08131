/* What a context offers to components: settings, shared objects, memory placement, identity. */
#ifndef WEFT_TL_ENV_H
#define WEFT_TL_ENV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_env weft_env_t;

/* The value of a setting that says "auto". */
#define WEFT_AUTO UINT64_MAX

typedef enum weft_value_kind {
    WEFT_VALUE_TEXT,
    WEFT_VALUE_COUNT,
    WEFT_VALUE_POWER_OF_TWO, /* a count or a size */
    WEFT_VALUE_SIZE,         /* bytes: 4096, 64k, 64KiB, 1.5M */
    WEFT_VALUE_TIME,         /* nanoseconds: 500ms, 1.5s, 2min; bare numbers are seconds */
    WEFT_VALUE_PORTS,        /* 5000-5099, 5000 or nothing: the lowest, plus the highest << 16 */
    WEFT_VALUE_SWITCH,
    WEFT_VALUE_CHOICE, /* the place of a word in `words` */
} weft_value_kind_t;

typedef struct weft_value_type {
    weft_value_kind_t kind;
    const char *min, *max; /* of a count, a size or a time, as a user would write them */
    const char *words;     /* "a|b": the choices; else any of "auto" and "off" */
} weft_value_type_t;

/* A row of a table of settings, which ends with a row of zeros. */
typedef struct weft_tl_setting {
    const char *name;   /* "WEFT_", the owner's name, and more, all in capitals */
    const char *preset; /* the default, as a user would write it */
    weft_value_type_t type;
    const char *help; /* one line, for weft-info --config */
} weft_tl_setting_t;

/* A setting as a count, bytes or nanoseconds. "off" and an unknown name give 0. */
uint64_t weft_setting_number(const weft_env_t *env, const char *name);

/* A setting as it was written. An unknown name gives "". */
const char *weft_setting_text(const weft_env_t *env, const char *name);

/* Finds an object that components share, such as an open card; or NULL. For use while probing. */
void *weft_shared_find(weft_env_t *env, const char *name);

/* Shares an object while probing. `destroy` runs once the context has released its devices. */
int weft_shared_add(weft_env_t *env, const char *name, void *object, void (*destroy)(void *object));

/* Asks that untouched pages come from the memory nearest a CPU. It is only a wish. */
void weft_memory_place(weft_env_t *env, int32_t cpu, void *address, size_t length);

/* Where a process runs. Two processes share a thing if they have the same number for it. */
typedef struct weft_host_identity {
    uint64_t kernel;
    uint64_t network; /* the kernel and the network namespace */
    uint64_t pids;    /* the kernel and the PID namespace; 0 if that is unknown */
    uint32_t pid;
    uint32_t uid;
    char name[65];
} weft_host_t;

/* Describes this process, as it was when the context was opened. */
const weft_host_t *weft_host(const weft_env_t *env);

/* Fills a buffer with random bytes, fit for a secret. */
int weft_random(void *bytes, size_t length);

#ifdef __cplusplus
}
#endif

#endif
