/* Streams and events. Work waits in its stream for as long as it may. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { PATIENCE = 3 }; /* the query that finds an event complete */

typedef struct stream {
    weft_list_t node, work;
    sc_context_t *context;
    unsigned long long context_id;
    uint64_t queued, done;
} stream_t;

typedef struct work {
    weft_list_t node;
    cu_address_t to, from; /* a fill has no `from` */
    size_t length;
    unsigned char value;
    const void *function; /* of a kernel, whose parameter is `from` */
    unsigned blocks, threads;
} work_t;

typedef struct event {
    weft_list_t node;
    stream_t *stream;
    uint64_t place;
    int queries;
} event_t;

/* Shortens `*length` to one piece of memory. NULL if what was there has gone. */
static uint8_t *bytes_at(cu_address_t address, size_t *length, bool pageable)
{
    const sc_memory_t *memory = sc_find(address);

    if (!memory)
        return pageable ? (uint8_t *)(uintptr_t)address : NULL;
    if (*length > memory->base + memory->size - address)
        *length = memory->base + memory->size - address;
    return memory->bytes + (address - memory->base);
}

static int carry_out(work_t work, const sc_context_t *context, bool pageable)
{
    if (!pageable && sc_is_to_fail("copy"))
        return SC_ILLEGAL_ADDRESS;
    if (work.function)
        return sc_run(work.function, context, work.blocks, work.threads, work.from);
    for (size_t done = 0, length; (length = work.length - done); done += length) {
        uint8_t *to = bytes_at(work.to + done, &length, pageable);
        const uint8_t *from = work.from ? bytes_at(work.from + done, &length, pageable) : to;

        if (!to || !from)
            return SC_ILLEGAL_ADDRESS;
        if (work.from)
            memmove(to, from, length);
        else
            memset(to, work.value, length);
    }
    return 0;
}

static int run_until(stream_t *stream, uint64_t place)
{
    for (; stream->done < place; stream->done++) {
        work_t *work = weft_container_of(weft_list_pop(&stream->work), work_t, node);

        if (!stream->context->error)
            stream->context->error = carry_out(*work, stream->context, false);
        free(work);
    }
    return stream->context->error;
}

int sc_finish(sc_context_t *context)
{
    weft_list_each (node, &context->streams) {
        stream_t *stream = weft_container_of(node, stream_t, node);

        run_until(stream, stream->queued);
    }
    return context->error;
}

/* Only a stream of the current context will do, and never the default one. */
static int check(int result, const stream_t *stream)
{
    return result || (stream && stream->context_id == sc_current()->id) ? result
                                                                        : SC_INVALID_HANDLE;
}

static int enqueue(stream_t *stream, work_t work)
{
    work_t *kept = malloc(sizeof(*kept));

    if (!kept)
        return CU_OUT_OF_MEMORY;
    *kept = work;
    weft_list_append(&stream->work, &kept->node);
    stream->queued++;
    return 0;
}

/* ---- Work ---- */

int cuMemcpyAsync(cu_address_t to, cu_address_t from, size_t length, void *handle)
{
    SC_CALL(SC_CONTEXT);
    const work_t work = {.to = to, .from = from, .length = length};
    stream_t *stream = handle;

    result = check(result, stream);
    if (result || !sc_is_whole(to, length) || !sc_is_whole(from, length))
        return result ? result : SC_INVALID_VALUE;
    if (sc_find(to) && sc_find(from))
        return enqueue(stream, work);
    /* The driver is done with pageable memory when it returns. */
    result = run_until(stream, stream->queued);
    return result ? result : carry_out(work, stream->context, true);
}

int cuMemcpy(cu_address_t to, cu_address_t from, size_t length)
{
    SC_CALL(SC_CONTEXT);

    if (result || !sc_is_whole(to, length) || !sc_is_whole(from, length))
        return result ? result : SC_INVALID_VALUE;
    return carry_out((work_t){.to = to, .from = from, .length = length}, sc_current(), true);
}

int cuMemsetD8Async(cu_address_t to, unsigned char value, size_t length, void *stream)
{
    SC_CALL(SC_CONTEXT);

    result = check(result, stream);
    if (result || !sc_find(to) || !sc_is_whole(to, length))
        return result ? result : SC_INVALID_VALUE;
    return enqueue(stream, (work_t){.to = to, .length = length, .value = value});
}

int cuLaunchKernel(void *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                   void *stream, void **parameters, void **extra)
{
    SC_CALL(SC_CONTEXT);
    work_t work = {.function = function, .blocks = blocks, .threads = threads};

    result = check(result, stream);
    if (result || !function || !blocks || threads - 1 >= 1024 || !parameters)
        return result ? result : SC_INVALID_VALUE;
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || shared || extra)
        return SC_NOT_SUPPORTED;
    memcpy(&work.from, parameters[0], sizeof(work.from));
    return enqueue(stream, work);
}

/* ---- Streams ---- */

int cuStreamCreate(void **handle, unsigned flags)
{
    SC_CALL(SC_CONTEXT);
    stream_t *stream = result ? NULL : calloc(1, sizeof(*stream));

    (void)flags;
    if (!stream)
        return result ? result : CU_OUT_OF_MEMORY;
    stream->context = sc_current();
    stream->context_id = stream->context->id;
    weft_list_init(&stream->work);
    weft_list_append(&stream->context->streams, &stream->node);
    *handle = stream;
    return 0;
}

int cuStreamSynchronize(void *stream)
{
    SC_CALL(SC_CONTEXT);

    result = check(result, stream);
    return result ? result : run_until(stream, ((stream_t *)stream)->queued);
}

int cuStreamDestroy_v2(void *handle)
{
    SC_CALL(SC_CONTEXT);
    stream_t *stream = handle;

    result = check(result, stream);
    if (result)
        return result;
    run_until(stream, stream->queued);
    weft_list_remove(&stream->node);
    free(stream);
    return 0;
}

/* ---- Events ---- */

/* It keeps those of a ruined context, which cannot be destroyed, from counting as leaks. */
static weft_list_t events = {&events, &events};

int cuEventCreate(void **handle, unsigned flags)
{
    SC_CALL(SC_CONTEXT);
    event_t *event = result ? NULL : calloc(1, sizeof(*event));

    (void)flags;
    if (!event)
        return result ? result : CU_OUT_OF_MEMORY;
    weft_list_append(&events, &event->node);
    *handle = event;
    return 0;
}

int cuEventRecord(void *event, void *stream)
{
    SC_CALL(SC_CONTEXT);

    result = check(result, stream);
    if (!result)
        *(event_t *)event =
            (event_t){((event_t *)event)->node, stream, ((stream_t *)stream)->queued, 0};
    return result;
}

int cuEventSynchronize(void *handle)
{
    SC_CALL(SC_CONTEXT);
    const event_t *event = handle;

    return result || !event->stream ? result : run_until(event->stream, event->place);
}

int cuEventQuery(void *handle)
{
    SC_CALL(SC_CONTEXT);
    event_t *event = handle;

    if (result || !event->stream)
        return result;
    if (event->stream->done < event->place && ++event->queries < PATIENCE)
        return CU_NOT_READY;
    return run_until(event->stream, event->place);
}

int cuEventDestroy_v2(void *event)
{
    SC_CALL(SC_CONTEXT);

    if (!result) {
        weft_list_remove(&((event_t *)event)->node);
        free(event);
    }
    return result;
}
