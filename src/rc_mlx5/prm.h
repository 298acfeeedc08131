/*
 * The fields of the firmware's commands, for rc_mlx5 and for softmlx5. Other people's programs
 * fill them in on the model, which checks this table against theirs.
 *
 * A command is big-endian 32-bit words, and its bits are counted from the top of the first. A field
 * is its first bit and its width. A name that ends in _AT is the offset in bytes of a nested part,
 * whose fields count from there.
 */
#ifndef WEFT_RC_MLX5_PRM_H
#define WEFT_RC_MLX5_PRM_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

#define PRM_FIELD(bit, width) ((bit) << 8 | (width))

enum prm_opcode {
    PRM_QUERY_HCA_CAP = 0x100,
    PRM_CREATE_CQ = 0x400,
    PRM_CREATE_QP = 0x500,
    PRM_RST2INIT_QP = 0x502,
    PRM_INIT2RTR_QP = 0x503,
    PRM_RTR2RTS_QP = 0x504,
    PRM_RTS2RTS_QP = 0x505,
    PRM_2ERR_QP = 0x507,
    PRM_2RST_QP = 0x50a,
    PRM_QUERY_QP = 0x50b,
    PRM_INIT2INIT_QP = 0x50e,
    PRM_CREATE_DCT = 0x710,
    PRM_QUERY_HCA_VPORT_CONTEXT = 0x762,
    PRM_QUERY_LAG = 0x842,
    PRM_CREATE_RMP = 0x90c,
    PRM_ALLOC_FLOW_COUNTER = 0x939,
    PRM_QUERY_FLOW_COUNTER = 0x93b,
};

enum prm_status {
    PRM_BAD_OPCODE = 0x2,
    PRM_BAD_PARAMETER = 0x3,
    PRM_BAD_RESOURCE = 0x5,
    PRM_OVER_LIMIT = 0x8,
    PRM_NO_RESOURCES = 0xf,
    PRM_BAD_QP_STATE = 0x10,
    PRM_BAD_INPUT_LENGTH = 0x50,
};

enum prm_event {
    PRM_EVENT_COMPLETION = 0x00,
    PRM_EVENT_ESTABLISHED = 0x02,
    PRM_EVENT_CQ_ERROR = 0x04,
    PRM_EVENT_QP_FATAL = 0x05,
    PRM_EVENT_BAD_REQUEST = 0x10,
    PRM_EVENT_BAD_ACCESS = 0x11,
    PRM_EVENT_SRQ_ERROR = 0x12,
    PRM_EVENT_LAST_WQE = 0x13,
    PRM_EVENT_SRQ_LIMIT = 0x14,
};

/* Every command and answer. */
enum {
    PRM_HEAD_BYTES = 16,
    PRM_QUEUE_BYTES = 272, /* of a command that holds a queue's context */
    PRM_OPCODE = PRM_FIELD(0x0, 16),
    PRM_MODIFIER = PRM_FIELD(0x30, 16),
    PRM_STATUS = PRM_FIELD(0x0, 8),
    PRM_SYNDROME = PRM_FIELD(0x20, 32),
    PRM_NUMBER = PRM_FIELD(0x48, 24), /* of a QP, CQ or RMP */
};

/* QUERY_HCA_CAP. Its modifier is twice the page, plus 1 for the values that are in force. */
enum {
    PRM_PAGE_GENERAL = 0x0,
    PRM_PAGE_ODP = 0x2,
    PRM_PAGE_ATOMIC = 0x3,
    PRM_PAGE_GENERAL_2 = 0x20,
    PRM_CAPS_AT = 16,
    PRM_CAPS_BYTES = PRM_CAPS_AT + 4096,

