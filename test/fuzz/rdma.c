/*
 * Fuzzes what the RC transports read from a peer, between two workers on a modelled card.
 *
 * The first byte picks the parser (2 bits), the transport (2) and a variant (1). Numbers that no
 * fuzzer could guess are XORed onto the true ones. After each input, both interfaces must give back
 * all that their links held, and a later one must be able to connect them again.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/proto/rkey.h"
#include "model.h"
#include "pair.h"
#include "xrc/xrc.h"

enum { ADDRESS, KEY, DATAGRAMS, SEGMENTS };
enum { VARIANT = 1 << 4, MAX_STEPS = 24, LONG = 9000, NO_PROCESS = 1 << 30 };

/* In milliseconds: for what is unlikely to come, for what is likely, and for what must. */
enum { MOMENT = 2, WHILE = 40, PATIENCE = 20000 };

static weft_rc_iface_t *iface_of(const weft_worker_t *worker)
{
    return weft_rc_iface(worker->ifaces[worker->iface_count - 1].tl);
}

static weft_rc_link_t *link_of(const weft_ep_t *ep)
{
    return ep && ep->lane.link ? weft_rc_link(ep->lane.link) : NULL;
}

static pair_t *open_pair(size_t transport)
{
    static const char *const settings[] = {"WEFT_TLS=rc_mlx5", "WEFT_TLS=rc_verbs", "WEFT_TLS=xrc",
                                           "WEFT_TLS=dc_mlx5"};
    static pair_t pairs[4];
    pair_t *pair = &pairs[transport];

    if (!pair->context) {
        model_require();
        unsetenv("WEFT_TLS");
        setenv("WEFT_RC_RX_BUFFERS", "32", 1);
        setenv("WEFT_RC_WINDOW", "16", 1);
        setenv("WEFT_REG_CACHE", "256k", 1); /* four contexts share one locked-memory limit */
        setenv("WEFT_BACKGROUND", "off", 1); /* it works the links itself, outside the gate */
        setenv("WEFT_RC_ACK_TIMEOUT", "1ms", 1);
        setenv("WEFT_CLOSE_TIMEOUT", "100ms", 1);
    }
    pair_open(pair, settings[transport]);
    model_require_card(iface_of(pair->near)->tl.device->verbs_context);
    return pair;
}

/* ---- Waiting. The model is another process, so an idle worker may yet have work coming. ---- */

static bool await(pair_t *pair, bool (*done)(pair_t *pair), uint64_t milliseconds)
{
    uint64_t end = weft_now() + milliseconds * 1000 * 1000;

    while (!done(pair)) {
        if (weft_now() > end)
            return false;
        if (weft_progress(pair->far) + weft_progress(pair->near) == 0)
            usleep(50);
    }
    return true;
}

static bool never(pair_t *pair)
{
    (void)pair;
    return false;
}

static bool has_stopped(pair_t *pair)
{
    const weft_rc_link_t *link = link_of(pair->ep);

    return !link || (link->state == WEFT_RC_READY && !link->usable);
}

static bool is_answered(pair_t *pair)
{
    return pair->back || has_stopped(pair);
}

static bool is_idle(pair_t *pair)
{
    return has_stopped(pair) ||
           (!pair->open && (int32_t)(link_of(pair->ep)->signalled - link_of(pair->ep)->tail) <= 0);
}

/* Does what WEFT_PEER_TIMEOUT would, since nobody answers for a forged address. */
static bool time_out(weft_rc_iface_t *iface)
{
    bool alone;

    weft_async_lock(weft_rc_env(iface));
    alone = weft_list_empty(&iface->peers);
    weft_list_each (peer, &iface->peers)
        weft_list_each (node, &weft_container_of(peer, weft_rc_peer_t, node)->links)
            weft_rc_break(weft_container_of(node, weft_rc_link_t, peer_node), -ETIMEDOUT, "silent");
    weft_async_unlock(weft_rc_env(iface));
    return alone;
}

static bool are_alone(pair_t *pair)
{
    bool near = time_out(iface_of(pair->near));

    return time_out(iface_of(pair->far)) && near;
}

/* ---- Connections ---- */

