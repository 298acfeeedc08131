/* Fuzzes the settings file, and through it every setting's value. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "pair.h"

FUZZ_TARGET(settings)
{
    static pair_t pair; /* it mutes the log */
    int fd = memfd_create("weft.conf", MFD_CLOEXEC);
    char file[64];
    /* The input chooses no file to load or to make. */
    const char *settings[] = {file, "WEFT_MODULE_PATH=", "WEFT_XRC_FILE=", NULL};
    weft_context_t *context;

    pair_open(&pair, "WEFT_TLS=self");
    snprintf(file, sizeof(file), "WEFT_CONFIG_FILE=/proc/self/fd/%d", fd);
    FUZZ_CHECK(write(fd, data, size) == (ssize_t)size);
    if (weft_open(&(weft_params_t){sizeof(weft_params_t), settings}, &context) == 0)
        weft_close(context);
    else
        FUZZ_CHECK(*weft_last_error());
    close(fd);
}
