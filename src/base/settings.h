/* A context's settings: each with its text, its number and where it came from. */
#ifndef WEFT_BASE_SETTINGS_H
#define WEFT_BASE_SETTINGS_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct weft_setting {
    const char *name;
    const char *help;
    const char *source;
    char *text;
    uint64_t number;
    uint32_t line; /* in the file, or 0 */
} weft_setting_t;

typedef struct weft_settings {
    weft_setting_t *all;
    size_t count;
} weft_settings_t;

/* Takes each value from `overrides`, else the environment, else the file, else its default. */
int weft_settings_read(weft_settings_t *settings, const char *const *overrides);
void weft_settings_free(weft_settings_t *settings);

/* Puts the file and line before the last error, if that is about a setting from the file. */
void weft_settings_locate_error(const weft_settings_t *settings);

/* Logs each WEFT_ variable of the environment that is no setting. */
void weft_settings_warn_of_unknown(void);

#ifdef __cplusplus
}
#endif

#endif
