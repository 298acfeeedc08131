/* The trace of closing, listeners, error handlers and wake-up. */
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "trace.h"

static const ucp_request_param_t forced = {UCP_OP_ATTR_FIELD_FLAGS,
                                           .flags = UCP_EP_CLOSE_FLAG_FORCE};

static void open_both(void)
{
    open_side(&a, (ucp_worker_params_t){UCP_WORKER_PARAM_FIELD_CLIENT_ID, .client_id = 0x1234});
    open_side(&b, (ucp_worker_params_t){0});
}

static void talk(ucp_ep_h ep, const side_t *to)
{
    char in[6] = "";
    void *receive = ucp_tag_recv_nbx(to->worker, in, 6, 1, UINT64_MAX, &plain);

    OK(finish(ucp_tag_send_nbx(ep, "hello", 6, 1, &plain)));
    OK(finish(receive));
    REQUIRE(strcmp(in, "hello") == 0);
}

void closing(void)
{
    unsigned char *out = make(LONG, 1), *in = make(LONG, 0);
    size_t length;

    open_both();
    a.ep = connect_to(&a, &b, (ucp_ep_params_t){0});
    OK(finish(ucp_stream_send_nbx(a.ep, out, 10, &plain)));
    settle();
    b.ep = connect_to(&b, &a, (ucp_ep_params_t){0});
    OK(finish(ucp_stream_recv_nbx(b.ep, in, 100, &length, &plain)));
    say("a stream that came before its endpoint: %zu bytes", length);

    for (int round = 0; round < 2; round++) {
        void *receive = ucp_tag_recv_nbx(b.worker, in, LONG, 2, UINT64_MAX, &plain);

        OK(finish(ucp_tag_send_nbx(a.ep, out, LONG, 2, &plain)));
        say("one side closes: %s", name_of(finish(ucp_disconnect_nb(a.ep))));
        OK(finish(receive));
        REQUIRE(holds(in, LONG, 1));
        talk(b.ep, &a);
        a.ep = connect_to(&a, &b, (ucp_ep_params_t){0});
    }
    talk(a.ep, &b);

    for (int round = 0; round < 2; round++) {
        ucp_ep_h loop = connect_to(&a, &a, (ucp_ep_params_t){0});

        talk(loop, &a);
        OK(finish(ucp_stream_send_nbx(loop, out, 10, &plain)));
        OK(finish(ucp_stream_recv_nbx(loop, in, 10, &length, &plain)));
        say("an endpoint to itself closes: %s", name_of(finish(ucp_disconnect_nb(loop))));
    }
    free(out), free(in);
}

/* ---- Listeners ---- */

static ucp_conn_request_h caller;
static ucs_status_t errors[2]; /* of a's endpoint, and of b's */

static void on_error(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    REQUIRE(ep == (arg == &errors[0] ? a.ep : b.ep) && !*(ucs_status_t *)arg);
    *(ucs_status_t *)arg = status;
}

static void on_caller(ucp_conn_request_h request, void *arg)
{
    REQUIRE(arg == &caller);
    caller = request;
}

static void on_accepted(ucp_ep_h ep, void *arg)
{
    *(ucp_ep_h *)arg = ep;
}

static ucp_ep_params_t watched(int side, uint64_t fields)
{
    errors[side] = UCS_OK;
    return (ucp_ep_params_t){
        fields | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER, .err_handler = {on_error, &errors[side]}};
}

static ucs_status_t listen_at(struct sockaddr_in *address, bool asks, ucp_listener_h *listener)
{
    ucp_listener_params_t params = {UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                        (asks ? UCP_LISTENER_PARAM_FIELD_CONN_HANDLER
                                              : UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER),
                                    {(struct sockaddr *)address, sizeof(*address)},
                                    {on_accepted, &b.ep},
                                    {on_caller, &caller}};
    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucs_status_t status = ucp_listener_create(b.worker, &params, listener);

    if (!status) {
        OK(ucp_listener_query(*listener, &attr));
        memcpy(address, &attr.sockaddr, sizeof(*address));
    }
    return status;
}

static void dial(const struct sockaddr_in *address)
{
    ucp_ep_params_t params = watched(0, UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS);

    params.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
    params.sockaddr = (ucs_sock_addr_t){(const struct sockaddr *)address, sizeof(*address)};
    caller = NULL;
    OK(ucp_ep_create(a.worker, &params, &a.ep));
}

/* Waits for the error of a side's endpoint, and closes that. */
static const char *end_of(int index)
{
    side_t *side = index ? &b : &a;

    while (!errors[index])
        progress();
    finish(ucp_ep_close_nbx(side->ep, &forced));
    side->ep = NULL;
    return name_of(errors[index]);
}

