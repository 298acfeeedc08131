/* Finds and loads the shared objects that extend the library. */
#include "base/modules.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include <weft/tl/log.h>

typedef struct visitor {
    weft_module_visit_t visit;
    void *arg;
} visitor_t;

/* Where the modules are installed. Only libweft.a has it, and elsewhere its address is NULL. */
extern const char weft_static_folder[] __attribute__((weak, visibility("hidden")));

static const char own_folder[] = "/weft";

/* Searches the folder named by `length` bytes of `path`, then `below`; -ENOENT if there is none. */
static int search(visitor_t visitor, const char *path, size_t length, const char *below)
{
    char folder[PATH_MAX];
    struct dirent *file;
    int status = 0;
    DIR *files;

    snprintf(folder, sizeof(folder), "%.*s%s", (int)length, path, below);
    files = opendir(folder);
    if (!files)
        return errno == EMFILE || errno == ENOMEM ? weft_fail_errno("look for modules") : -ENOENT;
    while (!status && (file = readdir(files)))
        status = visitor.visit(visitor.arg, folder, file->d_name);
    closedir(files);
    return status;
}

/* Modules are in weft/ beside the library; in a build tree, beside the library itself. */
static int search_beside_library(visitor_t visitor)
{
    Dl_info library;
    const char *slash = dladdr(own_folder, &library) ? strrchr(library.dli_fname, '/') : NULL;
    int status;

    if (!slash)
        return 0;
    status = search(visitor, library.dli_fname, (size_t)(slash - library.dli_fname), own_folder);
    if (status == -ENOENT)
        status = search(visitor, library.dli_fname, (size_t)(slash - library.dli_fname), "");
    return status == -ENOENT ? 0 : status;
}

static int search_installation(visitor_t visitor)
{
    int status = search(visitor, weft_static_folder, strlen(weft_static_folder), "");

    return status == -ENOENT ? 0 : status;
}

int weft_modules_search(const char *module_path, weft_module_visit_t visit, void *arg)
{
    const visitor_t visitor = {visit, arg};

    while (*(module_path += strspn(module_path, ":"))) {
        size_t length = strcspn(module_path, ":");
        int status = search(visitor, module_path, length, "");

        if (status == -ENOENT)
            weft_log(WEFT_LOG_WARN, "WEFT_MODULE_PATH: cannot read %.*s", (int)length, module_path);
        else if (status)
            return status;
        module_path += length;
    }
    return weft_static_folder ? search_installation(visitor) : search_beside_library(visitor);
}

/* A module that did not find this copy of the library would call into libweft.so, a second one. */
static bool is_exported(void)
{
    void *program = dlopen(NULL, RTLD_LAZY);
    bool found = program && dlsym(program, "weft_set_error") == (void *)weft_set_error;

    if (program)
        dlclose(program);
    return found;
}

int weft_module_open(const char *file, const char *path, void **module)
{
    if (!path)
        return weft_fail(-ENOENT,
                         "its module %s is not installed (install libweft0-rdma, build Weft with "
                         "rdma-core's headers, or set WEFT_MODULE_PATH)",
                         file);
    if (weft_static_folder && !is_exported())
        return weft_fail(-ENOENT, "its module cannot call libweft.a, which the program does not "
                                  "export: link with the flags of pkg-config --static");
    /* libibverbs loads providers that it never unloads, so a module stays too. */
    *module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    return *module ? 0 : weft_fail(-ENOENT, "its module does not load: %s", dlerror());
}
