/*
 * Fuzzes the bytes given to weft_mlx5_import(), which needs rdma-core 65. Bit 1 of the first byte
 * picks the export that mutate() starts from: a UMEM's or a counter's.
 */
#include <stdlib.h>

#include <weft/mlx5.h>

#include "model.h"
#include "pair.h"

static weft_context_t *context;
static weft_mlx5_t *card;
static weft_mlx5_object_t *owned[2];

static void open_card(void)
{
    const char *settings[] = {"WEFT_TLS=rc_mlx5", "WEFT_MLX5_EXPORT=on", NULL};
    weft_mlx5_info_t info = {.size = sizeof(info)};

    model_require();
    FUZZ_CHECK(!weft_open(&(weft_params_t){sizeof(weft_params_t), settings}, &context));
    FUZZ_CHECK(!weft_mlx5_open(context, NULL, &card) && !weft_mlx5_query(card, &info));
    model_require_card(info.verbs_context);
    FUZZ_CHECK(!weft_mlx5_umem_create(card, 4096, &owned[WEFT_MLX5_KIND_UMEM]));
    FUZZ_CHECK(!weft_mlx5_counter_create(card, &owned[WEFT_MLX5_KIND_COUNTER]));
}

static void use(weft_mlx5_object_t *object)
{
    weft_mlx5_object_info_t info = {.size = sizeof(info)};
    uint64_t packets, octets;
    const void *bytes;
    size_t length;

    FUZZ_CHECK(!weft_mlx5_object_query(object, &info) && info.imported && !info.address);
    if (info.kind == WEFT_MLX5_KIND_COUNTER)
        FUZZ_CHECK(!info.length && !weft_mlx5_counter_read(object, &packets, &octets));
    else
        FUZZ_CHECK(info.kind == WEFT_MLX5_KIND_UMEM && info.length && info.length <= SIZE_MAX / 2);
    if (weft_mlx5_export(object, &bytes, &length) == 0)
        FUZZ_CHECK(bytes && length);
    weft_mlx5_object_release(object);
}

FUZZ_TARGET(import)
{
    weft_mlx5_object_t *object;
    uint64_t packets, octets;
    const void *original;
    uint8_t *bytes;
    size_t length;
    int status;

    if (!card)
        open_card();
    FUZZ_CHECK(!weft_mlx5_export(owned[size && data[0] & 2], &original, &length));
    bytes = mutate(original, &length, data, size);
    status = weft_mlx5_import(card, bytes, length, &object);
    free(bytes);
    FUZZ_CHECK(!status || size != 1 || data[0] % 2 == 0); /* that one is the export itself */
    if (status)
        return;
    use(object);
    FUZZ_CHECK(!weft_mlx5_counter_read(owned[WEFT_MLX5_KIND_COUNTER], &packets, &octets));
}
