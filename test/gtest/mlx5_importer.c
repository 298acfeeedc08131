/*
 * The second process of the export tests: mlx5-importer FD EXPORT...
 * It joins the device context behind FD, and imports, prints and releases each export, given in
 * hex.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weft/mlx5.h>

static int show(weft_mlx5_t *card, const char *hex)
{
    weft_mlx5_object_info_t info = {.size = sizeof(info)};
    uint64_t packets = 0, octets = 0;
    weft_mlx5_object_t *object;
    uint8_t bytes[256];
    size_t length = 0;
    int status;

    for (; length < sizeof(bytes) && 2 * length + 1 < strlen(hex); length++)
        bytes[length] =
            (uint8_t)strtoul((char[]){hex[2 * length], hex[2 * length + 1], 0}, NULL, 16);
    status = weft_mlx5_import(card, bytes, length, &object);
    if (status)
        return status;
    status = weft_mlx5_object_query(object, &info);
    if (!status && info.kind == WEFT_MLX5_KIND_COUNTER)
        status = weft_mlx5_counter_read(object, &packets, &octets);
    if (info.kind == WEFT_MLX5_KIND_UMEM)
        printf("UMEM %" PRIu32 " of %zu bytes\n", info.id, info.length);
    else
        printf("counter %" PRIu32 ": %" PRIu64 " packets, %" PRIu64 " bytes\n", info.id, packets,
               octets);
    weft_mlx5_object_release(object);
    return status;
}

int main(int argc, char **argv)
{
    weft_context_t *context = NULL;
    weft_mlx5_t *card = NULL;
    int status = argc < 2 ? -1 : weft_open(NULL, &context);

    if (!status)
        status = weft_mlx5_join(context, (int)strtol(argv[1], NULL, 10), &card);
    for (int i = 2; i < argc && !status; i++)
        status = show(card, argv[i]);
    if (status)
        puts(weft_last_error());
    weft_close(context);
    return status != 0;
}
