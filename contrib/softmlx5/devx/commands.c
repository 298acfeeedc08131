/* The ioctls that carry firmware commands, and the kernel's checks on them. */
#include "base/util.h"
#include "devx/devx.h"

#include <string.h>

enum kind { GENERAL, CREATES, MODIFIES, QUERIES };

static const struct firmware_command {
    enum prm_opcode opcode;
    enum kind kind;
    size_t size;
    sm_command_handler *handler;
} commands[] = {
    {PRM_QUERY_HCA_CAP, GENERAL, PRM_HEAD_BYTES, sm_fw_query_caps},
    {PRM_QUERY_HCA_VPORT_CONTEXT, GENERAL, PRM_HEAD_BYTES, sm_fw_query_vport},
    {PRM_QUERY_LAG, GENERAL, PRM_HEAD_BYTES, sm_fw_query_lag},
    {PRM_CREATE_CQ, CREATES, PRM_QUEUE_BYTES, sm_fw_create_cq},
    {PRM_CREATE_RMP, CREATES, PRM_QUEUE_BYTES, sm_fw_create_rmp},
    {PRM_CREATE_QP, CREATES, PRM_QUEUE_BYTES, sm_fw_create_qp},
    {PRM_CREATE_DCT, CREATES, PRM_DCT_BYTES, sm_fw_create_dct},
    {PRM_ALLOC_FLOW_COUNTER, CREATES, PRM_HEAD_BYTES, sm_fw_create_counter},
    {PRM_RST2INIT_QP, MODIFIES, PRM_QUEUE_BYTES, sm_fw_modify_qp},
    {PRM_INIT2INIT_QP, MODIFIES, PRM_QUEUE_BYTES, sm_fw_modify_qp},
    {PRM_INIT2RTR_QP, MODIFIES, PRM_QUEUE_BYTES, sm_fw_modify_qp},
    {PRM_RTR2RTS_QP, MODIFIES, PRM_QUEUE_BYTES, sm_fw_modify_qp},
    {PRM_RTS2RTS_QP, MODIFIES, PRM_QUEUE_BYTES, sm_fw_modify_qp},
    {PRM_2ERR_QP, MODIFIES, PRM_HEAD_BYTES, sm_fw_modify_qp},
    {PRM_2RST_QP, MODIFIES, PRM_HEAD_BYTES, sm_fw_modify_qp},
    {PRM_QUERY_QP, QUERIES, PRM_HEAD_BYTES, sm_fw_query_qp},
    {PRM_QUERY_FLOW_COUNTER, QUERIES, PRM_COUNTER_BYTES, sm_fw_query_counter},
};

int sm_refuse(struct sm_command *command, enum prm_status status, const char *why)
{
    uint32_t syndrome = 0;

    for (const char *letter = why; *letter; letter++)
        syndrome = (syndrome * 31 + *letter) & SM_24_BITS;
    prm_set(command->out, PRM_STATUS, status);
    prm_set(command->out, PRM_SYNDROME, syndrome);
    return sm_explain(command->card, EREMOTEIO, "firmware command %#x, syndrome %#x: %s",
                      (unsigned)prm_get(command->in, PRM_OPCODE), syndrome, why);
}

bool sm_command_uses(struct sm_command *command, struct sm_object *object)
{
    struct sm_object **slot = command->object->uses;

    if (!object || object->file->owner != command->call->file->owner)
        return false;
    while (*slot)
        slot++;
    *slot = object;
    return true;
}

struct sm_uar *sm_command_uar(struct sm_command *command, uint32_t page)
{
    struct sm_object *object;
    struct sm_uar *uar = sm_uar_find(command->call, page, &object);

    return sm_command_uses(command, object) ? uar : NULL;
}

struct sm_pd_object *sm_command_pd(struct sm_command *command, uint32_t number)
{
    sm_list_each (node, &command->call->file->owner->objects) {
        struct sm_pd_object *pd = sm_container(node, struct sm_pd_object, object.link);

        if (pd->object.type == &sm_pd_type && pd->number == number)
            return sm_command_uses(command, &pd->object) ? pd : NULL;
    }
    return NULL;
}

