/* The trace of streams and active messages. */
#include "trace.h"

static const ucp_datatype_t bytes = ucp_dt_make_contig(1);

/* ---- Streams ---- */

static void streamed(void *request, ucs_status_t status, size_t length)
{
    (void)request;
    say("callback: %s, %zu bytes", name_of(status), status ? 0 : length);
}

static void stream_out(const void *data, size_t length)
{
    OK(finish_send(ucp_stream_send_nb(a.ep, data, length, bytes, sent, 0)));
    settle();
}

static void *stream_in(void *data, size_t count, size_t element, unsigned flags)
{
    size_t length = 0;
    void *result = ucp_stream_recv_nb(b.ep, data, count, ucp_dt_make_contig(element), streamed,
                                      &length, flags);

    say("receive: %s, %zu bytes", name_of(UCS_PTR_STATUS(result)), result ? 0 : length);
    return result;
}

static void stream_pieces(const unsigned char *out)
{
    ucp_stream_poll_ep_t ready[2];
    unsigned char in[32], *data;
    size_t length;
    void *request;

    say("a receive takes what there is, in whole elements");
    request = stream_in(in, 8, 4, 0);
    stream_out(out, 3);
    stream_out(out + 3, 5);
    OK(finish(request));
    stream_out(out + 8, 10);
    say("%zd endpoint has data", ucp_stream_worker_poll(b.worker, ready, 2, 0));
    REQUIRE(ready[0].ep == b.ep);
    stream_in(in + 8, 2, 4, 0);
    REQUIRE(holds(in, 16, 1));
    data = ucp_stream_recv_data_nb(b.ep, &length);
    say("%zu bytes were left", length);
    REQUIRE(UCS_PTR_IS_PTR(data) && memcmp(data, out + 16, length) == 0);
    ucp_stream_data_release(b.ep, data);
    REQUIRE(!ucp_stream_recv_data_nb(b.ep, &length));
    say("%zd endpoints have data", ucp_stream_worker_poll(b.worker, ready, 2, 0));

    say("one that waits for all goes on over messages");
    stream_out(out, 4);
    request = stream_in(in, 10, 1, UCP_STREAM_RECV_FLAG_WAITALL);
    stream_out(out + 4, 4);
    stream_out(out + 8, 4);
    OK(ucp_stream_recv_request_test(request, &length));
    OK(finish(request));
    stream_in(in + length, 10, 1, 0);
    REQUIRE(holds(in, 12, 1));
}

void streams(void)
{
    enum { COUNT = LONG / ELEMENT, LENGTH = COUNT * ELEMENT };
    unsigned char *out = make(LONG, 1), *in = make(LONG, 0), *spaced = make_strided(COUNT, 1);
    ucp_dt_iov_t sink[] = {{in, 100}, {in + 100, LENGTH - 100}};
    size_t length;
    void *request;

    stream_pieces(out);
    request = ucp_stream_recv_nb(b.ep, sink, 2, ucp_dt_make_iov(), streamed, &length,
                                 UCP_STREAM_RECV_FLAG_WAITALL);
    OK(finish_send(ucp_stream_send_nb(a.ep, spaced, COUNT, strided, sent, 0)));
    OK(finish(request));
    REQUIRE(holds(in, LENGTH, 1));

    say("a close ends a receive");
    request = stream_in(in, 8, 1, 0);
    OK(finish(ucp_ep_close_nbx(b.ep, &plain)));
    b.ep = NULL;
    finish(request);
    free(out), free(in), free(spaced);
}

/* ---- Active messages ---- */

static struct {
    ucs_status_t answer; /* of the handler */
    int count;
    void *data, *request;
    unsigned char *into; /* the handler itself fetches the data to there */
    ucp_ep_h reply_ep;
} seen;

static ucs_status_t handler(void *arg, const void *header, size_t header_length, void *data,
                            size_t length, const ucp_am_recv_param_t *param)
{
    bool waits = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    bool replies = param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP;

    say("handler: a header of %zu bytes, %zu bytes that %s%s", header_length, length,
        waits ? "wait" : "are here", replies ? ", and an endpoint" : "");
    REQUIRE(arg == &seen && holds(header, header_length, 2) && (waits || holds(data, length, 1)));
    REQUIRE(waits || seen.answer != UCS_INPROGRESS ||
            param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA);
    seen.count++;
    seen.data = data;
    seen.reply_ep = replies ? param->reply_ep : NULL;
    if (seen.into)
        seen.request = ucp_am_recv_data_nbx(b.worker, data, seen.into, length, &plain);
    return seen.answer;
}

