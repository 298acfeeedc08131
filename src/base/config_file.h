/* The file that WEFT_CONFIG_FILE names: NAME=value lines, as a shell would take them. */
#ifndef WEFT_BASE_CONFIG_FILE_H
#define WEFT_BASE_CONFIG_FILE_H

#include <stdint.h>

/* The name is in capitals. Both strings last for the call. A failure ends the reading. */
typedef int (*weft_config_line_t)(void *arg, uint32_t line, const char *name, const char *value);

/* Gives each line to `take`. */
int weft_config_file_read(const char *path, weft_config_line_t take, void *arg);

#endif