static void check_empty(weft_rc_iface_t *iface)
{
    /* The core polls no interface without links, and what is left must not meet the next input. */
    while (iface->ops.progress(&iface->tl))
        continue;
    FUZZ_CHECK(!iface->status && iface->conn_id_count == 0);
    FUZZ_CHECK(iface->spare_room == WEFT_RC_CQ_ROOM / 2);
    FUZZ_CHECK(iface->free_bounce_count == iface->tx_count);
}

static void hang_up(pair_t *pair)
{
    are_alone(pair);
    pair_disconnect(pair);
    FUZZ_CHECK(await(pair, are_alone, PATIENCE));
    pair_settle(pair);
    check_empty(iface_of(pair->near));
    check_empty(iface_of(pair->far));
}

static void send_message(pair_t *pair, size_t length)
{
    weft_op_t *op = pair_op(pair, length);

    if (op)
        pair_started(op, weft_am_send(pair->ep, 0, op->arg, length, 0, op));
}

/* `part` stands for the transport's part of the far worker's address. */
static void call(pair_t *pair, const uint8_t *part)
{
    weft_packed_address_t address = pair->far->address;
    weft_ep_params_t params = {
        .size = sizeof(params), .address = address.bytes, .address_length = address.length};

    memcpy(address.bytes + address.length - 1 - WEFT_RC_ADDRESS_LENGTH, part,
           WEFT_RC_ADDRESS_LENGTH); /* its rail follows */
    FUZZ_CHECK(!weft_ep_create(pair->near, &params, &pair->ep));
    send_message(pair, 8);
}

/* A late answer to an earlier input's forgery may end an attempt. */
static void connect_pair(pair_t *pair, bool tag_zero)
{
    for (int attempt = 0;; attempt++) {
        if (tag_zero)
            iface_of(pair->far)->next_conn_id = UINT32_MAX;
        call(pair, iface_of(pair->far)->tl.address);
        if (await(pair, is_answered, PATIENCE / 4) && pair->back)
            return;
        fprintf(stderr, "no connection: %s\n", pair->ep->why ? pair->ep->why : "no answer");
        FUZZ_CHECK(attempt < 3);
        hang_up(pair);
    }
}

/* A put, a get and an atomic, then a flush. */
static void use_key(pair_t *pair, const void *key, size_t length)
{
    const weft_atomic_t add = {WEFT_ATOMIC_ADD, 8, 1, 0};
    weft_rkey_t *rkey = NULL;

    if (weft_rkey_unpack(pair->ep, key, length, &rkey) == 0) {
        uint64_t start = rkey->remote.address, end = start + rkey->remote.length;
        weft_op_t *op = pair_op(pair, LONG);

        pair_started(op, weft_put(pair->ep, op->arg, LONG, start, rkey, 0, op));
        op = pair_op(pair, 64);
        pair_started(op, weft_get(pair->ep, op->arg, 64, end - 64, rkey, 0, op));
        op = pair_op(pair, 8);
        pair_started(op, weft_atomic_fetch(pair->ep, &add, op->arg, end - 8, rkey, 0, op));
        op = pair_op(pair, 0);
        pair_started(op, weft_ep_flush(pair->ep, op));
        await(pair, is_idle, WHILE);
    }
    hang_up(pair);
    weft_rkey_release(rkey);
}

/* ---- The parsers ---- */

/* An interface watches the process that an address names, which must be this one or none. */
static void confine(uint8_t *bytes, size_t length)
{
    weft_rc_address_t address;

    if (weft_rc_address_unpack(bytes, length, &address) || address.pid == (uint32_t)getpid())
        return;
    address.pid = NO_PROCESS;
    weft_rc_address_pack(&address, bytes);
}

static bool leads_to(const weft_rc_iface_t *iface, const uint8_t *part)
{
    weft_rc_address_t address;

    return !weft_rc_address_unpack(part, WEFT_RC_ADDRESS_LENGTH, &address) &&
           address.name == iface->address.name && address.place.lid == iface->address.place.lid &&
           address.datagram_qp == iface->address.datagram_qp;
}

