/* What every firmware command needs: memory that it can name, and words for its failure. */
#include <errno.h>

#include "rc_mlx5/card.h"

int weft_mlx5_set_error(const weft_ib_card_t *ib, const char *what, const uint8_t *answer)
{
    unsigned status = (unsigned)prm_get(answer, PRM_STATUS);
    bool exhausted = status == PRM_OVER_LIMIT || status == PRM_NO_RESOURCES;

    if (!status)
        return weft_ib_fail(ib, what);
    return weft_fail(exhausted ? -ENOSPC : -EIO,
                     "%s: cannot %s: the firmware %s (status 0x%x, syndrome 0x%x)", ib->name, what,
                     exhausted ? "has no room for it" : "refuses", status,
                     (unsigned)prm_get(answer, PRM_SYNDROME));
}

bool weft_mlx5_read_caps(const weft_ib_card_t *ib, uint32_t page, uint8_t *answer)
{
    uint8_t command[PRM_HEAD_BYTES] = {0};

    memset(answer, 0, PRM_CAPS_BYTES);
    prm_set(command, PRM_OPCODE, PRM_QUERY_HCA_CAP);
    prm_set(command, PRM_MODIFIER, page * 2 + 1);
    errno = mlx5dv_devx_general_cmd(ib->verbs, command, sizeof(command), answer, PRM_CAPS_BYTES);
    return !errno;
}

/* A ring may start only at a multiple of a 64th of a page, so the kernel must not pick huge ones.
 */
struct mlx5dv_devx_umem *weft_mlx5_umem_register(struct ibv_context *verbs,
                                                 const weft_ib_buffer_t *buffer)
{
    bool dmabuf = buffer->fd >= 0; /* the address is then an offset */
    struct mlx5dv_devx_umem_in in = {.addr = dmabuf ? NULL : buffer->address,
                                     .size = buffer->size,
                                     .access = IBV_ACCESS_LOCAL_WRITE,
                                     .pgsz_bitmap = WEFT_MLX5_PAGE,
                                     .comp_mask = dmabuf ? MLX5DV_UMEM_MASK_DMABUF : 0,
                                     .dmabuf_fd = buffer->fd};

    return mlx5dv_devx_umem_reg_ex(verbs, &in);
}

int weft_mlx5_umem_make(const weft_ib_card_t *ib, struct ibv_context *verbs, size_t size,
                        int32_t cpu, weft_mlx5_umem_t *umem)
{
    weft_ib_buffer_t *buffer = &umem->buffer;
    int status = weft_ib_buffer_make(ib, size, buffer);

    umem->devx = NULL;
    if (status)
        return status;
    if (cpu >= 0)
        weft_memory_place(ib->env, cpu, buffer->address, buffer->size);
    umem->devx = weft_mlx5_umem_register(verbs, buffer);
    if (umem->devx)
        return 0;
    status = weft_ib_fail(ib, "register memory for the firmware");
    weft_ib_buffer_free(ib, buffer);
    return status;
}

void weft_mlx5_umem_free(const weft_ib_card_t *ib, weft_mlx5_umem_t *umem)
{
    if (umem->devx && (errno = mlx5dv_devx_umem_dereg(umem->devx)))
        weft_log(WEFT_LOG_INFO, "%s: cannot release a UMEM: %s", ib->name, strerror(errno));
    umem->devx = NULL;
    weft_ib_buffer_free(ib, &umem->buffer);
}
