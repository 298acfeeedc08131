/* A queue of events that an application reads from a real descriptor. */
#ifndef SM_CHANNEL_H
#define SM_CHANNEL_H

#include <stddef.h>
#include <stdint.h>

struct sm_channel;

/* Returns the channel with one reference, and the application's end; or NULL with errno set. */
struct sm_channel *sm_channel_create(size_t event_size, int *reader);
/* The same for events of any size, one to a read. `kind`, below 8, stands for their size. */
struct sm_channel *sm_channel_create_packets(size_t kind, int *reader);
/* Returns, with a new reference, the channel that `reader` is an end of; or NULL. */
struct sm_channel *sm_channel_find(int reader, size_t event_size);
struct sm_channel *sm_channel_hold(struct sm_channel *channel);
void sm_channel_release(struct sm_channel *channel);

/* An event starts with the 64-bit handle of its object. Posted DMA lands first. */
void sm_channel_post(struct sm_channel *channel, const void *event);
void sm_channel_post_packet(struct sm_channel *channel, const void *event, size_t size);
/* Takes back the unread events of one object, and returns their number. */
uint32_t sm_channel_withdraw(struct sm_channel *channel, uint64_t handle);

#endif
