/* Tells the user of an MPI process that had this library, and did not use it. */
#include "ucp/bypass.h"

#include <dlfcn.h>
#include <stdbool.h>

#include <weft/tl/log.h>

static bool used;

void ucx_note_use(void)
{
    __atomic_store_n(&used, true, __ATOMIC_RELAXED);
}

/* MPI_Finalized() may be called at any time, and has one signature in every MPI. */
static __attribute__((destructor)) void check_use(void)
{
    int (*ask)(int *flag);
    int finalized = 0;

    if (__atomic_load_n(&used, __ATOMIC_RELAXED))
        return;
    ask = (int (*)(int *))dlsym(RTLD_DEFAULT, "PMPI_Finalized");
    if (ask && ask(&finalized) == 0 && finalized)
        weft_log(WEFT_LOG_ERROR, "this process's MPI did not run on Weft, as it lacks UCX or was "
                                 "told to take another path: start the job with weft-mpirun");
}
