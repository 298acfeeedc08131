/* Takes back the permit for a copy, and finds out whether its holder is inside that copy. */
#include "shm/permit.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LINE = 128,   /* holds the fields of /proc that are read here */
    YIELDS = 100, /* a copy that outlasts so many waits for a CPU or a disk */
};

uint32_t weft_shm_thread(uint32_t pid)
{
    static __thread uint32_t process, thread; /* the first tells a child of fork() */

    if (process != pid) {
        process = pid;
        thread = (uint32_t)gettid();
    }
    return thread;
}

/* The start of one of a thread's files in /proc; "" if it cannot be read. */
static const char *read_proc(uint32_t thread, const char *file, char line[LINE])
{
    ssize_t length = 0;
    int fd;

    snprintf(line, LINE, "/proc/%u/task/%u/%s", thread, thread, file);
    fd = open(line, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = read(fd, line, LINE - 1);
        close(fd);
    }
    line[length > 0 ? length : 0] = '\0';
    return line;
}

static bool is_in(const char *states, uint32_t thread)
{
    char line[LINE];
    const char *name_end = strrchr(read_proc(thread, "stat", line), ')');

    return name_end && name_end[1] && name_end[2] && strchr(states, name_end[2]);
}

static bool has_ended(uint32_t thread)
{
    return (kill((pid_t)thread, 0) && errno == ESRCH) || is_in("ZX", thread);
}

/* False only if the kernel says that it is stopped, frozen, or asleep in something else. */
static bool may_be_copying(uint32_t thread)
{
    char line[LINE], *end;
    long call = strtol(read_proc(thread, "syscall", line), &end, 10);

    if (end != line && call != SYS_process_vm_readv && call != SYS_process_vm_writev)
        return false;
    read_proc(thread, "wchan", line);
    return !strstr(line, "do_freezer_trap") && !strstr(line, "__refrigerator") &&
           !is_in("Tt", thread);
}

void weft_shm_permit_revoke(weft_shm_permit_t *permit)
{
    uint32_t thread = __atomic_load_n(&permit->thread, __ATOMIC_SEQ_CST);

    if (!thread)
        return;
    __atomic_store_n(&permit->range.iov_len, 0, __ATOMIC_SEQ_CST);
    for (unsigned looks = 0; __atomic_load_n(&permit->thread, __ATOMIC_SEQ_CST) == thread;
         looks++) {
        if (has_ended(thread))
            __atomic_compare_exchange_n(&permit->thread, &(uint32_t){thread}, 0, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
        else if (!may_be_copying(thread))
            break;
        else if (looks < YIELDS)
            sched_yield();
        else
            poll(NULL, 0, 1);
    }
}
