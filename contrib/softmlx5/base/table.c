/* Numbers objects so that the low bits of a number are its slot. */
#include "base/table.h"
#include "base/util.h"

/* Numbers that differ in their low bits still do with one bit more, so nothing collides. */
static void grow(struct sm_table *table)
{
    uint32_t size = table->size ? 2 * table->size : 16;
    struct sm_slot *slots = sm_alloc(size * sizeof(*slots));

    for (uint32_t i = 0; i < table->size; i++)
        if (table->slots[i].item)
            slots[table->slots[i].number & (size - 1)] = table->slots[i];
    free(table->slots);
    table->slots = slots;
    table->size = size;
}

uint32_t sm_table_add(struct sm_table *table, void *item)
{
    if (table->used >= (table->last - table->first) / 2)
        return 0;
    if (table->used >= table->size / 2)
        grow(table);
    for (;; table->next++) {
        struct sm_slot *slot;

        if (table->next < table->first || table->next > table->last)
            table->next = table->first;
        slot = &table->slots[table->next & (table->size - 1)];
        if (!slot->item) {
            *slot = (struct sm_slot){table->next, item};
            table->used++;
            return table->next++;
        }
    }
}

void sm_table_remove(struct sm_table *table, uint32_t number)
{
    if (!sm_table_find(table, number))
        return;
    table->slots[number & (table->size - 1)].item = NULL;
    table->used--;
}
