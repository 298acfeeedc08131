/* The component table: those built in, then the modules found. */
#ifndef WEFT_BASE_COMPONENTS_H
#define WEFT_BASE_COMPONENTS_H

#include "base/gpu.h"

enum { WEFT_MAX_COMPONENTS = 24, WEFT_MAX_GPU_COMPONENTS = 4 };

/* One of Weft's own components. A list of them ends with a row of zeros. */
typedef struct weft_builtin {
    const char *name;
    const weft_tl_component_t *tl; /* NULL for a module, of which the rest is known without it */
    int32_t rank;
    bool on_request;
    const char *prefixes[WEFT_TL_MAX_TABLES]; /* of its settings */
    const weft_gpu_component_t *gpu;          /* if it is a memory type, and no transport */
} weft_builtin_t;

typedef struct weft_component {
    const weft_tl_component_t *tl; /* `stand_in` until a module is loaded */
    weft_tl_component_t stand_in;
    char name[32];
    char *path; /* of its module, or NULL */
    void *module;
    const char *const *prefixes; /* as in weft_builtin_t, or NULL */
    bool on_request;             /* WEFT_TLS allows it only by its own name */
    bool allowed;                /* by WEFT_TLS */
    bool named;                  /* in WEFT_TLS, by its own name */
} weft_component_t;

typedef struct weft_components {
    weft_component_t all[WEFT_MAX_COMPONENTS];
    size_t count;
    const weft_gpu_component_t *gpus[WEFT_MAX_GPU_COMPONENTS];
    size_t gpu_count;
} weft_components_t;

/* Fills a zeroed table. It loads nothing, so an excluded module costs nothing. */
int weft_components_find(weft_components_t *components, const weft_builtin_t *builtin,
                         const char *module_path);
void weft_components_free(weft_components_t *components);

int weft_component_load(weft_component_t *component);

/* Sets `allowed` and `named` from the text of WEFT_TLS. */
int weft_components_choose(weft_components_t *components, const char *choice);

#endif
