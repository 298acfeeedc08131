/* Makes and maps shared segments. */
#include "base/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <weft/tl/log.h>

int weft_segment_create(const char *name, size_t size, unsigned flags)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    int status;

    if (fd >= 0 && ftruncate(fd, (off_t)size) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)
        return fd;
    status = weft_fail_errno("make a shared segment");
    if (fd >= 0)
        close(fd);
    return status;
}

void *weft_segment_map(int fd, size_t size)
{
    return weft_segment_map_at(fd, size, NULL, 0);
}

void *weft_segment_map_at(int fd, size_t size, void *place, int flags)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat file;
    void *address;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) || (size_t)file.st_size < size)
        return weft_fail(NULL, "the peer's segment is too short, or not sealed");
    address = mmap(place, size, PROT_READ | PROT_WRITE, MAP_SHARED | flags, fd, 0);
    if (address == MAP_FAILED && errno == EEXIST)
        return weft_fail(NULL, "something is mapped at %p: choose another address, or replace that",
                         place);
    if (address == MAP_FAILED) {
        if (weft_set_errno_error("map a shared segment") == -ENOMEM)
            weft_set_error("%s (raise vm.max_map_count or ulimit -v)", weft_last_error());
        return NULL;
    }
    return address;
}