/* The attribute `in` holds the command, and the one before it the handle of its object, if any. */
static int execute(struct sm_command *command, struct sm_call *call, enum kind kind, uint16_t in)
{
    uint64_t opcode;

    memset(command, 0, sizeof(*command));
    command->call = call;
    command->card = call->card;
    command->size = sm_in(call, in, command->in, sizeof(command->in));
    opcode = prm_get(command->in, PRM_OPCODE);
    if (kind >= MODIFIES) {
        command->object = sm_table_find(&call->file->owner->handles, sm_number_in(call, in - 1));
        if (!command->object)
            return ENOENT;
    }
    for (const struct firmware_command *known = commands; known < commands + SM_COUNT(commands);
         known++) {
        if (known->opcode != opcode)
            continue;
        if (known->kind != kind || command->size < PRM_HEAD_BYTES)
            return sm_explain(call->card, EINVAL, "command %#x does not go with this call",
                              known->opcode);
        if (command->size < known->size)
            return sm_refuse(command, PRM_BAD_INPUT_LENGTH, "it is too short");
        if (call->card->faults.refused_command == opcode + 1)
            return sm_refuse(command, PRM_BAD_OPCODE, "this function may not use it");
        return known->handler(command);
    }
    return sm_explain(call->card, EOPNOTSUPP, "firmware command %#x is not modelled",
                      (unsigned)opcode);
}

/* The attribute after `in` takes the answer. */
static int answer(struct sm_command *command, struct sm_call *call, enum kind kind, uint16_t in)
{
    int error =
        sm_out_room(call, in + 1) < PRM_HEAD_BYTES ? EINVAL : execute(command, call, kind, in);

    if (!error || error == EREMOTEIO)
        sm_out(call, in + 1, command->out, sizeof(command->out));
    return error;
}

int sm_devx_general(struct sm_call *call)
{
    struct sm_command command;

    return answer(&command, call, GENERAL, MLX5_IB_ATTR_DEVX_OTHER_CMD_IN);
}

int sm_devx_create(struct sm_call *call)
{
    struct sm_command command = {.object = NULL};
    int error = answer(&command, call, CREATES, MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);

    if (error) {
        free(command.object);
        return error;
    }
    sm_object_add(command.object);
    call->card->counters[SM_DEVX_OBJECTS]++;
    sm_out_handle(call, MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, command.object);
    return 0;
}

int sm_devx_modify(struct sm_call *call)
{
    struct sm_command command;

    return answer(&command, call, MODIFIES, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN);
}

int sm_devx_query(struct sm_call *call)
{
    struct sm_command command;

    return answer(&command, call, QUERIES, MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN);
}

/* The answer goes to a channel, behind the caller's id. The firmware's refusal is an answer too. */
int sm_devx_query_async(struct sm_call *call)
{
    uint64_t id = sm_number_in(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_WR_ID);
    uint64_t size = sm_number_in(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_OUT_LEN);
    uint8_t packet[sizeof(id) + PRM_CAPS_BYTES];
    struct sm_channel *channel = NULL;
    struct sm_command command;
    int error = size < PRM_HEAD_BYTES || size > PRM_CAPS_BYTES
                    ? EINVAL
                    : sm_answer_channel(call, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_FD, &channel);

    if (error)
        return error;
    error = execute(&command, call, QUERIES, MLX5_IB_ATTR_DEVX_OBJ_QUERY_ASYNC_CMD_IN);
    if (!error || error == EREMOTEIO) {
        memcpy(packet, &id, sizeof(id));
        memcpy(packet + sizeof(id), command.out, size);
        sm_channel_post_packet(channel, packet, sizeof(id) + size);
        call->card->counters[SM_ASYNC_COMMANDS]++;
        error = 0;
    }
    sm_channel_release(channel);
    return error;
}

int sm_devx_destroy(struct sm_call *call)
{
    static const struct sm_object_type *const types[] = {&sm_devx_cq_type, &sm_devx_srq_type,
                                                         &sm_devx_qp_type, &sm_counter_type};
    struct sm_object *object = NULL;

    for (size_t i = 0; i < SM_COUNT(types) && !object; i++)
        object = sm_object_in(call, MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE, types[i]);
    return sm_destroy(call, object, NULL);
}

int sm_devx_query_eqn(struct sm_call *call)
{
    uint64_t vector = sm_number_in(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_USER_VEC);

    if (vector >= SM_COMPLETION_VECTORS)
        return EINVAL;
    sm_out_u32(call, MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, SM_FIRST_EVENT_QUEUE + vector);
    return 0;
}
