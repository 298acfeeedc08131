/* The messages that launchers and preloaded applications exchange with the fabric. */
#ifndef SM_PROTOCOL_H
#define SM_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>

/* Holds FOLDER/ID: the root of a host's sysfs tree, which lies beside the fabric's socket. */
#define SM_HOST_VARIABLE "SOFTMLX5_HOST"
#define SM_SOCKET_NAME "socket"

enum {
    SM_MAX_CARDS = 8,
    SM_MAX_ADDRESSES = 4,
    SM_MAX_PKEYS = 4,
    SM_MAX_UARS_PER_PAGE = 16,
    SM_MAX_FDS = 3,
    SM_MAX_MESSAGE = 1 << 30,
    SM_ALL_CARDS = -1,
    SM_DEVICE_CM = -2,
    SM_DEVICE_SHARED = -3, /* the context behind the socket whose inode is `value` */
    SM_UVERBS_MAJOR = 231,
    SM_UVERBS_MINOR = 192,
};

enum sm_op {
    SM_OP_ATTACH, /* data: an sm_profile. The host lives as long as this connection. */
    SM_OP_DETACH, /* reply value: the number of misuses */
    SM_OP_INJECT, /* data: a fault, as text */
    SM_OP_STATS,  /* reply data: text */
    SM_OP_REPORT, /* from the fabric, unasked. data: a line for the launcher's stderr */
    SM_OP_BUS,    /* likewise. data: a line for the file of --bus */
    /* address: the inode of the caller's socket. descriptors: its memory, then its userfaultfd if
     * it has one. reply device: the card's index. */
    SM_OP_OPEN,
    SM_OP_IDENTIFY, /* value: the inode of a socket. reply device: its card's index. */
    SM_OP_IOCTL,    /* data: the header found at `address`, which the reply carries back */
    SM_OP_WRITE,    /* data: an RDMA CM command */
    SM_OP_MMAP,     /* value: the offset. The reply's descriptor is the file to map. */
    SM_OP_MAPPED,   /* the page at offset `value` is now at `address` */
    SM_OP_SYNC,     /* returns once the doorbells rung so far have been served */
    SM_OP_CLOSE,
};

/*
 * What a kernel would do in the caller's context. The fabric never waits for a client: it replies
 * with the upcall, and the client repeats its request with the result filled in.
 */
enum sm_upcall_kind {
    SM_UPCALL_NONE,
    SM_UPCALL_SEND_FD,   /* attach descriptor number `value` too, and list it in `lent` */
    SM_UPCALL_PIN_READ,  /* fault the range in, if the process may lock `value` bytes */
    SM_UPCALL_PIN_WRITE, /* the same, for writing */
    SM_UPCALL_IS_LOCAL,  /* see whether the socket address in the range belongs to this machine */
    SM_UPCALL_NET_RAW,   /* see whether the caller has CAP_NET_RAW */
};

struct sm_upcall {
    uint32_t kind;
    int32_t error;
    uint64_t address;
    uint64_t length;
    uint64_t value;
};

struct sm_message {
    uint32_t op;
    int32_t error; /* in a reply: zero or a positive errno */
    uint32_t host;
    int32_t device; /* a card's index, SM_ALL_CARDS, SM_DEVICE_CM or SM_DEVICE_SHARED */
    /* In an ioctl's reply with a descriptor: where its number goes, and in `value` how wide. */
    uint64_t address;
    uint64_t value;
    struct sm_upcall upcall;
    int32_t lent[SM_MAX_FDS]; /* the caller's numbers for the descriptors that it attaches */
    uint64_t size;            /* of what is used of data */
    char data[2048];
};

struct sm_fds {
    int count;
    int fd[SM_MAX_FDS];
};

struct sm_card_profile {
    bool roce;
    bool no_atomics;
    bool no_relaxed_ordering;
    bool no_striding;
    bool raw_for_all;
    bool no_dc, no_dc_odp;
    bool no_devx, no_odp, no_devx_odp, confidential;
    bool only_relaxed_ordering, no_blueflame, bond, ece;
    uint8_t mtu; /* an enum ibv_mtu, or 0 for the link's usual one */
    uint8_t uars_per_page;
    uint8_t log_umem_page; /* the largest that the kernel picks */
    uint16_t max_inline;
    int16_t traffic_class; /* the lossless one, which sysfs then names; or -1 */
    uint16_t pkeys[SM_MAX_PKEYS];
    uint32_t no_dbr_qps; /* how many may do without a doorbell record */
    uint32_t max_message;
    uint32_t mbits; /* of its link in each direction, or 0 for no limit */
    int32_t numa_node;
    uint32_t address_count;
    uint8_t addresses[SM_MAX_ADDRESSES][16]; /* IPv6, or IPv4-mapped */
    uint32_t cpus[32];                       /* a bit for each local CPU */
};

struct sm_profile {
    uint32_t card_count;
    bool verbose, counts_bus;
    bool portable;
    bool unlimited_memlock;
    struct sm_card_profile cards[SM_MAX_CARDS];
};

_Static_assert(sizeof(struct sm_profile) <= sizeof(((struct sm_message *)0)->data),
               "a profile travels in one message");

/*
 * These return a negative errno on failure, -EPIPE if the other side is gone. They make raw system
 * calls, which are no cancellation points and which sanitizers do not see. `fds` may be NULL.
 */
int sm_connect(const char *folder);
int sm_connect_to_host(uint32_t *host);
int sm_send(int socket, const struct sm_message *message, const struct sm_fds *fds, bool wait);
int sm_receive(int socket, struct sm_message *message, struct sm_fds *fds, bool wait);
void sm_close_fds(struct sm_fds *fds);

#endif
