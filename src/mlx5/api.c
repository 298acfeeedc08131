/* The calls of weft/mlx5.h: checks their arguments, and hands them to the rc_mlx5 module. */
#include <errno.h>

#include "core/ep/lane.h"
#include "core/mem/region.h"
#include "rc_mlx5/calls.h"

_Static_assert((int)WEFT_MLX5_MEM_UNPROTECTED == WEFT_TL_MEM_FROM_DEVICE, "the core knows it so");

static bool is_mlx5(const weft_tl_device_t *device)
{
    return strcmp(device->component->name, "rc_mlx5") == 0;
}

/* NULL unless the device is a usable one of rc_mlx5. */
static const weft_mlx5_calls_t *calls_of(const weft_tl_device_t *device)
{
    return is_mlx5(device) && weft_device_usable(device) ? device->component->extension : NULL;
}

static bool is_called(const weft_tl_device_t *device, const char *name)
{
    size_t length = name ? strlen(name) : 0;

    return !name || (strncmp(device->name, name, length) == 0 &&
                     (device->name[length] == '\0' || device->name[length] == ':'));
}

static int no_card(const weft_context_t *context, const char *name)
{
    for (size_t i = 0; i < context->devices.count; i++) {
        const weft_tl_device_t *device = context->devices.all[i];

        if (is_mlx5(device) && !weft_device_usable(device) &&
            (!device->name[0] || is_called(device, name)))
            return weft_fail(-ENODEV, "rc_mlx5 is not in use: %s", device->why);
    }
    return weft_fail(-ENODEV, "rc_mlx5 does not use %.100s (see weft-info --why)",
                     name ? name : "that card");
}

int weft_mlx5_open(weft_context_t *context, const char *name, weft_mlx5_t **card)
{
    if (!context || !card)
        return weft_fail(-EINVAL, "weft_mlx5_open needs a context and a place for the card");
    for (size_t i = 0; i < context->devices.count; i++) {
        const weft_tl_device_t *device = context->devices.all[i];

        if (calls_of(device) && is_called(device, name))
            return calls_of(device)->open(device, card);
    }
    return no_card(context, name);
}

int weft_mlx5_join(weft_context_t *context, int fd, weft_mlx5_t **card)
{
    if (!context || !card)
        return weft_fail(-EINVAL, "weft_mlx5_join needs a context and a place for the card");
    for (size_t i = 0; i < context->devices.count; i++) {
        const weft_tl_device_t *device = context->devices.all[i];
        int status = calls_of(device) ? calls_of(device)->join(device, fd, card) : -ENXIO;

        if (status != -ENXIO)
            return status;
    }
    return no_card(context, NULL);
}

int weft_mlx5_share(weft_mlx5_t *card)
{
    return card ? card->calls->share(card) : weft_fail(-EINVAL, "weft_mlx5_share needs a card");
}

int weft_mlx5_query(weft_mlx5_t *card, weft_mlx5_info_t *info)
{
    if (!card)
        return weft_fail(-EINVAL, "weft_mlx5_query needs a card");
    return weft_info_write(info, &card->info, sizeof(card->info), "weft_mlx5_info_t");
}

void weft_mlx5_close(weft_mlx5_t *card)
{
    if (card)
        card->calls->close(card);
}

/* ---- Objects ---- */

int weft_mlx5_umem_create(weft_mlx5_t *card, size_t length, weft_mlx5_object_t **umem)
{
    if (!card || !umem)
        return weft_fail(-EINVAL, "weft_mlx5_umem_create needs a card and a place for the UMEM");
    if (length == 0 || length > SIZE_MAX / 2)
        return weft_fail(-EINVAL, "a UMEM cannot be %zu bytes long", length);
    return card->calls->create(card, WEFT_MLX5_KIND_UMEM, length, umem);
}

int weft_mlx5_counter_create(weft_mlx5_t *card, weft_mlx5_object_t **counter)
{
    if (!card || !counter)
        return weft_fail(-EINVAL, "weft_mlx5_counter_create needs a card and a place for it");
    return card->calls->create(card, WEFT_MLX5_KIND_COUNTER, 0, counter);
}

