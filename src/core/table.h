/* The table of protocols. */
#ifndef WEFT_CORE_TABLE_H
#define WEFT_CORE_TABLE_H

#include "core/ep/protocol.h"

/* NULL, with the last error set, if two rows claim one id. */
const weft_protocol_table_t *weft_protocols(void);

#endif
