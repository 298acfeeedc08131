/* Settles which features rc_mlx5 uses on a card, from the settings, the card and rdma-core. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "rc_mlx5/devx.h"

enum { OFF, ON }; /* a setting's other value is WEFT_AUTO */

static uint64_t wish(const weft_mlx5_card_t *card, uint32_t feature)
{
    return weft_setting_number(card->ib->env, weft_mlx5_features[__builtin_ctz(feature)].setting);
}

static int needs_devx(const weft_mlx5_card_t *card)
{
    if (card->features & WEFT_MLX5_DEVX)
        return 0;
    return weft_fail(-EOPNOTSUPP, "it needs DevX, which is off: %s", card->why[0]);
}

/* ---- Each of these puts its feature to use, or says what is missing ---- */

static bool pages_for_devx(const weft_mlx5_card_t *card)
{
    uint8_t answer[PRM_CAPS_BYTES];

    return weft_mlx5_read_caps(card->ib, PRM_PAGE_ODP, answer) &&
           prm_get(answer + PRM_CAPS_AT, PRM_ODP_BY_MEMORY);
}

/* A kernel may let anyone read capabilities. It is a UMEM that takes a DevX context, and a
 * kernel that lets us choose its page size. */
static bool takes_umems(const weft_ib_card_t *ib)
{
    struct mlx5dv_devx_umem *umem;
    weft_ib_buffer_t page;
    bool taken;

    if (ib->confidential || weft_ib_buffer_make(ib, 1, &page))
        return true; /* any trouble shows when a worker opens */
    umem = weft_mlx5_umem_register(ib->verbs, &page);
    taken = umem || errno == ENOMEM;
    if (umem)
        mlx5dv_devx_umem_dereg(umem);
    weft_ib_buffer_free(ib, &page);
    return taken;
}

static int use_devx(weft_mlx5_card_t *card)
{
    uint8_t answer[PRM_CAPS_BYTES], *caps = answer + PRM_CAPS_AT;
    struct mlx5dv_pd pd = {0};
    struct mlx5dv_obj object = {.pd = {card->ib->pd, &pd}};

    if (!weft_mlx5_read_caps(card->ib, PRM_PAGE_GENERAL, answer) || !takes_umems(card->ib) ||
        mlx5dv_init_obj(&object, MLX5DV_OBJ_PD))
        return weft_fail(-EOPNOTSUPP, "the kernel or the firmware offers no DevX");
    if (!prm_get(caps, PRM_CAP_LOG_RMPS))
        return weft_fail(-EOPNOTSUPP, "the firmware makes no shared receive queue (log_max_rmp)");
    if (wish(card, WEFT_MLX5_ODP) == ON && wish(card, WEFT_MLX5_DEVX) == WEFT_AUTO &&
        prm_get(caps, PRM_CAP_PAGING) && !pages_for_devx(card))
        return weft_fail(-EOPNOTSUPP, "WEFT_MLX5_ODP is on, and the card pages only without DevX");
    card->pd_number = pd.pdn;
    card->bond_ports = (uint32_t)prm_get(caps, PRM_CAP_BOND_PORTS);
    card->ece = prm_get(caps, PRM_CAP_ECE);
    if (prm_get(caps, PRM_CAP_BLUEFLAME))
        card->blueflame = (1U << prm_get(caps, PRM_CAP_LOG_BLUEFLAME)) / 2;
    return weft_mlx5_events_open(card);
}

static int use_no_record(weft_mlx5_card_t *card)
{
    uint8_t answer[PRM_CAPS_BYTES], *caps = answer + PRM_CAPS_AT;

    if (needs_devx(card))
        return -EOPNOTSUPP;
    /* Fetching an entry over the bus costs the card more than its copy costs the processor. */
    if (card->blueflame && wish(card, WEFT_MLX5_NO_DBR) == WEFT_AUTO)
        return weft_fail(-EOPNOTSUPP, "the card has BlueFlame, which needs a record");
    if (weft_mlx5_read_caps(card->ib, PRM_PAGE_GENERAL, answer) &&
        prm_get(caps, PRM_CAP_HAS_GENERAL_2) &&
        weft_mlx5_read_caps(card->ib, PRM_PAGE_GENERAL_2, answer) &&
        prm_get(caps, PRM_CAP2_NO_RECORD))
        return 0;
    return weft_fail(-EOPNOTSUPP, "the card lacks send_dbr_mode_no_dbr_ext");
}

static int use_paging(weft_mlx5_card_t *card)
{
    weft_ib_card_t *ib = card->ib;

    if (ib->shared.pd || ib->confidential)
        return weft_fail(-EOPNOTSUPP, "a confidential card pages no private memory");
    if (weft_mlx5_check_paging(ib))
        return -EOPNOTSUPP;
    if (card->features & WEFT_MLX5_DEVX && !pages_for_devx(card))
        return weft_fail(-EOPNOTSUPP, "the card does not page for DevX queue pairs "
                                      "(it lacks mem_page_fault)");
    ib->paging = wish(card, WEFT_MLX5_ODP) == ON ? WEFT_IB_PAGE_ALL : WEFT_IB_PAGE_PAST_LIMIT;
    return 0;
}

