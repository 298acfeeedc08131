/* The fabric process: one thread that is the kernel, the cards and the wire for all of a user's
 * hosts. */
#include "card/qp.h"
#include "card/uar.h"
#include "fabric/client.h"
#include "fabric/fabric.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's struct sched_attr, which older C libraries lack. */
struct scheduling {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
};

static int folder_fd, spare_fd;

/* We inherit from whichever launcher came first, and must not pass its limits on to the others. */
static void shed_inheritance(void)
{
    struct rlimit files;
    sigset_t none;
    cpu_set_t all;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_IGN);
    umask(077);
    if (!getrlimit(RLIMIT_NOFILE, &files))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    CPU_ZERO(&all);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        CPU_SET(cpu, &all);
    sched_setaffinity(0, sizeof(all), &all);
    prctl(PR_SET_NAME, "softmlx5-fabric");
}

/* Since Linux 6.12, a task that asks for a short slice preempts a spinning one when it wakes. */
static void ask_for_prompt_wakeups(void)
{
    struct scheduling scheduling = {.size = sizeof(scheduling),
                                    .policy = SCHED_OTHER,
                                    .nice = getpriority(PRIO_PROCESS, 0),
                                    .runtime = 100 * SM_US};

    syscall(SYS_sched_setattr, 0, &scheduling, 0);
    prctl(PR_SET_TIMERSLACK, 1);
}

static void accept_client(struct sm_watch *watch, uint32_t events)
{
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

    (void)events;
    if (fd >= 0) {
        sm_client_add(fd);
    } else if (errno == EMFILE) {
        /* Turn the caller away, or it would wait while we spin. */
        close(spare_fd);
        close(accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC));
        spare_fd = dup(folder_fd);
    }
}

/* Launchers connect only under this lock, so none can be left talking to a fabric that has gone. */
static bool leave(struct sm_watch *listener)
{
    char folder[PATH_MAX];

    flock(folder_fd, LOCK_EX);
    accept_client(listener, 0);
    if (sm_clients_exist()) {
        flock(folder_fd, LOCK_UN);
        return false;
    }
    sm_watch_close(listener);
    if (getcwd(folder, sizeof(folder)) && sm_same_file(folder_fd, folder)) {
        sm_empty_folder(folder);
        rmdir(folder);
    }
    return true;
}

int sm_fabric_main(void)
{
    struct sm_watch listener = {SM_FABRIC_LISTENER, accept_client};
    int listening = 0;

    /* Run by hand, we would take the current folder for ours, and empty it. */
    if (getsockopt(listener.fd, SOL_SOCKET, SO_ACCEPTCONN, &listening,
                   &(socklen_t){sizeof(listening)}) ||
        !listening || access(SM_SOCKET_NAME, F_OK))
        return EXIT_FAILURE;
    folder_fd = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    spare_fd = dup(folder_fd);
    if (folder_fd < 0 || sm_loop_init())
        return EXIT_FAILURE;
    shed_inheritance();
    ask_for_prompt_wakeups();
    sm_watch_set(&listener, EPOLLIN);
    while (sm_clients_exist() || !leave(&listener)) {
        uint64_t nap = sm_uars_poll();

        sm_loop_turn(sm_qps_run() ? 0 : nap);
    }
    return EXIT_SUCCESS;
}
