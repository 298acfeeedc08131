/*
 * What only rc_mlx5 offers: its features, prefetch, queries of a queue pair, and firmware objects
 * that processes share. docs/mlx5.md explains each.
 *
 * These calls are in libweft, whether or not it was built with rdma-core. One whose feature is not
 * in use fails with -EOPNOTSUPP, and weft_last_error() then says what is missing.
 */
#ifndef WEFT_MLX5_H
#define WEFT_MLX5_H

#include <weft/weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Cards. These calls, and those on objects, may come from any thread. ---- */

/* A device context on a card. weft_close() closes those that are left, with their objects. */
typedef struct weft_mlx5 weft_mlx5_t;

/* Each has a setting of its name. */
enum {
    WEFT_MLX5_DEVX = 1 << 0,         /* queues are made by firmware commands */
    WEFT_MLX5_NO_DBR = 1 << 1,       /* send queues have no doorbell record */
    WEFT_MLX5_ODP = 1 << 2,          /* regions may be paged on demand */
    WEFT_MLX5_CONFIDENTIAL = 1 << 3, /* the card touches only memory from ibv_alloc_buf() */
    WEFT_MLX5_ASYNC = 1 << 4,        /* weft_mlx5_qp_query_async() */
    WEFT_MLX5_EXPORT = 1 << 5,       /* weft_mlx5_export() and weft_mlx5_import() */
};

typedef struct weft_mlx5_info {
    size_t size;
    const char *device;  /* "mlx5_0" */
    uint64_t features;   /* the WEFT_MLX5_* that are in use */
    void *verbs_context; /* struct ibv_context * */
} weft_mlx5_info_t;

/* Gives a handle on Weft's own device context. `device` is "mlx5_0", "mlx5_0:1", or NULL for the
 * first card that rc_mlx5 uses. Fails with -ENODEV if it uses no such card. */
int weft_mlx5_open(weft_context_t *context, const char *device, weft_mlx5_t **card);

/* Makes a descriptor of a device context. Returns it, with close-on-exec set, for the caller to
 * pass to another process and to close. */
int weft_mlx5_share(weft_mlx5_t *card);

/* Joins another process's device context. `fd` is from weft_mlx5_share(), and stays the caller's.
 * Fails with -ENODEV unless rc_mlx5 uses that card in `context` too. */
int weft_mlx5_join(weft_context_t *context, int fd, weft_mlx5_t **card);

/* Describes a card and its features. */
int weft_mlx5_query(weft_mlx5_t *card, weft_mlx5_info_t *info);

/* Closes a card's handle. It releases the objects that were made or imported through it. Accepts
 * NULL. */
void weft_mlx5_close(weft_mlx5_t *card);

/* ---- Objects ---- */

typedef struct weft_mlx5_object weft_mlx5_object_t;

typedef enum weft_mlx5_kind {
    WEFT_MLX5_KIND_UMEM,    /* pinned memory, which firmware commands name by its id */
    WEFT_MLX5_KIND_COUNTER, /* a flow counter, which a steering rule may name as its action */
} weft_mlx5_kind_t;

typedef struct weft_mlx5_object_info {
    size_t size;
    weft_mlx5_kind_t kind;
    uint32_t id;       /* the firmware's number for it, the same in every process */
    uint32_t imported; /* 1 or 0 */
    int32_t dmabuf_fd; /* of a confidential UMEM's memory, open as long as the object; or -1 */
    void *address;     /* of a UMEM's memory; NULL in an import, which maps nothing */
    size_t length;
    void *devx; /* struct mlx5dv_devx_umem * or struct mlx5dv_devx_obj * */
} weft_mlx5_object_info_t;

/* Makes a UMEM. Its memory is new, zeroed and within the card's reach. Needs WEFT_MLX5_DEVX. */
int weft_mlx5_umem_create(weft_mlx5_t *card, size_t length, weft_mlx5_object_t **umem);

/* Makes a flow counter. Needs WEFT_MLX5_DEVX. */
int weft_mlx5_counter_create(weft_mlx5_t *card, weft_mlx5_object_t **counter);

/* Reads a flow counter. It waits for the firmware. An import whose owner has released the counter
 * fails with -ENOENT. */
int weft_mlx5_counter_read(weft_mlx5_object_t *counter, uint64_t *packets, uint64_t *bytes);

/* Describes an object. */
int weft_mlx5_object_query(weft_mlx5_object_t *object, weft_mlx5_object_info_t *info);

/* Exports an object. The bytes name it within its device context, and last as long as the object.
 * Needs WEFT_MLX5_EXPORT. */
int weft_mlx5_export(weft_mlx5_object_t *object, const void **bytes, size_t *length);

/* Imports an object. `card` must be the exporter's device context; see weft_mlx5_join(). The import
 * does not keep the owner's object alive. Needs WEFT_MLX5_EXPORT. */
int weft_mlx5_import(weft_mlx5_t *card, const void *bytes, size_t length,
                     weft_mlx5_object_t **object);

/* Releases an object. One that was made here is destroyed; that of an import stays alive. Accepts
 * NULL. */
void weft_mlx5_object_release(weft_mlx5_object_t *object);

/* ---- Confidential memory ---- */

enum {
    /* A flag of weft_mem_alloc(). Where a card is confidential, the region is in memory that it
     * reaches, and that the machine's host can read and write. Elsewhere it has no effect. */
    WEFT_MLX5_MEM_UNPROTECTED = 1 << 8,
};

/* ---- On-demand paging ---- */

enum {
    WEFT_MLX5_PREFETCH_WRITE = 1 << 0, /* the card will write to the pages */
    WEFT_MLX5_PREFETCH_WAIT = 1 << 1,  /* return once they are present, and report a failure */
};

/*
 * Maps part of a region ahead of its use. Returns the number of cards that page the region on
 * demand: 0 if it is pinned, and so has nothing to fetch.
 */
int weft_mlx5_prefetch(weft_mem_t *mem, const void *address, size_t length, uint32_t flags);

/* ---- Queue pairs ---- */

typedef struct weft_mlx5_qp_report {
    size_t size;
    uint64_t request;  /* as it was given */
    int32_t status;    /* 0, or a negative errno; the fields after `qp_num` hold only if 0 */
    uint32_t syndrome; /* the firmware's code for a failure */
    uint32_t qp_num;
    uint32_t send_blocks;     /* the size of its send queue, in blocks of 64 bytes */
    uint32_t receive_entries; /* that of the worker's shared queue, as Weft made it */
    uint32_t has_record;      /* 0 if its send queue does without a doorbell record, else 1 */
    const char *state;        /* "RESET", "INIT", "RTR", "RTS", "SQER", "SQD" or "ERR"; static */
} weft_mlx5_qp_report_t;

typedef void (*weft_mlx5_qp_handler_t)(void *arg, const weft_mlx5_qp_report_t *report);

/*
 * Queries an endpoint's queue pair without waiting. Call it from the worker's thread. On 0, the
 * handler runs once inside the worker's progress, even if the endpoint has closed by then, unless
 * the worker ends first. The report lasts until the handler returns. An endpoint has a queue pair
 * from its first use; before that the result is -ENOTCONN. Needs WEFT_MLX5_ASYNC.
 */
int weft_mlx5_qp_query_async(weft_ep_t *ep, uint64_t request, weft_mlx5_qp_handler_t handler,
                             void *arg);

#ifdef __cplusplus
}
#endif

#endif
