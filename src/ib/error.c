/* Words for a call of libibverbs that has failed. */
#include <errno.h>
#include <sys/resource.h>

#include "ib/ib.h"

int weft_ib_set_error(const weft_ib_card_t *card, const char *what)
{
    int status = weft_fail_errno(what);
    struct rlimit limit;

    if (status == -ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return weft_fail(status,
                         "%s: cannot %s: the locked-memory limit is %g MiB (raise ulimit -l)",
                         card->name, what, (double)limit.rlim_cur / (1 << 20));
    /* The kernel takes some commands only under the credentials that opened the device. */
    return weft_fail(status, "%s: %s%s", card->name, weft_last_error(),
                     status == -EACCES && card->verbs
                         ? " (change user, groups or capabilities before weft_open, not after)"
                         : "");
}
