/* A host: the cards of one softmlx5 command, and the sysfs tree that shows them. */
#ifndef SM_HOST_H
#define SM_HOST_H

#include "card/card.h"

struct sm_host {
    struct sm_list link;
    uint32_t id;
    char root[16]; /* in the fabric's folder */
    int launcher;  /* the connection that takes its reports */
    bool portable, unlimited_memlock;
    struct sm_console console;
    uint32_t card_count;
    struct sm_card cards[SM_MAX_CARDS];
};

/* Returns NULL with errno set. */
struct sm_host *sm_host_create(const struct sm_profile *profile, int launcher);
/* Its files must have been closed. */
void sm_host_destroy(struct sm_host *host);
struct sm_host *sm_host_find(uint32_t id);

/* These return false with errno set. */
bool sm_sysfs_create(const struct sm_host *host);
bool sm_sysfs_update(const struct sm_host *host);

#endif
