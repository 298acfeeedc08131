/* The frame parser stays inside the frame, its three paths agree, and it reads what we build. */
#include <stdlib.h>

#include "capture/frame.h"
#include "fuzz.h"

static void check_alike(const weft_packet_t *a, const weft_packet_t *b)
{
    FUZZ_CHECK(a->length == b->length && memcmp(a->payload, b->payload, a->length) == 0);
    FUZZ_CHECK(a->source.s_addr == b->source.s_addr && a->source_port == b->source_port);
    FUZZ_CHECK(a->destination.s_addr == b->destination.s_addr);
    FUZZ_CHECK(a->destination_port == b->destination_port);
}

static void check_rebuilt(const weft_packet_t *packet)
{
    static uint8_t frame[WEFT_MAX_HEADERS + WEFT_MAX_PAYLOAD];
    weft_route_t route = {
        .vlan = packet->source_port & 1,
        .source = {.sin_port = packet->source_port, .sin_addr = packet->source},
        .destination = {.sin_port = packet->destination_port, .sin_addr = packet->destination}};
    uint32_t headers = weft_frame_build(frame, &route, packet->length), sum = 0;
    weft_packet_t again;

    memcpy(frame + headers, packet->payload, packet->length);
    FUZZ_CHECK(weft_frame_parse(frame, headers + packet->length, packet->length, &again) ==
               WEFT_FRAME_GOOD);
    check_alike(packet, &again);
    for (uint32_t at = 0; at < WEFT_IP_SIZE; at += 2)
        sum += weft_load16(frame + headers - WEFT_UDP_SIZE - WEFT_IP_SIZE + at);
    FUZZ_CHECK(sum % 0xffff == 0);
}

static void check_frame(const uint8_t *data, uint32_t size, uint32_t max_payload)
{
    uint8_t padded[WEFT_HEADERS_SIZE] = {0};
    const uint8_t *readable = size < sizeof(padded) ? memcpy(padded, data, size) : data;
    weft_packet_t packet, plain;
    bool good = weft_frame_parse(data, size, max_payload, &packet) == WEFT_FRAME_GOOD;

    if (weft_frame_parse_plain(readable, size, max_payload, &plain)) {
        FUZZ_CHECK(good && plain.payload == packet.payload);
        FUZZ_CHECK(plain.frame == data && plain.frame_length == size);
        check_alike(&packet, &plain);
    }
    if (!good)
        return;
    FUZZ_CHECK(packet.frame == data && packet.frame_length == size);
    FUZZ_CHECK(packet.payload >= data + WEFT_HEADERS_SIZE);
    FUZZ_CHECK(packet.payload <= data + WEFT_MAX_HEADERS);
    FUZZ_CHECK(packet.length <= max_payload && packet.payload + packet.length <= data + size);
    check_rebuilt(&packet);
}

static void check_shape(const uint8_t *data, uint32_t size)
{
    uint8_t plain[WEFT_HEADERS_SIZE];
    weft_packet_t packet;

    if (size < WEFT_HEADERS_SIZE || size > WEFT_HEADERS_SIZE + WEFT_MAX_PAYLOAD)
        return;
    weft_frame_build(plain, &(weft_route_t){0}, size - WEFT_HEADERS_SIZE);
    if (!weft_has_shape(data, weft_shape_of(plain)))
        return;
    FUZZ_CHECK(weft_frame_parse(data, size, WEFT_MAX_PAYLOAD, &packet) == WEFT_FRAME_GOOD);
    FUZZ_CHECK(packet.length == size - WEFT_HEADERS_SIZE);
    FUZZ_CHECK(packet.payload == data + WEFT_HEADERS_SIZE);
}

FUZZ_TARGET(frame)
{
    check_shape(data, (uint32_t)size);
    check_frame(data, (uint32_t)size, WEFT_MAX_PAYLOAD);
    check_frame(data, (uint32_t)size, 8);
}
