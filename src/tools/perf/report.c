/* Prints the result of a timed round, as a table row or as JSON. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/json.h"
#include "tools/perf/perf.h"

typedef struct figures {
    double median_us, mean_us, p99_us;
    double messages_per_s, bytes_per_s;
} figures_t;

static figures_t figures_of(const perf_side_t *side)
{
    const timing_t *timing = &side->timing;
    double ways = side->options.test->ping_pong && !side->alone ? 2 : 1;
    double rate = ways * (double)side->count / timing->seconds;

    return (figures_t){
        .median_us = timing_percentile(timing, 0.5) * 1e6 / ways,
        .mean_us = 1e6 / rate,
        .p99_us = timing_percentile(timing, 0.99) * 1e6 / ways,
        .messages_per_s = rate,
        .bytes_per_s = rate * (double)side->size,
    };
}

static void print_json(const perf_side_t *side, const weft_ep_info_t *ep, bool verified)
{
    figures_t figures = figures_of(side);

    json_text("{", "test", side->options.test->name);
    json_text(",", "transport", ep->transport);
    json_text(",", "device", ep->device);
    json_text(",", "layout", perf_layouts[side->options.layout]);
    printf(",\"memory\":\"%s,%s\"", perf_memories[side->options.memory[0]],
           perf_memories[side->options.memory[1]]);
    printf(",\"size\":%" PRIu64 ",\"count\":%" PRIu64 ",\"seconds\":%.9f", side->size, side->count,
           side->timing.seconds);
    printf(",\"latency_us\":%.4f,\"latency_mean_us\":%.4f,\"latency_p99_us\":%.4f",
           figures.median_us, figures.mean_us, figures.p99_us);
    printf(",\"failovers\":%" PRIu64 ",\"lanes\":[", ep->failovers);
    for (size_t i = 0; i < ep->lane_count; i++) {
        json_text(i ? ",{" : "{", "transport", ep->lanes[i].transport);
        json_text(",", "device", ep->lanes[i].device);
        json_text(",", "state", ep->lanes[i].state);
        printf(",\"bytes\":%" PRIu64 "}", ep->lanes[i].bytes);
    }
    printf("],\"messages_per_s\":%.2f,\"bytes_per_s\":%.2f,\"verified\":%s}\n",
           figures.messages_per_s, figures.bytes_per_s, verified ? "true" : "false");
}

static void print_row(const perf_side_t *side, const weft_ep_info_t *ep, bool first, bool verified)
{
    figures_t figures = figures_of(side);

    if (first)
        printf("%s over %s%s%s%s\n%10s %10s %11s %11s %11s %12s %10s\n", side->options.test->name,
               ep->transport, ep->device[0] ? " on " : "", ep->device,
               side->alone ? ", in one process" : "", "bytes", "count", "median us", "mean us",
               "99% us", "messages/s", "MB/s");
    printf("%10" PRIu64 " %10" PRIu64 " %11.3f %11.3f %11.3f %12.0f %10.2f%s\n", side->size,
           side->count, figures.median_us, figures.mean_us, figures.p99_us, figures.messages_per_s,
           figures.bytes_per_s / 1e6, verified ? "  verified" : "");
}

/* Rows that reach the terminal show progress by themselves. */
static bool shows_progress(const perf_side_t *side)
{
    return side->options.size == PERF_SWEEP && isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO);
}

void perf_show_progress(const perf_side_t *side, uint64_t size, size_t step, size_t steps)
{
    if (shows_progress(side))
        fprintf(stderr, "%s: size %zu of %zu, %" PRIu64 " bytes\r", side->options.test->name, step,
                steps, size);
}

void perf_report(perf_side_t *side, bool first, bool verified)
{
    weft_ep_info_t ep = {.size = sizeof(ep)};

    perf_check(side, weft_ep_query(side->ep, &ep));
    if (shows_progress(side))
        fputs("\033[K", stderr);
    if (side->options.json)
        print_json(side, &ep, verified);
    else
        print_row(side, &ep, first, verified);
    if (fflush(stdout) != 0)
        perf_fail(side, "cannot write the results: %s", strerror(errno));
}
