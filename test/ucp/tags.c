/* The trace of tagged messages, requests, datatypes and threads. */
#include <pthread.h>

#include "trace.h"

static const ucp_datatype_t bytes = ucp_dt_make_contig(1);
static const ucp_tag_t all = UINT64_MAX;

static void received(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    sent(request, status);
    if (status == UCS_OK)
        say("callback: tag %d, %zu bytes", (int)info->sender_tag, info->length);
    else if (status == UCS_ERR_MESSAGE_TRUNCATED)
        say("callback: tag %d, truncated", (int)info->sender_tag);
    else
        say("callback: %s", name_of(status));
}

static void *post(void *data, size_t length, ucp_tag_t tag, ucp_tag_t mask)
{
    void *request = ucp_tag_recv_nb(b.worker, data, length, bytes, tag, mask, received);

    REQUIRE(UCS_PTR_IS_PTR(request));
    say("posted: %s", name_of(ucp_request_check_status(request)));
    return request;
}

static void send_now(const void *data, size_t length, ucp_tag_t tag)
{
    OK(finish_send(ucp_tag_send_nb(a.ep, data, length, bytes, tag, sent)));
}

static void sizes(const unsigned char *out)
{
    for (size_t length = 0; length <= LONG; length = length * 11 + 1) {
        unsigned char *in = make(length, 0), *cut = make(length, 0);
        void *whole = post(in, length, 1, all), *part = post(cut, length / 2, 2, all);

        send_now(out, length, 1);
        say("whole: %s", name_of(finish(whole)));
        OK(finish_send(ucp_tag_send_nbx(a.ep, out, length, 2, &reported)));
        say("half: %s", name_of(finish(part)));
        REQUIRE(holds(in, length, 1));
        free(in), free(cut);
    }
}

static void matching(const unsigned char *out)
{
    char in[4][8];
    void *requests[4];

    say("the oldest receive that matches takes a message");
    requests[0] = post(in[0], 8, 0x20, 0xf0);
    requests[1] = post(in[1], 8, 0x11, all);
    requests[2] = post(in[2], 8, 0, 0);
    requests[3] = post(in[3], 8, 0x11, all);
    for (size_t i = 0; i < 4; i++)
        send_now(out, i + 1, i == 3 ? 0x2f : 0x11);
    for (size_t i = 0; i < 4; i++)
        OK(finish(requests[i]));

    say("a receive gets the oldest message, inside the call");
    for (size_t i = 0; i < 3; i++)
        send_now(out, i + 4, 0x30 + i % 2);
    settle();
    OK(finish(post(in[0], 8, 0x31, all)));
    OK(finish(post(in[0], 8, 0x30, 0xf0)));
    say("too short: %s", name_of(finish(post(in[0], 1, 0, 0))));
}

static void probing(const unsigned char *out, size_t length)
{
    void *send = ucp_tag_send_nbx(a.ep, out, length, 5, &plain);
    unsigned char *in = make(length, 0);
    ucp_tag_message_h message;
    ucp_tag_recv_info_t info;

    while (!ucp_tag_probe_nb(b.worker, 5, all, 0, &info))
        progress();
    say("probed: tag %d, %zu bytes", (int)info.sender_tag, info.length);
    message = ucp_tag_probe_nb(b.worker, 0, 0, 1, &info);
    REQUIRE(message && !ucp_tag_probe_nb(b.worker, 0, 0, 0, &info));
    OK(finish(ucp_tag_msg_recv_nb(b.worker, in, length, bytes, message, received)));
    OK(finish(send));
    REQUIRE(holds(in, length, 1));
    free(in);
}

void tags(void)
{
    unsigned char *out = make(LONG, 1), in[8];
    void *send;

    sizes(out);
    matching(out);
    probing(out, 9);
    probing(out, LONG);

    send = ucp_tag_send_sync_nb(a.ep, out, 8, bytes, 6, sent);
    settle();
    say("synchronous, unmatched: %s", name_of(ucp_request_check_status(send)));
    ucp_request_cancel(a.worker, send);
    OK(finish(post(in, 8, 6, all)));
    say("synchronous, cancelled in vain: %s", name_of(finish(send)));
    free(out);
}

/* ---- Requests ---- */

static void received_and_released(void *request, ucs_status_t status,
                                  const ucp_tag_recv_info_t *info, void *user_data)
{
    say("callback: %s, %zu bytes, for %s", name_of(status), info->length, (char *)user_data);
    ucp_request_release(request);
}

static void counted(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                    void *count)
{
    (void)request, (void)status, (void)info;
    ++*(int *)count;
}

static void letting_go(void)
{
    ucp_request_param_t param = {UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA};
    int freed = 0, released = 0;
    char in[2][4] = {"", ""};

    param.cb.recv = counted;
    param.user_data = &freed;
    ucp_request_free(ucp_tag_recv_nbx(b.worker, in[0], 4, 1, all, &param));
    param.user_data = &released;
    ucp_request_release(ucp_tag_recv_nbx(b.worker, in[1], 4, 1, all, &param));
    send_now("one", 4, 1);
    send_now("two", 4, 1);
    settle();
    say("freed: %d callbacks, '%s'; released: %d, '%s'", freed, in[0], released, in[1]);

    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    param.cb.recv = received_and_released;
    param.user_data = "a receive";
    send_now("one", 4, 1);
    settle();
    say("a request: %d", UCS_PTR_IS_PTR(ucp_tag_recv_nbx(b.worker, in[0], 4, 1, all, &param)));
}

