/* The commands on flow rules and their counters. */
#include "base/util.h"
#include "card/flow.h"
#include "kernel/raw.h"

#include <netinet/in.h>
#include <string.h>

enum { MAX_SPEC_BYTES = 1024, MAX_POINTS = 16, MAX_PRIORITY = 3 };
enum { USES_QP, USES_COUNTERS };

struct counters_object {
    struct sm_object object;
    struct sm_flow_count count;
    uint32_t point_count; /* 0 until a rule has used them */
    struct mlx5_ib_flow_counters_desc points[MAX_POINTS];
};

struct flow_object {
    struct sm_object object;
    struct sm_flow flow;
};

static void destroy_flow(struct sm_object *object)
{
    sm_flow_remove(&((struct flow_object *)object)->flow);
}

static const struct sm_object_type flow_type = {"flow", sizeof(struct flow_object), destroy_flow};
static const struct sm_object_type counters_type = {"counter set", sizeof(struct counters_object),
                                                    NULL};

/* A filter is its values and then its mask. An older, shorter one leaves its last fields open. */
static int take_filter(struct sm_flow *flow, const struct ib_uverbs_flow_spec_hdr *spec,
                       size_t offset, size_t room)
{
    size_t size = (spec->size - sizeof(*spec)) / 2;
    const uint8_t *filter = (const uint8_t *)(spec + 1);

    if (size > room)
        return EOPNOTSUPP;
    memcpy((uint8_t *)&flow->value + offset, filter, size);
    memcpy((uint8_t *)&flow->mask + offset, filter + size, size);
    return 0;
}

static int take_counters(struct flow_object *rule, const struct ib_uverbs_flow_spec_hdr *spec)
{
    struct ib_uverbs_flow_spec_action_count action;
    struct counters_object *counters;

    if (spec->size != sizeof(action))
        return EINVAL;
    memcpy(&action, spec, sizeof(action));
    counters = sm_object_find(rule->object.file, &counters_type, action.handle);
    if (!counters)
        return EINVAL;
    rule->object.uses[USES_COUNTERS] = &counters->object;
    rule->flow.count = &counters->count;
    return 0;
}

static int take_spec(struct flow_object *rule, const struct ib_uverbs_flow_spec_hdr *spec)
{
    struct sm_flow *flow = &rule->flow;
    struct sm_headers *value = &flow->value, *mask = &flow->mask;

    switch (spec->type) {
    case IBV_FLOW_SPEC_ETH:
        return take_filter(flow, spec, offsetof(struct sm_headers, eth), sizeof(value->eth));
    case IBV_FLOW_SPEC_IPV4:
        value->ip_version = 4;
        mask->ip_version = UINT8_MAX;
        return take_filter(flow, spec, offsetof(struct sm_headers, ipv4), sizeof(value->ipv4));
    case IBV_FLOW_SPEC_IPV6:
        value->ip_version = 6;
        mask->ip_version = UINT8_MAX;
        return take_filter(flow, spec, offsetof(struct sm_headers, ipv6), sizeof(value->ipv6));
    case IBV_FLOW_SPEC_TCP:
    case IBV_FLOW_SPEC_UDP:
        value->transport = spec->type == IBV_FLOW_SPEC_TCP ? IPPROTO_TCP : IPPROTO_UDP;
        mask->transport = UINT8_MAX;
        return take_filter(flow, spec, offsetof(struct sm_headers, ports), sizeof(value->ports));
    case IBV_FLOW_SPEC_ACTION_DROP:
        flow->drops = true;
        return 0;
    case IBV_FLOW_SPEC_ACTION_COUNT:
        return take_counters(rule, spec);
    default:
        return sm_explain(flow->qp->card, EOPNOTSUPP, "flow specification %#x is not modelled",
                          spec->type);
    }
}

/* Specifications are aligned to 4 bytes only, so each is copied out. */
static int take_specs(struct flow_object *rule, const uint8_t *bytes, size_t size, uint32_t count)
{
    uint64_t copy[MAX_SPEC_BYTES / sizeof(uint64_t)];
    const struct ib_uverbs_flow_spec_hdr *spec = (const void *)copy;
    int error = 0;

    for (; count && !error; count--) {
        if (size < sizeof(*spec))
            return EINVAL;
        memcpy(copy, bytes, size);
        if (spec->size < sizeof(*spec) || spec->size > size)
            return EINVAL;
        error = take_spec(rule, spec);
        bytes += spec->size;
        size -= spec->size;
    }
    if (rule->flow.mask.eth.vlan_tag)
        rule->flow.value.tagged = rule->flow.mask.tagged = true;
    return error || !size ? error : EINVAL;
}

