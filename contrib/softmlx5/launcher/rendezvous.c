/*
 * Finds this user's fabric, or starts it.
 *
 * A lock on the folder orders the two sides. Launchers connect or start a fabric only while they
 * hold it, and a fabric leaves only while it holds it and no connection is waiting.
 */
#include "fabric/fabric.h"
#include "launcher/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define BASE_VARIABLE "SOFTMLX5_TMPDIR"

/* A hash of the executable, so that builds with different protocols never meet. */
static uint64_t build_identity(void)
{
    uint64_t hash = 0xcbf29ce484222325, words[1024];
    int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    ssize_t size;

    if (fd < 0)
        sm_quit(SM_EXIT_BROKEN, "cannot read /proc/self/exe: %s (mount /proc)", strerror(errno));
    while ((size = read(fd, words, sizeof(words))) > 0)
        for (size_t i = 0; i < size / sizeof(words[0]); i++)
            hash = (hash ^ words[i] ^ hash >> 32) * 0x100000001b3;
    close(fd);
    return hash;
}

static void name_folder(char *folder, size_t size)
{
    const char *chosen = getenv(BASE_VARIABLE), *base = chosen && *chosen ? chosen : "/tmp";
    char *absolute = realpath(base, NULL);

    if (!absolute)
        sm_quit(SM_EXIT_BROKEN, "%s: %s (set " BASE_VARIABLE " to a folder)", base,
                strerror(errno));
    snprintf(folder, size, "%s/softmlx5-%u-%016" PRIx64, absolute, geteuid(), build_identity());
    free(absolute);
    if (strlen(folder) + sizeof("/" SM_SOCKET_NAME) > sizeof(((struct sockaddr_un *)0)->sun_path))
        sm_quit(SM_EXIT_BROKEN, "%s: too long for a socket (set a shorter " BASE_VARIABLE ")",
                folder);
}

static int lock_folder(const char *folder)
{
    for (;;) {
        struct stat status;
        int fd;

        if (mkdir(folder, 0700) && errno != EEXIST)
            break;
        fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 && errno == ENOENT)
            continue;
        if (fd < 0 || fstat(fd, &status))
            break;
        if (status.st_uid != geteuid() || (status.st_mode & 077))
            sm_quit(SM_EXIT_BROKEN, "%s is not private to you (remove it, or set %s)", folder,
                    BASE_VARIABLE);
        if (flock(fd, LOCK_EX))
            break;
        /* A fabric that was leaving may have removed the folder while we waited. */
        if (sm_same_file(fd, folder))
            return fd;
        close(fd);
    }
    sm_quit(SM_EXIT_BROKEN, "cannot use %s: %s (set " BASE_VARIABLE " to a writable folder)",
            folder, strerror(errno));
}

/* Runs in a grandchild, which keeps nothing of the caller's: no terminal, file or variable. */
static void become_fabric(const char *folder, int listener)
{
    char *arguments[] = {"softmlx5", SM_FABRIC_ARGUMENT, NULL}, *environment[] = {NULL};
    int kept = fcntl(listener, F_DUPFD, SM_FABRIC_LISTENER + 1), null = open("/dev/null", O_RDWR);

    for (int fd = 0; fd < SM_FABRIC_LISTENER; fd++)
        dup2(null, fd);
    dup2(kept, SM_FABRIC_LISTENER);
    closefrom(SM_FABRIC_LISTENER + 1);
    if (!chdir(folder))
        execve("/proc/self/exe", arguments, environment);
    _exit(EXIT_FAILURE);
}

static int start_fabric(const char *folder)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), fd;
    pid_t child;

    /* What a killed fabric left. */
    sm_empty_folder(folder);
    stpcpy(stpcpy(address.sun_path, folder), "/" SM_SOCKET_NAME);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) ||
        listen(listener, SOMAXCONN))
        return -errno;
    /* First, so that the fabric does not find itself unwanted. */
    fd = sm_connect(folder);
    child = fork();
    if (child < 0)
        return -errno;
    if (child == 0) {
        setsid();
        if (fork() == 0)
            become_fabric(folder, listener);
        _exit(EXIT_SUCCESS);
    }
    waitpid(child, NULL, 0);
    close(listener);
    return fd;
}

int sm_rendezvous(char *folder, size_t size)
{
    int lock, fd;

    name_folder(folder, size);
    lock = lock_folder(folder);
    fd = sm_connect(folder);
    if (fd == -ENOENT || fd == -ECONNREFUSED)
        fd = start_fabric(folder);
    if (fd < 0)
        sm_quit(SM_EXIT_BROKEN, "cannot reach the fabric in %s: %s", folder, strerror(-fd));
    close(lock);
    return fd;
}
