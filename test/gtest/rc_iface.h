/* Looks into an RC interface, whose structs C++ cannot read. */
#ifndef TEST_RC_IFACE_H
#define TEST_RC_IFACE_H

#include <weft/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Those of this link's interface, with the calls that its worker has not looked at. */
size_t count_links(weft_tl_link_t *link);

/* Runs the interface's heartbeat timer once, ahead of its time. Returns how many peers it pings. */
size_t beat_once(weft_tl_link_t *link);

/* The same for a whole round. Between batches it waits for the answers. */
size_t beat_round(weft_tl_link_t *link);

/* Says whether no ping of the interface lacks its answer. */
bool all_have_answered(weft_tl_link_t *link);

/* The time of the latest datagram from the link's peer. */
uint64_t last_heard(weft_tl_link_t *link);

#ifdef __cplusplus
}
#endif

#endif
