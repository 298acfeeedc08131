/* Steers each endpoint's frames to a QP, joins the groups, and counts what the rules matched. */
#include <unistd.h>

#include "capture/raw.h"

enum { VLAN_ID_MASK = 0xfff };

/* libibverbs reads the parts back to back. The last has a pointer, which must come out aligned. */
typedef struct rule_text {
    uint32_t padding;
    struct ibv_flow_attr attr;
    struct ibv_flow_spec_eth eth;
    struct ibv_flow_spec_ipv4 ip;
    struct ibv_flow_spec_tcp_udp udp;
    struct ibv_flow_spec_counter_action count;
} rule_text_t;

_Static_assert(offsetof(rule_text_t, count) ==
                   offsetof(rule_text_t, udp) + sizeof(struct ibv_flow_spec_tcp_udp),
               "a rule has no gaps");

/*
 * The rule is exact, and carries no tag. Where rules overlap, the card feeds only one of them,
 * unless they are alike in all that; so this lets several programs capture one group.
 */
static struct ibv_flow *install(const weft_steering_t *steering, const weft_raw_port_t *port,
                                const weft_site_t *site, const struct sockaddr_in *endpoint,
                                struct ibv_qp *qp)
{
    rule_text_t rule = {
        .attr = {.type = IBV_FLOW_ATTR_NORMAL,
                 .size = (steering->counters ? sizeof(rule) : offsetof(rule_text_t, count)) -
                         offsetof(rule_text_t, attr),
                 .num_of_specs = steering->counters ? 4 : 3,
                 .port = port->number},
        .eth = {.type = IBV_FLOW_SPEC_ETH,
                .size = sizeof(rule.eth),
                .val.vlan_tag = htobe16(site->vlan),
                .mask.vlan_tag = site->vlan ? htobe16(VLAN_ID_MASK) : 0},
        .ip = {.type = IBV_FLOW_SPEC_IPV4,
               .size = sizeof(rule.ip),
               .val.dst_ip = endpoint->sin_addr.s_addr,
               .mask.dst_ip = UINT32_MAX},
        .udp = {.type = IBV_FLOW_SPEC_UDP,
                .size = sizeof(rule.udp),
                .val.dst_port = endpoint->sin_port,
                .mask.dst_port = UINT16_MAX},
        .count = {IBV_FLOW_SPEC_ACTION_COUNT, sizeof(rule.count), steering->counters}};

    memset(rule.eth.mask.dst_mac, 0xff, WEFT_MAC_SIZE);
    if (weft_is_group(endpoint->sin_addr))
        weft_group_mac(endpoint->sin_addr, rule.eth.val.dst_mac);
    else
        memcpy(rule.eth.val.dst_mac, site->mac, WEFT_MAC_SIZE);
    return ibv_create_flow(qp, &rule.attr);
}

static void drop_counters(weft_steering_t *steering)
{
    if (steering->counters)
        ibv_destroy_counters(steering->counters);
    steering->counters = NULL;
}

static void make_counters(weft_steering_t *steering, const weft_raw_port_t *port)
{
    struct ibv_counters_init_attr init = {0};
    struct ibv_counter_attach_attr packets = {.counter_desc = IBV_COUNTER_PACKETS};

    steering->counters = ibv_create_counters(port->card->verbs, &init);
    if (steering->counters && ibv_attach_counters_point_flow(steering->counters, &packets, NULL))
        drop_counters(steering);
}

static int add_rule(weft_steering_t *steering, const weft_raw_port_t *port, const weft_site_t *site,
                    struct ibv_qp *qp)
{
    const struct sockaddr_in *endpoint = &site->endpoints[steering->count];
    weft_rule_t *rule = &steering->rules[steering->count];

    *rule = (weft_rule_t){install(steering, port, site, endpoint, qp), -1};
    if (!rule->flow && !steering->count && steering->counters) {
        drop_counters(steering);
        rule->flow = install(steering, port, site, endpoint, qp);
    }
    if (!rule->flow)
        return weft_raw_fail(port, "install a flow rule");
    steering->count++;
    if (!weft_is_group(endpoint->sin_addr))
        return 0;
    /* It has no port, so nothing queues up on it. One socket could hold only 20 groups. */
    rule->member = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return rule->member < 0 ? weft_endpoint_fail("make a socket for", endpoint)
                            : weft_join_group(rule->member, site, endpoint);
}

int weft_steering_open(weft_steering_t *steering, const weft_raw_port_t *port,
                       const weft_site_t *site, struct ibv_qp *qp)
{
    int status = 0;

    steering->rules = calloc(site->count, sizeof(*steering->rules));
    if (!steering->rules)
        return weft_fail(-ENOMEM, "out of memory for %zu flow rules", site->count);
    make_counters(steering, port);
    while (!status && steering->count < site->count)
        status = add_rule(steering, port, site, qp);
    if (!status && !steering->counters)
        weft_log(WEFT_LOG_INFO, "%s: flow counters are refused, so drops are unknown",
                 port->card->name);
    return status;
}

void weft_steering_close(weft_steering_t *steering)
{
    for (size_t i = 0; i < steering->count; i++) {
        if (steering->rules[i].member >= 0)
            close(steering->rules[i].member);
        ibv_destroy_flow(steering->rules[i].flow);
    }
    drop_counters(steering);
    free(steering->rules);
}

int weft_steering_count_drops(const weft_steering_t *steering, const weft_raw_port_t *port,
                              weft_receiver_t *receiver,
                              uint64_t (*count_completed)(weft_receiver_t *receiver))
{
    uint64_t matched = 0, completed;

    if (!steering->counters) {
        receiver->dropped = WEFT_DROPS_UNKNOWN;
        return 0;
    }
    errno = ibv_read_counters(steering->counters, &matched, 1, 0);
    if (errno)
        return weft_ib_fail(port->card, "read its flow counter");
    /* Frames that arrive between the two counts hide drops until the next time; they add none. */
    completed = count_completed(receiver);
    if (matched > completed + receiver->dropped)
        receiver->dropped = matched - completed;
    return 0;
}
