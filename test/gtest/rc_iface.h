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

#ifdef __cplusplus
}
#endif

#endif
