/* The forms of fi_atomic(3), for what Weft has: one integer or real of 32 or 64 bits. */
#include "ofi/remote.h"

/* What an atomic call has besides its struct fi_msg_atomic. */
typedef struct operands {
    uint64_t kind; /* 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC */
    const struct fi_ioc *compare, *result;
    size_t compare_count, result_count;
} operands_t;

enum { NONE = -1 };

/* For signed integers, for unsigned ones, and for reals. */
static const int8_t operations[][3] = {
    [FI_MIN] = {WEFT_ATOMIC_MIN, WEFT_ATOMIC_UMIN, WEFT_ATOMIC_FMIN},
    [FI_MAX] = {WEFT_ATOMIC_MAX, WEFT_ATOMIC_UMAX, WEFT_ATOMIC_FMAX},
    [FI_SUM] = {WEFT_ATOMIC_ADD, WEFT_ATOMIC_ADD, WEFT_ATOMIC_FADD},
    [FI_PROD] = {WEFT_ATOMIC_MUL, WEFT_ATOMIC_MUL, WEFT_ATOMIC_FMUL},
    [FI_LOR] = {WEFT_ATOMIC_LOR, WEFT_ATOMIC_LOR, NONE},
    [FI_LAND] = {WEFT_ATOMIC_LAND, WEFT_ATOMIC_LAND, NONE},
    [FI_BOR] = {WEFT_ATOMIC_OR, WEFT_ATOMIC_OR, NONE},
    [FI_BAND] = {WEFT_ATOMIC_AND, WEFT_ATOMIC_AND, NONE},
    [FI_LXOR] = {WEFT_ATOMIC_LXOR, WEFT_ATOMIC_LXOR, NONE},
    [FI_BXOR] = {WEFT_ATOMIC_XOR, WEFT_ATOMIC_XOR, NONE},
    [FI_ATOMIC_READ] = {WEFT_ATOMIC_ADD, WEFT_ATOMIC_ADD, WEFT_ATOMIC_ADD}, /* of 0, to the bits */
    [FI_ATOMIC_WRITE] = {WEFT_ATOMIC_SWAP, WEFT_ATOMIC_SWAP, WEFT_ATOMIC_SWAP},
    [FI_CSWAP] = {WEFT_ATOMIC_CAS, WEFT_ATOMIC_CAS,
                  NONE}, /* equal reals may differ in their bits */
};

static bool translate(enum fi_datatype type, enum fi_op op, uint64_t kind, weft_atomic_t *atomic)
{
    bool narrow = type == FI_INT32 || type == FI_UINT32 || type == FI_FLOAT;
    int column = type == FI_INT32 || type == FI_INT64     ? 0
                 : type == FI_UINT32 || type == FI_UINT64 ? 1
                 : type == FI_FLOAT || type == FI_DOUBLE  ? 2
                                                          : NONE;

    if (column == NONE || (unsigned)op > FI_CSWAP || operations[op][column] == NONE ||
        (op == FI_CSWAP) != (kind == FI_COMPARE_ATOMIC) ||
        (op == FI_ATOMIC_READ && kind != FI_FETCH_ATOMIC))
        return false;
    *atomic =
        (weft_atomic_t){.op = (weft_atomic_op_t)operations[op][column], .width = narrow ? 4 : 8};
    return true;
}

int ofi_query_atomic(struct fid_domain *domain, enum fi_datatype type, enum fi_op op,
                     struct fi_atomic_attr *attr, uint64_t flags)
{
    weft_atomic_t atomic;

    (void)domain;
    if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
        return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
    if (!translate(type, op, flags, &atomic))
        return -FI_EOPNOTSUPP;
    *attr = (struct fi_atomic_attr){1, atomic.width};
    return 0;
}

static bool is_one(const struct fi_ioc *iov, size_t count)
{
    return count == 1 && iov->count == 1;
}

