/*
 * Packs and sends the datagrams that make and end links.
 *
 * Each has: version (1), notice (1), flags and the sender's crowd (1), request number (4; 0 for no
 * link), the sender's QP number (4), PSN (4), connection id (4), serial (4), ECE options (4) and
 * stopped serial (4), the receiver's name (8), the sender's address.
 */
#include "rc/private.h"

_Static_assert(WEFT_RC_DATAGRAM_HEAD + WEFT_RC_ADDRESS_LENGTH <= WEFT_RC_DATAGRAM, "it fits");

uint64_t weft_rc_request_key(const weft_rc_peer_t *peer, bool active, uint32_t request)
{
    return peer->address.name + (uint64_t)request * 2 + active;
}

void weft_rc_message_pack(const weft_rc_message_t *message, const weft_rc_iface_t *from,
                          uint64_t to, uint8_t bytes[WEFT_RC_DATAGRAM])
{
    uint8_t *cursor = memset(bytes, 0, WEFT_RC_DATAGRAM);

    weft_pack(&cursor, WEFT_RC_VERSION, 1);
    weft_pack(&cursor, message->notice, 1);
    weft_pack(&cursor,
              (message->from_active ? WEFT_RC_FROM_ACTIVE : 0) |
                  (message->may_decline ? WEFT_RC_MAY_DECLINE : 0) |
                  weft_rc_crowd(from) << WEFT_RC_CROWD_SHIFT,
              1);
    weft_pack(&cursor, message->request, 4);
    weft_pack(&cursor, message->end.qp_num, 4);
    weft_pack(&cursor, message->end.psn, 4);
    weft_pack(&cursor, message->end.conn_id, 4);
    weft_pack(&cursor, message->end.serial, 4);
    weft_pack(&cursor, message->end.ece, 4);
    weft_pack(&cursor, message->end.stopped, 4);
    weft_pack(&cursor, to, 8);
    weft_pack_bytes(&cursor, from->tl.address, WEFT_RC_ADDRESS_LENGTH);
}

void weft_rc_message_send(weft_rc_peer_t *peer, const weft_rc_message_t *message)
{
    uint8_t bytes[WEFT_RC_DATAGRAM];

    weft_rc_message_pack(message, peer->iface, peer->address.name, bytes);
    weft_rc_datagram_send(peer, bytes);
}

void weft_rc_notify(weft_rc_peer_t *peer, weft_rc_notice_t notice, const weft_rc_link_t *link)
{
    weft_rc_message_t message = {.notice = notice};

    if (link)
        message = (weft_rc_message_t){notice, link->active, link->request, link->local,
                                      link->may_decline};
    weft_rc_message_send(peer, &message);
}

void weft_rc_tell(const weft_rc_link_t *link, weft_rc_notice_t notice, const weft_rc_end_t *end)
{
    weft_rc_message_send(link->peer,
                         &(weft_rc_message_t){notice, link->active, link->request, *end});
}
