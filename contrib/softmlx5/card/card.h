/* One modelled card: its identity, port, counters, injected faults and events. */
#ifndef SM_CARD_H
#define SM_CARD_H

#include "base/channel.h"
#include "base/list.h"
#include "base/protocol.h"

#include <infiniband/verbs.h>

/* The limits of a ConnectX-5. */
enum {
    SM_PORT = 1,
    SM_GID_TABLE_SIZE = 16,
    SM_MAX_QUEUE = 32768,
    SM_MAX_CQ = 1 << 22,
    SM_MAX_SEND_WQE = 1024,
    SM_MAX_RECEIVE_WQE = 512,
    SM_MAX_SGE = 30,
    SM_MAX_READS = 16,
    SM_COMPLETION_VECTORS = 8,
    SM_MAX_OBJECTS = 1 << 18,
    SM_24_BITS = 0xffffff,
    SM_BOND_PORTS = 2,
    SM_COUNTER_SET = 5,          /* the one that the kernel reads for the port's hw_counters */
    SM_ECE_OPTIONS = 0x20000003, /* a version in the top four bits, and two algorithms */
    SM_USUAL_TRAFFIC_CLASS = 106,
    SM_FULL_MEMBER = 0x8000,
    SM_COUNTED_PACKET = 64, /* the bytes of each that the fault count-packets makes up */
};

enum sm_counter {
    /* What is alive now. */
    SM_CONTEXTS,
    SM_PDS,
    SM_MRS,
    SM_CQS,
    SM_QPS,
    SM_SRQS,
    SM_AHS,
    SM_XRCDS,
    SM_UARS,
    SM_FLOWS,
    SM_UMEMS,
    SM_DEVX_OBJECTS,
    SM_NO_DBR_QPS,
    SM_PINNED_BYTES,
    SM_SRQ_POSTED,
    /* What has happened so far. */
    SM_BLUEFLAME_DOORBELLS,
    SM_PLAIN_DOORBELLS,
    SM_NO_DBR_DOORBELLS,
    SM_SENDS,
    SM_DATAGRAMS,
    SM_FRAMES,
    SM_RDMA_WRITES,
    SM_RDMA_READS,
    SM_ATOMICS,
    SM_NOPS,
    SM_FENCES,
    SM_BYTES,
    SM_LOSSY_REQUESTS,
    SM_UNCOUNTED_REQUESTS,
    SM_SECOND_PORT_REQUESTS,
    SM_ECE_REQUESTS,
    SM_DC_REQUESTS,
    SM_RECEIVES,
    SM_COMPLETIONS,
    SM_ERROR_COMPLETIONS,
    SM_SCATTERED_TO_CQE,
    SM_CQ_EVENTS,
    SM_FILLERS,
    SM_RNR_WAITS,
    SM_RETRIES,
    SM_DROPPED_DATAGRAMS,
    SM_DROPPED_FRAMES,
    SM_REGISTRATIONS,
    SM_RELAXED_REGISTRATIONS,
    SM_ODP_REGISTRATIONS,
    SM_PAGE_FAULTS,
    SM_PREFETCHED_PAGES,
    SM_ASYNC_COMMANDS,
    SM_FAILED_CREATES,
    SM_ABANDONED,
    SM_MISUSES,
    SM_COUNTERS,
};

struct sm_faults {
    bool port_down, dead, retry_exceeded, withhold_last_wqe, no_arp;
    uint32_t rnr, late_ms, fail_create, drop_datagrams, fail_datagrams;
    uint32_t refused_command, refused_event; /* one more than its number, or 0 */
};

/* Where a card's reports go. */
struct sm_console {
    bool verbose, counts_bus;
    void (*print)(struct sm_console *console, enum sm_op op, const char *line);
};

/* One subscription to the events of a card or a queue. */
struct sm_listener {
    struct sm_list link;
    struct sm_channel *channel; /* NULL while not subscribed */
    uint64_t cookie;
    uint32_t posted;
    /* If set, it posts what it likes; otherwise the events are those of verbs. */
    void (*hear)(struct sm_listener *listener, enum ibv_event_type type);
};

enum sm_direction { SM_OUTWARD, SM_INWARD, SM_DIRECTIONS };

struct sm_gid {
    union ibv_gid gid;
    enum ibv_gid_type type;
};

struct sm_card {
    char name[16];
    struct sm_card_profile profile;
    struct sm_console *console;
    uint16_t lid; /* unique in the fabric, also on RoCE, where it is not shown */
    enum ibv_mtu mtu;
    __be64 guid;
    uint32_t gid_count;
    struct sm_gid gids[SM_GID_TABLE_SIZE];
    struct sm_faults faults;
    uint64_t counters[SM_COUNTERS];
    uint32_t affinities;      /* that the kernel has given out */
    uint64_t counted_packets; /* by every flow counter */
    uint64_t link_free_at[SM_DIRECTIONS];
    struct sm_list listeners, qps, cqs, srqs;
};

/* Returns false if the fabric has no address left. */
bool sm_card_init(struct sm_card *card, int index, const struct sm_card_profile *profile,
                  struct sm_console *console);
void sm_card_cleanup(struct sm_card *card);
bool sm_card_has_gid(const struct sm_card *card, const uint8_t gid[16]);
bool sm_gid_is_ipv4(const uint8_t gid[16]);

static inline bool sm_card_is_up(const struct sm_card *card)
{
    return !card->faults.port_down && !card->faults.dead;
}

static inline bool sm_card_pages(const struct sm_card *card)
{
    return !card->profile.no_odp && !card->profile.confidential;
}

static inline uint32_t sm_mtu_bytes(uint32_t mtu)
{
    return 128U << mtu;
}

/* Reports what a real card would punish silently. It fails the run. */
__attribute__((format(printf, 2, 3))) void sm_misuse(struct sm_card *card, const char *format, ...);
/* Reports the misuse of giving a confidential card this address, and returns EFAULT. */
int sm_refuse_private(struct sm_card *card, uint64_t address);
/* Explains, under --verbose, an error that the application is told of. Returns `result`. */
__attribute__((format(printf, 3, 4))) int sm_explain(struct sm_card *card, int result,
                                                     const char *format, ...);

void sm_listen(struct sm_listener *listener, struct sm_list *listeners, struct sm_channel *channel,
               uint64_t cookie);
/* Takes back the unread events, and returns how many were read. */
uint32_t sm_unlisten(struct sm_listener *listener);
void sm_raise(struct sm_list *listeners, enum ibv_event_type type);

#endif
