/* Why an owner has refused a put, get or atomic, as one byte on the wire. 0 means that it has not.
 */
#ifndef WEFT_CORE_REFUSAL_H
#define WEFT_CORE_REFUSAL_H

#include <stdint.h>

uint8_t weft_refusal_for(int status);

/* Of the requests that await no reply, only the first that is refused is reported. */
static inline void weft_refusal_keep(uint8_t *first, uint8_t refusal)
{
    *first = *first ? *first : refusal;
}

/* Clears a refusal, and returns its status with weft_last_error() set; or 0. */
int weft_refusal_take(uint8_t *refusal);

#endif
