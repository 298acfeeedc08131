/* How the calls of weft/mlx5.h reach the rc_mlx5 module, which libweft does not link. */
#ifndef WEFT_RC_MLX5_CALLS_H
#define WEFT_RC_MLX5_CALLS_H

#include <weft/mlx5.h>
#include <weft/transport.h>

/* The `extension` of the component rc_mlx5. The core has checked for missing arguments. */
typedef struct weft_mlx5_calls {
    int (*open)(const weft_tl_device_t *device, weft_mlx5_t **card);
    /* -ENXIO if the descriptor is of another card than this device's. */
    int (*join)(const weft_tl_device_t *device, int fd, weft_mlx5_t **card);
    int (*share)(weft_mlx5_t *card);
    void (*close)(weft_mlx5_t *card);
    int (*create)(weft_mlx5_t *card, weft_mlx5_kind_t kind, size_t length,
                  weft_mlx5_object_t **object);
    int (*read)(weft_mlx5_object_t *counter, uint64_t *packets, uint64_t *bytes);
    int (*pack)(weft_mlx5_object_t *object, const void **bytes, size_t *length);
    int (*unpack)(weft_mlx5_t *card, const void *bytes, size_t length, weft_mlx5_object_t **object);
    void (*release)(weft_mlx5_object_t *object);
    int (*prefetch)(const weft_tl_region_t *region, const void *address, size_t length,
                    uint32_t flags);
    int (*query_qp)(weft_tl_link_t *link, uint64_t request, weft_mlx5_qp_handler_t handler,
                    void *arg);
} weft_mlx5_calls_t;

/* The heads of the module's own structs. */

struct weft_mlx5 {
    const weft_mlx5_calls_t *calls;
    weft_mlx5_info_t info;
};

struct weft_mlx5_object {
    weft_mlx5_t *card;
    weft_mlx5_object_info_t info;
};

#endif
