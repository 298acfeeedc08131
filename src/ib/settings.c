/* The settings of every transport and capture on an RDMA card. */
#include "ib/ib.h"

/* clang-format off */
const weft_tl_setting_t weft_ib_settings[] = {
    {"WEFT_IB_GID_INDEX", "auto", {WEFT_VALUE_COUNT, "0", "255", "auto"},
     "The GID of RDMA ports; auto prefers RoCE v2 IPv4, global IPv6, link-local, RoCE v1"},
    {"WEFT_IB_PKEY", "auto", {WEFT_VALUE_COUNT, "1", "0xffff", "auto"},
     "The InfiniBand partition, by its key; auto prefers one of which the port is a full member"},
    {"WEFT_IB_PKEY_INDEX", "auto", {WEFT_VALUE_COUNT, "0", "65535", "auto"},
     "The InfiniBand partition, by its index in the port's table"},
    {"WEFT_IB_SL", "0", {WEFT_VALUE_COUNT, "0", "15", NULL},
     "The service level of RDMA traffic"},
    {"WEFT_IB_TRAFFIC_CLASS", "auto", {WEFT_VALUE_COUNT, "0", "255", "auto"},
     "The traffic class (DSCP times 4, plus ECN); on RoCE v2, auto is the port's own or 106"},
    {"WEFT_IB_RELAXED_ORDERING", "on", {WEFT_VALUE_SWITCH, NULL, NULL, NULL},
     "Whether to ask that a card's writes to registered regions may pass each other on the bus"},
    {0},
};
/* clang-format on */