/* The input is for mutate(). */
static void try_address(pair_t *pair, const uint8_t *data, size_t size)
{
    weft_rc_iface_t *near = iface_of(pair->near), *far = iface_of(pair->far);
    size_t length = WEFT_RC_ADDRESS_LENGTH;
    uint8_t *part = mutate(far->tl.address, &length, data, size);
    const void *key;

    confine(part, length);
    if (near->ops.reach(&near->tl, part, length) == 0) {
        call(pair, part);
        if (await(pair, is_answered, leads_to(far, part) ? WHILE : MOMENT) && pair->back) {
            send_message(pair, 2 * LONG);
            weft_rkey_pack(pair->mem, &key, &length);
            use_key(pair, key, length);
        } else {
            hang_up(pair);
        }
    }
    free(part);
}

/* The input is for mutate(). */
static void try_key(pair_t *pair, const uint8_t *data, size_t size)
{
    const void *original;
    uint8_t *key;
    size_t length;

    weft_rkey_pack(pair->mem, &original, &length);
    key = mutate(original, &length, data, size);
    connect_pair(pair, false);
    use_key(pair, key, length);
    free(key);
}

/* What an endpoint's side would put in a datagram of this notice. */
static weft_rc_end_t end_for(weft_rc_notice_t notice, const weft_ep_t *from, const weft_ep_t *to)
{
    weft_rc_link_t *link = link_of(notice == WEFT_RC_JOINED ? to : from);

    if (!link)
        return (weft_rc_end_t){0};
    if (notice >= WEFT_RC_JOIN && link->peer->iface->layer->qp_ops->join)
        return weft_xrc_link(link)->send_qp->end;
    return link->local;
}

