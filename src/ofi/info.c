/* Says what the provider offers, and whether that meets an application's hints. */
#include <stdio.h>

#include "ofi/ofi.h"

#define PRIMARY (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define MESSAGE_WAYS (FI_SEND | FI_RECV)
#define MEMORY_WAYS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define RECEIVING (FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE)
#define CAPS (PRIMARY | MESSAGE_WAYS | MEMORY_WAYS | RECEIVING | REACH | FI_HMEM)
#define TX_CAPS (PRIMARY | FI_HMEM | FI_SEND | FI_READ | FI_WRITE)
#define RX_CAPS (CAPS & ~(FI_SEND | FI_READ | FI_WRITE | REACH))
#define ORDER                                                                         \
    (FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
     FI_ORDER_ATOMIC_WAW)
#define MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define ANY_TAG_FORMAT (UINT64_C(0xaaaaaaaaaaaaaaaa) & OFI_TAG_BITS)

enum {
    MANY = 1 << 16,
    PROTOCOL_VERSION = 3,
    MR_BASIC = 1, /* the three bits of MR_MODE, by the old name that libfabric 1.17 still takes */
    /* A newer libfabric has longer structs, whose further fields must be there, and zero. */
    ROOM_TO_GROW = 256,
};

static const char provider_name[] = "weft";

static bool tx_fits(const struct fi_tx_attr *tx)
{
    return !tx ||
           (!(tx->caps & ~CAPS) && !(tx->op_flags & ~OFI_TX_FLAGS) && !(tx->msg_order & ~ORDER) &&
            !tx->comp_order && tx->size <= OFI_QUEUE_SIZE && tx->inject_size <= WEFT_MAX_INJECT &&
            tx->iov_limit <= OFI_IOV_LIMIT && tx->rma_iov_limit <= 1);
}

static bool rx_fits(const struct fi_rx_attr *rx)
{
    return !rx ||
           (!(rx->caps & ~CAPS) && !(rx->op_flags & ~OFI_RX_FLAGS) && !(rx->msg_order & ~ORDER) &&
            !rx->comp_order && rx->size <= OFI_QUEUE_SIZE && rx->iov_limit <= OFI_IOV_LIMIT);
}

static bool ep_fits(const struct fi_ep_attr *ep)
{
    return !ep || ((ep->type == FI_EP_UNSPEC || ep->type == FI_EP_RDM) &&
                   (!ep->protocol || ep->protocol == FI_PROV_SPECIFIC) && ep->tx_ctx_cnt <= 1 &&
                   ep->rx_ctx_cnt <= 1 && !(ep->mem_tag_format & ~OFI_TAG_BITS) &&
                   ep->max_order_raw_size <= 8 && ep->max_order_war_size <= 8 &&
                   ep->max_order_waw_size <= 8 && !ep->auth_key_size);
}

static bool is_ours(const char *name)
{
    return !name || strcmp(name, provider_name) == 0;
}

static bool domain_fits(const struct fi_domain_attr *domain)
{
    return !domain ||
           (is_ours(domain->name) && domain->cq_data_size <= 8 && !(domain->caps & ~REACH) &&
            domain->max_ep_tx_ctx <= 1 && domain->max_ep_rx_ctx <= 1 && !domain->max_ep_stx_ctx &&
            !domain->max_ep_srx_ctx && domain->mr_iov_limit <= 1 && !domain->auth_key_size);
}

static bool fits(const struct fi_info *hints)
{
    if (hints->caps & FI_HMEM && weft_memory_types(NULL) == 1 << WEFT_MEMORY_HOST)
        return false;
    return !(hints->caps & ~CAPS) && tx_fits(hints->tx_attr) && rx_fits(hints->rx_attr) &&
           ep_fits(hints->ep_attr) && domain_fits(hints->domain_attr) &&
           (!hints->fabric_attr || is_ours(hints->fabric_attr->name));
}

/* ---- Addresses ---- */

typedef struct ends {
    uint32_t format;
    bool has_destination;
    ofi_address_t source, destination;
} ends_t;

