/* An open device file, and the objects that were made through it. */
#ifndef SM_FILE_H
#define SM_FILE_H

#include "base/table.h"
#include "card/uar.h"

enum { SM_MAX_USES = 8 };

/* What the kernel counts for each process. */
struct sm_process {
    struct sm_list link;
    pid_t pid;
    uint32_t files;
    uint64_t pinned;
    struct sm_bus bus;
};

struct sm_file {
    /* Set by the opener. The RDMA CM's file has all of the host's cards. */
    struct sm_card *card;
    uint32_t card_count;
    bool is_cm, unlimited_memlock;
    struct sm_memory memory;

    struct sm_process *process;
    struct sm_waker waker;
    bool has_context;
    bool has_devx; /* in the owner */
    struct sm_channel *events;
    struct sm_listener port_listener;
    struct sm_file *owner; /* the file that made its device context: itself, unless it joined one */
    struct sm_list link;

    /* The device context, in its owner. It lasts, with all its files, while one of them is open. */
    uint32_t open_files;
    struct sm_list files;
    struct sm_table handles;
    struct sm_list objects; /* the oldest first */
};

struct sm_object;

struct sm_object_type {
    const char *name;
    size_t size; /* of a structure that starts with an sm_object */
    void (*destroy)(struct sm_object *object);
};

struct sm_object {
    const struct sm_object_type *type;
    struct sm_file *file;
    struct sm_list link;
    uint32_t handle;
    uint32_t users;
    struct sm_object *uses[SM_MAX_USES];
    uint64_t pinned;
    struct sm_listener listener;
    struct sm_memory dmabufs[2]; /* those that sm_dmabuf() has filled in */
};

/* Takes over the allocated file, its memory's descriptor, and `userfaultfd`, which may be -1. It
 * joins the device context of `shared`, unless that is NULL. */
void sm_file_open(struct sm_file *file, int userfaultfd, struct sm_file *shared);
/* The last file of a context destroys all that is left, and frees them all. */
void sm_file_close(struct sm_file *file);

/* Returns a zeroed object, which is freed with free() until it is added. */
void *sm_object_new(struct sm_file *file, const struct sm_object_type *type);
/* Gives it a handle, and takes hold of what it `uses` and has `pinned`, and its dma-bufs. */
void sm_object_add(struct sm_object *object);
/* Returns NULL unless the handle is of this type. */
void *sm_object_find(struct sm_file *file, const struct sm_object_type *type, uint64_t handle);
void sm_object_destroy(struct sm_object *object);

#endif
