/* The settings of rc_mlx5, one for each of its optional features. */
#include <errno.h>

#include "rc_mlx5/card.h"

/* clang-format off */
const weft_tl_setting_t weft_mlx5_settings[] = {
    {"WEFT_MLX5_DEVX", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to make its queues by firmware commands (DevX)"},
    {"WEFT_MLX5_NO_DBR", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to do without doorbell records; auto does if it has no BlueFlame"},
    {"WEFT_MLX5_CONFIDENTIAL", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 lets the card touch only shared memory; auto if the card needs that"},
    {"WEFT_MLX5_ASYNC", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to ask the firmware about queue pairs without waiting"},
    {"WEFT_MLX5_EXPORT", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "Whether rc_mlx5 is to share firmware objects between processes"},
    {0},
};
/* clang-format on */

const weft_mlx5_feature_text_t weft_mlx5_features[WEFT_MLX5_FEATURES] = {
    {"WEFT_MLX5_DEVX", "queues are made by firmware commands"},
    {"WEFT_MLX5_NO_DBR", "send queues have no doorbell record"},
    {"WEFT_MLX5_ODP", "regions past the locked-memory limit are paged on demand"},
    {"WEFT_MLX5_CONFIDENTIAL", "the card touches only memory from ibv_alloc_buf"},
    {"WEFT_MLX5_ASYNC", "queue pairs are queried without waiting"},
    {"WEFT_MLX5_EXPORT", "UMEMs and flow counters can be shared between processes"},
};

const char *weft_mlx5_insistent_setting(const weft_env_t *env)
{
    for (int i = 0; i < WEFT_MLX5_FEATURES; i++)
        if (weft_setting_number(env, weft_mlx5_features[i].setting) == 1)
            return weft_mlx5_features[i].setting;
    return NULL;
}

int weft_mlx5_require(const weft_mlx5_card_t *card, uint32_t feature)
{
    int index = __builtin_ctz(feature);

    if (card->features & feature)
        return 0;
    return weft_fail(-EOPNOTSUPP, "%s: this call needs %s, which is off: %s", card->ib->name,
                     weft_mlx5_features[index].setting, card->why[index]);
}
