/* The causes of refusals. */
#include "core/ep/refusal.h"

#include <errno.h>

#include <weft/tl/log.h>

/* A refusal is its place here, plus 1. The first stands for any other cause. */
static const struct {
    int status;
    const char *what;
} causes[] = {
    {-EIO, "the peer refuses an atomic that its card could not do"},
    {-ENOKEY, "the peer refuses a key that is bad, or whose region has been released"},
    {-ERANGE, "the peer refuses an address outside its region"},
    {-EACCES, "the peer refuses an operation that its region does not allow"},
    {-EINVAL, "the peer refuses an atomic that is malformed or misaligned"},
    {-ECONNABORTED,
     "a path has failed under an operation that cannot be repeated, so it may or may "
     "not have taken effect; the endpoint goes on"},
    {-ENODEV, "the peer cannot copy its region's GPU memory: see its log"},
    {-EXDEV, "the peer cannot map this process's GPU memory: see its log at the level debug"},
};

enum { CAUSES = sizeof(causes) / sizeof(causes[0]) };

uint8_t weft_refusal_for(int status)
{
    uint8_t refusal = CAUSES;

    while (refusal > 1 && causes[refusal - 1].status != status)
        refusal--;
    return refusal;
}

int weft_refusal_take(uint8_t *refusal)
{
    unsigned place = *refusal <= CAUSES ? *refusal : 1;

    *refusal = 0;
    return place ? weft_fail(causes[place - 1].status, "%s", causes[place - 1].what) : 0;
}