static int load(const struct fid_ep *ep, const void *from, uint32_t width, uint64_t *value)
{
    uint32_t narrow = 0;
    int status = weft_memory_copy(((const ofi_ep_t *)ep)->domain->context,
                                  width == 4 ? (void *)&narrow : value, from, width);

    if (width == 4)
        *value = narrow;
    return status ? ofi_complain(status, weft_last_error()) : 0;
}

static ssize_t start(struct fid_ep *ep, const struct fi_msg_atomic *msg, const operands_t *more,
                     uint64_t flags)
{
    bool reads_only = msg->op == FI_ATOMIC_READ;
    struct fi_rma_iov remote;
    struct iovec result;
    weft_atomic_t atomic;
    int status = 0;

    if (!translate(msg->datatype, msg->op, more->kind, &atomic))
        return -FI_EOPNOTSUPP;
    if (msg->rma_iov_count != 1 || (!reads_only && !is_one(msg->msg_iov, msg->iov_count)) ||
        (more->kind && !is_one(more->result, more->result_count)) ||
        (more->kind == FI_COMPARE_ATOMIC && !is_one(more->compare, more->compare_count)))
        return -FI_EINVAL;
    if (!reads_only)
        status = load(ep, msg->msg_iov->addr, atomic.width, &atomic.value);
    if (!status && more->kind == FI_COMPARE_ATOMIC)
        status = load(ep, more->compare->addr, atomic.width, &atomic.compare);
    if (status)
        return status;
    remote = (struct fi_rma_iov){msg->rma_iov->addr, atomic.width, msg->rma_iov->key};
    result = (struct iovec){more->kind ? more->result->addr : NULL, atomic.width};
    return ofi_rma(ep,
                   &(struct fi_msg_rma){&result, NULL, 1, msg->addr, &remote, 1, msg->context, 0},
                   &atomic, FI_ATOMIC | (more->kind ? FI_READ : FI_WRITE), flags);
}

/* For the forms that take the endpoint's flags. `msg` lacks only its target. */
static ssize_t start_at(struct fid_ep *ep, struct fi_msg_atomic msg, uint64_t address, uint64_t key,
                        const operands_t *more, uint64_t flags)
{
    struct fi_rma_ioc target = {address, 1, key};

    msg.rma_iov = &target;
    msg.rma_iov_count = 1;
    return start(ep, &msg, more, ((ofi_ep_t *)ep)->tx.op_flags | flags);
}

/* ---- Without a result ---- */

static const operands_t none;

static ssize_t writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
    return start(ep, msg, &none, flags);
}

static ssize_t write_pieces(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                            fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
                            enum fi_op op, void *context)
{
    struct fi_msg_atomic msg = {iov, desc, count, to, NULL, 0, type, op, context, 0};

    return start_at(ep, msg, address, key, &none, 0);
}

static ssize_t write_one(struct fid_ep *ep, const void *value, size_t count, void *desc,
                         fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
                         enum fi_op op, void *context)
{
    return write_pieces(ep, &(struct fi_ioc){(void *)value, count}, &desc, 1, to, address, key,
                        type, op, context);
}

static ssize_t inject(struct fid_ep *ep, const void *value, size_t count, fi_addr_t to,
                      uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op)
{
    struct fi_ioc iov = {(void *)value, count};
    struct fi_msg_atomic msg = {&iov, NULL, 1, to, NULL, 0, type, op, NULL, 0};

    return start_at(ep, msg, address, key, &none, OFI_SILENT);
}

/* ---- Fetching ---- */

static ssize_t fetchmsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, struct fi_ioc *result,
                        void **result_desc, size_t result_count, uint64_t flags)
{
    (void)result_desc;
    return start(ep, msg, &(operands_t){FI_FETCH_ATOMIC, NULL, result, 0, result_count}, flags);
}

