/*
 * The device contexts and firmware objects of weft/mlx5.h, and their way between processes.
 *
 * An export is little-endian: "WX", the format (8 bits), the kind (8), the object's id (32), its
 * length (64), the card's GUID (64), the length of libmlx5's own bytes (8), and then those.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "rc_mlx5/devx.h"

enum { FORMAT = 1, HEAD = 25, MAX_OPAQUE = 128 };

static const uint8_t magic[] = {'W', 'X'};

/* The lists are guarded by the dispatcher's lock. */
typedef struct handle {
    weft_mlx5_t head;
    weft_mlx5_card_t *card;
    struct ibv_context *verbs; /* the card's own, or one that was joined */
    weft_list_t node, objects;
} handle_t;

typedef struct object {
    weft_mlx5_object_t head;
    weft_list_t node;
    weft_mlx5_umem_t umem; /* of one that was made here */
    size_t export_length;
    uint8_t export[HEAD + MAX_OPAQUE];
} object_t;

static handle_t *handle_of(weft_mlx5_t *head)
{
    return weft_container_of(head, handle_t, head);
}

static void enlist(const handle_t *handle, weft_list_t *list, weft_list_t *node)
{
    weft_async_lock(handle->card->ib->env);
    weft_list_append(list, node);
    weft_async_unlock(handle->card->ib->env);
}

static void delist(const handle_t *handle, weft_list_t *node)
{
    weft_async_lock(handle->card->ib->env);
    weft_list_remove(node);
    weft_async_unlock(handle->card->ib->env);
}

/* ---- Objects ---- */

static object_t *new_object(handle_t *handle, weft_mlx5_kind_t kind)
{
    object_t *object = calloc(1, sizeof(*object));

    if (!object)
        return NULL;
    object->head = (weft_mlx5_object_t){&handle->head, {.kind = kind, .dmabuf_fd = -1}};
    enlist(handle, &handle->objects, &object->node);
    return object;
}

static void release(weft_mlx5_object_t *head)
{
    object_t *object = weft_container_of(head, object_t, head);
    const handle_t *handle = handle_of(head->card);
    const weft_mlx5_card_t *card = handle->card;
    bool umem = head->info.kind == WEFT_MLX5_KIND_UMEM;

    delist(handle, &object->node);
    if (head->info.imported && umem)
        card->exports.unimport_umem(head->info.devx);
    else if (head->info.imported)
        card->exports.unimport_object(head->info.devx);
    else if (umem)
        weft_mlx5_umem_free(card->ib, &object->umem);
    else if (head->info.devx && (errno = mlx5dv_devx_obj_destroy(head->info.devx)))
        weft_log(WEFT_LOG_WARN, "%s: cannot destroy flow counter %u: %s", card->ib->name,
                 head->info.id, strerror(errno));
    free(object);
}

static int make_umem(const handle_t *handle, object_t *object, size_t length)
{
    weft_mlx5_object_info_t *info = &object->head.info;
    int status = weft_mlx5_umem_make(handle->card->ib, handle->verbs, length, -1, &object->umem);

    if (status)
        return status;
    info->id = object->umem.devx->umem_id;
    info->devx = object->umem.devx;
    info->address = object->umem.buffer.address;
    info->length = length;
    info->dmabuf_fd = object->umem.buffer.fd;
    return 0;
}

static int make_counter(const handle_t *handle, weft_mlx5_object_info_t *info)
{
    uint8_t command[PRM_HEAD_BYTES] = {0}, answer[PRM_HEAD_BYTES] = {0};

    prm_set(command, PRM_OPCODE, PRM_ALLOC_FLOW_COUNTER);
    info->devx =
        mlx5dv_devx_obj_create(handle->verbs, command, sizeof(command), answer, sizeof(answer));
    info->id = (uint32_t)prm_get(answer, PRM_COUNTER_MADE);
    return info->devx ? 0 : weft_mlx5_fail(handle->card->ib, "make a flow counter", answer);
}

static int read_counter(weft_mlx5_object_t *counter, uint64_t *packets, uint64_t *bytes)
{
    uint8_t command[PRM_COUNTER_BYTES] = {0}, answer[PRM_COUNTER_BYTES] = {0};
    const weft_ib_card_t *ib = handle_of(counter->card)->card->ib;

    prm_set(command, PRM_OPCODE, PRM_QUERY_FLOW_COUNTER);
    prm_set(command, PRM_COUNTER_ID, counter->info.id);
    errno =
        mlx5dv_devx_obj_query(counter->info.devx, command, sizeof(command), answer, sizeof(answer));
    if (counter->info.imported && (errno == ENOENT || errno == EINVAL))
        return weft_fail(-ENOENT,
                         "%s: this device context has no flow counter %u: its owner has released "
                         "it, or made it in another (see weft_mlx5_join)",
                         ib->name, counter->info.id);
    if (errno)
        return weft_mlx5_fail(ib, "read a flow counter", answer);
    *packets = prm_get(answer, PRM_COUNTER_PACKETS);
    *bytes = prm_get(answer, PRM_COUNTER_OCTETS);
    return 0;
}

/* ---- Export and import ---- */