/* In the format of sockets, an endpoint's address is all that peers have to find it by. */
static bool choose_source(ends_t *ends)
{
    if (ends->format == FI_FORMAT_UNSPEC)
        return ofi_place_of(&(ofi_socket_t){.v4.sin_family = AF_INET}.any, &ends->source);
    return ends->has_destination && ofi_place_facing(&ends->destination, &ends->source);
}

static bool find_ends(const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints, ends_t *ends)
{
    bool named = node || service, names_source = named && flags & FI_SOURCE;

    if (named && !ofi_place_find(ends->format, node, service, flags,
                                 names_source ? &ends->source : &ends->destination))
        return false;
    ends->has_destination = named && !names_source;
    if (!ends->has_destination && hints->dest_addr) {
        if (!ofi_address_read(ends->format, hints->dest_addr, hints->dest_addrlen,
                              &ends->destination))
            return false;
        ends->has_destination = true;
    }
    if (names_source)
        return true;
    if (!hints->src_addr || flags & FI_SOURCE)
        return choose_source(ends);
    return ofi_address_read(ends->format, hints->src_addr, hints->src_addrlen, &ends->source) &&
           ofi_is_place(&ends->source);
}

static bool choose_ends(const char *node, const char *service, uint64_t flags,
                        const struct fi_info *hints, ends_t *ends)
{
    ends->format = hints->addr_format == FI_SOCKADDR ? FI_SOCKADDR_IN : hints->addr_format;
    if (ofi_address_length(ends->format) && find_ends(node, service, flags, hints, ends))
        return true;
    ends->format = FI_SOCKADDR_IN6;
    return hints->addr_format == FI_SOCKADDR && find_ends(node, service, flags, hints, ends);
}

/* ---- The answer ---- */

/* Primary capabilities are given only if they are asked for, and so is one that costs a thread. */
static uint64_t choose_caps(uint64_t wanted, bool keys_fit)
{
    uint64_t caps = wanted & PRIMARY ? wanted : wanted | PRIMARY | FI_DIRECTED_RECV;

    if (!(wanted & PRIMARY) && !keys_fit)
        caps &= ~(FI_RMA | FI_ATOMIC);
    if (caps & (FI_MSG | FI_TAGGED) && !(caps & MESSAGE_WAYS))
        caps |= MESSAGE_WAYS;
    if (caps & (FI_RMA | FI_ATOMIC) && !(caps & MEMORY_WAYS))
        caps |= MEMORY_WAYS;
    return caps | (wanted & PRIMARY ? 0 : FI_MULTI_RECV) | REACH;
}

static void *allocate(size_t size, bool *failed)
{
    void *memory = calloc(1, size + ROOM_TO_GROW);

    *failed |= !memory;
    return memory;
}

static void *duplicate(const void *data, size_t size, bool *failed)
{
    void *copy = allocate(size, failed);

    return copy ? memcpy(copy, data, size) : NULL;
}

static bool add_ends(struct fi_info *info, const ends_t *ends)
{
    size_t length = ofi_address_length(ends->format);
    bool failed = false;

    info->addr_format = ends->format;
    info->src_addrlen = length;
    info->src_addr = duplicate(ofi_address_bytes(ends->format, &ends->source), length, &failed);
    if (ends->has_destination) {
        info->dest_addrlen = length;
        info->dest_addr =
            duplicate(ofi_address_bytes(ends->format, &ends->destination), length, &failed);
    }
    return !failed;
}

static struct fi_domain_attr describe_domain(const struct fi_domain_attr *hints, int mr_mode)
{
    return (struct fi_domain_attr){
        .threading = hints && hints->threading ? hints->threading : FI_THREAD_SAFE,
        .control_progress =
            hints && hints->control_progress ? hints->control_progress : FI_PROGRESS_AUTO,
        .data_progress = hints && hints->data_progress ? hints->data_progress : FI_PROGRESS_AUTO,
        .resource_mgmt = FI_RM_ENABLED,
        .av_type = hints ? hints->av_type : FI_AV_UNSPEC, /* a table serves as either kind */
        .mr_mode = mr_mode,
        .mr_key_size = 8,
        .cq_data_size = 8,
        .cq_cnt = MANY,
        .ep_cnt = MANY,
        .tx_ctx_cnt = MANY,
        .rx_ctx_cnt = MANY,
        .max_ep_tx_ctx = 1,
        .max_ep_rx_ctx = 1,
        .cntr_cnt = MANY,
        .mr_iov_limit = 1,
        .caps = REACH,
        .max_err_data = OFI_WHY,
        .mr_cnt = MANY,
    };
}

