/* Finds and loads the shared objects that extend the library. */
#ifndef WEFT_BASE_MODULES_H
#define WEFT_BASE_MODULES_H

/* Returns 0 to go on. Anything else but -ENOENT ends the search, and is its result. */
typedef int (*weft_module_visit_t)(void *arg, const char *folder, const char *file);

/* Visits each file in the folders of WEFT_MODULE_PATH, and then in the library's own. */
int weft_modules_search(const char *module_path, weft_module_visit_t visit, void *arg);

/* Loads `file` from `path`, which is NULL if it was not found. Its code outlasts dlclose. */
int weft_module_open(const char *file, const char *path, void **module);

#endif
