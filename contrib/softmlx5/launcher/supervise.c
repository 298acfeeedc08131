/* Runs the command, passes signals on to it, and prints what the fabric reports meanwhile. */
#include "launcher/launcher.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static FILE *bus_file;

void sm_open_bus_file(const char *name)
{
    bus_file = strcmp(name, "-") == 0 ? stderr : fopen(name, "we");
    if (!bus_file)
        sm_quit(SM_EXIT_USAGE, "--bus %s: %s", name, strerror(errno));
    setlinebuf(bus_file);
}

/* Returns false for a report. To quit kills the command, which has no card any more. */
static bool receive_reply(int fabric, struct sm_message *message)
{
    if (sm_receive(fabric, message, NULL, true))
        sm_quit(SM_EXIT_BROKEN, "the fabric process died, and the card with it");
    if (message->op == SM_OP_BUS)
        fprintf(bus_file, "%.*s\n", (int)message->size, message->data);
    else if (message->op == SM_OP_REPORT)
        fprintf(stderr, "softmlx5: %.*s\n", (int)message->size, message->data);
    else
        return true;
    return false;
}

void sm_ask(int fabric, struct sm_message *message)
{
    /* If this fails, so does the receive. */
    sm_send(fabric, message, NULL, true);
    while (!receive_reply(fabric, message))
        continue;
}

static void become_command(char **command, pid_t launcher)
{
    int error;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        _exit(SM_EXIT_BROKEN);
    execvp(command[0], command);
    error = errno;
    fprintf(stderr, "softmlx5: cannot run %s: %s\n", command[0], strerror(error));
    _exit(error == ENOENT ? SM_EXIT_NOT_FOUND : SM_EXIT_CANNOT_RUN);
}

static void pass_signal(int signals, pid_t child)
{
    struct signalfd_siginfo info;

    /* What the terminal sends has reached the whole process group already. */
    if (read(signals, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD &&
        info.ssi_code != SI_KERNEL && (pid_t)info.ssi_pid != getpid())
        kill(child, info.ssi_signo);
}

int sm_supervise(int fabric, char **command)
{
    struct pollfd ready[] = {{.fd = fabric, .events = POLLIN}, {.events = POLLIN}};
    /* Where SIGCHLD is ignored, there is no status to wait for. */
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t launcher = getpid(), child;
    struct sm_message report;
    sigset_t passed, original;
    int status = 0;

    /* Job control must stop us too, or the shell would go on waiting. */
    sigfillset(&passed);
    sigdelset(&passed, SIGTSTP);
    sigdelset(&passed, SIGTTIN);
    sigdelset(&passed, SIGTTOU);
    sigprocmask(SIG_BLOCK, &passed, &original);
    ready[1].fd = signalfd(-1, &passed, SFD_CLOEXEC);
    child = ready[1].fd < 0 ? -1 : fork();
    if (child < 0)
        sm_quit(SM_EXIT_BROKEN, "cannot start %s: %s", command[0], strerror(errno));
    if (child == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &original, NULL);
        become_command(command, launcher);
    }
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (poll(ready, 2, -1) <= 0)
            continue;
        if (ready[0].revents)
            receive_reply(fabric, &report);
        if (ready[1].revents)
            pass_signal(ready[1].fd, child);
    }
    close(ready[1].fd);
    return status;
}