static uint32_t opaque_size(const weft_mlx5_card_t *card, weft_mlx5_kind_t kind)
{
    uint32_t sizes[3];

    card->exports.sizes(sizes, sizeof(sizes));
    return sizes[kind == WEFT_MLX5_KIND_UMEM ? 1 : 2];
}

static int write_export(const weft_mlx5_card_t *card, object_t *object)
{
    const weft_mlx5_object_info_t *info = &object->head.info;
    uint64_t opaque[MAX_OPAQUE / sizeof(uint64_t)] = {0};
    uint32_t size = opaque_size(card, info->kind);
    uint8_t *cursor = object->export;

    if (size > MAX_OPAQUE)
        return weft_fail(-EOVERFLOW, "libmlx5 exports %u bytes, too many: upgrade Weft", size);
    errno = info->kind == WEFT_MLX5_KIND_UMEM ? card->exports.export_umem(info->devx, opaque)
                                              : card->exports.export_object(info->devx, opaque);
    if (errno)
        return weft_ib_fail(card->ib, "export an object");
    weft_pack_bytes(&cursor, magic, sizeof(magic));
    weft_pack(&cursor, FORMAT, 1);
    weft_pack(&cursor, info->kind, 1);
    weft_pack(&cursor, info->id, 4);
    weft_pack(&cursor, info->length, 8);
    weft_pack(&cursor, be64toh(card->ib->attr.node_guid), 8);
    weft_pack(&cursor, size, 1);
    weft_pack_bytes(&cursor, opaque, size);
    object->export_length = HEAD + size;
    return 0;
}

static int pack(weft_mlx5_object_t *head, const void **bytes, size_t *length)
{
    object_t *object = weft_container_of(head, object_t, head);
    const weft_mlx5_card_t *card = handle_of(head->card)->card;
    int status = weft_mlx5_require(card, WEFT_MLX5_EXPORT);

    weft_async_lock(card->ib->env);
    if (!status && !object->export_length)
        status = write_export(card, object);
    weft_async_unlock(card->ib->env);
    if (status)
        return status;
    *bytes = object->export;
    *length = object->export_length;
    return 0;
}

static int read_export(const weft_mlx5_card_t *card, const uint8_t *cursor, size_t length,
                       weft_mlx5_object_info_t *info, void *opaque)
{
    static const char remedy[] = "pass all the bytes of the owner's weft_mlx5_export()";
    uint64_t size;

    if (length < HEAD || memcmp(cursor, magic, sizeof(magic)) != 0)
        return weft_fail(-EINVAL, "these %zu bytes are not an export: %s", length, remedy);
    cursor += sizeof(magic);
    if (weft_unpack(&cursor, 1) != FORMAT || *cursor > WEFT_MLX5_KIND_COUNTER)
        return weft_fail(-EPROTONOSUPPORT, "the export is from a newer Weft: upgrade this one");
    info->kind = (weft_mlx5_kind_t)weft_unpack(&cursor, 1);
    info->id = (uint32_t)weft_unpack(&cursor, 4);
    info->length = weft_unpack(&cursor, 8);
    if (weft_unpack(&cursor, 8) != be64toh(card->ib->attr.node_guid))
        return weft_fail(-ENXIO, "the object is not on %s: join its owner's device context",
                         card->ib->name);
    size = weft_unpack(&cursor, 1);
    if (size > MAX_OPAQUE || size != opaque_size(card, info->kind))
        return weft_fail(-EPROTONOSUPPORT, "the export is from another libmlx5: use one for both");
    if (length < HEAD + size)
        return weft_fail(-EINVAL, "an export is cut short at %zu bytes: %s", length, remedy);
    if (info->kind == WEFT_MLX5_KIND_UMEM ? !info->length || info->length > SIZE_MAX / 2
                                          : info->length != 0)
        return weft_fail(-EINVAL, "an export has an impossible length: %s", remedy);
    weft_unpack_bytes(&cursor, opaque, size);
    return 0;
}

static int import(const handle_t *handle, weft_mlx5_object_t *head, void *opaque)
{
    const weft_mlx5_exports_t *calls = &handle->card->exports;
    weft_mlx5_object_info_t *info = &head->info;
    uint64_t packets, bytes;

    if (info->kind == WEFT_MLX5_KIND_UMEM)
        info->devx = calls->import_umem(handle->verbs, opaque);
    else
        info->devx = calls->import_object(handle->verbs, opaque);
    if (!info->devx)
        return weft_ib_fail(handle->card->ib, "import an object");
    info->imported = 1;
    /* libmlx5 asks the kernel nothing. A counter can be tried; no command looks at a UMEM. */
    if (info->kind == WEFT_MLX5_KIND_COUNTER)
        return read_counter(head, &packets, &bytes);
    if (((struct mlx5dv_devx_umem *)info->devx)->umem_id != info->id)
        return weft_fail(-EINVAL, "the export of UMEM %u is damaged: export it again", info->id);
    return 0;
}

static int hand_over(object_t *object, int status, weft_mlx5_object_t **result)
{
    if (status)
        release(&object->head);
    else
        *result = &object->head;
    return status;
}

