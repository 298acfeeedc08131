/* Gives numbers to objects, and reuses a number only after the whole range has gone round. */
#ifndef SM_TABLE_H
#define SM_TABLE_H

#include <stddef.h>
#include <stdint.h>

struct sm_slot {
    uint32_t number;
    void *item;
};

/* Set `first` (at least 1) and `last`, and zero the rest. */
struct sm_table {
    uint32_t first, last;
    uint32_t next, used, size;
    struct sm_slot *slots;
};

/* Returns 0 when half of the range is in use. */
uint32_t sm_table_add(struct sm_table *table, void *item);
void sm_table_remove(struct sm_table *table, uint32_t number);

static inline void *sm_table_find(const struct sm_table *table, uint64_t number)
{
    const struct sm_slot *slot = table->size ? &table->slots[number & (table->size - 1)] : NULL;

    return slot && slot->number == number ? slot->item : NULL;
}

#endif
