/*
 * Rewrites the values of UCX's variables as those of Weft's settings. Each function prints the new
 * value, or nothing for Weft's default. What it does not understand it passes on, for Weft to
 * refuse.
 */
#ifndef WEFT_UCP_VALUES_H
#define WEFT_UCP_VALUES_H

#include <stdio.h>

void ucx_value_same(const char *value, FILE *out);
void ucx_value_transports(const char *value, FILE *out);
void ucx_value_devices(const char *value, FILE *out);
void ucx_value_level(const char *value, FILE *out);
void ucx_value_threshold(const char *value, FILE *out);
void ucx_value_limit(const char *value, FILE *out);
void ucx_value_time(const char *value, FILE *out);
void ucx_value_switch(const char *value, FILE *out);
void ucx_value_ports(const char *value, FILE *out);

#endif