int weft_mlx5_counter_read(weft_mlx5_object_t *counter, uint64_t *packets, uint64_t *bytes)
{
    if (!counter || counter->info.kind != WEFT_MLX5_KIND_COUNTER || !packets || !bytes)
        return weft_fail(-EINVAL,
                         "weft_mlx5_counter_read needs a counter and places for both sums");
    return counter->card->calls->read(counter, packets, bytes);
}

int weft_mlx5_object_query(weft_mlx5_object_t *object, weft_mlx5_object_info_t *info)
{
    if (!object)
        return weft_fail(-EINVAL, "weft_mlx5_object_query needs an object");
    return weft_info_write(info, &object->info, sizeof(object->info), "weft_mlx5_object_info_t");
}

int weft_mlx5_export(weft_mlx5_object_t *object, const void **bytes, size_t *length)
{
    if (!object || !bytes || !length)
        return weft_fail(-EINVAL, "weft_mlx5_export needs an object, and places for its bytes");
    return object->card->calls->pack(object, bytes, length);
}

int weft_mlx5_import(weft_mlx5_t *card, const void *bytes, size_t length,
                     weft_mlx5_object_t **object)
{
    if (!card || !bytes || !object)
        return weft_fail(-EINVAL,
                         "weft_mlx5_import needs a card, bytes and a place for the object");
    return card->calls->unpack(card, bytes, length, object);
}

void weft_mlx5_object_release(weft_mlx5_object_t *object)
{
    if (object)
        object->card->calls->release(object);
}

/* ---- Regions and endpoints ---- */

static int prefetch_pieces(const weft_mlx5_calls_t *calls, const weft_reg_t *reg,
                           const uint8_t *address, size_t left, uint32_t flags)
{
    int status = 0;

    for (size_t length; left && !status; address += length, left -= length) {
        size_t piece = ((uintptr_t)address - reg->span.start) / reg->memory->max_length;

        length = left;
        weft_reg_lkey(reg, address, &length);
        if (reg->pieces[piece].on_demand)
            status = calls->prefetch(&reg->pieces[piece], address, length, flags);
    }
    return status;
}

int weft_mlx5_prefetch(weft_mem_t *mem, const void *address, size_t length, uint32_t flags)
{
    int cards = 0;

    if (!mem || flags & ~(uint32_t)(WEFT_MLX5_PREFETCH_WRITE | WEFT_MLX5_PREFETCH_WAIT))
        return weft_fail(-EINVAL, "weft_mlx5_prefetch needs a region, and flags of its own");
    if (!weft_within(mem->span.start, mem->span.end - mem->span.start, (uintptr_t)address, length))
        return weft_fail(-ERANGE, "cannot prefetch %zu bytes at %p: they are outside the region",
                         length, address);
    for (size_t p = 0; p < mem->reg_count; p++) {
        const weft_reg_t *reg = mem->regs[p];
        const weft_mlx5_calls_t *calls = NULL;
        int status;

        for (size_t i = 0; i < mem->context->devices.count && !calls; i++)
            if (mem->context->devices.all[i]->memory == reg->memory)
                calls = calls_of(mem->context->devices.all[i]);
        if (!calls || !weft_reg_is_paged(reg))
            continue;
        status = prefetch_pieces(calls, reg, address, length, flags);
        if (status)
            return status;
        cards++;
    }
    return cards;
}

int weft_mlx5_qp_query_async(weft_ep_t *ep, uint64_t request, weft_mlx5_qp_handler_t handler,
                             void *arg)
{
    if (!ep || !handler)
        return weft_fail(-EINVAL, "weft_mlx5_qp_query_async needs an endpoint and a handler");
    WEFT_ENTER(ep->worker);
    if (!calls_of(ep->lane.device))
        return weft_fail(-EOPNOTSUPP, "the endpoint uses %s, and only rc_mlx5 can be asked",
                         ep->lane.device->component->name);
    if (!weft_lane_lend(&ep->lane))
        return weft_fail(-ENOTCONN, "the endpoint has no queue pair: it is unused, or has ended");
    return calls_of(ep->lane.device)->query_qp(weft_lane_lend(&ep->lane), request, handler, arg);
}