static int use_shared_memory(weft_mlx5_card_t *card)
{
    if (!card->ib->confidential && wish(card, WEFT_MLX5_CONFIDENTIAL) == WEFT_AUTO)
        return weft_fail(-EOPNOTSUPP, "the card reaches all memory");
    return needs_devx(card) ? -EOPNOTSUPP : weft_ib_share_only(card->ib);
}

static int use_queries(weft_mlx5_card_t *card)
{
    return needs_devx(card) ? -EOPNOTSUPP : weft_mlx5_queries_open(card);
}

static int use_exports(weft_mlx5_card_t *card)
{
    static const char mlx5[] = "libmlx5.so.1";
    weft_mlx5_exports_t *calls = &card->exports;

    if (needs_devx(card) ||
        weft_ib_find_call(mlx5, "mlx5dv_devx_umem_export", &calls->export_umem) ||
        weft_ib_find_call(mlx5, "mlx5dv_devx_umem_import", &calls->import_umem) ||
        weft_ib_find_call(mlx5, "mlx5dv_devx_umem_unimport", &calls->unimport_umem) ||
        weft_ib_find_call(mlx5, "mlx5dv_devx_obj_export", &calls->export_object) ||
        weft_ib_find_call(mlx5, "mlx5dv_devx_obj_import", &calls->import_object) ||
        weft_ib_find_call(mlx5, "mlx5dv_devx_obj_unimport", &calls->unimport_object) ||
        weft_ib_find_call(mlx5, "_mlx5dv_get_export_sizes", &calls->sizes))
        return -EOPNOTSUPP;
    return 0;
}

/* ---- The verdict ---- */

static void settle(weft_mlx5_card_t *card, uint32_t feature, int (*use)(weft_mlx5_card_t *card))
{
    int index = __builtin_ctz(feature);
    uint64_t wanted = wish(card, feature);
    int status = wanted == OFF ? weft_fail(-EOPNOTSUPP, "%s=off rules it out",
                                           weft_mlx5_features[index].setting)
                               : use(card);

    card->features |= status ? 0 : feature;
    card->insisted |= wanted == ON ? feature : 0;
    snprintf(card->why[index], WEFT_TL_WHY, "%s",
             status                                     ? weft_last_error()
             : feature == WEFT_MLX5_ODP && wanted == ON ? "all memory is paged on demand"
                                                        : weft_mlx5_features[index].effect);
    if (!status || card->disobeys)
        return;
    card->disobeys = wanted == ON;
    if (card->disobeys)
        snprintf(card->refusal, WEFT_TL_WHY, "%s=on cannot be met on %.20s: %.200s (try auto)",
                 weft_mlx5_features[index].setting, card->ib->name, card->why[index]);
    else if (feature == WEFT_MLX5_CONFIDENTIAL && card->ib->confidential)
        snprintf(card->refusal, WEFT_TL_WHY, "the card reaches only shared memory, and %.250s",
                 card->why[index]);
}

static void settle_all(weft_mlx5_card_t *card)
{
    size_t used = 0;

    settle(card, WEFT_MLX5_DEVX, use_devx);
    settle(card, WEFT_MLX5_NO_DBR, use_no_record);
    settle(card, WEFT_MLX5_CONFIDENTIAL, use_shared_memory);
    settle(card, WEFT_MLX5_ODP, use_paging);
    settle(card, WEFT_MLX5_ASYNC, use_queries);
    settle(card, WEFT_MLX5_EXPORT, use_exports);
    for (int i = 0; i < WEFT_MLX5_FEATURES; i++)
        used += (size_t)snprintf(card->report + used, sizeof(card->report) - used, "%s: %s: %s\n",
                                 weft_mlx5_features[i].setting,
                                 card->features & 1U << i ? "on" : "off", card->why[i]);
}

static void close_card(void *object)
{
    weft_mlx5_card_t *card = object;

    weft_mlx5_handles_close(card);
    weft_mlx5_queries_close(card);
    weft_mlx5_events_close(card);
    free(card);
}

int weft_mlx5_card_get(weft_ib_card_t *ib, weft_mlx5_card_t **result)
{
    char key[IBV_SYSFS_NAME_MAX + 8];
    weft_mlx5_card_t *card = *result = ib->mlx5;
    int status;

    if (card)
        return 0;
    card = calloc(1, sizeof(*card));
    if (!card)
        return weft_fail(-ENOMEM, "out of memory for a card");
    card->ib = ib;
    weft_list_init(&card->queries);
    weft_list_init(&card->handles);
    /* Shared objects end newest first, so this one does before its card. */
    snprintf(key, sizeof(key), "mlx5:%s", ib->name);
    status = weft_shared_add(ib->env, key, card, close_card);
    if (status) {
        free(card);
        return status;
    }
    settle_all(card);
    *result = ib->mlx5 = card;
    return 0;
}
