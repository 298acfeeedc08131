/* Sets up and ends an environment: its settings, its components and its event thread. */
#ifndef WEFT_BASE_ENV_H
#define WEFT_BASE_ENV_H

#include "base/env_state.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fills a zeroed environment. `more` are settings that belong to no component, and `overrides` are
 * as in weft_params_t. The event thread waits for weft_async_start(). */
int weft_env_init(weft_env_t *env, const weft_builtin_t *builtin, const weft_tl_setting_t *more,
                  const weft_params_t *params);

/* Destroys the shared objects, newest first. It comes before the modules are unloaded. */
void weft_env_release_shared(weft_env_t *env);
void weft_env_destroy(weft_env_t *env);

/* Loads a component, if it is a module, and adds its settings. */
int weft_env_load(weft_env_t *env, weft_component_t *component);

/* Setting `index`, or NULL with an error past the last. It loads modules as far as it must. */
const weft_setting_t *weft_env_setting(weft_env_t *env, size_t index);

#ifdef __cplusplus
}
#endif

#endif
