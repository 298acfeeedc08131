/* The settings that the RDMA transports share. */
#include "rc/rc.h"

/* clang-format off */
const weft_tl_setting_t weft_rc_settings[] = {
    {"WEFT_RC_RX_BUFFERS", "auto", {WEFT_VALUE_POWER_OF_TWO, "16", "16k", "auto"},
     "A worker's shared receive buffers; auto fits the locked-memory limit"},
    {"WEFT_RC_TX_BUFFERS", "auto", {WEFT_VALUE_POWER_OF_TWO, "8", "16k", "auto"},
     "A worker's buffers for copied sends; auto fits the locked-memory limit"},
    {"WEFT_RC_TX_DEPTH", "64", {WEFT_VALUE_POWER_OF_TWO, "16", "4k", NULL},
     "The sends that one queue pair may have in flight"},
    {"WEFT_RC_WINDOW", "auto", {WEFT_VALUE_POWER_OF_TWO, "4", "16k", "auto"},
     "The segments that a peer may send before it needs a grant; auto follows the buffers"},
    {"WEFT_RC_BUDGET", "auto", {WEFT_VALUE_COUNT, "0", "1m", "auto"},
     "The RC connections of a worker, past which it uses DC; auto is up to 256"},
    {"WEFT_RC_ACK_TIMEOUT", "1s", {WEFT_VALUE_TIME, "1ms", "1h", NULL},
     "How long the card waits for an acknowledgement before each of its 6 retries"},
    {0},
};
/* clang-format on */