    PRM_CAP_HAS_GENERAL_2 = PRM_FIELD(0x20, 1),
    PRM_CAP_VHCA_ID = PRM_FIELD(0x30, 16),
    PRM_CAP_LOG_SRQ_SIZE = PRM_FIELD(0x80, 8),
    PRM_CAP_LOG_QP_SIZE = PRM_FIELD(0x88, 8),
    PRM_CAP_LOG_QPS = PRM_FIELD(0x9b, 5),
    PRM_CAP_ECE = PRM_FIELD(0xa3, 1),
    PRM_CAP_LOG_CQ_SIZE = PRM_FIELD(0xc8, 8),
    PRM_CAP_LOG_CQS = PRM_FIELD(0xdb, 5),
    PRM_CAP_LONG_TRANSLATIONS = PRM_FIELD(0x118, 1),
    PRM_CAP_LOG_DC_READS_OUT = PRM_FIELD(0x12a, 6),
    PRM_CAP_LOG_DC_READS_IN = PRM_FIELD(0x13a, 6),
    PRM_CAP_LOG_READS_OUT = PRM_FIELD(0x14a, 6),
    PRM_CAP_LOG_READS_IN = PRM_FIELD(0x15a, 6),
    PRM_CAP_ETHERNET = PRM_FIELD(0x1b6, 2),
    PRM_CAP_PORTS = PRM_FIELD(0x1b8, 8),
    PRM_CAP_LOG_MESSAGE = PRM_FIELD(0x1c3, 5),
    PRM_CAP_CQE_VERSION = PRM_FIELD(0x1fc, 4),
    PRM_CAP_SHORT_ADDRESSES = PRM_FIELD(0x200, 1),
    PRM_CAP_SCATTER_TO_CQE = PRM_FIELD(0x215, 1),
    PRM_CAP_DC = PRM_FIELD(0x21a, 1),
    PRM_CAP_ROCE = PRM_FIELD(0x21d, 1),
    PRM_CAP_ATOMICS = PRM_FIELD(0x21e, 1),
    PRM_CAP_IGNORE_OVERRUN = PRM_FIELD(0x220, 1),
    PRM_CAP_PAGING = PRM_FIELD(0x227, 1),
    PRM_CAP_XRC = PRM_FIELD(0x23c, 1),
    PRM_CAP_UD = PRM_FIELD(0x23d, 1),
    PRM_CAP_RC = PRM_FIELD(0x23f, 1),
    PRM_CAP_BLUEFLAME = PRM_FIELD(0x260, 1),
    PRM_CAP_LOG_BLUEFLAME = PRM_FIELD(0x26b, 5), /* both halves */
    PRM_CAP_DC_ON_BOND = PRM_FIELD(0x276, 2),
    PRM_CAP_AFFINITY = PRM_FIELD(0x278, 1),
    PRM_CAP_BOND_PORTS = PRM_FIELD(0x27c, 4),
    PRM_CAP_LOG_RMPS = PRM_FIELD(0x383, 5),

    PRM_CAP2_NO_RECORD = PRM_FIELD(0x2e1, 1), /* send_dbr_mode_no_dbr_ext */
    PRM_CAP2_LOG_NO_RECORD_QPS = PRM_FIELD(0x2e3, 5),

    /* The kernel serves a fault of the first scheme through the QP, and knows no DevX QP. */
    PRM_ODP_BY_QP_AT = 0,
    PRM_ODP_BY_MEMORY_AT = 64,
    PRM_ODP_RC = PRM_FIELD(0x80, 6), /* send, receive, write, read, atomic, shared receive */
    PRM_ODP_UD = PRM_FIELD(0xc0, 6),
    PRM_ODP_XRC = PRM_FIELD(0xe0, 6),
    PRM_ODP_DC = PRM_FIELD(0x100, 6),
    PRM_ODP_BY_MEMORY = PRM_FIELD(0x600, 1),

    PRM_ATOMIC_HOST_ORDER = PRM_FIELD(0x40, 2),
    PRM_ATOMIC_HAS_HOST_ORDER = PRM_FIELD(0x46, 1),
    PRM_ATOMIC_OPERATIONS = PRM_FIELD(0x90, 16),
    PRM_ATOMIC_SIZES = PRM_FIELD(0xb0, 16),
    PRM_ATOMIC_DC_SIZES = PRM_FIELD(0xd0, 16),
};

/* QUERY_HCA_VPORT_CONTEXT's answer. */
enum {
    PRM_VPORT_STATE = PRM_FIELD(0x198, 4),
    PRM_VPORT_GUID = PRM_FIELD(0x200, 64),
    PRM_VPORT_LID = PRM_FIELD(0x380, 16),
};

