/* Keeps the RDMA targets, whose input becomes addresses and keys, away from real cards. */
#ifndef WEFT_TEST_FUZZ_MODEL_H
#define WEFT_TEST_FUZZ_MODEL_H

#include <infiniband/verbs.h>

/* Ends the process unless softmlx5 has launched it. */
void model_require(void);

/* The same, unless this is a context of a modelled card. */
void model_require_card(const struct ibv_context *verbs);

#endif
