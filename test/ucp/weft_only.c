/* What Weft's libucp promises beyond UCX's, where that would crash or abort. */
#include <dlfcn.h>

#include "trace.h"

/* A function that the oldest UCX lacks. */
static void *newer(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);

    REQUIRE(function != NULL);
    return function;
}

static void refusals(void)
{
    static const char noise[1024] = "no address, and no key either";
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = (const void *)noise};
    ucp_request_param_t odd = {UCP_OP_ATTR_FIELD_DATATYPE, .datatype = UCP_DATATYPE_STRIDED};
    ucs_status_t (*counter_init)(void) = newer("ucp_device_counter_init");
    ucp_rkey_h key;
    ucp_ep_h ep;

    REQUIRE(ucp_ep_create(a.worker, &params, &ep) == UCS_ERR_INVALID_PARAM);
    REQUIRE(ucp_ep_rkey_unpack(a.ep, noise, &key) == UCS_ERR_INVALID_PARAM);
    REQUIRE(finish(ucp_tag_send_nbx(a.ep, noise, 1, 1, &odd)) == UCS_ERR_UNSUPPORTED);
    REQUIRE(finish(ucp_am_send_nbx(a.ep, 1, noise, 5000, NULL, 0, &plain)) ==
            UCS_ERR_INVALID_PARAM);
    REQUIRE(ucp_ep_evaluate_perf(a.ep, NULL, NULL) == UCS_ERR_UNSUPPORTED);
    REQUIRE(counter_init() == UCS_ERR_UNSUPPORTED);
}

static void cut_elements(void)
{
    enum { COUNT = LONG / ELEMENT };
    ucp_request_param_t param = {UCP_OP_ATTR_FIELD_DATATYPE, .datatype = strided};
    unsigned char *out = make(LONG, 1), *in = make_strided(COUNT, 0);
    ucs_status_t (*query)(ucp_datatype_t, uint64_t *) = newer("ucp_dt_query");
    uint64_t attr[] = {7, 0, (uintptr_t)in, COUNT};
    void *receive = ucp_tag_recv_nbx(b.worker, in, COUNT, 1, UINT64_MAX, &param);

    OK(finish(ucp_tag_send_nbx(a.ep, out, COUNT * ELEMENT, 1, &plain)));
    OK(finish(receive));
    REQUIRE(holds_strided(in, COUNT, 1));
    OK(query(strided, attr));
    REQUIRE(attr[1] == COUNT * ELEMENT);
    free(out), free(in);
}

/* Open MPI does each of these. The endpoint has not connected yet, so the first put must wait. */
static void short_window(void)
{
    uint64_t words[2] = {0, 0}, old = 1, address = (uintptr_t)words;
    ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   words, .length = 4};
    ucs_status_t (*pack)(ucp_mem_h, uint64_t *, void **, size_t *) = newer("ucp_memh_pack");
    int (*compare)(ucp_worker_h, ucp_rkey_h, ucp_rkey_h, uint64_t *, int *) =
        newer("ucp_rkey_compare");
    ucp_rkey_h key, same;
    size_t length;
    ucp_mem_h mem;
    void *packed;
    int order = 1;

    OK(ucp_mem_map(b.context, &params, &mem));
    OK(pack(mem, &(uint64_t){0}, &packed, &length));
    OK(ucp_ep_rkey_unpack(a.ep, packed, &key));
    OK(ucp_ep_rkey_unpack(a.ep, packed, &same));
    compare(a.worker, key, same, &(uint64_t){0}, &order);
    REQUIRE(order == 0 && ucp_put_nbi(a.ep, "abcd", 4, address, same) == UCS_INPROGRESS);
    ucp_rkey_destroy(same);
    OK(ucp_worker_fence(a.worker));
    OK(finish(ucp_atomic_fetch_nb(a.ep, UCP_ATOMIC_FETCH_OP_FADD, 0, &old, 8, address, key, NULL)));
    REQUIRE(memcmp(&old, "abcd\0\0\0", 8) == 0);
    REQUIRE(ucp_atomic_add64(a.ep, 1, address, key) == UCS_ERR_INVALID_ADDR);
    REQUIRE(ucp_put_nbi(a.ep, "abcde", 5, address, key) == UCS_ERR_INVALID_ADDR);
    ucp_rkey_destroy(key);
    ucp_rkey_buffer_release(packed);
    OK(ucp_mem_unmap(b.context, mem));
}

static void on_error(void *status, ucp_ep_h ep, ucs_status_t error)
{
    (void)ep;
    *(ucs_status_t *)status = error;
}

static void never(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    (void)request, (void)status, (void)info;
    REQUIRE(!"a callback runs as its worker ends");
}

/* The peer goes with a receive open, and without a word. */
static void lost_peer(void)
{
    ucs_status_t error = UCS_OK;
    ucp_ep_params_t params = {UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_error, &error}};
    ucp_ep_h ep = connect_to(&a, &b, params);
    void *send = ucp_tag_send_sync_nbx(ep, "lost", 5, 2, &plain);

    OK(finish(ucp_ep_flush_nbx(ep, &plain)));
    ucp_tag_recv_nb(b.worker, NULL, 0, ucp_dt_make_contig(1), 3, UINT64_MAX, never);
    b.ep = NULL;
    close_side(&b);
    REQUIRE(finish(send) == UCS_ERR_CONNECTION_RESET);
    while (!error)
        progress();
    REQUIRE(error == UCS_ERR_CONNECTION_RESET);
    REQUIRE(finish(ucp_tag_send_nbx(ep, "late", 5, 2, &plain)) == error);
    OK(finish(ucp_ep_close_nbx(ep, &plain)));
}

void weft_only(void)
{
    short_window();
    refusals();
    cut_elements();
    lost_peer();
}

/* Prints the transports that the environment leaves, and how an endpoint's messages would travel.
 */
void settings(void)
{
    open_side(&a, (ucp_worker_params_t){0});
    open_side(&b, (ucp_worker_params_t){0});
    a.ep = connect_to(&a, &b, (ucp_ep_params_t){0});
    ucp_context_print_info(a.context, stdout);
    ucp_ep_print_info(a.ep, stdout);
}