static ssize_t fetch_pieces(struct fid_ep *ep, const struct fi_ioc *iov, void **desc, size_t count,
                            struct fi_ioc *result, void **result_desc, size_t result_count,
                            fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
                            enum fi_op op, void *context)
{
    struct fi_msg_atomic msg = {iov, desc, count, to, NULL, 0, type, op, context, 0};

    (void)result_desc;
    return start_at(ep, msg, address, key,
                    &(operands_t){FI_FETCH_ATOMIC, NULL, result, 0, result_count}, 0);
}

static ssize_t fetch_one(struct fid_ep *ep, const void *value, size_t count, void *desc,
                         void *result, void *result_desc, fi_addr_t to, uint64_t address,
                         uint64_t key, enum fi_datatype type, enum fi_op op, void *context)
{
    return fetch_pieces(ep, &(struct fi_ioc){(void *)value, count}, &desc, 1,
                        &(struct fi_ioc){result, count}, &result_desc, 1, to, address, key, type,
                        op, context);
}

/* ---- Comparing ---- */

static ssize_t comparemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
                          const struct fi_ioc *compare, void **compare_desc, size_t compare_count,
                          struct fi_ioc *result, void **result_desc, size_t result_count,
                          uint64_t flags)
{
    (void)compare_desc, (void)result_desc;
    return start(ep, msg,
                 &(operands_t){FI_COMPARE_ATOMIC, compare, result, compare_count, result_count},
                 flags);
}

static ssize_t compare_pieces(struct fid_ep *ep, const struct fi_ioc *iov, void **desc,
                              size_t count, const struct fi_ioc *compare, void **compare_desc,
                              size_t compare_count, struct fi_ioc *result, void **result_desc,
                              size_t result_count, fi_addr_t to, uint64_t address, uint64_t key,
                              enum fi_datatype type, enum fi_op op, void *context)
{
    struct fi_msg_atomic msg = {iov, desc, count, to, NULL, 0, type, op, context, 0};

    (void)compare_desc, (void)result_desc;
    return start_at(ep, msg, address, key,
                    &(operands_t){FI_COMPARE_ATOMIC, compare, result, compare_count, result_count},
                    0);
}

static ssize_t compare_one(struct fid_ep *ep, const void *value, size_t count, void *desc,
                           const void *compare, void *compare_desc, void *result, void *result_desc,
                           fi_addr_t to, uint64_t address, uint64_t key, enum fi_datatype type,
                           enum fi_op op, void *context)
{
    return compare_pieces(ep, &(struct fi_ioc){(void *)value, count}, &desc, 1,
                          &(struct fi_ioc){(void *)compare, count}, &compare_desc, 1,
                          &(struct fi_ioc){result, count}, &result_desc, 1, to, address, key, type,
                          op, context);
}

/* ---- What is offered ---- */

static int valid(enum fi_datatype type, enum fi_op op, uint64_t kind, size_t *count)
{
    weft_atomic_t atomic;

    *count = translate(type, op, kind, &atomic);
    return *count ? 0 : -FI_EOPNOTSUPP;
}

static int write_valid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    (void)ep;
    return valid(type, op, 0, count);
}

static int fetch_valid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    (void)ep;
    return valid(type, op, FI_FETCH_ATOMIC, count);
}

static int compare_valid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count)
{
    (void)ep;
    return valid(type, op, FI_COMPARE_ATOMIC, count);
}

struct fi_ops_atomic ofi_atomic_ops = {
    .size = sizeof(ofi_atomic_ops),
    .write = write_one,
    .writev = write_pieces,
    .writemsg = writemsg,
    .inject = inject,
    .readwrite = fetch_one,
    .readwritev = fetch_pieces,
    .readwritemsg = fetchmsg,
    .compwrite = compare_one,
    .compwritev = compare_pieces,
    .compwritemsg = comparemsg,
    .writevalid = write_valid,
    .readwritevalid = fetch_valid,
    .compwritevalid = compare_valid,
};
