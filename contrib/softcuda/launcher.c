/* softcuda: runs a command with the stand-in in place of NVIDIA's driver. */
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "Usage: softcuda [OPTION]... COMMAND [ARGUMENT]...\n"
    "Runs a command with a stand-in for NVIDIA's driver, which has two GPUs.\n"
    "\n"
    "  --no-ipc      other processes cannot map their memory\n"
    "  --no-dmabuf   they give no dma-bufs\n"
    "  --no-kernels  the driver cannot compile PTX\n"
    "  --help        print this text\n";

/* In a build folder, the library lies below this program. */
static void find_library(char folder[PATH_MAX])
{
    char self[PATH_MAX] = "";

    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0 ||
        snprintf(folder, PATH_MAX, "%s/contrib/softcuda/.libs", dirname(self)) >= PATH_MAX ||
        access(folder, X_OK))
        snprintf(folder, PATH_MAX, "%s", SC_LIBDIR);
}

int main(int argc, char **argv)
{
    static const struct option flags[] = {{"no-ipc", no_argument, NULL, 0},
                                          {"no-dmabuf", no_argument, NULL, 1},
                                          {"no-kernels", no_argument, NULL, 2},
                                          {"help", no_argument, NULL, 'h'},
                                          {NULL, 0, NULL, 0}};
    static const char *const lacks[] = {"SOFTCUDA_NO_IPC", "SOFTCUDA_NO_DMABUF",
                                        "SOFTCUDA_NO_KERNELS"};
    const char *before = getenv("LD_LIBRARY_PATH");
    char folder[PATH_MAX], *path;
    int flag;

    while ((flag = getopt_long(argc, argv, "+h", flags, NULL)) != -1 && flag != '?') {
        if (flag == 'h')
            return fputs(usage, stdout) < 0;
        setenv(lacks[flag], "1", 1);
    }
    if (flag == '?' || optind == argc) {
        fputs(usage, stderr);
        return 2;
    }
    find_library(folder);
    if (strpbrk(folder, ":;") || access(folder, X_OK)) {
        fprintf(stderr, "softcuda: its library must be in %s, a path with no colon\n", folder);
        return 2;
    }
    if (asprintf(&path, "%s%s%s", folder, before && *before ? ":" : "", before ? before : "") >=
            0 &&
        setenv("LD_LIBRARY_PATH", path, 1) == 0)
        execvp(argv[optind], argv + optind);
    fprintf(stderr, "softcuda: cannot run %s: %s\n", argv[optind], strerror(errno));
    return 127;
}
