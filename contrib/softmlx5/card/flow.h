/* Flow rules, which say where a port's Ethernet frames go. */
#ifndef SM_FLOW_H
#define SM_FLOW_H

#include "card/headers.h"

struct sm_flow_count {
    uint64_t packets, bytes;
};

struct sm_flow {
    /* Set by the creator. */
    struct sm_qp *qp;
    struct sm_headers value, mask;
    uint16_t priority; /* the lowest wins */
    bool drops;
    struct sm_flow_count *count; /* or NULL */

    struct sm_list link;
};

void sm_flow_add(struct sm_flow *flow);
void sm_flow_remove(struct sm_flow *flow);

#endif
