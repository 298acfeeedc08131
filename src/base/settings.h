/* A context's settings: each with its text, its number and where it came from. */
#ifndef WEFT_BASE_SETTINGS_H
#define WEFT_BASE_SETTINGS_H

#include <weft/tl/env.h>
#include <weft/tl/list.h>
#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The weakest is first. */
typedef enum weft_source {
    WEFT_FROM_PROGRAM_DEFAULTS,
    WEFT_FROM_FILE,
    WEFT_FROM_ENVIRONMENT,
    WEFT_FROM_PROGRAM,
} weft_source_t;

/* A NAME=value from the user. It is kept, as the name's table may be added later. */
typedef struct weft_given {
    weft_list_t node;
    weft_source_t source;
    uint32_t line;           /* in the file, or 0 */
    const char *name, *text; /* both follow the struct */
} weft_given_t;

typedef struct weft_setting {
    const char *name;
    const char *help;
    const char *source;
    const char *text;
    uint64_t number;
    uint32_t line; /* in the file, or 0 */
    struct weft_setting *next;
} weft_setting_t;

/* The list only grows, so any thread may read it while one adds to it. */
typedef struct weft_settings {
    weft_setting_t *first, **end;
    weft_list_t given;
    const char *path; /* of the file, or NULL */
} weft_settings_t;

static inline const weft_setting_t *weft_setting_next(const weft_setting_t *setting)
{
    return __atomic_load_n(&setting->next, __ATOMIC_ACQUIRE); /* pairs with define() */
}

/* Collects what the user has given, and adds the general settings. Free them even if it fails. */
int weft_settings_read(weft_settings_t *settings, const weft_params_t *params);
void weft_settings_free(weft_settings_t *settings);

/* Adds the rows that are new; `table` may be NULL. Each takes its value from the program, else the
 * environment, else the file, else the program's defaults, else its own. */
int weft_settings_add(weft_settings_t *settings, const weft_tl_setting_t *table);

/* Refuses a module's table that has a flaw of its own, whatever the user has given. */
int weft_settings_check_table(const weft_tl_setting_t *table);

/* NULL if no table has that name so far. */
const weft_setting_t *weft_settings_find(const weft_settings_t *settings, const char *name);

/* For a name that no table has: an error if the program gave it, and else only a warning. */
int weft_settings_refuse(const weft_settings_t *settings, const weft_given_t *given);

/* Puts the file and line before the last error, if that is about a setting from the file. */
void weft_settings_locate_error(const weft_settings_t *settings);

#ifdef __cplusplus
}
#endif

#endif
