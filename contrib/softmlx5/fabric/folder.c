/* File-system helpers for the fabric's folder. */
#include "fabric/fabric.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>

bool sm_same_file(int fd, const char *path)
{
    struct stat opened, named;

    return !fstat(fd, &opened) && !lstat(path, &named) && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    if (place->level)
        remove(path);
    return 0;
}

void sm_empty_folder(const char *folder)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
