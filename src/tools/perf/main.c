/* weft-perf: starts one side or both, and runs a test between them. */
#include "tools/perf/perf.h"

int main(int argc, char **argv)
{
    static perf_side_t side = {.control = -1};

    perf_parse(argc, argv, &side.options);
    side.driver = !side.options.listen;
    if (!perf_is_remote(&side))
        perf_control_fork(&side);

    /* A forked responder opens Weft only once the driver has, so a bad setting is told once. */
    if (side.driver || side.options.listen)
        perf_open(&side);
    if (side.options.listen)
        perf_remote_listen(&side);
    if (side.options.connect)
        perf_remote_connect(&side);

    if (side.driver)
        perf_drive(&side);
    else
        perf_respond(&side);
    perf_disconnect(&side);
    perf_release_key();
    perf_close(&side);
    return 0;
}
