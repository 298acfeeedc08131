/* Tells the model's cards from real ones, by the sysfs tree that its launcher makes. */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void refuse(void)
{
    fprintf(stderr, "this target runs only under softmlx5: use test/fuzz/run\n");
    _Exit(2);
}

static const char *tree(void)
{
    const char *path = getenv("SOFTMLX5_HOST");

    if (!path || !*path)
        refuse();
    return path;
}

void model_require(void)
{
    tree();
}

void model_require_card(const struct ibv_context *verbs)
{
    const char *path = tree();

    if (!verbs || strncmp(verbs->device->ibdev_path, path, strlen(path)) != 0)
        refuse();
}
