/* Reads WEFT_TLS: "shm,rc", "^tcp,self" (all but those), "rc,^rc_mlx5". */
#include <errno.h>
#include <stdlib.h>

#include "base/components.h"
#include "base/text.h"

static bool covers(const char *word, const weft_component_t *component)
{
    return strcasecmp(word, "all") == 0 || strcasecmp(word, component->name) == 0 ||
           (strcasecmp(word, "rc") == 0 && strncmp(component->name, "rc_", 3) == 0);
}

static int refuse(const weft_components_t *components, const char *choice, const char *word)
{
    weft_nearest_t nearest = {.word = word};

    for (size_t i = 0; i < components->count; i++)
        weft_nearest_offer(&nearest, components->all[i].name);
    weft_nearest_offer(&nearest, "rc");
    return weft_fail(-EINVAL, "WEFT_TLS=%.200s: '%.50s' is not a transport; the nearest is '%s'",
                     choice, word, nearest.best);
}

static int apply(weft_components_t *components, const char *choice, const char *word, bool allow)
{
    bool known = false;

    for (size_t i = 0; i < components->count; i++) {
        weft_component_t *component = &components->all[i];

        if (covers(word, component)) {
            known = true;
            component->named = allow && (component->named || !strcasecmp(word, component->name));
            component->allowed = component->on_request ? component->named : allow;
        }
    }
    return known ? 0 : refuse(components, choice, word);
}

int weft_components_choose(weft_components_t *components, const char *choice)
{
    size_t count;
    char **words = weft_split(choice, &count);
    bool allow = true; /* a ^ excludes every name after it */
    int status = 0;

    if (!words)
        return weft_fail(-ENOMEM, "out of memory for WEFT_TLS");
    if (count == 0 || words[0][0] == '^')
        status = apply(components, choice, "all", true);
    for (size_t i = 0; i < count && !status; i++) {
        const char *word = words[i];

        if (*word == '^') {
            allow = false;
            word++;
        }
        if (*word)
            status = apply(components, choice, word, allow);
        else if (i == count - 1)
            status = weft_fail(-EINVAL, "WEFT_TLS=%.200s: a name must follow '^'", choice);
    }
    free(words);
    return status;
}
