/* Counts what would cross the bus between one process and its cards. */
#ifndef SM_BUS_H
#define SM_BUS_H

#include <stdint.h>

struct sm_bus {
    uint64_t doorbells, blueflame_writes; /* the first leaves out the second */
    uint64_t entries, receives, completions;
    uint64_t bytes_read, bytes_written;
    uint64_t blueflame_bytes; /* of those read, which the card had no need to fetch */
};

#endif
