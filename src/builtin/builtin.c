/* The list of Weft's own components. */
#include "builtin/builtin.h"

extern const weft_tl_component_t weft_self_component, weft_shm_component, weft_tcp_component;
extern const weft_gpu_component_t weft_cuda_component;

/* The modules are listed so that Weft can say when one is missing, and forgive its settings. */
const weft_builtin_t weft_builtin[] = {
    {.name = "self", .tl = &weft_self_component},
    {.name = "shm", .tl = &weft_shm_component},
    {.name = "tcp", .tl = &weft_tcp_component},
    {.name = "rc_mlx5", .rank = 30, .prefixes = {"WEFT_IB_", "WEFT_RC_", "WEFT_MLX5_"}},
    {.name = "rc_verbs", .rank = 40, .prefixes = {"WEFT_IB_", "WEFT_RC_"}},
    {.name = "dc_mlx5", .rank = 45, .prefixes = {"WEFT_IB_", "WEFT_RC_", "WEFT_DC_"}},
    {.name = "xrc",
     .rank = 50,
     .on_request = true,
     .prefixes = {"WEFT_IB_", "WEFT_RC_", "WEFT_XRC_"}},
    {.name = "cuda", .gpu = &weft_cuda_component},
    {0},
};