static void start_datagram_qp(struct ibv_qp *qp, uint8_t port)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = port};

    FUZZ_CHECK(
        !ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
    attr.qp_state = IBV_QPS_RTR;
    FUZZ_CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
    attr.qp_state = IBV_QPS_RTS;
    FUZZ_CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

/* Sends an interface a datagram of zeros through the card, which alone shows what a length does. */
static void send_zeros(weft_rc_iface_t *to, uint32_t length)
{
    static uint8_t zeros[4096];
    const weft_ib_card_t *card = to->port.card;
    struct ibv_ah_attr path = weft_ib_path(&to->port, &to->address.place);
    struct ibv_ah *ah = ibv_create_ah(card->pd, &path);
    struct ibv_mr *mr = ibv_reg_mr(card->pd, zeros, sizeof(zeros), 0);
    struct ibv_cq *cq = ibv_create_cq(card->verbs, 1, NULL, NULL, 0);
    struct ibv_qp_init_attr attr = {.send_cq = cq,
                                    .recv_cq = cq,
                                    .cap = {1, 1, 1, 1, 0},
                                    .qp_type = IBV_QPT_UD,
                                    .sq_sig_all = 1};
    struct ibv_qp *qp = cq ? ibv_create_qp(card->pd, &attr) : NULL;
    struct ibv_sge piece = {(uintptr_t)zeros, length, mr ? mr->lkey : 0};
    struct ibv_send_wr *bad, wr = {.sg_list = &piece,
                                   .num_sge = length != 0,
                                   .opcode = IBV_WR_SEND,
                                   .wr.ud = {ah, to->address.datagram_qp, WEFT_RC_QKEY}};
    struct ibv_wc wc;

    FUZZ_CHECK(ah && mr && qp);
    start_datagram_qp(qp, to->port.number);
    FUZZ_CHECK(!ibv_post_send(qp, &wr, &bad));
    while (ibv_poll_cq(cq, 1, &wc) == 0)
        usleep(50);
    FUZZ_CHECK(wc.status == IBV_WC_SUCCESS);
    ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
    ibv_dereg_mr(mr);
    ibv_destroy_ah(ah);
}

/*
 * Each step is a code (1), a count (1) and that many bytes to XOR onto a true datagram. The code
 * has the notice (3 bits), and then a bit each: it goes to the caller, it is cut to the count, a
 * message follows, the workers get a moment, 32 times the count of zeros follow through the card.
 * In the variant, the call has not been answered yet.
 */
static void try_datagrams(pair_t *pair, const uint8_t *data, const uint8_t *end, bool calling)
{
    if (calling)
        call(pair, iface_of(pair->far)->tl.address);
    else
        connect_pair(pair, false);
    for (int steps = 0; end - data >= 2 && steps < MAX_STEPS; steps++) {
        uint8_t code = *data++, whole[WEFT_RC_DATAGRAM], *bytes;
        size_t count = *data++ % (WEFT_RC_DATAGRAM + 1), length = code & 16 ? count : sizeof(whole);
        bool back = code & 8;
        weft_rc_iface_t *from = iface_of(back ? pair->far : pair->near);
        weft_rc_iface_t *to = iface_of(back ? pair->near : pair->far);
        weft_rc_message_t message = {code & 7, !back, iface_of(pair->near)->last_request, {0}};

        message.end =
            end_for(message.notice, back ? pair->back : pair->ep, back ? pair->ep : pair->back);
        weft_rc_message_pack(&message, from, to->address.name, whole);
        for (size_t i = 0; i < count && data < end; i++)
            whole[i] ^= *data++;
        confine(whole + WEFT_RC_DATAGRAM_HEAD, sizeof(whole) - WEFT_RC_DATAGRAM_HEAD);
        bytes = malloc(length ? length : 1); /* so that a sanitizer sees any read past it */
        FUZZ_CHECK(bytes);
        weft_async_lock(weft_rc_env(to));
        weft_rc_take_datagram(to, memcpy(bytes, whole, length), length);
        weft_async_unlock(weft_rc_env(to));
        free(bytes);
        if (code & 128)
            send_zeros(to, 32 * (uint32_t)count);
        if (code & 32)
            send_message(pair, 8);
        if (code & 64)
            await(pair, never, MOMENT);
    }
    pair_settle(pair);
    hang_up(pair);
}

static void post_segment(weft_rc_link_t *link, uint32_t imm, size_t length)
{
    static uint8_t payload[WEFT_RC_SEGMENT];
    weft_rc_work_t work = {
        .opcode = WEFT_RC_SEND, .signal = true, .imm = (uint8_t)imm, .length = (uint32_t)length};
    uint32_t tag = link->imm;

    link->imm ^= imm - work.imm;
    weft_rc_post_copy(link, &work, &(struct iovec){payload, length}, 1);
    link->imm = tag;
}

/* A closed link delivers nothing. It lasts until its task runs, which polling alone does not do. */
static void close_unread(pair_t *pair)
{
    weft_tl_link_t *link = pair->back->lane.link;
    uint64_t received = link->received;

    usleep(MOMENT * 1000);
    weft_ep_close(pair->back, WEFT_CLOSE_FORCE, NULL);
    pair->back = NULL;
    link->iface->ops->progress(link->iface);
    FUZZ_CHECK(link->received == received);
}

/*
 * Each step is a code (1), an immediate (4) and a length (2), which go through the card. The code's
 * bits: the far side sends a message, it closes before it looks, the workers wait for the segment.
 * In the variant, the far side's tag is 0.
 */
static void try_segments(pair_t *pair, const uint8_t *data, const uint8_t *end, bool tag_zero)
{
    connect_pair(pair, tag_zero);
    for (int steps = 0; end - data >= 7 && steps < MAX_STEPS && !has_stopped(pair); steps++) {
        uint8_t code = *data++;
        uint32_t imm = (uint32_t)weft_unpack(&data, 4);
        size_t length = weft_unpack(&data, 2) % (WEFT_RC_SEGMENT + 1);

        if (code & 1)
            pair_act(pair, 6, length);
        post_segment(link_of(pair->ep), imm, length);
        if (code & 2 && link_of(pair->back))
            close_unread(pair);
        if (code & 4)
            await(pair, is_idle, WHILE);
    }
    await(pair, is_idle, WHILE);
    pair_settle(pair);
    hang_up(pair);
}

FUZZ_TARGET(rdma)
{
    uint8_t mode = size ? *data++ : 0;
    pair_t *pair = open_pair(mode >> 2 & 3);

    size -= size != 0;
    if (mode % 4 == ADDRESS)
        try_address(pair, data, size);
    else if (mode % 4 == KEY)
        try_key(pair, data, size);
    else if (mode % 4 == DATAGRAMS)
        try_datagrams(pair, data, data + size, mode & VARIANT);
    else
        try_segments(pair, data, data + size, mode & VARIANT);
}
