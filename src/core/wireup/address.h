/*
 * A worker's packed address. Numbers are little-endian; a string is a length byte and its bytes.
 *
 *   "WF", format (1), total length (2), library version (string)   the same in every format
 *   worker id (8), pid (4), host name (string), number of entries (1)
 *   for each interface: wire protocol (string), the transport's own address (string), rail (1)
 *
 * The format also stands for the core's protocols, so two versions that differ in those never
 * connect. Readers ignore wire protocols that they do not know, and the padding that a launcher may
 * add.
 */
#ifndef WEFT_CORE_ADDRESS_H
#define WEFT_CORE_ADDRESS_H

#include "core/ep/worker.h"

enum { WEFT_MAX_ENTRIES = 16 };

typedef struct weft_bytes {
    const uint8_t *data;
    size_t length;
} weft_bytes_t;

/* It points into the packed bytes. */
typedef struct weft_address {
    size_t length;
    weft_bytes_t release;
    uint64_t id;
    uint32_t pid;
    weft_bytes_t host;
    size_t count;
    struct {
        weft_bytes_t wire, address;
        uint8_t rail; /* the place of its device among those of its transport */
    } entries[WEFT_MAX_ENTRIES];
} weft_address_t;

void weft_address_start(weft_packed_address_t *packed, uint64_t id, const weft_host_t *host);

/* Returns false if there is no room for the entry. */
bool weft_address_add(weft_packed_address_t *packed, const weft_tl_iface_t *iface, uint8_t rail);

/* The bytes may come from anywhere. */
int weft_address_parse(const void *bytes, size_t length, weft_address_t *address);

#endif
