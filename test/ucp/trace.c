/* What the parts of the trace share, and main(), whose arguments name the parts to run. */
#include "trace.h"

#include <sched.h>
#include <stdarg.h>
#include <time.h>

side_t a, b;
int live_requests, open_packers;
ucp_datatype_t strided;
static time_t deadline;

void fail(const char *condition, const char *file, int line)
{
    fflush(stdout);
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    _Exit(1);
}

void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

const char *name_of(ucs_status_t status)
{
    return ucs_status_string(status);
}

/* ---- Sides ---- */

static void init_area(void *area)
{
    *(area_t *)area = (area_t){.mark = MARK};
    __atomic_add_fetch(&live_requests, 1, __ATOMIC_RELAXED);
}

static void clean_area(void *area)
{
    REQUIRE(((area_t *)area)->mark == MARK);
    __atomic_sub_fetch(&live_requests, 1, __ATOMIC_RELAXED);
}

void open_side(side_t *side, ucp_worker_params_t worker_params)
{
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE |
                      UCP_PARAM_FIELD_REQUEST_INIT | UCP_PARAM_FIELD_REQUEST_CLEANUP,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                    UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
        .request_size = sizeof(area_t),
        .request_init = init_area,
        .request_cleanup = clean_area,
    };
    ucp_config_t *config;

    OK(ucp_config_read(NULL, NULL, &config));
    /* UCX's other fence waits for the peer, which is in this thread. */
    OK(ucp_config_modify(config, "FENCE_MODE", "weak"));
    OK(ucp_init(&params, config, &side->context));
    ucp_config_release(config);
    OK(ucp_worker_create(side->context, &worker_params, &side->worker));
}

void close_side(side_t *side)
{
    if (side->ep)
        finish(ucp_ep_close_nbx(side->ep, &plain));
    ucp_worker_destroy(side->worker);
    ucp_cleanup(side->context);
    *side = (side_t){0};
}

ucp_ep_h connect_to(side_t *from, const side_t *to, ucp_ep_params_t params)
{
    ucp_address_t *address;
    size_t length;
    ucp_ep_h ep;

    OK(ucp_worker_get_address(to->worker, &address, &length));
    params.field_mask |= UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    params.address = address;
    OK(ucp_ep_create(from->worker, &params, &ep));
    ucp_worker_release_address(to->worker, address);
    return ep;
}

/* ---- Waiting ---- */

void progress(void)
{
    REQUIRE(time(NULL) < deadline);
    if (!((a.worker ? ucp_worker_progress(a.worker) : 0) +
          (b.worker ? ucp_worker_progress(b.worker) : 0)))
        sched_yield();
}

ucs_status_t finish(ucs_status_ptr_t result)
{
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(result))
        return UCS_PTR_STATUS(result);
    while ((status = ucp_request_check_status(result)) == UCS_INPROGRESS)
        progress();
    ((area_t *)result)->calls = 0;
    ucp_request_free(result);
    return status;
}

void sent(void *request, ucs_status_t status)
{
    ((area_t *)request)->calls++;
    ((area_t *)request)->status = status;
}

static void sent_nbx(void *request, ucs_status_t status, void *user_data)
{
    REQUIRE(user_data == &a);
    sent(request, status);
}

const ucp_request_param_t plain,
    reported = {UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA, .cb.send = sent_nbx,
                .user_data = &a};

ucs_status_t finish_send(ucs_status_ptr_t result)
{
    const area_t *area = result;

    if (UCS_PTR_IS_PTR(result)) {
        REQUIRE(area->mark == MARK && area->calls == 0);
        while (!ucp_request_is_completed(result))
            progress();
        REQUIRE(area->calls == 1 && area->status == ucp_request_check_status(result));
    }
    return finish(result);
}

void settle(void)
{
    void *receive = ucp_tag_recv_nbx(b.worker, NULL, 0, UINT64_MAX, UINT64_MAX, &plain);

    OK(finish(ucp_tag_send_nbx(a.ep, NULL, 0, UINT64_MAX, &plain)));
    OK(finish(receive));
}

/* ---- Data ---- */

static unsigned char byte_at(size_t index, int seed)
{
    return (unsigned char)(index * 7 + index / 251 + (size_t)seed * 13);
}

