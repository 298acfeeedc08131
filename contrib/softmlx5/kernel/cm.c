/* The part of the RDMA CM that finds a card by IP address. It makes no connections. */
#include "base/util.h"
#include "kernel/call.h"

#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>
#include <string.h>

enum { FIRST_EPHEMERAL_PORT = 32768, EPHEMERAL_PORTS = 28000 };

struct cm_id {
    struct sm_object object;
    struct sockaddr_in6 address; /* or a sockaddr_in; no family until it is bound */
    const struct sm_card *card;
    uint8_t gid[16];
};

struct command {
    struct rdma_ucm_cmd_hdr header;
    union {
        struct rdma_ucm_create_id create;
        struct rdma_ucm_destroy_id destroy;
        struct rdma_ucm_bind_ip bind;
        struct rdma_ucm_query query;
    };
};

static const struct sm_object_type id_type = {"CM ID", sizeof(struct cm_id), NULL};

static int respond(struct sm_call *call, const struct command *command, uint64_t address,
                   const void *response, size_t size)
{
    sm_dma_write(&call->file->memory, address, response, sm_min(size, command->header.out));
    return 0;
}

static int create_id(struct sm_call *call, const struct command *command)
{
    struct cm_id *id = sm_object_new(call->file, &id_type);

    sm_object_add(&id->object);
    return respond(call, command, command->create.response, &id->object.handle, sizeof(uint32_t));
}

static int destroy_id(struct sm_call *call, const struct command *command)
{
    struct rdma_ucm_destroy_id_resp response = {0};
    int error = sm_destroy(call, sm_object_find(call->file, &id_type, command->destroy.id), NULL);

    return error ? error
                 : respond(call, command, command->destroy.response, &response, sizeof(response));
}

static const struct sm_card *card_with(const struct sm_file *file, const uint8_t ip[16])
{
    for (const struct sm_card *card = file->card; card < file->card + file->card_count; card++)
        for (uint32_t i = 0; i < card->profile.address_count; i++)
            if (memcmp(card->profile.addresses[i], ip, 16) == 0)
                return card;
    return NULL;
}

/* Tells an address of another interface from one that is not this machine's. */
static int refuse_address(struct sm_call *call)
{
    int error = sm_upcall(call, (struct sm_upcall){.kind = SM_UPCALL_IS_LOCAL,
                                                   .address = call->request->address +
                                                              offsetof(struct command, bind.addr),
                                                   .length = sizeof(struct sockaddr_in6)});

    return error ? error : ENODEV;
}

static int bind_ip(struct sm_call *call, const struct command *command)
{
    struct cm_id *id = sm_object_find(call->file, &id_type, command->bind.id);
    const struct sockaddr_in6 *address = &command->bind.addr;
    uint8_t ip[16] = {[10] = 0xff, [11] = 0xff};
    static const uint8_t zeros[16];
    size_t size = address->sin6_family == AF_INET ? sizeof(struct in_addr) : sizeof(ip);

    if (!id || id->address.sin6_family)
        return EINVAL;
    if (address->sin6_family == AF_INET)
        memcpy(ip + 12, (const char *)address + offsetof(struct sockaddr_in, sin_addr), size);
    else if (address->sin6_family == AF_INET6)
        memcpy(ip, &address->sin6_addr, size);
    else
        return EAFNOSUPPORT;
    if (memcmp(ip + sizeof(ip) - size, zeros, size) != 0) {
        id->card = card_with(call->file, ip);
        if (!id->card)
            return refuse_address(call);
        memcpy(id->gid, id->card->profile.roce ? ip : id->card->gids[0].gid.raw, sizeof(id->gid));
    }
    id->address = *address;
    if (!address->sin6_port)
        id->address.sin6_port = htons(FIRST_EPHEMERAL_PORT + id->object.handle % EPHEMERAL_PORTS);
    return 0;
}

static int query_route(struct sm_call *call, const struct command *command)
{
    const struct cm_id *id = sm_object_find(call->file, &id_type, command->query.id);
    struct rdma_ucm_query_route_resp response = {0};

    if (!id)
        return EINVAL;
    response.src_addr = id->address;
    if (id->card) {
        response.node_guid = id->card->guid;
        response.port_num = SM_PORT;
        response.ib_route[0].pkey = UINT16_MAX;
        memcpy(response.ib_route[0].sgid, id->gid, sizeof(id->gid));
    }
    /* Without netlink, devices have no index, and librdmacm goes by the GUID. */
    return respond(call, command, command->query.response, &response,
                   offsetof(struct rdma_ucm_query_route_resp, ibdev_index));
}

int sm_cm_write(struct sm_call *call)
{
    struct command command = {0};

    if (call->request->size < sizeof(command.header))
        return EINVAL;
    memcpy(&command, call->request->data, sm_min(call->request->size, sizeof(command)));
    switch (command.header.cmd) {
    case RDMA_USER_CM_CMD_CREATE_ID:
        return create_id(call, &command);
    case RDMA_USER_CM_CMD_DESTROY_ID:
        return destroy_id(call, &command);
    case RDMA_USER_CM_CMD_BIND_IP:
        return bind_ip(call, &command);
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
        return query_route(call, &command);
    case RDMA_USER_CM_CMD_BIND:
        /* librdmacm tries this once, for AF_IB, and then keeps to the IP commands. */
        return EAFNOSUPPORT;
    default:
        return sm_explain(call->card, EOPNOTSUPP, "RDMA CM command %u is not modelled",
                          command.header.cmd);
    }
}
