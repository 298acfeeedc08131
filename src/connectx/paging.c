/* The setting for on-demand paging, and what a card must page for. */
#include <errno.h>

#include "connectx/rings.h"

/* clang-format off */
const weft_tl_setting_t weft_mlx5_paging_settings[] = {
    {"WEFT_MLX5_ODP", "auto", {WEFT_VALUE_SWITCH, NULL, NULL, "auto"},
     "On-demand paging on ConnectX: on pins nothing; auto pins regions up to ulimit -l"},
    {0},
};
/* clang-format on */

bool weft_mlx5_pages_all(const weft_ib_card_t *card, uint32_t caps)
{
    uint32_t needed = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                      (card->attr.atomic_cap == IBV_ATOMIC_NONE ? 0 : IBV_ODP_SUPPORT_ATOMIC);

    return (caps & needed) == needed;
}

int weft_mlx5_check_paging(const weft_ib_card_t *card)
{
    struct ibv_device_attr_ex attr;

    if (ibv_query_device_ex(card->verbs, NULL, &attr) ||
        !(attr.odp_caps.general_caps & IBV_ODP_SUPPORT))
        return weft_fail(-EOPNOTSUPP, "the card or the kernel has no on-demand paging");
    /* A region serves every transport on its card. */
    if (!weft_mlx5_pages_all(card, attr.odp_caps.per_transport_caps.rc_odp_caps) ||
        (strcasestr(weft_setting_text(card->env, "WEFT_TLS"), "xrc") &&
         !weft_mlx5_pages_all(card, attr.xrc_odp_caps)))
        return weft_fail(-EOPNOTSUPP, "the card does not page for every operation");
    return 0;
}