unsigned char *make(size_t length, int seed)
{
    unsigned char *data = malloc(length + 1);

    REQUIRE(data != NULL);
    for (size_t i = 0; i < length; i++)
        data[i] = byte_at(i, seed);
    return data;
}

bool holds(const void *data, size_t length, int seed)
{
    for (size_t i = 0; i < length; i++)
        if (((const unsigned char *)data)[i] != byte_at(i, seed))
            return false;
    return true;
}

unsigned char *make_strided(size_t count, int seed)
{
    unsigned char *data = calloc(count + 1, STRIDE);

    REQUIRE(data != NULL);
    for (size_t i = 0; i < count * ELEMENT; i++)
        data[i / ELEMENT * STRIDE + i % ELEMENT] = byte_at(i, seed);
    return data;
}

bool holds_strided(const unsigned char *data, size_t count, int seed)
{
    unsigned char *wanted = make_strided(count, seed);
    bool same = memcmp(data, wanted, count * STRIDE) == 0;

    free(wanted);
    return same;
}

typedef struct packer {
    unsigned char *data;
    size_t count;
} packer_t;

static void *start_unpack(void *context, void *data, size_t count)
{
    packer_t *packer = malloc(sizeof(*packer));

    REQUIRE(packer && context == &strided);
    *packer = (packer_t){data, count};
    open_packers++;
    return packer;
}

static void *start_pack(void *context, const void *data, size_t count)
{
    return start_unpack(context, (void *)data, count);
}

static size_t packed_size(void *packer)
{
    return ((packer_t *)packer)->count * ELEMENT;
}

static size_t pack(void *state, size_t offset, void *to, size_t room)
{
    size_t done = 0;

    REQUIRE(offset % ELEMENT == 0);
    for (; done + ELEMENT <= room && offset + done < packed_size(state); done += ELEMENT)
        memcpy((char *)to + done, ((packer_t *)state)->data + (offset + done) / ELEMENT * STRIDE,
               ELEMENT);
    return done;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length)
{
    REQUIRE(offset % ELEMENT == 0 && offset + length <= packed_size(state));
    for (size_t done = 0; done + ELEMENT <= length; done += ELEMENT)
        memcpy(((packer_t *)state)->data + (offset + done) / ELEMENT * STRIDE,
               (const char *)from + done, ELEMENT);
    return length % ELEMENT ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK;
}

static void finish_packer(void *packer)
{
    open_packers--;
    free(packer);
}

/* ---- The parts ---- */

static const struct part {
    const char *name;
    void (*run)(void);
    bool paired; /* it starts with two sides that have endpoints to each other */
} parts[] = {
    {"tags", tags, true},           {"requests", requests, true},
    {"datatypes", datatypes, true}, {"threads", threads, false},
    {"streams", streams, true},     {"messages", messages, true},
    {"memory", memory, true},       {"atomics", atomics, true},
    {"closing", closing, false},    {"listeners", listeners, false},
    {"wakeups", wakeups, false},    {"weft_only", weft_only, true},
    {"settings", settings, false},  {"gpu", gpu, true},
};

static void run(const struct part *part)
{
    say("== %s", part->name);
    deadline = time(NULL) + 100;
    if (part->paired) {
        open_side(&a, (ucp_worker_params_t){0});
        open_side(&b, (ucp_worker_params_t){0});
        a.ep = connect_to(&a, &b, (ucp_ep_params_t){0});
        b.ep = connect_to(&b, &a, (ucp_ep_params_t){0});
    }
    part->run();
    if (b.ep)
        OK(finish(ucp_ep_close_nbx(b.ep, &plain)));
    b.ep = NULL;
    if (a.worker)
        close_side(&a);
    if (b.worker)
        close_side(&b);
    REQUIRE(live_requests == 0 && open_packers == 0);
}

int main(int argc, char **argv)
{
    ucp_generic_dt_ops_t ops = {start_pack, start_unpack, packed_size, pack, unpack, finish_packer};

    setlinebuf(stdout);
    OK(ucp_dt_create_generic(&ops, &strided, &strided));
    for (int i = 1; i < argc; i++) {
        size_t part = 0;

        while (strcmp(parts[part].name, argv[i]) != 0)
            REQUIRE(++part < sizeof(parts) / sizeof(*parts));
        run(&parts[part]);
    }
    ucp_dt_destroy(strided);
    return 0;
}