static struct fi_info *describe(const struct fi_info *hints, const ends_t *ends, uint64_t caps,
                                int mr_mode)
{
    uint64_t format = hints->ep_attr ? hints->ep_attr->mem_tag_format : 0;
    struct fi_tx_attr tx = {
        .caps = caps & TX_CAPS,
        .op_flags = hints->tx_attr ? hints->tx_attr->op_flags : 0,
        .msg_order = ORDER,
        .inject_size = WEFT_MAX_INJECT,
        .size = OFI_QUEUE_SIZE,
        .iov_limit = OFI_IOV_LIMIT,
        .rma_iov_limit = 1,
    };
    struct fi_rx_attr rx = {
        .caps = caps & RX_CAPS,
        .op_flags = hints->rx_attr ? hints->rx_attr->op_flags : 0,
        .msg_order = ORDER,
        .size = OFI_QUEUE_SIZE,
        .iov_limit = OFI_IOV_LIMIT,
    };
    struct fi_ep_attr ep = {
        .type = FI_EP_RDM,
        .protocol = FI_PROV_SPECIFIC,
        .protocol_version = PROTOCOL_VERSION,
        .max_msg_size = SIZE_MAX / 2,
        .max_order_raw_size = 8,
        .max_order_war_size = 8,
        .max_order_waw_size = 8,
        .mem_tag_format = format ? format : ANY_TAG_FORMAT,
        .tx_ctx_cnt = 1,
        .rx_ctx_cnt = 1,
    };
    struct fi_domain_attr domain = describe_domain(hints->domain_attr, mr_mode);
    bool failed = false;
    struct fi_info *info = allocate(sizeof(*info), &failed);

    if (!info)
        return NULL;
    info->caps = caps;
    info->tx_attr = duplicate(&tx, sizeof(tx), &failed);
    info->rx_attr = duplicate(&rx, sizeof(rx), &failed);
    info->ep_attr = duplicate(&ep, sizeof(ep), &failed);
    info->domain_attr = duplicate(&domain, sizeof(domain), &failed);
    info->fabric_attr = allocate(sizeof(*info->fabric_attr), &failed);
    if (!failed) {
        info->domain_attr->name = duplicate(provider_name, sizeof(provider_name), &failed);
        info->fabric_attr->name = duplicate(provider_name, sizeof(provider_name), &failed);
    }
    failed |= !add_ends(info, ends);
    if (!failed)
        return info;
    fi_freeinfo(info);
    return NULL; /* NOLINT(clang-analyzer-unix.Malloc): it cannot see that libfabric frees it */
}

int ofi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                const struct fi_info *hints, struct fi_info **result)
{
    static const struct fi_info no_hints;
    int offered = hints && hints->domain_attr ? hints->domain_attr->mr_mode : MR_MODE;
    bool basic = offered == MR_BASIC;
    bool keys_fit = basic || (offered & MR_MODE) == MR_MODE, needs_keys;
    uint64_t caps;
    ends_t ends;

    if (!hints)
        hints = &no_hints;
    caps = choose_caps(hints->caps, keys_fit);
    /* With socket addresses each direction has its own connection, and a receive knows only one. */
    if (hints->addr_format != FI_FORMAT_UNSPEC)
        caps &= ~FI_DIRECTED_RECV;
    needs_keys = caps & (FI_RMA | FI_ATOMIC);
    /* MPI libraries still ask for 1.5. Before that, some structs were shorter. */
    if (version < FI_VERSION(1, 5) || !fits(hints) || hints->caps & ~caps ||
        (needs_keys && !keys_fit) || !choose_ends(node, service, flags, hints, &ends))
        return -FI_ENODATA;
    *result = describe(hints, &ends, caps, basic ? MR_BASIC : needs_keys ? MR_MODE : 0);
    return *result ? 0 : -FI_ENOMEM;
}
