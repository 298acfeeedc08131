/* What every call goes through, and those that only describe the driver and its GPUs. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { MAX_CALLS = 128 };

typedef struct tally {
    char call[48];
    int count;
    bool fails;
} tally_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tally_t tallies[MAX_CALLS];
static bool started;

static tally_t *tally_of(const char *call)
{
    unsigned place = 0;

    for (const char *at = call; *at; at++)
        place = (place * 31 + (unsigned char)*at) % MAX_CALLS;
    while (tallies[place].call[0] && strcmp(tallies[place].call, call) != 0)
        place = (place + 1) % MAX_CALLS;
    if (!tallies[place].call[0])
        snprintf(tallies[place].call, sizeof(tallies[place].call), "%s", call);
    return &tallies[place];
}

bool sc_is_to_fail(const char *call)
{
    tally_t *tally = tally_of(call);
    bool fails = tally->fails;

    tally->count++;
    tally->fails = false;
    return fails;
}

int sc_begin(const char *call, sc_need_t need)
{
    pthread_mutex_lock(&lock);
    if (sc_is_to_fail(call))
        return SC_UNKNOWN;
    if (need >= SC_STARTED && !started)
        return SC_NOT_INITIALIZED;
    if (need < SC_CONTEXT)
        return 0;
    if (!sc_current())
        return SC_INVALID_CONTEXT;
    return sc_current()->id ? sc_current()->error : SC_CONTEXT_IS_DESTROYED;
}

void sc_end(const int *result)
{
    (void)result;
    pthread_mutex_unlock(&lock);
}

bool sc_lacks(const char *variable)
{
    return getenv(variable);
}

int softcuda_count(const char *call)
{
    SC_CALL(SC_NOTHING);

    return tally_of(call)->count;
}

int softcuda_fail(const char *call)
{
    SC_CALL(SC_NOTHING);

    tally_of(call)->fails = true;
    return result;
}

int cuInit(unsigned flags)
{
    SC_CALL(SC_NOTHING);

    started |= !result && !flags;
    return flags ? SC_INVALID_VALUE : result;
}

int cuGetErrorString(int result, const char **text)
{
    *text = result == CU_OUT_OF_MEMORY     ? "the GPU's memory is full"
            : result == SC_ILLEGAL_ADDRESS ? "the GPU has touched an illegal address"
                                           : "the stand-in refuses the call";
    return 0;
}

int cuDriverGetVersion(int *version)
{
    *version = 12000;
    return 0;
}

int cuDeviceGetCount(int *count)
{
    SC_CALL(SC_STARTED);

    *count = SC_GPUS;
    return result;
}

int cuDeviceGetName(char *name, int size, int device)
{
    SC_CALL(SC_STARTED);

    snprintf(name, (size_t)size, "softcuda %d", device);
    return result;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    SC_CALL(SC_STARTED);

    if ((unsigned)device >= SC_GPUS)
        return SC_INVALID_DEVICE;
    if (attribute != CU_DEVICE_HAS_DMABUF && attribute != CU_DEVICE_HAS_IPC)
        return SC_INVALID_VALUE;
    *value = !sc_lacks(attribute == CU_DEVICE_HAS_IPC ? "SOFTCUDA_NO_IPC" : "SOFTCUDA_NO_DMABUF");
    return result;
}
