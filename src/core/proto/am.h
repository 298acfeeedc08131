/* Active messages. One that fits a segment has the application's own id, and no header. */
#ifndef WEFT_CORE_AM_H
#define WEFT_CORE_AM_H

#include <stdint.h>

enum {
    WEFT_ID_AM_FIRST = 160, /* id (8), length (8), the first data of an eager message */
    WEFT_ID_AM_RTS,         /* id (8), an RTS; nothing follows it until its FIN */
};

/* An error unless the application may use the id. */
int weft_am_check_id(uint32_t id);

#endif
