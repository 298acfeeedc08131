/*
 * Fuzzes what the libfabric provider reads from others. The first byte picks the parser.
 *
 * An address holds IP addresses, so one from the input must never be used. Hence the table of such
 * addresses is bound to no endpoint.
 */
#include <sched.h>
#include <stdio.h>

#include "ofi/remote.h"
#include "pair.h"

enum { MAX_INPUT = 4096 };

/*
 * libfabric is not linked: libraries that it loads take over SIGABRT and SIGINT, and libFuzzer
 * would then save no input that fails. Nothing here leads to the calls that the provider makes.
 */
#define UNREACHED(function)                                     \
    void unreached_##function(void) __asm__(#function);         \
    void unreached_##function(void)                             \
    {                                                           \
        fuzz_fail(__FILE__, __LINE__, "no call of " #function); \
    }

UNREACHED(fi_freeinfo)
UNREACHED(fi_param_define)
UNREACHED(fi_param_get)
UNREACHED(fi_strerror)
UNREACHED(fi_version)

static struct fid_domain *the_domain(void)
{
    static struct fid_fabric *fabric;
    static struct fid_domain *domain;

    if (domain)
        return domain;
    setenv("WEFT_TLS", "shm", 1);
    setenv("WEFT_SHM_RING", "32k", 1);
    FUZZ_CHECK(!ofi_provider.fabric(&(struct fi_fabric_attr){.api_version = FI_VERSION(1, 9)},
                                    &fabric, NULL));
    FUZZ_CHECK(!fi_domain(fabric, &(struct fi_info){0}, &domain, NULL));
    unsetenv("WEFT_SHM_RING");
    unsetenv("WEFT_TLS");
    return domain;
}

/* ---- Addresses in a table. Each byte after the last whole one is an index to remove. ---- */

static void check_stored(struct fid_av *av, fi_addr_t index, const uint8_t *given)
{
    ofi_address_t stored, again;
    char text[8];
    size_t length = sizeof(stored), room = sizeof(text);

    FUZZ_CHECK(!fi_av_lookup(av, index, &stored, &length));
    FUZZ_CHECK(ofi_is_place(&stored) || !memcmp(stored.name, given, length));
    FUZZ_CHECK(ofi_address_read(FI_FORMAT_UNSPEC, &stored, length, &again) &&
               !memcmp(again.name, stored.name, length));
    FUZZ_CHECK(strcmp(fi_av_straddr(av, given, text, &room), "weft://") == 0);
}

static void fuzz_addresses(const uint8_t *data, size_t size)
{
    const size_t count = size / sizeof(ofi_address_t);
    fi_addr_t addresses[MAX_INPUT / sizeof(ofi_address_t)], next = 0;
    int errors[MAX_INPUT / sizeof(ofi_address_t)], inserted;
    struct fid_av *av;

    FUZZ_CHECK(!fi_av_open(the_domain(), &(struct fi_av_attr){0}, &av, NULL));
    inserted = fi_av_insert(av, data, count, addresses, FI_SYNC_ERR, errors);
    for (size_t i = 0; i < count; i++) {
        FUZZ_CHECK(addresses[i] == (errors[i] ? FI_ADDR_NOTAVAIL : next++));
        if (!errors[i])
            check_stored(av, addresses[i], data + i * sizeof(ofi_address_t));
    }
    FUZZ_CHECK(inserted == (int)next);
    for (size_t at = count * sizeof(ofi_address_t); at < size; at++) {
        fi_addr_t address = data[at];

        FUZZ_CHECK(fi_av_remove(av, &address, 1, 0) || address < next);
        FUZZ_CHECK(fi_av_lookup(av, address, NULL, &(size_t){0}) == -FI_EINVAL);
    }
    FUZZ_CHECK(!fi_close(&av->fid));
}

/* ---- Messages from a peer, in steps: an action (1), a length (1), and that many bytes ---- */

/* An action below these sends the bytes as the active message of that id. */
enum {
    REMOVE = OFI_AM_WRITTEN + 1, /* the endpoint removes its peer's address, and inserts it again */
    READ,                        /* the endpoint reads, with each byte as a key */
    GIVE_KEY,                    /* sends the key that is awaited, through mutate() */
    ASK_KEY,                     /* asks for a key that exists, likewise */
    ACTIONS
};

/* An endpoint of the provider, and a bare Weft worker as its peer. */
typedef struct scene {
    pair_t peer;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_mr *mr;
    struct fid_ep *fid;
    ofi_ep_t *ep;
    FILE *nowhere; /* for the provider's complaints */
    size_t reads;  /* that are open */
    bool answered, closed;
    uint64_t word;
} scene_t;

static void take_completion(scene_t *scene)
{
    struct fi_cq_err_entry entry = {0};
    ssize_t count = fi_cq_read(scene->cq, &entry, 1);

    if (count == -FI_EAVAIL)
        count = fi_cq_readerr(scene->cq, &entry, 0);
    FUZZ_CHECK(count == 1 && (!entry.op_context || scene->reads));
    scene->reads -= entry.op_context != NULL;
}

static bool step(scene_t *scene)
{
    const ofi_cq_t *cq = (ofi_cq_t *)scene->cq;
    FILE *errors = stderr;
    int count;

    stderr = scene->nowhere;
    count = weft_progress(scene->ep->worker) + weft_progress(scene->peer.near);
    stderr = errors;
    for (; cq->head != cq->tail; count++)
        take_completion(scene);
    return count;
}

static void wait_a_step(scene_t *scene)
{
    if (!step(scene))
        sched_yield();
}

static void tell(scene_t *scene, uint32_t id, const void *data, size_t length)
{
    int status;

    while ((status = weft_am_inject(scene->peer.ep, id, data, length, 0)) == -EAGAIN)
        wait_a_step(scene);
    /* A read through a damaged key is refused by the peer, which ends the connection. */
    FUZZ_CHECK(!status || status == -ENOKEY || status == -ERANGE || status == -EACCES);
}

static void tell_mutated(scene_t *scene, uint32_t id, const void *original, size_t length,
                         const uint8_t *data, size_t size)
{
    uint8_t *message = mutate(original, &length, data, size);

    tell(scene, id, message, length);
    free(message);
}

static void give_key(scene_t *scene, const uint8_t *data, size_t size)
{
    const ofi_peer_t *peer = ofi_peer_at_hand(scene->ep, 0);
    uint64_t message[1 + WEFT_MAX_KEY / 8] = {0};
    const void *key;
    size_t length;

    if (peer && peer->asked)
        message[0] = htole64(ofi_key_of(peer->keys.open.next)->by_number.key);
    weft_rkey_pack(scene->peer.mem, &key, &length);
    memcpy(message + 1, key, length);
    tell_mutated(scene, OFI_AM_KEY, message, 8 + length, data, size);
}

static void start_reads(scene_t *scene, const uint8_t *keys, size_t count)
{
    FILE *errors = stderr;

    stderr = scene->nowhere;
    for (size_t i = 0; i < count; i++)
        scene->reads += !fi_read(scene->fid, &scene->word, sizeof(scene->word), NULL, 0,
                                 (uintptr_t)weft_mem_address(scene->peer.mem), keys[i], scene);
    stderr = errors;
}

static void insert_peer(scene_t *scene)
{
    const void *name;

    FUZZ_CHECK(!weft_worker_name(scene->peer.near, &name));
    FUZZ_CHECK(fi_av_insert(scene->av, name, 1, NULL, 0, NULL) == 1);
}

static void reinsert_peer(scene_t *scene)
{
    FUZZ_CHECK(!fi_av_remove(scene->av, &(fi_addr_t){0}, 1, 0));
    insert_peer(scene);
}

static void act(scene_t *scene, uint32_t action, const uint8_t *data, size_t size)
{
    uint64_t key = htole64(fi_mr_key(scene->mr));

    if (action == REMOVE)
        reinsert_peer(scene);
    else if (action == READ)
        start_reads(scene, data, size);
    else if (action == GIVE_KEY)
        give_key(scene, data, size);
    else if (action == ASK_KEY)
        tell_mutated(scene, OFI_AM_KEY_ASK, &key, sizeof(key), data, size);
    else
        tell(scene, action, data, size);
    while (step(scene))
        continue;
}

static void on_key(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    scene_t *scene = arg;

    (void)from;
    FUZZ_CHECK(length >= 8 && (length > 8) == (ofi_word(data, 0) == fi_mr_key(scene->mr)));
    scene->answered = true;
}

/* The input answers on the first connection. Any that the endpoint makes later is ended. */
static void on_key_ask(void *arg, weft_ep_t *from, const void *data, size_t length)
{
    (void)arg, (void)data, (void)length;
    if (!weft_ep_user_data(from))
        weft_ep_close(from, WEFT_CLOSE_FORCE, NULL);
}

static void prepare(scene_t *scene)
{
    struct fid_domain *domain = the_domain();

    scene->nowhere = fopen("/dev/null", "we");
    FUZZ_CHECK(scene->nowhere);
    FUZZ_CHECK(!fi_av_open(domain, &(struct fi_av_attr){0}, &scene->av, NULL));
    FUZZ_CHECK(!fi_cq_open(domain, &(struct fi_cq_attr){0}, &scene->cq, NULL));
    FUZZ_CHECK(!fi_mr_reg(domain, &scene->word, sizeof(scene->word), FI_REMOTE_READ, 0, 0, 0,
                          &scene->mr, NULL));
    weft_am_handler_set(scene->peer.near, OFI_AM_KEY, on_key, scene);
    weft_am_handler_set(scene->peer.near, OFI_AM_KEY_ASK, on_key_ask, NULL);
}

static void begin(scene_t *scene)
{
    struct fi_info info = {.ep_attr = &(struct fi_ep_attr){.type = FI_EP_RDM}};
    weft_ep_params_t params = {.size = sizeof(params), .user_data = scene};

    FUZZ_CHECK(!fi_endpoint(the_domain(), &info, &scene->fid, NULL));
    FUZZ_CHECK(!fi_ep_bind(scene->fid, &scene->av->fid, 0));
    FUZZ_CHECK(!fi_ep_bind(scene->fid, &scene->cq->fid, FI_SEND | FI_RECV));
    FUZZ_CHECK(!fi_enable(scene->fid));
    scene->ep = (ofi_ep_t *)scene->fid;
    insert_peer(scene);
    weft_worker_address(scene->ep->worker, &params.address, &params.address_length);
    FUZZ_CHECK(!weft_ep_create(scene->peer.near, &params, &scene->peer.ep));
    scene->answered = false;
    tell(scene, OFI_AM_KEY_ASK, &(uint64_t){0}, 8);
    while (!scene->answered)
        wait_a_step(scene);
}

static void on_closed(weft_op_t *op, int status)
{
    (void)status;
    ((scene_t *)op->arg)->closed = true;
}

/* Once the peer has left, each read must complete, and let go of its key. */
static void end(scene_t *scene)
{
    weft_op_t op = {.done = on_closed, .arg = scene};

    scene->closed = weft_ep_close(scene->peer.ep, WEFT_CLOSE_FORCE, &op) != WEFT_PENDING;
    while (!scene->closed || scene->reads)
        wait_a_step(scene);
    weft_list_each (node, &scene->ep->peers) {
        const ofi_peer_t *peer = weft_container_of(node, ofi_peer_t, node);

        FUZZ_CHECK(!peer->unkeyed.first);
        FUZZ_CHECK(peer->keys.idle_count == peer->keys.all.count ||
                   !weft_list_empty(&peer->keys.open));
    }
    FUZZ_CHECK(!fi_close(&scene->fid->fid) && !fi_av_remove(scene->av, &(fi_addr_t){0}, 1, 0));
}

static void fuzz_messages(const uint8_t *data, size_t size)
{
    static scene_t scene;

    pair_open(&scene.peer, "WEFT_TLS=shm");
    if (!scene.av)
        prepare(&scene);
    begin(&scene);
    while (size >= 2) {
        size_t length = data[1] < size - 2 ? data[1] : size - 2;

        act(&scene, data[0] % ACTIONS, data + 2, length);
        data += 2 + length;
        size -= 2 + length;
    }
    end(&scene);
}

FUZZ_TARGET(provider)
{
    if (size && size <= MAX_INPUT)
        (data[0] % 2 ? fuzz_messages : fuzz_addresses)(data + 1, size - 1);
}
