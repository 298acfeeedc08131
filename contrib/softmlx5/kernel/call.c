/* Reads a call's attributes, writes its results, and makes its upcalls. */
#include "kernel/call.h"
#include "base/util.h"

#include <string.h>
#include <unistd.h>

struct ib_uverbs_attr *sm_attribute(const struct sm_call *call, uint16_t id)
{
    for (uint32_t i = 0; i < call->header->num_attrs; i++)
        if (call->header->attrs[i].attr_id == id)
            return &call->header->attrs[i];
    return NULL;
}

uint64_t sm_number_in(const struct sm_call *call, uint16_t id)
{
    const struct ib_uverbs_attr *attribute = sm_attribute(call, id);
    uint32_t narrow;

    if (!attribute)
        return 0;
    if (attribute->len != sizeof(narrow))
        return attribute->data;
    memcpy(&narrow, &attribute->data, sizeof(narrow));
    return narrow;
}

size_t sm_in(const struct sm_call *call, uint16_t id, void *bytes, size_t size)
{
    const struct ib_uverbs_attr *attribute = sm_attribute(call, id);

    memset(bytes, 0, size);
    if (!attribute)
        return 0;
    size = sm_min(size, attribute->len);
    if (attribute->len <= sizeof(attribute->data))
        memcpy(bytes, &attribute->data, size);
    else if (sm_dma_fetch(&call->file->memory, attribute->data, bytes, size))
        return 0;
    return attribute->len;
}

size_t sm_out_room(const struct sm_call *call, uint16_t id)
{
    const struct ib_uverbs_attr *attribute = sm_attribute(call, id);

    return attribute ? attribute->len : 0;
}

void sm_out(const struct sm_call *call, uint16_t id, const void *bytes, size_t size)
{
    static uint8_t padded[UINT16_MAX];
    struct ib_uverbs_attr *attribute = sm_attribute(call, id);

    if (!attribute || !attribute->len)
        return;
    memset(padded, 0, attribute->len);
    memcpy(padded, bytes, sm_min(size, attribute->len));
    sm_dma_write(&call->file->memory, attribute->data, padded, attribute->len);
    attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
}

void sm_out_u32(const struct sm_call *call, uint16_t id, uint32_t value)
{
    sm_out(call, id, &value, sizeof(value));
}

void sm_out_handle(const struct sm_call *call, uint16_t id, const struct sm_object *object)
{
    struct ib_uverbs_attr *attribute = sm_attribute(call, id);

    if (attribute)
        attribute->data = object->handle;
}

void sm_out_fd(const struct sm_call *call, int fd, uint64_t address, size_t width)
{
    call->returned->fd[call->returned->count++] = fd;
    call->reply->address = address;
    call->reply->value = width;
}

void sm_out_fd_handle(const struct sm_call *call, int fd, const struct ib_uverbs_attr *attribute)
{
    size_t offset = (const char *)&attribute->data - (const char *)call->header;

    sm_out_fd(call, fd, call->request->address + offset, sizeof(attribute->data));
}

void *sm_object_in(const struct sm_call *call, uint16_t id, const struct sm_object_type *type)
{
    return sm_object_find(call->file, type, sm_number_in(call, id));
}

int sm_upcall(const struct sm_call *call, struct sm_upcall upcall)
{
    if (call->request->upcall.kind == upcall.kind)
        return call->request->upcall.error;
    call->reply->upcall = upcall;
    return SM_ON_UPCALL;
}

int sm_borrow_fd(const struct sm_call *call, int number, int *fd)
{
    const struct sm_upcall *last = &call->request->upcall;

    for (int i = 0; i < call->received->count; i++) {
        if (call->request->lent[i] == number) {
            *fd = call->received->fd[i];
            return 0;
        }
    }
    if (last->kind == SM_UPCALL_SEND_FD && (int)last->value == number)
        return last->error ? last->error : EMFILE;
    call->reply->upcall = (struct sm_upcall){.kind = SM_UPCALL_SEND_FD, .value = number};
    return SM_ON_UPCALL;
}

int sm_pin_region(const struct sm_call *call, uint64_t address, uint64_t length, bool write,
                  uint64_t *pinned)
{
    uint64_t page = getpagesize(), start = address & -page,
             end = (address + length + page - 1) & -page;
    struct sm_upcall upcall = {.kind = write ? SM_UPCALL_PIN_WRITE : SM_UPCALL_PIN_READ,
                               .address = start,
                               .length = end - start};
    int error;

    if (!length || address + length < address || end <= start)
        return EINVAL;
    *pinned = upcall.length;
    if (!call->file->unlimited_memlock)
        upcall.value = call->file->process->pinned + upcall.length;
    error = sm_upcall(call, upcall);
    if (error == ENOMEM)
        sm_explain(call->card, 0, "%llu pinned bytes would pass the locked-memory limit",
                   (unsigned long long)upcall.value);
    return error;
}

int sm_pin(const struct sm_call *call, uint64_t address, uint64_t length, bool write,
           uint64_t *pinned)
{
    if (call->card->profile.confidential)
        return sm_refuse_private(call->card, address);
    return sm_pin_region(call, address, length, write, pinned);
}

int sm_may_create(const struct sm_call *call)
{
    struct sm_faults *faults = &call->card->faults;

    if (!faults->fail_create || --faults->fail_create)
        return 0;
    call->card->counters[SM_FAILED_CREATES]++;
    return ENOMEM;
}

int sm_destroy(const struct sm_call *call, struct sm_object *object, uint32_t *events)
{
    if (!object)
        return EINVAL;
    if (object->users)
        return sm_explain(call->card, EBUSY, "%u objects still use this %s", object->users,
                          object->type->name);
    if (events)
        *events = sm_unlisten(&object->listener);
    sm_object_destroy(object);
    return 0;
}

int sm_destroy_queue(const struct sm_call *call, struct sm_object *queue, uint16_t events_id)
{
    uint32_t events = 0;
    int error = sm_destroy(call, queue, &events);

    sm_out_u32(call, events_id, events);
    return error;
}
