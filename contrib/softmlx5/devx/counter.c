/* Flow counters. No steering rule of the model names one, so only an injected fault moves them. */
#include "devx/devx.h"

struct counter {
    struct sm_object object;
    uint32_t number;
    uint64_t start; /* the card's counted packets when it was made, or last cleared */
};

static void destroy_counter(struct sm_object *object)
{
    object->file->card->counters[SM_DEVX_OBJECTS]--;
}

const struct sm_object_type sm_counter_type = {"flow counter", sizeof(struct counter),
                                               destroy_counter};

int sm_fw_create_counter(struct sm_command *command)
{
    static uint32_t last_number = 0x8000;
    struct counter *counter = sm_object_new(command->call->file, &sm_counter_type);

    command->object = &counter->object;
    counter->number = ++last_number;
    counter->start = command->card->counted_packets;
    prm_set(command->out, PRM_COUNTER_MADE, counter->number);
    return sm_may_create(command->call);
}

int sm_fw_query_counter(struct sm_command *command)
{
    struct counter *counter = (struct counter *)command->object;
    uint64_t packets;

    if (counter->object.type != &sm_counter_type ||
        counter->number != prm_get(command->in, PRM_COUNTER_ID))
        return sm_explain(command->card, EINVAL, "the command and the handle name two objects");
    packets = command->card->counted_packets - counter->start;
    prm_set(command->out, PRM_COUNTER_PACKETS, packets);
    prm_set(command->out, PRM_COUNTER_OCTETS, packets * SM_COUNTED_PACKET);
    if (prm_get(command->in, PRM_COUNTER_CLEAR))
        counter->start += packets;
    return 0;
}
