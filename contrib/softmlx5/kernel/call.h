/*
 * One system call on a device file, and its attributes.
 *
 * Handlers return 0 or a positive errno. One that needs an upcall returns SM_ON_UPCALL, and is run
 * again from the start, so it must change nothing before that.
 */
#ifndef SM_CALL_H
#define SM_CALL_H

#include "kernel/file.h"

#include <errno.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

enum { SM_ON_UPCALL = -1 };

struct sm_call {
    struct sm_file *file;
    struct sm_card *card;
    const struct sm_message *request;
    const struct sm_fds *received;
    struct sm_message *reply;
    struct sm_fds *returned;            /* closed once sent */
    struct ib_uverbs_ioctl_hdr *header; /* in the reply */
};

/* The entries to the kernel. */
int sm_uverbs_ioctl(struct sm_call *call);
int sm_uverbs_mmap(struct sm_call *call);
int sm_uverbs_mapped(struct sm_call *call);
int sm_cm_write(struct sm_call *call);

/* Returns NULL if the caller left it out. */
struct ib_uverbs_attr *sm_attribute(const struct sm_call *call, uint16_t id);
/* A number, handle or descriptor; or 0 if it was left out. */
uint64_t sm_number_in(const struct sm_call *call, uint16_t id);
/* Reads up to `size` bytes, zeroes the rest, and returns how many the caller gave. */
size_t sm_in(const struct sm_call *call, uint16_t id, void *bytes, size_t size);
/* Writes as much as the caller has room for, and zeroes what room is left. */
void sm_out(const struct sm_call *call, uint16_t id, const void *bytes, size_t size);
size_t sm_out_room(const struct sm_call *call, uint16_t id);
void sm_out_u32(const struct sm_call *call, uint16_t id, uint32_t value);
void sm_out_handle(const struct sm_call *call, uint16_t id, const struct sm_object *object);
/* Gives `fd` to the caller, whose number for it is stored at `address`. */
void sm_out_fd(const struct sm_call *call, int fd, uint64_t address, size_t width);
/* The same, where the number goes into the attribute itself. */
void sm_out_fd_handle(const struct sm_call *call, int fd, const struct ib_uverbs_attr *attribute);
void *sm_object_in(const struct sm_call *call, uint16_t id, const struct sm_object_type *type);

/* Upcalls. A handler that needs descriptors and a pin asks in that order. */
int sm_upcall(const struct sm_call *call, struct sm_upcall upcall);
/* `fd` lasts as long as the call. */
int sm_borrow_fd(const struct sm_call *call, int number, int *fd);
/* Checks that the range can be pinned, and says how many bytes that takes. */
int sm_pin_region(const struct sm_call *call, uint64_t address, uint64_t length, bool write,
                  uint64_t *pinned);
/* The same for a queue, which a confidential card would fault on at once. */
int sm_pin(const struct sm_call *call, uint64_t address, uint64_t length, bool write,
           uint64_t *pinned);

/* The last check before an object is made: where an injected failure strikes. */
int sm_may_create(const struct sm_call *call);
/* Destroys an object, or NULL, unless it is in use. `events` gets how many of its events were read.
 */
int sm_destroy(const struct sm_call *call, struct sm_object *object, uint32_t *events);
/* The same, with that count as the answer in an attribute. */
int sm_destroy_queue(const struct sm_call *call, struct sm_object *queue, uint16_t events_id);

#endif
