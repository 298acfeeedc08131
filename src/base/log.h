/* What only the library itself needs of the log. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <weft/tl/log.h>

/* Sets what reaches stderr, for the whole process. */
void weft_log_set_level(weft_log_level_t level);

/* For the child of a fork(), in which the thread that held the log's lock does not exist. */
void weft_log_after_fork(void);

#endif
