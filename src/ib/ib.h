/* An RDMA card and its ports, as every transport on it sees them. */
#ifndef WEFT_IB_IB_H
#define WEFT_IB_IB_H

#include <infiniband/verbs.h>

#include <weft/transport.h>

/* Which memory is registered without being pinned. */
typedef enum weft_ib_paging {
    WEFT_IB_PAGE_NONE,
    WEFT_IB_PAGE_PAST_LIMIT, /* regions that the locked-memory limit refuses */
    WEFT_IB_PAGE_ALL,
} weft_ib_paging_t;

/* One for each context, shared by its components, and so with one event descriptor. */
typedef struct weft_ib_card {
    weft_tl_memory_t memory;
    weft_env_t *env;
    char name[IBV_SYSFS_NAME_MAX];
    struct ibv_context *verbs;
    struct ibv_pd *pd;
    struct ibv_device_attr attr;
    weft_watch_t events;
    weft_list_t srq_watches; /* guarded by the dispatcher's lock */
    bool relaxed;            /* ask for relaxed ordering; read and cleared atomically */
    int needed_access;       /* flags without which it registers nothing */
    uint32_t down_ports;     /* a bit for each, by the events; atomic, like the next */
    bool dead;
    bool confidential; /* it reaches only the memory that its machine shares with the host */

    /* rc_mlx5 sets the rest while it probes, and they hold for every transport on the card. */
    struct weft_mlx5_card *mlx5;
    weft_ib_paging_t paging;
    struct {
        struct ibv_pd *pd; /* the parent domain of all that the card may touch; or NULL */
        void *(*alloc)(struct ibv_pd *pd, size_t size, void **buffer);
        void (*free)(void *buffer);
        int (*descriptor)(void *buffer);
    } shared;
} weft_ib_card_t;

/* Where a port is on its network. */
typedef struct weft_ib_place {
    union ibv_gid gid;
    uint16_t lid;
    uint16_t pkey; /* its top bit says whether the port is a full member */
    uint8_t kind;  /* weft_ib_kind_t */
    uint8_t mtu;   /* enum ibv_mtu */
} weft_ib_place_t;

/* Ports talk only to ports of their own kind. These numbers are in addresses. */
typedef enum weft_ib_kind {
    WEFT_IB_INFINIBAND,
    WEFT_IB_ROCE_V1,
    WEFT_IB_ROCE_V2_IPV4,
    WEFT_IB_ROCE_V2_IPV6,
} weft_ib_kind_t;

typedef struct weft_ib_port {
    weft_ib_card_t *card;
    uint8_t number;
    bool needs_grh;
    bool gid_given; /* by an IP address in WEFT_NET_DEVICES */
    uint8_t gid_index, traffic_class;
    uint16_t pkey_index;
    weft_ib_place_t place;
    uint64_t mbits;
    uint32_t max_message;
} weft_ib_port_t;

/* ---- settings.c ---- */

extern const weft_tl_setting_t weft_ib_settings[];

/* ---- probe.c ---- */

/*
 * Adds a device for each port of each card, with a weft_ib_port_t as its data. `adopt` fills in
 * the component's own limits for one that is usable so far, or declines it through weft_fail().
 */
int weft_ib_probe(weft_tl_probe_t *probe, int (*adopt)(weft_tl_device_t *device));
void weft_ib_release(weft_tl_device_t *device);

/* ---- card.c ---- */

/* Says whether it is the kernel's rxe driver, and so no card at all. */
static inline bool weft_ib_is_soft_roce(const weft_ib_card_t *card)
{
    return card->attr.vendor_id == 0xffffff;
}

/* The context's card for a device, which it opens on first use. */
int weft_ib_card_get(weft_env_t *env, struct ibv_device *device, weft_ib_card_t **card);

/* Reads the first line of a file in the card's sysfs folder, or an empty one. */
void weft_ib_read_sysfs(const weft_ib_card_t *card, const char *name, char *line, size_t size);

