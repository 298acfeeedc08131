/* What rc_mlx5 keeps for each card of a context: its features, and its line to the firmware. */
#ifndef WEFT_RC_MLX5_CARD_H
#define WEFT_RC_MLX5_CARD_H

#include <infiniband/mlx5dv.h>

#include "ib/ib.h"
#include "rc_mlx5/calls.h"
#include "rc_mlx5/prm.h"

enum { WEFT_MLX5_FEATURES = 6 };

enum {
    WEFT_MLX5_PAGE = 4096
}; /* the card's, whatever the system's: a UAR is one, and a ring starts on one */

/* The calls of newer libmlx5s that carry objects between processes. */
typedef struct weft_mlx5_exports {
    void (*sizes)(uint32_t sizes[3], size_t length); /* of a VAR, a UMEM and an object */
    int (*export_umem)(struct mlx5dv_devx_umem *umem, void *bytes);
    struct mlx5dv_devx_umem *(*import_umem)(struct ibv_context *verbs, void *bytes);
    void (*unimport_umem)(struct mlx5dv_devx_umem *umem);
    int (*export_object)(struct mlx5dv_devx_obj *object, void *bytes);
    struct mlx5dv_devx_obj *(*import_object)(struct ibv_context *verbs, void *bytes);
    void (*unimport_object)(struct mlx5dv_devx_obj *object);
} weft_mlx5_exports_t;

typedef struct weft_mlx5_card {
    weft_ib_card_t *ib;
    uint32_t features, insisted; /* those in use, and those that are set to `on` */
    char why[WEFT_MLX5_FEATURES][WEFT_TL_WHY];
    char report[WEFT_MLX5_FEATURES * (WEFT_TL_WHY + 40)];
    char refusal[WEFT_TL_WHY]; /* why rc_mlx5 cannot use the card, or empty */
    bool disobeys;             /* that is a feature which is set to `on` */

    uint32_t pd_number;
    uint32_t blueflame; /* the size of each half of a register, or 0 */
    uint32_t bond_ports;
    bool ece;
    bool proven; /* a DevX queue pair has been made on it; read and set atomically */
    weft_mlx5_exports_t exports;

    /* Guarded by the dispatcher's lock. */
    struct mlx5dv_devx_event_channel *events;
    struct mlx5dv_devx_cmd_comp *answers;
    weft_watch_t events_watch, answers_watch;
    weft_list_t queries;
    uint64_t last_query;
    weft_list_t handles;
} weft_mlx5_card_t;

/* ---- features.c ---- */

/* The context's state for a card, whose features it settles on first use. */
int weft_mlx5_card_get(weft_ib_card_t *ib, weft_mlx5_card_t **card);

/* The same for a device that rc_mlx5 has adopted. */
static inline weft_mlx5_card_t *weft_mlx5_card_of(const weft_tl_device_t *device)
{
    return ((const weft_ib_port_t *)device->data)->card->mlx5;
}

/* ---- settings.c ---- */

extern const weft_tl_setting_t weft_mlx5_settings[];

typedef struct weft_mlx5_feature_text {
    const char *setting, *effect;
} weft_mlx5_feature_text_t;

/* In the order of their bits. */
extern const weft_mlx5_feature_text_t weft_mlx5_features[WEFT_MLX5_FEATURES];

/* The name of a feature's setting that is `on`, or NULL. */
const char *weft_mlx5_insistent_setting(const weft_env_t *env);

/* 0 if the feature is in use, else an error that says why it is not. */
int weft_mlx5_require(const weft_mlx5_card_t *card, uint32_t feature);

/* ---- firmware.c ---- */

/* Memory that firmware commands name by number. */
typedef struct weft_mlx5_umem {
    weft_ib_buffer_t buffer;
    struct mlx5dv_devx_umem *devx;
} weft_mlx5_umem_t;

/* Returns NULL with errno set. */
struct mlx5dv_devx_umem *weft_mlx5_umem_register(struct ibv_context *verbs,
                                                 const weft_ib_buffer_t *buffer);

/* Zeroed, and near `cpu` unless that is negative. */
int weft_mlx5_umem_make(const weft_ib_card_t *ib, struct ibv_context *verbs, size_t size,
                        int32_t cpu, weft_mlx5_umem_t *umem);
/* Does nothing to a zeroed one. */
void weft_mlx5_umem_free(const weft_ib_card_t *ib, weft_mlx5_umem_t *umem);

/* Reports a failed command, from errno and the head of the firmware's answer. */
int weft_mlx5_set_error(const weft_ib_card_t *ib, const char *what, const uint8_t *answer);

/* The same; inline, so that analyzers see that the status is negative. */
static inline int weft_mlx5_fail(const weft_ib_card_t *ib, const char *what, const uint8_t *answer)
{
    int status = weft_mlx5_set_error(ib, what, answer);

    return status < 0 ? status : -1;
}

/* Reads a page of capabilities into PRM_CAPS_BYTES of `answer`. Returns false with errno set. */
bool weft_mlx5_read_caps(const weft_ib_card_t *ib, uint32_t page, uint8_t *answer);

/* ---- events.c ---- */

int weft_mlx5_events_open(weft_mlx5_card_t *card);
void weft_mlx5_events_close(weft_mlx5_card_t *card);

/* Has the object's events of this type raised under `number`. */
int weft_mlx5_subscribe(weft_mlx5_card_t *card, struct mlx5dv_devx_obj *object,
                        weft_event_type_t type, uint32_t number);

/* Destroys an object, or NULL, and drops its events, so that none meets the next of its number. */
void weft_mlx5_destroy(weft_mlx5_card_t *card, struct mlx5dv_devx_obj *object, uint32_t number,
                       weft_event_type_t error_type);

/* ---- objects.c ---- */

extern const weft_mlx5_calls_t weft_mlx5_calls;

void weft_mlx5_handles_close(weft_mlx5_card_t *card);

#endif