/* QUERY_LAG's answer. */
enum { PRM_LAG_STATE = PRM_FIELD(0x5d, 3) }; /* 0 without a bond */

/* CREATE_CQ. */
enum {
    PRM_CQ_UMEM_OFFSET = PRM_FIELD(0x280, 64),
    PRM_CQ_UMEM = PRM_FIELD(0x2c0, 32),
    PRM_CQC_AT = 16,
    PRM_CQC_ENTRY_SIZE = PRM_FIELD(0x8, 3), /* 0 for 64 bytes, 1 for 128 */
    PRM_CQC_COLLAPSED = PRM_FIELD(0xb, 1),
    PRM_CQC_IGNORE_OVERRUN = PRM_FIELD(0xe, 1),
    PRM_CQC_COMPRESSED = PRM_FIELD(0x11, 1),
    PRM_CQC_RECORD_UMEM = PRM_FIELD(0x20, 32),
    PRM_CQC_LOG_SIZE = PRM_FIELD(0x63, 5),
    PRM_CQC_UAR = PRM_FIELD(0x68, 24),
    PRM_CQC_EQ = PRM_FIELD(0xa0, 32),
    PRM_CQC_RECORD_OFFSET = PRM_FIELD(0x1c0, 64),
};

/* CREATE_RMP, which makes a shared receive queue. */
enum {
    PRM_RMP_STATE = PRM_FIELD(0x108, 4),
    PRM_RMP_READY = 1,
    PRM_RMP_NO_LINKS = PRM_FIELD(0x120, 1), /* entries lack their first segment */
    PRM_WQ_AT = 80,
    PRM_WQ_TYPE = PRM_FIELD(0x0, 4),
    PRM_WQ_LIST = 0,
    PRM_WQ_CYCLIC = 1,
    PRM_WQ_LIMIT = PRM_FIELD(0x30, 16),
    PRM_WQ_PD = PRM_FIELD(0x48, 24),
    PRM_WQ_RECORD_OFFSET = PRM_FIELD(0x80, 64),
    PRM_WQ_LOG_STRIDE = PRM_FIELD(0x10c, 4),
    PRM_WQ_LOG_SIZE = PRM_FIELD(0x11b, 5),
    PRM_WQ_RECORD_UMEM = PRM_FIELD(0x140, 32),
    PRM_WQ_UMEM = PRM_FIELD(0x160, 32),
    PRM_WQ_UMEM_OFFSET = PRM_FIELD(0x180, 64),
};

/* CREATE_QP, the commands that move a QP, and QUERY_QP's answer. */
enum {
    PRM_QP_OPTIONS = PRM_FIELD(0x80, 32), /* the optional fields that a move sets: */
    PRM_SETS_READ = 1 << 1,
    PRM_SETS_ATOMIC = 1 << 2,
    PRM_SETS_WRITE = 1 << 3,
    PRM_QP_ECE = PRM_FIELD(0xa0, 32), /* in CREATE_QP, any version asks what the card has */
    PRM_ECE_VERSION_1 = 1 << 28,
    PRM_QP_ECE_GRANTED = PRM_FIELD(0x60, 32), /* in the answer */
    PRM_QP_UMEM_OFFSET = PRM_FIELD(0x800, 64),
    PRM_QP_UMEM = PRM_FIELD(0x840, 32),

