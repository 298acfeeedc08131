/* Works out the lanes from the table of transports, as no peer is at hand. */
#include "tools/lanes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/json.h"

enum { MAX_LANES = 64, MAX_NAME = 96 };

typedef struct lane {
    const char *row; /* the `device` of its entry in the table */
    char device[MAX_NAME];
    bool card;
} lane_t;

static size_t max_lanes(weft_context_t *context)
{
    weft_setting_info_t info = {.size = sizeof(info)};

    for (size_t i = 0; weft_setting_query(context, i, &info) == 0; i++)
        if (strcmp(info.name, "WEFT_MAX_LANES") == 0)
            return strtoul(info.value, NULL, 10);
    return 1;
}

/* The device of tcp is a list of interfaces. A card counts once, for its best transport. */
static size_t add(lane_t *lanes, size_t count, const weft_transport_info_t *info)
{
    for (const char *name = info->device; *name && count < MAX_LANES; name += *name == ',') {
        size_t length = strcspn(name, ","), same = 0;

        lanes[count] = (lane_t){info->device, .card = info->verbs_pd};
        snprintf(lanes[count].device, MAX_NAME, "%.*s", (int)length, name);
        while (strcmp(lanes[same].device, lanes[count].device) != 0)
            same++;
        count += same == count;
        name += length;
    }
    return count;
}

static const char *state_of(const lane_t *lanes, size_t index, size_t most)
{
    size_t earlier = 0;

    for (size_t i = 0; i < index; i++)
        earlier += lanes[i].card == lanes[index].card;
    if (index && (most == 1 || earlier >= most))
        return "unused";
    return !index ? "ordered" : lanes[index].card == lanes[0].card ? "striping" : "spare";
}

static size_t list(weft_context_t *context, lane_t lanes[MAX_LANES])
{
    weft_transport_info_t info = {.size = sizeof(info)};
    size_t count = 0;

    for (size_t i = 0; weft_transport_query(context, i, &info) == 0; i++)
        if (info.usable && info.caps & WEFT_CAP_HOSTS)
            count = add(lanes, count, &info);
    return count;
}

void lanes_print(weft_context_t *context, const weft_transport_info_t *info, bool json)
{
    lane_t lanes[MAX_LANES];
    size_t count = list(context, lanes), most = max_lanes(context);
    const char *before = "{";

    if (json)
        fputs(",\"lanes\":[", stdout);
    for (size_t i = 0; i < count; i++) {
        if (lanes[i].row != info->device)
            continue;
        if (json) {
            json_text(before, "device", lanes[i].device);
            json_text(",", "state", state_of(lanes, i, most));
            putchar('}');
            before = ",{";
        } else {
            printf("    lane %s: %s\n", lanes[i].device, state_of(lanes, i, most));
        }
    }
    if (json)
        putchar(']');
}