static int unpack(weft_mlx5_t *head, const void *bytes, size_t length, weft_mlx5_object_t **result)
{
    uint64_t opaque[MAX_OPAQUE / sizeof(uint64_t)] = {0};
    handle_t *handle = handle_of(head);
    object_t *object;
    int status = weft_mlx5_require(handle->card, WEFT_MLX5_EXPORT);

    if (status)
        return status;
    object = new_object(handle, WEFT_MLX5_KIND_UMEM);
    if (!object)
        return weft_fail(-ENOMEM, "out of memory for an object");
    status = read_export(handle->card, bytes, length, &object->head.info, opaque);
    return hand_over(object, status ? status : import(handle, &object->head, opaque), result);
}

static int create(weft_mlx5_t *head, weft_mlx5_kind_t kind, size_t length,
                  weft_mlx5_object_t **result)
{
    handle_t *handle = handle_of(head);
    object_t *object;
    int status = weft_mlx5_require(handle->card, WEFT_MLX5_DEVX);

    if (status)
        return status;
    object = new_object(handle, kind);
    if (!object)
        return weft_fail(-ENOMEM, "out of memory for an object");
    status = kind == WEFT_MLX5_KIND_UMEM ? make_umem(handle, object, length)
                                         : make_counter(handle, &object->head.info);
    return hand_over(object, status, result);
}

/* ---- Device contexts ---- */

static int new_handle(weft_mlx5_card_t *card, struct ibv_context *verbs, weft_mlx5_t **result)
{
    handle_t *handle = malloc(sizeof(*handle));

    if (!handle)
        return weft_fail(-ENOMEM, "out of memory for a card");
    *handle = (handle_t){.head = {&weft_mlx5_calls, {0, card->ib->name, card->features, verbs}},
                         .card = card,
                         .verbs = verbs};
    weft_list_init(&handle->objects);
    enlist(handle, &card->handles, &handle->node);
    *result = &handle->head;
    return 0;
}

static int open_own(const weft_tl_device_t *device, weft_mlx5_t **result)
{
    weft_mlx5_card_t *card = weft_mlx5_card_of(device);

    return new_handle(card, card->ib->verbs, result);
}

/* The context gets a descriptor of its own. Returns NULL with errno set. */
static struct ibv_context *import_device(int fd)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0), error;
    struct stat before = {0}, after;
    struct ibv_context *verbs;

    if (copy < 0)
        return NULL;
    verbs = fstat(copy, &before) ? NULL : ibv_import_device(copy);
    error = errno;
    /* After a late failure libibverbs has closed it, and the number may be another thread's. */
    if (!verbs && !fstat(copy, &after) && after.st_dev == before.st_dev &&
        after.st_ino == before.st_ino)
        close(copy);
    errno = error;
    return verbs;
}

static int join(const weft_tl_device_t *device, int fd, weft_mlx5_t **result)
{
    weft_mlx5_card_t *card = weft_mlx5_card_of(device);
    struct ibv_context *verbs = import_device(fd);
    int status;

    if (!verbs) {
        status = weft_fail_errno("join a device context");
        return weft_fail(status, "%s (pass the descriptor from weft_mlx5_share)",
                         weft_last_error());
    }
    status = strcmp(ibv_get_device_name(verbs->device), card->ib->name) == 0
                 ? new_handle(card, verbs, result)
                 : -ENXIO;
    if (status)
        ibv_close_device(verbs);
    return status;
}

static int share(weft_mlx5_t *head)
{
    int fd = fcntl(handle_of(head)->verbs->cmd_fd, F_DUPFD_CLOEXEC, 0);

    return fd < 0 ? weft_fail_errno("share a device context") : fd;
}

static void close_handle(weft_mlx5_t *head)
{
    handle_t *handle = handle_of(head);

    weft_list_each (node, &handle->objects)
        release(&weft_container_of(node, object_t, node)->head);
    delist(handle, &handle->node);
    if (handle->verbs != handle->card->ib->verbs)
        ibv_close_device(handle->verbs);
    free(handle);
}

void weft_mlx5_handles_close(weft_mlx5_card_t *card)
{
    weft_list_each (node, &card->handles)
        close_handle(&weft_container_of(node, handle_t, node)->head);
}

static int prefetch(const weft_tl_region_t *region, const void *address, size_t length,
                    uint32_t flags)
{
    errno = weft_ib_prefetch(region->handle, address, length, flags & WEFT_MLX5_PREFETCH_WRITE,
                             flags & WEFT_MLX5_PREFETCH_WAIT);
    if (errno == EFAULT)
        return weft_fail(-EFAULT, "cannot prefetch %zu bytes at %p: not all of them are mapped",
                         length, address);
    return errno ? weft_fail_errno("prefetch part of a region") : 0;
}

const weft_mlx5_calls_t weft_mlx5_calls = {
    .open = open_own,
    .join = join,
    .share = share,
    .close = close_handle,
    .create = create,
    .read = read_counter,
    .pack = pack,
    .unpack = unpack,
    .release = release,
    .prefetch = prefetch,
    .query_qp = weft_mlx5_query_qp,
};