static void accepted(const struct sockaddr_in *address, bool by_force)
{
    ucp_conn_request_attr_t attr = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                  UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    ucp_ep_attr_t ends = {.field_mask = UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    ucp_ep_params_t params = watched(1, UCP_EP_PARAM_FIELD_CONN_REQUEST);
    const char *heard;
    void *send;
    size_t length;
    char in[6];

    dial(address);
    send = ucp_stream_send_nbx(a.ep, "early", 6, &plain);
    while (!caller)
        progress();
    OK(ucp_conn_request_query(caller, &attr));
    say("a caller with the id %x, in family %d", (int)attr.client_id,
        attr.client_address.ss_family);
    params.conn_request = caller;
    OK(ucp_ep_create(b.worker, &params, &b.ep));
    OK(finish(ucp_stream_recv_nbx(b.ep, in, 6, &length, &plain)));
    OK(finish(send));
    talk(b.ep, &a);
    OK(ucp_ep_query(a.ep, &ends));
    REQUIRE(((struct sockaddr_in *)&ends.remote_sockaddr)->sin_port == address->sin_port);
    say("'%s'; the caller closes: %s", in,
        name_of(finish(ucp_ep_close_nbx(a.ep, by_force ? &forced : &plain))));
    a.ep = NULL;
    heard = end_of(1);
    say("the server hears: %s", by_force ? "an error, which varies with UCX's version" : heard);
}

void listeners(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    ucp_listener_h listener, second;

    open_both();
    OK(listen_at(&address, true, &listener));
    say("a second listener there: %s", name_of(listen_at(&address, true, &second)));
    accepted(&address, false);
    accepted(&address, true);
    dial(&address);
    while (!caller)
        progress();
    OK(ucp_listener_reject(listener, caller));
    say("a rejected caller hears: %s", end_of(0));
    ucp_listener_destroy(listener);
    dial(&address);
    say("where nobody listens: %s", end_of(0));

    address.sin_port = 0;
    OK(listen_at(&address, false, &listener));
    dial(&address);
    while (!b.ep)
        progress();
    talk(b.ep, &a);
    ucp_listener_destroy(listener);
    talk(a.ep, &b);
}

/* ---- Wake-up ---- */

static bool is_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, milliseconds) == 1;
}

static void arm(ucp_worker_h worker)
{
    ucs_status_t status;

    while ((status = ucp_worker_arm(worker)) == UCS_ERR_BUSY)
        progress();
    OK(status);
}

/* Only a makes progress, so only its message can make b's descriptor readable. */
static void wakes(int fd)
{
    char in[8];
    void *receive = ucp_tag_recv_nbx(b.worker, in, 8, 1, UINT64_MAX, &plain), *send;

    settle();
    do
        arm(b.worker);
    while (is_readable(fd, 0) && (progress(), true));
    send = ucp_tag_send_nbx(a.ep, "wake up", 8, 1, &plain);
    for (int tries = 0; !is_readable(fd, 1); tries++) {
        REQUIRE(tries < 60000);
        ucp_worker_progress(a.worker);
    }
    OK(finish(receive));
    OK(finish(send));
}

void wakeups(void)
{
    ucp_worker_params_t params = {UCP_WORKER_PARAM_FIELD_EVENT_FD |
                                      UCP_WORKER_PARAM_FIELD_USER_DATA,
                                  .user_data = &b, .event_fd = epoll_create1(0)};
    struct epoll_event event;
    int fd;

    open_both();
    a.ep = connect_to(&a, &b, (ucp_ep_params_t){0});
    OK(ucp_worker_get_efd(b.worker, &fd));
    wakes(fd);
    arm(b.worker);
    OK(ucp_worker_signal(b.worker));
    say("a signal wakes it: %d", is_readable(fd, 60000));
    say("and ends a wait: %s", name_of(ucp_worker_wait(b.worker)));
    OK(finish(ucp_ep_close_nbx(a.ep, &plain)));
    close_side(&b);

    open_side(&b, params);
    a.ep = connect_to(&a, &b, (ucp_ep_params_t){0});
    say("the descriptor of one in the caller's set: %s",
        name_of(ucp_worker_get_efd(b.worker, &fd)));
    wakes(params.event_fd);
    arm(b.worker);
    OK(ucp_worker_signal(b.worker));
    REQUIRE(epoll_wait(params.event_fd, &event, 1, 60000) == 1 && event.data.ptr == &b);
    OK(finish(ucp_ep_close_nbx(a.ep, &plain)));
    a.ep = NULL;
    close_side(&b);
    close(params.event_fd);
}
