/* The address of an RC interface. Its fields are in the order of weft_rc_address_pack(). */
#include <errno.h>

#include "base/version.h"
#include "rc/private.h"

void weft_rc_address_pack(const weft_rc_address_t *address, uint8_t *bytes)
{
    weft_pack(&bytes, WEFT_RC_VERSION, 1);
    weft_pack(&bytes, address->name, 8);
    weft_pack_bytes(&bytes, address->place.gid.raw, 16);
    weft_pack(&bytes, address->place.lid, 2);
    weft_pack(&bytes, address->place.kind, 1);
    weft_pack(&bytes, address->place.mtu, 1);
    weft_pack(&bytes, address->datagram_qp, 4);
    weft_pack(&bytes, address->window, 4);
    weft_pack(&bytes, address->max_segment, 4);
    weft_pack(&bytes, address->max_reads, 1);
    weft_pack(&bytes, address->pids, 8);
    weft_pack(&bytes, address->pid, 4);
    weft_pack(&bytes, address->memory, 8);
    weft_pack(&bytes, address->flush_address, 8);
    weft_pack(&bytes, address->flush_rkey, 4);
    weft_pack(&bytes, address->xrc_domain, 8);
    weft_pack(&bytes, address->xrc_srq, 4);
    weft_pack(&bytes, address->place.pkey, 2);
}

/* Queue pairs 0 and 1 manage the subnet, and the last number means a multicast group. */
static bool is_sound(const weft_rc_address_t *address)
{
    return address->place.mtu >= IBV_MTU_256 && address->place.mtu <= IBV_MTU_4096 &&
           address->datagram_qp > 1 && address->datagram_qp < WEFT_RC_MAX_NUMBER &&
           address->xrc_srq <= WEFT_RC_MAX_NUMBER && address->window >= 4 &&
           address->max_segment >= WEFT_TL_MIN_SEGMENT && address->max_reads;
}

int weft_rc_address_unpack(const void *bytes, size_t length, weft_rc_address_t *address)
{
    const uint8_t *cursor = bytes;
    int error = weft_version_check(cursor, length, WEFT_RC_VERSION);

    if (error)
        return error;
    if (length < WEFT_RC_ADDRESS_LENGTH)
        return weft_fail(-EINVAL, "the peer's address is cut short");
    if (length > WEFT_RC_ADDRESS_LENGTH)
        return weft_fail(-EINVAL, "the peer's address is damaged");
    cursor++; /* past the version */
    address->name = weft_unpack(&cursor, 8);
    weft_unpack_bytes(&cursor, address->place.gid.raw, 16);
    address->place.lid = (uint16_t)weft_unpack(&cursor, 2);
    address->place.kind = (uint8_t)weft_unpack(&cursor, 1);
    address->place.mtu = (uint8_t)weft_unpack(&cursor, 1);
    address->datagram_qp = (uint32_t)weft_unpack(&cursor, 4);
    address->window = (uint32_t)weft_unpack(&cursor, 4);
    address->max_segment = (uint32_t)weft_unpack(&cursor, 4);
    address->max_reads = (uint8_t)weft_unpack(&cursor, 1);
    address->pids = weft_unpack(&cursor, 8);
    address->pid = (uint32_t)weft_unpack(&cursor, 4);
    address->memory = weft_unpack(&cursor, 8);
    address->flush_address = weft_unpack(&cursor, 8);
    address->flush_rkey = (uint32_t)weft_unpack(&cursor, 4);
    address->xrc_domain = weft_unpack(&cursor, 8);
    address->xrc_srq = (uint32_t)weft_unpack(&cursor, 4);
    address->place.pkey = (uint16_t)weft_unpack(&cursor, 2);
    return is_sound(address) ? 0 : weft_fail(-EINVAL, "the peer's address is damaged");
}