/* Has the card map pages of an on-demand region. Returns 0 or an errno. */
int weft_ib_prefetch(struct ibv_mr *mr, const void *address, size_t length, bool write, bool wait);

/* ---- error.c ---- */

/* Reports errno for a failed verbs call, with the locked-memory limit if that may be the cause. */
int weft_ib_set_error(const weft_ib_card_t *card, const char *what);

/* The same; inline, so that analyzers see that the status is negative. */
static inline int weft_ib_fail(const weft_ib_card_t *card, const char *what)
{
    int status = weft_ib_set_error(card, what);

    return status < 0 ? status : -1;
}

/* ---- buffer.c ---- */

/* Whole pages for the card to touch. */
typedef struct weft_ib_buffer {
    uint8_t *address; /* NULL if there are none */
    size_t size;
    void *shared; /* libibverbs' handle, if they are from ibv_alloc_buf() */
    int fd;       /* their dma-buf, or -1 */
} weft_ib_buffer_t;

/* Stores at `call` a function that older versions of a loaded library lack, or fails. */
int weft_ib_find_call(const char *library, const char *name, void *call);

/* From now on buffers come from ibv_alloc_buf(), and no other memory is registered by address. */
int weft_ib_share_only(weft_ib_card_t *card);

/* It is zeroed. */
int weft_ib_buffer_make(const weft_ib_card_t *card, size_t size, weft_ib_buffer_t *buffer);
/* Does nothing to a zeroed one, or a second time. */
void weft_ib_buffer_free(const weft_ib_card_t *card, weft_ib_buffer_t *buffer);

/* Registers part of it, under its own addresses. Returns NULL with errno set. */
struct ibv_mr *weft_ib_buffer_register(const weft_ib_card_t *card, const weft_ib_buffer_t *buffer,
                                       void *address, size_t length, int access);

/* ---- events.c ---- */

int weft_ib_events_start(weft_ib_card_t *card);

/* In a card's `srq_watches`, it takes a queue's limit events on the event thread. */
typedef struct weft_ib_srq_watch weft_ib_srq_watch_t;
struct weft_ib_srq_watch {
    weft_list_t node;
    const struct ibv_srq *srq;
    void (*low)(weft_ib_srq_watch_t *watch);
};

/* ---- port.c ---- */

/* Reads the port's state and chooses its GID, partition and traffic class. An error says why it
 * cannot be used. */
int weft_ib_port_refresh(weft_ib_port_t *port);

/* 0 if the port is active, else an error that names its state. */
int weft_ib_port_check(const weft_ib_port_t *port);

/* Says whether the GID that was chosen is still in its place in the table. */
bool weft_ib_port_has_gid(const weft_ib_port_t *port);

int weft_ib_reach(const weft_ib_port_t *port, const weft_ib_place_t *peer);
struct ibv_ah_attr weft_ib_path(const weft_ib_port_t *port, const weft_ib_place_t *peer);
/* As weft_ib_fail(), for a call that takes such a path, which on RoCE the kernel must resolve. */
int weft_ib_fail_path(const weft_ib_port_t *port, const weft_ib_place_t *peer, const char *what);
const char *weft_ib_kind_name(uint8_t kind);

/* ---- partition.c ---- */

/* Sets the port's `pkey_index`, and its place's `pkey`. */
int weft_ib_partition_choose(weft_ib_port_t *port, uint16_t table_length);
int weft_ib_partition_check(uint16_t own, uint16_t peer);

/* ---- resolve.c ---- */

typedef struct weft_ib_binding {
    char card[IBV_SYSFS_NAME_MAX]; /* empty if the name leads to no card */
    uint8_t port;
    union ibv_gid gid;
} weft_ib_binding_t;

/* Finds the port behind a local IP address or an interface name, through librdmacm. */
weft_ib_binding_t weft_ib_resolve(const char *name);

#endif
