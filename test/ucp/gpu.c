/* GPU memory through UCP's calls. The stand-in's pointers fault if anything touches them. */
#include "trace.h"

typedef struct buffer {
    ucp_mem_h memh;
    char *data;
} buffer_t;

static void *descriptor;

static buffer_t allocate(const side_t *side)
{
    ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                                       UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                   .length = LONG, .flags = UCP_MEM_MAP_ALLOCATE,
                                   .memory_type = UCS_MEMORY_TYPE_CUDA};
    ucp_mem_attr_t attr = {UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_MEM_TYPE};
    buffer_t buffer;

    OK(ucp_mem_map(side->context, &params, &buffer.memh));
    OK(ucp_mem_query(buffer.memh, &attr));
    REQUIRE(attr.mem_type == UCS_MEMORY_TYPE_CUDA);
    buffer.data = attr.address;
    return buffer;
}

static void pass(const side_t *from, const void *data, const side_t *to, void *into, size_t length)
{
    void *receive = ucp_tag_recv_nbx(to->worker, into, length, 1, UINT64_MAX, &plain);

    OK(finish(ucp_tag_send_nbx(from->ep, data, length, 1, &plain)));
    OK(finish(receive));
}

/* Says whether b's GPU memory has that pattern. */
static bool has(const char *data, size_t length, int seed)
{
    unsigned char *copy = make(length, -1);
    bool right;

    pass(&b, data, &a, copy, length);
    right = holds(copy, length, seed);
    free(copy);
    return right;
}

static void fill(char *data, size_t length, int seed)
{
    unsigned char *bytes = make(length, seed);

    pass(&b, bytes, &a, data, length);
    free(bytes);
}

static ucs_status_t keep(void *arg, const void *header, size_t header_length, void *data,
                         size_t length, const ucp_am_recv_param_t *param)
{
    (void)arg, (void)header, (void)header_length, (void)length, (void)param;
    descriptor = data;
    return UCS_INPROGRESS;
}

static void each_kind_of_message(char *out, char *in, size_t length)
{
    ucp_request_param_t all = {UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    void *request;
    size_t got;

    fill(out, length, 1);
    pass(&a, out, &b, in, length);
    REQUIRE(has(in, length, 1));

    fill(out, length, 2);
    descriptor = NULL;
    request = ucp_am_send_nbx(a.ep, 1, NULL, 0, out, length, &plain);
    while (!descriptor)
        progress();
    OK(finish(ucp_am_recv_data_nbx(b.worker, descriptor, in, length, &plain)));
    OK(finish(request));
    REQUIRE(has(in, length, 2));

    fill(out, length, 3);
    request = ucp_stream_recv_nbx(b.ep, in, length, &got, &all);
    OK(finish(ucp_stream_send_nbx(a.ep, out, length, &plain)));
    OK(finish(request));
    REQUIRE(has(in, length, 3));
}

static void remote_memory(char *out, buffer_t region)
{
    ucp_request_param_t fetching = {UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                    .datatype = ucp_dt_make_contig(8), .reply_buffer = out + 8};
    uint64_t address = (uintptr_t)region.data;
    ucp_rkey_h key;
    size_t length;
    void *packed;

    OK(ucp_rkey_pack(b.context, region.memh, &packed, &length));
    OK(ucp_ep_rkey_unpack(a.ep, packed, &key));
    fill(out, LONG, 4);
    OK(finish(ucp_put_nbx(a.ep, out, LONG, address, key, &plain)));
    OK(finish(ucp_ep_flush_nbx(a.ep, &plain)));
    REQUIRE(has(region.data, LONG, 4));
    fill(out, 8, 5);
    OK(finish(ucp_atomic_op_nbx(a.ep, UCP_ATOMIC_OP_SWAP, out, 1, address, key, &fetching)));
    REQUIRE(has(region.data, 8, 5));
    pass(&a, out + 8, &b, region.data, 8);
    REQUIRE(has(region.data, 8, 4));
    ucp_rkey_destroy(key);
    ucp_rkey_buffer_release(packed);
}

void gpu(void)
{
    ucp_am_handler_param_t handler = {UCP_AM_HANDLER_PARAM_FIELD_ID |
                                          UCP_AM_HANDLER_PARAM_FIELD_CB |
                                          UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                      1, UCP_AM_FLAG_PERSISTENT_DATA, keep};
    ucp_context_attr_t attr = {UCP_ATTR_FIELD_MEMORY_TYPES};
    buffer_t out = allocate(&a), in = allocate(&b);

    OK(ucp_context_query(a.context, &attr));
    REQUIRE(attr.memory_types >> UCS_MEMORY_TYPE_CUDA & 1);
    OK(ucp_worker_set_am_recv_handler(b.worker, &handler));
    each_kind_of_message(out.data, in.data, 8);
    each_kind_of_message(out.data, in.data, LONG);
    remote_memory(out.data, in);
    OK(ucp_mem_unmap(a.context, out.memh));
    OK(ucp_mem_unmap(b.context, in.memh));
}