/* The first rule that uses a set of counters says what each one counts. */
static int bind_counters(struct sm_call *call, struct counters_object *counters)
{
    struct {
        uint32_t count, reserved;
        uint64_t points;
        uint32_t point_count, reserved_too;
    } driver;

    sm_in(call, UVERBS_ATTR_UHW_IN, &driver, sizeof(driver));
    if (!driver.count || !driver.point_count)
        return counters->point_count ? 0 : EINVAL;
    if (counters->object.users || driver.point_count > MAX_POINTS)
        return EINVAL;
    if (sm_dma_fetch(&call->file->memory, driver.points, counters->points,
                     driver.point_count * sizeof(counters->points[0])))
        return EFAULT;
    counters->point_count = driver.point_count;
    return 0;
}

static int describe_flow(struct sm_call *call, struct flow_object *rule)
{
    uint8_t bytes[sizeof(struct ib_uverbs_create_flow) + MAX_SPEC_BYTES];
    size_t given = sm_in(call, UVERBS_ATTR_CORE_IN, bytes, sizeof(bytes));
    struct ib_uverbs_create_flow command;
    const struct ib_uverbs_flow_attr *attr = &command.flow_attr;
    struct sm_qp_object *qp;

    memcpy(&command, bytes, sizeof(command));
    qp = sm_object_find(call->file, &sm_qp_type, command.qp_handle);
    if (!qp || qp->shared->qp.type != IBV_QPT_RAW_PACKET || attr->port != SM_PORT ||
        attr->size > MAX_SPEC_BYTES || sizeof(command) + attr->size > given)
        return EINVAL;
    if (attr->type != IBV_FLOW_ATTR_NORMAL || attr->flags)
        return sm_explain(call->card, EOPNOTSUPP, "only normal rules without flags are modelled");
    if (attr->priority > MAX_PRIORITY)
        return ENOMEM;
    rule->object.uses[USES_QP] = &qp->object;
    rule->flow.qp = &qp->shared->qp;
    rule->flow.priority = attr->priority;
    return take_specs(rule, bytes + sizeof(command), attr->size, attr->num_of_specs);
}

int sm_create_flow(struct sm_call *call)
{
    struct flow_object *rule = sm_object_new(call->file, &flow_type);
    struct ib_uverbs_create_flow_resp response = {0};
    int error = sm_need_net_raw(call);

    if (!error)
        error = describe_flow(call, rule);
    if (!error)
        error = sm_may_create(call);
    if (!error && rule->object.uses[USES_COUNTERS])
        error = bind_counters(call, (struct counters_object *)rule->object.uses[USES_COUNTERS]);
    if (error) {
        free(rule);
        return error;
    }
    sm_flow_add(&rule->flow);
    sm_object_add(&rule->object);
    response.flow_handle = rule->object.handle;
    sm_out(call, UVERBS_ATTR_CORE_OUT, &response, sizeof(response));
    return 0;
}

int sm_destroy_flow(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_DESTROY_FLOW_HANDLE, &flow_type), NULL);
}

int sm_create_counters(struct sm_call *call)
{
    struct sm_object *counters;

    if (sm_may_create(call))
        return ENOMEM;
    counters = sm_object_new(call->file, &counters_type);
    sm_object_add(counters);
    sm_out_handle(call, UVERBS_ATTR_CREATE_COUNTERS_HANDLE, counters);
    return 0;
}

int sm_read_counters(struct sm_call *call)
{
    struct counters_object *counters =
        sm_object_in(call, UVERBS_ATTR_READ_COUNTERS_HANDLE, &counters_type);
    size_t room = sm_out_room(call, UVERBS_ATTR_READ_COUNTERS_BUFF) / sizeof(uint64_t);
    uint64_t values[MAX_POINTS] = {0};

    if (!counters || !counters->object.users)
        return EINVAL;
    for (uint32_t i = 0; i < counters->point_count; i++) {
        const struct mlx5_ib_flow_counters_desc *point = &counters->points[i];

        if (point->index >= sm_min(room, MAX_POINTS))
            return EINVAL;
        values[point->index] += point->description == IBV_COUNTER_PACKETS ? counters->count.packets
                                                                          : counters->count.bytes;
    }
    sm_out(call, UVERBS_ATTR_READ_COUNTERS_BUFF, values, sizeof(values));
    return 0;
}

int sm_destroy_counters(struct sm_call *call)
{
    return sm_destroy(call, sm_object_in(call, UVERBS_ATTR_DESTROY_COUNTERS_HANDLE, &counters_type),
                      NULL);
}
