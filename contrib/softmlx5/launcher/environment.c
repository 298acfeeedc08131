/* Finds the preload library, and sets the variables that put a command on the model. */
#include "base/util.h"
#include "launcher/launcher.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libsoftmlx5.so"

/* Takes the way from the configured bindir to the library's folder, wherever both now are. */
static char *find_installed(const char *here)
{
    const char *from = SM_BINDIR "/", *to = SM_LIBDIR "/";
    char path[2 * PATH_MAX], *end = stpcpy(path, here);
    size_t shared = 0;

    for (size_t i = 0; from[i] && from[i] == to[i]; i++)
        if (from[i] == '/')
            shared = i;
    for (from += shared + 1; *from; from++)
        if (*from == '/' && from[-1] != '/')
            end = stpcpy(end, "/..");
    snprintf(end, path + sizeof(path) - end, "%s" LIBRARY, to + shared);
    return realpath(path, NULL);
}

static char *find_library(void)
{
    char *self = realpath("/proc/self/exe", NULL), *here, *library;
    char in_build_tree[2 * PATH_MAX];

    if (!self)
        sm_quit(SM_EXIT_BROKEN, "cannot find my own executable: %s", strerror(errno));
    here = dirname(self);
    snprintf(in_build_tree, sizeof(in_build_tree), "%s/contrib/softmlx5/.libs/" LIBRARY, here);
    library = realpath(in_build_tree, NULL);
    if (!library)
        library = find_installed(here);
    if (!library)
        sm_quit(SM_EXIT_BROKEN, "cannot find " LIBRARY " from %s (run make, or make install)",
                here);
    free(self);
    return library;
}

/* Puts `item` at the front of a colon-separated list, unless it is there already. */
static void prepend(const char *variable, const char *item)
{
    const char *old = getenv(variable);
    char *value;

    if (old && strstr(old, item))
        return;
    if (asprintf(&value, "%s%s%s", item, old && *old ? ":" : "", old ? old : "") < 0)
        sm_quit(SM_EXIT_BROKEN, "cannot set %s: out of memory", variable);
    setenv(variable, value, 1);
    free(value);
}

void sm_environment_set(const char *root)
{
    char *library = find_library(), alias[PATH_MAX];

    /* LD_PRELOAD has no way to quote its separators. */
    snprintf(alias, sizeof(alias), "%s/" LIBRARY, root);
    prepend("LD_PRELOAD", strpbrk(library, " :") && !symlink(library, alias) ? alias : library);
    /* AddressSanitizer wants to be loaded first, but we pass every call on to it. */
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
    setenv("SYSFS_PATH", root, 1);
    setenv(SM_HOST_VARIABLE, root, 1);
    free(library);
}