    PRM_QPC_AT = 24,
    PRM_QPC_STATE = PRM_FIELD(0x0, 4),    /* RESET, INIT, RTR, RTS, SQER, SQD, ERR */
    PRM_QPC_AFFINITY = PRM_FIELD(0x4, 4), /* its port of a bond, from 1 */
    PRM_QPC_SERVICE = PRM_FIELD(0x8, 8),
    PRM_SERVICE_RC = 0,
    PRM_SERVICE_UD = 2,
    PRM_SERVICE_XRC = 3,
    PRM_SERVICE_DCI = 5,
    PRM_QPC_MIGRATION = PRM_FIELD(0x13, 2),
    PRM_MIGRATED = 3,
    PRM_QPC_PD = PRM_FIELD(0x28, 24),
    PRM_QPC_MTU = PRM_FIELD(0x40, 3),
    PRM_QPC_LOG_MESSAGE = PRM_FIELD(0x43, 5),
    PRM_QPC_LOG_RQ_SIZE = PRM_FIELD(0x49, 4),
    PRM_QPC_LOG_RQ_STRIDE = PRM_FIELD(0x4d, 3), /* in units of 16 bytes */
    PRM_QPC_NO_SQ = PRM_FIELD(0x50, 1),
    PRM_QPC_LOG_SQ_SIZE = PRM_FIELD(0x51, 4),
    PRM_QPC_TIMESTAMPS = PRM_FIELD(0x58, 2),
    PRM_TIMESTAMPS_DEFAULT = 1,
    PRM_QPC_COUNTER_SET = PRM_FIELD(0x60, 8),
    PRM_QPC_UAR = PRM_FIELD(0x68, 24),
    PRM_QPC_NO_RECORD = PRM_FIELD(0x80, 2), /* send_dbr_mode */
    PRM_NO_RECORD_REGISTER = 0x600,         /* where in its UAR such a queue is rung */
    PRM_QPC_USER_INDEX = PRM_FIELD(0x88, 24),
    PRM_QPC_PEER = PRM_FIELD(0xa8, 24),
    PRM_QPC_LOG_ACK_INTERVAL = PRM_FIELD(0x380, 4),
    PRM_QPC_LOG_READS_OUT = PRM_FIELD(0x388, 3),
    PRM_QPC_RETRIES = PRM_FIELD(0x38d, 3),
    PRM_QPC_RNR_RETRIES = PRM_FIELD(0x390, 3),
    PRM_QPC_SEND_PSN = PRM_FIELD(0x3c8, 24),
    PRM_QPC_SEND_CQ = PRM_FIELD(0x3e8, 24),
    PRM_QPC_LOG_READS_IN = PRM_FIELD(0x488, 3),
    PRM_QPC_ATOMIC_MODE = PRM_FIELD(0x48c, 4),
    PRM_ATOMICS_UP_TO_8_BYTES = 3, /* the masked ones too */
    PRM_QPC_READ = PRM_FIELD(0x490, 1),
    PRM_QPC_WRITE = PRM_FIELD(0x491, 1),
    PRM_QPC_ATOMIC = PRM_FIELD(0x492, 1),
    PRM_QPC_RNR_TIMER = PRM_FIELD(0x4a3, 5),
    PRM_QPC_RECEIVE_PSN = PRM_FIELD(0x4a8, 24),
    PRM_QPC_RECEIVE_CQ = PRM_FIELD(0x4e8, 24),
    PRM_QPC_RECORD_OFFSET = PRM_FIELD(0x500, 64),
    PRM_QPC_RQ_TYPE = PRM_FIELD(0x565, 3),
    PRM_RQ_OWN = 0,
    PRM_RQ_SHARED = 1,
    PRM_RQ_NONE = 3,
    PRM_QPC_SRQ = PRM_FIELD(0x568, 24),
    PRM_QPC_SQ_EXECUTED = PRM_FIELD(0x5a0, 16),
    PRM_QPC_SQ_POSTED = PRM_FIELD(0x5b0, 16),
    PRM_QPC_SCATTER_REPLIES = PRM_FIELD(0x630, 8),
    PRM_QPC_SCATTER_REQUESTS = PRM_FIELD(0x638, 8), /* 1 for up to 32 bytes, 2 for 64 */
    PRM_QPC_RECORD_UMEM = PRM_FIELD(0x720, 32),

