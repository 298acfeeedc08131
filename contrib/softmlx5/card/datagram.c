/* Delivers UD messages, behind the 40 bytes that are kept for their network header. */
#include "card/work.h"

#include <netinet/ip.h>
#include <string.h>

enum { NEXT_HEADER_IB = 0x1b, TRANSPORT_HEADERS = 24, UDP_HEADER = 8 };

union header {
    struct ibv_grh grh;
    struct {
        uint8_t unused[sizeof(struct ibv_grh) - sizeof(struct iphdr)];
        union {
            struct iphdr ipv4;
            uint16_t ipv4_words[sizeof(struct iphdr) / 2];
        };
    };
};

static void fill_ipv4(union header *header, const struct sm_path *path, const uint8_t *source,
                      uint32_t length)
{
    uint32_t sum = 0;

    header->ipv4 = (struct iphdr){.version = 4,
                                  .ihl = sizeof(struct iphdr) / 4,
                                  .tos = path->traffic_class,
                                  .tot_len = htobe16(sizeof(struct iphdr) + length),
                                  .frag_off = htobe16(IP_DF),
                                  .ttl = path->hop_limit,
                                  .protocol = IPPROTO_UDP};
    memcpy(&header->ipv4.saddr, source + 12, sizeof(header->ipv4.saddr));
    memcpy(&header->ipv4.daddr, path->gid + 12, sizeof(header->ipv4.daddr));
    for (size_t i = 0; i < sizeof(struct iphdr) / 2; i++)
        sum += header->ipv4_words[i];
    sum = (sum & 0xffff) + (sum >> 16);
    header->ipv4.check = ~(sum + (sum >> 16));
}

static void fill_header(union header *header, const struct sm_work *work)
{
    const struct sm_path *path = &work->path;
    const struct sm_gid *source = &work->qp->card->gids[path->source_gid_index];
    bool udp = source->type == IBV_GID_TYPE_ROCE_V2;
    uint32_t length = (work->local.length + 3) / 4 * 4 + TRANSPORT_HEADERS + udp * UDP_HEADER +
                      work->has_immediate * sizeof(work->immediate);

    memset(header, 0, sizeof(*header));
    if (udp && sm_gid_is_ipv4(path->gid)) {
        fill_ipv4(header, path, source->gid.raw, length);
        return;
    }
    header->grh.version_tclass_flow =
        htobe32(6 << 28 | path->traffic_class << 20 | path->flow_label);
    header->grh.paylen = htobe16(length);
    header->grh.next_hdr = udp ? IPPROTO_UDP : NEXT_HEADER_IB;
    header->grh.hop_limit = path->hop_limit;
    header->grh.sgid = source->gid;
    memcpy(header->grh.dgid.raw, path->gid, sizeof(path->gid));
}

static int place(const struct sm_work *work, const struct sm_receive *receive, const void *payload)
{
    struct sm_buffer front, rest;
    union header header;
    int syndrome = sm_receive_buffer(receive, sizeof(header), work->local.length, &rest);

    if (!syndrome && work->path.global)
        syndrome = sm_receive_buffer(receive, 0, sizeof(header), &front);
    if (syndrome)
        return syndrome;
    if (work->path.global) {
        fill_header(&header, work);
        sm_dma_scatter(&front, &header, sizeof(header));
    }
    sm_dma_scatter(&rest, payload, work->local.length);
    return 0;
}

static bool deliver(const struct sm_work *work)
{
    struct sm_card *card = work->qp->card;
    struct sm_qp *qp = sm_route(work);
    struct sm_receive receive;
    uint8_t payload[4096];
    struct sm_cqe cqe;
    int syndrome;

    if (!qp || sm_dma_gather(&work->local, payload))
        return false;
    if (work->qkey != qp->settings.qkey)
        return sm_explain(card, false, "QP %#x drops a datagram with Q_Key %#x: its own is %#x",
                          qp->number, work->qkey, qp->settings.qkey);
    if (work->local.length > sm_mtu_bytes(qp->card->mtu))
        return sm_explain(card, false, "QP %#x drops a datagram above its MTU", qp->number);
    if (!(qp->srq ? sm_srq_take(qp->srq, &receive) : sm_rq_take(&qp->rq, &receive)))
        return sm_explain(card, false, "QP %#x drops a datagram: no receive is posted", qp->number);

    sm_receive_cqe(work, qp, receive.counter, &cqe);
    cqe.entry.byte_cnt = htobe32(sizeof(union header) + work->local.length);
    syndrome = place(work, &receive, payload);
    if (syndrome) {
        sm_receive_cqe_fail(&cqe, syndrome);
        sm_qp_set_state(qp, IBV_QPS_ERR);
    }
    sm_cq_push(qp->receive_cq, &cqe);
    return true;
}

void sm_deliver_datagram(const struct sm_work *work)
{
    struct sm_card *card = work->qp->card;

    if (card->faults.drop_datagrams)
        card->faults.drop_datagrams--;
    else if (deliver(work))
        return;
    card->counters[SM_DROPPED_DATAGRAMS]++;
}
