/* The application's side of an open device file. Failures are negative errnos. */
#ifndef SM_PRELOAD_DEVICE_H
#define SM_PRELOAD_DEVICE_H

#include "base/protocol.h"

#include <stddef.h>
#include <sys/types.h>

struct sm_device;

/* `index` is a card's, or SM_DEVICE_CM. Returns the descriptor. */
int sm_device_open(int index);
/* For a descriptor that was copied or passed on: its card's index; and making it one of ours. */
int sm_device_identify(int fd);
void sm_device_join(int fd);
/* Safe in a signal handler, and free of system calls for other descriptors. */
struct sm_device *sm_device_find(int fd);
int sm_device_index(const struct sm_device *device);
/* Releases what the device holds. The caller closes the descriptor. */
void sm_device_release(struct sm_device *device);

int sm_device_ioctl(struct sm_device *device, void *header);
int sm_device_write(struct sm_device *device, const void *command, size_t size);
/* Returns the descriptor of a file that holds the page at `offset`. */
int sm_device_page(struct sm_device *device, off_t offset);
void sm_device_mapped(struct sm_device *device, off_t offset, void *address);

/* Fills in the upcall's result, and adds to `fds` what it asks for. */
void sm_upcall_run(struct sm_upcall *upcall, struct sm_fds *fds);

#endif
