/*
 * Times the public calls in a small job and in one with ten times the endpoints, regions, mappings,
 * receives, waiting messages and subscriptions. It prints each call's processor time in both, and
 * fails if one has grown by more than MOST_GROWTH. Usage: growth ENDPOINTS (of the small job)
 *
 * Both workers are this thread's, so a time includes the peer's part. WEFT_TLS picks the transport.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <weft/weft.h>

#include "bench.h"

enum {
    MOST_GROWTH = 3, /* the processor's caches alone may double a time */
    RECEIVES = 8,    /* that name each endpoint */
    REPEATS = 50,
    ROUNDS = 7,
    PAGE = 4096,
    LONG = 16 << 10, /* a card takes it through the registration cache */
    RIGHTS = WEFT_ACCESS_READ | WEFT_ACCESS_WRITE | WEFT_ACCESS_ATOMIC,
};

/* What the job has of each kind, for one of its endpoints. */
typedef struct unit {
    weft_ep_t *ep;
    weft_rkey_t *rkey;
    uint8_t *buffer;
    weft_op_t receives[RECEIVES];
} unit_t;

static weft_context_t *context;
static weft_worker_t *near, *far;
static weft_mem_t *target;
static weft_domain_t *host_domain;
static unit_t *units;
static size_t unit_count;
static weft_ep_t *caller; /* the far end of the last active message */
static uint64_t word, arrived;
static int outcome;

static void check(int status)
{
    need(status >= 0, weft_last_error());
}

static void turn(void)
{
    struct pollfd both[] = {{weft_worker_fd(near), POLLIN, 0}, {weft_worker_fd(far), POLLIN, 0}};

    /* Spinning would count the time that other threads take. */
    if (weft_progress(near) + weft_progress(far) == 0 && !weft_worker_arm(near) &&
        !weft_worker_arm(far))
        poll(both, 2, -1);
}

static void note(weft_op_t *op, int status)
{
    (void)op;
    outcome = status;
}

static void ignore(weft_op_t *op, int status)
{
    (void)op, (void)status;
}

static weft_op_t op = {.done = note}, other_op = {.done = ignore};

static int ended(int status)
{
    for (outcome = status; outcome == WEFT_PENDING;)
        turn();
    return outcome;
}

static void finish(int status)
{
    check(ended(status));
}

static void on_message(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    caller = from;
    arrived++;
}

static void drop(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)from, (void)data, (void)length;
}

static void on_event(void *arg, const weft_event_t *event)
{
    (void)arg, (void)event;
}

static int no_copy(void *arg, const weft_translation_t *what, weft_keyed_iov_t *pieces, size_t room)
{
    (void)arg, (void)what, (void)pieces, (void)room;
    return -EOPNOTSUPP;
}

static void greet(weft_ep_t *ep)
{
    uint64_t before = arrived;

    finish(weft_am_send(ep, 0, &word, sizeof(word), 0, &op));
    while (arrived == before)
        turn();
}

static weft_ep_t *endpoint(void)
{
    weft_ep_params_t params = {.size = sizeof(params)};
    weft_ep_t *ep;

    check(weft_worker_address(far, &params.address, &params.address_length));
    check(weft_ep_create(near, &params, &ep));
    return ep;
}

static weft_rkey_t *key_for(weft_ep_t *ep)
{
    weft_rkey_t *rkey;
    const void *key;
    size_t length;

    check(weft_rkey_pack(target, &key, &length));
    check(weft_rkey_unpack(ep, key, length, &rkey));
    return rkey;
}

static weft_mem_t *region(void *address)
{
    weft_mem_params_t params = {sizeof(params), address, address ? 8 : LONG, RIGHTS, .flags = 0};
    weft_mem_t *mem;

    check((address ? weft_mem_register : weft_mem_alloc)(context, &params, &mem));
    return mem;
}

