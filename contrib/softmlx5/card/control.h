/* What a test can do to a card from outside: inject faults, and read its counters. */
#ifndef SM_CONTROL_H
#define SM_CONTROL_H

#include "card/card.h"

#include <stdio.h>

/* Applies a fault to those of the cards that it fits. On failure, says why to `complaint`. */
bool sm_inject(struct sm_card *cards, uint32_t count, const char *fault, FILE *complaint);
/* Prints the sums over the cards, as key=value lines. */
void sm_print_counters(struct sm_card *cards, uint32_t count, FILE *out);

#endif