    PRM_PATH_AT = PRM_QPC_AT + 24,
    PRM_PATH_PKEY_INDEX = PRM_FIELD(0x10, 16),
    PRM_PATH_GRH = PRM_FIELD(0x28, 1),
    PRM_PATH_LID = PRM_FIELD(0x30, 16),
    PRM_PATH_ACK_TIMEOUT = PRM_FIELD(0x40, 5),
    PRM_PATH_GID_INDEX = PRM_FIELD(0x48, 8),
    PRM_PATH_HOP_LIMIT = PRM_FIELD(0x58, 8),
    PRM_PATH_TRAFFIC_CLASS = PRM_FIELD(0x64, 8),
    PRM_PATH_FLOW_LABEL = PRM_FIELD(0x6c, 20),
    PRM_PATH_GID_AT = 16,
    PRM_PATH_DSCP = PRM_FIELD(0x10a, 6),
    PRM_PATH_UDP_PORT = PRM_FIELD(0x110, 16),
    PRM_PATH_PRIORITY = PRM_FIELD(0x121, 3),
    PRM_PATH_SL = PRM_FIELD(0x124, 4),
    PRM_PATH_PORT = PRM_FIELD(0x128, 8),
    PRM_PATH_MAC_AT = 38,
};

/* CREATE_DCT. */
enum {
    PRM_DCT_BYTES = 128,
    PRM_DCTC_AT = 16,
    PRM_DCTC_USER_INDEX = PRM_FIELD(0x28, 24),
    PRM_DCTC_CQ = PRM_FIELD(0x48, 24),
    PRM_DCTC_COUNTER_SET = PRM_FIELD(0x60, 8),
    PRM_DCTC_ATOMIC_MODE = PRM_FIELD(0x68, 4),
    PRM_DCTC_READ = PRM_FIELD(0x6c, 1),
    PRM_DCTC_WRITE = PRM_FIELD(0x6d, 1),
    PRM_DCTC_ATOMIC = PRM_FIELD(0x6e, 1),
    PRM_DCTC_SCATTER_REQUESTS = PRM_FIELD(0x88, 8),
    PRM_DCTC_RNR_TIMER = PRM_FIELD(0x93, 5),
    PRM_DCTC_SRQ = PRM_FIELD(0xa8, 24),
    PRM_DCTC_PD = PRM_FIELD(0xc8, 24),
    PRM_DCTC_KEY = PRM_FIELD(0x100, 64),
    PRM_DCTC_MTU = PRM_FIELD(0x145, 3),
    PRM_DCTC_PORT = PRM_FIELD(0x148, 8),
    PRM_DCTC_PKEY_INDEX = PRM_FIELD(0x150, 16),
};

/* ALLOC_FLOW_COUNTER's answer; QUERY_FLOW_COUNTER and its answer. */
enum {
    PRM_COUNTER_MADE = PRM_FIELD(0x40, 32),
    PRM_COUNTER_BYTES = 32,
    PRM_COUNTER_CLEAR = PRM_FIELD(0xc0, 1),
    PRM_COUNTER_ID = PRM_FIELD(0xe0, 32),
    PRM_COUNTER_PACKETS = PRM_FIELD(0x80, 64),
    PRM_COUNTER_OCTETS = PRM_FIELD(0xc0, 64),
};

static inline uint32_t prm_word(const uint8_t *part, uint32_t bit)
{
    uint32_t word;

    memcpy(&word, part + bit / 32 * 4, sizeof(word));
    return be32toh(word);
}

static inline void prm_set_word(uint8_t *part, uint32_t bit, uint32_t word)
{
    word = htobe32(word);
    memcpy(part + bit / 32 * 4, &word, sizeof(word));
}

static inline uint64_t prm_get(const uint8_t *part, uint32_t field)
{
    uint32_t bit = field >> 8, width = field & 0xff;

    if (width == 64)
        return (uint64_t)prm_word(part, bit) << 32 | prm_word(part, bit + 32);
    return prm_word(part, bit) << bit % 32 >> (32 - width);
}

static inline void prm_set(uint8_t *part, uint32_t field, uint64_t value)
{
    uint32_t bit = field >> 8, width = field & 0xff, shift, mask;

    if (width == 64) {
        prm_set_word(part, bit, (uint32_t)(value >> 32));
        prm_set_word(part, bit + 32, (uint32_t)value);
        return;
    }
    shift = 32 - bit % 32 - width;
    mask = UINT32_MAX >> (32 - width) << shift;
    prm_set_word(part, bit, (prm_word(part, bit) & ~mask) | ((uint32_t)value << shift & mask));
}

#endif