static weft_subscription_t *subscription(uint64_t resource)
{
    weft_event_params_t params = {sizeof(params), WEFT_EVENT_QP_ERROR, .resource = resource,
                                  .handler = on_event};
    weft_subscription_t *made;

    check(weft_event_subscribe(near, &params, &made));
    return made;
}

static uint64_t remote(void)
{
    return (uintptr_t)weft_mem_address(target);
}

/* Gives an endpoint receives that name it, and leaves a message of its peer's waiting. */
static void load(unit_t *unit)
{
    unit->ep = endpoint();
    greet(unit->ep);
    for (size_t i = 0; i < RECEIVES; i++) {
        unit->receives[i].done = ignore;
        check(weft_tag_recv(near, &(weft_tag_filter_t){unit->ep, 100 + i, UINT64_MAX}, &word,
                            sizeof(word), NULL, &unit->receives[i]));
    }
    finish(weft_tag_send(caller, 99, 0, &word, sizeof(word), 0, &op));
}

/* Each has its own mapping, as the page after its buffer differs in its rights. */
static void add_unit(void)
{
    unit_t *unit = &units[unit_count++];

    load(unit);
    unit->rkey = key_for(unit->ep);
    unit->buffer =
        mmap(NULL, LONG + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    need(unit->buffer != MAP_FAILED && mprotect(unit->buffer + LONG, PAGE, PROT_NONE) == 0, "mmap");
    region(unit->buffer);
    subscription(1 + unit_count);
    finish(weft_put(unit->ep, unit->buffer, LONG, remote(), unit->rkey, 0, &op));
}

/* ---- The lines. Each takes one of the job's units. ---- */

static void open_and_close(unit_t *unit)
{
    weft_context_t *second;

    (void)unit;
    check(weft_open(NULL, &second));
    weft_close(second);
}

static void make_worker(unit_t *unit)
{
    weft_worker_t *worker;

    (void)unit;
    check(weft_worker_create(context, NULL, &worker));
    check(weft_am_handler_set(worker, 0, on_message, NULL));
    check(weft_worker_fd(worker));
    weft_worker_destroy(worker);
}

static void describe(unit_t *unit)
{
    check(weft_transport_query(context, 0,
                               &(weft_transport_info_t){.size = sizeof(weft_transport_info_t)}));
    check(weft_setting_query(context, 0,
                             &(weft_setting_info_t){.size = sizeof(weft_setting_info_t)}));
    check(weft_ep_query(unit->ep, &(weft_ep_info_t){.size = sizeof(weft_ep_info_t)}));
}

static void idle(unit_t *unit)
{
    (void)unit;
    check(weft_worker_signal(near));
    weft_worker_arm(near);
    check(weft_progress(near));
}

static void flush_worker(unit_t *unit)
{
    finish(weft_put(unit->ep, &word, sizeof(word), remote(), unit->rkey, 0, &op));
    finish(weft_worker_flush(near, &op));
}

static void make_unused(unit_t *unit)
{
    (void)unit;
    finish(weft_ep_close(endpoint(), 0, &op));
}

static void connect_and_close(unit_t *unit)
{
    static unit_t brief;

    (void)unit;
    load(&brief);
    finish(weft_ep_close(brief.ep, 0, &op));
}

static void send_active(unit_t *unit)
{
    finish(weft_ep_notify_writable(unit->ep, &op));
    check(weft_am_inject(unit->ep, 1, &word, sizeof(word), 0));
    finish(weft_am_sendv(unit->ep, 1, &(struct iovec){unit->buffer, 100}, 1, 0, &op));
    greet(unit->ep);
}

static void send_tagged(unit_t *unit)
{
    const weft_tag_filter_t any = {NULL, 1, UINT64_MAX};
    struct iovec pieces[] = {{&word, 4}, {unit->buffer, 4}};

    greet(unit->ep);
    check(weft_tag_inject(caller, 1, 0, &word, sizeof(word), 0));
    finish(weft_tag_recv(near, &any, &word, sizeof(word), NULL, &op));
    check(weft_tag_sendv(caller, 1, 0, pieces, 2, 0, &other_op));
    finish(
        weft_tag_recvv(near, &(weft_tag_filter_t){unit->ep, 1, UINT64_MAX}, pieces, 2, NULL, &op));
}

static void use_general_calls(unit_t *unit)
{
    const weft_tag_filter_t any = {NULL, 1, UINT64_MAX};
    struct iovec pieces[] = {{&word, 4}, {unit->buffer, 4}};
    const weft_transfer_t transfer = {
        sizeof(transfer), {WEFT_BUFFER_IOV, .iov = {pieces, 2}}, .flags = 0};
    weft_msg_t *msg;

    greet(unit->ep);
    finish(weft_tag_send_ex(caller, 1, &transfer, &op));
    finish(weft_tag_recv_ex(near, &any, &transfer, &op));
    finish(weft_tag_send_ex(caller, 1, &transfer, &op));
    while (weft_tag_probe(near, &any, NULL, &msg))
        turn();
    finish(weft_msg_recv_ex(msg, &transfer, &op));
    finish(weft_am_send_ex(unit->ep, 1, &transfer, &op));
    finish(weft_put_ex(unit->ep, remote(), unit->rkey, &transfer, &op));
    finish(weft_get_ex(unit->ep, remote(), unit->rkey, &transfer, &op));
}

static void claim(unit_t *unit)
{
    weft_msg_t *claimed[2];

    greet(unit->ep);
    for (size_t i = 0; i < 2; i++) {
        finish(weft_tag_send(caller, 2, 0, &word, sizeof(word), 0, &op));
        while (
            weft_tag_probe(near, &(weft_tag_filter_t){unit->ep, 2, UINT64_MAX}, NULL, &claimed[i]))
            turn();
    }
    finish(weft_msg_recv(claimed[0], &(struct iovec){&word, sizeof(word)}, 1, &op));
    weft_msg_release(claimed[1]);
}

static void cancel(unit_t *unit)
{
    check(weft_tag_recv(near, &(weft_tag_filter_t){unit->ep, 3, UINT64_MAX}, NULL, 0, NULL, &op));
    check(weft_op_cancel(&op));
    need(ended(WEFT_PENDING) == -ECANCELED, "cancelling a receive");
}

static void register_memory(unit_t *unit)
{
    weft_mem_release(region(unit->buffer));
}

static void allocate_memory(unit_t *unit)
{
    (void)unit;
    weft_mem_release(region(NULL));
}

static void unpack_key(unit_t *unit)
{
    weft_rkey_release(key_for(unit->ep));
}

static void put_and_get(unit_t *unit)
{
    check(weft_put_inject(unit->ep, &word, sizeof(word), remote(), unit->rkey, 0));
    check(weft_ep_fence(unit->ep));
    finish(weft_get(unit->ep, &word, sizeof(word), remote(), unit->rkey, 0, &op));
    finish(weft_put(unit->ep, unit->buffer, LONG, remote(), unit->rkey, 0, &op));
    finish(weft_ep_flush(unit->ep, &op));
}

static void miss_the_cache(unit_t *unit)
{
    check(weft_mem_invalidate(context, unit->buffer, LONG));
    finish(weft_put(unit->ep, unit->buffer, LONG, remote(), unit->rkey, 0, &op));
}

static void add(unit_t *unit)
{
    const weft_atomic_t one = {WEFT_ATOMIC_ADD, 8, 1, 0};

    finish(weft_atomic(unit->ep, &one, remote(), unit->rkey, 0, &op));
    finish(weft_atomic_fetch(unit->ep, &one, &word, remote(), unit->rkey, 0, &op));
}

static void use_domains(unit_t *unit)
{
    const weft_domain_params_t params = {sizeof(params), "brief", .translate = no_copy};
    const weft_domain_buffer_t buffer = {host_domain, NULL, (uintptr_t)&word, sizeof(word)};
    weft_domain_t *domain;

    check(weft_domain_register(context, &params, &domain));
    weft_domain_unregister(domain);
    finish(weft_domain_put(unit->ep, &buffer, remote(), unit->rkey, 0, &op));
    finish(weft_domain_get(unit->ep, &buffer, remote(), unit->rkey, 0, &op));
}

static void subscribe(unit_t *unit)
{
    weft_ep_info_t info = {.size = sizeof(info)};

    weft_event_cancel(subscription(1));
    check(weft_ep_query(unit->ep, &info));
    /* Without a card it is refused, and that is timed instead. */
    weft_event_forget(context, &(weft_event_t){WEFT_EVENT_QP_ERROR, info.device, 1});
}

static const struct {
    const char *calls;
    void (*run)(unit_t *unit);
} lines[] = {
    {"open, close", open_and_close},
    {"worker_create, am_handler_set, worker_fd, worker_destroy", make_worker},
    {"transport_query, setting_query, ep_query", describe},
    {"worker_signal, worker_arm, progress", idle},
    {"put, worker_flush", flush_worker},
    {"worker_address, ep_create, ep_close; unused", make_unused},
    {"ep_create, ep_close; connected, with receives", connect_and_close},
    {"ep_notify_writable, am_inject, am_sendv, am_send", send_active},
    {"tag_inject, tag_recv, tag_sendv, tag_recvv", send_tagged},
    {"tag_send, tag_probe, msg_recv, msg_release", claim},
    {"the six _ex calls", use_general_calls},
    {"tag_recv, op_cancel", cancel},
    {"mem_register, mem_release", register_memory},
    {"mem_alloc, mem_release", allocate_memory},
    {"rkey_pack, rkey_unpack, rkey_release", unpack_key},
    {"put_inject, ep_fence, get, put, ep_flush", put_and_get},
    {"mem_invalidate, put", miss_the_cache},
    {"atomic, atomic_fetch", add},
    {"domain_register, domain_unregister, domain_put, domain_get", use_domains},
    {"event_subscribe, event_cancel, event_forget", subscribe},
};

enum { LINES = sizeof(lines) / sizeof(lines[0]) };

/* The best of some rounds, in microseconds. Each visits the same units, spread over the job. */
static double time_line(size_t line)
{
    double best = 0;

    for (int round = 0; round < ROUNDS; round++) {
        double began = seconds_of(CLOCK_THREAD_CPUTIME_ID), time;

        for (size_t i = 0; i < REPEATS; i++)
            lines[line].run(&units[i * unit_count / REPEATS]);
        time = (seconds_of(CLOCK_THREAD_CPUTIME_ID) - began) * 1e6 / REPEATS;
        best = round && best < time ? best : time;
    }
    return best;
}

static void set_up(size_t most)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    units = calloc(most, sizeof(*units));
    need(units, "memory");
    check(weft_open(NULL, &context));
    check(weft_worker_create(context, NULL, &near));
    check(weft_worker_create(context, NULL, &far));
    check(weft_am_handler_set(far, 0, on_message, NULL));
    check(weft_am_handler_set(far, 1, drop, NULL));
    target = region(NULL);
    for (size_t i = 0; !host_domain; i++)
        check(weft_domain_query(context, i, &host_domain, 1));
}

int main(int argc, char **argv)
{
    size_t few = argc == 2 ? (size_t)number(argv[1]) : 0;
    double small[LINES];
    bool grown = false;

    need(few >= REPEATS, "usage: growth ENDPOINTS, which is at least 50");
    set_up(10 * few);
    while (unit_count < few)
        add_unit();
    for (size_t i = 0; i < LINES; i++)
        small[i] = time_line(i);
    while (unit_count < 10 * few)
        add_unit();
    printf("%-60s %8zu %8zu %6s\n", "microseconds for the calls, with endpoints:", few, 10 * few,
           "ratio");
    for (size_t i = 0; i < LINES; i++) {
        double large = time_line(i);

        printf("%-60s %8.2f %8.2f %6.2f\n", lines[i].calls, small[i], large, large / small[i]);
        grown |= large > MOST_GROWTH * small[i];
    }
    return grown;
}
