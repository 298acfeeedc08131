/* Takes dma-bufs for regions, UMEMs and the rings of verbs queues. A memfd stands for one. */
#include "kernel/verbs.h"

#include <fcntl.h>
#include <sys/stat.h>

/* The kernel's struct ib_uverbs_buffer_desc, which older headers lack. */
struct buffer {
    uint32_t type; /* 0 for a dma-buf */
    int32_t fd;
    uint32_t flags, optional_flags;
    uint64_t offset, length;
};

static void faulted(struct sm_memory *memory, uint64_t offset)
{
    sm_misuse(memory->context, "a dma-buf refuses access at offset %llu",
              (unsigned long long)offset);
}

int sm_dmabuf(const struct sm_call *call, int number, uint64_t offset, uint64_t length,
              struct sm_memory *memory)
{
    struct stat file;
    int fd = -1, error = sm_borrow_fd(call, number, &fd);

    if (error)
        return error;
    /* Only a memfd answers this. */
    if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &file))
        return sm_explain(call->card, EINVAL, "the model takes only a memfd as a dma-buf");
    if (!length || length > (uint64_t)file.st_size || offset > file.st_size - length)
        return sm_explain(call->card, EINVAL, "the range is not inside the dma-buf");
    *memory = (struct sm_memory){.fd = fd,
                                 .use_fd = true,
                                 .bus = call->file->memory.bus,
                                 .fault = faulted,
                                 .context = call->card};
    return 0;
}

static int take(const struct sm_call *call, uint16_t id, uint64_t length, struct sm_memory *memory,
                uint64_t *offset)
{
    struct buffer buffer;

    if (sm_in(call, id, &buffer, sizeof(buffer)) < sizeof(buffer) || buffer.type || buffer.flags ||
        buffer.length < length)
        return EINVAL;
    *offset = buffer.offset;
    return sm_dmabuf(call, buffer.fd, buffer.offset, buffer.length, memory);
}

int sm_place_rings(const struct sm_call *call, struct sm_object *object, struct sm_rings *rings)
{
    int error = 0;

    rings->memory = rings->record_memory = &call->file->memory;
    if (sm_attribute(call, rings->record_id)) {
        rings->record_memory = &object->dmabufs[1];
        error = take(call, rings->record_id, SM_RECORD_SIZE, rings->record_memory, &rings->record);
    } else if (call->card->profile.confidential) {
        error = sm_refuse_private(call->card, rings->record);
    }
    if (error || !rings->length)
        return error;
    if (!sm_attribute(call, rings->id))
        return sm_pin(call, rings->start, rings->length, rings->write, &object->pinned);
    rings->memory = &object->dmabufs[0];
    return take(call, rings->id, rings->length, rings->memory, &rings->start);
}
