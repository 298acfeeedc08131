/* The trace of memory maps, put, get and atomics; a acts on b's memory. */
#include <inttypes.h>
#include <sys/mman.h>

#include "trace.h"

typedef struct region {
    ucp_mem_h mem;
    ucp_rkey_h key;
    unsigned char *data;
} region_t;

static ucs_status_t map(region_t *region, void *address, size_t length, unsigned flags)
{
    ucp_mem_map_params_t params = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                       UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   address, length, .flags = flags};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    ucs_status_t status = ucp_mem_map(b.context, &params, &region->mem);
    size_t packed_length;
    void *packed;

    if (status)
        return status;
    OK(ucp_mem_query(region->mem, &attr));
    REQUIRE(attr.length >= length);
    region->data = address ? address : attr.address;
    OK(ucp_rkey_pack(b.context, region->mem, &packed, &packed_length));
    OK(ucp_ep_rkey_unpack(a.ep, packed, &region->key));
    ucp_rkey_buffer_release(packed);
    return UCS_OK;
}

static void unmap(region_t *region)
{
    ucp_rkey_destroy(region->key);
    OK(ucp_mem_unmap(b.context, region->mem));
}

static void flush(void)
{
    OK(finish_send(ucp_worker_flush_nb(a.worker, 0, sent)));
}

static void move(const region_t *region, size_t room)
{
    uint64_t address = (uintptr_t)region->data + 1;
    int seed = 0;

    for (size_t length = 1; length < room; length = length * 37 + 2) {
        unsigned char *first = make(length, ++seed), *second = make(length, ++seed);
        unsigned char *in = make(length, 0);

        REQUIRE(ucp_put_nbi(a.ep, first, length, address, region->key) >= 0);
        OK(ucp_worker_fence(a.worker));
        OK(finish_send(ucp_put_nbx(a.ep, second, length, address, region->key, &reported)));
        OK(finish_send(ucp_ep_flush_nbx(a.ep, &reported)));
        REQUIRE(holds(region->data + 1, length, seed));
        OK(finish_send(ucp_get_nb(a.ep, in, length, address, region->key, sent)));
        REQUIRE(holds(in, length, seed));
        memcpy(region->data + 1, first, length);
        REQUIRE(ucp_get_nbi(a.ep, in, length, address, region->key) >= 0);
        flush();
        REQUIRE(holds(in, length, seed - 1));
        free(first), free(second), free(in);
    }
    say("moved %d lengths", seed / 2);
}

void memory(void)
{
    enum { PLACED = 1 << 16 };
    void *place = mmap(NULL, PLACED, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *pointer;
    unsigned char *own = make(LONG, 0);
    region_t region;

    OK(map(&region, own, LONG, 0));
    move(&region, LONG);
    unmap(&region);
    OK(map(&region, NULL, LONG, UCP_MEM_MAP_ALLOCATE));
    move(&region, LONG);
    if (ucp_rkey_ptr(region.key, (uintptr_t)region.data + 9, &pointer) == UCS_OK)
        REQUIRE(memcmp(pointer, region.data + 9, 100) == 0);
    unmap(&region);
    OK(map(&region, place, PLACED, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED));
    move(&region, PLACED);
    unmap(&region);

    say("an empty map: %s", name_of(map(&region, NULL, 0, 0)));
    say("an empty put: %s", name_of(ucp_put_nbi(a.ep, own, 0, 0, region.key)));
    unmap(&region);
    say("a map of nothing: %s", name_of(map(&region, NULL, 8, 0)));
    free(own);
}

static void atomics_of(const region_t *region, size_t width)
{
    static const uint64_t operands[] = {0x1234567890, 0xff00ff00ff, 0x0f0f0f0f0f, 77, 5, 0x3000};
    uint64_t address = (uintptr_t)region->data, *word = (uint64_t *)region->data, old;
    ucp_request_param_t param = reported;

    *word = 0x1111111111111111;
    for (int op = 0; op < UCP_ATOMIC_POST_OP_LAST; op++) {
        OK(ucp_atomic_post(a.ep, op, operands[op], width, address, region->key));
        flush();
        say("%zu bytes, post %d: %" PRIx64, width, op, *word);
    }
    for (int op = 0; op < UCP_ATOMIC_FETCH_OP_LAST; op++) {
        old = 0x99;
        OK(finish_send(
            ucp_atomic_fetch_nb(a.ep, op, operands[op], &old, width, address, region->key, sent)));
        flush();
        say("%zu bytes, fetch %d: %" PRIx64 " became %" PRIx64, width, op, old, *word);
    }
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(width);
    param.reply_buffer = &old;
    old = 0x42;
    OK(finish_send(ucp_atomic_op_nbx(a.ep, UCP_ATOMIC_OP_CSWAP, &(uint64_t){*word}, 1, address,
                                     region->key, &param)));
    flush();
    say("%zu bytes, swapped: %" PRIx64 " became %" PRIx64, width, old, *word);
}

void atomics(void)
{
    uint64_t own;
    region_t region;

    for (int allocated = 0; allocated < 2; allocated++) {
        OK(map(&region, allocated ? NULL : &own, 8, allocated ? UCP_MEM_MAP_ALLOCATE : 0));
        atomics_of(&region, 4);
        atomics_of(&region, 8);
        unmap(&region);
    }
}
