/* Keeps a file's handles, the order in which they depend on each other, and its pinned memory. */
#include "kernel/file.h"
#include "base/util.h"
#include "kernel/verbs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static struct sm_list processes = {&processes, &processes};

static struct sm_process *hold_process(pid_t pid)
{
    struct sm_process *process;

    /* Processes that our PID namespace cannot see all have number 0. */
    sm_list_each (node, &processes) {
        process = sm_container(node, struct sm_process, link);
        if (pid && process->pid == pid) {
            process->files++;
            return process;
        }
    }
    process = sm_alloc(sizeof(*process));
    *process = (struct sm_process){.pid = pid, .files = 1};
    sm_list_append(&processes, &process->link);
    return process;
}

static void memory_faulted(struct sm_memory *memory, uint64_t address)
{
    sm_misuse(sm_container(memory, struct sm_file, memory)->card,
              "process %d unmapped %#" PRIx64 " while the card was using it", memory->pid, address);
}

void sm_file_open(struct sm_file *file, int userfaultfd, struct sm_file *shared)
{
    file->memory.fault = memory_faulted;
    file->process = hold_process(file->memory.pid);
    file->memory.bus = &file->process->bus;
    file->owner = shared ? shared->owner : file;
    file->has_context = shared;
    file->handles = (struct sm_table){.first = 1, .last = INT32_MAX};
    sm_list_init(&file->objects);
    sm_list_init(&file->files);
    sm_list_append(&file->owner->files, &file->link);
    file->owner->open_files++;
    sm_waker_init(&file->waker, userfaultfd);
}

static void report_bus(struct sm_console *console, const struct sm_process *process)
{
    const struct sm_bus *bus = &process->bus;
    char line[400];

    if (!console->counts_bus || !(bus->entries || bus->bytes_read || bus->bytes_written))
        return;
    /* An entry that came by BlueFlame may never have been executed. */
    snprintf(line, sizeof(line),
             "pid=%d doorbells=%" PRIu64 " blueflame_writes=%" PRIu64 " entries_fetched=%" PRIu64
             " receives_fetched=%" PRIu64 " bytes_read=%" PRIu64 " bytes_written=%" PRIu64
             " completions=%" PRIu64,
             process->pid, bus->doorbells, bus->blueflame_writes,
             bus->entries - sm_min(bus->blueflame_writes, bus->entries), bus->receives,
             bus->bytes_read - sm_min(bus->blueflame_bytes, bus->bytes_read), bus->bytes_written,
             bus->completions);
    console->print(console, SM_OP_BUS, line);
}

static void free_file(struct sm_file *file)
{
    sm_watch_close(&file->waker.watch);
    close(file->memory.fd);
    free(file->handles.slots);
    if (--file->process->files == 0) {
        report_bus(file->card->console, file->process);
        sm_list_remove(&file->process->link);
        free(file->process);
    }
    free(file);
}

static void end_context(struct sm_file *owner)
{
    sm_list_each (node, &owner->files)
        sm_container(node, struct sm_file, link)->memory.gone = true;
    /* An object uses only older ones. */
    while (!sm_list_empty(&owner->objects)) {
        struct sm_object *object = sm_container(owner->objects.previous, struct sm_object, link);

        /* libmlx5 keeps its doorbell pages to the end. */
        owner->card->counters[SM_ABANDONED] += object->type != &sm_uar_type;
        sm_object_destroy(object);
    }
    sm_dma_flush();
    owner->card->counters[SM_CONTEXTS] -= owner->has_context;
    sm_list_remove(&owner->link);
    sm_list_each (node, &owner->files)
        free_file(sm_container(node, struct sm_file, link));
    free_file(owner);
}

void sm_file_close(struct sm_file *file)
{
    sm_dma_flush();
    sm_unlisten(&file->port_listener);
    sm_channel_release(file->events);
    /* Its objects may outlive its process, whose id would then be another's. */
    file->memory.use_fd = true;
    if (--file->owner->open_files == 0)
        end_context(file->owner);
}

void *sm_object_new(struct sm_file *file, const struct sm_object_type *type)
{
    struct sm_object *object = sm_alloc(type->size);

    object->type = type;
    object->file = file;
    return object;
}

void sm_object_add(struct sm_object *object)
{
    struct sm_file *file = object->file;

    object->handle = sm_table_add(&file->owner->handles, object);
    sm_list_append(&file->owner->objects, &object->link);
    for (int i = 0; i < SM_MAX_USES; i++)
        if (object->uses[i])
            object->uses[i]->users++;
    for (size_t i = 0; i < SM_COUNT(object->dmabufs); i++)
        if (object->dmabufs[i].use_fd)
            object->dmabufs[i].fd = fcntl(object->dmabufs[i].fd, F_DUPFD_CLOEXEC, 0);
    file->process->pinned += object->pinned;
    file->card->counters[SM_PINNED_BYTES] += object->pinned;
}

void *sm_object_find(struct sm_file *file, const struct sm_object_type *type, uint64_t handle)
{
    struct sm_object *object = sm_table_find(&file->owner->handles, handle);

    return object && object->type == type ? object : NULL;
}

void sm_object_destroy(struct sm_object *object)
{
    struct sm_file *file = object->file;

    sm_unlisten(&object->listener);
    if (object->type->destroy)
        object->type->destroy(object);
    for (int i = 0; i < SM_MAX_USES; i++)
        if (object->uses[i])
            object->uses[i]->users--;
    for (size_t i = 0; i < SM_COUNT(object->dmabufs); i++) {
        if (object->dmabufs[i].use_fd) {
            sm_dma_flush();
            close(object->dmabufs[i].fd);
        }
    }
    file->process->pinned -= object->pinned;
    file->card->counters[SM_PINNED_BYTES] -= object->pinned;
    sm_table_remove(&file->owner->handles, object->handle);
    sm_list_remove(&object->link);
    free(object);
}
