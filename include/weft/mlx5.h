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
    WEFT_MLX5_ASYNC = 1 << 4,        /* weft_mlx5_qp_query() */
    WEFT_MLX5_EXPORT = 1 << 5,       /* weft_mlx5_export() and weft_mlx5_import() */
};

typedef struct weft_mlx5_info {
    size_t size;
    const char *device;  /* "mlx5_0" */
    uint64_t features;   /* the WEFT_MLX5_* that are in use */
    void *verbs_context; /* struct ibv_context * */
} weft_mlx5_info_t;

/* The device context that Weft itself has on "mlx5_0" or "mlx5_0:1"; on its first card for NULL. */
int weft_mlx5_open(weft_context_t *context, const char *device, weft_mlx5_t **card);

/* Returns a new descriptor of the device context, to be passed to another process and closed. */
int weft_mlx5_share(weft_mlx5_t *card);

/* The device context behind such a descriptor, which stays the caller's. */
int weft_mlx5_join(weft_context_t *context, int fd, weft_mlx5_t **card);

/* Describes a card, and the features that it has. */
int weft_mlx5_query(weft_mlx5_t *card, weft_mlx5_info_t *info);

/* Releases the objects that were made or imported through it. Accepts NULL. */
void weft_mlx5_close(weft_mlx5_t *card);

/* ---- Objects ---- */

typedef struct weft_mlx5_object weft_mlx5_object_t;

typedef enum weft_mlx5_kind {
    WEFT_MLX5_UMEM,    /* pinned memory, which firmware commands name by its id */
    WEFT_MLX5_COUNTER, /* a flow counter, which a steering rule may name as its action */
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

/* Allocates zeroed memory that the card can reach, and registers it as a UMEM. */
int weft_mlx5_umem_create(weft_mlx5_t *card, size_t length, weft_mlx5_object_t **umem);

/* Makes a flow counter. */
int weft_mlx5_counter_create(weft_mlx5_t *card, weft_mlx5_object_t **counter);

/* Reads a flow counter, whether it was made here or imported. */
int weft_mlx5_counter_read(weft_mlx5_object_t *counter, uint64_t *packets, uint64_t *bytes);

/* Describes an object. */
int weft_mlx5_object_query(weft_mlx5_object_t *object, weft_mlx5_object_info_t *info);

/* Bytes that name the object within its device context. They last as long as the object. */
int weft_mlx5_export(weft_mlx5_object_t *object, const void **bytes, size_t *length);

/* `card` must be the exporter's device context. The import is of use while the owner's object is.
 */
int weft_mlx5_import(weft_mlx5_t *card, const void *bytes, size_t length,
                     weft_mlx5_object_t **object);

/* Destroys an object that was made here. Releasing an import leaves the object alive. Accepts NULL.
 */
void weft_mlx5_release(weft_mlx5_object_t *object);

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
 * Has the cards map part of a region ahead of its use. Returns the number of cards that page the
 * region on demand: 0 if it is pinned, and so has nothing to fetch.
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
    uint32_t receive_entries; /* that of the shared queue into which it receives */
    uint32_t has_record;      /* 0 if its send queue does without a doorbell record, else 1 */
    const char *state;        /* "RESET", "INIT", "RTR", "RTS", "SQER", "SQD" or "ERR" */
} weft_mlx5_qp_report_t;

typedef void (*weft_mlx5_qp_handler_t)(void *arg, const weft_mlx5_qp_report_t *report);

/*
 * Asks the firmware about an endpoint's queue pair, and does not wait. On 0, the handler runs once
 * inside the worker's progress, even if the endpoint has closed by then, unless the worker ends
 * first. An endpoint has a queue pair from its first use; before that the result is -ENOTCONN.
 */
int weft_mlx5_qp_query(weft_ep_t *ep, uint64_t request, weft_mlx5_qp_handler_t handler, void *arg);

#ifdef __cplusplus
}
#endif

#endif
