/* Where this process runs, and random numbers. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/env_state.h"

/* FNV-1a. Peers compare these numbers, so the function is part of the address format. */
static uint64_t digest(uint64_t seed, const char *text)
{
    for (; *text; text++)
        seed = (seed ^ (uint8_t)*text) * 0x100000001b3U;
    return seed;
}

static uint64_t kernel_id(const char *host_name)
{
    char boot_id[64] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && read(fd, boot_id, sizeof(boot_id) - 1) > 0;

    if (fd >= 0)
        close(fd);
    return digest(0xcbf29ce484222325U, known ? boot_id : host_name);
}

static uint64_t namespace_id(uint64_t kernel, const char *path, uint64_t otherwise)
{
    struct stat file;
    char inode[24];

    if (stat(path, &file))
        return otherwise;
    snprintf(inode, sizeof(inode), "%llu", (unsigned long long)file.st_ino);
    return digest(kernel, inode);
}

void weft_host_init(weft_host_t *host)
{
    *host = (weft_host_t){.pid = (uint32_t)getpid(), .uid = geteuid()};
    gethostname(host->name, sizeof(host->name) - 1);
    host->kernel = kernel_id(host->name);
    host->network = namespace_id(host->kernel, "/proc/thread-self/ns/net", host->kernel);
    host->pids = namespace_id(host->kernel, "/proc/self/ns/pid", 0);
}

const weft_host_t *weft_host(const weft_env_t *env)
{
    return &env->host;
}

int weft_random(void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = getrandom((char *)bytes + done, length - done, 0);

        if (got < 0 && errno != EINTR)
            return weft_fail_errno("get random bytes");
        done += got < 0 ? 0 : (size_t)got;
    }
    return 0;
}
