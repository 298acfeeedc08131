/* The cards' free-running clock, and the page that tells applications how to read it. */
#ifndef SM_CLOCK_H
#define SM_CLOCK_H

#include <stdint.h>

/* Not a count of nanoseconds, so that code which forgets to convert is found out. */
enum { SM_CLOCK_KHZ = 156250 };

uint64_t sm_clock_cycles(void);
/* Returns a new descriptor of the page, or -1 with errno set. */
int sm_clock_page(void);

#endif