static ucs_status_t older_handler(void *arg, void *data, size_t length, ucp_ep_h reply_ep,
                                  unsigned flags)
{
    (void)flags;
    say("older handler: %zu bytes%s", length, reply_ep ? ", and an endpoint" : "");
    REQUIRE(arg == &seen && holds(data, length, 1));
    seen.count++;
    return UCS_OK;
}

static void set_handler(ucp_worker_h worker, unsigned id, uint32_t flags)
{
    ucp_am_handler_param_t param = {UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                        UCP_AM_HANDLER_PARAM_FIELD_ARG |
                                        UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
                                    id, flags, handler, &seen};

    OK(ucp_worker_set_am_recv_handler(worker, &param));
}

static const unsigned char *header, *payload;

/* Returns once the handler has run. */
static void *announce(ucp_ep_h ep, unsigned id, size_t header_length, size_t length, uint32_t flags,
                      ucs_status_t answer)
{
    ucp_request_param_t param = {UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    void *send = ucp_am_send_nbx(ep, id, header, header_length, payload, length, &param);

    REQUIRE(!UCS_PTR_IS_ERR(send));
    seen.answer = answer;
    for (seen.count = 0; !seen.count;)
        progress();
    return send;
}

static void fetched(void *request, ucs_status_t status, size_t length, void *user_data)
{
    (void)request, (void)user_data;
    say("callback: %s, %zu bytes", name_of(status), length);
}

static void rendezvous(size_t length)
{
    ucp_request_param_t param = {UCP_OP_ATTR_FIELD_CALLBACK, .cb.recv_am = fetched};
    uint32_t flags = length == LONG ? 0 : UCP_AM_SEND_FLAG_RNDV;
    unsigned char *in = make(length, 0);
    void *send = announce(a.ep, 3, 100, length, flags, UCS_INPROGRESS), *fetch;

    settle();
    say("unfetched: %s", name_of(ucp_request_check_status(send)));
    fetch = ucp_am_recv_data_nbx(b.worker, seen.data, in, length, &param);
    say("the fetch: %s", name_of(UCS_PTR_STATUS(fetch)));
    OK(finish(fetch));
    say("fetched later: %s", name_of(finish(send)));
    REQUIRE(holds(in, length, 1));

    seen.into = memset(in, 0, length);
    say("fetched at once: %s", name_of(finish(announce(a.ep, 3, 0, length, flags, UCS_OK))));
    OK(finish(seen.request));
    REQUIRE(holds(in, length, 1));
    seen.into = NULL;

    say("dropped: %s", name_of(finish(announce(a.ep, 3, 0, length, flags, UCS_OK))));
    say("refused: %s", name_of(finish(announce(a.ep, 3, 0, length, flags, UCS_ERR_REJECTED))));
    send = announce(a.ep, 3, 0, length, flags, UCS_INPROGRESS);
    ucp_am_data_release(b.worker, seen.data);
    say("released: %s", name_of(finish(send)));
    free(in);
}

void messages(void)
{
    unsigned char *out = make(LONG, 1), *head = make(1000, 2);

    header = head, payload = out;
    set_handler(a.worker, 3, 0);
    set_handler(b.worker, 3, 0);
    set_handler(b.worker, 1000, UCP_AM_FLAG_PERSISTENT_DATA);
    OK(ucp_worker_set_am_handler(b.worker, 4, older_handler, &seen, UCP_AM_FLAG_WHOLE_MSG));
    for (size_t length = 0, i = 0; length <= LONG; length = length * 33 + 1, i++) {
        void *kept;

        OK(finish(announce(a.ep, 3, i * i * 37 % 1000, length, UCP_AM_SEND_FLAG_EAGER, UCS_OK)));
        OK(finish(announce(a.ep, 1000, i, length + 1, UCP_AM_SEND_FLAG_EAGER, UCS_INPROGRESS)));
        kept = seen.data;
        seen.count = 0;
        OK(finish_send(ucp_am_send_nb(a.ep, 4, out, length, bytes, sent, i % 2)));
        while (!seen.count)
            progress();
        REQUIRE(holds(kept, length + 1, 1));
        ucp_am_data_release(b.worker, kept);
    }
    rendezvous(8);
    rendezvous(LONG);

    OK(finish(announce(a.ep, 3, 8, 8, UCP_AM_SEND_FLAG_REPLY, UCS_OK)));
    say("the endpoint to reply on is the caller's own: %d", seen.reply_ep == b.ep);
    OK(finish(announce(seen.reply_ep, 3, 0, 16, 0, UCS_OK)));
    free(out), free(head);
}