static void own_requests(void)
{
    ucp_context_attr_t attr = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    ucp_request_param_t param = {UCP_OP_ATTR_FIELD_REQUEST};
    unsigned char *out = make(LONG, 2), *in = make(LONG, 0);
    char *blocks[2], *send, *receive;
    ucp_tag_recv_info_t info;

    OK(ucp_context_query(a.context, &attr));
    send = (blocks[0] = (char *)make(attr.request_size, 3)) + attr.request_size;
    receive = (blocks[1] = (char *)make(attr.request_size, 4)) + attr.request_size;
    OK(ucp_tag_recv_nbr(b.worker, in, LONG, bytes, 7, all, receive));
    say("own send: %s", name_of(ucp_tag_send_nbr(a.ep, out, LONG, bytes, 7, send)));
    while (ucp_tag_recv_request_test(receive, &info) == UCS_INPROGRESS ||
           ucp_request_check_status(send) == UCS_INPROGRESS)
        progress();
    say("own receive: %zu bytes", info.length);
    REQUIRE(holds(in, LONG, 2));

    send_now(out, 5, 8);
    settle();
    param.request = receive;
    REQUIRE(ucp_tag_recv_nbx(b.worker, in, 9, 8, all, &param) == NULL);
    OK(ucp_request_test(receive, &info));
    say("own receive, at once: tag %d, %zu bytes", (int)info.sender_tag, info.length);

    REQUIRE(ucp_tag_recv_nbx(b.worker, in, 9, 8, all, &param) == receive);
    ucp_request_cancel(b.worker, receive);
    say("own receive, cancelled: %s", name_of(ucp_request_check_status(receive)));
    free(blocks[0]), free(blocks[1]), free(out), free(in);
    settle();
}

static void immediacy(void)
{
    ucp_request_param_t param = reported;
    unsigned char *out = make(LONG, 2);
    area_t *request;
    char in[8];

    param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    request = ucp_tag_send_nbx(a.ep, out, 8, 9, &param);
    REQUIRE(UCS_PTR_IS_PTR(request));
    settle();
    say("a send that must have a request: %d callback", request->calls);
    OK(finish(request));

    param.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    say("a long send at once: %s", name_of(finish(ucp_tag_send_nbx(a.ep, out, LONG, 9, &param))));
    for (int i = 0; i < 2; i++)
        say("a receive at once: %s",
            name_of(finish(ucp_tag_recv_nbx(b.worker, in, 8, 9, all, &param))));
    free(out);
}

void requests(void)
{
    char in[8];
    void *request = post(in, 8, 1, all);

    ucp_request_cancel(b.worker, request);
    say("after the cancel: %s", name_of(ucp_request_check_status(request)));
    ucp_request_cancel(b.worker, request);
    finish(request);
    letting_go();
    own_requests();
    immediacy();
}

/* ---- Datatypes ---- */

static ucp_request_param_t typed(ucp_datatype_t datatype)
{
    return (ucp_request_param_t){UCP_OP_ATTR_FIELD_DATATYPE, .datatype = datatype};
}

/* The last kind can be received only from its own kind, as UCX cuts the others anywhere. */
void datatypes(void)
{
    for (size_t count = 1; count < LONG / ELEMENT; count *= 47) {
        size_t length = count * ELEMENT;
        unsigned char *out = make(length, 5), *spaced = make_strided(count, 5);

        for (int pair = 0; pair < 7; pair++) {
            int from = pair < 6 ? pair / 2 : 2, to = pair < 6 ? pair % 2 : 2;
            unsigned char *in = to == 2 ? make_strided(count, 0) : make(length, 0);
            ucp_dt_iov_t source[] = {{out, 5}, {NULL, 0}, {out + 5, length - 5}};
            ucp_dt_iov_t sink[] = {{in, length - 2}, {in + length - 2, 2}};
            ucp_request_param_t params[] = {typed(ucp_dt_make_contig(ELEMENT)),
                                            typed(ucp_dt_make_iov()), typed(strided)};
            const void *data[] = {out, source, spaced};
            void *send =
                ucp_tag_send_nbx(a.ep, data[from], from == 1 ? 3 : count, 1, &params[from]);

            if (pair % 3 == 0)
                settle();
            OK(finish(ucp_tag_recv_nbx(b.worker, to == 1 ? (void *)sink : in, to == 1 ? 2 : count,
                                       1, all, &params[to])));
            OK(finish(send));
            REQUIRE(to == 2 ? holds_strided(in, count, 5) : holds(in, length, 5));
            free(in);
        }
        say("%zu elements, between all kinds: %d packers are open", count, open_packers);
        free(out), free(spaced);
    }
}

/* ---- Threads ---- */

static void *converse(void *arg)
{
    int tag = *(int *)arg;

    for (size_t i = 0; i < 40; i++) {
        size_t length = i % 20 ? i * 100 : LONG / 4;
        unsigned char *out = make(length, tag), *in = make(length, 0);
        void *send = ucp_tag_send_nbx(a.ep, out, length, tag, &plain);

        OK(finish(ucp_tag_recv_nbx(b.worker, in, length, tag, all, &plain)));
        OK(finish(send));
        REQUIRE(holds(in, length, tag));
        free(out), free(in);
    }
    return NULL;
}

void threads(void)
{
    ucp_worker_params_t params = {UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_MULTI};
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    int numbers[] = {1, 2, 3};
    pthread_t others[3];

    open_side(&a, params);
    open_side(&b, params);
    OK(ucp_worker_query(a.worker, &attr));
    REQUIRE(attr.thread_mode == UCS_THREAD_MODE_MULTI);
    a.ep = connect_to(&a, &b, (ucp_ep_params_t){0});
    for (int i = 0; i < 3; i++)
        REQUIRE(pthread_create(&others[i], NULL, converse, &numbers[i]) == 0);
    for (int i = 0; i < 3; i++)
        pthread_join(others[i], NULL);
}
