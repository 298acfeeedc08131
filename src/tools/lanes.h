/* The part of weft-info that lists the lanes. */
#ifndef WEFT_TOOLS_LANES_H
#define WEFT_TOOLS_LANES_H

#include <stdbool.h>

#include <weft/weft.h>

/* Prints the lanes that a transport's entry would give an endpoint to a host like this one. */
void lanes_print(weft_context_t *context, const weft_transport_info_t *info, bool json);

#endif
