/* Contexts, and each thread's stack of them. */
#include <stdlib.h>

#include "model.h"

enum { MAX_DEPTH = 16 };

static __thread sc_context_t *stack[MAX_DEPTH];
static __thread int depth, capture_mode;
static sc_context_t primaries[SC_GPUS];
static weft_list_t made = {&made, &made};

sc_context_t *sc_current(void)
{
    return depth ? stack[depth - 1] : NULL;
}

static void start(sc_context_t *context, int device)
{
    static unsigned long long ids;

    context->id = ++ids;
    context->device = device;
    context->error = 0;
    if (!context->streams.next)
        weft_list_init(&context->streams);
}

static void destroy(sc_context_t *context)
{
    sc_finish(context);
    weft_list_each (node, &sc_memories)
        if (sc_memory_at(node)->context == context)
            sc_remove(sc_memory_at(node));
    context->id = 0;
}

static int push(sc_context_t *context)
{
    if (!context || depth == MAX_DEPTH)
        return SC_INVALID_VALUE;
    if (!context->id)
        return SC_CONTEXT_IS_DESTROYED;
    stack[depth++] = context;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    SC_CALL(SC_STARTED);

    if (result || (unsigned)device >= SC_GPUS)
        return result ? result : SC_INVALID_DEVICE;
    if (!primaries[device].retains++)
        start(&primaries[device], device);
    *context = &primaries[device];
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    SC_CALL(SC_STARTED);

    if (result || (unsigned)device >= SC_GPUS || !primaries[device].retains)
        return result ? result : SC_INVALID_CONTEXT;
    if (!--primaries[device].retains)
        destroy(&primaries[device]);
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    SC_CALL(SC_STARTED);

    if (result || (unsigned)device >= SC_GPUS)
        return result ? result : SC_INVALID_DEVICE;
    *flags = 0;
    *active = primaries[device].retains != 0;
    return 0;
}

int cuCtxCreate_v2(void **context, unsigned flags, int device)
{
    SC_CALL(SC_STARTED);
    sc_context_t *fresh;

    if (result || flags || (unsigned)device >= SC_GPUS)
        return result ? result : SC_INVALID_DEVICE;
    *context = fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return CU_OUT_OF_MEMORY;
    weft_list_append(&made, &fresh->node);
    start(fresh, device);
    return push(fresh);
}

int cuCtxDestroy_v2(void *context)
{
    SC_CALL(SC_STARTED);

    if (result || !((sc_context_t *)context)->id)
        return result ? result : SC_CONTEXT_IS_DESTROYED;
    depth -= sc_current() == context;
    destroy(context);
    return 0;
}

int cuCtxGetId(void *context, unsigned long long *id)
{
    SC_CALL(SC_STARTED);
    const sc_context_t *named = context ? context : sc_current();

    if (result || !named)
        return result ? result : SC_INVALID_CONTEXT;
    *id = named->id;
    return *id ? 0 : SC_CONTEXT_IS_DESTROYED;
}

int cuCtxGetCurrent(void **context)
{
    SC_CALL(SC_STARTED);

    *context = sc_current();
    return result;
}

int cuCtxSetCurrent(void *context)
{
    SC_CALL(SC_STARTED);

    depth -= !result && depth;
    return result || !context ? result : push(context);
}

int cuCtxPushCurrent_v2(void *context)
{
    SC_CALL(SC_STARTED);

    return result ? result : push(context);
}

int cuCtxPopCurrent_v2(void **context)
{
    SC_CALL(SC_STARTED);

    if (result || !depth)
        return result ? result : SC_INVALID_CONTEXT;
    *context = stack[--depth];
    return 0;
}

int cuCtxSynchronize(void)
{
    SC_CALL(SC_CONTEXT);

    return result ? result : sc_finish(sc_current());
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    int before = capture_mode;

    capture_mode = *mode;
    *mode = before;
    return 0;
}
